// reproducer.c: extracts the subgraph that computes the faulty value, and tests that it still shows
// the fault.
//
// The first attempt starts at the nearest values that were observed, which become the subgraph's
// inputs. Different fusions or static shapes may then hide the fault, so a second attempt starts at
// the model's inputs.
#include <string.h>

#include "diagnose/onnx_writer.h"
#include "diagnose/session.h"
#include "import/format.h"
#include "import/onnx/elements.h"
#include "import/onnx/read/read.h"

typedef struct target {
  const char *name;
  const plumb_tensor *expected;  // NULL for the reference's.
  plumb_table *observed;         // Tensors by name, or NULL.
} target;

typedef struct subgraph {
  onnx_graph graph;
  PLUMB_LIST(plumb_tensor) inputs;
} subgraph;

static target target_of(plumb_session *session) {
  switch (session->diagnosis->verdict) {
    case PLUMB_VERDICT_MATCH: return (target){0};
    case PLUMB_VERDICT_STALE_MODULE:
    case PLUMB_VERDICT_MISCOMPILE:
      if (!session->module.fault.value) return (target){0};
      return (target){session->module.fault.value->name, NULL, &session->module.given};
    case PLUMB_VERDICT_NONDETERMINISTIC:
      return (target){session->varying ? session->varying : session->results[0].name};
    default: break;
  }
  if (!session->golden.fault.value)
    return (target){session->primary->name, &session->primary->expected};
  const char *name = session->golden.fault.value->name;
  return (target){name, session->request.golden(session->request.user, name),
                  &session->golden.given};
}

static onnx_port port_for(plumb_arena *arena, const char *name, const plumb_tensor *tensor) {
  plumb_declared_dim *dims = PLUMB_NEW(arena, plumb_declared_dim, tensor->rank);
  for (uint32_t i = 0; i < tensor->rank; i++) dims[i].size = tensor->shape[i];
  return (onnx_port){{name, (int)tensor->rank, dims}, plumb_onnx_code(tensor->type)};
}

static bool is_replaced(const target *t, const onnx_source_node *node) {
  for (size_t i = 0; i < node->outputs.count; i++) {
    const char *name = node->outputs.items[i];
    if (!t->observed || strcmp(name, t->name) == 0 || !*plumb_table_at_string(t->observed, name))
      return false;
  }
  return true;
}

static void note_reads(plumb_table *read, onnx_names names) {
  for (size_t i = 0; i < names.count; i++) *plumb_table_at_string(read, names.items[i]) = read;
}

static void drop_unread_inputs(plumb_arena *arena, subgraph *c) {
  plumb_table read = {.arena = arena};
  for (size_t i = 0; i < c->graph.nodes.count; i++) {
    const onnx_source_node *node = &c->graph.nodes.items[i];
    note_reads(&read, node->inputs);
    for (size_t k = 0; k < node->attributes.count; k++)
      if (node->attributes.items[k].graph)
        note_reads(&read, node->attributes.items[k].graph->captures);
  }
  size_t kept = 0;
  for (size_t i = 0; i < c->inputs.count; i++) {
    if (!*plumb_table_at_string(&read, c->graph.inputs.items[i].declared.name)) continue;
    c->graph.inputs.items[kept] = c->graph.inputs.items[i];
    c->inputs.items[kept++] = c->inputs.items[i];
  }
  c->graph.inputs.count = c->inputs.count = kept;
}

// The subgraph has no nodes if the target is not an output of a node of the main graph.
static subgraph extract_subgraph(plumb_session *session, const onnx_graph *whole, const target *t) {
  plumb_arena *arena = session->arena;
  subgraph c = {{whole->name}};
  for (size_t i = 0; i < whole->inputs.count; i++) {
    onnx_port port = whole->inputs.items[i];
    if (t->observed) port = port_for(arena, port.declared.name, &session->request.inputs[i]);
    PLUMB_PUSH(arena, c.graph.inputs, port);
    PLUMB_PUSH(arena, c.inputs, session->request.inputs[i]);
  }
  plumb_table made = {.arena = arena};
  for (size_t i = 0; i < whole->nodes.count; i++) {
    const onnx_source_node *node = &whole->nodes.items[i];
    note_reads(&made, node->outputs);
    bool replaced = is_replaced(t, node);
    if (!replaced) PLUMB_PUSH(arena, c.graph.nodes, *node);
    for (size_t k = 0; replaced && k < node->outputs.count; k++) {
      const plumb_tensor *tensor = *plumb_table_at_string(t->observed, node->outputs.items[k]);
      PLUMB_PUSH(arena, c.graph.inputs, port_for(arena, node->outputs.items[k], tensor));
      PLUMB_PUSH(arena, c.inputs, *tensor);
    }
  }
  if (!*plumb_table_at_string(&made, t->name)) return (subgraph){0};
  for (size_t i = 0; i < whole->initializers.count; i++)
    PLUMB_PUSH(arena, c.graph.initializers, whole->initializers.items[i]);
  PLUMB_PUSH(arena, c.graph.outputs, (onnx_port){{t->name, PLUMB_UNKNOWN}});
  plumb_order_graph(session->b, &c.graph);
  drop_unread_inputs(arena, &c);
  return c;
}

static bool keep_bytes(void *text, const void *data, size_t length) {
  plumb_append(text, data, length);
  return true;
}

// Compiles and diagnoses the subgraph. NULL if that fails.
static plumb_diagnosis *diagnose_subgraph(plumb_session *session, const subgraph *c,
                                          const target *t, const plumb_text *file,
                                          plumb_error *error) {
  plumb_source source = {sizeof source, .data = file->data, .length = file->length};
  plumb_compile_options options = session->options;
  options.dim_count = options.input_shape_count = options.typical_dim_count = 0;
  options.state = options.state_type = NULL;
  options.parameter_count = 0;
  options.flags &= ~(uint64_t)PLUMB_COMPILE_STRIP;
  plumb_arena arena = {0};
  plumb_text module = {.arena = &arena};
  const plumb_model_info *info = plumb_model_describe(session->request.model);
  plumb_diagnose_request request = {sizeof request,
                                    .source = &source,
                                    .options = &options,
                                    .inputs = c->inputs.items,
                                    .input_count = c->inputs.count,
                                    .expected = t->expected,
                                    .expected_count = t->expected != NULL,
                                    .matches = session->request.matches,
                                    .user = session->request.user};
  plumb_options opening = {sizeof opening, .device = info->device_id, .threads = info->threads};
  plumb_diagnosis *diagnosis = NULL;
  if (plumb_compile(&source, &options, (plumb_sink){keep_bytes, &module}, error) == PLUMB_OK &&
      plumb_model_open_memory(module.data, module.length, &opening, &request.model, error) ==
          PLUMB_OK)
    (void)plumb_diagnose(&request, &diagnosis, error);
  plumb_model_close(request.model);
  plumb_arena_free(&arena);
  return diagnosis;
}

static const plumb_tensor *kept(plumb_arena *arena, const plumb_tensor *x) {
  plumb_tensor copy = plumb_copy_tensor(arena, x);
  return plumb_arena_copy(arena, &copy, sizeof copy);
}

static plumb_reproducer no_reproducer(plumb_session *session, const char *obstacle) {
  return (plumb_reproducer){plumb_format(session->arena, "There is no reproducer: %s.", obstacle)};
}

static plumb_reproducer reproduce(plumb_session *session, onnx_model *model,
                                  const onnx_graph *whole, const target *t) {
  plumb_arena *arena = session->arena;
  subgraph c = extract_subgraph(session, whole, t);
  if (!c.graph.nodes.count)
    return no_reproducer(session, "no node of the main graph computes the value");
  plumb_text file = {.arena = arena};
  const char *obstacle = plumb_write_onnx(session->b, model, &c.graph, &file);
  if (obstacle) return no_reproducer(session, obstacle);
  plumb_error error;
  plumb_diagnosis *again = diagnose_subgraph(session, &c, t, &file, &error);
  if (!again) return no_reproducer(session, error.message);
  plumb_reproducer r = {.input_count = c.inputs.count};
  r.confirmed = t->expected ? again->verdict != PLUMB_VERDICT_MATCH
                            : again->verdict == session->diagnosis->verdict;
  const plumb_tensor **inputs = PLUMB_NEW(arena, const plumb_tensor *, c.inputs.count);
  for (size_t i = 0; i < c.inputs.count; i++) inputs[i] = kept(arena, &c.inputs.items[i]);
  r.inputs = inputs;
  r.expected = kept(arena, t->expected ? t->expected : again->reference[0]);
  // Other tools want the result's type, which is only now known.
  c.graph.outputs.items[0] = port_for(arena, t->name, again->reference[0]);
  file.length = 0;
  (void)plumb_write_onnx(session->b, model, &c.graph, &file);
  r.model = file.data;
  r.length = file.length;
  r.note = plumb_format(arena, "The reproducer has %zu of %zu nodes, and computes '%s'. %s '%s'.",
                        c.graph.nodes.count, whole->nodes.count, t->name,
                        r.confirmed ? "It shows the fault: its verdict is"
                                    : "Compiled afresh, it does not show the fault: its verdict is",
                        again->verdict_name);
  plumb_diagnosis_close(again);
  return r;
}

static plumb_reproducer find_reproducer(plumb_session *session) {
  plumb_builder *b = session->b;
  target t = target_of(session);
  if (!t.name) return no_reproducer(session, "no value is at fault");
  plumb_model_format format = plumb_detect_format(b, session->source.model);
  if (format != PLUMB_FORMAT_ONNX && format != PLUMB_FORMAT_TORCH_ONNX)
    return no_reproducer(session, "a subgraph can be extracted only from an ONNX model");
  onnx_model *model = format == PLUMB_FORMAT_ONNX ? plumb_read_onnx(b, &session->source)
                                                  : plumb_read_torch_onnx(b, session->source.model);
  const onnx_graph *whole = model->entries.items[0];
  for (size_t i = 1; i < model->entries.count; i++)
    if (strcmp(model->entries.items[i]->name, plumb_get_label(session->function)) == 0)
      whole = model->entries.items[i];
  plumb_reproducer small = reproduce(session, model, whole, &t);
  if (small.confirmed || !t.observed) return small;
  t.observed = NULL;
  plumb_reproducer large = reproduce(session, model, whole, &t);
  return large.confirmed ? large : small;
}

const plumb_reproducer *plumb_make_reproducer(plumb_session *session) {
  plumb_begin_stage(session, "extracting a reproducer");
  plumb_reproducer reproducer = find_reproducer(session);
  return plumb_arena_copy(session->arena, &reproducer, sizeof reproducer);
}
