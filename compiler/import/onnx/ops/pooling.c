// pooling.c: reductions over windows, and over whole images.
#include "import/formulas/pooling.h"

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops/convolution.h"
#include "ir/shape/checks.h"

// As the attributes give it, before ceil_mode.
static plumb_pooling declared_pooling(const onnx_node *node, MlirValue x) {
  int rank = plumb_rank_of(node->b, x) - 2;
  const int64_t *taps = plumb_attr_ints(node, "kernel_shape", rank, 1, 0);
  plumb_pooling pooling;
  for (int i = 0; i < rank; i++) pooling.taps[i] = plumb_dim_of(node->b, taps[i]);
  pooling.window = plumb_attr_window(node, x, pooling.taps);
  return pooling;
}

// Rounding the count up is stride - 1 more padding, as long as the last window starts on real data.
static plumb_pooling rounded_pooling(const onnx_node *node, MlirValue x) {
  plumb_builder *b = node->b;
  plumb_pooling pooling = declared_pooling(node, x);
  plumb_window *window = &pooling.window;
  if (!plumb_attr_flag(node, "ceil_mode", false) || plumb_attr_auto_pad(node) >= ONNX_SAME_UPPER)
    return pooling;
  for (int i = 0; i < window->rank; i++) {
    plumb_dim reach = plumb_dim_times(plumb_dim_plus(pooling.taps[i], -1), window->dilations[i]);
    window->high[i] = plumb_dim_min(plumb_dim_plus(window->high[i], window->strides[i] - 1), reach);
    // Leave out what no window reaches, so that most pools have no padding at all.
    plumb_dim padded =
        plumb_dim_add(plumb_size_of(b, x, i + 1), plumb_dim_add(window->low[i], window->high[i]));
    plumb_dim travel = plumb_dim_plus(plumb_dim_sub(padded, reach), -1);
    if (!plumb_dim_is_static(travel) || plumb_dim_value(travel) < 0) continue;
    plumb_dim trimmed =
        plumb_dim_plus(window->high[i], -(plumb_dim_value(travel) % window->strides[i]));
    window->high[i] = plumb_dim_max(trimmed, plumb_dim_of(b, 0));
  }
  return pooling;
}

static plumb_pooling pooling_of(const onnx_node *node, MlirValue x) {
  plumb_pooling pooling = rounded_pooling(node, x);
  plumb_require_one_window(node->b, x, &pooling.window, pooling.taps);
  return pooling;
}

// The position of each element of x when its spatial axes are stored in the opposite order.
static MlirValue column_major_positions(plumb_builder *b, MlirValue x) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_shape stored = *shape;
  int order[PLUMB_RANK_LIMIT] = {0, 1};
  for (int axis = 2; axis < shape->rank; axis++) {
    order[axis] = shape->rank + 1 - axis;
    stored.dims[axis] = shape->dims[order[axis]];
  }
  return plumb_transpose(b, plumb_reshape(b, plumb_iota(b, plumb_count_of(b, x)), &stored), order);
}

static MlirValue max_pool_indices(plumb_builder *b, const onnx_node *node, MlirValue x,
                                  const plumb_pooling *pooling) {
  MlirValue positions =
      plumb_reshape(b, plumb_iota(b, plumb_count_of(b, x)), plumb_shape_of(b, node->in[0]));
  MlirValue indices = plumb_channels_first(
      b, plumb_window_argmax(b, x, plumb_channels_last(b, positions), pooling));
  if (!plumb_attr_flag(node, "storage_order", false)) return indices;
  return plumb_take_clamped(b, plumb_flatten(b, column_major_positions(b, node->in[0])), indices,
                            0);
}

static MlirValue lower_max_pool(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_channels_last(b, node->in[0]);
  plumb_pooling pooling = pooling_of(node, x);
  if (plumb_wants_output(node, 1)) node->out[1].tensor = max_pool_indices(b, node, x, &pooling);
  return plumb_channels_first(b, plumb_reduce_windows(b, PLUMB_MAX, x, &pooling));
}

static MlirValue lower_average_pool(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_channels_last(b, node->in[0]);
  plumb_pooling pooling = pooling_of(node, x), declared = declared_pooling(node, x);
  bool counts_padding = plumb_attr_flag(node, "count_include_pad", false);
  return plumb_channels_first(
      b, plumb_average_windows(b, x, &pooling, counts_padding ? &declared.window : NULL));
}

// In opset 1, the attribute is a float.
static double norm_order(const onnx_node *node) {
  const onnx_attribute *given = plumb_find_attribute(&node->attributes, "p");
  if (!given || given->kind != ONNX_FLOAT) return (double)plumb_attr_positive(node, "p", 2);
  if (!(given->floats[0] > 0)) plumb_refuse(node->b, "attribute 'p' must be positive");
  return given->floats[0];
}

static MlirValue lower_lp_pool(plumb_builder *b, const onnx_node *node) {
  MlirValue x = plumb_channels_last(b, node->in[0]);
  plumb_pooling pooling = pooling_of(node, x);
  MlirValue windows = plumb_windows(b, x, &pooling.window, pooling.taps, plumb_like(b, x, 0));
  MlirValue norms = plumb_p_norm(b, windows, plumb_tap_axes(&pooling), norm_order(node));
  return plumb_channels_first(b, plumb_squeeze(b, norms, plumb_tap_axes(&pooling)));
}

static plumb_axes spatial_axes(const onnx_node *node) {
  const plumb_shape *shape = plumb_shape_of(node->b, plumb_input_from_rank(node, 0, 2));
  for (int axis = 2; axis < shape->rank; axis++)
    plumb_require_at_least(node->b, shape->dims[axis], 1, "the size of the input");
  return plumb_axis_range(2, shape->rank);
}

static MlirValue lower_global_average_pool(plumb_builder *b, const onnx_node *node) {
  return plumb_mean(b, node->in[0], spatial_axes(node));
}

static MlirValue lower_global_max_pool(plumb_builder *b, const onnx_node *node) {
  return plumb_reduce(b, PLUMB_MAX, node->in[0], spatial_axes(node));
}

static MlirValue lower_global_lp_pool(plumb_builder *b, const onnx_node *node) {
  return plumb_p_norm(b, node->in[0], spatial_axes(node), norm_order(node));
}

#define POOL_ATTRIBUTES "auto_pad ceil_mode dilations kernel_shape! pads strides"

const onnx_op plumb_onnx_pooling[] = {
    {"AveragePool", lower_average_pool, "T", ONNX_REALS, POOL_ATTRIBUTES " count_include_pad"},
    {"GlobalAveragePool", lower_global_average_pool, "T", ONNX_REALS},
    {"GlobalLpPool", lower_global_lp_pool, "T", ONNX_REALS, "p"},
    {"GlobalMaxPool", lower_global_max_pool, "T", PLUMB_FLOATS},
    {"LpPool", lower_lp_pool, "T", ONNX_REALS, POOL_ATTRIBUTES " p"},
    {"MaxPool", lower_max_pool, "T", PLUMB_NUMBERS, POOL_ATTRIBUTES " storage_order",
     .more_outputs = 1},
    {NULL},
};
