#include "import/onnx/ops/convolution.h"

#include "import/formulas/axes.h"
#include "import/formulas/transposed_conv.h"

onnx_auto_pad plumb_attr_auto_pad(const onnx_node *node) {
  const onnx_attribute *a = plumb_attr(node, "auto_pad", ONNX_STRING);
  if (!a || !*a->strings[0]) return ONNX_NOTSET;
  return (onnx_auto_pad)plumb_attr_choice(node, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

// An odd total leaves its extra element at the end, or else at the start.
static void share_padding(plumb_window *window, int axis, plumb_dim total, bool extra_at_end) {
  plumb_dim half = plumb_dim_floor_div(total, plumb_dim_like(total, 2));
  window->low[axis] = extra_at_end ? half : plumb_dim_sub(total, half);
  window->high[axis] = plumb_dim_sub(total, window->low[axis]);
}

// With no padding unless it is explicit.
static plumb_window read_window(const onnx_node *node, int rank) {
  const int64_t *strides = plumb_attr_ints(node, "strides", rank, 1, 1);
  const int64_t *dilations = plumb_attr_ints(node, "dilations", rank, 1, 1);
  const int64_t *pads = plumb_attr_ints(node, "pads", 2 * rank, 0, 0);
  bool explicit = plumb_attr_auto_pad(node) == ONNX_NOTSET;
  plumb_window window = {rank};
  for (int i = 0; i < rank; i++) {
    window.strides[i] = strides[i];
    window.dilations[i] = dilations[i];
    window.low[i] = plumb_dim_of(node->b, explicit ? pads[i] : 0);
    window.high[i] = plumb_dim_of(node->b, explicit ? pads[rank + i] : 0);
  }
  return window;
}

// How many elements `count` windows cover.
static plumb_dim coverage(const plumb_window *window, int axis, plumb_dim count, plumb_dim taps) {
  plumb_dim last_start = plumb_dim_times(plumb_dim_plus(count, -1), window->strides[axis]);
  plumb_dim reach = plumb_dim_times(plumb_dim_plus(taps, -1), window->dilations[axis]);
  return plumb_dim_plus(plumb_dim_add(last_start, reach), 1);
}

plumb_window plumb_attr_window(const onnx_node *node, MlirValue x, const plumb_dim *taps) {
  plumb_builder *b = node->b;
  plumb_window window = read_window(node, plumb_rank_of(b, x) - 2);
  onnx_auto_pad auto_pad = plumb_attr_auto_pad(node);
  for (int i = 0; i < window.rank && auto_pad >= ONNX_SAME_UPPER; i++) {
    plumb_dim size = plumb_size_of(b, x, i + 1),
              count = plumb_dim_ceil_div(size, window.strides[i]);
    plumb_require_at_least(b, size, 1, "the size of the input");
    plumb_dim total = plumb_dim_sub(coverage(&window, i, count, taps[i]), size);
    share_padding(&window, i, plumb_dim_max(total, plumb_dim_of(b, 0)),
                  auto_pad == ONNX_SAME_UPPER);
  }
  return window;
}

MlirValue plumb_channels_last(plumb_builder *b, MlirValue x) {
  if (plumb_rank_of(b, x) < 3)
    plumb_refuse(b, "the input has rank %d, but needs at least 3", plumb_rank_of(b, x));
  return plumb_move_axis(b, x, 1, plumb_rank_of(b, x) - 1);
}

MlirValue plumb_channels_first(plumb_builder *b, MlirValue x) {
  return plumb_move_axis(b, x, plumb_rank_of(b, x) - 1, 1);
}

// From [outputs, channels, taps...] to [taps..., channels, outputs].
static MlirValue taps_first(const onnx_node *node, MlirValue weights, MlirValue x) {
  plumb_builder *b = node->b;
  int rank = plumb_rank_of(b, x);
  if (plumb_rank_of(b, weights) != rank)
    plumb_refuse(b, "the weights have rank %d, but the input has %d", plumb_rank_of(b, weights),
                 rank);
  const int64_t *declared = plumb_attr_ints(node, "kernel_shape", rank - 2, 1, 0);
  for (int i = 0; i < rank - 2 && declared[i]; i++)
    plumb_require_equal(b, plumb_size_of(b, weights, i + 2), plumb_dim_of(b, declared[i]),
                        "the size of the kernel");
  return plumb_move_axis(b, plumb_channels_last(b, weights), 0, rank - 1);
}

static MlirValue add_bias(plumb_builder *b, MlirValue y, MlirValue bias) {
  if (!bias.ptr) return y;
  return plumb_add(
      b, y, plumb_expect_shape(b, bias, &(plumb_shape){1, {plumb_size_of(b, y, -1)}}, "the bias"));
}

MlirValue plumb_node_conv(const onnx_node *node, MlirValue x, MlirValue weights, MlirValue bias) {
  plumb_builder *b = node->b;
  x = plumb_channels_last(b, x);
  weights = taps_first(node, weights, x);
  plumb_window window = plumb_attr_window(node, x, plumb_shape_of(b, weights)->dims);
  plumb_require_one_window(b, x, &window, plumb_shape_of(b, weights)->dims);
  return add_bias(b, plumb_conv(b, x, weights, &window, plumb_attr_positive(node, "group", 1)),
                  bias);
}

static MlirValue lower_conv(plumb_builder *b, const onnx_node *node) {
  return plumb_channels_first(b, plumb_node_conv(node, node->in[0], node->in[1], node->in[2]));
}

// The size of the result along each spatial axis, if the node gives it; with or without the batch
// and the channels before them.
static const int64_t *requested_sizes(const onnx_node *node, int rank) {
  const onnx_attribute *given = plumb_attr(node, "output_shape", ONNX_INTS);
  if (!given) return NULL;
  int skipped = given->count == (size_t)rank + 2 ? 2 : 0;
  return plumb_attr_ints(node, "output_shape", rank + skipped, 0, 0) + skipped;
}

static plumb_window transposed_window(const onnx_node *node, MlirValue x, const plumb_dim *taps) {
  plumb_builder *b = node->b;
  plumb_window window = read_window(node, plumb_rank_of(b, x) - 2);
  const int64_t *extra = plumb_attr_ints(node, "output_padding", window.rank, 0, 0);
  const int64_t *requested = requested_sizes(node, window.rank);
  onnx_auto_pad auto_pad = plumb_attr_auto_pad(node);
  for (int i = 0; i < window.rank; i++) {
    plumb_dim size = plumb_size_of(b, x, i + 1), zero = plumb_dim_of(b, 0);
    if (requested || auto_pad >= ONNX_SAME_UPPER) {
      plumb_dim wanted =
          requested ? plumb_dim_of(b, requested[i]) : plumb_dim_times(size, window.strides[i]);
      plumb_dim total =
          plumb_dim_sub(plumb_dim_plus(coverage(&window, i, size, taps[i]), extra[i]), wanted);
      share_padding(&window, i, plumb_dim_max(total, zero), auto_pad == ONNX_SAME_UPPER);
      window.high[i] = plumb_dim_add(window.high[i], plumb_dim_min(total, zero));
    }
    window.high[i] = plumb_dim_plus(window.high[i], -extra[i]);
  }
  return window;
}

static MlirValue lower_conv_transpose(plumb_builder *b, const onnx_node *node) {
  int64_t groups = plumb_attr_positive(node, "group", 1);
  MlirValue x = plumb_channels_last(b, node->in[0]);
  // From [channels, outputs / groups, taps...] to the layout of Conv's weights.
  MlirValue weights = plumb_split_axis(b, plumb_input_from_rank(node, 1, 3), 0,
                                       plumb_dim_of(b, groups), "the number of channels");
  weights = taps_first(node, plumb_merge_axes(b, plumb_move_axis(b, weights, 2, 1), 0, 2), x);
  plumb_window window = transposed_window(node, x, plumb_shape_of(b, weights)->dims);
  MlirValue y = plumb_transposed_conv(b, x, weights, &window, groups, PLUMB_BORDER_HAS_NO_TERMS);
  return plumb_channels_first(b, add_bias(b, y, node->in[2]));
}

const onnx_op plumb_onnx_convolution[] = {
    {"Conv", lower_conv, "TT|T", PLUMB_FLOATS, ONNX_CONV_ATTRIBUTES},
    {"ConvTranspose", lower_conv_transpose, "TT|T", PLUMB_FLOATS,
     ONNX_CONV_ATTRIBUTES " output_padding output_shape"},
    {NULL},
};
