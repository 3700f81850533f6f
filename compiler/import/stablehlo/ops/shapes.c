// shapes.c: the operations that rearrange, cut, join or count elements.
#include "import/stablehlo/node.h"

static MlirValue lower_reshape(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_hlo_shape(node, 1, 0);
  return plumb_reshape(b, node->in[0], &shape);
}

static MlirValue lower_broadcast_in_dim(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_hlo_shape(node, 1, 0);
  hlo_axes axes = plumb_hlo_axes(node, "broadcast_dimensions", shape.rank);
  return plumb_broadcast(b, plumb_hlo_place_axes(b, node->in[0], &axes, shape.rank), &shape);
}

static MlirValue lower_broadcast(plumb_builder *b, const mlir_node *node) {
  mlir_ints sizes = plumb_mlir_ints(node, "broadcast_sizes");
  plumb_shape shape = plumb_static_shape(b, (int)sizes.count, sizes.items);
  plumb_add_axes(b, &shape, plumb_shape_of(b, node->in[0]), 0, plumb_rank_of(b, node->in[0]));
  return plumb_broadcast(b, node->in[0], &shape);
}

static MlirValue lower_transpose(plumb_builder *b, const mlir_node *node) {
  hlo_axes order = plumb_hlo_axes(node, "permutation", plumb_rank_of(b, node->in[0]));
  return plumb_hlo_arrange(b, node->in[0], 1, &order);
}

static MlirValue lower_reverse(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  hlo_axes axes = plumb_hlo_axes(node, "dimensions", plumb_rank_of(b, x));
  for (int i = 0; i < axes.count; i++) x = plumb_reverse(b, x, axes.items[i]);
  return x;
}

static MlirValue lower_slice(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  int rank = plumb_rank_of(b, x);
  const plumb_dim *starts = plumb_hlo_list(node, 1, "start_indices", rank, 0);
  const plumb_dim *limits = plumb_hlo_list(node, 2, "limit_indices", rank, 0);
  const plumb_dim *strides = plumb_hlo_list(node, 3, "strides", rank, 1);
  for (int i = 0; i < rank; i++) {
    plumb_require_at_least(b, starts[i], 0, "the start");
    plumb_require_at_most(b, starts[i], limits[i], "the start");
    plumb_require_at_most(b, limits[i], plumb_size_of(b, x, i), "the limit");
    plumb_require_at_least(b, strides[i], 1, "the stride");
    plumb_dim reach = plumb_dim_add(plumb_dim_sub(limits[i], starts[i]), strides[i]);
    x = plumb_slice(b, x, i, starts[i], plumb_dim_floor_div(plumb_dim_plus(reach, -1), strides[i]),
                    strides[i]);
  }
  return x;
}

static MlirValue lower_concatenate(plumb_builder *b, const mlir_node *node) {
  int axis = plumb_mlir_axis(node, "dimension", plumb_rank_of(b, node->in[0]));
  return plumb_concat(b, node->input_count, node->in, axis);
}

static MlirValue lower_pad(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], value = plumb_mlir_input_of_rank(node, 1, 0);
  int rank = plumb_rank_of(b, x);
  const plumb_dim *low = plumb_hlo_list(node, 2, "edge_padding_low", rank, 0);
  const plumb_dim *high = plumb_hlo_list(node, 3, "edge_padding_high", rank, 0);
  const plumb_dim *gaps = plumb_hlo_list(node, 4, "interior_padding", rank, 0);
  for (int i = 0; i < rank; i++) x = plumb_pad_between_by(b, x, i, gaps[i], value);
  return plumb_pad_or_crop(b, x, low, high, value);
}

static MlirValue lower_iota(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_hlo_shape(node, 0, 0);
  int axis = plumb_mlir_axis(node, "iota_dimension", shape.rank);
  plumb_type type = plumb_mlir_result_element(node, 0);
  MlirValue steps = plumb_cast(b, plumb_iota(b, shape.dims[axis]), type);
  if (plumb_mlir_result_type(node, 0).is_complex)
    node->out[0].imaginary = plumb_full(b, type, 0, &shape);
  return plumb_broadcast(b, plumb_along(b, steps, axis, shape.rank), &shape);
}

static MlirValue lower_get_size(plumb_builder *b, const mlir_node *node) {
  int axis = plumb_mlir_axis(node, "dimension", plumb_rank_of(b, node->in[0]));
  MlirValue size = plumb_size(b, PLUMB_I64, plumb_size_of(b, node->in[0], axis));
  return plumb_cast(b, size, plumb_mlir_result_element(node, 0));
}

// Elements beyond the old size are undefined, and here zero.
static MlirValue lower_set_size(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  int axis = plumb_mlir_axis(node, "dimension", plumb_rank_of(b, x));
  plumb_dim growth =
      plumb_dim_sub(plumb_as_size(b, node->in[1], "size"), plumb_size_of(b, x, axis));
  return plumb_pad_axis(b, x, axis, plumb_dim_of(b, 0), growth, plumb_like(b, x, 0));
}

const mlir_op plumb_hlo_shape_ops[] = {
    {"reshape", lower_reshape, 1, MLIR_EACH_HALF},
    {"dynamic_reshape", lower_reshape, 2, MLIR_EACH_HALF},
    {"broadcast_in_dim", lower_broadcast_in_dim, 1, MLIR_EACH_HALF},
    {"dynamic_broadcast_in_dim", lower_broadcast_in_dim, 2, MLIR_EACH_HALF},
    {"broadcast", lower_broadcast, 1, MLIR_EACH_HALF},
    {"transpose", lower_transpose, 1, MLIR_EACH_HALF},
    {"reverse", lower_reverse, 1, MLIR_EACH_HALF},
    {"slice", lower_slice, 1, MLIR_EACH_HALF},
    {"real_dynamic_slice", lower_slice, 4, MLIR_EACH_HALF},
    {"concatenate", lower_concatenate, 1, MLIR_EACH_HALF | MLIR_MORE},
    {"pad", lower_pad, 2, MLIR_EACH_HALF},
    {"dynamic_pad", lower_pad, 5, MLIR_EACH_HALF},
    {"iota", lower_iota},
    {"dynamic_iota", lower_iota, 1},
    {"get_dimension_size", lower_get_size, 1, MLIR_COMPLEX},
    {"set_dimension_size", lower_set_size, 2, MLIR_EACH_HALF},
    {NULL},
};
