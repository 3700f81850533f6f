#include "import/onnx/node.h"

#include <inttypes.h>
#include <string.h>

#include "import/formulas/sizes.h"

static void check_attributes(const onnx_node *node) {
  const char *allowed =
      plumb_format(node->b->arena, " %s", node->op->attributes ? node->op->attributes : "");
  for (size_t i = 0; i < node->attributes.count; i++) {
    const char *name = node->attributes.items[i].name;
    if (plumb_word_position(allowed + 1, name) < 0)
      plumb_unsupported(node->b, "attribute '%s' is not supported", name);
  }
  for (const char *mark = allowed; (mark = strchr(mark, '!')); mark++) {
    const char *start = mark;
    while (start[-1] != ' ') start--;
    const char *name = plumb_arena_copy(node->b->arena, start, (size_t)(mark - start));
    if (!plumb_find_attribute(&node->attributes, name))
      plumb_refuse(node->b, "attribute '%s' is missing", name);
  }
}

const onnx_element *plumb_element_of(plumb_builder *b, onnx_value value) {
  return value.narrow ? value.narrow
                      : plumb_onnx_element(plumb_onnx_code(plumb_type_of(b, value.tensor)));
}

static const char *type_name(plumb_builder *b, onnx_value value) {
  return plumb_element_of(b, value)->name;
}

static int kinds_of(const onnx_node *node, char letter) {
  switch (letter) {
    case 'T': return node->op->kinds;
    case 'f': return PLUMB_FLOATS;
    case 'i': return PLUMB_INTEGERS;
    case 'b': return PLUMB_BOOLEANS;
    default: return ONNX_ANY;
  }
}

// `first` is the first operand of type T so far.
static void check_operand(const onnx_node *node, size_t index, char letter, onnx_value *first) {
  plumb_builder *b = node->b;
  onnx_value value = node->operands[index];
  const char *name = node->source->inputs.items[index];
  if (letter == 'v') return;
  if (value.container) plumb_refuse(b, "input '%s' must be a tensor", name);
  int kind = value.narrow ? ONNX_NARROW : plumb_type_kind(plumb_type_of(b, value.tensor));
  if (!(kind & kinds_of(node, letter)))
    plumb_refuse(b, "input '%s' cannot have type %s", name, type_name(b, value));
  if (letter != 'T') return;
  if (!first->tensor.ptr) *first = value;
  if (strcmp(type_name(b, value), type_name(b, *first)) != 0)
    plumb_refuse(b, "input '%s' has type %s, but an earlier one has %s", name, type_name(b, value),
                 type_name(b, *first));
}

static onnx_value check_operands(const onnx_node *node) {
  const char *letter = node->op->operands;
  size_t needed = strcspn(letter, "|*");
  if (node->input_count < needed)
    plumb_refuse(node->b, "it needs %zu input%s, but has %zu", needed, needed > 1 ? "s" : "",
                 node->input_count);
  onnx_value first = {0};
  bool optional = false;
  for (size_t i = 0; i < node->input_count; i++) {
    if (*letter == '|') {
      optional = true;
      letter++;
    }
    if (!*letter)
      plumb_refuse(node->b, "it takes at most %zu input%s, but has %zu", i, i == 1 ? "" : "s",
                   node->input_count);
    bool repeated = letter[1] == '*';
    if (plumb_is_defined(node->operands[i])) check_operand(node, i, *letter, &first);
    else if (!optional || repeated) plumb_refuse(node->b, "input %zu cannot be left out", i);
    letter += !repeated;
  }
  return first;
}

onnx_value plumb_check_node(const onnx_node *node) {
  check_attributes(node);
  onnx_value first = check_operands(node);
  int more = node->op->more_outputs;
  if (more != ONNX_VARIADIC && node->output_count > (size_t)more + 1)
    plumb_refuse(node->b, "it has %zu outputs, but can have at most %d", node->output_count,
                 more + 1);
  return first;
}

bool plumb_wants_output(const onnx_node *node, size_t index) {
  return index < node->output_count && *node->source->outputs.items[index];
}

const onnx_attribute *plumb_find_attribute(const onnx_attributes *attributes, const char *name) {
  for (size_t i = 0; i < attributes->count; i++)
    if (!strcmp(attributes->items[i].name, name)) return &attributes->items[i];
  return NULL;
}

const onnx_attribute *plumb_attr(const onnx_node *node, const char *name,
                                 onnx_attribute_kind kind) {
  static const char *const kinds[] = {
      [ONNX_INT] = "an integer",          [ONNX_FLOAT] = "a float",
      [ONNX_STRING] = "a string",         [ONNX_INTS] = "a list of integers",
      [ONNX_FLOATS] = "a list of floats", [ONNX_STRINGS] = "a list of strings",
      [ONNX_TENSOR] = "a tensor",         [ONNX_GRAPH] = "a graph"};
  const onnx_attribute *a = plumb_find_attribute(&node->attributes, name);
  if (!a || a->kind == kind) return a;
  // In text, an empty list has no type.
  if (a->kind == ONNX_INTS && !a->count && (kind == ONNX_FLOATS || kind == ONNX_STRINGS)) return a;
  plumb_refuse(node->b, "attribute '%s' must be %s", name, kinds[kind]);
}

int64_t plumb_attr_int(const onnx_node *node, const char *name, int64_t fallback) {
  const onnx_attribute *a = plumb_attr(node, name, ONNX_INT);
  return a ? a->ints[0] : fallback;
}

static int64_t within(const onnx_node *node, const char *name, int64_t value, int64_t low,
                      int64_t high) {
  if (value < low || value > high)
    plumb_refuse(node->b, "attribute '%s' holds %" PRId64 ", outside %" PRId64 " to %" PRId64, name,
                 value, low, high);
  return value;
}

int64_t plumb_attr_positive(const onnx_node *node, const char *name, int64_t fallback) {
  const onnx_attribute *a = plumb_attr(node, name, ONNX_INT);
  return a ? within(node, name, a->ints[0], 1, INT32_MAX) : fallback;
}

bool plumb_attr_flag(const onnx_node *node, const char *name, bool fallback) {
  return within(node, name, plumb_attr_int(node, name, fallback), 0, 1);
}

double plumb_attr_float(const onnx_node *node, const char *name, double fallback) {
  const onnx_attribute *a = plumb_attr(node, name, ONNX_FLOAT);
  return a ? a->floats[0] : (float)fallback;
}

void plumb_attr_default(const onnx_node *node, const char *name, int64_t fallback) {
  if (plumb_attr_int(node, name, fallback) != fallback)
    plumb_unsupported(node->b, "attribute '%s' must be %" PRId64 ": export the model without it",
                      name, fallback);
}

void plumb_add_int_attr(onnx_node *node, const char *name, int64_t value) {
  plumb_arena *arena = node->b->arena;
  onnx_attribute added = {.name = name, .kind = ONNX_INT, .count = 1};
  added.ints = plumb_arena_copy(arena, &value, sizeof value);
  PLUMB_PUSH(arena, node->attributes, added);
}

int plumb_choose(const onnx_node *node, const char *name, const char *value, const char *choices) {
  int position = plumb_word_position(choices, value);
  if (position < 0)
    plumb_unsupported(node->b, "attribute '%s' is '%s', which is none of: %s", name, value,
                      choices);
  return position;
}

int plumb_attr_choice(const onnx_node *node, const char *name, const char *choices) {
  const onnx_attribute *a = plumb_attr(node, name, ONNX_STRING);
  return a ? plumb_choose(node, name, a->strings[0], choices) : 0;
}

const int64_t *plumb_attr_ints(const onnx_node *node, const char *name, int count, int64_t min,
                               int64_t fallback) {
  const onnx_attribute *a = plumb_attr(node, name, ONNX_INTS);
  if (a && a->count != (size_t)count)
    plumb_refuse(node->b, "attribute '%s' has %zu values, but needs %d", name, a->count, count);
  int64_t *values = PLUMB_NEW(node->b->arena, int64_t, (size_t)count);
  for (int i = 0; i < count; i++)
    values[i] = a ? within(node, name, a->ints[i], min, INT32_MAX) : fallback;
  return values;
}

int plumb_attr_axis(const onnx_node *node, int64_t fallback, int rank) {
  return plumb_wrap_axis(node->b, plumb_attr_int(node, "axis", fallback), rank);
}

const onnx_element *plumb_attr_element(const onnx_node *node, const char *name) {
  int64_t code = plumb_attr_int(node, name, 0);
  return code ? plumb_onnx_element(code) : NULL;
}

plumb_type plumb_attr_type(const onnx_node *node, const char *name, plumb_type fallback) {
  const onnx_element *element = plumb_attr_element(node, name);
  if (element && element->bits)
    plumb_unsupported(node->b, "attribute '%s' cannot be %s", name, element->name);
  return element ? plumb_holding_type(node->scope, element) : fallback;
}

MlirValue plumb_attr_list(const onnx_node *node, const char *name) {
  const onnx_attribute *a = plumb_find_attribute(&node->attributes, name);
  if (!a) return (MlirValue){0};
  bool floats = a->kind == ONNX_FLOAT || a->kind == ONNX_FLOATS;
  if (!floats && a->kind != ONNX_INT) plumb_attr(node, name, ONNX_INTS);
  plumb_shape shape = plumb_static_shape(node->b, 1, &(int64_t){(int64_t)a->count});
  const void *data = floats ? (const void *)a->floats : a->ints;
  return plumb_constant(node->b, floats ? PLUMB_F32 : PLUMB_I64, &shape, a->count ? data : "");
}

MlirValue plumb_input_or_attr(const onnx_node *node, size_t index, const char *name) {
  MlirValue list = plumb_attr_list(node, name);
  if (list.ptr && node->in[index].ptr)
    plumb_refuse(node->b, "'%s' is both an attribute and an input", name);
  return list.ptr ? list : node->in[index];
}

void plumb_needed_input(const onnx_node *node, size_t index) {
  if (!node->in[index].ptr) plumb_refuse(node->b, "input %zu cannot be left out", index);
}

static MlirValue ranked_input(const onnx_node *node, size_t index, int rank, bool or_more) {
  plumb_needed_input(node, index);
  int found = plumb_rank_of(node->b, node->in[index]);
  if (found < rank || (found > rank && !or_more))
    plumb_refuse(node->b, "input '%s' has rank %d, but needs %s%d",
                 node->source->inputs.items[index], found, or_more ? "at least " : "", rank);
  return node->in[index];
}

MlirValue plumb_input_of_rank(const onnx_node *node, size_t index, int rank) {
  return ranked_input(node, index, rank, false);
}

MlirValue plumb_input_from_rank(const onnx_node *node, size_t index, int rank) {
  return ranked_input(node, index, rank, true);
}

MlirValue plumb_input_of_shape(const onnx_node *node, size_t index, const plumb_shape *shape) {
  if (!node->in[index].ptr) return node->in[index];
  const char *name = plumb_format(node->b->arena, "input '%s'", node->source->inputs.items[index]);
  return plumb_expect_shape(node->b, node->in[index], shape, name);
}

MlirValue plumb_scalar_input(const onnx_node *node, size_t index) {
  plumb_builder *b = node->b;
  plumb_needed_input(node, index);
  const char *what =
      plumb_format(b->arena, "the number of elements of '%s'", node->source->inputs.items[index]);
  plumb_require_equal(b, plumb_count_of(b, node->in[index]), plumb_dim_of(b, 1), what);
  return plumb_reshape(b, node->in[index], &(plumb_shape){0});
}
