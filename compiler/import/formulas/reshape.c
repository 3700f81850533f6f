#include "import/formulas/reshape.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"
#include "ir/shape/checks.h"
#include "ir/shape/guards.h"
#include "ir/tensor/control.h"

static const char new_size[] = "a size in the new shape";

// The quotient of x and y as polynomials, or NULL if there is a remainder.
static plumb_dim exact_quotient(plumb_dim x, plumb_dim y) {
  plumb_dim remainder, quotient = plumb_dim_divide(x, y, &remainder);
  return plumb_dim_is(remainder, 0) ? quotient : NULL;
}

// Whether it would be an error for entry `index` to be 0: x would then be empty, and the new shape
// not. That saves a guard on a length such as that of a KV cache, at the price of one on the batch.
static bool cannot_be_zero(plumb_builder *b, MlirValue x, const plumb_shape *entries, int index) {
  const plumb_shape *own = plumb_shape_of(b, x);
  if (!plumb_is_sure(b, own->dims[index], 1) ||
      !exact_quotient(plumb_count_of(b, x), entries->dims[index]))
    return false;
  for (int i = 0; i < entries->rank; i++)
    if (!entries->dims[i]) return false;
  for (int i = 0; i < entries->rank && i < own->rank; i++) {
    plumb_dim size = plumb_dim_is(entries->dims[i], 0) ? own->dims[i] : entries->dims[i];
    if (!plumb_is_sure(b, own->dims[i], 1) && !plumb_guard_nonempty(b, plumb_dim_plus(size, -1)))
      return false;
  }
  return true;
}

// The size that a known entry stands for, where 0 copies x's own.
static plumb_dim copy_if_zero(plumb_builder *b, MlirValue x, const plumb_shape *entries,
                              int index) {
  plumb_dim entry = entries->dims[index], one = plumb_dim_of(b, 1);
  plumb_dim own = index < plumb_rank_of(b, x) ? plumb_size_of(b, x, index) : NULL;
  if (own && plumb_dim_is(entry, 0)) return own;
  if (plumb_is_sure(b, entry, 1)) return entry;
  // If x's own size is 0 whenever the entry is, copying it changes nothing.
  plumb_dim multiple = own ? exact_quotient(entry, own) : NULL;
  if ((multiple && plumb_dim_at_least(multiple, 1)) || (own && plumb_dim_at_most(own, entry)))
    return entry;
  if (!own || cannot_be_zero(b, x, entries, index)) {
    plumb_require_at_least(b, entry, 1, new_size);
    return entry;
  }
  // The entry divides x's own size, as when an axis is split, so that is 0 whenever the entry is.
  // The guard is not needed for that, but it simplifies sizes that are divided later.
  if (exact_quotient(own, entry)) {
    (void)plumb_guard_nonempty(b, plumb_dim_sub(entry, one));
    return entry;
  }
  if (plumb_guard_at_least(b, entry, 1, new_size)) return entry;
  return plumb_dim_max(entry, plumb_dim_mul(own, plumb_dim_sub(one, plumb_dim_min(entry, one))));
}

// Whether an entry that depends on the inputs' shapes may turn out to be -1. One that divides the
// number of elements is taken to have been made of x's own sizes.
static bool may_be_inferred(plumb_builder *b, MlirValue x, plumb_dim entry) {
  return !plumb_dim_is_static(entry) && !plumb_guard_nonempty(b, entry) &&
         !exact_quotient(plumb_count_of(b, x), entry);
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
    if (known && plumb_dim_is(*known, -1)) {
      if (inferred >= 0) plumb_refuse(b, "the new shape has more than one -1");
      inferred = i;
    } else {
      shape.dims[i] = known ? *known : NULL;
    }
  }
  for (int i = 0; i < shape.rank; i++) {
    if (shape.dims[i] && inferred < 0 && may_be_inferred(b, x, shape.dims[i])) shape.dims[i] = NULL;
    if (shape.dims[i]) plumb_require_at_least(b, shape.dims[i], 0, new_size);
    from_data |= !shape.dims[i] && i != inferred;
  }
  // Entries beyond x's rank come first, since they cannot be 0, and that may decide the others.
  for (int i = shape.rank - 1; zero_copies && i >= 0; i--)
    if (shape.dims[i]) shape.dims[i] = copy_if_zero(b, x, &shape, i);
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

// Numbers the axes whose flag is false, from 0. The entries of flagged axes mean nothing.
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
