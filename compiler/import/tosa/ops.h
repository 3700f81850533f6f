// ops.h: the tables of TOSA's operations, and what their lowerings share.
//
// One row serves every version. What 1.0 has as an operand, 0.x has as an attribute, so a row asks
// for the operands that all versions have and finds the others in either place.
#ifndef PLUMB_IMPORT_TOSA_OPS_H
#define PLUMB_IMPORT_TOSA_OPS_H

#include "import/formulas/axes.h"
#include "import/mlir/node.h"

extern const mlir_op plumb_tosa_arithmetic[], plumb_tosa_control[], plumb_tosa_layout[],
    plumb_tosa_matmuls[], plumb_tosa_quantization[], plumb_tosa_reductions[], plumb_tosa_resizing[],
    plumb_tosa_shapes[];

// Operand `index`, or else the integers of the attribute as i64. Either is made a vector.
MlirValue plumb_tosa_list(const mlir_node *node, size_t index, const char *name);
// The same for exactly `count` integers from `min` to 2^31, which must be known now.
const int64_t *plumb_tosa_ints(const mlir_node *node, size_t index, const char *name, int count,
                               int64_t min);
// At rank 0: operand `index`, the attribute, or that field of `quantization_info`. Null for none.
MlirValue plumb_tosa_scalar(const mlir_node *node, size_t index, const char *name);
// Whether x is a float, and the node's `nan_mode` says to pass over a NaN.
bool plumb_tosa_ignores_nan(const mlir_node *node, MlirValue x);
// The strides and the padding on `rank` axes: operands `index` and `index` + 1, or attributes.
plumb_window plumb_tosa_window(const mlir_node *node, size_t index, int rank);

#endif
