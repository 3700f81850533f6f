#include "import/formulas/axes.h"

#include "import/formulas/sizes.h"
#include "ir/shape/checks.h"
#include "ir/shape/guards.h"

plumb_axes plumb_all_axes(plumb_builder *b, MlirValue x) {
  return plumb_axis_range(0, plumb_rank_of(b, x));
}

plumb_dim plumb_count_on(plumb_builder *b, MlirValue x, plumb_axes axes) {
  return plumb_shape_product(&b->symbols, plumb_shape_of(b, x), axes);
}

void plumb_add_axes(plumb_builder *b, plumb_shape *shape, const plumb_shape *source, int first,
                    int end) {
  for (int axis = first; axis < end; axis++) plumb_add_axis(b, shape, source->dims[axis]);
}

MlirValue plumb_reshape_axes(plumb_builder *b, MlirValue x, int first, int end, int count,
                             const plumb_dim *sizes) {
  const plumb_shape *source = plumb_shape_of(b, x);
  plumb_shape shape = {0};
  plumb_add_axes(b, &shape, source, 0, first);
  for (int i = 0; i < count; i++) plumb_add_axis(b, &shape, sizes[i]);
  plumb_add_axes(b, &shape, source, end, source->rank);
  return plumb_reshape(b, x, &shape);
}

MlirValue plumb_merge_axes(plumb_builder *b, MlirValue x, int first, int end) {
  plumb_dim size = plumb_count_on(b, x, plumb_axis_range(first, end));
  return plumb_reshape_axes(b, x, first, end, 1, &size);
}

MlirValue plumb_split_axis(plumb_builder *b, MlirValue x, int axis, plumb_dim parts,
                           const char *what) {
  plumb_dim sizes[] = {parts, plumb_require_quotient(b, plumb_size_of(b, x, axis), parts, what)};
  return plumb_reshape_axes(b, x, axis, axis + 1, 2, sizes);
}

MlirValue plumb_flatten(plumb_builder *b, MlirValue x) {
  return plumb_merge_axes(b, x, 0, plumb_rank_of(b, x));
}

MlirValue plumb_insert_axes(plumb_builder *b, MlirValue x, int axis, int count) {
  plumb_checked_rank(b, plumb_rank_of(b, x) + count);
  return plumb_unsqueeze(b, x, plumb_axis_range(axis, axis + count));
}

MlirValue plumb_along(plumb_builder *b, MlirValue x, int axis, int rank) {
  plumb_axes others = plumb_axis_range(0, plumb_checked_rank(b, rank)) & ~plumb_axis(axis);
  return plumb_unsqueeze(b, plumb_flatten(b, x), others);
}

MlirValue plumb_positions(plumb_builder *b, MlirValue x, int axis) {
  return plumb_along(b, plumb_iota(b, plumb_size_of(b, x, axis)), axis, plumb_rank_of(b, x));
}

MlirValue plumb_at(plumb_builder *b, MlirValue x, int axis, plumb_dim index) {
  return plumb_squeeze(b, plumb_narrow(b, x, axis, index, plumb_dim_of(b, 1)), plumb_axis(axis));
}

MlirValue plumb_reduce_away(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_axes axes) {
  return plumb_squeeze(b, plumb_reduce(b, fn, x, axes), axes);
}

MlirValue plumb_reverse(plumb_builder *b, MlirValue x, int axis) {
  plumb_dim size = plumb_size_of(b, x, axis);
  return plumb_slice(b, x, axis, plumb_dim_plus(size, -1), size, plumb_dim_of(b, -1));
}

MlirValue plumb_repeat(plumb_builder *b, MlirValue x, int axis, plumb_dim times) {
  if (plumb_dim_is(times, 1)) return x;
  x = plumb_insert_axes(b, x, axis + 1, 1);
  x = plumb_slice(b, x, axis + 1, plumb_dim_of(b, 0), times, plumb_dim_of(b, 0));
  return plumb_merge_axes(b, x, axis, axis + 2);
}

static plumb_dim positive_part(plumb_builder *b, plumb_dim amount) {
  if (plumb_guard_nonempty(b, amount)) return amount;
  return plumb_dim_max(amount, plumb_dim_of(b, 0));
}

// Padding comes first, since one side may remove what the other adds.
MlirValue plumb_pad_or_crop(plumb_builder *b, MlirValue x, const plumb_dim *low,
                            const plumb_dim *high, MlirValue value) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_dim before[PLUMB_RANK_LIMIT], after[PLUMB_RANK_LIMIT];
  for (int axis = 0; axis < shape->rank; axis++) {
    before[axis] = positive_part(b, low[axis]);
    after[axis] = positive_part(b, high[axis]);
  }
  x = plumb_pad(b, x, before, after, value);
  for (int axis = 0; axis < shape->rank; axis++) {
    plumb_dim size = plumb_dim_add(shape->dims[axis], plumb_dim_add(low[axis], high[axis]));
    if (before[axis] == low[axis] && after[axis] == high[axis]) continue;
    plumb_require_at_least(b, size, 0, "the size after padding");
    x = plumb_narrow(b, x, axis, plumb_dim_sub(before[axis], low[axis]), size);
  }
  return x;
}

MlirValue plumb_pad_axis(plumb_builder *b, MlirValue x, int axis, plumb_dim low, plumb_dim high,
                         MlirValue value) {
  plumb_dim lows[PLUMB_RANK_LIMIT], highs[PLUMB_RANK_LIMIT];
  for (int i = 0; i < PLUMB_RANK_LIMIT; i++) lows[i] = highs[i] = plumb_dim_of(b, 0);
  lows[axis] = low;
  highs[axis] = high;
  return plumb_pad_or_crop(b, x, lows, highs, value);
}

MlirValue plumb_pad_between(plumb_builder *b, MlirValue x, int axis, int64_t gap, MlirValue value) {
  return plumb_pad_between_by(b, x, axis, plumb_dim_of(b, gap), value);
}

MlirValue plumb_pad_between_by(plumb_builder *b, MlirValue x, int axis, plumb_dim gap,
                               MlirValue value) {
  if (plumb_dim_is(gap, 0)) return x;
  plumb_require_at_least(b, gap, 0, "the interior padding");
  plumb_dim zero = plumb_dim_of(b, 0);
  x = plumb_pad_axis(b, plumb_insert_axes(b, x, axis + 1, 1), axis + 1, zero, gap, value);
  x = plumb_merge_axes(b, x, axis, axis + 2);
  plumb_dim size = plumb_dim_max(plumb_dim_sub(plumb_size_of(b, x, axis), gap), zero);
  return plumb_narrow(b, x, axis, zero, size);
}
