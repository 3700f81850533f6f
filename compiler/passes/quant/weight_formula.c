#include "passes/quant/weight_formula.h"

#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/weights/fold_weights.h"

static plumb_weight_formula formula_of(plumb_builder *b, MlirValue x, int steps_left);

// The formula of a map's result, if it continues that of operand `side`.
static plumb_weight_formula continued(plumb_builder *b, MlirOperation map, size_t side,
                                      int steps_left) {
  plumb_weight_formula f = formula_of(b, plumb_operand(map, side), steps_left - 1);
  if (!f.quantized.values.ptr) return f;
  plumb_weight_step step = {.fn = plumb_get_fn(b, map),
                            .type = plumb_type_of(b, plumb_result(map))};
  if (step.fn != PLUMB_CAST) step.operand = plumb_operand(map, 1 - side);
  f.steps[f.step_count++] = step;
  return plumb_depends_only_on_weights(b, plumb_result(map)) ? f : (plumb_weight_formula){0};
}

static plumb_weight_formula formula_of(plumb_builder *b, MlirValue x, int steps_left) {
  plumb_type type = plumb_type_of(b, x);
  if (plumb_is_dequantized(b, x))
    return (plumb_weight_formula){.quantized = plumb_quantized_of(b, x), .type = type};
  plumb_weight_formula f = {0};
  MlirOperation map = plumb_producer(plumb_strip_views(b, x));
  if (!steps_left || plumb_kind_of(b, map) != PLUMB_OP_MAP || !plumb_is_float(type) ||
      type == PLUMB_F64)
    return f;
  plumb_fn fn = plumb_get_fn(b, map);
  bool commutes = fn == PLUMB_ADD || fn == PLUMB_MUL;
  bool narrows = fn == PLUMB_CAST && plumb_type_of(b, plumb_operand(map, 0)) == PLUMB_F32;
  if (commutes || narrows || fn == PLUMB_SUB || fn == PLUMB_DIV)
    f = continued(b, map, 0, steps_left);
  if (commutes && !f.quantized.values.ptr) f = continued(b, map, 1, steps_left);
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    f.quantized.operands[i] = plumb_under_same_views(b, x, f.quantized.operands[i]);
  for (int i = 0; i < f.step_count; i++)
    f.steps[i].operand = plumb_under_same_views(b, x, f.steps[i].operand);
  return f;
}

plumb_weight_formula plumb_weight_formula_of(plumb_builder *b, MlirValue x) {
  return formula_of(b, x, PLUMB_MAX_WEIGHT_STEPS);
}
