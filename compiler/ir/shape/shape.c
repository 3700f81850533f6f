#include "ir/shape/shape.h"

#include <math.h>

bool plumb_same_shape(const plumb_shape *x, const plumb_shape *y) {
  for (int i = 0; i < x->rank && i < y->rank; i++)
    if (x->dims[i] != y->dims[i]) return false;
  return x->rank == y->rank;
}

bool plumb_shape_is_static(const plumb_shape *shape) {
  for (int i = 0; i < shape->rank; i++)
    if (!plumb_dim_is_static(shape->dims[i])) return false;
  return true;
}

plumb_dim plumb_shape_product(plumb_symbols *symbols, const plumb_shape *shape, plumb_axes axes) {
  plumb_dim product = plumb_dim_constant(symbols, 1);
  for (int i = 0; i < shape->rank; i++)
    if (axes & plumb_axis(i)) product = plumb_dim_mul(product, shape->dims[i]);
  return product;
}

plumb_dim plumb_shape_count(plumb_symbols *symbols, const plumb_shape *shape) {
  return plumb_shape_product(symbols, shape, ~(plumb_axes)0);
}

const char *plumb_shape_text(plumb_arena *arena, const plumb_shape *shape) {
  plumb_text text = {.arena = arena};
  for (int i = 0; i < shape->rank; i++) {
    if (i) plumb_print(&text, ", ");
    plumb_dim_print(&text, shape->dims[i]);
  }
  return plumb_format(arena, "[%s]", plumb_string(&text));
}

static bool is_unit(const plumb_view *view, int axis) {
  return plumb_dim_is(view->shape.dims[axis], 1);
}

plumb_view plumb_view_dense(plumb_symbols *symbols, const plumb_shape *shape) {
  plumb_view view = {.shape = *shape, .offset = plumb_dim_constant(symbols, 0)};
  plumb_dim stride = plumb_dim_constant(symbols, 1);
  for (int i = shape->rank - 1; i >= 0; i--) {
    view.strides[i] = stride;
    stride = plumb_dim_mul(stride, shape->dims[i]);
  }
  return view;
}

plumb_view plumb_view_permute(const plumb_view *view, const int *order) {
  plumb_view permuted = *view;
  for (int i = 0; i < view->shape.rank; i++) {
    permuted.shape.dims[i] = view->shape.dims[order[i]];
    permuted.strides[i] = view->strides[order[i]];
  }
  return permuted;
}

bool plumb_view_depends_on(const plumb_view *view, plumb_dim symbol) {
  for (int i = 0; i < view->shape.rank; i++)
    if (plumb_dim_depends_on(view->shape.dims[i], symbol) ||
        plumb_dim_depends_on(view->strides[i], symbol))
      return true;
  return plumb_dim_depends_on(view->offset, symbol);
}

bool plumb_same_view(const plumb_view *x, const plumb_view *y) {
  if (!plumb_same_shape(&x->shape, &y->shape) || x->offset != y->offset) return false;
  for (int i = 0; i < x->shape.rank; i++)
    if (!is_unit(x, i) && x->strides[i] != y->strides[i]) return false;
  return true;
}

bool plumb_view_is_dense(const plumb_view *view) {
  plumb_view dense = plumb_view_dense(view->offset->symbols, &view->shape);
  dense.offset = view->offset;
  return plumb_same_view(view, &dense);
}

plumb_axes plumb_axes_stepped_by(const plumb_view *view) {
  plumb_axes axes = 0;
  for (int i = 0; i < view->shape.rank; i++)
    if (!plumb_dim_is(view->strides[i], 0)) axes |= plumb_axis(i);
  return axes;
}

bool plumb_view_merges(const plumb_view *view, int outer, int inner) {
  return view->strides[outer] == plumb_dim_mul(view->strides[inner], view->shape.dims[inner]);
}

plumb_view plumb_view_merged(const plumb_view *view) {
  plumb_view merged = {.offset = view->offset};
  for (int i = 0, previous = 0; i < view->shape.rank; i++) {
    if (is_unit(view, i)) continue;
    plumb_dim size = view->shape.dims[i];
    if (merged.shape.rank && plumb_view_merges(view, previous, i))
      size = plumb_dim_mul(size, merged.shape.dims[--merged.shape.rank]);
    merged.strides[merged.shape.rank] = view->strides[i];
    merged.shape.dims[merged.shape.rank++] = size;
    previous = i;
  }
  if (merged.shape.rank) return merged;
  merged.shape = (plumb_shape){1, {plumb_dim_like(view->offset, 1)}};
  merged.strides[0] = plumb_dim_like(view->offset, 0);
  return merged;
}

// Treats an offset as a mixed-radix number, and takes from `rest` the digit of this weight. Any
// choice is valid, since the caller proves that no digit carries.
static plumb_dim take_digit(plumb_dim *rest, plumb_dim weight) {
  return plumb_dim_divide(*rest, weight, rest);
}

// Like take_digit, for an offset. The last row, at n * width - width, must become row n - 1, and
// not one whole matrix minus a row.
static plumb_dim take_offset_digit(plumb_dim *rest, plumb_dim weight) {
  plumb_dim digit = take_digit(rest, weight);
  if (plumb_dim_sample(*rest) >= 0) return digit;
  *rest = plumb_dim_add(*rest, weight);
  return plumb_dim_plus(digit, -1);
}

// Writes the outer strides and offset as digits in the inner view's shape, proves that walking the
// outer view never carries from one digit into the next, and weighs them by the inner strides.
static bool compose_digits(const plumb_view *outer, const plumb_view *inner, plumb_view *composed) {
  plumb_view merged = plumb_view_merged(inner), rest = *outer;
  plumb_view weights = plumb_view_dense(outer->offset->symbols, &merged.shape);
  plumb_view sum = {.shape = outer->shape, .offset = merged.offset};
  for (int i = 0; i < outer->shape.rank; i++) sum.strides[i] = plumb_dim_like(sum.offset, 0);
  for (int k = 0; k < merged.shape.rank; k++) {
    plumb_dim low = take_offset_digit(&rest.offset, weights.strides[k]), high = low;
    sum.offset = plumb_dim_add(sum.offset, plumb_dim_mul(low, merged.strides[k]));
    for (int i = 0; i < outer->shape.rank; i++) {
      if (is_unit(outer, i)) continue;
      plumb_dim digit = take_digit(&rest.strides[i], weights.strides[k]);
      sum.strides[i] = plumb_dim_add(sum.strides[i], plumb_dim_mul(digit, merged.strides[k]));
      if (!k) continue;  // The first digit cannot carry, since the outer view is in bounds.
      plumb_dim reach = plumb_dim_mul(digit, plumb_dim_plus(outer->shape.dims[i], -1));
      if (plumb_dim_at_least(digit, 0)) high = plumb_dim_add(high, reach);
      else if (plumb_dim_at_most(digit, plumb_dim_like(digit, 0))) low = plumb_dim_add(low, reach);
      else return false;
    }
    if (k && !(plumb_dim_at_least(low, 0) &&
               plumb_dim_at_most(plumb_dim_plus(high, 1), merged.shape.dims[k])))
      return false;
  }
  *composed = sum;
  return true;
}

// An outer view that only reorders and repeats whole axes needs no proof about their sizes.
static bool compose_axes(const plumb_view *outer, const plumb_view *inner, plumb_view *composed) {
  plumb_view dense = plumb_view_dense(outer->offset->symbols, &inner->shape), result = *outer;
  plumb_axes taken = 0;
  for (int i = 0; i < outer->shape.rank; i++) {
    if (is_unit(outer, i)) result.strides[i] = dense.offset;
    if (plumb_dim_is(result.strides[i], 0)) continue;
    int k = 0;
    while (k < dense.shape.rank &&
           (taken & plumb_axis(k) || dense.strides[k] != outer->strides[i] ||
            dense.shape.dims[k] != outer->shape.dims[i]))
      k++;
    if (k == dense.shape.rank) return false;
    taken |= plumb_axis(k);
    result.strides[i] = inner->strides[k];
  }
  if (!plumb_dim_is(outer->offset, 0)) return false;
  result.offset = inner->offset;
  *composed = result;
  return true;
}

bool plumb_view_compose(const plumb_view *outer, const plumb_view *inner, plumb_view *composed) {
  return compose_digits(outer, inner, composed) || compose_axes(outer, inner, composed);
}

bool plumb_view_is_bijection(const plumb_view *view, plumb_dim count, int *order) {
  plumb_dim stride = plumb_dim_like(count, 1);
  plumb_axes placed = 0;
  for (int at = view->shape.rank - 1; at >= 0; at--) {
    int axis = view->shape.rank - 1;
    while (axis >= 0 &&
           (placed & plumb_axis(axis) || !(is_unit(view, axis) || view->strides[axis] == stride)))
      axis--;
    if (axis < 0) return false;
    order[at] = axis;
    placed |= plumb_axis(axis);
    stride = plumb_dim_mul(stride, view->shape.dims[axis]);
  }
  return stride == count && plumb_dim_is(view->offset, 0);
}

bool plumb_view_invert(const plumb_view *view, const plumb_shape *source, plumb_view *inverse) {
  plumb_symbols *symbols = view->offset->symbols;
  int order[PLUMB_RANK_LIMIT] = {0};
  if (!plumb_view_is_bijection(view, plumb_shape_count(symbols, source), order)) return false;
  plumb_view result = plumb_view_dense(symbols, &view->shape);
  plumb_view in_order = plumb_view_permute(&result, order);
  plumb_view reshape = plumb_view_dense(symbols, source);
  return plumb_view_compose(&reshape, &in_order, inverse);
}

static int64_t ample_size(void *unused, const plumb_atom *symbol) {
  (void)unused;
  enum { AMPLE = 1024 };
  int64_t size = symbol->sample < INT32_MAX ? symbol->sample + AMPLE : symbol->sample;
  return size < symbol->range.high ? size : symbol->range.high;
}

// Strides are not compared by the symbols' samples: after a few downsamplings an image's sample
// size is 1, and two strides would then be equal.
bool plumb_view_memory_order(const plumb_view *view, int *order) {
  double strides[PLUMB_RANK_LIMIT] = {0};
  bool moved = false;
  for (int i = 0; i < view->shape.rank; i++) {
    order[i] = i;
    if (is_unit(view, i)) continue;
    strides[i] = fabs((double)plumb_dim_evaluate(view->strides[i], ample_size, NULL));
    for (int at = i, k = i - 1; k >= 0; k--) {
      if (is_unit(view, k)) continue;
      if (strides[order[k]] >= strides[i]) break;
      order[at] = order[k];
      order[k] = i;
      at = k;
      moved = true;
    }
  }
  return moved;
}
