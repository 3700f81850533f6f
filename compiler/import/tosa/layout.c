// layout.c: constants, and the operations that only move elements.
#include "import/formulas/indexing.h"
#include "import/formulas/reshape.h"
#include "import/formulas/sizes.h"
#include "import/tosa/ops.h"

// The attribute of a quantised tensor has a signless type, whatever the tensor's is.
static MlirValue lower_const(plumb_builder *b, const mlir_node *node) {
  const char *name = plumb_mlir_has(node, "value") ? "value" : "values";
  MlirValue x = plumb_mlir_constant(node, plumb_mlir_attribute(node, name)).tensor;
  mlir_type type = plumb_mlir_result_type(node, 0);
  return type.is_quantized ? plumb_cast(b, x, plumb_held_element(b, &type)) : x;
}

static MlirValue lower_concat(plumb_builder *b, const mlir_node *node) {
  return plumb_concat(b, node->input_count, node->in,
                      plumb_mlir_axis(node, "axis", plumb_rank_of(b, node->in[0])));
}

// `each` sizes for each axis of operand 0.
static const plumb_dim *sizes_of(const mlir_node *node, size_t index, const char *name, int each) {
  plumb_builder *b = node->b;
  MlirValue list = plumb_tosa_list(node, index, name);
  return plumb_mlir_list_dims(b, list, name, each * plumb_rank_of(b, node->in[0]));
}

static MlirValue lower_pad(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], value = plumb_tosa_scalar(node, 2, "input_zp");
  const plumb_dim *sizes = sizes_of(node, 1, "padding", 2);
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];
  for (size_t i = 0; i < (size_t)plumb_rank_of(b, x); i++) {
    low[i] = sizes[2 * i];
    high[i] = sizes[2 * i + 1];
  }
  return plumb_pad(b, x, low, high, value.ptr ? plumb_cast_like(b, value, x) : plumb_like(b, x, 0));
}

static MlirValue lower_reshape(plumb_builder *b, const mlir_node *node) {
  return plumb_reshape_to_list(b, node->in[0], plumb_tosa_list(node, 1, "new_shape"), false);
}

static MlirValue lower_reverse(plumb_builder *b, const mlir_node *node) {
  return plumb_reverse(b, node->in[0],
                       plumb_mlir_axis(node, "axis", plumb_rank_of(b, node->in[0])));
}

// A size of -1 is all that is left.
static MlirValue lower_slice(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  const plumb_dim *starts = sizes_of(node, 1, "start", 1), *sizes = sizes_of(node, 2, "size", 1);
  for (int axis = 0; axis < plumb_rank_of(b, x); axis++) {
    plumb_dim left = plumb_dim_sub(plumb_size_of(b, x, axis), starts[axis]);
    plumb_dim size = plumb_dim_is(sizes[axis], -1) ? left : sizes[axis];
    plumb_require_at_least(b, starts[axis], 0, "the start of the slice");
    plumb_require_at_least(b, size, 0, "the size of the slice");
    plumb_require_at_most(b, size, left, "the size of the slice");
    x = plumb_narrow(b, x, axis, starts[axis], size);
  }
  return x;
}

static MlirValue lower_tile(plumb_builder *b, const mlir_node *node) {
  return plumb_tile(b, node->in[0], plumb_tosa_list(node, 1, "multiples"));
}

static MlirValue lower_transpose(plumb_builder *b, const mlir_node *node) {
  int rank = plumb_rank_of(b, node->in[0]), order[PLUMB_RANK_LIMIT];
  const int64_t *perms = plumb_tosa_ints(node, 1, "perms", rank, 0);
  for (int i = 0; i < rank; i++) order[i] = (int)perms[i];
  return plumb_transpose(b, node->in[0], order);
}

// As [n, w, 1].
static MlirValue indices_of(const mlir_node *node) {
  plumb_builder *b = node->b;
  MlirValue indices = plumb_mlir_input_of_rank(node, 1, 2);
  plumb_shape shape = {2, {plumb_size_of(b, node->in[0], 0), plumb_size_of(b, indices, 1)}};
  indices = plumb_cast(b, plumb_expect_shape(b, indices, &shape, "the indices"), PLUMB_I64);
  return plumb_insert_axes(b, indices, 2, 1);
}

// row_gather takes some consecutive rows for each index.
static MlirValue lower_gather(plumb_builder *b, const mlir_node *node) {
  MlirValue values = plumb_mlir_input_of_rank(node, 0, 3), indices = indices_of(node);
  if (node->in[2].ptr) {
    MlirValue rows = plumb_iota(b, plumb_as_size(b, node->in[2], "the number of rows"));
    indices = plumb_insert_axes(b, plumb_merge_axes(b, plumb_add(b, indices, rows), 1, 3), 2, 1);
  }
  indices = plumb_checked_positions(b, indices, plumb_size_of(b, values, 1), "an index");
  return plumb_gather(b, plumb_insert_axes(b, plumb_move_axis(b, values, 1, 0), 2, 1), 1, &indices);
}

static MlirValue lower_scatter(plumb_builder *b, const mlir_node *node) {
  MlirValue values = plumb_mlir_input_of_rank(node, 0, 3), indices = indices_of(node);
  indices = plumb_checked_positions(b, indices, plumb_size_of(b, values, 1), "an index");
  plumb_shape shape = *plumb_shape_of(b, indices);
  shape.dims[2] = plumb_size_of(b, values, 2);
  return plumb_put_along_unchecked(b, PLUMB_SELECT, values, indices,
                                   plumb_expect_shape(b, node->in[2], &shape, "the updates"), 1);
}

const mlir_op plumb_tosa_layout[] = {
    {"tosa.concat", lower_concat, 1, MLIR_MORE},
    {"tosa.const", lower_const},
    {"tosa.const_shape", lower_const},
    {"tosa.gather", lower_gather, 2},
    {"tosa.identity", plumb_mlir_lower_identity, 1},
    {"tosa.identityn", plumb_mlir_lower_identity, 1, MLIR_MORE},
    {"tosa.pad", lower_pad, 2, MLIR_MORE},
    {"tosa.reshape", lower_reshape, 1, MLIR_MORE},
    {"tosa.reverse", lower_reverse, 1},
    {"tosa.row_gather", lower_gather, 3},
    {"tosa.scatter", lower_scatter, 3},
    {"tosa.slice", lower_slice, 1, MLIR_MORE},
    {"tosa.tile", lower_tile, 1, MLIR_MORE},
    {"tosa.transpose", lower_transpose, 1, MLIR_MORE},
    {NULL},
};
