// quantize.h: the operations of quantised activations, beside `dequantize`:
//
//   quantize              saturate(round(source / scale) + zero_point), with ties to even
//   subtract_zero_point   i32(values) - zero_point, which is an operand of an int8 matmul
//
// Both are elementwise, and their parameters are broadcast to the result's shape. Importers write
// them, and raise-quantization finds them in graphs that spell them out, so no other pass matches
// their formulas.
#ifndef PLUMB_IR_TENSOR_QUANTIZE_H
#define PLUMB_IR_TENSOR_QUANTIZE_H

#include "ir/tensor/tensor.h"

typedef struct plumb_quantizer {
  MlirValue source;      // A float.
  MlirValue scale;       // Of the source's type, in which the division is done. Null stands for 1.
  MlirValue zero_point;  // It is added in f32, or in f64 if the source is that. Null stands for 0.
  // A range that is narrower than the result's type, as that of int4 is. It may be NULL.
  const plumb_range *limits;
} plumb_quantizer;

// `type` is an integer type. NaN becomes 0.
MlirValue plumb_quantize(plumb_builder *b, plumb_quantizer q, plumb_type type);
plumb_quantizer plumb_quantizer_of(plumb_builder *b, MlirOperation quantize);
MlirValue plumb_quantize_as_maps(plumb_builder *b, plumb_quantizer q, plumb_type type);
plumb_type plumb_zero_point_type(plumb_type source);

// The tensor `values - zero_point`. Both have its shape, and a null zero point stands for 0.
typedef struct plumb_int8_operand {
  MlirValue values, zero_point;
} plumb_int8_operand;

bool plumb_is_int8_type(plumb_type type);  // Whether it is i8 or u8.
// The difference in i32. The zero point may have any shape that broadcasts. Integers of other than
// 8 bits are subtracted by maps.
MlirValue plumb_subtract_zero_point(plumb_builder *b, plumb_int8_operand operand);
MlirValue plumb_subtract_zero_point_as_maps(plumb_builder *b, plumb_int8_operand operand,
                                            plumb_type type);
// The operands of the `subtract_zero_point` that x is, under any views and padding. Otherwise
// `values` is null.
plumb_int8_operand plumb_int8_operand_of(plumb_builder *b, MlirValue x);
// The result of `pad`, whose source is `inner`: the values are padded with the padding plus the
// zero point. `values` is null if that sum is not one number of their type.
plumb_int8_operand plumb_pad_int8_operand(plumb_builder *b, MlirOperation pad,
                                          plumb_int8_operand inner);
// x's views, applied to the operand that stands for the value beneath them.
plumb_int8_operand plumb_view_int8_operand(plumb_builder *b, MlirValue x,
                                           plumb_int8_operand beneath);

#endif
