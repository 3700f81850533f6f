// algebra.c: linear algebra beyond the plain matmul.
#include "import/formulas/axes.h"
#include "import/formulas/einsum.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"
#include "ir/tensor/control.h"

static MlirValue lower_einsum(plumb_builder *b, const onnx_node *node) {
  return plumb_einsum(b, plumb_attr(node, "equation", ONNX_STRING)->strings[0], node->input_count,
                      node->in);
}

// One step of Gaussian elimination with partial pivoting, on [batch, n, n]. The rows up to `step`
// are not needed again, so they become zero and can never be a pivot.
static void eliminate(plumb_builder *b, MlirValue *matrix, MlirValue *determinant, plumb_dim step) {
  plumb_dim one = plumb_dim_of(b, 1);
  MlirValue x = *matrix, rows = plumb_positions(b, x, 1), here = plumb_size(b, PLUMB_I64, step);
  MlirValue sizes = plumb_unary(b, PLUMB_ABS, plumb_narrow(b, x, 2, step, one));
  MlirValue best = plumb_arg_extreme(b, PLUMB_MAX, sizes, 1, true);
  MlirValue pivot_row = plumb_take_along_clamped(b, x, best, 1);
  MlirValue pivot = plumb_narrow(b, pivot_row, 2, step, one);
  MlirValue displaced = plumb_narrow(b, x, 1, step, one);
  x = plumb_select(b, plumb_binary(b, PLUMB_EQUAL, rows, best), displaced, x);
  MlirValue singular = plumb_binary_with(b, PLUMB_EQUAL, pivot, 0);
  MlirValue ratios = plumb_div(b, plumb_narrow(b, x, 2, step, one), pivot);
  x = plumb_sub(b, x, plumb_mul(b, plumb_replace_if(b, singular, 0, ratios), pivot_row));
  *matrix = plumb_keep_if(b, plumb_binary(b, PLUMB_LESS, here, rows), x, 0);
  MlirValue negated = plumb_unary(b, PLUMB_NEG, pivot);
  MlirValue factor = plumb_select(b, plumb_binary(b, PLUMB_EQUAL, best, here), pivot, negated);
  *determinant = plumb_mul(b, *determinant, plumb_flatten(b, factor));
}

static MlirValue lower_det(plumb_builder *b, const onnx_node *node) {
  plumb_shape batch = *plumb_shape_of(b, plumb_input_from_rank(node, 0, 2));
  batch.rank -= 2;
  plumb_dim size = batch.dims[batch.rank];
  plumb_require_equal(b, batch.dims[batch.rank + 1], size, "the number of columns");
  MlirValue state[2] = {plumb_merge_axes(b, node->in[0], 0, batch.rank)};
  state[1] = plumb_flatten(b, plumb_full(b, plumb_type_of(b, state[0]), 1, &batch));
  if (plumb_dim_is(size, 0)) return plumb_reshape(b, state[1], &batch);
  plumb_region loop = plumb_loop_begin(b, size, false, 2, state);
  MlirValue next[] = {loop.values[0], loop.values[1]};
  eliminate(b, &next[0], &next[1], loop.counter);
  plumb_loop_end(b, &loop, 0, next);
  return plumb_reshape(b, loop.values[1], &batch);
}

// A loop over the groups, each on the rows that chose it, so that no weights are copied and none
// are multiplied in vain.
static MlirValue lower_grouped_matmul(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 2), weights = plumb_input_of_rank(node, 1, 3);
  if (plumb_attr_int(node, "transB", 0)) weights = plumb_swap_last_axes(b, weights);
  plumb_dim groups = plumb_size_of(b, weights, 0), columns = plumb_size_of(b, weights, 2);
  plumb_dim choices = plumb_size_of(b, plumb_input_of_rank(node, 2, 2), 1);
  plumb_shape shape = {2, {plumb_size_of(b, x, 0), choices}};
  MlirValue chosen =
      plumb_checked_positions(b, plumb_input_of_shape(node, 2, &shape), groups, "a group index");
  MlirValue bias = plumb_input_of_shape(node, 3, &(plumb_shape){2, {groups, columns}});
  plumb_add_axis(b, &shape, columns);
  MlirValue y = plumb_merge_axes(b, plumb_full(b, plumb_type_of(b, x), 0, &shape), 0, 2);
  if (plumb_dim_is(plumb_count_of(b, y), 0)) return plumb_reshape(b, y, &shape);
  plumb_region loop = plumb_loop_begin(b, groups, false, 1, &y);
  MlirValue slots = plumb_true_positions(
      b, plumb_binary_with_size(b, PLUMB_EQUAL, plumb_flatten(b, chosen), loop.counter));
  MlirValue rows =
      plumb_take_clamped(b, x, plumb_binary_with_size(b, PLUMB_DIV, slots, choices), 0);
  rows = plumb_matmul(b, rows, plumb_at(b, weights, 0, loop.counter));
  if (bias.ptr) rows = plumb_add(b, rows, plumb_at(b, bias, 0, loop.counter));
  y = plumb_put_along_unchecked(b, PLUMB_SELECT, loop.values[0], plumb_along(b, slots, 0, 2), rows,
                                0);
  plumb_loop_end(b, &loop, 0, &y);
  return plumb_reshape(b, loop.values[0], &shape);
}

const onnx_op plumb_onnx_algebra[] = {
    {"Det", lower_det, "T", ONNX_REALS},
    {"Einsum", lower_einsum, "T*", PLUMB_NUMBERS | ONNX_WIDEN, "equation!"},
    {"GroupedMatMul", lower_grouped_matmul, "TTi|T", ONNX_REALS, "transB"},
    {NULL},
};
