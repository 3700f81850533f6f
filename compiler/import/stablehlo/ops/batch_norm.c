// batch_norm.c: normalising each feature over all other axes.
#include "import/formulas/statistics.h"
#include "import/stablehlo/node.h"

static int feature_axis(const mlir_node *node) {
  return plumb_mlir_axis(node, "feature_index", plumb_rank_of(node->b, node->in[0]));
}

static plumb_axes batch_axes(const mlir_node *node) {
  return plumb_all_axes(node->b, node->in[0]) & ~plumb_axis(feature_axis(node));
}

// An operand with a value for each feature, ready to broadcast, and in f32 if it is narrower.
static MlirValue per_feature(const mlir_node *node, size_t index) {
  plumb_builder *b = node->b;
  MlirValue x = plumb_widen(b, plumb_mlir_input_of_rank(node, index, 1));
  return plumb_along(b, x, feature_axis(node), plumb_rank_of(b, node->in[0]));
}

static MlirValue inverse_deviation(const mlir_node *node, MlirValue variance) {
  return plumb_inverse_deviation(node->b, variance, plumb_mlir_float(node, "epsilon", 0));
}

static MlirValue normalize(plumb_builder *b, const mlir_node *node, MlirValue centered,
                           MlirValue variance) {
  MlirValue scale = per_feature(node, 1),
            factor = plumb_mul(b, scale, inverse_deviation(node, variance));
  MlirValue scaled = plumb_mul(b, centered, factor);
  return plumb_cast_like(b, plumb_add(b, scaled, per_feature(node, 2)), node->in[0]);
}

static void give_per_feature(const mlir_node *node, size_t index, MlirValue x) {
  node->out[index].tensor = plumb_cast_like(node->b, plumb_flatten(node->b, x), node->in[0]);
}

static MlirValue centered_input(plumb_builder *b, const mlir_node *node, size_t mean) {
  MlirValue x = plumb_widen(b, node->in[0]);
  return plumb_sub(b, x, per_feature(node, mean));
}

static MlirValue lower_inference(plumb_builder *b, const mlir_node *node) {
  MlirValue centered = centered_input(b, node, 3);
  return normalize(b, node, centered, per_feature(node, 4));
}

static MlirValue lower_training(plumb_builder *b, const mlir_node *node) {
  plumb_moments moments = plumb_moments_of(b, plumb_widen(b, node->in[0]), batch_axes(node));
  give_per_feature(node, 1, moments.mean);
  give_per_feature(node, 2, moments.variance);
  return normalize(b, node, moments.centered, moments.variance);
}

static MlirValue lower_gradient(plumb_builder *b, const mlir_node *node) {
  enum { GRADIENT, INVERSE, STANDARD, SCALE, COUNT, OF_SCALE, OF_OFFSET, ALL };
  plumb_axes axes = batch_axes(node);
  MlirValue x[ALL] = {plumb_widen(b, node->in[4])};
  x[INVERSE] = inverse_deviation(node, per_feature(node, 3));
  x[STANDARD] = plumb_mul(b, centered_input(b, node, 2), x[INVERSE]);
  x[SCALE] = per_feature(node, 1);
  x[COUNT] = plumb_size(b, plumb_type_of(b, x[SCALE]), plumb_count_on(b, node->in[0], axes));
  x[OF_SCALE] = plumb_reduce(b, PLUMB_ADD, plumb_mul(b, x[GRADIENT], x[STANDARD]), axes);
  x[OF_OFFSET] = plumb_reduce(b, PLUMB_ADD, x[GRADIENT], axes);
  give_per_feature(node, 1, x[OF_SCALE]);
  give_per_feature(node, 2, x[OF_OFFSET]);
  MlirValue of_input =
      plumb_express(b,
                    "gradient, inverse, standard, scale, n, of_scale, of_offset:"
                    "scale * inverse * (gradient - (of_offset + standard * of_scale) / n)",
                    x);
  return plumb_cast_like(b, of_input, node->in[0]);
}

const mlir_op plumb_hlo_batch_norm_ops[] = {
    {"batch_norm_inference", lower_inference, 5},
    {"batch_norm_training", lower_training, 3},
    {"batch_norm_grad", lower_gradient, 5},
    {NULL},
};
