#include "ir/tensor/weights.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"

// In operations, counting one that is used twice twice. The scales of GGUF's q4_k take about 100.
enum { LONGEST_FORMULA = 256 };

MlirValue plumb_parameter(plumb_builder *b, const char *scope, const char *name, plumb_type type,
                          const plumb_shape *shape) {
  if (shape->rank > PLUMB_MAX_RANK)
    plumb_unsupported(b, "parameter '%s' has rank %d, above the limit of %d", name, shape->rank,
                      PLUMB_MAX_RANK);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_PARAMETER, 0, NULL, type, shape);
  plumb_set_label(op, name);
  if (*scope) plumb_set_scope(op, scope);
  return plumb_result(op);
}

const char *plumb_scope_of(MlirOperation op) {
  return plumb_has_scope(op) ? plumb_get_scope(op) : "";
}

bool plumb_is_stored(plumb_builder *b, MlirValue x) {
  plumb_op_kind kind = plumb_maker_of(b, x);
  return kind == PLUMB_OP_CONSTANT || kind == PLUMB_OP_PARAMETER || kind == PLUMB_OP_PREPARED;
}

typedef struct search {
  int budget;
  bool has_parameter;
} search;

static bool is_formula_of_weights(plumb_builder *b, MlirValue x, search *s) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_kind_of(b, op);
  s->has_parameter |= kind == PLUMB_OP_PARAMETER || kind == PLUMB_OP_PREPARED;
  if (plumb_is_stored(b, x) || plumb_is_constant(b, x)) return true;
  bool is_step = kind == PLUMB_OP_MAP || kind == PLUMB_OP_VIEW || kind == PLUMB_OP_CONCAT ||
                 kind == PLUMB_OP_GATHER || plumb_is_quantization(b, op);
  if (!is_step || --s->budget < 0 || !plumb_shape_is_static(plumb_shape_of(b, x)) ||
      !plumb_has_static_attributes(op))
    return false;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!is_formula_of_weights(b, plumb_operand(op, i), s)) return false;
  return true;
}

bool plumb_depends_only_on_weights(plumb_builder *b, MlirValue x) {
  return is_formula_of_weights(b, x, &(search){.budget = LONGEST_FORMULA});
}

bool plumb_is_from_parameters(plumb_builder *b, MlirValue x) {
  search s = {.budget = LONGEST_FORMULA};
  return is_formula_of_weights(b, x, &s) && s.has_parameter;
}

bool plumb_is_weight(plumb_builder *b, MlirValue x) {
  x = plumb_strip_views(b, x);
  return plumb_is_stored(b, x) || plumb_is_from_parameters(b, x);
}
