// shapes.c: arithmetic on !tosa.shape, which is a vector of i64 that folds to sizes.
#include "import/formulas/fixed_point.h"
#include "import/formulas/sizes.h"
#include "import/tosa/ops.h"

static MlirValue lower_dim(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  plumb_dim size = plumb_size_of(b, x, plumb_mlir_axis(node, "axis", plumb_rank_of(b, x)));
  return plumb_dims_list(b, 1, &size);
}

static MlirValue lower_binary(plumb_builder *b, const mlir_node *node) {
  return plumb_binary(b, node->op->variant, node->in[0], node->in[1]);
}

static MlirValue lower_div_ceil(plumb_builder *b, const mlir_node *node) {
  return plumb_div(b, plumb_plus(b, plumb_add(b, node->in[0], node->in[1]), -1), node->in[1]);
}

static MlirValue lower_exp2(plumb_builder *b, const mlir_node *node) {
  return plumb_binary_from(b, PLUMB_SHIFT_LEFT, 1, node->in[0]);
}

static MlirValue lower_log2_ceil(plumb_builder *b, const mlir_node *node) {
  return plumb_bit_length(b, plumb_plus(b, node->in[0], -1));
}

static MlirValue lower_log2_floor(plumb_builder *b, const mlir_node *node) {
  return plumb_plus(b, plumb_bit_length(b, node->in[0]), -1);
}

static MlirValue lower_concat(plumb_builder *b, const mlir_node *node) {
  return plumb_concat(b, node->input_count, node->in, 0);
}

static MlirValue lower_slice(plumb_builder *b, const mlir_node *node) {
  int64_t start = plumb_tosa_ints(node, 1, "start", 1, 0)[0];
  int64_t size = plumb_tosa_ints(node, 2, "size", 1, 0)[0];
  if (start + size > plumb_list_length(b, node->in[0], "shape"))
    plumb_refuse(b, "the slice ends beyond the shape");
  return plumb_narrow(b, plumb_flatten(b, node->in[0]), 0, plumb_dim_of(b, start),
                      plumb_dim_of(b, size));
}

static MlirValue lower_assert_equal(plumb_builder *b, const mlir_node *node) {
  plumb_shape x = plumb_list_shape(b, node->in[0], "shape");
  plumb_shape y = plumb_list_shape(b, node->in[1], "shape");
  if (x.rank != y.rank) plumb_refuse(b, "the shapes differ in rank");
  bool may_broadcast = plumb_mlir_int(node, "allow_broadcast", 0);
  for (int i = 0; i < x.rank; i++)
    if (may_broadcast) (void)plumb_require_broadcast(b, x.dims[i], y.dims[i]);
    else plumb_require_equal(b, x.dims[i], y.dims[i], "a size");
  return (MlirValue){0};
}

const mlir_op plumb_tosa_shapes[] = {
    {"tosa.add_shape", lower_binary, 2, 0, PLUMB_ADD},
    {"tosa.assert_equal_shape", lower_assert_equal, 2},
    {"tosa.concat_shape", lower_concat, 1, MLIR_MORE},
    {"tosa.dim", lower_dim, 1},
    {"tosa.div_ceil_shape", lower_div_ceil, 2},
    {"tosa.div_floor_shape", lower_binary, 2, 0, PLUMB_DIV},
    {"tosa.exp2_shape", lower_exp2, 1},
    {"tosa.log2_ceil_shape", lower_log2_ceil, 1},
    {"tosa.log2_floor_shape", lower_log2_floor, 1},
    {"tosa.max_shape", lower_binary, 2, 0, PLUMB_MAX},
    {"tosa.min_shape", lower_binary, 2, 0, PLUMB_MIN},
    {"tosa.mod_shape", lower_binary, 2, 0, PLUMB_REM},
    {"tosa.mul_shape", lower_binary, 2, 0, PLUMB_MUL},
    {"tosa.slice_shape", lower_slice, 3},
    {"tosa.sub_shape", lower_binary, 2, 0, PLUMB_SUB},
    {NULL},
};
