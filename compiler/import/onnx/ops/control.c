// control.c: If and Scan. Loop is in loops.c.
#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/onnx/ops/loops.h"
#include "ir/ops.h"

static const onnx_graph *graph_of(const onnx_node *node, const char *name) {
  return plumb_attr(node, name, ONNX_GRAPH)->graph;
}

void plumb_check_outputs(const onnx_node *node, const onnx_graph *graph, size_t needed) {
  if (graph->outputs.count != needed)
    plumb_refuse(node->b, "its graph '%s' has %zu outputs, but needs %zu", graph->name,
                 graph->outputs.count, needed);
}

static MlirValue *run_graph(const onnx_node *node, const onnx_graph *graph, size_t count,
                            const MlirValue *arguments) {
  onnx_value *values = PLUMB_NEW(node->b->arena, onnx_value, count);
  for (size_t i = 0; i < count; i++) values[i].tensor = arguments[i];
  onnx_paths *paths = plumb_lower_subgraph(node, graph, count, values);
  return plumb_tensors_across(node->b, graph->outputs.count,
                              plumb_close_paths(node->b, paths, graph));
}

static MlirValue give(const onnx_node *node, const MlirValue *results) {
  for (size_t i = 0; i < node->output_count; i++) node->out[i].tensor = results[i];
  return results[0];
}

static plumb_dim *condition_in(const onnx_node *node, MlirBlock block) {
  const void *key[] = {block.ptr, node->in[0].ptr};
  return (plumb_dim *)plumb_table_record(&node->scope->lowering->conditions, (const void *)key,
                                         sizeof key, sizeof(plumb_dim));
}

// Ifs that read one tensor share its symbol, so that a fork on the first decides the others.
static plumb_dim condition_of(plumb_builder *b, const onnx_node *node) {
  for (MlirBlock block = b->block; block.ptr; block = plumb_parent_block(block))
    if (*condition_in(node, block)) return *condition_in(node, block);
  plumb_dim condition =
      plumb_bind(b, plumb_scalar_input(node, 0), "condition", (plumb_range){0, 1});
  return *condition_in(node, b->block) = condition;
}

static onnx_paths *lower_side(const onnx_node *node, int side, void *graphs) {
  return plumb_lower_subgraph(node, ((const onnx_graph **)graphs)[side], 0, NULL);
}

static MlirValue lower_if(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *graphs[] = {graph_of(node, "then_branch"), graph_of(node, "else_branch")};
  for (int side = 0; side < 2; side++) plumb_check_outputs(node, graphs[side], node->output_count);
  onnx_fork fork = {ONNX_FORK_IF, condition_of(b, node), lower_side, (void *)graphs};
  return plumb_give_paths(node, plumb_fork(node, &fork));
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
  plumb_check_outputs(node, body, node->output_count);
  size_t stacked = node->output_count - states;
  align_sequences(b, node, sequences, inputs + states);
  plumb_region loop =
      plumb_loop_begin(b, plumb_size_of(b, inputs[states], 0), false, states, inputs);
  for (size_t i = 0; i < count; i++)
    inputs[i] = i < states ? loop.values[i] : plumb_at(b, inputs[i], 0, loop.counter);
  MlirValue *next = run_graph(node, body, count, inputs);
  for (size_t i = states; i < node->output_count; i++)
    next[i] = plumb_with_fixed_shape(b, &loop, next[i], &body->outputs.items[i].declared);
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
    {"Loop", plumb_lower_loop, "|ibv*", 0, "body!", .more_outputs = ONNX_VARIADIC},
    {"Scan", lower_scan, "|aa*", 0,
     "body! directions num_scan_inputs! scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions",
     .more_outputs = ONNX_VARIADIC},
    {NULL},
};
