#include "import/typical_dims.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"

// A dynamic axis of an input, in one version of the function.
typedef struct named_axis {
  const char *function, *name;
  plumb_dim size;  // A symbol, or a constant if this version allows only one size.
} named_axis;
typedef PLUMB_LIST(named_axis) named_axes;

static named_axes dynamic_axes(plumb_builder *b, MlirModule module) {
  named_axes axes = {0};
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    PLUMB_EACH_OP(op, plumb_body(function, 0)) {
      if (plumb_kind_of(b, op) != PLUMB_OP_INPUT) continue;
      plumb_dims declared = plumb_get_axis_symbols(op);
      for (size_t i = 0; i < declared.count; i++) {
        const plumb_atom *symbol = plumb_dim_as_atom(declared.items[i]);
        if (!symbol) continue;
        named_axis axis = {plumb_get_label(function), symbol->declared,
                           plumb_size_of(b, plumb_result(op), (int)i)};
        PLUMB_PUSH(b->arena, axes, axis);
      }
    }
  }
  return axes;
}

static _Noreturn void reject(plumb_builder *b, const char *setting, const char *cause) {
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--typical-dim=%s: %s", setting, cause);
}

static const char *list_names(plumb_builder *b, named_axes axes) {
  plumb_text list = {.arena = b->arena};
  plumb_table listed = {.arena = b->arena};
  for (size_t i = 0; i < axes.count; i++) {
    void **seen = plumb_table_at_string(&listed, axes.items[i].name);
    if (!*seen) plumb_print(&list, "%s'%s'", list.length ? ", " : "", axes.items[i].name);
    *seen = b;
  }
  return list.length ? plumb_string(&list) : "none";
}

// "FUNCTION:NAME" is the axis of that function alone. A model's name stands for all its functions.
static bool is_called(named_axis axis, const char *name) {
  if (strcmp(axis.name, name) == 0) return true;
  size_t length = strcspn(name, ":");
  return name[length] && strcmp(axis.name, name + length + 1) == 0 &&
         strncmp(axis.function, name, length) == 0 &&
         (!axis.function[length] || axis.function[length] == '.');
}

static void apply(plumb_builder *b, const char *setting, named_axes axes, bool has_fixed_dims,
                  plumb_table *given) {
  const char *equals = strrchr(setting, '=');
  if (!equals) reject(b, setting, "expected NAME=N");
  const char *name = plumb_arena_copy(b->arena, setting, (size_t)(equals - setting));
  char *end;
  int64_t size = strtoll(equals + 1, &end, 10);
  if (!isdigit((unsigned char)equals[1]) || *end || size < 1 || size > PLUMB_MAX_DIMENSION)
    reject(b, setting, "a typical size must be a whole number from 1 to 2^40");
  int64_t *earlier = plumb_table_record(given, name, strlen(name), sizeof *earlier);
  if (*earlier && *earlier != size)
    reject(b, setting, plumb_format(b->arena, "'%s' was already given %" PRId64, name, *earlier));
  *earlier = size;

  plumb_range accepted = {INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < axes.count; i++) {
    if (!is_called(axes.items[i], name)) continue;
    plumb_range range = plumb_dim_range(axes.items[i].size);
    if (range.low < accepted.low) accepted.low = range.low;
    if (range.high > accepted.high) accepted.high = range.high;
    // A version for other sizes is tuned for the nearest of its own.
    int64_t nearest = size < range.low ? range.low : size > range.high ? range.high : size;
    const plumb_atom *symbol = plumb_dim_as_atom(axes.items[i].size);
    if (symbol) plumb_set_typical_size(symbol, nearest);
  }
  if (accepted.low > accepted.high)
    reject(b, setting,
           plumb_format(b->arena, "the model has no dynamic dimension '%s'%s; it has %s", name,
                        has_fixed_dims ? " that --dim and --input-shape leave open" : "",
                        list_names(b, axes)));
  if (size < accepted.low || size > accepted.high)
    reject(b, setting,
           plumb_format(b->arena, "the model needs '%s' to be at %s %" PRId64, name,
                        size < accepted.low ? "least" : "most",
                        size < accepted.low ? accepted.low : accepted.high));
}

void plumb_apply_typical_dims(plumb_builder *b, const plumb_compile_options *options,
                              MlirModule module) {
  if (!options->typical_dim_count) return;
  named_axes axes = dynamic_axes(b, module);
  plumb_table given = {.arena = b->arena};
  for (size_t i = 0; i < options->typical_dim_count; i++)
    apply(b, options->typical_dims[i], axes, options->dim_count || options->input_shape_count,
          &given);
}
