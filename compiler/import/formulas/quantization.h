// quantization.h: quantisation as the source formats define it, in the operations of the IR.
// Parameters broadcast against x, and a zero point may be null.
#ifndef PLUMB_IMPORT_FORMULAS_QUANTIZATION_H
#define PLUMB_IMPORT_FORMULAS_QUANTIZATION_H

#include "ir/tensor/quantize.h"
#include "ir/tensor/views.h"

// x - zero_point in `type`, as maps.
MlirValue plumb_less_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type);
// The same for an operand of a matmul or a convolution, which can multiply 8-bit values directly.
MlirValue plumb_integer_operand(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type);
// The i32 x + zero_point, saturated to `type`.
MlirValue plumb_plus_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type);

// (x - zero_point) * scale, computed in at least f32 and cast to `type`.
MlirValue plumb_dequantize_linear(plumb_builder *b, MlirValue x, MlirValue scale,
                                  MlirValue zero_point, plumb_type type);

#endif
