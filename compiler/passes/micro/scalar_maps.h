// scalar_maps.h: maps that are functions of their first operand alone, since any other operand is
// one known number. Such a map can be applied to a tensor of any shape.
#ifndef PLUMB_PASSES_MICRO_SCALAR_MAPS_H
#define PLUMB_PASSES_MICRO_SCALAR_MAPS_H

#include "ir/tensor/tensor.h"

bool plumb_is_scalar_map(plumb_builder *b, MlirValue x);
// Clones `map`, with x as its first operand. It folds nothing. A second operand that is no scalar
// is kept, and so must have x's shape.
MlirOperation plumb_apply_scalar_map(plumb_builder *b, MlirOperation map, MlirValue x);
// A constant with each of the 256 values of i8 or u8, on which a chain of such maps can be tried.
MlirValue plumb_all_bytes(plumb_builder *b, plumb_type type);

#endif
