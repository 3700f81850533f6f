#include "import/formulas/quantization.h"

#include "import/formulas/elementwise.h"
#include "import/formulas/fixed_point.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"

MlirValue plumb_less_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type) {
  plumb_int8_operand operand = {.values = x, .zero_point = zero_point};
  return plumb_subtract_zero_point_as_maps(b, operand, type);
}

MlirValue plumb_integer_operand(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type) {
  if (type != PLUMB_I32) return plumb_less_zero_point(b, x, zero_point, type);
  return plumb_subtract_zero_point(b, (plumb_int8_operand){.values = x, .zero_point = zero_point});
}

MlirValue plumb_plus_zero_point(plumb_builder *b, MlirValue x, MlirValue zero_point,
                                plumb_type type) {
  if (zero_point.ptr) x = plumb_add(b, x, plumb_cast_like(b, zero_point, x));
  return plumb_cast(b, plumb_saturate(b, x, type), type);
}

MlirValue plumb_dequantize_linear(plumb_builder *b, MlirValue x, MlirValue scale,
                                  MlirValue zero_point, plumb_type type) {
  plumb_type wide = plumb_type_of(b, scale) == PLUMB_F64 ? PLUMB_F64 : PLUMB_F32;
  scale = plumb_cast_beneath_views(b, scale, wide);
  // A constant scalar or vector is folded at once, since a later node may need to know it.
  bool folds = plumb_rank_of(b, x) < 2 && plumb_is_constant(b, x);
  if (folds || wide != PLUMB_F32 || !plumb_is_narrow_type(plumb_type_of(b, x)))
    return plumb_cast(b, plumb_mul(b, plumb_less_zero_point(b, x, zero_point, wide), scale), type);
  plumb_quantized q = {.values = x, .scale = scale};
  if (zero_point.ptr) q.zero_point = plumb_cast_beneath_views(b, zero_point, PLUMB_F32);
  return plumb_dequantize(b, q, type);
}
