// normalization.c: operators that divide by a statistic of their input.
#include "import/formulas/axes.h"
#include "import/formulas/pooling.h"
#include "import/formulas/sizes.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"
#include "ir/ops.h"

static double epsilon_of(const onnx_node *node) { return plumb_attr_float(node, "epsilon", 1e-5); }

// x in the type that statistics are taken in, which is never narrower than f32 or than x's.
static MlirValue stashed(plumb_builder *b, const onnx_node *node) {
  plumb_type type = plumb_attr_type(node, "stash_type", PLUMB_F32);
  return type == PLUMB_F64 ? plumb_cast(b, node->in[0], type) : plumb_widen(b, node->in[0]);
}

// Input `index`, in x's type and ready to broadcast against it. It is a vector along axis 1 of x.
// With spatial=0, it may instead have the shape of one sample.
static MlirValue batch_parameter(plumb_builder *b, const onnx_node *node, size_t index,
                                 MlirValue x) {
  int rank = plumb_rank_of(b, x);
  bool per_channel =
      plumb_attr_flag(node, "spatial", true) || plumb_rank_of(b, node->in[index]) == 1;
  plumb_shape shape = {0};
  plumb_add_axes(b, &shape, plumb_shape_of(b, x), 1, per_channel ? 2 : rank);
  MlirValue parameter = plumb_cast_like(b, plumb_input_of_shape(node, index, &shape), x);
  return per_channel ? plumb_along(b, parameter, 1, rank) : parameter;
}

// Output `index` of a training node: the running statistic, moved toward the batch's.
static void update_running(plumb_builder *b, const onnx_node *node, size_t index,
                           MlirValue current) {
  if (!plumb_wants_output(node, index)) return;
  double momentum = plumb_attr_float(node, "momentum", 0.9);
  MlirValue running = node->in[index + 2];
  plumb_require_equal(b, plumb_count_of(b, running), plumb_count_of(b, current),
                      "the number of running statistics");
  current = plumb_reshape(b, current, plumb_shape_of(b, running));
  MlirValue kept = plumb_times(b, plumb_cast_like(b, running, current), momentum);
  MlirValue updated = plumb_add(b, kept, plumb_times(b, current, 1 - momentum));
  node->out[index].tensor = plumb_cast_like(b, updated, running);
}

// Outputs 3 and 4 exist before opset 14. As in ONNX Runtime, the "saved variance" is the inverse of
// the deviation.
static void save_statistics(plumb_builder *b, const onnx_node *node, const plumb_moments *batch) {
  MlirValue saved[] = {batch->mean, plumb_inverse_deviation(b, batch->variance, epsilon_of(node))};
  for (size_t i = 3; i <= 4; i++) {
    if (!plumb_wants_output(node, i)) continue;
    plumb_require_equal(b, plumb_count_of(b, node->in[i]), plumb_count_of(b, saved[i - 3]),
                        "the number of running statistics");
    MlirValue statistic = plumb_reshape(b, saved[i - 3], plumb_shape_of(b, node->in[i]));
    node->out[i].tensor = plumb_cast_like(b, statistic, node->in[i]);
  }
}

// The mean is taken off first: folded into the shift, a large one would cancel the input's digits.
// Before opset 14, a node trains if it has the outputs of training.
static MlirValue lower_batch_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_widen(b, plumb_input_from_rank(node, 0, 1));
  if (plumb_rank_of(b, x) == 1) x = plumb_insert_axes(b, x, 1, 1);
  MlirValue mean = batch_parameter(b, node, 3, x), variance = batch_parameter(b, node, 4, x);
  if (plumb_attr_flag(node, "training_mode", node->opset < 14 && plumb_wants_output(node, 1))) {
    plumb_axes axes = plumb_attr_flag(node, "spatial", true) ? plumb_all_axes(b, x) & ~plumb_axis(1)
                                                             : plumb_axis(0);
    plumb_moments batch = plumb_moments_of(b, x, axes);
    update_running(b, node, 1, mean = batch.mean);
    update_running(b, node, 2, variance = batch.variance);
    if (node->opset < 14) save_statistics(b, node, &batch);
  }
  MlirValue deviation = plumb_unary(b, PLUMB_SQRT, plumb_plus(b, variance, epsilon_of(node)));
  MlirValue scale = plumb_div(b, batch_parameter(b, node, 1, x), deviation);
  MlirValue y = plumb_mul(b, plumb_sub(b, x, mean), scale);
  y = plumb_cast_like(b, plumb_add(b, y, batch_parameter(b, node, 2, x)), node->in[0]);
  return plumb_reshape(b, y, plumb_shape_of(b, node->in[0]));
}

// x is [n, channels, ...], and the scale and the bias have an entry for each group.
static MlirValue scale_groups(plumb_builder *b, const onnx_node *node, MlirValue x,
                              plumb_dim groups) {
  plumb_dim members = plumb_dim_floor_div(plumb_size_of(b, x, 1), groups);
  for (size_t i = 1; i <= 2; i++) {
    MlirValue vector = plumb_input_of_shape(node, i, &(plumb_shape){1, {groups}});
    vector = plumb_repeat(b, plumb_cast_like(b, vector, x), 0, members);
    x = plumb_binary(b, i == 1 ? PLUMB_MUL : PLUMB_ADD, x,
                     plumb_along(b, vector, 1, plumb_rank_of(b, x)));
  }
  return x;
}

// The image that x is a reshape of, if each of x's channels is a group of that image's. This is how
// PyTorch exports a group normalisation.
static MlirValue grouped_image(plumb_builder *b, MlirValue x) {
  plumb_view view;
  MlirValue image = plumb_split_view(b, x, &view);
  const plumb_shape *shape = plumb_shape_of(b, image);
  if (shape->rank < 3 || !plumb_view_is_dense(&view) || !plumb_dim_is(view.offset, 0) ||
      plumb_count_of(b, image) != plumb_count_of(b, x) || shape->dims[0] != view.shape.dims[0] ||
      !plumb_dim_is_static(shape->dims[1]) || !plumb_dim_is_static(view.shape.dims[1]))
    return (MlirValue){0};
  int64_t channels = plumb_dim_value(shape->dims[1]), groups = plumb_dim_value(view.shape.dims[1]);
  return groups && channels > groups && channels % groups == 0 ? image : (MlirValue){0};
}

static MlirValue lower_instance_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 2), image = grouped_image(b, x);
  plumb_dim groups = plumb_size_of(b, x, 1);
  MlirValue y = image.ptr ? plumb_standardize_groups(b, image, groups, epsilon_of(node))
                          : plumb_standardize(b, x, plumb_axis_range(2, plumb_rank_of(b, x)),
                                              epsilon_of(node));
  return plumb_reshape(b, scale_groups(b, node, y, groups), plumb_shape_of(b, x));
}

// Before opset 21, the scale and the bias have an entry for each group.
static MlirValue lower_group_normalization(plumb_builder *b, const onnx_node *node) {
  (void)plumb_input_from_rank(node, 0, 2);
  plumb_dim groups = plumb_dim_of(b, plumb_attr_positive(node, "num_groups", 0));
  MlirValue y = plumb_standardize_groups(b, stashed(b, node), groups, epsilon_of(node));
  y = scale_groups(b, node, y, node->opset < 21 ? groups : plumb_size_of(b, y, 1));
  return plumb_cast_like(b, y, node->in[0]);
}

static plumb_axes trailing_axes(const onnx_node *node) {
  int rank = plumb_rank_of(node->b, node->in[0]);
  return plumb_axis_range(plumb_attr_axis(node, -1, rank), rank);
}

static MlirValue fitted(plumb_builder *b, MlirValue parameter, MlirValue x) {
  return plumb_broadcast(b, plumb_cast_like(b, parameter, x), plumb_shape_of(b, x));
}

static MlirValue lower_layer_normalization(plumb_builder *b, const onnx_node *node) {
  plumb_moments moments = plumb_moments_of(b, stashed(b, node), trailing_axes(node));
  MlirValue inverse = plumb_inverse_deviation(b, moments.variance, epsilon_of(node));
  plumb_type stash_type = plumb_attr_type(node, "stash_type", PLUMB_F32);
  node->out[1].tensor = plumb_cast(b, moments.mean, stash_type);
  node->out[2].tensor = plumb_cast(b, inverse, stash_type);
  MlirValue y = plumb_mul(b, moments.centered, inverse);
  y = plumb_mul(b, y, fitted(b, node->in[1], y));
  if (node->in[2].ptr) y = plumb_add(b, y, fitted(b, node->in[2], y));
  return plumb_cast_like(b, y, node->in[0]);
}

static MlirValue lower_rms_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue y = plumb_rms_normalize(b, stashed(b, node), trailing_axes(node), epsilon_of(node));
  return plumb_cast_like(b, plumb_mul(b, y, fitted(b, node->in[1], y)), node->in[1]);
}

static MlirValue lower_simplified_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue mean_square = plumb_mean(b, plumb_square(b, stashed(b, node)), trailing_axes(node));
  node->out[1].tensor = plumb_inverse_deviation(b, mean_square, epsilon_of(node));
  return lower_rms_normalization(b, node);
}

static MlirValue lower_mean_variance_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0], listed = plumb_attr_list(node, "axes");
  plumb_axes axes = plumb_axis(0) | plumb_axis(2) | plumb_axis(3);
  // Before opset 9 the operator was experimental, and had these two flags in place of the axes.
  bool scales = plumb_attr_flag(node, "normalize_variance", true);
  if (plumb_attr_flag(node, "across_channels", false)) axes |= plumb_axis(1);
  if (!listed.ptr) plumb_input_from_rank(node, 0, 4);
  else
    axes = plumb_axes_set(plumb_list_length(b, listed, "axes"),
                          plumb_known_axes(b, listed, plumb_rank_of(b, x)));
  plumb_moments moments = plumb_moments_of(b, x, axes ? axes : plumb_all_axes(b, x));
  if (!scales) return moments.centered;
  MlirValue deviation = plumb_unary(b, PLUMB_SQRT, moments.variance);
  return plumb_div(b, moments.centered,
                   plumb_plus(b, deviation, plumb_attr_float(node, "epsilon", 1e-9)));
}

static MlirValue lower_lp_normalization(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  int64_t p = plumb_attr_int(node, "p", 2);
  if (p != 1 && p != 2) plumb_refuse(b, "attribute 'p' must be 1 or 2");
  MlirValue norm =
      plumb_p_norm(b, x, plumb_axis(plumb_attr_axis(node, -1, plumb_rank_of(b, x))), (double)p);
  MlirValue is_zero = plumb_binary_with(b, PLUMB_EQUAL, norm, 0);
  return plumb_replace_if(b, is_zero, 0, plumb_div(b, x, norm));
}

// The sum over neighbouring channels is a pool whose one spatial axis is the channels.
static MlirValue lower_lrn(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_input_from_rank(node, 0, 2);
  int64_t size = plumb_attr_positive(node, "size", 0);
  plumb_pooling pooling = {
      {1, {1}, {1}, {plumb_dim_of(b, (size - 1) / 2)}, {plumb_dim_of(b, size / 2)}},
      {plumb_dim_of(b, size)}};
  MlirValue squares = plumb_merge_axes(b, plumb_square(b, x), 2, plumb_rank_of(b, x));
  MlirValue sums =
      plumb_reshape(b, plumb_reduce_windows(b, PLUMB_ADD, squares, &pooling), plumb_shape_of(b, x));
  MlirValue base = plumb_times(b, sums, plumb_attr_float(node, "alpha", 1e-4) / (double)size);
  base = plumb_plus(b, base, plumb_attr_float(node, "bias", 1));
  return plumb_div(b, x,
                   plumb_binary_with(b, PLUMB_POW, base, plumb_attr_float(node, "beta", 0.75)));
}

const onnx_op plumb_onnx_normalization[] = {
    {"BatchNormalization", lower_batch_normalization, "Tffff", PLUMB_FLOATS,
     "epsilon momentum spatial training_mode", .more_outputs = 4},
    {"GroupNormalization", lower_group_normalization, "TTT", PLUMB_FLOATS,
     "epsilon num_groups! stash_type"},
    {"InstanceNormalization", lower_instance_normalization, "TTT", ONNX_REALS, "epsilon"},
    {"LRN", lower_lrn, "T", ONNX_REALS, "alpha beta bias size!"},
    {"LayerNormalization", lower_layer_normalization, "Tf|f", PLUMB_FLOATS,
     "axis epsilon stash_type", .more_outputs = 2},
    {"LpNormalization", lower_lp_normalization, "T", ONNX_REALS, "axis p"},
    {"MeanVarianceNormalization", lower_mean_variance_normalization, "T", ONNX_REALS,
     "across_channels axes epsilon normalize_variance"},
    {"RMSNormalization", lower_rms_normalization, "Tf", PLUMB_FLOATS, "axis epsilon stash_type"},
    // ONNX Runtime puts this one in the default domain.
    {"SimplifiedLayerNormalization", lower_simplified_normalization, "Tf", PLUMB_FLOATS,
     "axis epsilon stash_type", .more_outputs = 1},
    {NULL},
};
