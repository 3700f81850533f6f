// im2col.c: turns a convolution into a matmul whose A is a view of sliding windows, so that the
// im2col matrix is never stored. A depthwise convolution becomes a sum of products over the same
// view.
//
// Padding is explicit, so that no kernel tests a bound. It costs little, because the producer of
// the input writes straight into the padded buffer.
#include "passes/conv/im2col.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"

// With more outputs than this for each input channel, a matmul fills its SIMD lanes well enough.
enum { MAX_DEPTH_MULTIPLIER = 4 };

// With fewer channels than this, the hardware can follow each plane as a stream of its own.
enum { MIN_PLANES_TO_TRANSPOSE = 16 };

MlirValue plumb_with_adjacent_channels(plumb_builder *b, MlirValue x) {
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  int last = view.shape.rank - 1;
  bool is_apart = !plumb_dim_is(view.strides[last], 1) && !plumb_dim_is(view.strides[last], 0);
  return is_apart && plumb_dim_estimate(view.shape.dims[last]) >= MIN_PLANES_TO_TRANSPOSE
             ? plumb_copy_of(b, x)
             : x;
}

// Splits the last axis into [groups, rest], and moves the groups to the front.
static MlirValue groups_first(plumb_builder *b, MlirValue x, int64_t groups) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  int last = view.shape.rank - 1;
  plumb_dim count = plumb_dim_of(b, groups);
  plumb_dim width = plumb_dim_floor_div(view.shape.dims[last], count);
  plumb_add_axis(b, &view.shape, width);
  view.shape.dims[last] = count;
  view.strides[last + 1] = view.strides[last];
  view.strides[last] = plumb_dim_mul(view.strides[last], width);
  return plumb_move_axis(b, plumb_apply_view(b, source, &view), last, 0);
}

// Quantised values stay int8 in memory, and are widened as each window is read.
static MlirValue widen_windows(plumb_builder *b, MlirValue windows, plumb_type type) {
  plumb_int8_operand operand = plumb_int8_operand_of(b, windows);
  return operand.values.ptr ? plumb_subtract_zero_point_as_maps(b, operand, type)
                            : plumb_cast(b, windows, type);
}

// With a depth multiplier, the outputs of each channel are computed as a leading axis, which is
// then moved to the end.
static MlirValue depthwise(plumb_builder *b, MlirValue windows, MlirValue weights, int64_t groups) {
  int rank = plumb_rank_of(b, weights) - 1,
      has_multiplier = !plumb_dim_is(plumb_size_of(b, weights, -1), groups);
  if (has_multiplier) {
    weights = plumb_move_axis(b, groups_first(b, weights, groups), 0, -2);
    weights = plumb_unsqueeze(b, plumb_move_axis(b, weights, -1, 0), plumb_axis_range(1, rank + 2));
  }
  // The products have the type of the accumulator, because narrow ones would be rounded if they
  // were stored.
  plumb_type type = plumb_type_of(b, windows), wide = plumb_accumulator_for(type);
  bool stays_narrow = type != wide && wide == PLUMB_F32 && plumb_is_constant(b, weights);
  MlirValue taps = stays_narrow ? plumb_dequantize(b, (plumb_quantized){.values = weights}, wide)
                                : plumb_cast(b, weights, wide);
  MlirValue products = plumb_mul(b, widen_windows(b, windows, wide), taps);
  plumb_axes axes = plumb_axis_range(rank + 1, 2 * rank + 1) << has_multiplier;
  MlirValue y = plumb_cast(b, plumb_reduce(b, PLUMB_ADD, products, axes), type);
  return has_multiplier ? plumb_move_axis(b, y, 0, -1) : y;
}

static MlirValue matmul_for(plumb_builder *b, MlirOperation conv, MlirValue windows,
                            MlirValue weights, int batch) {
  MlirValue y = plumb_contract(b, windows, weights, batch, plumb_rank_of(b, weights) - batch - 1);
  plumb_inherit_precision(b, y, conv);
  return y;
}

static MlirValue convolve(plumb_builder *b, MlirOperation op, bool takes_any_multiplier) {
  plumb_window window = plumb_get_window(op);
  int rank = window.rank;
  int64_t groups = plumb_get_groups(op);
  MlirValue x = plumb_operand(op, 0), weights = plumb_operand(op, 1);
  // A kernel of one tap reads each element once, and so could not repay a copy.
  plumb_dim taps =
      plumb_shape_product(&b->symbols, plumb_shape_of(b, weights), plumb_axis_range(0, rank));
  if (groups == 1 && plumb_is_float(plumb_type_of(b, x)) && !plumb_dim_is(taps, 1))
    x = plumb_with_adjacent_channels(b, x);
  MlirValue zero = plumb_like(b, x, 0);
  MlirValue windows = plumb_windows(b, x, &window, plumb_shape_of(b, weights)->dims, zero);
  if (groups == 1) return matmul_for(b, op, windows, weights, 0);
  plumb_dim outputs = plumb_size_of(b, weights, -1);
  bool is_small_multiplier =
      plumb_type_of(b, x) == PLUMB_F32 && groups >= PLUMB_PANEL &&
      plumb_dim_at_most(outputs, plumb_dim_of(b, groups * MAX_DEPTH_MULTIPLIER));
  if (plumb_dim_is(plumb_size_of(b, weights, rank), 1) &&
      (is_small_multiplier || takes_any_multiplier || plumb_dim_is(outputs, groups)))
    return depthwise(b, windows, plumb_squeeze(b, weights, plumb_axis(rank)), groups);
  windows = groups_first(b, windows, groups);
  weights = groups_first(b, weights, groups);
  return plumb_move_axis(b, matmul_for(b, op, windows, weights, 1), 0, -2);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *user) {
  bool only_integer_depthwise = *(bool *)user;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONV) return;
  MlirValue weights = plumb_operand(op, 1);
  bool is_integer_depthwise = plumb_type_of(b, weights) == PLUMB_I32 && plumb_get_groups(op) > 1 &&
                              plumb_dim_is(plumb_size_of(b, weights, -2), 1);
  if (only_integer_depthwise && !is_integer_depthwise) return;
  plumb_view whole = plumb_whole_view(b, plumb_result(op));
  plumb_replace(b, op, plumb_apply_view(b, convolve(b, op, only_integer_depthwise), &whole));
}

// As a matmul, each tap of such a layer would fill only a quarter of a k-group, and the padding
// would have to be stored. A microcontroller gains nothing in return, as it has no SIMD lanes to
// fill.
void plumb_reduce_depth_multipliers(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, &(bool){true});
  plumb_erase_unused(b, function);
}

void plumb_im2col(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, &(bool){false});
  plumb_erase_unused(b, function);
}
