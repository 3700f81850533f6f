// transposed_conv.c: with stride s and dilation d, tap t of element i adds to result i * s + t * d.
// So the results j * s + r of one phase r come from the taps with t * d ≡ r (mod s), and are a
// plain convolution of the input with those taps. Phases that have equally many taps at equal
// offsets form a class, and share one convolution. No class is filled up with zero weights, since
// their products with an infinite input would be NaN.
//
// The plain convolutions do multiply the weights by zero padding. Where that could be wrong, or
// where they would have too few outputs to fill a vector, one matmul forms the product of each
// element with each tap instead, and every class adds up its own products (col2im).
#include "import/formulas/transposed_conv.h"

#include <stdlib.h>

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/magnitudes.h"

// A group needs one AVX2 vector of outputs for its classes to be convolutions.
enum { MIN_OUTPUTS = 8 };
// Each class is a launch, so a depthwise convolution with more phases than this joins them too.
enum { MAX_SEPARATE_PHASES = 16 };

// Phase `phase` + p has the taps first_tap + p + k * tap_step, for p < width and k < taps. Tap k of
// its result j reads the element j - delay - k * spacing.
typedef struct phase_class {
  int64_t delay;
  plumb_dim phase, width, first_tap, taps;
} phase_class;

typedef struct axis_plan {
  int64_t stride, tap_step, spacing;
  PLUMB_LIST(phase_class) classes;  // By rising phase. Phases that are in none have no taps.
  plumb_dim reach;                  // How far back the farthest tap reads.
  plumb_dim length;                 // The results in each phase.
  int64_t front, back;  // How many of those are left out at each end, since they would be cropped.
} axis_plan;

typedef struct transposition {
  int rank;
  axis_plan axes[PLUMB_RANK_LIMIT];
  int64_t groups;
  MlirValue x;
  MlirValue weights;   // [taps..., channels / groups, groups, outputs / groups].
  MlirValue products;  // [n, padded spatial..., groups, taps..., outputs / groups], or null.
  const phase_class *chosen[PLUMB_RANK_LIMIT];  // The current class on each axis so far.
} transposition;

// How far back the last tap of the class reads.
static plumb_dim reach_of(plumb_builder *b, const axis_plan *plan, const phase_class *c) {
  plumb_dim steps = plumb_dim_max(plumb_dim_plus(c->taps, -1), plumb_dim_of(b, 0));
  return plumb_dim_plus(plumb_dim_times(steps, plan->spacing), c->delay);
}

static void add_class(plumb_builder *b, axis_plan *plan, phase_class c) {
  if (plumb_dim_is(c.width, 0) || plumb_dim_is(c.taps, 0)) return;
  plumb_count_operation(b);
  plan->reach = plumb_dim_max(plan->reach, reach_of(b, plan, &c));
  PLUMB_PUSH(b->arena, plan->classes, c);
}

static int compare_phases(const void *x, const void *y) {
  int64_t first = plumb_dim_value(((const phase_class *)x)->phase);
  int64_t second = plumb_dim_value(((const phase_class *)y)->phase);
  return (first > second) - (first < second);
}

static axis_plan plan_axis(plumb_builder *b, plumb_dim size, plumb_dim taps, int64_t stride,
                           int64_t dilation, bool joins_phases) {
  plumb_require_at_least(b, taps, 1, "the size of the kernel");
  plumb_dim zero = plumb_dim_of(b, 0), period = plumb_dim_of(b, stride);
  int64_t common = plumb_gcd(stride, dilation);
  axis_plan plan = {
      .stride = stride, .tap_step = stride / common, .spacing = dilation / common, .reach = zero};
  if (dilation == 1 && joins_phases) {
    // The first taps % stride phases have one tap more than the others.
    plumb_dim fewer = plumb_dim_floor_div(taps, period);
    plumb_dim rest = plumb_dim_sub(taps, plumb_dim_times(fewer, stride));
    add_class(
        b, &plan,
        (phase_class){
            .phase = zero, .width = rest, .first_tap = zero, .taps = plumb_dim_plus(fewer, 1)});
    add_class(
        b, &plan,
        (phase_class){
            .phase = rest, .width = plumb_dim_sub(period, rest), .first_tap = rest, .taps = fewer});
  } else {
    for (int64_t tap = 0; tap < plan.tap_step && tap < plumb_dim_range(taps).high; tap++) {
      plumb_dim first = plumb_dim_of(b, tap);
      int64_t position = plumb_dim_value(plumb_dim_times(first, dilation));
      add_class(
          b, &plan,
          (phase_class){.delay = position / stride,
                        .phase = plumb_dim_of(b, position % stride),
                        .width = plumb_dim_of(b, 1),
                        .first_tap = first,
                        .taps = plumb_dim_ceil_div(plumb_dim_sub(taps, first), plan.tap_step)});
    }
    if (plan.classes.count > 1)
      qsort(plan.classes.items, plan.classes.count, sizeof(phase_class), compare_phases);
  }
  plan.length = plumb_dim_add(size, plan.reach);
  return plan;
}

static void copy_view_axis(plumb_builder *b, plumb_view *view, const plumb_view *from, int axis) {
  plumb_add_view_axis(b, view, from->shape.dims[axis], from->strides[axis]);
}

// Appends [groups, phases..., outputs / groups] for the chosen classes, and moves to their first
// taps. The source has its groups on axis `groups`, its taps from axis `taps` on, and outputs last.
static void add_phase_axes(plumb_builder *b, const transposition *t, plumb_view *view,
                           const plumb_view *source, int groups, int taps) {
  copy_view_axis(b, view, source, groups);
  for (int i = 0; i < t->rank; i++) {
    plumb_dim stride = source->strides[taps + i];
    plumb_add_view_axis(b, view, t->chosen[i]->width, stride);
    view->offset = plumb_dim_add(view->offset, plumb_dim_mul(t->chosen[i]->first_tap, stride));
  }
  copy_view_axis(b, view, source, source->shape.rank - 1);
}

// Computes the chosen classes of phases as one plain convolution. Like the col2im form below, it
// returns [n, lengths..., groups, phases..., outputs / groups].
static MlirValue convolve_class(plumb_builder *b, const transposition *t) {
  int rank = t->rank;
  plumb_view all;
  MlirValue source = plumb_split_view(b, t->weights, &all);
  plumb_view view = {.offset = all.offset};
  plumb_window window = {.rank = rank};
  for (int i = 0; i < rank; i++) {
    // A convolution's first tap reads farthest back, so the taps are reversed.
    const phase_class *c = t->chosen[i];
    plumb_dim step = plumb_dim_times(all.strides[i], t->axes[i].tap_step);
    plumb_add_view_axis(b, &view, c->taps, plumb_dim_times(step, -1));
    view.offset = plumb_dim_add(view.offset, plumb_dim_mul(plumb_dim_plus(c->taps, -1), step));
    window.strides[i] = 1;
    window.dilations[i] = t->axes[i].spacing;
    window.low[i] = plumb_dim_plus(reach_of(b, &t->axes[i], c), -t->axes[i].front);
    window.high[i] = plumb_dim_plus(t->axes[i].reach, -c->delay - t->axes[i].back);
  }
  copy_view_axis(b, &view, &all, rank);
  add_phase_axes(b, t, &view, &all, rank + 1, 0);
  MlirValue weights =
      plumb_merge_axes(b, plumb_apply_view(b, source, &view), rank + 1, view.shape.rank);
  MlirValue y = plumb_conv(b, t->x, weights, &window, t->groups);
  return plumb_reshape_axes(b, y, rank + 1, rank + 2, rank + 2, view.shape.dims + rank + 1);
}

static MlirValue add_up_class(plumb_builder *b, const transposition *t) {
  int rank = t->rank;
  plumb_view all;
  MlirValue source = plumb_split_view(b, t->products, &all);
  plumb_view view = {.offset = all.offset};
  copy_view_axis(b, &view, &all, 0);
  for (int i = 0; i < rank; i++) {
    plumb_dim start = plumb_dim_plus(t->axes[i].reach, -t->chosen[i]->delay);
    plumb_add_view_axis(b, &view, t->axes[i].length, all.strides[i + 1]);
    view.offset = plumb_dim_add(view.offset, plumb_dim_mul(start, all.strides[i + 1]));
  }
  for (int i = 0; i < rank; i++) {
    plumb_dim next_tap = plumb_dim_times(all.strides[rank + 2 + i], t->axes[i].tap_step);
    plumb_dim back = plumb_dim_times(all.strides[i + 1], t->axes[i].spacing);
    plumb_add_view_axis(b, &view, t->chosen[i]->taps, plumb_dim_sub(next_tap, back));
  }
  add_phase_axes(b, t, &view, &all, rank + 1, rank + 2);
  return plumb_reduce_away(b, PLUMB_ADD, plumb_apply_view(b, source, &view),
                           plumb_axis_range(rank + 1, 2 * rank + 1));
}

// The chosen classes in the order of the result: [n, (length, phases)..., groups, outputs /
// groups].
static MlirValue interleaved_class(plumb_builder *b, const transposition *t) {
  MlirValue y = t->products.ptr ? add_up_class(b, t) : convolve_class(b, t);
  for (int i = 0; i < t->rank; i++) y = plumb_move_axis(b, y, t->rank + 2 + i, 2 * i + 2);
  return y;
}

// All the phases from `axis` on, of the classes that are chosen before it.
static MlirValue all_phases(plumb_builder *b, transposition *t, int axis) {
  if (axis == t->rank) return interleaved_class(b, t);
  const axis_plan *plan = &t->axes[axis];
  int phases = 2 * axis + 2;
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, plan->classes.count);
  for (size_t i = 0; i < plan->classes.count; i++) {
    const phase_class *c = t->chosen[axis] = &plan->classes.items[i];
    plumb_dim next = i + 1 < plan->classes.count ? c[1].phase : plumb_dim_of(b, plan->stride);
    plumb_dim empty = plumb_dim_sub(next, plumb_dim_add(c->phase, c->width));
    MlirValue part = all_phases(b, t, axis + 1);
    parts[i] = plumb_pad_axis(b, part, phases, plumb_dim_of(b, 0), empty, plumb_like(b, part, 0));
  }
  return plumb_concat(b, plan->classes.count, parts, phases);
}

// A 1x1 convolution, in which each tap has outputs of its own. The products of narrow floats stay
// wide until they have been added up.
static MlirValue products_with_taps(plumb_builder *b, const transposition *t) {
  int rank = t->rank;
  plumb_dim zero = plumb_dim_of(b, 0), reach[PLUMB_RANK_LIMIT];
  plumb_window window = {.rank = rank};
  reach[0] = reach[rank + 1] = zero;
  for (int i = 0; i < rank; i++) {
    window.strides[i] = window.dilations[i] = 1;
    window.low[i] = window.high[i] = zero;
    reach[i + 1] = t->axes[i].reach;
  }
  MlirValue weights = plumb_move_axis(b, plumb_move_axis(b, t->weights, rank, 0), rank + 1, 1);
  const plumb_dim *columns = plumb_shape_of(b, weights)->dims + 1;
  weights = plumb_insert_axes(b, plumb_merge_axes(b, weights, 1, rank + 3), 0, rank);
  MlirValue x = plumb_widen(b, t->x);
  MlirValue y = plumb_conv(b, x, plumb_widen(b, weights), &window, t->groups);
  y = plumb_pad(b, y, reach, reach, plumb_like(b, y, 0));
  return plumb_reshape_axes(b, y, rank + 1, rank + 2, rank + 2, columns);
}

static bool needs_products(plumb_builder *b, const transposition *t, plumb_border border) {
  bool pads = false, is_split = false;
  for (int i = 0; i < t->rank; i++) {
    const axis_plan *plan = &t->axes[i];
    // A class of a kernel whose size is dynamic may turn out to have no taps.
    if (!plumb_dim_is_static(plumb_size_of(b, t->weights, i))) return true;
    pads |= !plumb_dim_is(plan->reach, 0);
    is_split |= plan->classes.count > 1;
  }
  if (pads && border == PLUMB_BORDER_HAS_NO_TERMS && !plumb_is_known_finite(b, t->weights))
    return true;
  return is_split && plumb_dim_estimate(plumb_size_of(b, t->weights, -1)) < MIN_OUTPUTS &&
         plumb_dim_estimate(plumb_size_of(b, t->weights, t->rank)) > 1;
}

// Gives how many whole periods of the stride lie in `cropped` results, if that is known.
static int64_t periods_in(const axis_plan *plan, plumb_dim cropped) {
  bool is_known = plumb_dim_is_static(cropped) && plumb_dim_value(cropped) > 0;
  return is_known ? plumb_dim_value(cropped) / plan->stride : 0;
}

// Leaves out the results that would be cropped, as far as every class has padding to give up.
static void skip_cropped(plumb_builder *b, axis_plan *plan, plumb_dim low, plumb_dim end) {
  plan->front = periods_in(plan, low);
  plan->back = periods_in(plan, plumb_dim_sub(plumb_dim_times(plan->length, plan->stride), end));
  for (size_t i = 0; i < plan->classes.count; i++) {
    const phase_class *c = &plan->classes.items[i];
    int64_t before = plumb_dim_value(reach_of(b, plan, c));
    int64_t after = plumb_dim_value(plan->reach) - c->delay;
    if (plan->front > before) plan->front = before;
    if (plan->back > after) plan->back = after;
  }
}

// A depthwise convolution gains nothing from joining phases, since it has no matmul to widen.
static bool is_depthwise(plumb_builder *b, const transposition *t) {
  return t->groups >= MIN_OUTPUTS && plumb_shape_is_static(plumb_shape_of(b, t->weights)) &&
         plumb_dim_is(plumb_size_of(b, t->weights, t->rank), 1) &&
         plumb_dim_is(plumb_size_of(b, t->weights, -1), 1);
}

MlirValue plumb_transposed_conv(plumb_builder *b, MlirValue x, MlirValue weights,
                                const plumb_window *window, int64_t groups, plumb_border border) {
  int rank = window->rank;
  transposition t = {.rank = rank, .groups = groups, .x = x};
  t.weights =
      plumb_split_axis(b, weights, rank + 1, plumb_dim_of(b, groups), "the output channels");
  int64_t phases = 1;
  for (int i = 0; i < rank && phases <= MAX_SEPARATE_PHASES; i++) phases *= window->strides[i];
  bool joins_phases = !is_depthwise(b, &t) || phases > MAX_SEPARATE_PHASES;
  // The phases are interleaved with the channels last, so each must be computed in that layout.
  if (is_depthwise(b, &t) && plumb_is_float(plumb_type_of(b, x))) t.x = plumb_copy_of(b, x);
  plumb_dim ends[PLUMB_RANK_LIMIT];
  for (int i = 0; i < rank; i++) {
    plumb_dim size = plumb_size_of(b, x, i + 1), taps = plumb_size_of(b, weights, i);
    t.axes[i] = plan_axis(b, size, taps, window->strides[i], window->dilations[i], joins_phases);
    plumb_dim reach = plumb_dim_times(plumb_dim_plus(taps, -1), window->dilations[i]);
    plumb_dim last = plumb_dim_times(plumb_dim_plus(size, -1), window->strides[i]);
    ends[i] = plumb_dim_sub(plumb_dim_plus(plumb_dim_add(last, reach), 1), window->high[i]);
  }
  if (needs_products(b, &t, border)) t.products = products_with_taps(b, &t);
  for (int i = 0; i < rank && !t.products.ptr; i++)
    skip_cropped(b, &t.axes[i], window->low[i], ends[i]);
  MlirValue y = plumb_cast_like(b, all_phases(b, &t, 0), x);
  for (int i = 0; i <= rank; i++) y = plumb_merge_axes(b, y, i + 1, i + 3);
  for (int i = 0; i < rank; i++) {
    int64_t skipped = t.axes[i].front * t.axes[i].stride;
    plumb_dim low = plumb_dim_plus(plumb_dim_times(window->low[i], -1), skipped);
    plumb_dim high = plumb_dim_sub(plumb_dim_plus(ends[i], -skipped), plumb_size_of(b, y, i + 1));
    y = plumb_pad_axis(b, y, i + 1, low, high, plumb_like(b, y, 0));
  }
  // No class could store whole vectors into a result that has its channels first. The copy keeps
  // that layout from them, and costs nothing where a bias or an activation follows.
  bool is_split = false;
  for (int i = 0; i < rank; i++) is_split |= t.axes[i].classes.count > 1;
  return is_split ? plumb_copy_of(b, y) : y;
}
