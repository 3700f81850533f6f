// arith.c: MLIR's `arith` and `math`, on scalars and tensors.
//
// Their integers have no sign: each operation says how it reads the bits. Plumb holds them as
// signed, so an operand is first read as the row asks, and the result is cut to its declared width.
// That also serves i1, whose true is -1 when it is signed, and such types as i4.
#include <float.h>
#include <math.h>

#include "import/formulas/expression.h"
#include "import/formulas/fixed_point.h"
#include "import/mlir/scope.h"

// A row's variant says how it reads integer operands.
enum { AS_HELD, AS_SIGNED, AS_UNSIGNED };
enum { MAX_OPERANDS = 3 };

static bool fills_its_holder(const mlir_type *type) {
  return type->bits >= 8 * (int)plumb_type_size(type->element);
}

static MlirValue read_operand(const mlir_node *node, size_t index, int reading) {
  plumb_builder *b = node->b;
  MlirValue x = node->in[index];
  // Only the condition of a select may be a scalar among tensors.
  if (plumb_rank_of(b, x))
    x = plumb_expect_shape(b, x, plumb_shape_of(b, node->in[node->input_count - 1]), "an operand");
  mlir_type type = plumb_mlir_operand_type(node, index);
  if (reading == AS_HELD || plumb_is_float(type.element)) return x;
  if (type.element == PLUMB_BOOL)
    return plumb_express(b, reading == AS_SIGNED ? "x: -i8(x)" : "x: ui8(x)", &x);
  if (reading == AS_SIGNED) return x;
  x = plumb_as_unsigned(b, x);
  if (fills_its_holder(&type)) return x;
  int64_t mask = (int64_t)((UINT64_C(1) << type.bits) - 1);
  return plumb_binary(b, PLUMB_AND, x, plumb_integer(b, plumb_type_of(b, x), mask));
}

static MlirValue as_result(const mlir_node *node, size_t index, MlirValue y) {
  plumb_builder *b = node->b;
  mlir_type type = plumb_mlir_result_type(node, index);
  if (type.element == PLUMB_BOOL && plumb_type_kind(plumb_type_of(b, y)) & PLUMB_INTEGERS)
    return plumb_express(b, "y: (y & 1) == 1", &y);
  return plumb_mlir_convert(b, y, &type);
}

static MlirValue evaluate(const mlir_node *node, const char *formula, int reading, size_t result) {
  MlirValue x[MAX_OPERANDS] = {0};
  for (size_t i = 0; i < node->input_count; i++) x[i] = read_operand(node, i, reading);
  return as_result(node, result, plumb_express(node->b, formula, x));
}

static MlirValue lower_formula(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return evaluate(node, node->op->formula, node->op->variant, 0);
}

// For a formula whose value depends on the width of the type that it is computed in.
static void require_full_width(const mlir_node *node) {
  mlir_type type = plumb_mlir_operand_type(node, 0);
  if (!fills_its_holder(&type))
    plumb_unsupported(
        node->b, "it is not supported on %s; extend the operand to a wider type first", type.text);
}

static MlirValue lower_at_full_width(plumb_builder *b, const mlir_node *node) {
  require_full_width(node);
  return lower_formula(b, node);
}

// The row's formula gives the second result, which is the carry or the upper half.
static MlirValue lower_extended(plumb_builder *b, const mlir_node *node, const char *low) {
  (void)b;
  require_full_width(node);
  node->out[1].tensor = evaluate(node, node->op->formula, node->op->variant, 1);
  return evaluate(node, low, AS_SIGNED, 0);
}

static MlirValue lower_extended_sum(plumb_builder *b, const mlir_node *node) {
  return lower_extended(b, node, "x, y: x + y");
}

static MlirValue lower_extended_product(plumb_builder *b, const mlir_node *node) {
  return lower_extended(b, node, "x, y: x * y");
}

static MlirValue lower_sincos(plumb_builder *b, const mlir_node *node) {
  (void)b;
  node->out[1].tensor = evaluate(node, "x: cos(x)", AS_HELD, 1);
  return evaluate(node, "x: sin(x)", AS_HELD, 0);
}

// The predicates are eq and ne, then four signed ones and the same four unsigned.
static MlirValue lower_compare_integers(plumb_builder *b, const mlir_node *node) {
  static const char *const signs[] = {"==", "!=", "<", "<=", ">", ">=", "<", "<=", ">", ">="};
  enum { FIRST_SIGNED = 2, FIRST_UNSIGNED = 6 };
  int predicate = plumb_mlir_axis(node, "predicate", PLUMB_COUNT(signs));
  int reading = predicate < FIRST_SIGNED     ? AS_HELD
                : predicate < FIRST_UNSIGNED ? AS_SIGNED
                                             : AS_UNSIGNED;
  return evaluate(node, plumb_format(b->arena, "x, y: x %s y", signs[predicate]), reading, 0);
}

// An unordered predicate, which a NaN makes true, is the negation of an ordered one.
static MlirValue lower_compare_floats(plumb_builder *b, const mlir_node *node) {
  static const char *const tests[] = {
      "x < y & y < x",     // false
      "x == y",            // oeq
      "x > y",             // ogt
      "x >= y",            // oge
      "x < y",             // olt
      "x <= y",            // ole
      "x < y | x > y",     // one
      "x == x & y == y",   // ord
      "!(x < y | x > y)",  // ueq
      "!(x <= y)",         // ugt
      "!(x < y)",          // uge
      "!(x >= y)",         // ult
      "!(x > y)",          // ule
      "x != y",            // une
      "x != x | y != y",   // uno
      "!(x < y & y < x)",  // true
  };
  const char *test = tests[plumb_mlir_axis(node, "predicate", PLUMB_COUNT(tests))];
  return evaluate(node, plumb_format(b->arena, "x, y: %s", test), AS_HELD, 0);
}

static MlirValue lower_truncate_float(plumb_builder *b, const mlir_node *node) {
  if (plumb_mlir_int(node, "roundingmode", 0))
    plumb_unsupported(b, "only the rounding mode to_nearest_even is supported");
  return lower_formula(b, node);
}

// A cast straight to a boolean would not truncate, and one to a signed type would saturate early.
static MlirValue lower_float_to_integer(plumb_builder *b, const mlir_node *node) {
  plumb_type type = plumb_mlir_result_element(node, 0);
  if (type == PLUMB_BOOL) type = PLUMB_I8;
  if (node->op->variant == AS_UNSIGNED) type = plumb_bits_type(type);
  return as_result(node, 0, plumb_cast(b, node->in[0], type));
}

static MlirValue lower_bitcast(plumb_builder *b, const mlir_node *node) {
  mlir_type from = plumb_mlir_operand_type(node, 0), to = plumb_mlir_result_type(node, 0);
  if (from.narrow_float || to.narrow_float) {
    MlirValue bits = from.narrow_float
                         ? plumb_narrow_float_to_bits(b, node->in[0], from.narrow_float)
                         : read_operand(node, 0, AS_UNSIGNED);
    return to.narrow_float ? plumb_narrow_float_from_bits(b, bits, to.narrow_float)
                           : as_result(node, 0, bits);
  }
  if (from.element == to.element) return node->in[0];
  if (plumb_type_size(from.element) != plumb_type_size(plumb_held_element(b, &to)))
    plumb_unsupported(b, "the bits of an f64 are needed, so it cannot be demoted");
  return plumb_map(b, PLUMB_BITCAST, to.element, node->in);
}

static double smallest_normal(const mlir_type *type) {
  const plumb_narrow_float *narrow = type->narrow_float;
  if (narrow) return ldexp(1, narrow->mantissa ? 1 - narrow->bias : -narrow->bias);
  if (type->element == PLUMB_F16) return 0x1p-14;
  return type->element == PLUMB_F64 ? DBL_MIN : FLT_MIN;
}

static MlirValue lower_is_normal(plumb_builder *b, const mlir_node *node) {
  mlir_type type = plumb_mlir_operand_type(node, 0);
  MlirValue x[] = {node->in[0], plumb_like(b, node->in[0], smallest_normal(&type))};
  return plumb_express(b, "x, smallest: abs(x) >= smallest & abs(x) < inf", x);
}

// A formula of several steps, which for f16 and bf16 are taken in f32 and rounded once.
static MlirValue lower_widened(plumb_builder *b, const mlir_node *node) {
  MlirValue x[MAX_OPERANDS] = {0};
  for (size_t i = 0; i < node->input_count; i++)
    x[i] = plumb_widen(b, read_operand(node, i, AS_SIGNED));
  return as_result(node, 0, plumb_express(b, node->op->formula, x));
}

#define UNARY(name, reading, text) \
  {name, lower_formula, 1, .variant = (reading), .formula = "x: " text}
#define BINARY(name, reading, text) \
  {name, lower_formula, 2, .variant = (reading), .formula = "x, y: " text}
#define MATH(name, text) UNARY("math." name, AS_HELD, text)

const mlir_op plumb_arith_ops[] = {
    BINARY("arith.addf", AS_HELD, "x + y"),
    BINARY("arith.addi", AS_SIGNED, "x + y"),
    BINARY("arith.andi", AS_HELD, "x & y"),
    BINARY("arith.ceildivsi", AS_SIGNED, "x % y != 0 & (x < 0) == (y < 0) ? x / y + 1 : x / y"),
    BINARY("arith.ceildivui", AS_UNSIGNED, "x % y != 0 ? x / y + 1 : x / y"),
    BINARY("arith.divf", AS_HELD, "x / y"),
    BINARY("arith.divsi", AS_SIGNED, "x / y"),
    BINARY("arith.divui", AS_UNSIGNED, "x / y"),
    BINARY("arith.floordivsi", AS_SIGNED, "x % y != 0 & (x < 0) != (y < 0) ? x / y - 1 : x / y"),
    BINARY("arith.maximumf", AS_HELD, "max(x, y)"),
    BINARY("arith.maxnumf", AS_HELD, "is_nan(x) | x < y ? y : x"),
    BINARY("arith.maxsi", AS_SIGNED, "max(x, y)"),
    BINARY("arith.maxui", AS_UNSIGNED, "max(x, y)"),
    BINARY("arith.minimumf", AS_HELD, "min(x, y)"),
    BINARY("arith.minnumf", AS_HELD, "is_nan(x) | x > y ? y : x"),
    BINARY("arith.minsi", AS_SIGNED, "min(x, y)"),
    BINARY("arith.minui", AS_UNSIGNED, "min(x, y)"),
    BINARY("arith.mulf", AS_HELD, "x * y"),
    BINARY("arith.muli", AS_SIGNED, "x * y"),
    BINARY("arith.ori", AS_HELD, "x | y"),
    BINARY("arith.remf", AS_HELD, "x % y"),
    BINARY("arith.remsi", AS_SIGNED, "x % y"),
    BINARY("arith.remui", AS_UNSIGNED, "x % y"),
    BINARY("arith.shli", AS_SIGNED, "x << y"),
    BINARY("arith.shrsi", AS_SIGNED, "x >> y"),
    BINARY("arith.shrui", AS_UNSIGNED, "x >> y"),
    BINARY("arith.subf", AS_HELD, "x - y"),
    BINARY("arith.subi", AS_SIGNED, "x - y"),
    BINARY("arith.xori", AS_HELD, "x ^ y"),
    UNARY("arith.negf", AS_HELD, "-x"),
    UNARY("arith.extf", AS_HELD, "x"),
    UNARY("arith.extsi", AS_SIGNED, "x"),
    UNARY("arith.extui", AS_UNSIGNED, "x"),
    UNARY("arith.index_cast", AS_SIGNED, "x"),
    UNARY("arith.index_castui", AS_UNSIGNED, "x"),
    UNARY("arith.sitofp", AS_SIGNED, "x"),
    UNARY("arith.trunci", AS_SIGNED, "x"),
    UNARY("arith.uitofp", AS_UNSIGNED, "x"),
    {"arith.truncf", lower_truncate_float, 1, .formula = "x: x"},
    {"arith.fptosi", lower_float_to_integer, 1, .variant = AS_SIGNED},
    {"arith.fptoui", lower_float_to_integer, 1, .variant = AS_UNSIGNED},
    {"arith.bitcast", lower_bitcast, 1},
    {"arith.cmpf", lower_compare_floats, 2},
    {"arith.cmpi", lower_compare_integers, 2},
    {"arith.select", lower_formula, 3, .formula = "p, x, y: p ? x : y"},
    {"arith.addui_extended", lower_extended_sum, 2, 0, AS_UNSIGNED, "x, y: x + y < x"},
    {"arith.mulsi_extended", lower_extended_product, 2, 0, AS_SIGNED, "x, y: high_product(x, y)"},
    {"arith.mului_extended", lower_extended_product, 2, 0, AS_UNSIGNED, "x, y: high_product(x, y)"},
    MATH("absf", "abs(x)"),
    MATH("acos", "acos(x)"),
    MATH("acosh", "acosh(x)"),
    MATH("asin", "asin(x)"),
    MATH("asinh", "asinh(x)"),
    MATH("atan", "atan(x)"),
    MATH("atanh", "atanh(x)"),
    MATH("cbrt", "cbrt(x)"),
    MATH("ceil", "ceil(x)"),
    MATH("cos", "cos(x)"),
    MATH("cosh", "cosh(x)"),
    MATH("erf", "erf(x)"),
    MATH("erfc", "erfc(x)"),
    MATH("exp", "exp(x)"),
    MATH("exp2", "pow(2, x)"),
    MATH("expm1", "expm1(x)"),
    MATH("floor", "floor(x)"),
    MATH("isfinite", "abs(x) < inf"),
    MATH("isinf", "is_inf(x)"),
    MATH("isnan", "is_nan(x)"),
    MATH("log", "log(x)"),
    MATH("log1p", "log1p(x)"),
    MATH("round", "round_away(x)"),
    MATH("roundeven", "round(x)"),
    MATH("sin", "sin(x)"),
    MATH("sinh", "sinh(x)"),
    MATH("sqrt", "sqrt(x)"),
    MATH("tan", "tan(x)"),
    MATH("tanh", "tanh(x)"),
    MATH("trunc", "x < 0 ? ceil(x) : floor(x)"),
    UNARY("math.absi", AS_SIGNED, "abs(x)"),
    UNARY("math.ctpop", AS_UNSIGNED, "count_ones(x)"),
    BINARY("math.atan2", AS_HELD, "atan2(x, y)"),
    BINARY("math.copysign", AS_HELD, "copysign(x, y)"),
    BINARY("math.ipowi", AS_SIGNED, "pow(x, y)"),
    BINARY("math.powf", AS_HELD, "pow(x, y)"),
    {"math.ctlz", lower_at_full_width, 1, .formula = "x: leading_zeros(x)"},
    {"math.cttz", lower_at_full_width, 1, .formula = "x: count_ones(!x & x - 1)"},
    {"math.clampf", lower_formula, 3, .formula = "x, low, high: max(min(x, high), low)"},
    {"math.fma", lower_widened, 3, .formula = "x, y, z: x * y + z"},
    // A large exponent may lose its parity when it becomes a float, so the sign is found apart.
    {"math.fpowi", lower_widened, 2,
     .formula = "x, n: p = pow(abs(x), cast(n, x)); (n & 1) == 1 ? copysign(p, x) : p"},
    // Dividing by the logarithm of the base is not exact at its powers, where a floor often
    // follows.
    {"math.log2", lower_widened, 1,
     .formula = "x: y = log(x) / log(2); pow(2, round(y)) == x ? round(y) : y"},
    {"math.log10", lower_widened, 1,
     .formula = "x: y = log(x) / log(10); pow(10, round(y)) == x ? round(y) : y"},
    {"math.rsqrt", lower_widened, 1, .formula = "x: 1 / sqrt(x)"},
    {"math.isnormal", lower_is_normal, 1},
    {"math.sincos", lower_sincos, 1},
    {NULL},
};
