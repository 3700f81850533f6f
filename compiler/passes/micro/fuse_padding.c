// fuse_padding.c: marks each pad that its readers can do without (see ir/tensor/windows.h).
//
// Other processors store the padded image, so that no kernel tests a bound. But a microcontroller's
// images are small, and the border of one of 25 by 5 pixels would add half to its memory.
#include "ir/encoding/scaled_blocks.h"
#include "ir/ops.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "ir/tensor/weights.h"
#include "ir/tensor/windows.h"
#include "passes/passes.h"

// A matmul tests the bounds once for each pixel, which must have so many channels to repay that.
enum { MIN_CHANNELS = 4 };
// Copying windows takes time, so it is not done to save less than a tenth of the matmul's result.
enum { NEGLIGIBLE_SHARE = 10 };
// Scratch then holds the windows of one row panel, which has about so many rows.
enum { COPIED_ROWS = 2 };

// Pairs of bf16 and scaled blocks are multiplied by other loops, which test no bounds.
static bool has_packed_weights(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_get_depth(op) &&
         plumb_type_of(b, plumb_operand(op, 0)) != PLUMB_BF16 &&
         !plumb_multiplies_scaled_blocks(b, op) && plumb_operand_count(op) == 2 &&
         plumb_panels_of(b, plumb_operand(op, 1)).columns &&
         plumb_is_weight(b, plumb_operand(op, 1));
}

// Packing has merged the taps of a window's row with their channels, into one axis of K. This parts
// them again, which moves no weight.
static void split_taps(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!has_packed_weights(b, op)) return;
  plumb_view windows;
  MlirValue padded = plumb_split_view(b, plumb_operand(op, 0), &windows),
            rhs = plumb_operand(op, 1);
  plumb_panels panels = plumb_panels_of(b, rhs);
  plumb_shape shape = *plumb_shape_of(b, rhs);
  int last = windows.shape.rank - 1;
  if (plumb_maker_of(b, padded) != PLUMB_OP_PAD || !panels.group ||
      !plumb_shape_is_static(&windows.shape) || !plumb_dim_is(windows.strides[last], 1) ||
      !plumb_rank_of(b, padded) || shape.rank == PLUMB_RANK_LIMIT || last + 1 == PLUMB_RANK_LIMIT)
    return;
  plumb_dim channels = plumb_size_of(b, padded, -1);
  int64_t run = plumb_dim_value(windows.shape.dims[last]);
  int64_t count = plumb_dim_is_static(channels) ? plumb_dim_value(channels) : 0;
  if (count < MIN_CHANNELS || count % panels.group || run <= count || run % count) return;
  windows.shape.dims[last] = plumb_dim_of(b, run / count);
  windows.strides[last] = channels;
  plumb_add_view_axis(b, &windows, channels, plumb_dim_of(b, 1));
  shape.rank -= 3;  // They are the last axis of K, the columns and the k-group.
  const int64_t sizes[] = {run / count, count / panels.group, panels.columns, panels.group};
  for (size_t i = 0; i < PLUMB_COUNT(sizes); i++)
    plumb_add_axis(b, &shape, plumb_dim_of(b, sizes[i]));
  MlirValue operands[2] = {plumb_apply_view(b, padded, &windows)};
  operands[1] = plumb_as_panels(b, plumb_reshape(b, rhs, &shape), panels);
  MlirOperation split = plumb_clone(b, op, operands);
  plumb_set_depth(b, split, plumb_get_depth(op) + 1);
  plumb_replace(b, op, plumb_result(split));
}

// Whether the last axis of K runs along the channels, and only M and the rest of K reach the
// border.
static bool can_select_pixels(plumb_builder *b, MlirOperation matmul, MlirOperation pad,
                              const plumb_view *positions) {
  int last = positions->shape.rank - 1, channels = plumb_rank_of(b, plumb_result(pad)) - 1;
  plumb_axes inside = plumb_axis_range(0, (int)plumb_get_batch(matmul)) | plumb_axis(last);
  for (int axis = 0; axis <= channels; axis++) {
    plumb_axes steps = plumb_axes_stepped_by(&positions[axis]);
    if (plumb_padded_axes(b, pad) & plumb_axis(axis) && steps & inside) return false;
    if (axis < channels && steps & plumb_axis(last)) return false;
  }
  return plumb_dim_is(positions[channels].strides[last], 1) &&
         plumb_dim_value(positions->shape.dims[last]) >= MIN_CHANNELS;
}

// Otherwise an int8 matmul can copy the windows of a few rows at a time to scratch.
static bool suits_copying(plumb_builder *b, MlirOperation matmul, MlirOperation pad,
                          const plumb_view *positions) {
  MlirValue padded = plumb_result(pad), result = plumb_result(matmul);
  // Packing adds a few bytes to a flattened tensor. That takes a copy only if it is the caller's.
  MlirValue source = plumb_strip_views(b, plumb_operand(pad, 0));
  if (plumb_rank_of(b, padded) == 1 && plumb_maker_of(b, source) != PLUMB_OP_INPUT) return false;
  plumb_axes batch = plumb_axis_range(0, (int)plumb_get_batch(matmul));
  for (int axis = 0; axis < plumb_rank_of(b, padded); axis++)
    if (plumb_padded_axes(b, pad) & plumb_axis(axis) &&
        plumb_axes_stepped_by(&positions[axis]) & batch)
      return false;
  plumb_axes k_axes = plumb_axis_range(plumb_rank_of(b, result) - 1, positions->shape.rank);
  int64_t k = plumb_dim_value(plumb_shape_product(&b->symbols, &positions->shape, k_axes));
  int64_t saved = plumb_dim_value(plumb_count_of(b, padded)) - COPIED_ROWS * k;
  return plumb_type_size(plumb_type_of(b, padded)) == 1 && plumb_type_of(b, result) == PLUMB_I32 &&
         plumb_dim_value(positions->shape.dims[positions->shape.rank - 1]) % PLUMB_LANE_BYTES ==
             0 &&
         saved > plumb_dim_value(plumb_count_of(b, result)) / NEGLIGIBLE_SHARE;
}

static bool suits_matmul(plumb_builder *b, MlirOperation matmul, MlirOperation pad,
                         const plumb_view *positions) {
  return can_select_pixels(b, matmul, pad, positions) || suits_copying(b, matmul, pad, positions);
}

static bool can_read_windows(plumb_builder *b, MlirOperation pad, MlirValue windows) {
  const plumb_view *positions = plumb_positions_in_pad(b, windows);
  int indices = __builtin_popcount(plumb_padded_axes(b, pad));
  if (!positions || plumb_rank_of(b, windows) + indices > PLUMB_RANK_LIMIT) return false;
  PLUMB_EACH_USE(use, windows) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    plumb_op_kind kind = plumb_kind_of(b, user);
    bool is_lhs = has_packed_weights(b, user) && !mlirOpOperandGetOperandNumber(use);
    if (is_lhs ? !suits_matmul(b, user, pad, positions)
               : kind != PLUMB_OP_MAP && kind != PLUMB_OP_REDUCE)
      return false;
  }
  return true;
}

static void mark(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_PAD) return;
  MlirValue source = plumb_operand(op, 0);
  plumb_number padding;
  if (!plumb_known_splat(b, plumb_operand(op, 1), &padding) || !plumb_padded_axes(b, op) ||
      !plumb_shape_is_static(plumb_shape_of(b, source)) ||
      plumb_dim_is(plumb_count_of(b, source), 0) ||
      plumb_type_size(plumb_type_of(b, source)) > sizeof(int32_t))
    return;
  PLUMB_EACH_USE(use, plumb_result(op)) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) != PLUMB_OP_VIEW || !can_read_windows(b, op, plumb_result(user)))
      return;
  }
  plumb_set_fused(b, op, 1);
}

void plumb_fuse_padding(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, split_taps, NULL);
  plumb_erase_unused(b, function);
  plumb_walk(b, function, mark, NULL);
}
