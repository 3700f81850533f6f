// map_loop.c: a SequenceMap over sequences of a dynamic length is the Loop that ONNX defines it as.
// Each trip takes an item of every input sequence, runs the body, and appends its outputs.
#include "import/onnx/containers.h"
#include "import/onnx/ops/loops.h"

// A name for a value of the loop's own. The control character keeps it apart from the model's.
static const char *own_name(const onnx_node *node, const char *role, size_t index) {
  return plumb_format(node->b->arena, "%s\x1f%s%zu", node->source->name, role, index);
}

static void add_node(const onnx_node *map, onnx_graph *graph, const char *op, const char *first,
                     const char *second, const char *output) {
  plumb_arena *arena = map->b->arena;
  onnx_source_node node = {map->source->name, op, ONNX_NEWEST_OPSET};
  PLUMB_PUSH(arena, node.inputs, first);
  if (second) PLUMB_PUSH(arena, node.inputs, second);
  PLUMB_PUSH(arena, node.outputs, output);
  PLUMB_PUSH(arena, graph->nodes, node);
}

static onnx_port port_named(const char *name) { return (onnx_port){{name, PLUMB_UNKNOWN}}; }

// It defines the node's inputs in the node's scope, where the loop's body finds them.
static onnx_graph *loop_body(const onnx_node *node, const onnx_graph *mapped) {
  plumb_arena *arena = node->b->arena;
  onnx_graph *body = PLUMB_NEW(arena, onnx_graph, 1);
  *body = (onnx_graph){mapped->name, .initializers = mapped->initializers};
  const char *counter = own_name(node, "counter", 0), *condition = own_name(node, "condition", 0);
  PLUMB_PUSH(arena, body->inputs, port_named(counter));
  PLUMB_PUSH(arena, body->inputs, port_named(condition));
  PLUMB_PUSH(arena, body->outputs, port_named(condition));
  for (size_t i = 0; i < node->input_count; i++) {
    const char *input = own_name(node, "input", i);
    plumb_define(node->scope, input, node->operands[i]);
    add_node(node, body, node->in[i].ptr ? "Identity" : "SequenceAt", input,
             node->in[i].ptr ? NULL : counter, mapped->inputs.items[i].declared.name);
  }
  for (size_t i = 0; i < mapped->nodes.count; i++)
    PLUMB_PUSH(arena, body->nodes, mapped->nodes.items[i]);
  for (size_t i = 0; i < node->output_count; i++) {
    const char *before = own_name(node, "before", i), *after = own_name(node, "after", i);
    PLUMB_PUSH(arena, body->inputs, port_named(before));
    PLUMB_PUSH(arena, body->outputs, port_named(after));
    add_node(node, body, "SequenceInsert", before, mapped->outputs.items[i].declared.name, after);
  }
  return body;
}

MlirValue plumb_map_in_loop(const onnx_node *node, plumb_dim length) {
  plumb_builder *b = node->b;
  const onnx_graph *mapped = plumb_attr(node, "body", ONNX_GRAPH)->graph;
  if (mapped->inputs.count != node->input_count)
    plumb_refuse(b, "it and its body do not agree on the number of inputs");
  onnx_node loop = *node;
  loop.attributes = (onnx_attributes){
      &(onnx_attribute){"body", .kind = ONNX_GRAPH, .graph = loop_body(node, mapped)}, 1};
  loop.input_count = FIRST_INPUT + node->output_count;
  loop.in = PLUMB_NEW(b->arena, MlirValue, loop.input_count);
  loop.operands = PLUMB_NEW(b->arena, onnx_value, loop.input_count);
  loop.operands[0].tensor = loop.in[0] = plumb_size(b, PLUMB_I64, length);
  for (size_t i = FIRST_INPUT; i < loop.input_count; i++)
    loop.operands[i] = plumb_container_value(b, (onnx_container){0});
  return plumb_lower_loop(b, &loop);
}
