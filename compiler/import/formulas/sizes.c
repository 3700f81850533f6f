#include "import/formulas/sizes.h"

#include <inttypes.h>

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/control.h"

enum { MAX_LIST_LENGTH = 1 << 16 };

int plumb_wrap_axis(plumb_builder *b, int64_t axis, int rank) {
  if (axis < -rank || axis >= rank)
    plumb_refuse(b, "axis %" PRId64 " is out of range for rank %d", axis, rank);
  return (int)(axis < 0 ? axis + rank : axis);
}

int plumb_checked_rank(plumb_builder *b, int rank) {
  if (rank > PLUMB_RANK_LIMIT)
    plumb_unsupported(b, "it needs a tensor of rank %d, and the limit is %d", rank,
                      PLUMB_RANK_LIMIT);
  return rank;
}

int plumb_list_length(plumb_builder *b, MlirValue list, const char *what) {
  if (plumb_rank_of(b, list) > 1)
    plumb_refuse(b, "the %s must have rank 1, not %d", what, plumb_rank_of(b, list));
  plumb_dim length = plumb_count_of(b, list);
  if (!plumb_dim_is_static(length))
    plumb_unsupported(b, "the length of the %s must be known at compile time, but is %s", what,
                      plumb_dim_text(length));
  if (plumb_dim_value(length) > MAX_LIST_LENGTH)
    plumb_unsupported(b, "the length of the %s is beyond the limit of %d", what, MAX_LIST_LENGTH);
  return (int)plumb_dim_value(length);
}

// Looks through concatenations, so that one entry from data leaves the others known.
MlirValue plumb_list_entry(plumb_builder *b, MlirValue list, int index) {
  if (!plumb_rank_of(b, list)) return list;
  while (plumb_maker_of(b, list) == PLUMB_OP_CONCAT) {
    MlirOperation concat = plumb_producer(list);
    for (size_t i = 0;; i++) {
      list = plumb_operand(concat, i);
      int length = plumb_list_length(b, list, "list");
      if (index < length) break;
      index -= length;
    }
  }
  return plumb_at(b, list, 0, plumb_dim_of(b, index));
}

const plumb_dim *plumb_list_dims(plumb_builder *b, MlirValue list, const char *what) {
  int length = plumb_list_length(b, list, what);
  const plumb_dim *known = plumb_known_dims(b, list);
  if (known) return known;
  const int64_t limit = PLUMB_MAX_DIMENSION;
  MlirValue clamped = plumb_clamp(b, plumb_cast(b, list, PLUMB_I64), (double)-limit, (double)limit);
  plumb_dim *dims = PLUMB_NEW(b->arena, plumb_dim, (size_t)length);
  for (int i = 0; i < length; i++) {
    known = plumb_known_dims(b, plumb_list_entry(b, list, i));
    dims[i] =
        known ? *known
              : plumb_bind(b, plumb_list_entry(b, clamped, i), what, (plumb_range){-limit, limit});
  }
  return dims;
}

plumb_dim plumb_as_size(plumb_builder *b, MlirValue x, const char *what) {
  const plumb_dim *known = plumb_dim_is(plumb_count_of(b, x), 1) ? plumb_known_dims(b, x) : NULL;
  if (!known || plumb_dim_is_static(*known))
    return plumb_bind(b, x, what, (plumb_range){0, PLUMB_MAX_DIMENSION});
  plumb_require_at_least(b, *known, 0, what);
  return *known;
}

plumb_shape plumb_list_shape(plumb_builder *b, MlirValue list, const char *what) {
  plumb_shape shape = {plumb_checked_rank(b, plumb_list_length(b, list, what))};
  for (int i = 0; i < shape.rank; i++)
    shape.dims[i] = plumb_as_size(b, plumb_list_entry(b, list, i), what);
  return shape;
}

MlirValue plumb_dims_list(plumb_builder *b, int count, const plumb_dim *dims) {
  return plumb_sizes(b, PLUMB_I64, &(plumb_shape){1, {plumb_dim_of(b, count)}}, dims);
}

const int *plumb_known_axes(plumb_builder *b, MlirValue axes, int rank) {
  int count = plumb_list_length(b, axes, "axes");
  if (count > rank) plumb_refuse(b, "%d axes are too many for rank %d", count, rank);
  const plumb_number *known = plumb_known_numbers(b, plumb_cast(b, axes, PLUMB_I64));
  if (count && !known) return NULL;
  int *wrapped = PLUMB_NEW(b->arena, int, (size_t)count);
  for (int i = 0; i < count; i++) {
    wrapped[i] = plumb_wrap_axis(b, known[i].integer, rank);
    if (plumb_axes_set(i, wrapped) & plumb_axis(wrapped[i]))
      plumb_refuse(b, "axis %d is given twice", wrapped[i]);
  }
  return wrapped;
}

plumb_axes plumb_axes_set(int count, const int *axes) {
  plumb_axes set = 0;
  for (int i = 0; i < count; i++) set |= plumb_axis(axes[i]);
  return set;
}

// [entries, rank]: whether the entry names the axis. A run fails unless each names one of its own.
static MlirValue match_axes(plumb_builder *b, MlirValue axes, int rank) {
  MlirValue wrapped = plumb_wrap_indices(b, plumb_flatten(b, axes), plumb_dim_of(b, rank));
  MlirValue column = plumb_unsqueeze(b, wrapped, plumb_axis(1));
  MlirValue matches = plumb_binary(b, PLUMB_EQUAL, column, plumb_iota(b, plumb_dim_of(b, rank)));
  MlirValue named = plumb_cast(b, plumb_reduce(b, PLUMB_OR, matches, plumb_axis(0)), PLUMB_I64);
  plumb_dim distinct = plumb_bind(b, plumb_reduce(b, PLUMB_ADD, named, plumb_axis(1)), "axes",
                                  (plumb_range){0, rank});
  plumb_require_equal(b, distinct, plumb_count_of(b, axes), "the number of distinct axes in range");
  return matches;
}

MlirValue plumb_axis_flags(plumb_builder *b, MlirValue axes, int rank) {
  return plumb_flatten(b, plumb_reduce(b, PLUMB_OR, match_axes(b, axes, rank), plumb_axis(0)));
}

static MlirValue scatter_to_axes(plumb_builder *b, MlirValue values, MlirValue axes, int rank,
                                 int64_t fallback) {
  MlirValue matches = match_axes(b, axes, rank);
  MlirValue column = plumb_along(b, plumb_cast(b, values, PLUMB_I64), 0, 2);
  MlirValue chosen =
      plumb_reduce(b, PLUMB_ADD, plumb_keep_if(b, matches, column, 0), plumb_axis(0));
  MlirValue named = plumb_reduce(b, PLUMB_OR, matches, plumb_axis(0));
  return plumb_flatten(b, plumb_keep_if(b, named, chosen, (double)fallback));
}

const plumb_dim *plumb_per_axis(plumb_builder *b, MlirValue values, MlirValue axes, int rank,
                                int64_t fallback, const char *what) {
  plumb_dim *result = PLUMB_NEW(b->arena, plumb_dim, (size_t)rank);
  for (int axis = 0; axis < rank; axis++) result[axis] = plumb_dim_of(b, fallback);
  if (!values.ptr) return result;
  int count = plumb_list_length(b, values, what);
  if (axes.ptr ? count != plumb_list_length(b, axes, "axes") : count > rank)
    plumb_refuse(b, "the %s have %d entries, which is not one for each axis", what, count);
  const int *known = axes.ptr ? plumb_known_axes(b, axes, rank) : NULL;
  if (axes.ptr && !known)
    return plumb_list_dims(b, scatter_to_axes(b, values, axes, rank, fallback), what);
  const plumb_dim *given = plumb_list_dims(b, values, what);
  for (int i = 0; i < count; i++) result[known ? known[i] : i] = given[i];
  return result;
}
