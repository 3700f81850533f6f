#include "import/formulas/quantization.h"

#include "import/formulas/elementwise.h"
#include "import/formulas/fixed_point.h"
#include "ir/ops.h"
#include "ir/tensor/constants.h"

static bool is_zero(plumb_builder *b, MlirValue zero_point) {
  plumb_number number;
  if (!zero_point.ptr) return true;
  if (!plumb_known_splat(b, zero_point, &number)) return false;
  return plumb_is_float(plumb_type_of(b, zero_point)) ? number.real == 0 : number.integer == 0;
}

MlirValue plumb_less_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type) {
  x = plumb_cast(b, x, type);
  return is_zero(b, zero_point) ? x : plumb_sub(b, x, plumb_cast(b, zero_point, type));
}

MlirValue plumb_round_to_code(plumb_builder *b, MlirValue steps, MlirValue zero_point) {
  MlirValue code = plumb_unary(b, PLUMB_ROUND, plumb_widen(b, steps));
  return is_zero(b, zero_point) ? code : plumb_add(b, code, plumb_cast_like(b, zero_point, code));
}

MlirValue plumb_scale_steps(plumb_builder *b, MlirValue steps, MlirValue scale) {
  const plumb_shape *shape = plumb_shape_of(b, steps);
  if (shape->rank < 2 || !plumb_is_constant(b, steps) || plumb_dim_is(plumb_count_of(b, steps), 0))
    return plumb_mul(b, steps, scale);
  MlirValue operands[] = {steps, plumb_broadcast(b, scale, shape)};
  MlirOperation op =
      plumb_create_value(b, PLUMB_OP_MAP, 2, operands, plumb_type_of(b, steps), shape);
  plumb_set_fn(op, PLUMB_MUL);
  return plumb_result(op);
}

MlirValue plumb_to_code(plumb_builder *b, MlirValue steps, MlirValue zero_point, plumb_type type) {
  if (zero_point.ptr) steps = plumb_add(b, steps, plumb_cast_like(b, zero_point, steps));
  return plumb_cast(b, plumb_saturate(b, steps, type), type);
}
