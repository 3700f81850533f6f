// fold_weights.h: for passes that compute on weights themselves.
#ifndef PLUMB_PASSES_WEIGHTS_FOLD_WEIGHTS_H
#define PLUMB_PASSES_WEIGHTS_FOLD_WEIGHTS_H

#include "ir/tensor/tensor.h"

double plumb_bytes_in(plumb_builder *b, MlirValue x);  // Of a static x.

// Whether x is a short formula of constants and parameters: maps, views, concats, gathers and
// dequantisations.
bool plumb_depends_only_on_weights(plumb_builder *b, MlirValue x);
// Such an x as a constant under views, or a null value if it has parameters or that cannot be
// afforded.
MlirValue plumb_evaluated(plumb_builder *b, MlirValue x);
// A constant under views as a new constant, which holds just those elements in row-major order.
MlirValue plumb_materialize(plumb_builder *b, MlirValue x);

#endif
