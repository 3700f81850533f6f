#include "import/stablehlo/quantization.h"

#include <inttypes.h>

#include "import/formulas/axes.h"
#include "import/formulas/quantization.h"

// The scales or the zero points as `element`, ready to broadcast against x. Null if all are zero.
static MlirValue parameter(plumb_builder *b, const mlir_quantized_type *type, const double *values,
                           plumb_type element, MlirValue x) {
  size_t count = type->scales.count, equal = 1;
  int rank = plumb_rank_of(b, x);
  plumb_shape shape = {.rank = 1, .dims = {plumb_dim_of(b, (int64_t)count)}};
  if (type->is_per_axis) {
    if (type->axis >= rank)
      plumb_refuse(b, "a tensor of rank %d is quantised along axis %" PRId64, rank, type->axis);
    plumb_require_equal(b, plumb_size_of(b, x, (int)type->axis), shape.dims[0],
                        "the size of the quantised axis");
  }
  while (equal < count && values[equal] == values[0]) equal++;
  if (equal == count) return values[0] == 0 ? (MlirValue){0} : plumb_real(b, element, values[0]);
  MlirValue list = plumb_cast(b, plumb_constant(b, PLUMB_F64, &shape, values), element);
  return plumb_along(b, list, (int)type->axis, rank);
}

// A scalar may be part of a body, such as a reducer, which can hold only maps. The difference of
// two 32-bit integers is taken exactly, before it is rounded to a float.
MlirValue plumb_hlo_dequantize(plumb_builder *b, MlirValue x, const mlir_quantized_type *type) {
  MlirValue scale = parameter(b, type, type->scales.items, type->expressed, x);
  MlirValue zero_point = parameter(b, type, type->zero_points.items, type->storage, x);
  bool is_wide = plumb_type_size(type->storage) > sizeof(int16_t);
  if (plumb_rank_of(b, x) && !is_wide)
    return plumb_dequantize_linear(b, x, scale, zero_point, type->expressed);
  if (zero_point.ptr) x = plumb_less_zero_point(b, x, zero_point, is_wide ? PLUMB_I64 : PLUMB_I32);
  scale = plumb_widen(b, scale);
  return plumb_cast(b, plumb_mul(b, plumb_cast_like(b, x, scale), scale), type->expressed);
}

// The IR's `quantize` adds its zero point after it rounds, as ONNX does. StableHLO adds it before,
// which sends a tie the other way if it is odd, so here it is a part of the source.
MlirValue plumb_hlo_quantize(plumb_builder *b, MlirValue x, const mlir_quantized_type *type) {
  plumb_quantizer q = {.source = plumb_cast(b, x, type->expressed)};
  q.scale = parameter(b, type, type->scales.items, type->expressed, x);
  MlirValue zero_point = parameter(b, type, type->zero_points.items, type->expressed, x);
  if (zero_point.ptr) {
    q.source = plumb_add(b, plumb_div(b, q.source, q.scale), zero_point);
    q.scale = (MlirValue){0};
  }
  plumb_range held = plumb_range_of_bits(type->storage, 8 * (int)plumb_type_size(type->storage));
  if (type->limits.low != held.low || type->limits.high != held.high) q.limits = &type->limits;
  return plumb_rank_of(b, x) ? plumb_quantize(b, q, type->storage)
                             : plumb_quantize_as_maps(b, q, type->storage);
}
