// quantized_type.h: reads `!quant.uniform`, per tensor or per axis.
#ifndef PLUMB_IMPORT_MLIR_QUANTIZED_TYPE_H
#define PLUMB_IMPORT_MLIR_QUANTIZED_TYPE_H

#include "import/mlir/node.h"

typedef struct mlir_quantized_type {
  plumb_type storage, expressed;
  plumb_range limits;
  bool is_per_axis;
  int64_t axis;
  PLUMB_LIST(double) scales, zero_points;
} mlir_quantized_type;

// The options may demote the expressed type.
mlir_quantized_type plumb_read_quantized_type(plumb_builder *b,
                                              const plumb_compile_options *options,
                                              const mlir_type *type);
plumb_range plumb_range_of_bits(plumb_type type, int bits);  // Signed or not, as `type` is.

#endif
