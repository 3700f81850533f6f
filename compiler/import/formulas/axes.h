// axes.h: rearrangements of axes that many formulas need.
#ifndef PLUMB_IMPORT_FORMULAS_AXES_H
#define PLUMB_IMPORT_FORMULAS_AXES_H

#include "ir/tensor/views.h"

plumb_axes plumb_all_axes(plumb_builder *b, MlirValue x);
// The product of the sizes of those axes.
plumb_dim plumb_count_on(plumb_builder *b, MlirValue x, plumb_axes axes);
// Appends the sizes of axes `first` to `end` - 1 of `source`.
void plumb_add_axes(plumb_builder *b, plumb_shape *shape, const plumb_shape *source, int first,
                    int end);

// Axes `first` to `end` - 1 become `count` others, with the same elements.
MlirValue plumb_reshape_axes(plumb_builder *b, MlirValue x, int first, int end, int count,
                             const plumb_dim *sizes);
MlirValue plumb_merge_axes(plumb_builder *b, MlirValue x, int first, int end);
// The axis becomes [parts, size / parts].
MlirValue plumb_split_axis(plumb_builder *b, MlirValue x, int axis, plumb_dim parts,
                           const char *what);
MlirValue plumb_flatten(plumb_builder *b, MlirValue x);
// Inserts `count` axes of size 1 before `axis`.
MlirValue plumb_insert_axes(plumb_builder *b, MlirValue x, int axis, int count);
// The elements of x along `axis` of `rank` axes, the others of size 1.
MlirValue plumb_along(plumb_builder *b, MlirValue x, int axis, int rank);
// 0, 1, 2, ... along one axis of x, as i64, ready to broadcast against it.
MlirValue plumb_positions(plumb_builder *b, MlirValue x, int axis);

// x at one index of the axis, which is removed. The caller makes sure that the index exists.
MlirValue plumb_at(plumb_builder *b, MlirValue x, int axis, plumb_dim index);
// Like plumb_reduce, but the reduced axes are removed.
MlirValue plumb_reduce_away(plumb_builder *b, plumb_fn fn, MlirValue x, plumb_axes axes);
MlirValue plumb_reverse(plumb_builder *b, MlirValue x, int axis);
// Each element `times` times in a row.
MlirValue plumb_repeat(plumb_builder *b, MlirValue x, int axis, plumb_dim times);

// Like plumb_pad, but a negative amount removes elements.
MlirValue plumb_pad_or_crop(plumb_builder *b, MlirValue x, const plumb_dim *low,
                            const plumb_dim *high, MlirValue value);
MlirValue plumb_pad_axis(plumb_builder *b, MlirValue x, int axis, plumb_dim low, plumb_dim high,
                         MlirValue value);
// Puts `gap` copies of `value` between neighbours.
MlirValue plumb_pad_between(plumb_builder *b, MlirValue x, int axis, int64_t gap, MlirValue value);
MlirValue plumb_pad_between_by(plumb_builder *b, MlirValue x, int axis, plumb_dim gap,
                               MlirValue value);

#endif
