// control.c: If, Loop and Scan.
#include <string.h>

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/sequences.h"
#include "ir/shape/versions.h"

// A loop that may stop early preallocates its stacked outputs for up to this many iterations.
enum { MAX_SPARE_TRIPS = 1024 };

static const onnx_graph *graph_of(const onnx_node *node, const char *name) {
  return plumb_attr(node, name, ONNX_GRAPH)->graph;
}

static void check_outputs(const onnx_node *node, const onnx_graph *graph, size_t needed) {
  if (graph->outputs.count != needed)
    plumb_refuse(node->b, "its graph '%s' has %zu outputs, but needs %zu", graph->name,
                 graph->outputs.count, needed);
}

static MlirValue *run_graph(const onnx_node *node, const onnx_graph *graph, size_t count,
                            const MlirValue *arguments) {
  onnx_value *values = PLUMB_NEW(node->b->arena, onnx_value, count);
  for (size_t i = 0; i < count; i++) values[i].tensor = arguments[i];
  return plumb_tensors_across(node->b, graph->outputs.count,
                              plumb_lower_subgraph(node, graph, count, values));
}

static MlirValue give(const onnx_node *node, const MlirValue *results) {
  for (size_t i = 0; i < node->output_count; i++) node->out[i].tensor = results[i];
  return results[0];
}

static MlirValue lower_if(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *taken = graph_of(node, "then_branch"),
                   *otherwise = graph_of(node, "else_branch");
  check_outputs(node, taken, node->output_count);
  check_outputs(node, otherwise, node->output_count);
  plumb_dim condition =
      plumb_bind(b, plumb_scalar_input(node, 0), "condition", (plumb_range){0, 1});
  const char *refusals[] = {plumb_refusal_of_branch(b, 0), plumb_refusal_of_branch(b, 1)};
  if (!plumb_dim_is_static(condition) && (refusals[0] || refusals[1])) {
    plumb_dim other = plumb_dim_of(b, !refusals[0]);
    plumb_check_equal(
        b, condition, other,
        plumb_format(b->arena, "one branch cannot take inputs of these shapes (%s): the condition",
                     refusals[0] ? refusals[0] : refusals[1]));
    condition = other;
  }
  if (plumb_dim_is_static(condition)) {
    const onnx_value *results =
        plumb_lower_subgraph(node, plumb_dim_value(condition) ? taken : otherwise, 0, NULL);
    memcpy(node->out, results, node->output_count * sizeof *results);
    return results[0].tensor;
  }
  plumb_region branch = plumb_if_begin(b, condition);
  plumb_if_else(b, &branch, node->output_count, run_graph(node, taken, 0, NULL));
  plumb_if_end(b, &branch, run_graph(node, otherwise, 0, NULL));
  return give(node, branch.values);
}

// A value that is stacked must have one shape in all iterations. If one of its sizes depends on
// something inside the loop, a check requires the size that the graph declares.
static MlirValue with_fixed_shape(plumb_builder *b, const plumb_region *loop, MlirValue x,
                                  const plumb_port *declared) {
  plumb_shape shape = *plumb_shape_of(b, x);
  for (int axis = 0; axis < shape.rank && shape.rank == declared->rank; axis++) {
    const plumb_atom *latest = shape.dims[axis]->latest;
    if (latest && latest->number >= loop->counter->latest->number &&
        declared->dims[axis].size != PLUMB_UNKNOWN)
      shape.dims[axis] = plumb_dim_of(b, declared->dims[axis].size);
  }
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

// The carried values are the condition, the node's own, and the number of iterations that ran.
static plumb_region run_loop(plumb_builder *b, const onnx_node *node, plumb_dim trips,
                             bool conditional, const MlirValue *initial, size_t stacked) {
  const onnx_graph *body = graph_of(node, "body");
  size_t carried = body->inputs.count - 1;
  plumb_region loop = plumb_loop_begin(b, trips, conditional, carried + 1, initial);
  MlirValue *arguments = PLUMB_NEW(b->arena, MlirValue, carried + 1);
  arguments[0] = plumb_size(b, PLUMB_I64, loop.counter);
  memcpy(arguments + 1, loop.values, carried * sizeof *arguments);
  MlirValue *next = run_graph(node, body, carried + 1, arguments);
  next[0] = plumb_reshape(b, next[0], &(plumb_shape){0});
  for (size_t i = carried + stacked; i > carried; i--)
    next[i] = with_fixed_shape(b, &loop, next[i - 1], &body->outputs.items[i - 1].declared);
  next[carried] = plumb_size(b, PLUMB_I64, plumb_dim_plus(loop.counter, 1));
  plumb_loop_end(b, &loop, stacked, next);
  return loop;
}

static plumb_dim most_trips(plumb_builder *b, const onnx_node *node) {
  if (!node->in[0].ptr) return plumb_dim_of(b, PLUMB_MAX_DIMENSION);
  MlirValue trips = plumb_cast(b, plumb_scalar_input(node, 0), PLUMB_I64);
  return plumb_as_size(b, plumb_clamp(b, trips, 0, (double)PLUMB_MAX_DIMENSION), "trips");
}

static MlirValue lower_loop(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *body = graph_of(node, "body");
  size_t carried = node->input_count > 2 ? node->input_count - 2 : 0;
  if (body->inputs.count != carried + 2 || node->output_count < carried)
    plumb_refuse(b, "it and its body do not agree on the number of carried values");
  check_outputs(node, body, node->output_count + 1);
  size_t stacked = node->output_count - carried;
  for (size_t i = 0; i < carried; i++)
    if (node->operands[i + 2].container)
      return plumb_loop_with_sequences(node, passes_condition_on(body));
  MlirValue *initial = plumb_tensors_across(b, carried + 1, node->operands + 1);
  initial[0] = node->in[1].ptr ? plumb_scalar_input(node, 1) : plumb_integer(b, PLUMB_BOOL, 1);
  initial[carried + 1] = plumb_integer(b, PLUMB_I64, 0);
  plumb_dim trips = most_trips(b, node);
  bool conditional = !passes_condition_on(body);
  if (!conditional)
    trips = plumb_dim_mul(trips, plumb_bind(b, initial[0], "condition", (plumb_range){0, 1}));
  // With no useful bound on the size of its stacks, the loop first runs just to count.
  if (conditional && stacked && plumb_dim_range(trips).high > MAX_SPARE_TRIPS) {
    trips =
        plumb_as_size(b, run_loop(b, node, trips, true, initial, 0).values[carried + 1], "trips");
    conditional = false;
  }
  MlirValue *results = run_loop(b, node, trips, conditional, initial, stacked).values + 1;
  if (conditional && stacked)
    trips = plumb_dim_min(plumb_as_size(b, results[carried], "trips"), trips);
  for (size_t i = carried; i < node->output_count; i++)
    results[i] = plumb_narrow(b, results[i + 1], 0, plumb_dim_of(b, 0), trips);
  return give(node, results);
}

// Whether each of `count` sequences runs backward.
static const int64_t *directions_in(const onnx_node *node, const char *name, size_t count) {
  const int64_t *directions = plumb_attr_ints(node, name, (int)count, 0, 0);
  for (size_t i = 0; i < count; i++)
    if (directions[i] > 1) plumb_refuse(node->b, "attribute '%s' must hold only 0 and 1", name);
  return directions;
}

// Puts each sequence's steps along axis 0, in the order in which they are taken.
static void align_sequences(plumb_builder *b, const onnx_node *node, size_t count, MlirValue *x) {
  const int64_t *axes = plumb_attr_ints(node, "scan_input_axes", (int)count, -PLUMB_RANK_LIMIT, 0);
  const int64_t *backward =
      directions_in(node, node->opset < 9 ? "directions" : "scan_input_directions", count);
  for (size_t i = 0; i < count; i++) {
    x[i] = plumb_move_axis(b, x[i], plumb_wrap_axis(b, axes[i], plumb_rank_of(b, x[i])), 0);
    if (backward[i]) x[i] = plumb_reverse(b, x[i], 0);
    plumb_require_equal(b, plumb_size_of(b, x[i], 0), plumb_size_of(b, x[0], 0),
                        "the length of a sequence");
  }
}

static void place_stacks(plumb_builder *b, const onnx_node *node, size_t count, MlirValue *y) {
  const int64_t *axes = plumb_attr_ints(node, "scan_output_axes", (int)count, -PLUMB_RANK_LIMIT, 0);
  const int64_t *backward = directions_in(node, "scan_output_directions", count);
  for (size_t i = 0; i < count; i++) {
    if (backward[i]) y[i] = plumb_reverse(b, y[i], 0);
    y[i] = plumb_move_axis(b, y[i], 0, plumb_wrap_axis(b, axes[i], plumb_rank_of(b, y[i])));
  }
}

// `inputs` are the initial states and then the sequences; the results, the final ones and the
// stacks.
static MlirValue *scan(plumb_builder *b, const onnx_node *node, size_t count, MlirValue *inputs) {
  const onnx_graph *body = graph_of(node, "body");
  size_t sequences = (size_t)plumb_attr_positive(node, "num_scan_inputs", 0),
         states = count - sequences;
  if (sequences > count || node->output_count < states)
    plumb_refuse(b, "it has too few inputs or outputs");
  check_outputs(node, body, node->output_count);
  size_t stacked = node->output_count - states;
  align_sequences(b, node, sequences, inputs + states);
  plumb_region loop =
      plumb_loop_begin(b, plumb_size_of(b, inputs[states], 0), false, states, inputs);
  for (size_t i = 0; i < count; i++)
    inputs[i] = i < states ? loop.values[i] : plumb_at(b, inputs[i], 0, loop.counter);
  MlirValue *next = run_graph(node, body, count, inputs);
  for (size_t i = states; i < node->output_count; i++)
    next[i] = with_fixed_shape(b, &loop, next[i], &body->outputs.items[i].declared);
  plumb_loop_end(b, &loop, stacked, next);
  if (stacked) place_stacks(b, node, stacked, loop.values + states);
  return loop.values;
}

// In opset 8, the first input gives lengths, and all the others begin with a batch axis.
static MlirValue lower_scan(plumb_builder *b, const onnx_node *node) {
  size_t first = node->opset < 9, count = node->input_count - first;
  if (node->input_count <= first) plumb_refuse(b, "it has nothing to scan");
  if (first && node->in[0].ptr)
    plumb_unsupported(b, "sequences of several lengths are not supported");
  if (!node->in[first].ptr) plumb_refuse(b, "input %zu cannot be left out", first);
  MlirValue *inputs = plumb_tensors_across(b, count, node->operands + first);
  if (!first) return give(node, scan(b, node, count, inputs));
  plumb_dim batch = plumb_size_of(b, inputs[0], 0);
  for (size_t i = 0; i < count; i++)
    plumb_require_equal(b, plumb_size_of(b, inputs[i], 0), batch, "the size of the batch");
  plumb_region loop = plumb_loop_begin(b, batch, false, 0, NULL);
  for (size_t i = 0; i < count; i++) inputs[i] = plumb_at(b, inputs[i], 0, loop.counter);
  plumb_loop_end(b, &loop, node->output_count, scan(b, node, count, inputs));
  return give(node, loop.values);
}

const onnx_op plumb_onnx_control[] = {
    {"If", lower_if, "b", 0, "else_branch! then_branch!", .more_outputs = ONNX_VARIADIC},
    {"Loop", lower_loop, "|ibv*", 0, "body!", .more_outputs = ONNX_VARIADIC},
    {"Scan", lower_scan, "|aa*", 0,
     "body! directions num_scan_inputs! scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .more_outputs = ONNX_VARIADIC},
    {NULL},
};
