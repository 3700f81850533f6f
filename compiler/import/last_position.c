#include "import/last_position.h"

#include <mlir-c/BuiltinAttributes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/tensor/state.h"
#include "ir/tensor/views.h"

// As in logits of [batch, sequence, vocabulary].
enum { DEFAULT_AXIS = -2, OTHER_RESULT = -1 };

static _Noreturn void reject(plumb_builder *b, const char *setting, const char *cause) {
  b->loc = mlirLocationUnknownGet(b->context);
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--last-position=%s: %s", setting, cause);
}

// The axis of x that the setting names, or OTHER_RESULT if it is not about the result `name`.
static int axis_for(plumb_builder *b, const char *setting, const char *name, MlirValue x) {
  size_t length = strlen(name);
  if (strncmp(setting, name, length) != 0 || (setting[length] && setting[length] != '='))
    return OTHER_RESULT;
  long axis = DEFAULT_AXIS;
  if (setting[length]) {
    char *end;
    axis = strtol(setting + length + 1, &end, 10);
    if (*end || end == setting + length + 1) return OTHER_RESULT;
  }
  int rank = plumb_rank_of(b, x);
  if (axis < -rank || axis >= rank)
    reject(b, setting,
           plumb_format(b->arena, "the result has rank %d, and so no axis %ld; give RESULT=AXIS",
                        rank, axis));
  return (int)(axis < 0 ? axis + rank : axis);
}

MlirValue plumb_keep_last_position(plumb_builder *b, const plumb_compile_options *options,
                                   const char *name, MlirValue x) {
  for (size_t i = 0; i < options->last_position_count; i++) {
    int axis = axis_for(b, options->last_positions[i], name, x);
    if (axis == OTHER_RESULT) continue;
    plumb_dim length = plumb_size_of(b, x, axis);
    b->loc = mlirLocationUnknownGet(b->context);
    plumb_require_at_least(b, length, 1, plumb_format(b->arena, "the length of '%s'", name));
    x = plumb_narrow(b, x, axis, plumb_dim_plus(length, -1), plumb_dim_of(b, 1));
  }
  return x;
}

static void check_setting(plumb_builder *b, const char *setting, MlirModule module) {
  // A decoder has dozens of results, and its logits come first.
  const char *first = NULL;
  bool found = false;
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
    for (size_t i = 0; i < plumb_operand_count(yield); i++) {
      MlirAttribute label = mlirArrayAttrGetElement(plumb_labels_attr(yield), (intptr_t)i);
      const char *name = plumb_copy_ref(b, mlirStringAttrGetValue(label));
      if (!first) first = name;
      int axis = axis_for(b, setting, name, plumb_operand(yield, i));
      if (axis == OTHER_RESULT) continue;
      found = true;
      if (plumb_variable_of_result(function, i))
        reject(b, setting, "that result is kept as state, which needs all of its positions");
      if (!plumb_dim_is(plumb_size_of(b, plumb_operand(yield, i), axis), 1))
        reject(b, setting,
               "the shapes of IR are settled; give the flag when it is printed from its model");
    }
  }
  if (!found)
    reject(
        b, setting,
        plumb_format(b->arena, "no result has that name; the first is '%s'", first ? first : ""));
}

void plumb_check_last_positions(plumb_builder *b, const plumb_compile_options *options,
                                MlirModule module) {
  for (size_t i = 0; i < options->last_position_count; i++)
    check_setting(b, options->last_positions[i], module);
}
