#include "import/onnx/ml/labels.h"

#include <inttypes.h>
#include <string.h>

#include "import/onnx/node.h"
#include "support/json.h"

// These only move the elements of their first input.
static const char lookups[] = "ai.onnx.ml.ArrayFeatureExtractor Gather GatherElements GatherND";
static const char views[] = "Identity Reshape Flatten Squeeze Unsqueeze Transpose Slice";
static const char classifiers[] =
    "ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMClassifier ai.onnx.ml.TreeEnsembleClassifier";

// What a value stands for.
typedef struct labels {
  const char *json;
  bool is_map;  // They label its columns. Otherwise it holds indices into them.
} labels;

typedef struct rewriter {
  plumb_builder *b;
  plumb_table by_value;
} rewriter;

static labels *labels_of(rewriter *r, const char *value) {
  return plumb_table_record(&r->by_value, value, strlen(value), sizeof(labels));
}

static bool is_among(const char *ops, const onnx_source_node *node) {
  return plumb_word_position(ops, node->op) >= 0;
}

static const char *json_list(plumb_builder *b, const onnx_attribute *list) {
  plumb_text text = {.arena = b->arena};
  for (size_t i = 0; i < list->count; i++) {
    if (i) plumb_print(&text, ", ");
    if (list->kind == ONNX_INTS) plumb_print(&text, "%" PRId64, list->ints[i]);
    else plumb_print_json_string(&text, list->strings[i]);
  }
  return plumb_format(b->arena, "[%s]", plumb_string(&text));
}

static const int64_t *indices_up_to(plumb_builder *b, size_t count) {
  int64_t *indices = PLUMB_NEW(b->arena, int64_t, count);
  for (size_t i = 0; i < count; i++) indices[i] = (int64_t)i;
  return indices;
}

static void remove_attribute(onnx_source_node *node, const char *name) {
  size_t kept = 0;
  for (size_t i = 0; i < node->attributes.count; i++)
    if (strcmp(node->attributes.items[i].name, name) != 0)
      node->attributes.items[kept++] = node->attributes.items[i];
  node->attributes.count = kept;
}

// Removes an attribute that is a list or a tensor of strings, and returns it as a list. That is
// empty if the node has no such attribute.
static onnx_attribute take_strings(plumb_builder *b, onnx_source_node *node, const char *name) {
  const onnx_attribute *a = plumb_find_attribute(&node->attributes, name);
  onnx_attribute list = {.name = name, .kind = ONNX_STRINGS};
  if (!a || !(a->kind == ONNX_STRINGS || a->kind == ONNX_STRING || a->tensor.strings)) return list;
  list.count = a->tensor.strings ? plumb_literal_count(b, &a->tensor.literal) : a->count;
  list.strings = a->tensor.strings ? a->tensor.strings : a->strings;
  remove_attribute(node, name);
  return list;
}

static void set_indices(plumb_builder *b, onnx_source_node *node, const char *name, size_t count) {
  remove_attribute(node, name);
  onnx_attribute indices = {
      .name = name, .kind = ONNX_INTS, .count = count, .ints = indices_up_to(b, count)};
  PLUMB_PUSH(b->arena, node->attributes, indices);
}

// Of a classifier or a ZipMap. The result is NULL if the labels are integers.
static const char *index_class_labels(plumb_builder *b, onnx_source_node *node) {
  onnx_attribute list = take_strings(b, node, "classlabels_strings");
  if (!list.count) return NULL;
  bool is_short = is_among("ai.onnx.ml.LinearClassifier ai.onnx.ml.SVMClassifier", node);
  set_indices(b, node, is_short ? "classlabels_ints" : "classlabels_int64s", list.count);
  return json_list(b, &list);
}

// An encoder from numbers to strings becomes a LabelEncoder to integers. Its default is the last
// label.
static const char *index_encoded_labels(plumb_builder *b, onnx_source_node *node) {
  onnx_attribute list = take_strings(b, node, "values_strings");
  if (!list.count) list = take_strings(b, node, "values_tensor");
  if (!list.count) list = take_strings(b, node, "cats_strings");
  if (!list.count) {
    list = take_strings(b, node, "classes_strings");
    if (!list.count) return NULL;
    set_indices(b, node, "keys_int64s", list.count);
  }
  for (size_t i = 0; i < node->attributes.count; i++)
    if (!strcmp(node->attributes.items[i].name, "cats_int64s"))
      node->attributes.items[i].name = "keys_int64s";
  node->op = "ai.onnx.ml.LabelEncoder";
  set_indices(b, node, "values_int64s", list.count);

  onnx_attribute fallback = take_strings(b, node, "default_tensor");
  if (!fallback.count) fallback = take_strings(b, node, "default_string");
  const char **all = PLUMB_NEW(b->arena, const char *, list.count + 1);
  for (size_t i = 0; i < list.count; i++) all[i] = list.strings[i];
  all[list.count] = fallback.count ? fallback.strings[0] : "_Unused";
  remove_attribute(node, "default_int64");
  const int64_t *last = indices_up_to(b, list.count + 1) + list.count;
  PLUMB_PUSH(b->arena, node->attributes,
             (onnx_attribute){.name = "default_int64", .kind = ONNX_INT, .count = 1, .ints = last});
  list.strings = all;
  list.count++;
  return json_list(b, &list);
}

// An initializer of strings in which a node looks labels up becomes one of their indices.
static void index_tables(rewriter *r, onnx_graph *graph) {
  plumb_builder *b = r->b;
  plumb_table looked_up = {.arena = b->arena};
  for (size_t i = 0; i < graph->nodes.count; i++) {
    onnx_source_node *node = &graph->nodes.items[i];
    if (is_among(lookups, node) && node->inputs.count)
      *plumb_table_at_string(&looked_up, node->inputs.items[0]) = node;
  }
  for (size_t i = 0; i < graph->initializers.count; i++) {
    onnx_tensor *table = &graph->initializers.items[i];
    if (!table->strings || !*plumb_table_at_string(&looked_up, table->name)) continue;
    onnx_attribute list = {.kind = ONNX_STRINGS,
                           .count = plumb_literal_count(b, &table->literal),
                           .strings = table->strings};
    labels_of(r, table->name)->json = json_list(b, &list);
    table->element = plumb_onnx_code(PLUMB_I64);
    table->literal.type = PLUMB_I64;
    table->literal.data = indices_up_to(b, list.count);
  }
}

static void refuse_if_labelled(rewriter *r, const char *value) {
  const labels *found = labels_of(r, value);
  if (found->is_map)
    plumb_unsupported(r->b,
                      "it reads the maps '%s', but a ZipMap can only give an output of the "
                      "model; export the model without its ZipMap",
                      value);
  if (found->json)
    plumb_unsupported(r->b,
                      "it computes on the strings '%s', which can only be an output of the "
                      "model; export the model with integer labels",
                      value);
}

static bool casts_to_string(const onnx_source_node *node) {
  const onnx_attribute *to = plumb_find_attribute(&node->attributes, "to");
  return is_among("Cast", node) && to && to->kind == ONNX_INT && to->ints[0] == ONNX_STRING_ELEMENT;
}

// The labels that the node hands from its inputs to its output, if any.
static labels pass_labels_on(rewriter *r, onnx_source_node *node) {
  labels first = node->inputs.count ? *labels_of(r, node->inputs.items[0]) : (labels){0};
  if (first.json && casts_to_string(node)) {
    node->op = "Identity";
    node->attributes.count = 0;
  }
  bool moves =
      first.is_map ? is_among("Identity", node) : is_among(lookups, node) || is_among(views, node);
  size_t passed = moves;
  if (first.json && !first.is_map && is_among("Concat", node)) {
    passed = node->inputs.count;
    for (size_t i = 0; i < node->inputs.count; i++) {
      const labels *other = labels_of(r, node->inputs.items[i]);
      if (!other->json || other->is_map || strcmp(other->json, first.json) != 0) passed = 0;
    }
  }
  for (size_t i = passed; i < node->inputs.count; i++) refuse_if_labelled(r, node->inputs.items[i]);
  for (size_t i = 0; i < node->attributes.count; i++) {
    const onnx_graph *inner = node->attributes.items[i].graph;
    for (size_t k = 0; inner && k < inner->captures.count; k++)
      refuse_if_labelled(r, inner->captures.items[k]);
  }
  return first;
}

static labels rewrite_node(rewriter *r, onnx_source_node *node) {
  labels result = pass_labels_on(r, node);
  if (is_among(classifiers, node)) result.json = index_class_labels(r->b, node);
  if (is_among("ai.onnx.ml.LabelEncoder ai.onnx.ml.CategoryMapper", node))
    result.json = index_encoded_labels(r->b, node);
  if (!is_among("ai.onnx.ml.ZipMap", node)) return result;
  result = (labels){.json = index_class_labels(r->b, node), .is_map = true};
  const onnx_attribute *integers = plumb_find_attribute(&node->attributes, "classlabels_int64s");
  if (!result.json && integers && integers->kind == ONNX_INTS)
    result.json = json_list(r->b, integers);
  return result;
}

void plumb_index_labels(plumb_builder *b, onnx_model *model, onnx_graph *graph) {
  // An input of strings is refused later. Without one, every encoder here reads numbers.
  for (size_t i = 0; i < graph->inputs.count; i++)
    if (graph->inputs.items[i].element == ONNX_STRING_ELEMENT) return;
  rewriter r = {b, {.arena = b->arena}};
  MlirLocation outside = b->loc;
  index_tables(&r, graph);
  bool has_labels = r.by_value.count;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    onnx_source_node *node = &graph->nodes.items[i];
    if (!has_labels && strncmp(node->op, "ai.onnx.ml.", strlen("ai.onnx.ml.")) != 0) continue;
    b->loc = plumb_source_location(b, node);
    labels result = rewrite_node(&r, node);
    if (!result.json || !node->outputs.count || !*node->outputs.items[0]) continue;
    *labels_of(&r, node->outputs.items[0]) = result;
    has_labels = true;
  }
  b->loc = outside;
  for (size_t i = 0; i < graph->outputs.count; i++) {
    onnx_port *port = &graph->outputs.items[i];
    const labels *found = labels_of(&r, port->declared.name);
    if (!found->json) continue;
    port->container = NULL;
    port->element = plumb_onnx_code(found->is_map ? PLUMB_F32 : PLUMB_I64);
    const char *key = plumb_format(b->arena, "labels.%s", port->declared.name);
    PLUMB_PUSH(b->arena, model->metadata, (plumb_module_property){key, found->json});
    key = plumb_format(b->arena, "labels_as.%s", port->declared.name);
    PLUMB_PUSH(b->arena, model->metadata,
               (plumb_module_property){key, found->is_map ? "maps" : "strings"});
  }
}
