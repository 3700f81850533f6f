// taps.c: two passes that rearrange the taps of a convolution, which are the positions of its
// window.
//
// drop-padding-taps leaves out those that only ever meet padding. taps-as-columns helps a
// convolution with so few output channels that its matmul would leave most SIMD lanes empty: it
// moves taps from K to N, and adds up their results afterwards, as col2im does.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/magnitudes.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

static int64_t static_size(plumb_builder *b, MlirValue x, int axis) {
  plumb_dim size = plumb_size_of(b, x, axis);
  return plumb_dim_is_static(size) ? plumb_dim_value(size) : 0;
}

// Returns the weights without the taps at either end of `axis` that meet only padding, and shrinks
// the padding in `window` to match. Tap t of output i reads element t * dilation + i * stride -
// low.
static MlirValue without_padding_taps(plumb_builder *b, MlirOperation op, int axis,
                                      MlirValue weights, plumb_window *window) {
  int64_t size = static_size(b, plumb_operand(op, 0), axis + 1);
  int64_t outputs = static_size(b, plumb_result(op), axis + 1),
          taps = static_size(b, weights, axis);
  if (!size || !outputs || !taps || !plumb_dim_is_static(window->low[axis])) return weights;
  int64_t low = plumb_dim_value(window->low[axis]), high = plumb_dim_value(window->high[axis]);
  int64_t dilation = window->dilations[axis], travel = (outputs - 1) * window->strides[axis];
  int64_t before = low > travel ? (low - travel + dilation - 1) / dilation : 0;
  int64_t after = taps - 1 - (size - 1 + low) / dilation;
  // Each dropped tap takes `dilation` elements of padding with it, and padding cannot be negative.
  if (before > low / dilation) before = low / dilation;
  if (after > high / dilation) after = high / dilation;
  if (after < 0) after = 0;
  if (before + after >= taps) return weights;
  window->low[axis] = plumb_dim_plus(window->low[axis], -before * dilation);
  window->high[axis] = plumb_dim_plus(window->high[axis], -after * dilation);
  return plumb_narrow(b, weights, axis, plumb_dim_of(b, before),
                      plumb_dim_of(b, taps - before - after));
}

static void drop_padding_taps(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV) return;
  plumb_window window = plumb_get_window(op);
  MlirValue weights = plumb_operand(op, 1);
  for (int i = 0; i < window.rank; i++) weights = without_padding_taps(b, op, i, weights, &window);
  if (plumb_count_of(b, weights) == plumb_count_of(b, plumb_operand(op, 1))) return;
  // An infinite weight makes NaN of the padding that it meets.
  if (!plumb_is_known_finite(b, plumb_operand(op, 1))) return;
  plumb_replace(b, op, plumb_conv(b, plumb_operand(op, 0), weights, &window, plumb_get_groups(op)));
}

void plumb_drop_padding_taps(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, drop_padding_taps, NULL);
  plumb_erase_unused(b, function);
}

// Adding up one column afterwards takes about as long as this many multiply-adds of a panel.
static const double column_sum_cost = 3;
// The rewrite also adds a kernel and a buffer, so its cost must be below this part of the original.
static const double max_cost_ratio = 0.6;

// Gives the cost of one output position if the taps from axis `first` on move to N, in
// multiply-adds of whole panels.
static double cost_with_columns(plumb_builder *b, MlirValue weights, int first) {
  int rank = plumb_rank_of(b, weights) - 2;
  int64_t k = static_size(b, weights, rank), columns = static_size(b, weights, -1);
  for (int i = 0; i < first; i++) k *= static_size(b, weights, i);
  for (int i = first; i < rank; i++) columns *= static_size(b, weights, i);
  int64_t panels = (columns + PLUMB_PANEL - 1) / PLUMB_PANEL;
  return (double)k * (double)panels + (first < rank ? column_sum_cost * (double)columns : 0);
}

// Convolves with the taps before axis `first` alone, to give each of the others its own outputs.
// The result is the sum of those, each read from its tap's place in the window.
static MlirValue with_columns(plumb_builder *b, MlirOperation op, int first) {
  plumb_window early = plumb_get_window(op), late = early;
  int rank = early.rank;
  MlirValue weights = plumb_operand(op, 1);
  plumb_shape taps = *plumb_shape_of(b, weights), shape = taps;
  plumb_dim zero = plumb_dim_of(b, 0), one = plumb_dim_of(b, 1), outputs = taps.dims[rank + 1];
  for (int i = 0; i < rank; i++) {
    plumb_window *unused = i < first ? &late : &early;
    unused->strides[i] = unused->dilations[i] = 1;
    unused->low[i] = unused->high[i] = zero;
    (i < first ? &taps : &shape)->dims[i] = one;
    shape.dims[rank + 1] = plumb_dim_mul(shape.dims[rank + 1], taps.dims[i]);
  }
  weights = plumb_reshape(b, plumb_move_axis(b, weights, rank, first), &shape);
  MlirValue x = plumb_conv(b, plumb_operand(op, 0), weights, &early, 1);
  plumb_view view;
  x = plumb_split_view(b, plumb_windows(b, x, &late, taps.dims, plumb_like(b, x, 0)), &view);
  plumb_dim step = outputs;
  for (int i = 2 * rank; i > rank; i--) {
    view.strides[i] = plumb_dim_add(view.strides[i], step);
    step = plumb_dim_mul(step, view.shape.dims[i]);
  }
  view.shape.dims[2 * rank + 1] = outputs;
  plumb_axes axes = plumb_axis_range(rank + 1, 2 * rank + 1);
  return plumb_squeeze(b, plumb_reduce(b, PLUMB_ADD, plumb_apply_view(b, x, &view), axes), axes);
}

static void move_taps_to_columns(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV || plumb_get_groups(op) != 1) return;
  MlirValue weights = plumb_operand(op, 1);
  if (plumb_type_of(b, weights) != PLUMB_F32 ||
      (!plumb_is_constant(b, weights) && !plumb_is_dequantized(b, weights)))
    return;
  plumb_window window = plumb_get_window(op);
  int best = window.rank;
  double best_cost = cost_with_columns(b, weights, best) * max_cost_ratio;
  for (int first = window.rank - 1; first >= 0 && window.strides[first] == 1; first--) {
    if (cost_with_columns(b, weights, first) >= best_cost) continue;
    best = first;
    best_cost = cost_with_columns(b, weights, first);
  }
  // The columns are padded in place of the input, so an infinite weight would meet no zeros.
  if (best < window.rank && plumb_is_known_finite(b, weights))
    plumb_replace(b, op, with_columns(b, op, best));
}

void plumb_taps_as_columns(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, move_taps_to_columns, NULL);
  plumb_erase_unused(b, function);
}
