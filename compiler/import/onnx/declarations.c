#include "import/onnx/declarations.h"

#include "support/json.h"

static void print_port(plumb_text *json, const plumb_port *port) {
  plumb_print_json_string(json, port->name);
  plumb_print(json, ": [");
  for (int axis = 0; axis < port->rank; axis++) {
    if (axis) plumb_print(json, ", ");
    const char *name = port->dims[axis].name;
    if (name && *name) plumb_print_json_string(json, name);
    else plumb_print(json, "null");
  }
  plumb_print(json, "]");
}

static void print_initializers(plumb_text *json, const onnx_graph *graph) {
  plumb_print(json, ", \"initializers\": [");
  for (size_t i = 0; i < graph->initializers.count; i++) {
    if (i) plumb_print(json, ", ");
    plumb_print_json_string(json, graph->initializers.items[i].name);
  }
  plumb_print(json, "]");
}

void plumb_keep_declarations(plumb_builder *b, onnx_model *model) {
  const onnx_graph *graph = model->entries.items[0];
  plumb_text json = {.arena = b->arena};
  plumb_print(&json, "{\"dimensions\": {");
  size_t inputs = graph->inputs.count;
  for (size_t i = 0; i < inputs + graph->outputs.count; i++) {
    const onnx_port *port =
        i < inputs ? &graph->inputs.items[i] : &graph->outputs.items[i - inputs];
    if (i) plumb_print(&json, ", ");
    print_port(&json, &port->declared);
  }
  plumb_print(&json, "}, \"properties\": [");
  size_t first = model->metadata.count - model->custom_property_count;
  for (size_t i = first; i < model->metadata.count; i++) {
    if (i > first) plumb_print(&json, ", ");
    plumb_print_json_string(&json, model->metadata.items[i].key);
  }
  plumb_print(&json, "]");
  if (b->named_weights) print_initializers(&json, graph);
  plumb_print(&json, "}");
  PLUMB_PUSH(b->arena, model->metadata,
             (plumb_module_property){"plumb.declarations", plumb_string(&json)});
}
