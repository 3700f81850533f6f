// sizes.h: shapes, axes and other short lists of integers that a model passes as tensors. What is
// known at compile time costs nothing at run time; only what comes from data is read back.
#ifndef PLUMB_IMPORT_FORMULAS_SIZES_H
#define PLUMB_IMPORT_FORMULAS_SIZES_H

#include "ir/tensor/views.h"

// From -rank to rank - 1, as counted from the front. Any other is refused.
int plumb_wrap_axis(plumb_builder *b, int64_t axis, int rank);
int plumb_checked_rank(plumb_builder *b, int rank);  // Refuses one beyond PLUMB_RANK_LIMIT.

// A list has rank 1, or rank 0 for one entry. Its length must be static. `what` names it.
int plumb_list_length(plumb_builder *b, MlirValue list, const char *what);
MlirValue plumb_list_entry(plumb_builder *b, MlirValue list, int index);  // At rank 0.
// Entries that come from data are clamped to 2^40 either side of zero.
const plumb_dim *plumb_list_dims(plumb_builder *b, MlirValue list, const char *what);
// x, or each entry, which must not be negative.
plumb_dim plumb_as_size(plumb_builder *b, MlirValue x, const char *what);
plumb_shape plumb_list_shape(plumb_builder *b, MlirValue list, const char *what);
MlirValue plumb_dims_list(plumb_builder *b, int count, const plumb_dim *dims);  // Of i64.

// The axes in a list, in its order and counted from the front, or NULL if they come from data.
const int *plumb_known_axes(plumb_builder *b, MlirValue axes, int rank);
plumb_axes plumb_axes_set(int count, const int *axes);
// For axes that come from data: whether each of `rank` axes is in the list, as booleans.
MlirValue plumb_axis_flags(plumb_builder *b, MlirValue axes, int rank);
// A value for each of `rank` axes: entry i of `values` for axis axes[i], and else `fallback`.
// Null axes are 0, 1, 2 and so on.
const plumb_dim *plumb_per_axis(plumb_builder *b, MlirValue values, MlirValue axes, int rank,
                                int64_t fallback, const char *what);

#endif
