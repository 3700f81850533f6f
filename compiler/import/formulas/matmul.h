// matmul.h: NumPy's matmul, lowered to `contract`.
#ifndef PLUMB_IMPORT_FORMULAS_MATMUL_H
#define PLUMB_IMPORT_FORMULAS_MATMUL_H

#include "ir/tensor/views.h"

// As numpy.matmul.
MlirValue plumb_matmul(plumb_builder *b, MlirValue lhs, MlirValue rhs);
MlirValue plumb_swap_last_axes(plumb_builder *b, MlirValue x);

#endif
