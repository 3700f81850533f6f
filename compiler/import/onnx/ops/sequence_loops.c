// sequence_loops.c: two kinds of Loop that need not carry their sequences. One with few trips,
// known at compile time, is unrolled. In one that only appends an item on each trip, the items are
// stacked, so that no trip copies the earlier ones.
#include <string.h>

#include "import/onnx/ops/loops.h"
#include "import/onnx/ops/sequences.h"

enum { MAX_UNROLLED_TRIPS = 256 };

static const onnx_graph *body_of(const onnx_node *node) {
  return plumb_attr(node, "body", ONNX_GRAPH)->graph;
}

// Returns the loop's trip count, or -1 if that is not known or is too large to unroll.
static int64_t trips_to_unroll(plumb_builder *b, const onnx_node *node) {
  if (!node->in[0].ptr) return -1;
  const plumb_number *trips = plumb_known_numbers(b, plumb_scalar_input(node, 0));
  const plumb_number *runs =
      node->in[1].ptr ? plumb_known_numbers(b, plumb_scalar_input(node, 1)) : trips;
  if (!trips || !runs || trips->integer > MAX_UNROLLED_TRIPS) return -1;
  return runs->integer && trips->integer > 0 ? trips->integer : 0;
}

static void unroll(plumb_builder *b, const onnx_node *node, int64_t trips) {
  size_t carried = node->input_count - FIRST_INPUT;
  onnx_value *values =
      plumb_arena_copy(b->arena, node->operands, node->input_count * sizeof *values);
  onnx_container *stacks = PLUMB_NEW(b->arena, onnx_container, node->output_count);
  values[1].tensor = plumb_integer(b, PLUMB_BOOL, 1);
  for (int64_t trip = 0; trip < trips; trip++) {
    const onnx_value *next = plumb_lower_trip(node, trip, values + 1) + FIRST_OUTPUT;
    memcpy(values + FIRST_INPUT, next, carried * sizeof *next);
    const MlirValue *rows = plumb_tensors_across(b, node->output_count - carried, next + carried);
    for (size_t i = carried; i < node->output_count; i++)
      PLUMB_PUSH(b->arena, stacks[i].items, rows[i - carried]);
  }
  memcpy(node->out, values + FIRST_INPUT, carried * sizeof *values);
  for (size_t i = carried; i < node->output_count; i++)
    node->out[i].tensor = plumb_stack_sequence(b, &stacks[i]);
}

static bool lists(const onnx_names *names, const char *name) {
  for (size_t i = 0; i < names->count; i++)
    if (!strcmp(names->items[i], name)) return true;
  return false;
}

static size_t count_readers(const onnx_graph *graph, const char *name) {
  size_t count = 0;
  for (size_t i = 0; i < graph->outputs.count; i++)
    count += !strcmp(graph->outputs.items[i].declared.name, name);
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const onnx_source_node *each = &graph->nodes.items[i];
    count += lists(&each->inputs, name);
    for (size_t k = 0; k < each->attributes.count; k++) {
      const onnx_graph *inner = each->attributes.items[k].graph;
      count += inner && lists(&inner->captures, name);
    }
  }
  return count;
}

// Takes the node that appends to carried value `index` out of `nodes`, and returns the item's name.
// It returns NULL if the body does anything else with the sequence.
static const char *remove_append(const onnx_graph *body, size_t index, onnx_graph *rewritten) {
  const char *before = body->inputs.items[FIRST_INPUT + index].declared.name;
  const char *after = body->outputs.items[FIRST_OUTPUT + index].declared.name;
  for (size_t i = 0; i < rewritten->nodes.count; i++) {
    onnx_source_node *each = &rewritten->nodes.items[i];
    if (strcmp(each->op, "SequenceInsert") != 0 || each->inputs.count != 2 ||
        !lists(&each->outputs, after) || strcmp(each->inputs.items[0], before) != 0)
      continue;
    if (count_readers(body, before) != 1 || count_readers(body, after) != 1) break;
    const char *item = each->inputs.items[1];
    memmove(each, each + 1, (--rewritten->nodes.count - i) * sizeof *each);
    return item;
  }
  return NULL;
}

// The body with no sequences. The items that it appended to them are its last outputs. It is NULL
// unless the body only appends to each.
static onnx_graph *without_sequences(plumb_builder *b, const onnx_node *node) {
  const onnx_graph *body = body_of(node);
  onnx_graph *rewritten = PLUMB_NEW(b->arena, onnx_graph, 1);
  *rewritten = (onnx_graph){body->name, .initializers = body->initializers};
  for (size_t i = 0; i < body->nodes.count; i++)
    PLUMB_PUSH(b->arena, rewritten->nodes, body->nodes.items[i]);
  for (size_t i = 0; i < body->inputs.count; i++)
    if (!node->operands[i].container)
      PLUMB_PUSH(b->arena, rewritten->inputs, body->inputs.items[i]);
  for (size_t i = 0; i < body->outputs.count; i++)
    if (i + 1 >= node->input_count || !node->operands[i + 1].container)
      PLUMB_PUSH(b->arena, rewritten->outputs, body->outputs.items[i]);
  for (size_t i = FIRST_INPUT; i < node->input_count; i++) {
    if (!node->operands[i].container) continue;
    onnx_port item = {{remove_append(body, i - FIRST_INPUT, rewritten), PLUMB_UNKNOWN}};
    if (!item.declared.name) return NULL;
    PLUMB_PUSH(b->arena, rewritten->outputs, item);
  }
  return rewritten;
}

static bool grow_stacks(plumb_builder *b, const onnx_node *node) {
  onnx_graph *body = without_sequences(b, node);
  if (!body) return false;
  MlirValue *tensors = PLUMB_NEW(b->arena, MlirValue, node->input_count);
  size_t count = 0;
  for (size_t i = 0; i < node->input_count; i++) {
    if (node->operands[i].narrow) return false;
    if (!node->operands[i].container) tensors[count++] = node->in[i];
  }
  onnx_node plain = *node;
  plain.attributes =
      (onnx_attributes){&(onnx_attribute){"body", .kind = ONNX_GRAPH, .graph = body}, 1};
  plain.input_count = count;
  plain.in = tensors;
  plain.operands = PLUMB_NEW(b->arena, onnx_value, count);
  for (size_t i = 0; i < count; i++) plain.operands[i].tensor = tensors[i];
  const onnx_value *results = plumb_run_plain_loop(&plain);
  const onnx_value *stacks = results + node->output_count - (node->input_count - count);
  for (size_t i = 0; i < node->output_count; i++) {
    if (FIRST_INPUT + i >= node->input_count || !node->operands[FIRST_INPUT + i].container) {
      node->out[i] = *results++;
      continue;
    }
    onnx_container grown = {.stack = (stacks++)->tensor};
    *plumb_output_sequence(node, i) =
        plumb_concat_sequences(b, plumb_input_sequence(node, FIRST_INPUT + i), &grown);
  }
  return true;
}

bool plumb_loop_without_sequences(const onnx_node *node, bool counted) {
  int64_t trips = counted ? trips_to_unroll(node->b, node) : -1;
  if (trips < 0) return grow_stacks(node->b, node);
  unroll(node->b, node, trips);
  return true;
}
