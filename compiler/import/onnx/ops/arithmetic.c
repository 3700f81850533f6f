// arithmetic.c: elementwise arithmetic, comparisons, logic and casts.
#include <float.h>
#include <math.h>

#include "import/formulas/fourier.h"
#include "import/formulas/fractions.h"
#include "import/onnx/ops.h"
#include "ir/tensor/assertions.h"

static MlirValue lower_unary(plumb_builder *b, const onnx_node *node) {
  return plumb_unary(b, (plumb_fn)node->op->variant, node->in[0]);
}

static MlirValue lower_atan(plumb_builder *b, const onnx_node *node) {
  return plumb_arctangent(b, node->in[0]);
}

static MlirValue lower_rounding(plumb_builder *b, const onnx_node *node) {
  plumb_fn fn = (plumb_fn)node->op->variant;
  return plumb_unary(b, fn, plumb_round_fractions(b, fn, node->in[0]));
}

// Any number of operands, from the left.
static MlirValue lower_fold(plumb_builder *b, const onnx_node *node) {
  MlirValue result = node->in[0];
  for (size_t i = 1; i < node->input_count; i++)
    result = plumb_binary(b, (plumb_fn)node->op->variant, result, node->in[i]);
  return result;
}

static MlirValue lower_swapped(plumb_builder *b, const onnx_node *node) {
  return plumb_binary(b, (plumb_fn)node->op->variant, node->in[1], node->in[0]);
}

static MlirValue lower_mean(plumb_builder *b, const onnx_node *node) {
  return plumb_binary_with(b, PLUMB_DIV, lower_fold(b, node), (double)node->input_count);
}

static MlirValue lower_reciprocal(plumb_builder *b, const onnx_node *node) {
  return plumb_binary_from(b, PLUMB_DIV, 1, node->in[0]);
}

static MlirValue lower_sign(plumb_builder *b, const onnx_node *node) {
  return plumb_sign(b, node->in[0]);
}

static MlirValue lower_pow(plumb_builder *b, const onnx_node *node) {
  if (node->operands[1].narrow || plumb_type_of(b, node->in[1]) == PLUMB_BOOL)
    plumb_refuse(b, "the exponent must be a number");
  return plumb_power(b, node->in[0], node->in[1]);
}

static MlirValue lower_division(plumb_builder *b, const onnx_node *node) {
  return plumb_assert_divisor(b, lower_fold(b, node), node->in[1]);
}

static MlirValue lower_mod(plumb_builder *b, const onnx_node *node) {
  if (plumb_attr_flag(node, "fmod", false)) return lower_division(b, node);
  return plumb_assert_divisor(b, plumb_floor_mod(b, node->in[0], node->in[1]), node->in[1]);
}

static MlirValue lower_bit_shift(plumb_builder *b, const onnx_node *node) {
  bool right = plumb_attr_choice(node, "direction", "LEFT RIGHT");
  return plumb_binary(b, right ? PLUMB_SHIFT_RIGHT : PLUMB_SHIFT_LEFT, node->in[0], node->in[1]);
}

static MlirValue lower_is_nan(plumb_builder *b, const onnx_node *node) {
  return plumb_is_nan(b, node->in[0]);
}

static MlirValue lower_is_inf(plumb_builder *b, const onnx_node *node) {
  bool negative = plumb_attr_flag(node, "detect_negative", true);
  bool positive = plumb_attr_flag(node, "detect_positive", true);
  if (negative && positive) return plumb_is_infinite(b, node->in[0]);
  // Nothing equals NaN.
  return plumb_binary_with(b, PLUMB_EQUAL, node->in[0],
                           negative   ? -INFINITY
                           : positive ? INFINITY
                                      : NAN);
}

static MlirValue lower_where(plumb_builder *b, const onnx_node *node) {
  return plumb_select(b, node->in[0], node->in[1], node->in[2]);
}

// The upper bound comes last, since it wins when the two cross.
static MlirValue lower_clip(plumb_builder *b, const onnx_node *node) {
  MlirValue x = node->in[0];
  if (node->opset < 11 || node->attributes.count)
    x = plumb_clamp(b, x, plumb_attr_float(node, "min", -FLT_MAX),
                    plumb_attr_float(node, "max", FLT_MAX));
  if (node->in[1].ptr) x = plumb_binary(b, PLUMB_MAX, x, plumb_scalar_input(node, 1));
  if (node->in[2].ptr) x = plumb_binary(b, PLUMB_MIN, x, plumb_scalar_input(node, 2));
  return x;
}

static MlirValue cast_to(plumb_builder *b, const onnx_node *node, const onnx_element *element) {
  plumb_type type = plumb_holding_type(node->scope, element);
  bool saturate = plumb_attr_flag(node, "saturate", true);
  plumb_attr_choice(node, "round_mode", "up down nearest");  // Only float8e8m0 would use it.
  bool truncates = plumb_type_kind(type) & PLUMB_INTEGERS;
  MlirValue x = truncates ? plumb_round_fractions(b, PLUMB_CAST, node->in[0]) : node->in[0];
  if (!element->bits) return plumb_cast(b, x, type);
  node->out[0].narrow = element;
  return plumb_cast_to_narrow(b, x, element, saturate);
}

static MlirValue lower_cast(plumb_builder *b, const onnx_node *node) {
  return cast_to(b, node, plumb_onnx_element(plumb_attr_int(node, "to", 0)));
}

static MlirValue lower_cast_like(plumb_builder *b, const onnx_node *node) {
  return cast_to(b, node, plumb_element_of(b, node->operands[1]));
}

static MlirValue lower_bit_cast(plumb_builder *b, const onnx_node *node) {
  plumb_type from = plumb_type_of(b, node->in[0]), to = plumb_attr_type(node, "to", PLUMB_NO_TYPE);
  if (plumb_type_size(from) != plumb_type_size(to))
    plumb_refuse(b, "%s and %s differ in size", plumb_type_name(from), plumb_type_name(to));
  if (from == PLUMB_BOOL || to == PLUMB_BOOL) return plumb_cast(b, node->in[0], to);
  return plumb_map(b, PLUMB_BITCAST, to, node->in);
}

const onnx_op plumb_onnx_arithmetic[] = {
    {"Abs", lower_unary, "T", PLUMB_NUMBERS, .variant = PLUMB_ABS},
    {"Acos", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ACOS},
    {"Acosh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ACOSH},
    {"Add", lower_fold, "TT", PLUMB_NUMBERS, .variant = PLUMB_ADD},
    {"And", lower_fold, "bb", .variant = PLUMB_AND},
    {"Asin", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ASIN},
    {"Asinh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ASINH},
    {"Atan", lower_atan, "T", PLUMB_FLOATS},
    {"Atanh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ATANH},
    {"BitCast", lower_bit_cast, "T", ONNX_PLAIN, "to!"},
    {"BitShift", lower_bit_shift, "TT", PLUMB_INTEGERS, "direction!"},
    {"BitwiseAnd", lower_fold, "TT", PLUMB_INTEGERS, .variant = PLUMB_AND},
    {"BitwiseNot", lower_unary, "T", PLUMB_INTEGERS, .variant = PLUMB_NOT},
    {"BitwiseOr", lower_fold, "TT", PLUMB_INTEGERS, .variant = PLUMB_OR},
    {"BitwiseXor", lower_fold, "TT", PLUMB_INTEGERS, .variant = PLUMB_XOR},
    {"Cast", lower_cast, "a", 0, "round_mode saturate to!"},
    {"CastLike", lower_cast_like, "aa", 0, "round_mode saturate"},
    {"Ceil", lower_rounding, "T", PLUMB_FLOATS, .variant = PLUMB_CEIL},
    {"Clip", lower_clip, "T|TT", PLUMB_NUMBERS, "max min"},
    {"Cos", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_COS},
    {"Cosh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_COSH},
    {"Div", lower_division, "TT", PLUMB_NUMBERS, .variant = PLUMB_DIV},
    {"Equal", lower_fold, "TT", ONNX_PLAIN, .variant = PLUMB_EQUAL},
    {"Erf", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ERF},
    {"Exp", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_EXP},
    {"Expm1", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_EXPM1},
    {"Floor", lower_rounding, "T", PLUMB_FLOATS, .variant = PLUMB_FLOOR},
    {"Greater", lower_swapped, "TT", PLUMB_NUMBERS, .variant = PLUMB_LESS},
    {"GreaterOrEqual", lower_swapped, "TT", PLUMB_NUMBERS, .variant = PLUMB_LESS_EQUAL},
    {"IsInf", lower_is_inf, "T", PLUMB_FLOATS | ONNX_NARROW, "detect_negative detect_positive"},
    {"IsNaN", lower_is_nan, "T", PLUMB_FLOATS | ONNX_NARROW},
    {"Less", lower_fold, "TT", PLUMB_NUMBERS, .variant = PLUMB_LESS},
    {"LessOrEqual", lower_fold, "TT", PLUMB_NUMBERS, .variant = PLUMB_LESS_EQUAL},
    {"Log", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_LOG},
    {"Log1p", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_LOG1P},
    {"Max", lower_fold, "T*", PLUMB_NUMBERS, .variant = PLUMB_MAX},
    {"Mean", lower_mean, "T*", ONNX_REALS, .variant = PLUMB_ADD},
    {"Min", lower_fold, "T*", PLUMB_NUMBERS, .variant = PLUMB_MIN},
    {"Mod", lower_mod, "TT", PLUMB_NUMBERS, "fmod", PLUMB_REM},
    {"Mul", lower_fold, "TT", PLUMB_NUMBERS, .variant = PLUMB_MUL},
    {"Neg", lower_unary, "T", PLUMB_FLOATS | PLUMB_SIGNED, .variant = PLUMB_NEG},
    {"Not", lower_unary, "b", .variant = PLUMB_NOT},
    {"Or", lower_fold, "bb", .variant = PLUMB_OR},
    {"Pow", lower_pow, "Ta", PLUMB_FLOATS | PLUMB_SIGNED},
    {"Reciprocal", lower_reciprocal, "T", PLUMB_FLOATS},
    {"Round", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_ROUND},
    {"Sigmoid", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_SIGMOID},
    {"Sign", lower_sign, "T", PLUMB_NUMBERS},
    {"Sin", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_SIN},
    {"Sinh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_SINH},
    {"Sqrt", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_SQRT},
    {"Sub", lower_fold, "TT", PLUMB_NUMBERS, .variant = PLUMB_SUB},
    {"Sum", lower_fold, "T*", ONNX_REALS, .variant = PLUMB_ADD},
    {"Tan", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_TAN},
    {"Tanh", lower_unary, "T", PLUMB_FLOATS, .variant = PLUMB_TANH},
    {"Where", lower_where, "bTT", ONNX_ANY},
    {"Xor", lower_fold, "bb", .variant = PLUMB_XOR},
    {NULL},
};
