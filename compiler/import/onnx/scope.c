#include "import/onnx/scope.h"

#include <string.h>

#include "import/onnx/forks.h"
#include "import/onnx/ops.h"
#include "ir/ops.h"
#include "ir/shape/versions.h"

// A node's lists of inputs and outputs end in this many null entries, so that a lowering can read
// an optional one without a test. No operator has more optional inputs, or more outputs.
enum { SPARE_ENTRIES = 24 };

plumb_type plumb_holding_type(const onnx_scope *scope, const onnx_element *element) {
  if (!element->type)
    plumb_unsupported(scope->lowering->b, "tensors of type %s are not supported", element->name);
  return plumb_computed_type(scope->lowering->options, element->type);
}

onnx_value plumb_tensor_value(const onnx_scope *scope, const onnx_tensor *tensor) {
  plumb_builder *b = scope->lowering->b;
  const onnx_element *element = plumb_onnx_element(tensor->element);
  plumb_type type = plumb_holding_type(scope, element);
  MlirValue x = plumb_literal_value(b, &tensor->literal);
  // A parameter file holds an int4 in a byte. Keeping only its four bits proves that it has no
  // more.
  if (element->bits && !element->narrow_float && plumb_maker_of(b, x) == PLUMB_OP_PARAMETER &&
      !plumb_is_float(element->type))
    x = plumb_cast_to_narrow(b, x, element, false);
  return (onnx_value){plumb_cast(b, x, type), element->bits ? element : NULL};
}

void plumb_define(onnx_scope *scope, const char *name, onnx_value value) {
  *plumb_table_at_string(&scope->values, name) =
      plumb_arena_copy(scope->values.arena, &value, sizeof value);
}

static void define_and_name(onnx_scope *scope, const char *name, onnx_value value) {
  plumb_builder *b = scope->lowering->b;
  plumb_define(scope, name, value);
  if (value.tensor.ptr)
    plumb_name_value(b, value.tensor, plumb_format(b->arena, "%s%s", scope->prefix, name));
}

void plumb_name_inner_value(const onnx_node *node, const char *role, MlirValue x) {
  plumb_builder *b = node->b;
  plumb_name_value(
      b, x, plumb_format(b->arena, "%s%s/%s", node->scope->prefix, node->source->name, role));
}

static onnx_value look_up(onnx_scope *scope, const char *role, const char *name) {
  plumb_builder *b = scope->lowering->b;
  for (onnx_scope *each = scope; each; each = each->outer) {
    const onnx_value *defined = *plumb_table_at_string(&each->values, name);
    if (!defined) continue;
    onnx_value value = *defined;
    if (each != scope && value.tensor.ptr && !value.container)
      value.tensor = plumb_capture(b, value.tensor);
    return value;
  }
  plumb_set_checking_form(b, true);
  plumb_refuse(b, "%s '%s' is not defined", role, name);
}

// Runtimes keep notes of their own in attributes that begin with two underscores.
static bool is_note(const onnx_attribute *a) { return !strncmp(a->name, "__", 2); }

// An attribute that refers to one that the caller did not give is absent.
static onnx_attributes resolve_attributes(const onnx_scope *scope, const onnx_attributes *written) {
  onnx_attributes resolved = {0};
  for (size_t i = 0; i < written->count; i++) {
    const onnx_attribute *a = &written->items[i];
    const onnx_attribute *meant =
        a->refers_to ? plumb_find_attribute(&scope->given, a->refers_to) : a;
    if (!meant || is_note(a)) continue;
    if (a->refers_to && meant->graph && meant->graph->captures.count)
      plumb_unsupported(scope->lowering->b,
                        "a graph that is passed to a function cannot read the outer value '%s'",
                        meant->graph->captures.items[0]);
    PLUMB_PUSH(scope->values.arena, resolved, *meant);
    resolved.items[resolved.count - 1].name = a->name;
  }
  return resolved;
}

static size_t count_given(const onnx_names *names) {
  size_t count = names->count;
  while (count && !*names->items[count - 1]) count--;
  return count;
}

static void make_room(onnx_node *node) {
  plumb_arena *arena = node->b->arena;
  node->in = PLUMB_NEW(arena, MlirValue, node->input_count + SPARE_ENTRIES);
  node->operands = PLUMB_NEW(arena, onnx_value, node->input_count + SPARE_ENTRIES);
  node->out = PLUMB_NEW(arena, onnx_value, node->output_count + SPARE_ENTRIES);
}

static onnx_node bind_node(onnx_scope *scope, const onnx_source_node *source) {
  plumb_builder *b = scope->lowering->b;
  onnx_node node = {b,
                    *plumb_table_at_string(&scope->lowering->ops, source->op),
                    source,
                    scope,
                    source->opset,
                    resolve_attributes(scope, &source->attributes),
                    count_given(&source->inputs),
                    source->outputs.count};
  make_room(&node);
  for (size_t i = 0; i < node.input_count; i++) {
    if (*source->inputs.items[i])
      node.operands[i] = look_up(scope, "input", source->inputs.items[i]);
    node.in[i] = node.operands[i].tensor;
  }
  return node;
}

// Lowers a node. If its row has ONNX_WIDEN, narrow floats are widened first and the results are
// cast back. An operator of ONNX_ANY only moves elements, so its results keep the first input's
// float8 or 4-bit type.
static void apply_op(const onnx_node *node) {
  plumb_builder *b = node->b;
  plumb_set_checking_form(b, true);
  onnx_value first = plumb_check_node(node);
  plumb_set_checking_form(b, false);
  bool widens = node->op->kinds & ONNX_WIDEN;
  for (size_t i = 0; widens && i < node->input_count; i++)
    if (node->in[i].ptr) node->in[i] = plumb_widen(b, node->in[i]);
  node->out[0].tensor = node->op->lower(b, node);
  for (size_t i = 0; first.tensor.ptr && i < node->output_count; i++) {
    onnx_value *out = &node->out[i];
    if (!out->tensor.ptr) continue;
    plumb_type type = plumb_type_of(b, first.tensor);
    if (widens && plumb_type_of(b, out->tensor) == PLUMB_F32)
      out->tensor = plumb_cast(b, out->tensor, type);
    if (node->op->kinds == ONNX_ANY && plumb_type_of(b, out->tensor) == type)
      out->narrow = first.narrow;
  }
}

onnx_value *plumb_lower_as(const onnx_node *node, const char *op, size_t count,
                           const MlirValue *inputs) {
  onnx_node other = *node;
  other.op = *plumb_table_at_string(&node->scope->lowering->ops, op);
  other.opset = ONNX_NEWEST_OPSET;
  other.input_count = count;
  make_room(&other);
  for (size_t i = 0; i < count; i++) other.operands[i].tensor = other.in[i] = inputs[i];
  other.out[0].tensor = other.op->lower(node->b, &other);
  return other.out;
}

static onnx_paths *call_function(const onnx_node *node, const onnx_function *function) {
  plumb_builder *b = node->b;
  const onnx_graph *body = function->body;
  if (node->input_count > body->inputs.count || node->output_count > body->outputs.count)
    plumb_refuse(b, "it has more inputs or outputs than its function");
  onnx_scope inner = {
      node->scope->lowering,
      .given = node->attributes,
      .prefix = plumb_format(b->arena, "%s%s/", node->scope->prefix, node->source->name),
      .depth = node->scope->depth + 1,
      .forks = node->scope->forks,
      .repetition = node->scope->repetition,
      .route = node->scope->route};
  for (size_t i = 0; i < function->defaults.count; i++)
    PLUMB_PUSH(b->arena, inner.given, function->defaults.items[i]);
  onnx_value *arguments = PLUMB_NEW(b->arena, onnx_value, body->inputs.count);
  memcpy(arguments, node->operands, node->input_count * sizeof *arguments);
  return plumb_lower_graph(inner, body, arguments);
}

static void locate(const onnx_scope *scope, const onnx_source_node *source) {
  plumb_builder *b = scope->lowering->b;
  onnx_source_node located = *source;
  located.name = plumb_format(b->arena, "%s%s", scope->prefix, source->name);
  b->loc = plumb_source_location(b, &located);
}

// The route is joined to the location as a position, which no message shows.
void plumb_locate_region(const onnx_node *node) {
  plumb_builder *b = node->b;
  uint64_t route = node->scope->route;
  locate(node->scope, node->source);
  if (route)
    b->loc = plumb_join_locations(
        b->loc, plumb_line_location(b, (unsigned)(route >> 32) | 1, (unsigned)route));
}

static uint64_t hash_pair(uint64_t x, uint64_t y) {
  return plumb_hash((uint64_t[]){x, y}, 2 * sizeof(uint64_t));
}

onnx_scope *plumb_inner_scope(onnx_scope *outer, uint64_t turn) {
  plumb_arena *arena = outer->lowering->b->arena;
  onnx_scope *inner = plumb_arena_copy(arena, outer, sizeof *outer);
  inner->values = (plumb_table){.arena = arena};
  inner->outer = outer;
  inner->route = hash_pair(outer->route, turn);
  return inner;
}

onnx_node plumb_node_within(const onnx_node *node, uint64_t turn) {
  const char *name = node->source->name;
  onnx_node inner = *node;
  inner.scope = plumb_inner_scope(node->scope, hash_pair(plumb_hash(name, strlen(name)), turn));
  plumb_locate_region(&inner);
  return inner;
}

MlirValue plumb_give_paths(const onnx_node *node, onnx_paths *paths) {
  node->scope->given_paths = paths;
  return (MlirValue){0};
}

static onnx_paths *apply_node(const onnx_node *node) {
  onnx_paths *paths = plumb_fork_on_squeeze(node);
  if (paths) return paths;
  apply_op(node);
  paths = node->scope->given_paths;
  node->scope->given_paths = NULL;
  return paths ? paths : plumb_one_path(node->b, node->out);
}

onnx_paths *plumb_lower_node(onnx_scope *scope, const onnx_source_node *source) {
  locate(scope, source);
  plumb_count_operation(scope->lowering->b);
  onnx_node node = bind_node(scope, source);
  const onnx_function *function =
      *plumb_table_at_string(&scope->lowering->model->functions, source->op);
  if (function) return call_function(&node, function);
  plumb_upgrade_early_node(&node);
  return apply_node(&node);
}

void plumb_define_outputs(onnx_scope *scope, const onnx_source_node *source,
                          const onnx_value *values) {
  for (size_t i = 0; i < source->outputs.count; i++) {
    const char *name = source->outputs.items[i];
    if (!*name) continue;
    if (!plumb_is_defined(values[i])) {
      locate(scope, source);
      plumb_refuse(scope->lowering->b, "it gives no value for output '%s'", name);
    }
    define_and_name(scope, name, values[i]);
  }
}

onnx_value *plumb_look_up_outputs(onnx_scope *scope, const onnx_graph *graph) {
  plumb_builder *b = scope->lowering->b;
  onnx_value *results = PLUMB_NEW(b->arena, onnx_value, graph->outputs.count);
  for (size_t i = 0; i < graph->outputs.count; i++) {
    const char *name = graph->outputs.items[i].declared.name;
    results[i] = look_up(scope, "output", name);
    if (!plumb_is_defined(results[i])) plumb_refuse(b, "output '%s' has no value", name);
  }
  return results;
}

onnx_paths *plumb_lower_graph(onnx_scope scope, const onnx_graph *graph,
                              const onnx_value *arguments) {
  plumb_builder *b = scope.lowering->b;
  MlirLocation caller = b->loc;
  plumb_count_operation(b);
  if (scope.depth > PLUMB_MAX_CALL_DEPTH)
    plumb_unsupported(
        b,
        "graphs and functions are nested too deeply (the limit is %d), or a function calls itself",
        PLUMB_MAX_CALL_DEPTH);
  scope.values = (plumb_table){.arena = b->arena};
  for (size_t i = 0; i < graph->inputs.count; i++)
    plumb_define(&scope, graph->inputs.items[i].declared.name, arguments[i]);
  for (size_t i = 0; i < graph->initializers.count; i++) {
    const onnx_tensor *tensor = &graph->initializers.items[i];
    b->loc = plumb_source_location(b, &(onnx_source_node){tensor->name, "initializer"});
    define_and_name(&scope, tensor->name, plumb_tensor_value(&scope, tensor));
  }
  return plumb_lower_nodes(&scope, graph, caller);
}

MlirValue *plumb_tensors_across(plumb_builder *b, size_t count, const onnx_value *values) {
  MlirValue *tensors = PLUMB_NEW(b->arena, MlirValue, count + 1);
  for (size_t i = 0; i < count; i++) {
    if (values[i].container || values[i].narrow)
      plumb_unsupported(b, "%s cannot be scanned or stacked",
                        values[i].narrow ? values[i].narrow->name : "a sequence or an optional");
    tensors[i] = values[i].tensor;
  }
  return tensors;
}

static onnx_scope scope_within(const onnx_node *node, const onnx_graph *graph, size_t count) {
  if (graph->inputs.count != count)
    plumb_refuse(node->b, "its graph '%s' has %zu inputs, but needs %zu", graph->name,
                 graph->inputs.count, count);
  onnx_scope inner = *node->scope;
  inner.outer = node->scope;
  inner.depth++;
  return inner;
}

onnx_paths *plumb_lower_subgraph(const onnx_node *node, const onnx_graph *graph, size_t count,
                                 const onnx_value *arguments) {
  return plumb_lower_graph(scope_within(node, graph, count), graph, arguments);
}

onnx_paths *plumb_lower_repetition(const onnx_node *node, const onnx_graph *graph, size_t index,
                                   const onnx_value *arguments) {
  onnx_scope inner = scope_within(node, graph, node->input_count);
  inner.repetition = hash_pair(inner.repetition, index);
  inner.route = hash_pair(inner.route, inner.repetition);
  return plumb_lower_graph(inner, graph, arguments);
}
