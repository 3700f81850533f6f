// attributes.c: a node's attributes, in every spelling that they have had.
#include <ctype.h>
#include <inttypes.h>
#include <mlir-c/BuiltinAttributes.h>
#include <stdlib.h>
#include <string.h>

#include "import/formulas/sizes.h"
#include "import/mlir/node.h"
#include "import/syntax/tokens.h"
#include "ir/tensor/constants.h"

enum { MAX_LIST_LENGTH = 1 << 20 };

typedef PLUMB_LIST(int64_t) int_list;

static _Noreturn void refuse_kind(const mlir_node *node, const char *name, const char *kind) {
  plumb_refuse(node->b, "attribute '%s' must be %s", name, kind);
}

bool plumb_mlir_has(const mlir_node *node, const char *name) {
  return plumb_attribute_of(node->source, name).ptr != NULL;
}

MlirAttribute plumb_mlir_attribute(const mlir_node *node, const char *name) {
  if (!plumb_mlir_has(node, name)) plumb_refuse(node->b, "attribute '%s' is missing", name);
  return plumb_attribute_of(node->source, name);
}

int64_t plumb_mlir_int(const mlir_node *node, const char *name, int64_t fallback) {
  MlirAttribute a = plumb_attribute_of(node->source, name);
  if (!a.ptr) return fallback;
  if (!plumb_is_integer(a)) refuse_kind(node, name, "an integer");
  return plumb_integer_of(a);
}

double plumb_mlir_float(const mlir_node *node, const char *name, double fallback) {
  MlirAttribute a = plumb_attribute_of(node->source, name);
  if (!a.ptr) return fallback;
  if (!mlirAttributeIsAFloat(a)) refuse_kind(node, name, "a float");
  return mlirFloatAttrGetValueDouble(a);
}

int plumb_mlir_axis(const mlir_node *node, const char *name, int rank) {
  (void)plumb_mlir_attribute(node, name);
  return plumb_wrap_axis(node->b, plumb_mlir_int(node, name, 0), rank);
}

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_'; }

int plumb_mlir_choice(const mlir_node *node, const char *name, const char *choices) {
  MlirAttribute a = plumb_attribute_of(node->source, name);
  if (!a.ptr) return 0;
  const char *text = plumb_attribute_text(node->b, a), *end = text + strlen(text);
  while (end > text && !is_in_name(end[-1])) end--;
  const char *start = end;
  while (start > text && is_in_name(start[-1])) start--;
  const char *word = plumb_arena_copy(node->b->arena, start, (size_t)(end - start));
  int position = plumb_word_position(choices, word);
  if (position < 0)
    plumb_unsupported(node->b, "attribute '%s' is '%.40s', and not one of: %s", name, word,
                      choices);
  return position;
}

static void push(const mlir_node *node, const char *name, int_list *list, int64_t value) {
  if (value == INT64_MIN) value = PLUMB_UNKNOWN;  // MLIR's mark for a dynamic size.
  if (value > PLUMB_MAX_DIMENSION || value < -PLUMB_MAX_DIMENSION)
    plumb_refuse(node->b, "attribute '%s' holds %" PRId64 ", which is beyond 2^40", name, value);
  PLUMB_PUSH(node->b->arena, *list, value);
}

// A number, or those in brackets at any depth. Types, as in `array<i64: 1>`, are passed over.
static void scan_ints(const mlir_node *node, const char *name, plumb_scanner text, int_list *list) {
  bool negative = false;
  for (int depth = 0;;) {
    plumb_token token = plumb_next_token(&text);
    if (!token.length) return;
    bool truth = plumb_token_is(token, "true");
    if (truth || plumb_token_is(token, "false")) push(node, name, list, truth);
    if (isdigit((unsigned char)*token.start)) {
      char *end;
      int64_t value = strtoll(token.start, &end, 10);
      if (end != token.start + token.length) refuse_kind(node, name, "a list of integers");
      push(node, name, list, negative ? -value : value);
    }
    negative = plumb_token_is(token, "-");
    depth += plumb_token_nesting(token);
    if (depth <= 0 && !negative && !plumb_token_is(token, "array")) return;
  }
}

static void read_dense(const mlir_node *node, const char *name, MlirAttribute a, int_list *list) {
  plumb_builder *b = node->b;
  MlirValue x = plumb_mlir_constant(node, a).tensor;
  int64_t count = plumb_dim_value(plumb_count_of(b, x));
  if (plumb_is_float(plumb_type_of(b, x)) || count > MAX_LIST_LENGTH)
    refuse_kind(node, name, "a list of integers");
  plumb_elements elements = plumb_read_constant(b, x);
  plumb_arena_defer(b->arena, free, elements.owned);
  for (int64_t i = 0; i < count; i++)
    push(node, name, list, plumb_number_load(plumb_type_of(b, x), elements.data, i).integer);
}

static void read_ints(const mlir_node *node, const char *name, MlirAttribute a, int_list *list) {
  if (plumb_is_integer(a)) push(node, name, list, plumb_integer_of(a));
  else if (mlirAttributeIsAArray(a))
    for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(a); i++)
      read_ints(node, name, mlirArrayAttrGetElement(a, i), list);
  else if (mlirAttributeIsADenseElements(a) || mlirAttributeIsADenseResourceElements(a))
    read_dense(node, name, a, list);
  else {
    plumb_scanner text = plumb_scan_string(plumb_attribute_text(node->b, a));
    if (!plumb_token_is(plumb_peek_token(text), "array"))
      refuse_kind(node, name, "a list of integers");
    scan_ints(node, name, text, list);
  }
}

static mlir_ints ints_in(const mlir_node *node, const char *name, MlirAttribute a) {
  int_list list = {0};
  if (a.ptr) read_ints(node, name, a, &list);
  return (mlir_ints){list.count, list.items};
}

mlir_ints plumb_mlir_ints(const mlir_node *node, const char *name) {
  return ints_in(node, name, plumb_attribute_of(node->source, name));
}

const int64_t *plumb_mlir_exact_ints(const mlir_node *node, const char *name, int count,
                                     int64_t min, int64_t fallback) {
  mlir_ints given = plumb_mlir_ints(node, name);
  bool present = given.count > 0;
  if (present && given.count != (size_t)count)
    plumb_refuse(node->b, "attribute '%s' has %zu entries, but needs %d", name, given.count, count);
  int64_t *values = PLUMB_NEW(node->b->arena, int64_t, (size_t)count);
  for (int i = 0; i < count; i++) {
    values[i] = present ? given.items[i] : fallback;
    if (present && values[i] < min)
      plumb_refuse(node->b, "attribute '%s' holds %" PRId64 ", but the minimum is %" PRId64, name,
                   values[i], min);
  }
  return values;
}

mlir_ints plumb_mlir_field(const mlir_node *node, const char *name, const char *field) {
  MlirAttribute a = plumb_attribute_of(node->source, name);
  if (!a.ptr || mlirAttributeIsADictionary(a))
    return ints_in(node, field, plumb_entry_of(a, field));
  int_list list = {0};
  plumb_scanner text = plumb_scan_string(plumb_attribute_text(node->b, a));
  for (plumb_token token; (token = plumb_next_token(&text)).length;)
    if (plumb_token_is(token, field) && plumb_token_is(plumb_next_token(&text), "="))
      scan_ints(node, field, text, &list);
  return (mlir_ints){list.count, list.items};
}
