#include "import/formulas/reshape.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "ir/checks.h"
#include "ir/control.h"

// What a known entry means when 0 would stand for `own`, which is NULL beyond x's rank.
static plumb_dim copy_if_zero(plumb_builder *b, plumb_dim entry, plumb_dim own) {
  if (own && plumb_dim_is(entry, 0)) return own;
  if (own && !plumb_dim_is_static(own)) {
    // A multiple of its own size is 0 only when that is.
    plumb_dim remainder, multiple = plumb_dim_divide(entry, own, &remainder);
    if (plumb_dim_is(remainder, 0) && plumb_dim_at_least(multiple, 1)) return entry;
  }
  plumb_require_at_least(b, entry, 1, "a size in the new shape");
  return entry;
}

// Fills in the entries that come from data, which are those still NULL but for `inferred`.
static void bind_entries(plumb_builder *b, MlirValue x, MlirValue sizes, bool zero_copies,
                         int inferred, plumb_shape *shape) {
  MlirValue entries[PLUMB_RANK_LIMIT], product = plumb_integer(b, PLUMB_I64, -1);
  for (int i = 0; i < shape->rank; i++) {
    MlirValue entry =
        shape->dims[i] ? plumb_size(b, PLUMB_I64, shape->dims[i]) : plumb_list_entry(b, sizes, i);
    if (!shape->dims[i] && zero_copies && i < plumb_rank_of(b, x)) {
      MlirValue is_zero = plumb_binary_with(b, PLUMB_EQUAL, entry, 0);
      entry = plumb_select(b, is_zero, plumb_size(b, PLUMB_I64, plumb_size_of(b, x, i)), entry);
    }
    product = plumb_mul(b, product, entries[i] = entry);
  }
  MlirValue rest = plumb_div(b, plumb_size(b, PLUMB_I64, plumb_count_of(b, x)), product);
  for (int i = 0; i < shape->rank; i++) {
    if (shape->dims[i] || i == inferred) continue;
    MlirValue entry = entries[i];
    if (inferred < 0)
      entry = plumb_select(b, plumb_binary_with(b, PLUMB_EQUAL, entry, -1), rest, entry);
    shape->dims[i] = plumb_as_size(b, entry, "size");
  }
}

MlirValue plumb_reshape_to_list(plumb_builder *b, MlirValue x, MlirValue sizes, bool zero_copies) {
  plumb_shape shape = {plumb_checked_rank(b, plumb_list_length(b, sizes, "shape"))};
  sizes = plumb_cast(b, sizes, PLUMB_I64);
  int inferred = -1;
  bool from_data = false;
  for (int i = 0; i < shape.rank; i++) {
    const plumb_dim *known = plumb_known_dims(b, plumb_list_entry(b, sizes, i));
    if (!known) {
      from_data = true;
    } else if (plumb_dim_is(*known, -1)) {
      if (inferred >= 0) plumb_refuse(b, "the new shape has more than one -1");
      inferred = i;
    } else {
      shape.dims[i] = zero_copies ? copy_if_zero(b, *known, plumb_shape_of(b, x)->dims[i]) : *known;
      plumb_require_at_least(b, shape.dims[i], 0, "a size in the new shape");
    }
  }
  if (from_data) bind_entries(b, x, sizes, zero_copies, inferred, &shape);
  if (inferred >= 0) {
    shape.dims[inferred] = plumb_dim_of(b, 1);
    plumb_dim others = plumb_shape_count(&b->symbols, &shape);
    if (plumb_dim_is(others, 0)) plumb_refuse(b, "-1 has no one meaning beside a size of 0");
    shape.dims[inferred] =
        plumb_require_quotient(b, plumb_count_of(b, x), others, "the number of elements");
  }
  return plumb_reshape(b, x, &shape);
}

static MlirValue sizes_of(plumb_builder *b, MlirValue x) {
  return plumb_dims_list(b, plumb_rank_of(b, x), plumb_shape_of(b, x)->dims);
}

// For each axis that is not flagged: its position among those that are not.
static MlirValue unflagged_positions(plumb_builder *b, MlirValue flags) {
  MlirValue ones = plumb_cast(b, plumb_unary(b, PLUMB_NOT, flags), PLUMB_I64);
  return plumb_plus(b, plumb_scan(b, PLUMB_ADD, ones), -1);
}

MlirValue plumb_squeeze_listed(plumb_builder *b, MlirValue x, MlirValue axes) {
  int rank = plumb_rank_of(b, x), count = plumb_list_length(b, axes, "axes");
  const int *known = plumb_known_axes(b, axes, rank);
  if (known) return plumb_squeeze(b, x, plumb_axes_set(count, known));
  MlirValue flags = plumb_axis_flags(b, axes, rank);
  MlirValue slots = plumb_replace_if(b, flags, -1, unflagged_positions(b, flags));
  MlirValue sizes = plumb_full(b, PLUMB_I64, 1, &(plumb_shape){1, {plumb_dim_of(b, rank - count)}});
  if (count < rank) sizes = plumb_scatter(b, PLUMB_SELECT, sizes, slots, sizes_of(b, x));
  plumb_shape shape = plumb_list_shape(b, sizes, "size");
  return plumb_reshape(b, x, &shape);
}

MlirValue plumb_unsqueeze_listed(plumb_builder *b, MlirValue x, MlirValue axes) {
  int count = plumb_list_length(b, axes, "axes");
  int rank = plumb_checked_rank(b, plumb_rank_of(b, x) + count);
  const int *known = plumb_known_axes(b, axes, rank);
  if (known) return plumb_unsqueeze(b, x, plumb_axes_set(count, known));
  MlirValue flags = plumb_axis_flags(b, axes, rank);
  if (rank == count) return plumb_insert_axes(b, x, 0, count);
  MlirValue old_sizes = sizes_of(b, x);
  MlirValue sizes = plumb_take_clamped(b, old_sizes, unflagged_positions(b, flags), 0);
  plumb_shape shape = plumb_list_shape(b, plumb_replace_if(b, flags, 1, sizes), "size");
  return plumb_reshape(b, x, &shape);
}

MlirValue plumb_separate_listed(plumb_builder *b, MlirValue x, MlirValue axes) {
  plumb_view view = plumb_whole_view(b, x);
  int rank = view.shape.rank;
  MlirValue flags = plumb_axis_flags(b, axes, rank), sizes = sizes_of(b, x);
  plumb_shape kept = plumb_list_shape(b, plumb_replace_if(b, flags, 1, sizes), "kept");
  plumb_shape listed = plumb_list_shape(b, plumb_keep_if(b, flags, sizes, 1), "reduced");
  view.shape = kept;
  plumb_add_axes(b, &view.shape, &listed, 0, rank);
  for (int axis = 0; axis < rank; axis++) view.strides[rank + axis] = view.strides[axis];
  return plumb_apply_view(b, x, &view);
}

MlirValue plumb_tile(plumb_builder *b, MlirValue x, MlirValue times) {
  plumb_shape repeats = plumb_list_shape(b, times, "repeats");
  if (repeats.rank != plumb_rank_of(b, x))
    plumb_refuse(b, "it has %d repeats for rank %d", repeats.rank, plumb_rank_of(b, x));
  plumb_view whole = plumb_whole_view(b, x), view = {.offset = whole.offset};
  plumb_shape shape = whole.shape;
  for (int axis = 0; axis < shape.rank; axis++) {
    plumb_add_axis(b, &view.shape, repeats.dims[axis]);
    plumb_add_axis(b, &view.shape, shape.dims[axis]);
    view.strides[view.shape.rank - 2] = plumb_dim_of(b, 0);
    view.strides[view.shape.rank - 1] = whole.strides[axis];
    shape.dims[axis] = plumb_dim_mul(shape.dims[axis], repeats.dims[axis]);
  }
  return plumb_reshape(b, plumb_apply_view(b, x, &view), &shape);
}
