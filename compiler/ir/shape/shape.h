// shape.h: shapes, and the strided views that stand for reshape, transpose, broadcast and slice.
// This is arithmetic on dimensions alone; ir/tensor/views.h applies it to values.
#ifndef PLUMB_IR_SHAPE_SHAPE_H
#define PLUMB_IR_SHAPE_SHAPE_H

#include "ir/shape/dim.h"

typedef struct plumb_shape {
  int rank;
  plumb_dim dims[PLUMB_RANK_LIMIT];
} plumb_shape;

// A set of axes: bit i stands for axis i.
typedef uint32_t plumb_axes;
static inline plumb_axes plumb_axis(int axis) { return (plumb_axes)1 << axis; }
static inline plumb_axes plumb_axis_range(int first, int end) {
  return plumb_axis(end) - plumb_axis(first);
}

// Of a set that is not empty.
static inline int plumb_last_axis(plumb_axes axes) { return 31 - __builtin_clz(axes); }

// Element i of a view is the source's row-major element offset + sum(i[k] * strides[k]).
typedef struct plumb_view {
  plumb_shape shape;
  plumb_dim strides[PLUMB_RANK_LIMIT];
  plumb_dim offset;
} plumb_view;

bool plumb_same_shape(const plumb_shape *x, const plumb_shape *y);
bool plumb_shape_is_static(const plumb_shape *shape);
// The product of the dimensions on `axes`, and of all of them.
plumb_dim plumb_shape_product(plumb_symbols *symbols, const plumb_shape *shape, plumb_axes axes);
plumb_dim plumb_shape_count(plumb_symbols *symbols, const plumb_shape *shape);
const char *plumb_shape_text(plumb_arena *arena, const plumb_shape *shape);  // "[batch, 3]".

plumb_view plumb_view_dense(plumb_symbols *symbols, const plumb_shape *shape);
// Axis i of the result is axis order[i] of `view`.
plumb_view plumb_view_permute(const plumb_view *view, const int *order);
// Sorts the axes by falling stride, leaving those of size 1 where they are. False if none moves.
bool plumb_view_memory_order(const plumb_view *view, int *order);
// Whether it walks memory in row-major order from its offset. Axes of size 1 do not count.
bool plumb_view_is_dense(const plumb_view *view);
bool plumb_same_view(const plumb_view *x, const plumb_view *y);
bool plumb_view_depends_on(const plumb_view *view, plumb_dim symbol);
plumb_axes plumb_axes_stepped_by(const plumb_view *view);  // Those whose stride is not 0.
// Whether axes `outer` and `inner` step through memory like one axis.
bool plumb_view_merges(const plumb_view *view, int outer, int inner);
// The same walk through memory in as few axes as possible, but at least one.
plumb_view plumb_view_merged(const plumb_view *view);
// The single view that is `outer` applied to the result of `inner`, if one can be proved.
bool plumb_view_compose(const plumb_view *outer, const plumb_view *inner, plumb_view *composed);
// Whether the view reaches each of `count` elements exactly once. If so, permuting it by `order`
// makes it dense.
bool plumb_view_is_bijection(const plumb_view *view, plumb_dim count, int *order);
// For a bijection onto `source`: the view of its result that gives the source back.
bool plumb_view_invert(const plumb_view *view, const plumb_shape *source, plumb_view *inverse);

#endif
