// views.c: a change that works axis by axis is made to the view that its operand already is, which
// needs no proof that the two compose.
#include "ir/tensor/views.h"

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/constants.h"

// Passes search and recurse through views that do not compose, so a copy ends a long chain of them.
enum { MAX_VIEW_CHAIN = 16 };

plumb_view plumb_whole_view(plumb_builder *b, MlirValue x) {
  return plumb_view_dense(&b->symbols, plumb_shape_of(b, x));
}

MlirValue plumb_copy_of(plumb_builder *b, MlirValue x) {
  MlirOperation op =
      plumb_create_value(b, PLUMB_OP_MAP, 1, &x, plumb_type_of(b, x), plumb_shape_of(b, x));
  plumb_set_fn(op, PLUMB_CAST);
  return plumb_fold_small(b, op);
}

static int count_views(plumb_builder *b, MlirValue x) {
  int count = 0;
  for (; plumb_maker_of(b, x) == PLUMB_OP_VIEW; count++) x = plumb_operand(plumb_producer(x), 0);
  return count;
}

MlirValue plumb_apply_view(plumb_builder *b, MlirValue x, const plumb_view *view) {
  plumb_view outer = *view, inner = plumb_whole_view(b, x);
  if (plumb_same_view(&outer, &inner)) return x;
  if (plumb_dim_is(plumb_shape_count(&b->symbols, &outer.shape), 0)) {
    // Nothing is read, so nothing of x need be computed.
    for (int i = 0; i < outer.shape.rank; i++) outer.strides[i] = inner.offset;
    outer.offset = inner.offset;
    x = plumb_like(b, x, 0);
  }
  while (plumb_maker_of(b, x) == PLUMB_OP_VIEW) {
    MlirValue source = plumb_split_view(b, x, &inner);
    if (!plumb_view_compose(&outer, &inner, &outer)) break;
    x = source;
  }
  inner = plumb_whole_view(b, x);
  if (plumb_same_view(&outer, &inner)) return x;
  if (count_views(b, x) >= MAX_VIEW_CHAIN) x = plumb_copy_of(b, x);
  for (int i = 0; i < outer.shape.rank; i++)
    if (plumb_dim_is(outer.shape.dims[i], 1)) outer.strides[i] = inner.offset;
  MlirOperation op = plumb_create_value(b, PLUMB_OP_VIEW, 1, &x, plumb_type_of(b, x), &outer.shape);
  plumb_set_strides(b, op, (size_t)outer.shape.rank, outer.strides);
  plumb_set_offset(b, op, outer.offset);
  return plumb_result(op);
}

MlirValue plumb_under_same_views(plumb_builder *b, MlirValue x, MlirValue beneath) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  if (source.ptr == x.ptr || !beneath.ptr) return beneath;
  return plumb_apply_view(b, plumb_under_same_views(b, source, beneath), &view);
}

MlirValue plumb_cast_beneath_views(plumb_builder *b, MlirValue x, plumb_type type) {
  if (plumb_type_of(b, x) == type) return x;
  return plumb_under_same_views(b, x, plumb_cast(b, plumb_strip_views(b, x), type));
}

MlirValue plumb_without_broadcast(plumb_builder *b, MlirValue x, plumb_axes axes) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (axes & plumb_axis(i) && plumb_dim_is(view.strides[i], 0))
      view.shape.dims[i] = plumb_dim_of(b, 1);
  return plumb_apply_view(b, source, &view);
}

MlirValue plumb_without_repeats(plumb_builder *b, MlirValue x, plumb_axes axes) {
  plumb_view view;
  (void)plumb_split_view(b, x, &view);
  for (int i = 0; i < view.shape.rank; i++)
    if (axes & plumb_axes_stepped_by(&view) & plumb_axis(i) && !plumb_dim_is(view.shape.dims[i], 1))
      return (MlirValue){0};
  return plumb_without_broadcast(b, x, axes);
}

MlirValue plumb_vector_along(plumb_builder *b, MlirValue x, int axis) {
  plumb_axes others = plumb_axis_range(0, plumb_rank_of(b, x)) & ~plumb_axis(axis);
  x = plumb_without_repeats(b, x, others);
  return x.ptr ? plumb_squeeze(b, x, others) : x;
}

static int existing_axis(plumb_builder *b, MlirValue x, int axis) {
  (void)plumb_size_of(b, x, axis);
  return axis < 0 ? axis + plumb_rank_of(b, x) : axis;
}

void plumb_add_view_axis(plumb_builder *b, plumb_view *view, plumb_dim size, plumb_dim stride) {
  plumb_add_axis(b, &view->shape, size);
  view->strides[view->shape.rank - 1] = stride;
}

MlirValue plumb_reshape(plumb_builder *b, MlirValue x, const plumb_shape *shape) {
  (void)plumb_tensor_type(b, plumb_type_of(b, x), shape);  // Refuses a count that would overflow.
  for (int i = 0; i < shape->rank; i++) plumb_require_at_least(b, shape->dims[i], 0, "a size");
  plumb_require_equal(b, plumb_shape_count(&b->symbols, shape), plumb_count_of(b, x),
                      "the number of elements after the reshape");
  plumb_view view = plumb_view_dense(&b->symbols, shape);
  return plumb_apply_view(b, x, &view);
}

MlirValue plumb_transpose(plumb_builder *b, MlirValue x, const int *order) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  plumb_axes seen = 0;
  for (int i = 0; i < view.shape.rank; i++)
    if (order[i] >= 0 && order[i] < view.shape.rank) seen |= plumb_axis(order[i]);
  if (seen != plumb_axis_range(0, view.shape.rank))
    plumb_refuse(b, "the order of axes is not a permutation");
  view = plumb_view_permute(&view, order);
  return plumb_apply_view(b, source, &view);
}

MlirValue plumb_move_axis(plumb_builder *b, MlirValue x, int from, int to) {
  from = existing_axis(b, x, from);
  to = existing_axis(b, x, to);
  int order[PLUMB_RANK_LIMIT] = {0};
  for (int i = 0, next = 0; i < plumb_rank_of(b, x); i++) {
    if (next == from) next++;
    order[i] = i == to ? from : next++;
  }
  return plumb_transpose(b, x, order);
}

MlirValue plumb_unsqueeze(plumb_builder *b, MlirValue x, plumb_axes result_axes) {
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old);
  plumb_view view = {.offset = old.offset};
  for (int i = 0, next = 0; next < old.shape.rank || result_axes >> i; i++) {
    if (result_axes & plumb_axis(i)) {
      plumb_add_view_axis(b, &view, plumb_dim_of(b, 1), plumb_dim_of(b, 0));
      continue;
    }
    if (next == old.shape.rank) plumb_refuse(b, "a new axis lies beyond the result's rank");
    plumb_add_view_axis(b, &view, old.shape.dims[next], old.strides[next]);
    next++;
  }
  return plumb_apply_view(b, source, &view);
}

MlirValue plumb_squeeze(plumb_builder *b, MlirValue x, plumb_axes axes) {
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old);
  plumb_view view = {.offset = old.offset};
  for (int i = 0; i < old.shape.rank; i++) {
    if (axes & plumb_axis(i))
      plumb_require_equal(b, old.shape.dims[i], plumb_dim_of(b, 1), "the size of a removed axis");
    else plumb_add_view_axis(b, &view, old.shape.dims[i], old.strides[i]);
  }
  return plumb_apply_view(b, source, &view);
}

MlirValue plumb_slice(plumb_builder *b, MlirValue x, int axis, plumb_dim start, plumb_dim count,
                      plumb_dim step) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  axis = existing_axis(b, x, axis);
  view.offset = plumb_dim_add(view.offset, plumb_dim_mul(start, view.strides[axis]));
  view.strides[axis] = plumb_dim_mul(view.strides[axis], step);
  view.shape.dims[axis] = count;
  return plumb_apply_view(b, source, &view);
}

MlirValue plumb_narrow(plumb_builder *b, MlirValue x, int axis, plumb_dim start, plumb_dim count) {
  return plumb_slice(b, x, axis, start, count, plumb_dim_of(b, 1));
}

plumb_shape plumb_broadcast_shapes(plumb_builder *b, const plumb_shape *x, const plumb_shape *y) {
  if (x->rank < y->rank) return plumb_broadcast_shapes(b, y, x);
  plumb_shape shape = *x;
  for (int i = 0, at = x->rank - y->rank; i < y->rank; i++, at++) {
    plumb_dim mine = x->dims[at], other = y->dims[i];
    if (plumb_dim_is_static(mine) && plumb_dim_is_static(other) && mine != other &&
        !plumb_dim_is(mine, 1) && !plumb_dim_is(other, 1))
      plumb_refuse(b, "the shapes %s and %s do not broadcast", plumb_shape_text(b->arena, x),
                   plumb_shape_text(b->arena, y));
    shape.dims[at] = plumb_require_broadcast(b, mine, other);
  }
  return shape;
}

// Records how each axis of y, a view of x, steps through x's. If their sizes agree only by a
// run-time check, no proof could recover that from the strides.
static MlirValue with_steps(plumb_builder *b, MlirValue y, MlirValue x, const plumb_dim *steps) {
  MlirOperation op = plumb_producer(y);
  if (plumb_kind_of(b, op) == PLUMB_OP_VIEW && plumb_operand(op, 0).ptr == x.ptr &&
      plumb_rank_of(b, y) == plumb_rank_of(b, x) && !plumb_shape_is_static(plumb_shape_of(b, x)))
    plumb_set_steps(b, op, (size_t)plumb_rank_of(b, y), steps);
  return y;
}

MlirValue plumb_compose_views(plumb_builder *b, MlirOperation op) {
  plumb_view view = plumb_get_view(b, op), inner, composed;
  MlirValue x = plumb_operand(op, 0), source = plumb_split_view(b, x, &inner);
  if (source.ptr == x.ptr) return (MlirValue){0};
  if (plumb_view_compose(&view, &inner, &composed)) return plumb_apply_view(b, x, &view);
  plumb_dims steps = plumb_get_steps(op);
  if (!steps.count) return (MlirValue){0};
  inner.shape = view.shape;
  for (size_t i = 0; i < steps.count; i++)
    inner.strides[i] = plumb_dim_mul(inner.strides[i], steps.items[i]);
  return plumb_apply_view(b, source, &inner);
}

MlirValue plumb_broadcast(plumb_builder *b, MlirValue x, const plumb_shape *shape) {
  plumb_view old;
  MlirValue source = plumb_split_view(b, x, &old);
  if (plumb_same_shape(&old.shape, shape)) return x;
  if (old.shape.rank > shape->rank)
    plumb_refuse(b, "the shape %s does not broadcast to %s", plumb_shape_text(b->arena, &old.shape),
                 plumb_shape_text(b->arena, shape));
  plumb_view view = {.shape = *shape, .offset = old.offset};
  plumb_dim steps[PLUMB_RANK_LIMIT];
  for (int i = 0, at = old.shape.rank - shape->rank; i < shape->rank; i++, at++) {
    plumb_require_at_least(b, shape->dims[i], 0, "a size");
    view.strides[i] = steps[i] = plumb_dim_of(b, 0);
    if (at < 0) continue;
    steps[i] = plumb_require_stretch(b, old.shape.dims[at], shape->dims[i]);
    view.strides[i] = plumb_dim_mul(old.strides[at], steps[i]);
  }
  return with_steps(b, plumb_apply_view(b, source, &view), x, steps);
}

MlirValue plumb_expect_shape(plumb_builder *b, MlirValue x, const plumb_shape *shape,
                             const char *what) {
  plumb_view view;
  MlirValue source = plumb_split_view(b, x, &view);
  if (plumb_same_shape(&view.shape, shape)) return x;
  if (view.shape.rank != shape->rank ||
      (plumb_shape_is_static(shape) && plumb_shape_is_static(&view.shape)))
    plumb_refuse(b, "%s has shape %s, but must have shape %s", what,
                 plumb_shape_text(b->arena, &view.shape), plumb_shape_text(b->arena, shape));
  for (int i = 0; i < shape->rank; i++)
    plumb_require_equal(b, view.shape.dims[i], shape->dims[i],
                        plumb_format(b->arena, "axis %d of %s", i, what));
  bool dense = plumb_view_is_dense(&view);
  view.shape = *shape;
  if (!dense) return plumb_apply_view(b, source, &view);
  view = plumb_view_dense(&b->symbols, shape);
  plumb_dim steps[PLUMB_RANK_LIMIT];
  for (int i = 0; i < shape->rank; i++) steps[i] = plumb_dim_of(b, 1);
  return with_steps(b, plumb_apply_view(b, x, &view), x, steps);
}

// The elements from a window's first tap to its last.
static plumb_dim window_span(plumb_builder *b, const plumb_window *window, int axis,
                             plumb_dim taps) {
  int64_t stride = window->strides[axis], dilation = window->dilations[axis];
  if (stride < 1 || dilation < 1 || stride > INT32_MAX || dilation > INT32_MAX)
    plumb_refuse(b, "strides and dilations must be positive and below 2^31");
  plumb_require_at_least(b, taps, 1, "the size of the window");
  if (plumb_dim_range(taps).low > PLUMB_MAX_ELEMENTS / dilation)
    plumb_unsupported(b, "the dilated window is beyond the limit of 2^48 elements");
  return plumb_dim_plus(plumb_dim_times(plumb_dim_plus(taps, -1), dilation), 1);
}

static plumb_dim padded_size(const plumb_window *window, int axis, plumb_dim size) {
  return plumb_dim_add(size, plumb_dim_add(window->low[axis], window->high[axis]));
}

plumb_dim plumb_window_count(plumb_builder *b, const plumb_window *window, int axis, plumb_dim size,
                             plumb_dim taps) {
  plumb_dim span = window_span(b, window, axis, taps);
  plumb_dim stride = plumb_dim_of(b, window->strides[axis]);
  plumb_dim span_of_starts =
      plumb_dim_add(plumb_dim_sub(padded_size(window, axis, size), span), stride);
  plumb_dim count = plumb_dim_floor_div(span_of_starts, stride);
  plumb_require_at_least(b, count, 0, "the number of windows that fit in the padded input");
  return count;
}

void plumb_require_one_window(plumb_builder *b, MlirValue x, const plumb_window *window,
                              const plumb_dim *taps) {
  for (int i = 0; i < window->rank; i++) {
    plumb_dim span = window_span(b, window, i, taps[i]);
    plumb_require_at_least_size(b, padded_size(window, i, plumb_size_of(b, x, i + 1)), span,
                                "the size of the padded input, which must hold the kernel,");
  }
}

MlirValue plumb_windows(plumb_builder *b, MlirValue x, const plumb_window *window,
                        const plumb_dim *taps, MlirValue padding) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  int rank = window->rank;
  if (shape->rank != rank + 2)
    plumb_refuse(b, "a window over %d axes needs an input of rank %d, not %d", rank, rank + 2,
                 shape->rank);
  plumb_dim low[PLUMB_RANK_LIMIT], high[PLUMB_RANK_LIMIT];
  for (int i = 0; i < shape->rank; i++) {
    low[i] = i && i <= rank ? window->low[i - 1] : plumb_dim_of(b, 0);
    high[i] = i && i <= rank ? window->high[i - 1] : plumb_dim_of(b, 0);
  }
  plumb_view padded;
  MlirValue source = plumb_split_view(b, plumb_pad(b, x, low, high, padding), &padded);
  plumb_view view = {.offset = padded.offset};
  plumb_add_view_axis(b, &view, shape->dims[0], padded.strides[0]);
  for (int i = 0; i < rank; i++)
    plumb_add_view_axis(b, &view, plumb_window_count(b, window, i, shape->dims[i + 1], taps[i]),
                        plumb_dim_times(padded.strides[i + 1], window->strides[i]));
  for (int i = 0; i < rank; i++)
    plumb_add_view_axis(b, &view, taps[i],
                        plumb_dim_times(padded.strides[i + 1], window->dilations[i]));
  plumb_add_view_axis(b, &view, shape->dims[rank + 1], padded.strides[rank + 1]);
  return plumb_apply_view(b, source, &view);
}
