// elementwise.c: the operations that are a formula of their operands' elements.
#include <string.h>

#include "import/stablehlo/body.h"

enum { MAX_OPERANDS = 3 };

// CHLO's attribute says where the axes of the operand of lower rank go.
static MlirValue with_broadcast_axes(const mlir_node *node, MlirValue x, int rank) {
  plumb_builder *b = node->b;
  if (plumb_rank_of(b, x) == rank || !plumb_mlir_has(node, "broadcast_dimensions")) return x;
  hlo_axes axes = plumb_hlo_axes(node, "broadcast_dimensions", rank);
  return axes.count ? plumb_hlo_place_axes(b, x, &axes, rank) : x;
}

// But for CHLO's, no operation broadcasts anything other than a scalar, so dynamic sizes are equal.
static MlirValue aligned(const mlir_node *node, MlirValue x) {
  plumb_builder *b = node->b;
  const plumb_shape *shape = plumb_shape_of(b, node->in[0]);
  for (size_t i = 1; i < node->input_count; i++)
    if (plumb_rank_of(b, node->in[i]) > shape->rank) shape = plumb_shape_of(b, node->in[i]);
  if (!x.ptr || !plumb_rank_of(b, x)) return x;
  if (strstr(plumb_op_name(node->source), "broadcast_"))
    return with_broadcast_axes(node, x, shape->rank);
  return plumb_expect_shape(b, x, shape, "an operand");
}

static MlirValue express(plumb_builder *b, const mlir_node *node, const char *formula) {
  plumb_complex x[MAX_OPERANDS];
  for (size_t i = 0; i < node->input_count; i++) {
    x[i].real = aligned(node, node->in[i]);
    x[i].imaginary = aligned(node, node->operands[i].imaginary);
  }
  plumb_complex y = plumb_express_complex(b, formula, x);
  // A part may depend on only some operands.
  plumb_shape shape = {0};
  for (size_t i = 0; i < node->input_count; i++)
    shape = plumb_broadcast_shapes(b, &shape, plumb_shape_of(b, x[i].real));
  y.real = plumb_broadcast(b, y.real, &shape);
  if (y.imaginary.ptr) y.imaginary = plumb_broadcast(b, y.imaginary, &shape);
  return plumb_hlo_give(node, y);
}

static MlirValue lower_formula(plumb_builder *b, const mlir_node *node) {
  return express(b, node, node->op->formula);
}

static MlirValue lower_compare(plumb_builder *b, const mlir_node *node) {
  static const char *const signs[] = {"==", "!=", ">=", ">", "<=", "<"};
  (void)plumb_mlir_attribute(node, "comparison_direction");
  const char *sign = signs[plumb_mlir_choice(node, "comparison_direction", "EQ NE GE GT LE LT")];
  int order = plumb_mlir_choice(node, "compare_type", "NOTYPE FLOAT SIGNED UNSIGNED TOTALORDER");
  bool is_total = order == 4 && plumb_is_float(plumb_type_of(b, node->in[0]));
  const char *key = is_total ? "total_order" : "";
  return express(b, node, plumb_format(b->arena, "x, y: %s(x) %s %s(y)", key, sign, key));
}

static MlirValue lower_map(plumb_builder *b, const mlir_node *node) {
  (void)b;
  mlir_tensors x = plumb_hlo_tensors(node, 0, node->input_count);
  for (size_t i = 0; i < x.count; i++) x.items[i] = aligned(node, x.items[i]);
  size_t parts = plumb_mlir_result_type(node, 0).is_complex ? 2 : 1;
  return plumb_hlo_give_tensors(
      node, parts, plumb_hlo_apply(plumb_hlo_read_body(node, 0, x.count, parts), x.items));
}

#define UNARY(name, text) {name, lower_formula, 1, MLIR_COMPLEX, .formula = "x: " text}
#define BINARY(name, text) {name, lower_formula, 2, MLIR_COMPLEX, .formula = "x, y: " text}

const mlir_op plumb_hlo_elementwise_ops[] = {
    UNARY("abs", "abs(x)"),
    UNARY("acos", "acos(x)"),
    UNARY("acosh", "acosh(x)"),
    UNARY("asin", "asin(x)"),
    UNARY("asinh", "asinh(x)"),
    UNARY("atan", "atan(x)"),
    UNARY("atanh", "atanh(x)"),
    UNARY("bessel_i1e", "bessel_i1e(x)"),
    UNARY("cbrt", "cbrt(x)"),
    UNARY("ceil", "ceil(x)"),
    UNARY("conj", "conj(x)"),
    UNARY("cosh", "cosh(x)"),
    UNARY("cosine", "cos(x)"),
    UNARY("count_leading_zeros", "leading_zeros(x)"),
    UNARY("digamma", "digamma(x)"),
    UNARY("erf", "erf(x)"),
    UNARY("erf_inv", "erf_inv(x)"),
    UNARY("erfc", "erfc(x)"),
    UNARY("exponential", "exp(x)"),
    UNARY("exponential_minus_one", "expm1(x)"),
    UNARY("floor", "floor(x)"),
    UNARY("imag", "(a, b) = x; b"),
    UNARY("is_finite", "abs(x) < inf"),
    UNARY("is_inf", "is_inf(x)"),
    UNARY("is_neg_inf", "x == -inf"),
    UNARY("is_pos_inf", "x == inf"),
    UNARY("lgamma", "lgamma(x)"),
    UNARY("log", "log(x)"),
    UNARY("log_plus_one", "log1p(x)"),
    UNARY("logistic", "sigmoid(x)"),
    UNARY("negate", "-x"),
    UNARY("not", "!x"),
    UNARY("popcnt", "count_ones(x)"),
    UNARY("real", "(a, b) = x; a"),
    UNARY("round_nearest_afz", "round_away(x)"),
    UNARY("round_nearest_even", "round(x)"),
    UNARY("rsqrt", "1 / sqrt(x)"),
    UNARY("sign", "sign(x)"),
    UNARY("sine", "sin(x)"),
    UNARY("sinh", "sinh(x)"),
    UNARY("sqrt", "sqrt(x)"),
    UNARY("square", "x * x"),
    UNARY("tan", "tan(x)"),
    UNARY("tanh", "tanh(x)"),
    BINARY("add", "x + y"),
    BINARY("and", "x & y"),
    BINARY("atan2", "atan2(x, y)"),
    BINARY("complex", "(x, y)"),
    BINARY("divide", "x / y"),
    BINARY("maximum", "max(x, y)"),
    BINARY("minimum", "min(x, y)"),
    BINARY("mulhi", "high_product(x, y)"),
    BINARY("multiply", "x * y"),
    BINARY("next_after", "next_after(x, y)"),
    BINARY("or", "x | y"),
    BINARY("polygamma", "polygamma(x, y)"),
    BINARY("power", "pow(x, y)"),
    BINARY("remainder", "x % y"),
    BINARY("shift_left", "x << y"),
    BINARY("shift_right_arithmetic", "bitcast(signed(x) >> signed(y), x)"),
    BINARY("shift_right_logical", "bitcast(unsigned(x) >> unsigned(y), x)"),
    BINARY("subtract", "x - y"),
    BINARY("xor", "x ^ y"),
    BINARY("zeta", "zeta(x, y)"),
    {"clamp", lower_formula, 3, MLIR_COMPLEX, .formula = "low, x, high: min(max(x, low), high)"},
    {"select", lower_formula, 3, MLIR_COMPLEX, .formula = "p, x, y: p ? x : y"},
    {"compare", lower_compare, 2, MLIR_COMPLEX},
    {"map", lower_map, 1, MLIR_COMPLEX | MLIR_MORE},
    {NULL},
};
