// arithmetic.c: the elementwise operations.
#include "import/formulas/fixed_point.h"
#include "import/formulas/quantization.h"
#include "import/tosa/ops.h"
#include "ir/tensor/assertions.h"

static MlirValue lower_unary(plumb_builder *b, const mlir_node *node) {
  return plumb_unary(b, node->op->variant, node->in[0]);
}

static MlirValue lower_binary(plumb_builder *b, const mlir_node *node) {
  return plumb_binary(b, node->op->variant, node->in[0], node->in[1]);
}

static MlirValue lower_division(plumb_builder *b, const mlir_node *node) {
  return plumb_assert_divisor(b, plumb_div(b, node->in[0], node->in[1]), node->in[1]);
}

static MlirValue lower_swapped(plumb_builder *b, const mlir_node *node) {
  return plumb_binary(b, node->op->variant, node->in[1], node->in[0]);
}

static MlirValue lower_select(plumb_builder *b, const mlir_node *node) {
  return plumb_select(b, node->in[0], node->in[1], node->in[2]);
}

static MlirValue lower_reciprocal(plumb_builder *b, const mlir_node *node) {
  return plumb_binary_from(b, PLUMB_DIV, 1, node->in[0]);
}

static MlirValue lower_rsqrt(plumb_builder *b, const mlir_node *node) {
  MlirValue root = plumb_unary(b, PLUMB_SQRT, plumb_widen(b, node->in[0]));
  return plumb_cast_like(b, plumb_binary_from(b, PLUMB_DIV, 1, root), node->in[0]);
}

static MlirValue lower_extreme(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], y = node->in[1];
  if (plumb_tosa_ignores_nan(node, x)) {
    x = plumb_select(b, plumb_is_nan(b, x), y, x);
    y = plumb_select(b, plumb_is_nan(b, y), x, y);
  }
  return plumb_binary(b, node->op->variant, x, y);
}

// 1.0 has one bound of the tensor's own type. 0.x has two, of which the integer may be too large.
static MlirValue bound_of(const mlir_node *node, const char *side) {
  plumb_builder *b = node->b;
  plumb_type type = plumb_type_of(b, node->in[0]);
  const char *name = plumb_format(b->arena, "%s_val", side);
  bool is_old = !plumb_mlir_has(node, name);
  if (is_old) name = plumb_format(b->arena, "%s_%s", side, plumb_is_float(type) ? "fp" : "int");
  MlirValue bound = plumb_mlir_constant(node, plumb_mlir_attribute(node, name)).tensor;
  if (is_old && !plumb_is_float(type)) bound = plumb_saturate(b, bound, type);
  return plumb_cast(b, bound, type);
}

// The variant is whether the lower bound is 0, as in reluN.
static MlirValue lower_clamp(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], low = node->op->variant ? plumb_like(b, x, 0) : bound_of(node, "min");
  if (plumb_tosa_ignores_nan(node, x)) x = plumb_select(b, plumb_is_nan(b, x), low, x);
  x = plumb_binary(b, PLUMB_MAX, x, low);
  return plumb_binary(b, PLUMB_MIN, x, bound_of(node, "max"));
}

static MlirValue lower_negate(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  plumb_type type = plumb_type_of(b, x);
  if (plumb_is_float(type) || plumb_type_size(type) >= 4) return plumb_unary(b, PLUMB_NEG, x);
  MlirValue zero =
      plumb_tosa_scalar(node, 1, plumb_mlir_has(node, "input1_zp") ? "input1_zp" : "input_zp");
  x = plumb_unary(b, PLUMB_NEG, plumb_less_zero_point(b, x, zero, PLUMB_I32));
  return plumb_plus_zero_point(b, x, plumb_tosa_scalar(node, 2, "output_zp"), type);
}

static MlirValue lower_mul(plumb_builder *b, const mlir_node *node) {
  plumb_type type = plumb_mlir_result_element(node, 0);
  MlirValue x = plumb_cast(b, node->in[0], type), y = plumb_cast(b, node->in[1], type);
  MlirValue shift = plumb_tosa_scalar(node, 2, "shift");
  plumb_number known;
  if (type != PLUMB_I32 || !shift.ptr || (plumb_known_splat(b, shift, &known) && !known.integer))
    return plumb_mul(b, x, y);
  return plumb_scale_fixed(b, x, y, shift, false);
}

// Rounding adds the last bit that is shifted out, since adding a half first could overflow.
static MlirValue lower_arithmetic_shift(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0], amount = node->in[1];
  MlirValue shifted = plumb_binary(b, PLUMB_SHIFT_RIGHT, x, amount);
  if (!plumb_mlir_int(node, "round", 0)) return shifted;
  MlirValue last = plumb_binary(b, PLUMB_SHIFT_RIGHT, x, plumb_plus(b, amount, -1));
  MlirValue any = plumb_binary_with(b, PLUMB_MIN, amount, 1);
  return plumb_add(b, shifted, plumb_binary(b, PLUMB_AND, last, any));
}

static MlirValue lower_logical_shift(plumb_builder *b, const mlir_node *node) {
  MlirValue x = plumb_as_unsigned(b, node->in[0]), amount = plumb_as_unsigned(b, node->in[1]);
  return plumb_cast_like(b, plumb_binary(b, PLUMB_SHIFT_RIGHT, x, amount), node->in[0]);
}

static MlirValue lower_clz(plumb_builder *b, const mlir_node *node) {
  return plumb_binary_from(b, PLUMB_SUB, plumb_mlir_operand_type(node, 0).bits,
                           plumb_bit_length(b, node->in[0]));
}

// i4 and i48 are held in wider types, so they wrap by a pair of shifts.
static MlirValue lower_cast(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  plumb_type type = plumb_mlir_result_element(node, 0);
  bool to_integer = plumb_type_kind(type) & PLUMB_INTEGERS;
  if (plumb_mlir_int(node, "input_unsigned", 0)) x = plumb_as_unsigned(b, x);
  if (to_integer && plumb_is_float(plumb_type_of(b, x))) x = plumb_unary(b, PLUMB_ROUND, x);
  x = plumb_cast(b, x, type);
  int spare = 8 * (int)plumb_type_size(type) - plumb_mlir_result_type(node, 0).bits;
  if (!to_integer || !spare) return x;
  x = plumb_binary_with(b, PLUMB_SHIFT_LEFT, x, spare);
  return plumb_binary_with(b, PLUMB_SHIFT_RIGHT, x, spare);
}

const mlir_op plumb_tosa_arithmetic[] = {
    {"tosa.abs", lower_unary, 1, 0, PLUMB_ABS},
    {"tosa.add", lower_binary, 2, 0, PLUMB_ADD},
    {"tosa.arithmetic_right_shift", lower_arithmetic_shift, 2},
    {"tosa.bitwise_and", lower_binary, 2, 0, PLUMB_AND},
    {"tosa.bitwise_not", lower_unary, 1, 0, PLUMB_NOT},
    {"tosa.bitwise_or", lower_binary, 2, 0, PLUMB_OR},
    {"tosa.bitwise_xor", lower_binary, 2, 0, PLUMB_XOR},
    {"tosa.cast", lower_cast, 1},
    {"tosa.ceil", lower_unary, 1, 0, PLUMB_CEIL},
    {"tosa.clamp", lower_clamp, 1},
    {"tosa.clz", lower_clz, 1},
    {"tosa.cos", lower_unary, 1, 0, PLUMB_COS},
    {"tosa.div", lower_division, 2},
    {"tosa.equal", lower_binary, 2, 0, PLUMB_EQUAL},
    {"tosa.erf", lower_unary, 1, 0, PLUMB_ERF},
    {"tosa.exp", lower_unary, 1, 0, PLUMB_EXP},
    {"tosa.floor", lower_unary, 1, 0, PLUMB_FLOOR},
    {"tosa.greater", lower_swapped, 2, 0, PLUMB_LESS},
    {"tosa.greater_equal", lower_swapped, 2, 0, PLUMB_LESS_EQUAL},
    {"tosa.int_div", lower_division, 2},
    {"tosa.intdiv", lower_division, 2},
    {"tosa.log", lower_unary, 1, 0, PLUMB_LOG},
    {"tosa.logical_and", lower_binary, 2, 0, PLUMB_AND},
    {"tosa.logical_left_shift", lower_binary, 2, 0, PLUMB_SHIFT_LEFT},
    {"tosa.logical_not", lower_unary, 1, 0, PLUMB_NOT},
    {"tosa.logical_or", lower_binary, 2, 0, PLUMB_OR},
    {"tosa.logical_right_shift", lower_logical_shift, 2},
    {"tosa.logical_xor", lower_binary, 2, 0, PLUMB_XOR},
    {"tosa.maximum", lower_extreme, 2, 0, PLUMB_MAX},
    {"tosa.minimum", lower_extreme, 2, 0, PLUMB_MIN},
    {"tosa.mul", lower_mul, 2, MLIR_MORE},
    {"tosa.negate", lower_negate, 1, MLIR_MORE},
    {"tosa.pow", lower_binary, 2, 0, PLUMB_POW},
    {"tosa.reciprocal", lower_reciprocal, 1},
    {"tosa.reluN", lower_clamp, 1, 0, true},
    {"tosa.rsqrt", lower_rsqrt, 1},
    {"tosa.select", lower_select, 3},
    {"tosa.sigmoid", lower_unary, 1, 0, PLUMB_SIGMOID},
    {"tosa.sin", lower_unary, 1, 0, PLUMB_SIN},
    {"tosa.sub", lower_binary, 2, 0, PLUMB_SUB},
    {"tosa.tanh", lower_unary, 1, 0, PLUMB_TANH},
    {NULL},
};
