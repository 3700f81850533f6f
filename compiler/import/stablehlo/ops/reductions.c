// reductions.c: combining elements by a body, along whole axes or in windows.
#include "import/formulas/indexing.h"
#include "import/formulas/pooling.h"
#include "import/stablehlo/body.h"
#include "ir/ops.h"

// The operands of a reduction: `count` inputs, and then an initial value for each.
typedef struct reduction {
  mlir_tensors inputs, initial;
  const hlo_body *body;
  int rank;
} reduction;

static reduction read_reduction(const mlir_node *node, size_t operand_count) {
  plumb_builder *b = node->b;
  size_t count = operand_count / 2;
  reduction r = {plumb_hlo_tensors(node, 0, count)};
  r.initial = plumb_hlo_tensors(node, count, count);
  if (operand_count % 2 || r.initial.count != r.inputs.count)
    plumb_refuse(b, "it needs one initial value for each input");
  plumb_hlo_expect_shapes(b, r.inputs, plumb_shape_of(b, node->in[0]), "an input");
  plumb_hlo_expect_shapes(b, r.initial, &(plumb_shape){0}, "an initial value");
  r.body = plumb_hlo_read_body(node, 0, 2 * r.inputs.count, r.inputs.count);
  r.rank = plumb_rank_of(b, node->in[0]);
  return r;
}

static MlirValue lower_reduce(plumb_builder *b, const mlir_node *node) {
  (void)b;
  reduction r = read_reduction(node, node->input_count);
  plumb_axes axes = plumb_hlo_axes(node, "dimensions", r.rank).set;
  return plumb_hlo_give_tensors(node, r.inputs.count,
                                plumb_hlo_fold(r.body, r.initial.items, r.inputs.items, axes));
}

// A window over every axis. Its padding may be negative.
typedef struct sliding {
  plumb_pooling pooling;
  int64_t spacing[PLUMB_RANK_LIMIT];  // The input's dilation.
  plumb_axes active;                  // Where it is more than each element alone.
} sliding;

// The lists are attributes, or else operands from `first` on.
static sliding read_sliding(const mlir_node *node, size_t first, int rank) {
  plumb_builder *b = node->b;
  const plumb_dim *taps = plumb_hlo_list(node, first, "window_dimensions", rank, 1);
  const plumb_dim *strides = plumb_hlo_list(node, first + 1, "window_strides", rank, 1);
  const plumb_dim *spacing = plumb_hlo_list(node, first + 2, "base_dilations", rank, 1);
  const plumb_dim *dilations = plumb_hlo_list(node, first + 3, "window_dilations", rank, 1);
  const plumb_dim *padding = plumb_hlo_list(node, first + 4, "padding", 2 * rank, 0);
  sliding s = {{{rank}}};
  plumb_window *w = &s.pooling.window;
  for (int i = 0; i < rank; i++) {
    s.pooling.taps[i] = taps[i];
    s.spacing[i] = plumb_hlo_static(b, spacing[i], 1, "a dilation");
    w->strides[i] = plumb_hlo_static(b, strides[i], 1, "a stride");
    w->dilations[i] = plumb_hlo_static(b, dilations[i], 1, "a dilation");
    w->low[i] = *padding++;
    w->high[i] = *padding++;
    if (!plumb_dim_is(taps[i], 1) || s.spacing[i] > 1 || w->strides[i] > 1 ||
        !plumb_dim_is(w->low[i], 0) || !plumb_dim_is(w->high[i], 0))
      s.active |= plumb_axis(i);
  }
  return s;
}

// The axes of the input in the order of its windows. The last one that they leave alone goes last
// of all, after the taps, as the channels of a pooling do.
typedef struct window_order {
  hlo_axes batch, active, channels;
} window_order;

static window_order order_for(const sliding *s) {
  int rank = s->pooling.window.rank;
  plumb_axes passive = plumb_axis_range(0, rank) & ~s->active;
  plumb_axes channels = passive > 1 ? plumb_axis(plumb_last_axis(passive)) : 0;
  return (window_order){plumb_hlo_other_axes(s->active | channels, rank),
                        plumb_hlo_other_axes(~s->active, rank),
                        plumb_hlo_other_axes(~channels, rank)};
}

// [batch..., active..., taps..., channels]
static MlirValue windows_of(plumb_builder *b, MlirValue x, const sliding *s,
                            const window_order *order, MlirValue padding) {
  plumb_window w = s->pooling.window;
  for (int i = 0; i < w.rank; i++) x = plumb_pad_between(b, x, i, s->spacing[i] - 1, padding);
  x = plumb_pad_or_crop(b, x, w.low, w.high, padding);
  x = plumb_hlo_arrange(b, x, 3, (hlo_axes[]){order->batch, order->active, order->channels});
  int first = order->batch.count, count = order->active.count;
  plumb_view view;
  MlirValue source = plumb_split_view(b, plumb_insert_axes(b, x, first + count, count), &view);
  for (int i = 0; i < count; i++) {
    int axis = order->active.items[i], at = first + i, tap = at + count;
    w.low[axis] = w.high[axis] = plumb_dim_of(b, 0);
    view.shape.dims[tap] = s->pooling.taps[axis];
    view.shape.dims[at] =
        plumb_window_count(b, &w, axis, view.shape.dims[at], view.shape.dims[tap]);
    view.strides[tap] = plumb_dim_times(view.strides[at], w.dilations[axis]);
    view.strides[at] = plumb_dim_times(view.strides[at], w.strides[axis]);
  }
  return plumb_apply_view(b, source, &view);
}

static MlirValue *fold_windows(const reduction *r, const sliding *s) {
  plumb_builder *b = r->body->b;
  window_order order = order_for(s);
  MlirValue *x = PLUMB_NEW(b->arena, MlirValue, r->inputs.count);
  for (size_t k = 0; k < r->inputs.count; k++)
    x[k] = windows_of(b, r->inputs.items[k], s, &order, r->initial.items[k]);
  int first_tap = order.batch.count + order.active.count;
  x = plumb_hlo_fold(r->body, r->initial.items, x,
                     plumb_axis_range(first_tap, first_tap + order.active.count));
  hlo_axes axes =
      plumb_hlo_joined_axes(b, 3, (hlo_axes[]){order.batch, order.active, order.channels});
  for (size_t k = 0; k < r->inputs.count; k++) x[k] = plumb_hlo_place_axes(b, x[k], &axes, r->rank);
  return x;
}

// A running sum is written as windows as long as their axis, padded on one side.
static bool is_cumulative(plumb_builder *b, const reduction *r, const sliding *s) {
  if (__builtin_popcount(s->active) != 1 || !plumb_hlo_has_combiners(r->body, false)) return false;
  for (size_t k = 0; k < r->inputs.count; k++)
    if (!plumb_hlo_is_identity(b, plumb_hlo_combiner(r->body, k), r->initial.items[k]))
      return false;
  const plumb_window *w = &s->pooling.window;
  int axis = plumb_last_axis(s->active);
  plumb_dim size = plumb_size_of(b, r->inputs.items[0], axis);
  return s->pooling.taps[axis] == size && s->spacing[axis] == 1 && w->strides[axis] == 1 &&
         w->dilations[axis] == 1 &&
         (plumb_dim_is(w->low[axis], 0) || plumb_dim_is(w->high[axis], 0)) &&
         plumb_dim_add(w->low[axis], w->high[axis]) == plumb_dim_plus(size, -1);
}

static MlirValue *accumulate(const reduction *r, const sliding *s) {
  plumb_builder *b = r->body->b;
  int axis = plumb_last_axis(s->active);
  bool backwards = plumb_dim_is(s->pooling.window.low[axis], 0);
  MlirValue *results = PLUMB_NEW(b->arena, MlirValue, r->inputs.count);
  for (size_t k = 0; k < r->inputs.count; k++) {
    MlirValue x = plumb_cast(b, r->inputs.items[k], r->body->results.items[k]->type);
    if (backwards) x = plumb_reverse(b, x, axis);
    x = plumb_scan_along(b, plumb_hlo_combiner(r->body, k), x, axis);
    results[k] = backwards ? plumb_reverse(b, x, axis) : x;
  }
  return results;
}

static MlirValue *no_windows(const mlir_node *node, const reduction *r) {
  plumb_shape shape = plumb_mlir_result_shape(node, 0);
  MlirValue *results = PLUMB_NEW(node->b->arena, MlirValue, r->inputs.count);
  for (size_t k = 0; k < r->inputs.count; k++)
    results[k] = plumb_full(node->b, r->body->results.items[k]->type, 0, &shape);
  return results;
}

// The variant is the number of lists that are operands.
static MlirValue lower_reduce_window(plumb_builder *b, const mlir_node *node) {
  size_t lists = node->input_count - (size_t)node->op->variant;
  reduction r = read_reduction(node, lists);
  sliding s = read_sliding(node, lists, r.rank);
  const MlirValue *results = plumb_hlo_gives_nothing(node) ? no_windows(node, &r)
                             : is_cumulative(b, &r, &s)    ? accumulate(&r, &s)
                                                           : fold_windows(&r, &s);
  return plumb_hlo_give_tensors(node, r.inputs.count, results);
}

// Combines two elements, each followed by its position, into the selected one. Padding is at -1.
static mlir_tensors keep_selected(plumb_builder *b, const MlirValue *arguments, const void *user) {
  const hlo_body *select = user;
  size_t parts = select->arguments.count / 2;
  const MlirValue *first = arguments, *second = arguments + parts + 1;
  MlirValue keep = *plumb_hlo_combine(select, first, second);
  keep = plumb_express(b, "i, k, keep: k < 0 | i >= 0 & keep",
                       (MlirValue[]){first[parts], second[parts], keep});
  mlir_tensors kept = {0};
  for (size_t i = 0; i <= parts; i++)
    PLUMB_PUSH(b->arena, kept, plumb_select(b, keep, first[i], second[i]));
  return kept;
}

// The row-major position of the element that each window selects.
static MlirValue selected_positions(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  reduction r = {plumb_hlo_tensors(node, 0, 1), plumb_hlo_tensors(node, 0, 0),
                 .rank = plumb_rank_of(b, x)};
  size_t parts = r.inputs.count;
  const hlo_body *select = plumb_hlo_read_body(node, 0, 2 * parts, 1);
  PLUMB_PUSH(b->arena, r.inputs, plumb_element_positions(b, x));
  mlir_tensors both = {0};
  for (size_t i = 0; i <= parts; i++)
    PLUMB_PUSH(b->arena, r.initial, plumb_like(b, r.inputs.items[i], -1));
  for (size_t i = 0; i < 2 * r.inputs.count; i++)
    PLUMB_PUSH(b->arena, both, r.initial.items[i % r.inputs.count]);
  r.body = plumb_hlo_trace_body(b, both, keep_selected, select);
  sliding s = read_sliding(node, node->input_count, r.rank);
  return fold_windows(&r, &s)[parts];
}

static MlirValue lower_select_and_scatter(plumb_builder *b, const mlir_node *node) {
  MlirValue positions = selected_positions(b, node);
  mlir_tensors updates = plumb_hlo_tensors(node, 1, 1), targets = plumb_hlo_tensors(node, 2, 1);
  if (updates.count != targets.count)
    plumb_refuse(b, "its source and initial value differ in type");
  plumb_hlo_expect_shapes(b, updates, plumb_shape_of(b, positions), "the source");
  for (size_t k = 0; k < targets.count; k++)
    targets.items[k] = plumb_broadcast(b, targets.items[k], plumb_shape_of(b, node->in[0]));
  const hlo_body *body = plumb_hlo_read_body(node, 1, 2 * targets.count, targets.count);
  return plumb_hlo_give_tensors(node, targets.count,
                                plumb_hlo_scatter(body, targets.items, positions, updates.items,
                                                  plumb_all_axes(b, positions)));
}

const mlir_op plumb_hlo_reduction_ops[] = {
    {"reduce", lower_reduce, 2, MLIR_COMPLEX | MLIR_MORE},
    {"reduce_window", lower_reduce_window, 2, MLIR_COMPLEX | MLIR_MORE},
    {"custom_call @stablehlo.dynamic_reduce_window", lower_reduce_window, 7,
     MLIR_COMPLEX | MLIR_MORE, 5},
    {"select_and_scatter", lower_select_and_scatter, 3, MLIR_COMPLEX},
    {NULL},
};
