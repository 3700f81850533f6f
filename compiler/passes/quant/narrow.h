// narrow.h: finds values that are small integers, whatever their type, such as quantised values
// less their zero points.
#ifndef PLUMB_PASSES_QUANT_NARROW_H
#define PLUMB_PASSES_QUANT_NARROW_H

#include "ir/tensor/tensor.h"

// A bound on the magnitude of x's elements if all are sure to be whole and to fit in i16; else 0.
int64_t plumb_narrow_bound(plumb_builder *b, MlirValue x);
// Such an x as i16 or i32, computed in that type from its narrow sources.
MlirValue plumb_narrowed(plumb_builder *b, MlirValue x, plumb_type type);

// An i32 tensor as `values - zero_point`, both in its shape. The values are i8 or u8, and a null
// zero point stands for 0.
typedef struct plumb_int8_operand {
  MlirValue values, zero_point;
} plumb_int8_operand;
// `values` is null if x is not of that form. Padding moves beneath the subtraction.
plumb_int8_operand plumb_int8_operand_of(plumb_builder *b, MlirValue x);

#endif
