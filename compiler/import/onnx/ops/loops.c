// loops.c: Loop. The IR's loop carries tensors of fixed ranks, so each value must have one layout
// on all trips (see containers.h). An attempt first assumes the layouts that the loop starts with.
// If the body gives another, import starts again with one of two remedies:
//
// - A list whose length changes is carried as a stack, which is ragged where its items differ.
// - For any other change, as when a sum starts as a scalar, a trip is peeled off:
//     if (trips > 0) { the body; the loop from trip 1 } else { the initial values }
//   That is a fork, so the later nodes see either rank.
//
// A fork in the body that is still open at its end is *unswitched*, if the inputs' shapes decide
// it: the loop is lowered on each side of a fork around it.
#include "import/onnx/ops/loops.h"

#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/onnx/containers.h"
#include "ir/shape/inputs.h"

// A loop that may stop early preallocates its stacked outputs for up to MAX_SPARE_TRIPS iterations.
enum { MAX_SPARE_TRIPS = 1024, MAX_PEELED_TRIPS = 4 };

// How a sequence is carried. Sizes are in the axes' own symbols, so that they outlive an attempt.
typedef struct stack_form {
  bool is_stack;
  plumb_axes ragged;
  plumb_type type;   // This and the shape are for a loop that starts with no items.
  plumb_shape item;  // A size is NULL if the inputs' shapes do not give it.
} stack_form;

// What earlier attempts have learnt about a loop.
typedef struct loop_facts {
  bool carries_sequences;  // sequence_loops.c cannot do without them.
  plumb_dim unswitched;    // A condition in the axes' own symbols, or NULL.
  int peeled;
  stack_form *forms;  // For each output of the body.
  uint64_t revision;  // Counts the changes, since what was learnt inside the body ends with each.
} loop_facts;

// A loop from one of its trips on.
typedef struct loop_state {
  loop_facts *facts;
  bool is_plain;    // It stands in for a loop with sequences.
  plumb_dim trips;  // The most that it makes, from the start.
  int first;
  size_t carried, stacked;  // The condition is carried value 0.
  onnx_value *values;
  onnx_container *rows;  // For each stacked output, a list of what the peeled trips gave.
  int outer_symbols;
  const onnx_value *first_outputs;  // Of the body, on trip 0.
} loop_state;

static const onnx_graph *body_of(const onnx_node *node) {
  return plumb_attr(node, "body", ONNX_GRAPH)->graph;
}

static loop_facts *facts_of(const onnx_node *node) {
  plumb_locate_region(node);
  return PLUMB_RECORD_FOR(&node->b->inference.region_facts, loop_facts, node->b->loc.ptr);
}

static _Noreturn void import_again(plumb_builder *b, loop_facts *facts) {
  if (!b->inference.restart)
    plumb_unsupported(b,
                      "too many loops and branches change ranks or sequences; fix the inputs' "
                      "sizes with --input-shape or --dim");
  facts->carries_sequences = true;
  facts->revision++;
  longjmp(*b->inference.restart, 1);
}

static bool is_found_inside(const plumb_region *loop, plumb_dim size) {
  return size->latest && size->latest->number >= loop->counter->latest->number;
}

MlirValue plumb_with_fixed_shape(plumb_builder *b, const plumb_region *loop, MlirValue x,
                                 const plumb_port *declared) {
  plumb_shape shape = *plumb_shape_of(b, x);
  for (int axis = 0; axis < shape.rank && shape.rank == declared->rank; axis++)
    if (is_found_inside(loop, shape.dims[axis]) && declared->dims[axis].size != PLUMB_UNKNOWN)
      shape.dims[axis] = plumb_dim_of(b, declared->dims[axis].size);
  return plumb_expect_shape(b, x, &shape, "a value to be stacked");
}

// Whether the body's condition is the one that it was given, as exporters write a counted loop.
static bool passes_condition_on(const onnx_graph *body) {
  const char *name = body->outputs.items[0].declared.name;
  for (size_t i = body->nodes.count; i--;) {
    const onnx_source_node *each = &body->nodes.items[i];
    if (!strcmp(each->op, "Identity") && each->inputs.count == 1 &&
        !strcmp(each->outputs.items[0], name))
      name = each->inputs.items[0];
  }
  return !strcmp(name, body->inputs.items[1].declared.name);
}

// The counter and the condition are vectors of one element if the body declares them so, as in ONNX
// Runtime.
static onnx_value *arguments_of(const onnx_node *node, plumb_dim counter,
                                const onnx_value *carried) {
  plumb_builder *b = node->b;
  const onnx_graph *body = body_of(node);
  onnx_value *arguments = PLUMB_NEW(b->arena, onnx_value, body->inputs.count);
  arguments[0].tensor = plumb_size(b, PLUMB_I64, counter);
  memcpy(arguments + 1, carried, (body->inputs.count - 1) * sizeof *carried);
  for (size_t i = 0; i < FIRST_INPUT; i++)
    if (body->inputs.items[i].declared.rank == 1)
      arguments[i].tensor = plumb_flatten(b, arguments[i].tensor);
  return arguments;
}

// The condition of an open fork that is the same on every trip, or NULL.
static plumb_dim invariant_condition(plumb_builder *b, const onnx_paths *paths) {
  if (!paths->sides[0]) return NULL;
  plumb_dim condition = plumb_in_axis_symbols(b, paths->condition);
  for (int side = 0; side < 2 && !condition; side++)
    condition = invariant_condition(b, paths->sides[side]);
  return condition;
}

// The body's outputs, with a scalar condition. It may unswitch the loop whose `facts` these are.
static onnx_value *end_trip(const onnx_node *node, onnx_paths *paths, loop_facts *facts) {
  plumb_builder *b = node->b;
  MlirLocation caller = b->loc;
  plumb_join_paths(b, paths, body_of(node)->outputs.count, ONNX_JOIN_STACKING);
  b->loc = caller;
  facts->unswitched = invariant_condition(b, paths);
  if (facts->unswitched) import_again(b, facts);
  onnx_value *outputs = plumb_close_paths(b, paths, body_of(node));
  if (!outputs->tensor.ptr || plumb_type_of(b, outputs->tensor) != PLUMB_BOOL)
    plumb_refuse(b, "the first output of its body must be a boolean");
  outputs->tensor = plumb_reshape(b, outputs->tensor, &(plumb_shape){0});
  return outputs;
}

static onnx_value *lower_trip(const onnx_node *node, int64_t trip, const onnx_value *carried,
                              loop_facts *facts) {
  const onnx_value *arguments = arguments_of(node, plumb_dim_of(node->b, trip), carried);
  return end_trip(node, plumb_lower_repetition(node, body_of(node), (size_t)trip, arguments),
                  facts);
}

onnx_value *plumb_lower_trip(const onnx_node *node, int64_t trip, const onnx_value *carried) {
  return lower_trip(node, trip, carried, facts_of(node));
}

// ---- Layouts ----

static onnx_value in_form(plumb_builder *b, onnx_value value, const stack_form *form) {
  if (!form->is_stack || !plumb_is_sequence(value)) return value;
  onnx_container sequence = *value.container;
  if (plumb_is_empty_list(&sequence)) {
    plumb_shape item = form->item;
    for (int axis = 0; axis < item.rank; axis++)
      if (item.dims[axis]) item.dims[axis] = plumb_in_attempt(b, item.dims[axis]);
    sequence = plumb_empty_stack(b, form->type, &item);
  }
  return plumb_container_value(b, plumb_as_stack(b, &sequence, form->ragged));
}

// Widens the form so that it holds both sequences. False if no stack can.
static bool widen_form(plumb_builder *b, stack_form *form, const onnx_container *before,
                       const onnx_container *after) {
  if (plumb_is_empty_list(after)) after = before;
  if (plumb_is_empty_list(before)) before = after;
  int rank = plumb_item_rank(b, after);
  if (rank < 0 || rank != plumb_item_rank(b, before)) return false;
  onnx_container stack = plumb_as_stack(b, after, form->ragged);
  stack.ragged |= plumb_as_stack(b, before, 0).ragged;
  plumb_shape item = plumb_item_shape(b, &stack, b->symbols.count);
  for (int axis = 0; axis < rank; axis++)
    if (item.dims[axis]) item.dims[axis] = plumb_lasting_size(b, item.dims[axis]);
  if (form->is_stack && stack.ragged == form->ragged) return false;
  *form = (stack_form){true, stack.ragged, plumb_type_of(b, stack.stack), item};
  return true;
}

static _Noreturn void peel_trip(plumb_builder *b, const loop_state *s, size_t index) {
  if (s->facts->peeled == MAX_PEELED_TRIPS)
    plumb_unsupported(b,
                      "carried value %zu still changes its rank after %d trips; give it one rank, "
                      "as by flattening it",
                      index - 1, MAX_PEELED_TRIPS);
  s->facts->peeled++;
  s->facts->forms = NULL;
  import_again(b, s->facts);
}

// Puts the body's outputs in the layouts of its inputs, or imports again with others.
static void match_layouts(plumb_builder *b, const loop_state *s, const onnx_value *before,
                          onnx_value *after) {
  bool has_widened = false;
  for (size_t i = 1; i < s->carried; i++) {
    if (before[i].tensor.ptr && after[i].tensor.ptr &&
        plumb_element_of(b, before[i]) != plumb_element_of(b, after[i]))
      plumb_refuse(b, "carried value %zu changes its type in the loop", i - 1);
    stack_form *form = &s->facts->forms[i];
    after[i] = in_form(b, after[i], form);
    if (plumb_have_same_layout(b, before[i], after[i])) continue;
    if (!plumb_is_sequence(before[i]) || !plumb_is_sequence(after[i]) ||
        !widen_form(b, form, before[i].container, after[i].container))
      peel_trip(b, s, i);
    has_widened = true;
  }
  if (has_widened) import_again(b, s->facts);
}

// ---- The loop proper ----

static onnx_value *values_from(plumb_builder *b, const loop_state *s, const onnx_value *like,
                               const MlirValue **next) {
  onnx_value *values = PLUMB_NEW(b->arena, onnx_value, s->carried + s->stacked);
  for (size_t i = 0; i < s->carried; i++) values[i] = plumb_value_from(b, like[i], next);
  return values;
}

// Returns the carried values and then `stacked` stacks. *made is the number of trips that ran.
static onnx_value *run_loop(const onnx_node *node, const loop_state *s, plumb_dim trips,
                            bool conditional, size_t stacked, MlirValue *made) {
  plumb_builder *b = node->b;
  const onnx_graph *body = body_of(node);
  onnx_value *initial = PLUMB_NEW(b->arena, onnx_value, s->carried);
  onnx_tensors start = {0}, next = {0};
  for (size_t i = 0; i < s->carried; i++) {
    initial[i] = in_form(b, s->values[i], &s->facts->forms[i]);
    plumb_add_tensors_of(b, &start, initial[i]);
  }
  MlirValue count = plumb_integer(b, PLUMB_I64, 0);
  PLUMB_PUSH(b->arena, start, count);
  plumb_region loop = plumb_loop_begin(b, trips, conditional, start.count, start.items);
  const MlirValue *tensors = loop.values;
  const onnx_value *before = values_from(b, s, initial, &tensors);
  const onnx_value *arguments = arguments_of(node, plumb_dim_plus(loop.counter, s->first), before);
  onnx_value *after =
      end_trip(node, plumb_lower_subgraph(node, body, s->carried + 1, arguments), s->facts);
  match_layouts(b, s, before, after);
  for (size_t i = 0; i < s->carried; i++) plumb_add_tensors_of(b, &next, after[i]);
  count = plumb_size(b, PLUMB_I64, plumb_dim_plus(loop.counter, 1));
  PLUMB_PUSH(b->arena, next, count);
  const MlirValue *rows = plumb_tensors_across(b, stacked, after + s->carried);
  for (size_t i = 0; i < stacked; i++) {
    MlirValue row =
        plumb_with_fixed_shape(b, &loop, rows[i], &body->outputs.items[s->carried + i].declared);
    for (int axis = 0; s->is_plain && axis < plumb_rank_of(b, row); axis++)
      if (is_found_inside(&loop, plumb_size_of(b, row, axis))) import_again(b, s->facts);
    PLUMB_PUSH(b->arena, next, row);
  }
  plumb_loop_end(b, &loop, stacked, next.items);
  tensors = loop.values;
  onnx_value *results = values_from(b, s, initial, &tensors);
  *made = *tensors++;
  for (size_t i = 0; i < stacked; i++) results[s->carried + i].tensor = tensors[i];
  return results;
}

// The node's outputs, from a loop over all the trips that were not peeled off.
static onnx_value *run_remaining_trips(const onnx_node *outer, const loop_state *s) {
  plumb_builder *b = outer->b;
  onnx_node node = plumb_node_within(outer, s->facts->revision);
  if (!s->facts->forms) s->facts->forms = PLUMB_NEW(b->arena, stack_form, s->carried + s->stacked);
  plumb_dim trips = s->trips;
  if (s->first) trips = plumb_dim_max(plumb_dim_plus(trips, -s->first), plumb_dim_of(b, 0));
  bool conditional = !passes_condition_on(body_of(outer));
  if (!conditional)
    trips =
        plumb_dim_mul(trips, plumb_bind(b, s->values->tensor, "condition", (plumb_range){0, 1}));
  MlirValue made;
  // With no useful bound on the size of its stacks, the loop first runs just to count.
  if (conditional && s->stacked && plumb_dim_range(trips).high > MAX_SPARE_TRIPS) {
    (void)run_loop(&node, s, trips, true, 0, &made);
    trips = plumb_as_size(b, made, "trips");
    conditional = false;
  }
  onnx_value *results = run_loop(&node, s, trips, conditional, s->stacked, &made);
  if (conditional && s->stacked) trips = plumb_dim_min(plumb_as_size(b, made, "trips"), trips);
  for (size_t i = 0; i < s->stacked; i++) {
    MlirValue *stack = &results[s->carried + i].tensor;
    *stack = plumb_narrow(b, *stack, 0, plumb_dim_of(b, 0), trips);
    if (!s->first) continue;
    MlirValue peeled = plumb_stack_sequence(b, &s->rows[i]);
    if (plumb_rank_of(b, peeled) != plumb_rank_of(b, *stack))
      plumb_refuse(b, "stacked output %zu changes its rank in the loop", i);
    *stack = plumb_concat(b, 2, (MlirValue[]){peeled, *stack}, 0);
  }
  return results + FIRST_OUTPUT;
}

// ---- Peeled trips ----

// The node's outputs, if the loop ends before trip s->first.
static onnx_value *end_early(plumb_builder *b, const loop_state *s) {
  onnx_value *results = PLUMB_NEW(b->arena, onnx_value, s->carried + s->stacked);
  memcpy(results, s->values, s->carried * sizeof *results);
  for (size_t i = s->carried; i < s->carried + s->stacked; i++) {
    onnx_container rows = s->rows[i - s->carried];
    if (!s->first && s->first_outputs) {
      MlirValue row = s->first_outputs[i].tensor;
      rows.stack = plumb_insert_axes(b, row, 0, 1);
      plumb_shape item = plumb_item_shape(b, &rows, s->outer_symbols);
      rows = (onnx_container){.stack = plumb_empty_stack(b, plumb_type_of(b, row), &item).stack};
    }
    results[i].tensor = plumb_stack_sequence(b, &rows);
  }
  return results + FIRST_OUTPUT;
}

static onnx_paths *run_from(const onnx_node *node, loop_state s);

static onnx_paths *lower_peeled_trip(const onnx_node *node, int side, void *state) {
  plumb_builder *b = node->b;
  loop_state *s = state, next = *s;
  if (side) return plumb_one_path(b, end_early(b, s));
  s->first_outputs = next.values = lower_trip(node, next.first++, s->values, s->facts);
  const MlirValue *rows = plumb_tensors_across(b, s->stacked, next.values + s->carried);
  next.rows = PLUMB_NEW(b->arena, onnx_container, s->stacked);
  for (size_t i = 0; i < s->stacked; i++)
    for (int trip = 0; trip < next.first; trip++)
      PLUMB_PUSH(b->arena, next.rows[i].items,
                 trip < s->first ? s->rows[i].items.items[trip] : rows[i]);
  return run_from(node, next);
}

static onnx_paths *run_from(const onnx_node *node, loop_state s) {
  plumb_builder *b = node->b;
  // Only the body can tell the shapes of stacked outputs.
  if ((s.first || !s.stacked) && plumb_dim_at_most(s.trips, plumb_dim_of(b, s.first)))
    return plumb_one_path(b, end_early(b, &s));
  if (s.first == s.facts->peeled) return plumb_one_path(b, run_remaining_trips(node, &s));
  plumb_dim goes_on = plumb_bind(b, s.values->tensor, "condition", (plumb_range){0, 1});
  plumb_dim runs = plumb_dim_mul(goes_on, plumb_dim_less(plumb_dim_of(b, s.first), s.trips));
  s.outer_symbols = b->symbols.count;
  return plumb_fork(node, &(onnx_fork){ONNX_FORK_TRIP, runs, lower_peeled_trip, &s});
}

static plumb_dim most_trips(plumb_builder *b, const onnx_node *node) {
  if (!node->in[0].ptr) return plumb_dim_of(b, PLUMB_MAX_DIMENSION);
  MlirValue trips = plumb_cast(b, plumb_scalar_input(node, 0), PLUMB_I64);
  return plumb_as_size(b, plumb_clamp(b, trips, 0, (double)PLUMB_MAX_DIMENSION), "trips");
}

static loop_state initial_state(const onnx_node *node) {
  plumb_builder *b = node->b;
  loop_state s = {facts_of(node), .carried = body_of(node)->inputs.count - 1};
  s.stacked = node->output_count + FIRST_OUTPUT - s.carried;
  s.values = plumb_arena_copy(b->arena, node->operands + 1, s.carried * sizeof *s.values);
  s.values->tensor =
      node->in[1].ptr ? plumb_scalar_input(node, 1) : plumb_integer(b, PLUMB_BOOL, 1);
  s.rows = PLUMB_NEW(b->arena, onnx_container, s.stacked);
  s.trips = most_trips(b, node);
  return s;
}

onnx_value *plumb_run_plain_loop(const onnx_node *node) {
  loop_state s = initial_state(node);
  s.is_plain = true;
  return run_remaining_trips(node, &s);
}

static onnx_paths *lower_unswitched(const onnx_node *node, int side, void *unused) {
  (void)side, (void)unused;
  return plumb_lower_node(node->scope, node->source);
}

// The fork gets a scope of its own, since what is known of its sides is kept by their location.
static onnx_paths *unswitch(const onnx_node *node, plumb_dim condition) {
  onnx_node within = plumb_node_within(node, UINT64_MAX);
  return plumb_fork(
      &within, &(onnx_fork){ONNX_FORK_IF, plumb_in_attempt(node->b, condition), lower_unswitched});
}

MlirValue plumb_lower_loop(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *body = body_of(node);
  size_t carried = node->input_count > FIRST_INPUT ? node->input_count - FIRST_INPUT : 0;
  if (body->inputs.count != carried + FIRST_INPUT || node->output_count < carried)
    plumb_refuse(b, "it and its body do not agree on the number of carried values");
  plumb_check_outputs(node, body, node->output_count + FIRST_OUTPUT);
  if (facts_of(node)->unswitched)
    return plumb_give_paths(node, unswitch(node, facts_of(node)->unswitched));
  bool has_containers = false;
  for (size_t i = FIRST_INPUT; i < node->input_count; i++)
    has_containers |= node->operands[i].container != NULL;
  if (has_containers && !facts_of(node)->carries_sequences &&
      plumb_loop_without_sequences(node, passes_condition_on(body)))
    return node->out[0].tensor;
  return plumb_give_paths(node, run_from(node, initial_state(node)));
}
