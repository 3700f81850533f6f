// quantized_type.h: `!quant.uniform`, per tensor or per axis, and the specification's conversions
// between its storage type and its expressed type:
//
//   dequantize   (x - zero_point) * scale
//   quantize     round(clamp(x / scale + zero_point)), with ties to even
#ifndef PLUMB_IMPORT_STABLEHLO_QUANTIZED_TYPE_H
#define PLUMB_IMPORT_STABLEHLO_QUANTIZED_TYPE_H

#include "import/mlir/node.h"

typedef struct hlo_quantized_type {
  plumb_type storage, expressed;
  plumb_range limits;
  bool is_per_axis;
  int64_t axis;
  PLUMB_LIST(double) scales, zero_points;
} hlo_quantized_type;

// The node's flags may demote the expressed type.
hlo_quantized_type plumb_hlo_read_quantized(const mlir_node *node, const mlir_type *type);
MlirValue plumb_hlo_dequantize(plumb_builder *b, MlirValue x, const hlo_quantized_type *type);
MlirValue plumb_hlo_quantize(plumb_builder *b, MlirValue x, const hlo_quantized_type *type);

#endif
