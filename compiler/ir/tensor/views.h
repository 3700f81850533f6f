// views.h: the operations that move no data. All are one `view`, composed with any beneath it.
#ifndef PLUMB_IR_TENSOR_VIEWS_H
#define PLUMB_IR_TENSOR_VIEWS_H

#include "ir/tensor/tensor.h"

// `view` addresses x's row-major elements, and the caller makes sure that it stays inside them.
MlirValue plumb_apply_view(plumb_builder *b, MlirValue x, const plumb_view *view);
// x, computed into memory of its own by a cast that changes nothing.
MlirValue plumb_copy_of(plumb_builder *b, MlirValue x);
plumb_view plumb_whole_view(plumb_builder *b, MlirValue x);  // The view that changes nothing.
void plumb_add_view_axis(plumb_builder *b, plumb_view *view, plumb_dim size, plumb_dim stride);
// One view for the view `op` and the view that its operand has since become, or a null value.
MlirValue plumb_compose_views(plumb_builder *b, MlirOperation op);
// x's views, applied to another value in place of the one beneath them. Null stays null.
MlirValue plumb_under_same_views(plumb_builder *b, MlirValue x, MlirValue beneath);
// A cast of the value beneath x's views, where a repeated element is cast only once.
MlirValue plumb_cast_beneath_views(plumb_builder *b, MlirValue x, plumb_type type);
// x with size 1 along those of `axes` on which it only repeats itself.
MlirValue plumb_without_broadcast(plumb_builder *b, MlirValue x, plumb_axes axes);
// The same, but a null value unless it only repeats itself on all of them.
MlirValue plumb_without_repeats(plumb_builder *b, MlirValue x, plumb_axes axes);
// The vector that x repeats along all axes but one, or a null value if it varies along another.
MlirValue plumb_vector_along(plumb_builder *b, MlirValue x, int axis);

MlirValue plumb_reshape(plumb_builder *b, MlirValue x, const plumb_shape *shape);
// Axis i of the result is axis order[i] of x.
MlirValue plumb_transpose(plumb_builder *b, MlirValue x, const int *order);
MlirValue plumb_move_axis(plumb_builder *b, MlirValue x, int from, int to);
MlirValue plumb_unsqueeze(plumb_builder *b, MlirValue x, plumb_axes result_axes);
MlirValue plumb_squeeze(plumb_builder *b, MlirValue x, plumb_axes axes);
// `count` elements of one axis, from `start` by `step`, which may be negative or zero. The caller
// makes sure that they exist.
MlirValue plumb_slice(plumb_builder *b, MlirValue x, int axis, plumb_dim start, plumb_dim count,
                      plumb_dim step);
MlirValue plumb_narrow(plumb_builder *b, MlirValue x, int axis, plumb_dim start, plumb_dim count);

// NumPy's broadcasting. A dynamic dimension that turns out to be 1 broadcasts too.
plumb_shape plumb_broadcast_shapes(plumb_builder *b, const plumb_shape *x, const plumb_shape *y);
MlirValue plumb_broadcast(plumb_builder *b, MlirValue x, const plumb_shape *shape);
// x, which must have `shape` at run time, with that shape in its type. `what` names it in errors.
MlirValue plumb_expect_shape(plumb_builder *b, MlirValue x, const plumb_shape *shape,
                             const char *what);

// How many windows of `taps` fit along spatial axis `axis` of the given size, padding included.
plumb_dim plumb_window_count(plumb_builder *b, const plumb_window *window, int axis, plumb_dim size,
                             plumb_dim taps);
// Requires that a window fit on each spatial axis of x, which is [n, spatial..., channels].
void plumb_require_one_window(plumb_builder *b, MlirValue x, const plumb_window *window,
                              const plumb_dim *taps);
// [n, spatial..., channels] as [n, spatial..., taps..., channels], padded with `padding` (rank 0).
// Pooling is a reduce of this.
MlirValue plumb_windows(plumb_builder *b, MlirValue x, const plumb_window *window,
                        const plumb_dim *taps, MlirValue padding);

#endif
