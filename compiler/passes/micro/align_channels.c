// align_channels.c: gives a padded int8 convolution whole k-groups in each pixel, without which
// fuse-padding could not take it. The pixels stay where they are. Each is viewed with the first
// channels of the next, and the weights have zeros for those. So is each group within a pixel.
//
// With under four channels, K would grow too much. So there the channels are merged with the last
// spatial axis, and it is each row of the window that is widened to whole k-groups.
#include "ir/ops.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

static bool has_padding(const plumb_window *window) {
  for (int i = 0; i < window->rank; i++)
    if (!plumb_dim_is(window->low[i], 0) || !plumb_dim_is(window->high[i], 0)) return true;
  return false;
}

// The last pixel reaches into a few bytes that are added after it.
static MlirValue with_channels(plumb_builder *b, MlirValue x, plumb_dim channels) {
  plumb_view view = plumb_whole_view(b, x);
  view.shape.dims[view.shape.rank - 1] = channels;
  plumb_shape flat = {1, {plumb_count_of(b, x)}};
  x = plumb_reshape(b, x, &flat);
  x = plumb_padded_to(b, x, 0, plumb_dim_plus(flat.dims[0], PLUMB_LANE_BYTES));
  return plumb_apply_view(b, x, &view);
}

static plumb_dim in_whole_k_groups(plumb_dim count) {
  return plumb_dim_times(plumb_dim_ceil_div(count, PLUMB_LANE_BYTES), PLUMB_LANE_BYTES);
}

// Moves all of the axis after `axis` into it, and leaves 1 in its place.
static MlirValue merged_into(plumb_builder *b, MlirValue x, int axis) {
  plumb_shape shape = *plumb_shape_of(b, x);
  shape.dims[axis] = plumb_dim_mul(shape.dims[axis], shape.dims[axis + 1]);
  shape.dims[axis + 1] = plumb_dim_of(b, 1);
  return plumb_reshape(b, x, &shape);
}

static void align_rows(plumb_builder *b, MlirOperation op, plumb_window window) {
  MlirValue x = plumb_operand(op, 0), weights = plumb_operand(op, 1);
  int last = window.rank - 1;
  if (window.dilations[last] != 1 || !plumb_int8_operand_of(b, weights).values.ptr) return;
  int64_t channels = plumb_dim_value(plumb_size_of(b, x, -1));
  weights = merged_into(b, weights, last);
  plumb_dim taps = plumb_size_of(b, weights, last), aligned = in_whole_k_groups(taps);
  weights = plumb_padded_to(b, weights, last, aligned);
  plumb_int8_operand w = plumb_int8_operand_of(b, weights);
  if (!w.values.ptr) return;
  window.strides[last] *= channels;
  window.low[last] = plumb_dim_times(window.low[last], channels);
  window.high[last] = plumb_dim_times(window.high[last], channels);
  window.high[last] = plumb_dim_add(window.high[last], plumb_dim_sub(aligned, taps));
  x = merged_into(b, x, window.rank);
  MlirValue y = plumb_conv(b, x, plumb_subtract_zero_point(b, w), &window, 1);
  plumb_replace(b, op, y);
}

static MlirValue with_groups_apart(plumb_builder *b, MlirValue x, int64_t groups) {
  plumb_shape shape = *plumb_shape_of(b, x);
  plumb_dim count = plumb_dim_of(b, groups), all = shape.dims[shape.rank - 1];
  shape.dims[shape.rank - 1] = count;
  plumb_add_axis(b, &shape, plumb_dim_floor_div(all, count));
  return plumb_reshape(b, x, &shape);
}

// Groups that overlap are no operand for a `conv`, so this writes its matmul. The groups are an
// axis of x, over which the window has one tap.
static MlirValue grouped_matmul(plumb_builder *b, MlirOperation op, MlirValue x,
                                MlirValue weights) {
  plumb_window window = plumb_get_window(op);
  plumb_shape taps = *plumb_shape_of(b, weights);
  int rank = window.rank++;
  window.strides[rank] = window.dilations[rank] = 1;
  window.low[rank] = window.high[rank] = plumb_dim_of(b, 0);
  taps.dims[rank] = plumb_dim_of(b, 1);
  MlirValue windows = plumb_windows(b, x, &window, taps.dims, plumb_like(b, x, 0));
  windows = plumb_squeeze(b, windows, plumb_axis(plumb_rank_of(b, windows) - 2));
  windows = plumb_move_axis(b, windows, rank + 1, 0);
  weights = plumb_move_axis(b, with_groups_apart(b, weights, plumb_get_groups(op)), -2, 0);
  MlirValue y = plumb_move_axis(b, plumb_contract(b, windows, weights, 1, rank + 1), 0, -2);
  return plumb_reshape(b, y, plumb_shape_of(b, plumb_result(op)));
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV) return;
  plumb_window window = plumb_get_window(op);
  const plumb_shape *shape = plumb_shape_of(b, plumb_operand(op, 0));
  if (!has_padding(&window) || !plumb_shape_is_static(shape)) return;
  int64_t groups = plumb_get_groups(op);
  plumb_dim channels = plumb_dim_floor_div(shape->dims[shape->rank - 1], plumb_dim_of(b, groups));
  plumb_dim aligned = in_whole_k_groups(channels);
  if (aligned == channels || (groups > 1 && plumb_dim_is(channels, 1))) return;
  plumb_int8_operand x = plumb_int8_operand_of(b, plumb_operand(op, 0));
  if (!x.values.ptr) return;
  if (x.zero_point.ptr) {
    x.zero_point = plumb_without_repeats(b, x.zero_point, plumb_axis_range(0, shape->rank));
    if (!x.zero_point.ptr) return;
  }
  if (groups == 1 && plumb_dim_value(channels) < PLUMB_LANE_BYTES) {
    align_rows(b, op, window);
    return;
  }
  MlirValue weights = plumb_padded_to(b, plumb_operand(op, 1), window.rank, aligned);
  plumb_int8_operand w = plumb_int8_operand_of(b, weights);
  if (!w.values.ptr) return;
  if (groups > 1) x.values = with_groups_apart(b, x.values, groups);
  x.values = with_channels(b, x.values, aligned);
  MlirValue operands[2] = {plumb_subtract_zero_point(b, x)};
  operands[1] = plumb_subtract_zero_point(b, w);
  plumb_replace(b, op,
                groups > 1 ? grouped_matmul(b, op, operands[0], operands[1])
                           : plumb_result(plumb_clone(b, op, operands)));
}

void plumb_align_channels(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
