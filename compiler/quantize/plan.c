#include "quantize/plan.h"

#include <stdlib.h>
#include <string.h>

static const char blanks[] = " \t\r";
static const char budget_key[] = "max-error";
enum { QUOTED_LENGTH = 80 };

static double parse_budget(plumb_builder *b, const char *text, size_t line) {
  char *end;
  double budget = strtod(text, &end);
  if (*end || !(budget > 0 && budget < 1))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "line %zu of the precision plan needs a number between 0 and 1 after %s", line,
               budget_key);
  return budget;
}

plumb_precision_plan plumb_parse_plan(plumb_builder *b, const char *text) {
  plumb_precision_plan plan = {0};
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t number = 1; *text; number++) {
    size_t length = strcspn(text, "\n");
    char *line = plumb_arena_copy(b->arena, text, length);
    text += length + (text[length] == '\n');
    while (length && strchr(blanks, line[length - 1])) line[--length] = '\0';
    line += strspn(line, blanks);
    if (!*line || *line == '#') continue;

    size_t word = strcspn(line, blanks);
    const char *rest = line + word + strspn(line + word, blanks);
    plumb_layer_precision precision = plumb_layer_precision_named(line, word);
    if (word == strlen(budget_key) && memcmp(line, budget_key, word) == 0)
      plan.max_error = parse_budget(b, rest, number);
    else if (precision < PLUMB_LAYER_PRECISION_COUNT && *rest)
      PLUMB_PUSH(b->arena, plan.layers, (plumb_planned_layer){rest, precision, number});
    else
      plumb_stop(b, PLUMB_INVALID_ARGUMENT,
                 "line %zu of the precision plan is '%.*s', but should be f32, int16-fine, int16, "
                 "f16, bf16 or "
                 "int8, and then a layer's name",
                 number, QUOTED_LENGTH, line);
  }
  return plan;
}

void plumb_apply_plan(plumb_builder *b, const plumb_precision_plan *plan, MlirModule module) {
  plumb_layers layers = plumb_find_layers(b, module);
  plumb_table by_name = {.arena = b->arena}, seen = by_name;
  for (size_t i = 0; i < layers.count; i++)
    *plumb_table_at_string(&by_name, layers.items[i].name) = &layers.items[i];
  b->loc = mlirLocationUnknownGet(b->context);
  for (size_t i = 0; i < plan->layers.count; i++) {
    plumb_planned_layer planned = plan->layers.items[i];
    const plumb_layer *layer = *plumb_table_at_string(&by_name, planned.name);
    if (!layer)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT,
                 "line %zu of the precision plan names '%s', which is no matmul or convolution of "
                 "this model; choose again with --max-error and --samples",
                 planned.line, planned.name);
    void **was_seen = plumb_table_at_pointer(&seen, layer);
    if (*was_seen)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT, "line %zu of the precision plan names '%s' again",
                 planned.line, planned.name);
    *was_seen = b;
    plumb_mark_layer(layer, planned.precision);
  }
}

const char *plumb_print_plan(plumb_builder *b, MlirModule module, double max_error) {
  plumb_layers layers = plumb_find_layers(b, module);
  plumb_text text = {.arena = b->arena};
  if (max_error > 0) plumb_print(&text, "%s %g\n", budget_key, max_error);
  bool is_needed = max_error > 0;
  for (size_t i = 0; i < layers.count; i++) {
    plumb_layer_precision precision = plumb_layer_precision_of(layers.items[i].ops.items[0]);
    plumb_print(&text, "%s %s\n", plumb_layer_precision_names[precision], layers.items[i].name);
    is_needed |= precision != PLUMB_LAYER_F32;
  }
  return is_needed ? plumb_string(&text) : NULL;
}
