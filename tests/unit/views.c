// The arithmetic of views against enumeration: each claim is checked element by element, at several
// values of the symbols.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "ir/shape/shape.h"
#include "support/symbols.h"

enum { ROUNDS = 3000, POINTS = 24, MOST_CHECKED = 400 };  // The points vary n and m.

// A view's numbers at one point.
typedef struct walk {
  int rank;
  int64_t sizes[PLUMB_RANK_LIMIT], strides[PLUMB_RANK_LIMIT], offset, count;
} walk;

static walk walk_at(const plumb_view *view, int point) {
  walk w = {view->shape.rank, .offset = test_value_at(view->offset, point), .count = 1};
  for (int i = 0; i < w.rank; i++) {
    w.count *= w.sizes[i] = test_value_at(view->shape.dims[i], point);
    w.strides[i] = test_value_at(view->strides[i], point);
  }
  return w;
}

static int64_t address(const walk *w, int64_t element) {
  assert_in_range(element, 0, w->count - 1);
  int64_t at = w->offset;
  for (int i = w->rank - 1; i >= 0 && w->sizes[i]; element /= w->sizes[i--])
    at += element % w->sizes[i] * w->strides[i];
  return at;
}

// Reading `outer` from the result of `inner` must be the same as reading `whole`.
static void assert_composes_to(const plumb_view *outer, const plumb_view *inner,
                               const plumb_view *whole) {
  for (int point = 0; point < POINTS; point++) {
    walk o = walk_at(outer, point), i = walk_at(inner, point), w = walk_at(whole, point);
    assert_int_equal(o.count, w.count);
    for (int64_t at = o.count - 1; at >= 0; at -= 1 + o.count / MOST_CHECKED)
      assert_int_equal(address(&w, at), address(&i, address(&o, at)));
  }
}

static plumb_dim random_size(test_symbols *t) {
  int choice = test_below(t, 9);
  if (choice < 2) return plumb_dim_plus(t->dims[choice], test_below(t, 3) / 2);
  return plumb_dim_constant(&t->symbols, 1 + test_below(t, 6));
}

static plumb_shape random_shape(test_symbols *t) {
  plumb_shape shape = {1 + test_below(t, 4)};
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = random_size(t);
  return shape;
}

static void swap_axes(test_symbols *t, plumb_view *view) {
  int order[PLUMB_RANK_LIMIT], x = test_below(t, view->shape.rank),
                               y = test_below(t, view->shape.rank);
  for (int i = 0; i < view->shape.rank; i++) order[i] = i == x ? y : i == y ? x : i;
  *view = plumb_view_permute(view, order);
}

// Moves a factor from one axis to another, or to a new one.
static plumb_shape regrouped(test_symbols *t, plumb_shape shape) {
  int from = test_below(t, shape.rank), to = test_below(t, shape.rank + 1);
  plumb_dim factor = test_below(t, 2) ? shape.dims[from] : plumb_dim_like(shape.dims[0], 2), rest;
  plumb_dim quotient = plumb_dim_divide(shape.dims[from], factor, &rest);
  if (!plumb_dim_is(rest, 0) || plumb_dim_is(factor, 0)) return shape;
  if (to == shape.rank) shape.dims[shape.rank++] = plumb_dim_like(factor, 1);
  shape.dims[from] = quotient;
  shape.dims[to] = plumb_dim_mul(shape.dims[to], factor);
  return shape;
}

static void add_axis(plumb_view *view, plumb_dim size, plumb_dim stride) {
  view->strides[view->shape.rank] = stride;
  view->shape.dims[view->shape.rank++] = size;
}

static void distort(test_symbols *t, plumb_view *view) {
  int axis = test_below(t, view->shape.rank);
  plumb_dim *size = &view->shape.dims[axis], *stride = &view->strides[axis];
  plumb_dim last = plumb_dim_plus(*size, -1), zero = plumb_dim_like(last, 0);
  switch (test_below(t, 6)) {
    case 0:  // Reverse.
      view->offset = plumb_dim_add(view->offset, plumb_dim_mul(last, *stride));
      *stride = plumb_dim_times(*stride, -1);
      break;
    case 1:  // Every other element.
      *size = plumb_dim_ceil_div(*size, 2);
      *stride = plumb_dim_times(*stride, 2);
      break;
    case 2:  // All but the first.
      view->offset = plumb_dim_add(view->offset, *stride);
      *size = plumb_dim_max(last, zero);
      break;
    case 3:  // Windows of two.
      *size = plumb_dim_max(last, zero);
      add_axis(view, plumb_dim_like(last, 2), *stride);
      break;
    case 4: add_axis(view, random_size(t), zero); break;
    default: swap_axes(t, view);
  }
}

static plumb_view random_view_of(test_symbols *t, plumb_shape shape) {
  for (int n = test_below(t, 3); n; n--) shape = regrouped(t, shape);
  plumb_view view = plumb_view_dense(&t->symbols, &shape);
  for (int n = test_below(t, 4); n; n--) distort(t, &view);
  return view;
}

static void a_composed_view_reads_the_same_elements(void **state) {
  int composed_count = 0;
  for (int round = 0; round < ROUNDS; round++) {
    plumb_view inner = random_view_of(*state, random_shape(*state));
    plumb_view outer = random_view_of(*state, inner.shape), composed;
    if (!plumb_view_compose(&outer, &inner, &composed)) continue;
    composed_count++;
    assert_true(plumb_same_shape(&composed.shape, &outer.shape));
    assert_composes_to(&outer, &inner, &composed);
  }
  assert_in_range(composed_count, ROUNDS / 2, ROUNDS - 1);
}

static void merging_axes_keeps_the_order_of_elements(void **state) {
  test_symbols *t = *state;
  for (int round = 0; round < ROUNDS; round++) {
    plumb_view view = random_view_of(t, random_shape(t)), merged = plumb_view_merged(&view);
    plumb_view each = plumb_view_dense(&t->symbols, &view.shape);
    assert_composes_to(&each, &view, &merged);
  }
}

static void an_inverse_gives_the_source_back(void **state) {
  test_symbols *t = *state;
  int inverted_count = 0;
  for (int round = 0; round < ROUNDS; round++) {
    plumb_shape source = random_shape(t);
    plumb_view view = random_view_of(t, source), inverse;
    swap_axes(t, &view);
    if (!plumb_view_invert(&view, &source, &inverse)) continue;
    inverted_count++;
    plumb_view whole = plumb_view_dense(&t->symbols, &source);
    assert_composes_to(&inverse, &view, &whole);
  }
  assert_in_range(inverted_count, ROUNDS / 5, ROUNDS - 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_composed_view_reads_the_same_elements),
      cmocka_unit_test(merging_axes_keeps_the_order_of_elements),
      cmocka_unit_test(an_inverse_gives_the_source_back),
  };
  return cmocka_run_group_tests(tests, test_open_symbols, test_close_symbols);
}
