// resizing.c: resize, one axis after the other. Integers are exact, so the order does not matter.
#include <mlir-c/BuiltinAttributes.h>

#include "import/formulas/indexing.h"
#include "import/tosa/ops.h"

// Each result lies `fraction` / `unit` of the way from element `index` to the next.
typedef struct coordinates {
  MlirValue index, fraction;
  int64_t unit;
} coordinates;

// Result i lies at (i * step + offset) / unit.
static coordinates coordinates_by_ratio(plumb_builder *b, plumb_dim count, int64_t step,
                                        int64_t offset, int64_t unit) {
  MlirValue at = plumb_plus(b, plumb_times(b, plumb_iota(b, count), (double)step), (double)offset);
  MlirValue divisor = plumb_integer(b, PLUMB_I64, unit), fraction = plumb_floor_mod(b, at, divisor);
  return (coordinates){plumb_div(b, plumb_sub(b, at, fraction), divisor), fraction, unit};
}

static double float_entry(const mlir_node *node, const char *name, size_t axis) {
  MlirAttribute list = plumb_mlir_attribute(node, name), entry = {0};
  if (mlirAttributeIsAArray(list) && mlirArrayAttrGetNumElements(list) == 2)
    entry = mlirArrayAttrGetElement(list, (intptr_t)axis);
  if (!entry.ptr || !mlirAttributeIsAFloat(entry))
    plumb_refuse(node->b, "attribute '%s' must be two floats", name);
  return mlirFloatAttrGetValueDouble(entry);
}

// Until late in 2022 the step was in fixed point, or in floats if `shift` was 0.
static coordinates coordinates_of_2022(const mlir_node *node, size_t axis) {
  plumb_builder *b = node->b;
  plumb_dim count = plumb_dim_of(b, plumb_tosa_ints(node, 1, "output_size", 2, 0)[axis]);
  int64_t shift = plumb_tosa_ints(node, 1, "shift", 1, 0)[0];
  if (shift > 30) plumb_refuse(b, "attribute 'shift' must be at most 30");
  if (shift) {
    int64_t step = plumb_tosa_ints(node, 1, "stride", 2, 0)[axis];
    return coordinates_by_ratio(b, count, step,
                                plumb_tosa_ints(node, 1, "offset", 2, INT32_MIN)[axis],
                                (int64_t)1 << shift);
  }
  MlirValue at = plumb_cast(b, plumb_iota(b, count), PLUMB_F32);
  at = plumb_times(b, at, float_entry(node, "stride_fp", axis));
  at = plumb_plus(b, at, float_entry(node, "offset_fp", axis));
  MlirValue whole = plumb_unary(b, PLUMB_FLOOR, at), fraction = plumb_sub(b, at, whole);
  return (coordinates){plumb_cast(b, whole, PLUMB_I64), fraction, 1};
}

static coordinates coordinates_of(const mlir_node *node, size_t axis, plumb_dim size) {
  if (plumb_mlir_has(node, "output_size")) return coordinates_of_2022(node, axis);
  const int64_t *scale = plumb_tosa_ints(node, 1, "scale", 4, 1) + 2 * axis;
  int64_t offset = plumb_tosa_ints(node, 2, "offset", 2, INT32_MIN)[axis];
  int64_t border = plumb_tosa_ints(node, 3, "border", 2, INT32_MIN)[axis];
  plumb_dim span =
      plumb_dim_plus(plumb_dim_times(plumb_dim_plus(size, -1), scale[0]), border - offset);
  plumb_dim count = plumb_dim_plus(plumb_dim_floor_div(span, plumb_dim_of(node->b, scale[1])), 1);
  plumb_require_at_least(node->b, count, 0, "the size of the result");
  return coordinates_by_ratio(node->b, count, scale[1], offset, scale[0]);
}

static MlirValue nearest(plumb_builder *b, MlirValue x, int axis, coordinates p) {
  MlirValue is_far =
      plumb_binary_from(b, PLUMB_LESS_EQUAL, (double)p.unit, plumb_times(b, p.fraction, 2));
  return plumb_take_clamped(b, x, plumb_add(b, p.index, plumb_cast(b, is_far, PLUMB_I64)), axis);
}

// An integer result is not divided by the unit.
static MlirValue linear(plumb_builder *b, MlirValue x, int axis, coordinates p, plumb_type type) {
  MlirValue weight = plumb_along(b, plumb_cast(b, p.fraction, type), axis, 4);
  if (plumb_is_float(type)) weight = plumb_binary_with(b, PLUMB_DIV, weight, (double)p.unit);
  MlirValue rest =
      plumb_binary_from(b, PLUMB_SUB, plumb_is_float(type) ? 1 : (double)p.unit, weight);
  MlirValue first = plumb_cast(b, plumb_take_clamped(b, x, p.index, axis), type);
  MlirValue second = plumb_cast(b, plumb_take_clamped(b, x, plumb_plus(b, p.index, 1), axis), type);
  first = plumb_mul(b, first, rest);
  return plumb_add(b, first, plumb_mul(b, second, weight));
}

static MlirValue lower_resize(plumb_builder *b, const mlir_node *node) {
  MlirValue x = plumb_mlir_input_of_rank(node, 0, 4);
  plumb_type type = plumb_mlir_result_element(node, 0);
  plumb_type wide = type == PLUMB_F16 || type == PLUMB_BF16 ? PLUMB_F32 : type;
  bool is_linear = plumb_mlir_choice(node, "mode", "NEAREST_NEIGHBOR NEAREST BILINEAR") == 2;
  for (int axis = 2; axis >= 1; axis--) {
    coordinates p = coordinates_of(node, (size_t)axis - 1, plumb_size_of(b, x, axis));
    x = is_linear ? linear(b, x, axis, p, wide) : nearest(b, x, axis, p);
  }
  return plumb_cast(b, x, type);
}

const mlir_op plumb_tosa_resizing[] = {
    {"tosa.resize", lower_resize, 1, MLIR_MORE},
    {NULL},
};
