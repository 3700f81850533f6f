// dequantize.h: the `dequantize` operation, which widens values that are stored narrow:
//
//   result = (values - zero_point) * scale + offset        in f32, cast to the result's type
//
// It is an operation of its own, and not those four maps, because a matmul of two such operands is
// computed in integers, and any other matmul dequantises its weights as it loads them. Constant
// folding leaves it alone for as long as a kernel can do that.
#ifndef PLUMB_IR_TENSOR_DEQUANTIZE_H
#define PLUMB_IR_TENSOR_DEQUANTIZE_H

#include "ir/tensor/tensor.h"

enum { PLUMB_VALUES, PLUMB_ZERO_POINT, PLUMB_SCALE, PLUMB_OFFSET, PLUMB_DEQUANTIZE_OPERANDS };

// The values are integers or floats of 8 or 16 bits. The three parameters are f32 and broadcast to
// the values' shape, so views say whether they vary by tensor, by channel or by block. A null
// parameter has no effect.
typedef union plumb_quantized {
  struct {
    MlirValue values, zero_point, scale, offset;
  };
  MlirValue operands[PLUMB_DEQUANTIZE_OPERANDS];
} plumb_quantized;

// Whether it is more than a cast.
static inline bool plumb_is_affine(plumb_quantized q) {
  return q.zero_point.ptr || q.scale.ptr || q.offset.ptr;
}

bool plumb_is_narrow_type(plumb_type type);  // Whether it can be the type of the values.

MlirValue plumb_dequantize(plumb_builder *b, plumb_quantized q, plumb_type type);

// Whether x is the result of a `dequantize`, under any views.
bool plumb_is_dequantized(plumb_builder *b, MlirValue x);
// The operands of that `dequantize` under the same views, and so in x's shape.
plumb_quantized plumb_quantized_of(plumb_builder *b, MlirValue x);
// The f16 or bf16 values, if x is those widened exactly with no parameter; else a null value.
MlirValue plumb_plain_values_of(plumb_builder *b, MlirValue x);

// The formula as maps. They work in the operands' shape even where those are broadcast, so that
// they fuse into whatever reads them.
MlirValue plumb_decomposed(plumb_builder *b, plumb_quantized q, plumb_type type);

// Whether it is a `dequantize`, or one of the operations of quantize.h and rescale.h.
bool plumb_is_quantization(plumb_builder *b, MlirOperation op);
MlirValue plumb_quantization_as_maps(plumb_builder *b, MlirOperation op);
// Replaces each such operation within `parent` by its maps.
void plumb_decompose_dequantize(plumb_builder *b, MlirOperation parent);

#endif
