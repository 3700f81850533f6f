// extents.c: the dialects in which TensorFlow computes dynamic shapes. An index is an i64 of rank
// 0, and a shape a list of them. A constraint is checked where it is made, so its witness is
// nothing.
#include <mlir-c/BuiltinAttributes.h>

#include "import/formulas/indexing.h"
#include "import/formulas/reshape.h"
#include "import/stablehlo/node.h"
#include "ir/tensor/control.h"

static MlirValue as_list(plumb_builder *b, const plumb_shape *shape) {
  return plumb_dims_list(b, shape->rank, shape->dims);
}

static MlirValue lower_shape_of(plumb_builder *b, const mlir_node *node) {
  return as_list(b, plumb_shape_of(b, node->in[0]));
}

static MlirValue lower_const_shape(plumb_builder *b, const mlir_node *node) {
  mlir_ints sizes = plumb_mlir_ints(node, "shape");
  plumb_shape shape = plumb_static_shape(b, (int)sizes.count, sizes.items);
  return as_list(b, &shape);
}

static MlirValue lower_broadcast(plumb_builder *b, const mlir_node *node) {
  plumb_shape joint = {0};
  for (size_t i = 0; i < node->input_count; i++) {
    plumb_shape shape = plumb_list_shape(b, node->in[i], "size");
    joint = plumb_broadcast_shapes(b, &joint, &shape);
  }
  return as_list(b, &joint);
}

static MlirValue lower_all_equal(plumb_builder *b, const mlir_node *node) {
  plumb_shape first = plumb_list_shape(b, node->in[0], "size");
  for (size_t i = 1; i < node->input_count; i++) {
    plumb_shape other = plumb_list_shape(b, node->in[i], "size");
    (void)plumb_expect_shape(b, plumb_full(b, PLUMB_BOOL, 0, &other), &first, "an operand");
  }
  return node->in[0];
}

static MlirValue lower_require(plumb_builder *b, const mlir_node *node) {
  (void)plumb_bind(b, node->in[0], "the truth of an assertion about shapes", (plumb_range){1, 1});
  return (MlirValue){0};
}

static MlirValue lower_assuming(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, plumb_mlir_region(node, 0, (mlir_values){0}));
}

static MlirValue lower_count(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_list_shape(b, node->in[0], "size");
  return plumb_size(b, PLUMB_I64, plumb_shape_count(&b->symbols, &shape));
}

static MlirValue lower_split(plumb_builder *b, const mlir_node *node) {
  int length = plumb_list_length(b, node->in[0], "shape");
  int64_t at = plumb_hlo_static(b, *plumb_hlo_list(node, 1, "axis", 1, 0), -length, "the axis");
  plumb_dim head = plumb_dim_of(b, at == length ? at : plumb_wrap_axis(b, at, length));
  node->out[1].tensor =
      plumb_narrow(b, node->in[0], 0, head, plumb_dim_sub(plumb_dim_of(b, length), head));
  return plumb_narrow(b, node->in[0], 0, plumb_dim_of(b, 0), head);
}

static MlirValue lower_join(plumb_builder *b, const mlir_node *node) {
  for (size_t i = 0; i < node->input_count; i++) node->in[i] = plumb_flatten(b, node->in[i]);
  return node->input_count ? plumb_concat(b, node->input_count, node->in, 0)
                           : plumb_dims_list(b, 0, NULL);
}

static MlirValue lower_from_elements(plumb_builder *b, const mlir_node *node) {
  plumb_shape shape = plumb_mlir_result_shape(node, 0);
  return plumb_reshape(b, lower_join(b, node), &shape);
}

static MlirValue lower_extract(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  for (size_t i = 1; i < node->input_count; i++) x = plumb_take(b, x, node->in[i], 0);
  return x;
}

static MlirValue lower_dim(plumb_builder *b, const mlir_node *node) {
  return plumb_take(b, lower_shape_of(b, node), node->in[1], 0);
}

// One size may be -1.
static MlirValue lower_loose_reshape(plumb_builder *b, const mlir_node *node) {
  return plumb_reshape_to_list(b, node->in[0], node->in[1], false);
}

static MlirValue lower_reshape_shape(plumb_builder *b, const mlir_node *node) {
  plumb_shape flat = {1, {plumb_as_size(b, node->in[0], "size")}};
  MlirValue shaped =
      plumb_reshape_to_list(b, plumb_full(b, PLUMB_BOOL, 0, &flat), node->in[1], false);
  return plumb_cast_like(b, as_list(b, plumb_shape_of(b, shaped)), node->in[1]);
}

// The sizes that a group of declared axes takes. One of them may be dynamic.
static plumb_shape sizes_of_group(plumb_builder *b, const int64_t *declared, int count,
                                  plumb_dim whole) {
  plumb_shape sizes = plumb_static_shape(b, count, declared);
  for (int i = 0; i < count; i++) {
    if (declared[i] != PLUMB_UNKNOWN) continue;
    plumb_dim others =
        plumb_shape_product(&b->symbols, &sizes, plumb_axis_range(0, count) & ~plumb_axis(i));
    for (int k = i + 1; k < count; k++)
      if (declared[k] == PLUMB_UNKNOWN)
        plumb_unsupported(b, "it splits an axis into two dynamic ones");
    sizes.dims[i] = plumb_require_quotient(b, whole, others, "the size of a split axis");
  }
  return sizes;
}

// The variant says whether groups of axes are split, or merged.
static MlirValue lower_regrouping(plumb_builder *b, const mlir_node *node) {
  MlirAttribute groups = plumb_mlir_attribute(node, "reassociation");
  mlir_type declared = plumb_mlir_result_type(node, 0);
  MlirValue x = node->in[0];
  intptr_t group_count = mlirAttributeIsAArray(groups) ? mlirArrayAttrGetNumElements(groups) : 0;
  if (!group_count)
    return plumb_reshape_axes(b, x, 0, plumb_rank_of(b, x), declared.rank,
                              plumb_mlir_result_shape(node, 0).dims);
  for (int i = 0, axis = 0; i < group_count; i++) {
    MlirAttribute group = mlirArrayAttrGetElement(groups, i);
    int count = mlirAttributeIsAArray(group) ? (int)mlirArrayAttrGetNumElements(group) : 0;
    if (!count || axis + count > (node->op->variant ? declared.rank : plumb_rank_of(b, x)))
      plumb_refuse(b, "attribute 'reassociation' does not suit the ranks");
    if (node->op->variant)
      x = plumb_reshape_axes(
          b, x, axis, axis + 1, count,
          sizes_of_group(b, declared.sizes + axis, count, plumb_size_of(b, x, axis)).dims);
    else x = plumb_merge_axes(b, x, axis, axis + count);
    axis += node->op->variant ? count : 1;
  }
  return x;
}

const mlir_op plumb_hlo_extent_ops[] = {
    {"shape.shape_of", lower_shape_of, 1, MLIR_COMPLEX},
    {"shape.const_shape", lower_const_shape},
    {"shape.const_size", plumb_mlir_lower_constant},
    {"shape.broadcast", lower_broadcast, 1, MLIR_MORE},
    {"shape.cstr_broadcastable", lower_broadcast, 1, MLIR_MORE},
    {"shape.cstr_eq", lower_all_equal, 1, MLIR_MORE},
    {"shape.any", lower_all_equal, 1, MLIR_MORE},
    {"shape.cstr_require", lower_require, 1},
    {"shape.const_witness", plumb_mlir_lower_nothing},
    {"shape.assuming_all", plumb_mlir_lower_nothing, 0, MLIR_ANYTHING},
    {"shape.assuming", lower_assuming, 1, MLIR_ANYTHING},
    {"shape.num_elements", lower_count, 1},
    {"shape.split_at", lower_split, 2},
    {"shape.concat", lower_join, 2},
    {"shape.get_extent", lower_extract, 2},
    {"shape.to_extent_tensor", plumb_mlir_lower_identity, 1},
    {"tensor.dim", lower_dim, 2, MLIR_COMPLEX},
    {"tensor.extract", lower_extract, 1, MLIR_EACH_HALF | MLIR_MORE},
    {"std.from_elements", lower_from_elements, 0, MLIR_MORE},
    {"std.expand_shape", lower_regrouping, 1, MLIR_EACH_HALF | MLIR_MORE, true},
    {"std.collapse_shape", lower_regrouping, 1, MLIR_EACH_HALF, false},
    {"tf.Reshape", lower_loose_reshape, 2, MLIR_EACH_HALF},
    {"chlo.dynamic_reshape", lower_loose_reshape, 2, MLIR_EACH_HALF},
    {"compute_reshape_shape", lower_reshape_shape, 2},
    {"cstr_reshapable", lower_reshape_shape, 2},
    {NULL},
};
