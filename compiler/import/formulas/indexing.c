#include "import/formulas/indexing.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/sizes.h"
#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/assertions.h"
#include "ir/tensor/control.h"

// One more than the largest index, if the indices are positions counted from 0 or from a size, as
// those of a position embedding are. Otherwise NULL.
static plumb_dim counted_extent(plumb_builder *b, MlirValue indices) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, indices, &view);
  plumb_dim last = view.offset;
  for (int i = 0; i < view.shape.rank; i++) {
    if (!plumb_dim_at_least(view.strides[i], 0)) return NULL;
    last =
        plumb_dim_add(last, plumb_dim_mul(view.strides[i], plumb_dim_plus(view.shape.dims[i], -1)));
  }
  plumb_dim extent = plumb_dim_plus(last, 1);
  if (plumb_maker_of(b, source) == PLUMB_OP_IOTA) return extent;
  if (!plumb_is_map(b, source, PLUMB_ADD) || extent != plumb_count_of(b, source)) return NULL;
  MlirValue term = plumb_strip_views(b, plumb_operand(plumb_producer(source), 1));
  const plumb_dim *start =
      plumb_dim_is(plumb_count_of(b, term), 1) ? plumb_known_dims(b, term) : NULL;
  MlirValue positions = plumb_operand(plumb_producer(source), 0);
  if (!start || !plumb_dim_at_least(*start, 0) ||
      plumb_maker_of(b, plumb_strip_views(b, positions)) != PLUMB_OP_IOTA)
    return NULL;
  extent = counted_extent(b, positions);
  return extent ? plumb_dim_add(extent, *start) : NULL;
}

MlirValue plumb_wrap_indices(plumb_builder *b, MlirValue indices, plumb_dim size) {
  if (counted_extent(b, indices)) return indices;
  indices = plumb_cast(b, indices, PLUMB_I64);
  MlirValue negative = plumb_is_negative(b, indices);
  return plumb_select(b, negative, plumb_binary_with_size(b, PLUMB_ADD, indices, size), indices);
}

MlirValue plumb_is_inside(plumb_builder *b, MlirValue indices, plumb_dim size) {
  return plumb_binary_with_size(b, PLUMB_LESS, plumb_cast(b, indices, PLUMB_U64), size);
}

MlirValue plumb_take_clamped(plumb_builder *b, MlirValue x, MlirValue indices, int axis) {
  int index_rank = plumb_rank_of(b, indices), trailing = plumb_rank_of(b, x) - axis - 1;
  MlirValue source = plumb_insert_axes(b, plumb_move_axis(b, x, axis, 0), 1 + axis, index_rank);
  indices = plumb_insert_axes(b, plumb_insert_axes(b, indices, index_rank, trailing), 0, axis);
  return plumb_gather(b, source, 1, &indices);
}

// `wrapped`, on condition that the `indices` that it comes from are from `first` to size - 1.
static MlirValue assert_indices(plumb_builder *b, MlirValue wrapped, MlirValue indices,
                                plumb_dim first, plumb_dim size, const char *what) {
  plumb_dim extent = counted_extent(b, indices);
  if (extent) {
    plumb_require_at_most(b, extent, size, "the number of positions that are indexed");
    return wrapped;
  }
  plumb_dim any = plumb_dim_min(plumb_count_of(b, indices), plumb_dim_of(b, 1));
  plumb_require_at_most(b, any, size, "the number of indices into an empty axis");
  return plumb_assert_range(b, wrapped, indices, first, plumb_dim_plus(size, -1), what);
}

MlirValue plumb_checked_positions(plumb_builder *b, MlirValue positions, plumb_dim size,
                                  const char *what) {
  positions = plumb_cast(b, positions, PLUMB_I64);
  return assert_indices(b, positions, positions, plumb_dim_of(b, 0), size, what);
}

// As plumb_wrap_indices, on condition that each is in range.
static MlirValue checked_indices(plumb_builder *b, MlirValue indices, plumb_dim size) {
  return assert_indices(b, plumb_wrap_indices(b, indices, size), indices, plumb_dim_times(size, -1),
                        size, "an index");
}

MlirValue plumb_take(plumb_builder *b, MlirValue x, MlirValue indices, int axis) {
  indices = checked_indices(b, indices, plumb_size_of(b, x, axis));
  const plumb_dim *one =
      plumb_dim_is(plumb_count_of(b, indices), 1) ? plumb_known_dims(b, indices) : NULL;
  if (!one) return plumb_take_clamped(b, x, indices, axis);
  return plumb_insert_axes(b, plumb_at(b, x, axis, *one), axis, plumb_rank_of(b, indices));
}

// Off the axis, the indices may cover only part of x.
static void check_indices_along(plumb_builder *b, MlirValue x, MlirValue indices, int axis) {
  int rank = plumb_rank_of(b, x);
  if (plumb_rank_of(b, indices) != rank)
    plumb_refuse(b, "the indices have rank %d, but the data has %d", plumb_rank_of(b, indices),
                 rank);
  for (int i = 0; i < rank; i++)
    if (i != axis)
      plumb_require_at_most(b, plumb_size_of(b, indices, i), plumb_size_of(b, x, i),
                            "a dimension of the indices");
}

MlirValue plumb_take_along_clamped(plumb_builder *b, MlirValue x, MlirValue indices, int axis) {
  MlirValue source = plumb_insert_axes(b, plumb_move_axis(b, x, axis, 0), 1 + axis, 1);
  return plumb_gather(b, source, 1, &indices);
}

MlirValue plumb_take_along(plumb_builder *b, MlirValue x, MlirValue indices, int axis) {
  check_indices_along(b, x, indices, axis);
  for (int i = 0; i < plumb_rank_of(b, x); i++)
    if (i != axis) x = plumb_narrow(b, x, i, plumb_dim_of(b, 0), plumb_size_of(b, indices, i));
  indices = checked_indices(b, indices, plumb_size_of(b, x, axis));
  return plumb_take_along_clamped(b, x, indices, axis);
}

// Splits the points into one tensor for each axis, with room for x's trailing axes. Returns how
// many.
static int split_points(plumb_builder *b, MlirValue x, MlirValue points, int batch,
                        MlirValue *coordinates) {
  int last = plumb_rank_of(b, points) - 1, available = plumb_rank_of(b, x) - batch;
  if (last < batch)
    plumb_refuse(b, "the indices have rank %d, but need at least %d", last + 1, batch + 1);
  plumb_dim depth = plumb_size_of(b, points, last);
  if (!plumb_dim_is_static(depth))
    plumb_unsupported(b, "the last dimension of the indices must be known at compile time");
  if (plumb_dim_value(depth) > available)
    plumb_refuse(b, "the indices have %s coordinates, but the data has %d axes",
                 plumb_dim_text(depth), available);
  int count = (int)plumb_dim_value(depth);
  for (int i = 0; i < count; i++) {
    MlirValue coordinate = plumb_at(b, points, last, plumb_dim_of(b, i));
    coordinate = checked_indices(b, coordinate, plumb_size_of(b, x, batch + i));
    coordinates[i] = plumb_insert_axes(b, coordinate, last, available - count);
  }
  return count;
}

// The shape of what the points select.
static plumb_shape selected_shape(plumb_builder *b, MlirValue x, MlirValue points, int used_axes) {
  plumb_shape shape = *plumb_shape_of(b, points);
  shape.rank--;
  plumb_add_axes(b, &shape, plumb_shape_of(b, x), used_axes, plumb_rank_of(b, x));
  return shape;
}

MlirValue plumb_take_points(plumb_builder *b, MlirValue x, MlirValue indices, int batch) {
  MlirValue coordinates[PLUMB_RANK_LIMIT], source = x;
  int count = split_points(b, x, indices, batch, coordinates);
  for (int i = 0; i < count; i++) source = plumb_move_axis(b, source, batch + i, i);
  source = plumb_insert_axes(b, source, count + batch, plumb_rank_of(b, indices) - 1 - batch);
  if (count) return plumb_gather(b, source, count, coordinates);
  plumb_shape shape = selected_shape(b, x, indices, batch);
  return plumb_broadcast(b, source, &shape);
}

MlirValue plumb_element_positions(plumb_builder *b, MlirValue x) {
  return plumb_reshape(b, plumb_iota(b, plumb_count_of(b, x)), plumb_shape_of(b, x));
}

MlirValue plumb_flat_positions(plumb_builder *b, MlirValue x, const MlirValue *coordinates,
                               plumb_axes given) {
  plumb_view layout = plumb_whole_view(b, x);
  MlirValue position = plumb_integer(b, PLUMB_I64, 0), inside = plumb_integer(b, PLUMB_BOOL, 1);
  for (int axis = 0; axis < layout.shape.rank; axis++) {
    MlirValue at = coordinates[axis];
    position =
        plumb_add(b, position, plumb_binary_with_size(b, PLUMB_MUL, at, layout.strides[axis]));
    if (!(given & plumb_axis(axis))) continue;
    inside = plumb_binary(b, PLUMB_AND, inside, plumb_is_inside(b, at, layout.shape.dims[axis]));
  }
  return plumb_keep_if(b, inside, position, -1);
}

MlirValue plumb_put_along_unchecked(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                                    MlirValue updates, int axis) {
  MlirValue coordinates[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0; i < plumb_rank_of(b, x); i++)
    coordinates[i] = i == axis ? indices : plumb_positions(b, updates, i);
  return plumb_scatter_apart(b, fn, x, plumb_flat_positions(b, x, coordinates, plumb_axis(axis)),
                             updates, plumb_axis_range(0, plumb_rank_of(b, x)) ^ plumb_axis(axis));
}

MlirValue plumb_put_along(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                          MlirValue updates, int axis) {
  check_indices_along(b, x, indices, axis);
  updates = plumb_expect_shape(b, updates, plumb_shape_of(b, indices), "the updates");
  indices = checked_indices(b, indices, plumb_size_of(b, x, axis));
  return plumb_put_along_unchecked(b, fn, x, indices, updates, axis);
}

MlirValue plumb_put_points(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                           MlirValue updates) {
  MlirValue coordinates[PLUMB_RANK_LIMIT] = {0};
  int count = split_points(b, x, indices, 0, coordinates), rank = plumb_rank_of(b, x);
  plumb_shape shape = selected_shape(b, x, indices, count);
  updates = plumb_expect_shape(b, updates, &shape, "the updates");
  for (int i = count; i < rank; i++)
    coordinates[i] = plumb_positions(b, updates, shape.rank - rank + i);
  return plumb_scatter_apart(b, fn, x,
                             plumb_flat_positions(b, x, coordinates, plumb_axis_range(0, count)),
                             updates, plumb_axis_range(shape.rank - rank + count, shape.rank));
}

MlirValue plumb_true_positions(plumb_builder *b, MlirValue mask) {
  plumb_dim length = plumb_count_of(b, mask);
  int64_t most = plumb_dim_range(length).high;
  MlirValue ones = plumb_cast(b, mask, most <= INT32_MAX ? PLUMB_I32 : PLUMB_I64);
  plumb_range range = {0, most < PLUMB_MAX_DIMENSION ? most : PLUMB_MAX_DIMENSION};
  plumb_dim count = plumb_bind(b, plumb_reduce(b, PLUMB_ADD, ones, plumb_axis(0)), "count", range);
  MlirValue slots = plumb_plus(b, plumb_cast(b, plumb_scan(b, PLUMB_ADD, ones), PLUMB_I64), -1);
  slots = plumb_keep_if(b, mask, slots, -1);
  MlirValue zeros = plumb_full(b, PLUMB_I64, 0, &(plumb_shape){1, {count}});
  return plumb_scatter_apart(b, PLUMB_SELECT, zeros, slots, plumb_iota(b, length), plumb_axis(0));
}

MlirValue plumb_nonzero(plumb_builder *b, MlirValue x) {
  plumb_view layout = plumb_whole_view(b, x);
  int rank = layout.shape.rank;
  MlirValue positions = plumb_true_positions(b, plumb_flatten(b, plumb_cast(b, x, PLUMB_BOOL)));
  MlirValue strides = plumb_along(b, plumb_dims_list(b, rank, layout.strides), 0, 2);
  MlirValue sizes = plumb_along(b, plumb_dims_list(b, rank, layout.shape.dims), 0, 2);
  return plumb_binary(b, PLUMB_REM, plumb_div(b, positions, strides), sizes);
}
