// arithmetic.c: one lane of each operation of `arith` and `math`. The element emitter has already
// kept shifts, divisors and conversions within the ranges where they are defined.
#include <mlir-c/BuiltinAttributes.h>

#include "codegen/spirv/translation.h"
#include "support/fatal.h"

typedef struct call call;
typedef struct rule {
  const char *name;
  scalar (*write)(const call *c);
  uint32_t op;  // Of SPIR-V, or of GLSL.std.450.
  bool is_signed;
  scalar (*wide)(scalar x, scalar y);
} rule;

struct call {
  MlirOperation op;
  const rule *rule;
  format from, to;  // Of the last operand, and of the result.
  scalar x, y, z;
};

static plumb_spirv_type float_type(format f) { return f.width == 64 ? F64 : F32; }

// An integer of up to 32 bits, extended to a word.
static expression extend(expression x, int width, bool is_signed) {
  if (width == 1) x = bool_to_word(x);
  if (width >= 32 || !is_signed) return x;
  uint32_t spare = 32 - (uint32_t)width;
  return binary_imm(SpvOpShiftRightArithmetic, binary_imm(SpvOpShiftLeftLogical, x, spare), spare);
}

static scalar wrap(expression x, int width) {
  if (width < 32) x = binary_imm(SpvOpBitwiseAnd, x, (1U << width) - 1);
  return (scalar){width == 1 ? compare(SpvOpINotEqual, x, word(x, 0)) : x};
}

static expression operand(const call *c, scalar x) {
  return extend(x.low, c->from.width, c->rule->is_signed);
}

// Where 64-bit integers are native, they are still two words between operations. A driver drops the
// casts between one and the next.
static bool is_native(scalar x) { return x.high && x.low->writer->has_int64; }

static expression joined(plumb_spirv_type type, scalar x) {
  return as(type, apply(SpvOpCompositeConstruct, WORDS_2, x.low, x.high));
}

static scalar wide_arithmetic(const call *c) {
  if (!is_native(c->x)) return c->rule->wide(c->x, c->y);
  return plumb_spirv_to_bits((scalar){binary(c->rule->op, joined(LONG, c->x), joined(LONG, c->y))});
}

static scalar integer_arithmetic(const call *c) {
  if (c->x.high) return wide_arithmetic(c);
  return wrap(binary(c->rule->op, operand(c, c->x), operand(c, c->y)), c->to.width);
}

// Vulkan does not define OpSRem for negative operands.
static scalar integer_remainder(const call *c) {
  if (c->x.high) return plumb_wide_sub(c->x, plumb_wide_mul(wide_arithmetic(c), c->y));
  expression x = operand(c, c->x), y = operand(c, c->y);
  return wrap(binary(SpvOpISub, x, binary(SpvOpIMul, binary(c->rule->op, x, y), y)), c->to.width);
}

static scalar bitwise(const call *c) {
  SpvOp op = c->rule->op;
  if (c->to.width == 1 && op == SpvOpBitwiseXor) op = SpvOpLogicalNotEqual;
  else if (c->to.width == 1) op = op == SpvOpBitwiseAnd ? SpvOpLogicalAnd : SpvOpLogicalOr;
  return (scalar){binary(op, c->x.low, c->y.low),
                  c->x.high ? binary(op, c->x.high, c->y.high) : NULL};
}

static scalar integer_min_max(const call *c) {
  enum GLSLstd450 op = c->rule->op;
  if (!c->x.high) return wrap(extended(op, operand(c, c->x), operand(c, c->y), NULL), c->to.width);
  expression is_less = plumb_wide_less(c->x, c->y, c->rule->is_signed);
  if (op == GLSLstd450SMin || op == GLSLstd450UMin) return plumb_wide_select(is_less, c->x, c->y);
  return plumb_wide_select(is_less, c->y, c->x);
}

static expression logical_not(expression x) { return convert(SpvOpLogicalNot, BOOL, x); }
static int64_t predicate_of(const call *c) {
  return mlirIntegerAttrGetValueInt(plumb_get(c->op, "predicate"));
}

// Both comparisons handle only the predicates that plumb_code_compare emits, numbered as in arith.
static scalar compare_integers(const call *c) {
  enum { EQ, NE, SLT, SLE, ULT = 6, ULE };
  static const SpvOp ops[] = {[EQ] = SpvOpIEqual,     [NE] = SpvOpINotEqual,
                              [SLT] = SpvOpSLessThan, [SLE] = SpvOpSLessThanEqual,
                              [ULT] = SpvOpULessThan, [ULE] = SpvOpULessThanEqual};
  int64_t predicate = predicate_of(c);
  bool is_signed = predicate == SLT || predicate == SLE;
  if (!c->x.high)
    return (scalar){compare(ops[predicate], extend(c->x.low, c->from.width, is_signed),
                            extend(c->y.low, c->from.width, is_signed))};
  if (is_native(c->x))
    return (scalar){compare(ops[predicate], joined(LONG, c->x), joined(LONG, c->y))};
  if (predicate == EQ) return (scalar){logical_not(plumb_wide_differ(c->x, c->y))};
  if (predicate == NE) return (scalar){plumb_wide_differ(c->x, c->y)};
  if (predicate == SLT || predicate == ULT) return (scalar){plumb_wide_less(c->x, c->y, is_signed)};
  return (scalar){logical_not(plumb_wide_less(c->y, c->x, is_signed))};
}

static expression is_nan(expression x) { return convert(SpvOpIsNan, BOOL, x); }

// A driver may fold x == x to true, so a value is tested for NaN with OpIsNan.
static scalar compare_floats(const call *c) {
  enum { OEQ = 1, OLT = 4, OLE, UNE = 13 };
  static const SpvOp ops[] = {[OEQ] = SpvOpFOrdEqual,
                              [OLT] = SpvOpFOrdLessThan,
                              [OLE] = SpvOpFOrdLessThanEqual,
                              [UNE] = SpvOpFUnordNotEqual};
  int64_t predicate = predicate_of(c);
  if (c->x.low != c->y.low || predicate == OLT)
    return (scalar){compare(ops[predicate], c->x.low, c->y.low)};
  return (scalar){predicate == UNE ? is_nan(c->x.low) : logical_not(is_nan(c->x.low))};
}

static scalar selection(const call *c) {
  if (c->y.high) return plumb_wide_select(c->x.low, c->y, c->z);
  return (scalar){select_value(c->x.low, c->y.low, c->z.low)};
}

static scalar float_arithmetic(const call *c) {
  return (scalar){binary(c->rule->op, c->x.low, c->y.low)};
}
static scalar float_function(const call *c) {
  return (scalar){extended(c->rule->op, c->x.low, c->y.low, c->z.low)};
}

// FMin and FMax may give either operand if one is NaN.
static scalar float_min_max(const call *c) {
  expression result = select_value(is_nan(c->y.low), c->y.low, float_function(c).low);
  return (scalar){select_value(is_nan(c->x.low), c->x.low, result)};
}

static scalar resize(const call *c) {
  expression low = operand(c, c->x);
  if (c->to.width < 64) return wrap(low, c->to.width);
  return (scalar){
      low, c->rule->is_signed ? binary_imm(SpvOpShiftRightArithmetic, low, 31) : word(low, 0)};
}

static scalar to_float(const call *c) {
  plumb_spirv_type type = float_type(c->to);
  if (c->x.high) return (scalar){plumb_wide_to_float(type, c->x, c->rule->is_signed)};
  return (scalar){convert(c->rule->op, type, operand(c, c->x))};
}

// An f16 is its bits in a word, as an i16 is.
static scalar resize_float(const call *c) {
  if (c->from.width != 16 && c->to.width != 16) return to_float(c);
  c->x.low->writer->converts_f16 = true;
  plumb_spirv_require(c->x.low->writer, SpvCapabilityFloat16);
  plumb_spirv_require(c->x.low->writer, SpvCapabilityInt16);
  if (c->to.width == 16)
    return (scalar){convert(SpvOpUConvert, WORD, as(SHORT, convert(SpvOpFConvert, F16, c->x.low)))};
  expression half = as(F16, convert(SpvOpUConvert, SHORT, c->x.low));
  return (scalar){convert(SpvOpFConvert, float_type(c->to), half)};
}

static scalar to_integer(const call *c) {
  if (c->to.width == 64) return plumb_wide_from_float(c->x.low, c->rule->is_signed);
  return wrap(convert(c->rule->op, WORD, c->x.low), c->to.width);
}

scalar plumb_spirv_to_bits(scalar x) {
  if (x.low->type != F64 && x.low->type != LONG) return (scalar){as(WORD, x.low), x.high};
  expression halves = as(WORDS_2, x.low);
  return (scalar){component(halves, 0), component(halves, 1)};
}

scalar plumb_spirv_from_bits(format f, scalar bits) {
  if (!f.is_float || f.width == 16) return bits;
  return (scalar){bits.high ? joined(F64, bits) : as(F32, bits.low)};
}

static scalar bitcast(const call *c) {
  return plumb_spirv_from_bits(c->to, plumb_spirv_to_bits(c->x));
}

static const rule rules[] = {
    {"math.fma", float_function, GLSLstd450Fma},
    {"arith.addi", integer_arithmetic, SpvOpIAdd, false, plumb_wide_add},
    {"arith.subi", integer_arithmetic, SpvOpISub, false, plumb_wide_sub},
    {"arith.muli", integer_arithmetic, SpvOpIMul, false, plumb_wide_mul},
    {"arith.divui", integer_arithmetic, SpvOpUDiv, false, plumb_wide_divide},
    {"arith.divsi", integer_arithmetic, SpvOpSDiv, true, plumb_wide_divide_signed},
    {"arith.remui", integer_remainder, SpvOpUDiv, false, plumb_wide_divide},
    {"arith.remsi", integer_remainder, SpvOpSDiv, true, plumb_wide_divide_signed},
    {"arith.shli", integer_arithmetic, SpvOpShiftLeftLogical, false, plumb_wide_shift_left},
    {"arith.shrui", integer_arithmetic, SpvOpShiftRightLogical, false, plumb_wide_shift_right},
    {"arith.shrsi", integer_arithmetic, SpvOpShiftRightArithmetic, true,
     plumb_wide_shift_right_signed},
    {"arith.andi", bitwise, SpvOpBitwiseAnd},
    {"arith.ori", bitwise, SpvOpBitwiseOr},
    {"arith.xori", bitwise, SpvOpBitwiseXor},
    {"arith.minsi", integer_min_max, GLSLstd450SMin, true},
    {"arith.maxsi", integer_min_max, GLSLstd450SMax, true},
    {"arith.minui", integer_min_max, GLSLstd450UMin},
    {"arith.maxui", integer_min_max, GLSLstd450UMax},
    {"arith.cmpi", compare_integers},
    {"arith.cmpf", compare_floats},
    {"arith.select", selection},
    {"arith.addf", float_arithmetic, SpvOpFAdd},
    {"arith.subf", float_arithmetic, SpvOpFSub},
    {"arith.mulf", float_arithmetic, SpvOpFMul},
    {"arith.divf", float_arithmetic, SpvOpFDiv},
    {"arith.negf", float_arithmetic, SpvOpFNegate},
    {"arith.minimumf", float_min_max, GLSLstd450FMin},
    {"arith.maximumf", float_min_max, GLSLstd450FMax},
    {"math.absf", float_function, GLSLstd450FAbs},
    {"math.sqrt", float_function, GLSLstd450Sqrt},
    {"math.floor", float_function, GLSLstd450Floor},
    {"math.ceil", float_function, GLSLstd450Ceil},
    {"math.roundeven", float_function, GLSLstd450RoundEven},
    {"arith.extui", resize},
    {"arith.extsi", resize, 0, true},
    {"arith.trunci", resize},
    {"arith.extf", resize_float, SpvOpFConvert},
    {"arith.truncf", resize_float, SpvOpFConvert},
    {"arith.uitofp", to_float, SpvOpConvertUToF},
    {"arith.sitofp", to_float, SpvOpConvertSToF, true},
    {"arith.fptoui", to_integer, SpvOpConvertFToU},
    {"arith.fptosi", to_integer, SpvOpConvertFToS, true},
    {"arith.bitcast", bitcast},
};

scalar plumb_spirv_calculate(MlirOperation op, const scalar *operands) {
  format from = plumb_spirv_format_of(plumb_operand(op, plumb_operand_count(op) - 1));
  call c = {op,          rules,       from,       plumb_spirv_format_of(plumb_result(op)),
            operands[0], operands[1], operands[2]};
  for (; c.rule < rules + PLUMB_COUNT(rules); c.rule++)
    if (plumb_code_is_named(op, c.rule->name)) return c.rule->write(&c);
  plumb_fatal("a kernel has an operation that cannot be written as SPIR-V");
}
