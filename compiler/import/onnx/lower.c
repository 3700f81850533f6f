#include "import/onnx/lower.h"

#include <string.h>

#include "import/onnx/declarations.h"
#include "import/onnx/forks.h"
#include "import/onnx/ml/labels.h"
#include "import/onnx/ops.h"
#include "import/onnx/weights.h"
#include "import/unsupported.h"
#include "ir/module.h"
#include "ir/shape/versions.h"
#include "ir/tensor/entry.h"

// A first pass over the nodes, which finds all the unsupported ones before any is lowered.
typedef struct survey {
  onnx_lowering *lowering;
  plumb_unsupported_ops unsupported;
  plumb_table seen;  // Functions.
  PLUMB_LIST(onnx_graph *) pending;
} survey;

static void check_opset(plumb_builder *b, const onnx_source_node *node) {
  // ONNX Runtime's domain has only one version, and it runs models that do not import that.
  if (!strncmp(node->op, "com.microsoft.", strlen("com.microsoft."))) return;
  if (node->opset && (node->opset <= ONNX_NEWEST_OPSET || strchr(node->op, '.'))) return;
  b->loc = plumb_source_location(b, node);
  if (!node->opset) plumb_refuse(b, "the model imports no version of its domain");
  plumb_unsupported(b, "opset %d is newer than %d, the newest that Plumb knows", node->opset,
                    ONNX_NEWEST_OPSET);
}

static void add_graphs(survey *s, const onnx_attributes *attributes, bool ordered) {
  for (size_t i = 0; i < attributes->count; i++) {
    onnx_graph *graph = attributes->items[i].graph;
    if (graph && !ordered) plumb_order_graph(s->lowering->b, graph);
    if (graph) PLUMB_PUSH(s->seen.arena, s->pending, graph);
  }
}

static void add_function(survey *s, const onnx_function *function) {
  void **seen = plumb_table_at_pointer(&s->seen, function);
  if (*seen) return;
  *seen = s;
  plumb_order_graph(s->lowering->b, function->body);
  PLUMB_PUSH(s->seen.arena, s->pending, function->body);
  add_graphs(s, &function->defaults, false);
}

static void survey_node(survey *s, const onnx_source_node *node) {
  const onnx_function *function = *plumb_table_at_string(&s->lowering->model->functions, node->op);
  if (function) add_function(s, function);
  else if (*plumb_table_at_string(&s->lowering->ops, node->op)) check_opset(s->lowering->b, node);
  else plumb_count_missing(&s->unsupported, node->op, node->name);
  add_graphs(s, &node->attributes, true);
}

static void order_and_survey(onnx_lowering *l) {
  plumb_arena *arena = l->b->arena;
  survey s = {l, {.by_name.arena = arena}, {.arena = arena}};
  for (size_t i = 0; i < l->model->entries.count; i++) {
    plumb_order_graph(l->b, l->model->entries.items[i]);
    plumb_index_labels(l->b, l->model, l->model->entries.items[i]);
    if (l->b->named_weights) plumb_name_weights(l->b, l->model->entries.items[i]);
    PLUMB_PUSH(arena, s.pending, l->model->entries.items[i]);
  }
  for (size_t i = 0; i < s.pending.count; i++)
    for (size_t k = 0; k < s.pending.items[i]->nodes.count; k++)
      survey_node(&s, &s.pending.items[i]->nodes.items[k]);
  plumb_refuse_missing(l->b, &s.unsupported, l->options->notes);
}

static void fix_inputs(const onnx_lowering *l, const plumb_import_request *request) {
  PLUMB_LIST(plumb_port *) inputs = {0};
  for (size_t i = 0; i < l->model->entries.count; i++) {
    onnx_graph *graph = l->model->entries.items[i];
    for (size_t k = 0; k < graph->inputs.count; k++)
      PLUMB_PUSH(l->b->arena, inputs, &graph->inputs.items[k].declared);
  }
  plumb_fix_inputs(l->b, request, inputs.count, inputs.items);
}

static plumb_type port_type(plumb_builder *b, const char *role, const onnx_port *port) {
  const onnx_element *element = plumb_onnx_element(port->element);
  if (port->container)
    plumb_unsupported(b, "%s '%s' is %s, and only tensors can be passed", role, port->declared.name,
                      port->container);
  if (!element->type || element->bits)
    plumb_unsupported(b, "%s '%s' has elements of type %s, which cannot be passed", role,
                      port->declared.name, element->name);
  return element->type;
}

// The declared shape is not consulted: tools that edit a graph often leave it stale.
static MlirValue declare_result(const onnx_lowering *l, onnx_port port, onnx_value value) {
  plumb_builder *b = l->b;
  const char *name = port.declared.name;
  if (value.container)
    plumb_unsupported(b, "output '%s' is a sequence or an optional, and only tensors can be passed",
                      name);
  plumb_type type = plumb_type_of(b, value.tensor);
  plumb_type declared = port.element || port.container ? port_type(b, "output", &port) : type;
  if (value.narrow || plumb_computed_type(l->options, declared) != type)
    plumb_refuse(b, "output '%s' is declared as %s, but its node gives %s", name,
                 plumb_type_name(declared),
                 value.narrow ? value.narrow->name : plumb_type_name(type));
  return plumb_declare_result(b, l->options, name, value.tensor);
}

typedef struct entry {
  onnx_lowering *lowering;
  const onnx_graph *graph;
} entry;

static void lower_entry(plumb_builder *b, void *user) {
  onnx_lowering *l = ((entry *)user)->lowering;
  const onnx_graph *graph = ((entry *)user)->graph;
  b->loc = mlirLocationUnknownGet(b->context);
  onnx_value *arguments = PLUMB_NEW(b->arena, onnx_value, graph->inputs.count);
  for (size_t i = 0; i < graph->inputs.count; i++) {
    const onnx_port *input = &graph->inputs.items[i];
    arguments[i].tensor =
        plumb_declare_input(b, l->options, &input->declared, port_type(b, "input", input));
  }
  l->last_reads = l->conditions = (plumb_table){.arena = b->arena};
  onnx_paths *paths = plumb_lower_graph((onnx_scope){l, .prefix = ""}, graph, arguments);
  onnx_value *values = plumb_close_paths(b, paths, graph);
  size_t count = graph->outputs.count;
  if (!count) plumb_refuse(b, "the graph has no outputs");
  MlirValue *results = PLUMB_NEW(b->arena, MlirValue, count);
  const char **names = PLUMB_NEW(b->arena, const char *, count);
  for (size_t i = 0; i < count; i++) {
    names[i] = graph->outputs.items[i].declared.name;
    results[i] = declare_result(l, graph->outputs.items[i], values[i]);
  }
  plumb_function_end(b, count, results, names);
}

plumb_imported plumb_lower_onnx(plumb_builder *b, onnx_model *model,
                                const plumb_import_request *request) {
  onnx_lowering l = {b, model, request->options, plumb_onnx_ops(b->arena)};
  b->loc = mlirLocationUnknownGet(b->context);
  if (l.options->flags & PLUMB_COMPILE_KEEP_DECLARATIONS) plumb_keep_declarations(b, model);
  order_and_survey(&l);
  fix_inputs(&l, request);
  plumb_imported imported = {
      plumb_create_module(b),
      {model->metadata.items, model->metadata.count, model->metadata.capacity},
      model->weight_files};
  for (size_t i = 0; i < model->entries.count; i++) {
    const onnx_graph *graph = model->entries.items[i];
    plumb_build_function(b, imported.module, graph->name, lower_entry, &(entry){&l, graph});
  }
  return imported;
}
