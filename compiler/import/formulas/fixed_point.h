// fixed_point.h: real factors as an integer multiplier and a shift, as integer-only models have
// them.
#ifndef PLUMB_IMPORT_FORMULAS_FIXED_POINT_H
#define PLUMB_IMPORT_FORMULAS_FIXED_POINT_H

#include "ir/tensor/views.h"

// x * multiplier / 2^shift as i32, rounded once or `twice` as ir/tensor/rescale.h describes. The
// product must fit in 64 bits.
MlirValue plumb_scale_fixed(plumb_builder *b, MlirValue x, MlirValue multiplier, MlirValue shift,
                            bool twice);
// x, clamped to the range of a narrower integer type. It keeps its own.
MlirValue plumb_saturate(plumb_builder *b, MlirValue x, plumb_type type);
// The unsigned type of the same size, and an integer as that.
plumb_type plumb_bits_type(plumb_type type);
MlirValue plumb_as_unsigned(plumb_builder *b, MlirValue x);
// The position of the highest bit that is set, counted from 1, in x's type. It is 0 for 0.
MlirValue plumb_bit_length(plumb_builder *b, MlirValue x);

#endif
