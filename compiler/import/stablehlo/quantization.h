// quantization.h: the specification's conversions between the storage type of a `!quant.uniform`
// and its expressed type:
//
//   dequantize   (x - zero_point) * scale
//   quantize     round(clamp(x / scale + zero_point)), with ties to even
#ifndef PLUMB_IMPORT_STABLEHLO_QUANTIZATION_H
#define PLUMB_IMPORT_STABLEHLO_QUANTIZATION_H

#include "import/mlir/quantized_type.h"

MlirValue plumb_hlo_dequantize(plumb_builder *b, MlirValue x, const mlir_quantized_type *type);
MlirValue plumb_hlo_quantize(plumb_builder *b, MlirValue x, const mlir_quantized_type *type);

#endif
