// shapes.c: operators that rearrange, repeat or join all the elements of their inputs.
#include "import/formulas/axes.h"
#include "import/formulas/reshape.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops.h"
#include "ir/shape/guards.h"

static MlirValue lower_reshape(plumb_builder *b, const onnx_node *node) {
  return plumb_reshape_to_list(b, node->in[0], node->in[1],
                               !plumb_attr_flag(node, "allowzero", false));
}

static MlirValue lower_flatten(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]);
  int axis = plumb_attr_int(node, "axis", 1) == rank ? rank : plumb_attr_axis(node, 1, rank);
  plumb_shape shape = {2,
                       {plumb_count_on(b, node->in[0], plumb_axis_range(0, axis)),
                        plumb_count_on(b, node->in[0], plumb_axis_range(axis, rank))}};
  return plumb_reshape(b, node->in[0], &shape);
}

static MlirValue squeeze_all(plumb_builder *b, MlirValue x) {
  plumb_axes ones = 0;
  for (int axis = 0; axis < plumb_rank_of(b, x); axis++)
    if (plumb_guard_is_one(b, plumb_size_of(b, x, axis),
                           "a dimension that it keeps (the ranks of results cannot vary, so "
                           "compile with --dim or --input-shape to fix it at 1)"))
      ones |= plumb_axis(axis);
  return plumb_squeeze(b, x, ones);
}

static MlirValue lower_squeeze(plumb_builder *b, const onnx_node *node) {
  MlirValue axes = plumb_input_or_attr(node, 1, "axes");
  if (!axes.ptr || !plumb_list_length(b, axes, "axes")) return squeeze_all(b, node->in[0]);
  return plumb_squeeze_listed(b, node->in[0], axes);
}

static MlirValue lower_unsqueeze(plumb_builder *b, const onnx_node *node) {
  MlirValue axes = plumb_input_or_attr(node, 1, "axes");
  if (!axes.ptr) plumb_refuse(b, "the axes are missing");
  return plumb_unsqueeze_listed(b, node->in[0], axes);
}

static MlirValue lower_transpose(plumb_builder *b, const onnx_node *node) {
  int rank = plumb_rank_of(b, node->in[0]), reversed[PLUMB_RANK_LIMIT];
  for (int axis = 0; axis < rank; axis++) reversed[axis] = rank - 1 - axis;
  if (!plumb_attr(node, "perm", ONNX_INTS)) return plumb_transpose(b, node->in[0], reversed);
  plumb_attr_ints(node, "perm", rank, -rank, 0);
  return plumb_transpose(b, node->in[0], plumb_known_axes(b, plumb_attr_list(node, "perm"), rank));
}

static MlirValue lower_expand(plumb_builder *b, const onnx_node *node) {
  plumb_shape given = plumb_list_shape(b, node->in[1], "shape");
  plumb_shape shape = plumb_broadcast_shapes(b, plumb_shape_of(b, node->in[0]), &given);
  return plumb_broadcast(b, node->in[0], &shape);
}

static MlirValue lower_tile(plumb_builder *b, const onnx_node *node) {
  return plumb_tile(b, node->in[0], node->in[1]);
}

static MlirValue lower_concat(plumb_builder *b, const onnx_node *node) {
  return plumb_concat(b, node->input_count, node->in,
                      plumb_attr_axis(node, 0, plumb_rank_of(b, node->in[0])));
}

static MlirValue lower_depth_to_space(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 4);
  plumb_dim block = plumb_dim_of(b, plumb_attr_positive(node, "blocksize", 0));
  plumb_dim depth = plumb_require_quotient(b, plumb_size_of(b, x, 1), plumb_dim_mul(block, block),
                                           "the number of channels");
  bool depth_first = plumb_attr_choice(node, "mode", "DCR CRD");
  x = plumb_reshape_axes(
      b, x, 1, 2, 3,
      (plumb_dim[]){depth_first ? depth : block, block, depth_first ? block : depth});
  x = plumb_transpose(b, x, depth_first ? (int[]){0, 1, 4, 2, 5, 3} : (int[]){0, 3, 4, 1, 5, 2});
  return plumb_merge_axes(b, plumb_merge_axes(b, x, 4, 6), 2, 4);
}

static MlirValue lower_space_to_depth(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_of_rank(node, 0, 4);
  plumb_dim block = plumb_dim_of(b, plumb_attr_positive(node, "blocksize", 0));
  plumb_dim rows = plumb_require_quotient(b, plumb_size_of(b, x, 2), block, "the height");
  plumb_dim columns = plumb_require_quotient(b, plumb_size_of(b, x, 3), block, "the width");
  bool depth_first = plumb_attr_choice(node, "mode", "DCR CRD");
  x = plumb_reshape_axes(b, x, 2, 4, 4, (plumb_dim[]){rows, block, columns, block});
  x = plumb_transpose(b, x, depth_first ? (int[]){0, 1, 3, 5, 2, 4} : (int[]){0, 3, 5, 1, 2, 4});
  return plumb_merge_axes(b, x, 1, 4);
}

const onnx_op plumb_onnx_shapes[] = {
    {"Concat", lower_concat, "T*", ONNX_ANY, "axis!"},
    {"DepthToSpace", lower_depth_to_space, "T", ONNX_ANY, "blocksize! mode"},
    {"Expand", lower_expand, "Ti", ONNX_ANY},
    {"Flatten", lower_flatten, "T", ONNX_ANY, "axis"},
    {"Reshape", lower_reshape, "Ti", ONNX_ANY, "allowzero"},
    {"SpaceToDepth", lower_space_to_depth, "T", ONNX_ANY, "blocksize! mode"},
    {"Squeeze", lower_squeeze, "T|i", ONNX_ANY, "axes"},
    {"Tile", lower_tile, "Ti", ONNX_ANY},
    {"Transpose", lower_transpose, "T", ONNX_ANY, "perm"},
    {"Unsqueeze", lower_unsqueeze, "T|i", ONNX_ANY, "axes"},
    {NULL},
};
