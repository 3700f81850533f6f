// fold_weights.h: for passes that compute on weights themselves.
#ifndef PLUMB_PASSES_WEIGHTS_FOLD_WEIGHTS_H
#define PLUMB_PASSES_WEIGHTS_FOLD_WEIGHTS_H

#include "ir/tensor/tensor.h"
#include "ir/tensor/weights.h"

double plumb_bytes_in(plumb_builder *b, MlirValue x);  // Of a static x.

// An x that depends only on weights, as a constant under views, or a null value if it has
// parameters or that cannot be afforded.
MlirValue plumb_evaluated(plumb_builder *b, MlirValue x);
// A constant under views as a new constant, which holds just those elements in row-major order.
MlirValue plumb_materialize(plumb_builder *b, MlirValue x);

#endif
