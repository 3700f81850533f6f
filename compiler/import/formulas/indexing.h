// indexing.h: the forms of gather and scatter. Indices are of any integer type, and a negative one
// counts from the end. One that is out of range fails the run, unless a form says otherwise.
#ifndef PLUMB_IMPORT_FORMULAS_INDEXING_H
#define PLUMB_IMPORT_FORMULAS_INDEXING_H

#include "ir/tensor/views.h"

// As i64, counted from the front of an axis of `size`.
MlirValue plumb_wrap_indices(plumb_builder *b, MlirValue indices, plumb_dim size);

// As i64, on condition that each is from 0 to size - 1. `what` names one of them: "a label".
MlirValue plumb_checked_positions(plumb_builder *b, MlirValue positions, plumb_dim size,
                                  const char *what);

// Whether each i64 index is from 0 to size - 1.
MlirValue plumb_is_inside(plumb_builder *b, MlirValue indices, plumb_dim size);

// The axis is replaced by the axes of `indices`, as in numpy.take.
MlirValue plumb_take(plumb_builder *b, MlirValue x, MlirValue indices, int axis);
// The same for i64 indices, with one that is out of range taken as the nearest that is not.
MlirValue plumb_take_clamped(plumb_builder *b, MlirValue x, MlirValue indices, int axis);
// The indices have x's rank and give the result's shape, as in numpy.take_along_axis.
MlirValue plumb_take_along(plumb_builder *b, MlirValue x, MlirValue indices, int axis);
// The same for i64 indices that broadcast against x off the axis, and are clamped likewise.
MlirValue plumb_take_along_clamped(plumb_builder *b, MlirValue x, MlirValue indices, int axis);
// The last axis of the indices holds coordinates on the axes of x that follow the first `batch`.
MlirValue plumb_take_points(plumb_builder *b, MlirValue x, MlirValue indices, int batch);

// The row-major position of each element of x. It takes no memory, and a slice of it tells a
// scatter to replace that slice of x.
MlirValue plumb_element_positions(plumb_builder *b, MlirValue x);
// The row-major positions in x, given an i64 coordinate on each axis. Those on the `given` axes
// come from data, and make the position -1 where they are outside.
MlirValue plumb_flat_positions(plumb_builder *b, MlirValue x, const MlirValue *coordinates,
                               plumb_axes given);
// The writes that match plumb_take_along and plumb_take_points. `fn` is as for plumb_scatter.
MlirValue plumb_put_along(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                          MlirValue updates, int axis);
MlirValue plumb_put_points(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                           MlirValue updates);
// As plumb_put_along, for i64 indices that broadcast against the updates. One that is not from 0 to
// size - 1 is ignored.
MlirValue plumb_put_along_unchecked(plumb_builder *b, plumb_fn fn, MlirValue x, MlirValue indices,
                                    MlirValue updates, int axis);

// The positions of the true elements of a vector, whose number is a new symbol.
MlirValue plumb_true_positions(plumb_builder *b, MlirValue mask);
// [rank, count]: the coordinates of the elements that are not zero.
MlirValue plumb_nonzero(plumb_builder *b, MlirValue x);

#endif
