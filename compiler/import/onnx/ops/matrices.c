// matrices.c: matmuls, and distances between rows.
#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/matmul.h"
#include "import/onnx/ops.h"

static MlirValue lower_matmul(plumb_builder *b, const onnx_node *node) {
  return plumb_matmul(b, node->in[0], node->in[1]);
}

// From opset 29, A may have any rank but 0.
static MlirValue matrix(plumb_builder *b, const onnx_node *node, size_t index, const char *flag) {
  MlirValue x = index || node->opset < 29 ? plumb_input_of_rank(node, index, 2) : node->in[0];
  return plumb_attr_int(node, flag, 0) && plumb_rank_of(b, x) > 1 ? plumb_swap_last_axes(b, x) : x;
}

static MlirValue lower_gemm(plumb_builder *b, const onnx_node *node) {
  double alpha = plumb_attr_float(node, "alpha", 1), beta = plumb_attr_float(node, "beta", 1);
  MlirValue lhs = matrix(b, node, 0, "transA");
  MlirValue y = plumb_matmul(b, lhs, matrix(b, node, 1, "transB"));
  bool are_integers = alpha == floor(alpha) && beta == floor(beta) && alpha >= 0 && beta >= 0;
  if (!are_integers && !plumb_is_float(plumb_type_of(b, y))) y = plumb_cast(b, y, PLUMB_F64);
  y = plumb_times(b, y, alpha);
  if (node->in[2].ptr && beta != 0) {
    MlirValue bias = plumb_times(b, plumb_cast_like(b, node->in[2], y), beta);
    y = plumb_add(b, y, plumb_broadcast(b, bias, plumb_shape_of(b, y)));
  }
  return plumb_cast_like(b, y, lhs);
}

// The shorter |a|^2 + |b|^2 - 2ab cancels for neighbours, which are the points that matter.
static MlirValue lower_distances(plumb_builder *b, const onnx_node *node) {
  MlirValue from = plumb_input_of_rank(node, 0, 2), to = plumb_input_of_rank(node, 1, 2);
  plumb_require_equal(b, plumb_size_of(b, to, 1), plumb_size_of(b, from, 1), "the width of B");
  MlirValue differences = plumb_sub(b, plumb_insert_axes(b, from, 1, 1), to);
  MlirValue y = plumb_reduce_away(b, PLUMB_ADD, plumb_square(b, differences), plumb_axis(2));
  bool is_euclidean = plumb_attr_choice(node, "metric", "sqeuclidean euclidean");
  return is_euclidean ? plumb_unary(b, PLUMB_SQRT, y) : y;
}

const onnx_op plumb_onnx_matrices[] = {
    {"Gemm", lower_gemm, "TT|T", PLUMB_NUMBERS, "alpha beta transA transB"},
    {"MatMul", lower_matmul, "TT", PLUMB_NUMBERS},
    {"com.microsoft.CDist", lower_distances, "TT", ONNX_REALS, "metric"},
    {NULL},
};
