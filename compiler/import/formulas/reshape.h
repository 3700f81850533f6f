// reshape.h: reshapes whose target is a tensor of the model's, known or not.
#ifndef PLUMB_IMPORT_FORMULAS_RESHAPE_H
#define PLUMB_IMPORT_FORMULAS_RESHAPE_H

#include "ir/tensor/views.h"

// One entry may be -1, for whatever is left. If `zero_copies`, 0 stands for x's own size there.
MlirValue plumb_reshape_to_list(plumb_builder *b, MlirValue x, MlirValue sizes, bool zero_copies);
MlirValue plumb_tile(plumb_builder *b, MlirValue x, MlirValue times);  // As numpy.tile.
MlirValue plumb_squeeze_listed(plumb_builder *b, MlirValue x, MlirValue axes);
MlirValue plumb_unsqueeze_listed(plumb_builder *b, MlirValue x, MlirValue axes);

// For axes that come from data: x with twice the rank. An axis that is not in the list has its size
// in the first half, one that is has it in the second, and the other half has 1 there.
MlirValue plumb_separate_listed(plumb_builder *b, MlirValue x, MlirValue axes);

#endif
