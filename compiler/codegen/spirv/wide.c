// wide.c: 64-bit integers as two words. Nothing here branches, or shifts a word by 32 or more,
// which SPIR-V leaves undefined.
#include <string.h>

#include "codegen/spirv/translation.h"

static expression add(expression x, expression y) { return binary(SpvOpIAdd, x, y); }
static expression sub(expression x, expression y) { return binary(SpvOpISub, x, y); }
static expression bit_or(expression x, expression y) { return binary(SpvOpBitwiseOr, x, y); }
static scalar widened(expression x) { return (scalar){x, word(x, 0)}; }

scalar plumb_wide_select(expression condition, scalar x, scalar y) {
  return (scalar){select_value(condition, x.low, y.low), select_value(condition, x.high, y.high)};
}

scalar plumb_wide_add(scalar x, scalar y) {
  expression low = add(x.low, y.low);
  return (scalar){low, add(add(x.high, y.high), bool_to_word(compare(SpvOpULessThan, low, x.low)))};
}

scalar plumb_wide_sub(scalar x, scalar y) {
  expression borrow = bool_to_word(compare(SpvOpULessThan, x.low, y.low));
  return (scalar){sub(x.low, y.low), sub(sub(x.high, y.high), borrow)};
}

scalar plumb_wide_product(expression x, expression y) {
  expression both = apply(SpvOpUMulExtended, WIDE_PRODUCT, x, y);
  return (scalar){component(both, 0), component(both, 1)};
}

scalar plumb_wide_mul(scalar x, scalar y) {
  scalar first = plumb_wide_product(x.low, y.low);
  expression across = add(binary(SpvOpIMul, x.low, y.high), binary(SpvOpIMul, x.high, y.low));
  return (scalar){first.low, add(first.high, across)};
}

expression plumb_wide_less(scalar x, scalar y, bool is_signed) {
  return select_value(compare(SpvOpIEqual, x.high, y.high), compare(SpvOpULessThan, x.low, y.low),
                      compare(is_signed ? SpvOpSLessThan : SpvOpULessThan, x.high, y.high));
}

expression plumb_wide_differ(scalar x, scalar y) {
  return binary(SpvOpLogicalOr, compare(SpvOpINotEqual, x.low, y.low),
                compare(SpvOpINotEqual, x.high, y.high));
}

// A left shift, or a right shift if the words are swapped. Bits move from `low` into `high`, which
// are shifted by `source_op` and `target_op`. `carry_op` extracts the bits that cross between them,
// and `fill` replaces `low` when the amount is 32 or more.
static scalar shift(scalar x, expression amount, SpvOp source_op, SpvOp target_op, SpvOp carry_op,
                    expression fill) {
  expression within = binary_imm(SpvOpBitwiseAnd, amount, 31),
             first = binary(source_op, x.low, within);
  expression carry =
      binary(carry_op, binary_imm(carry_op, x.low, 1), sub(word(within, 31), within));
  scalar short_shift = {first, bit_or(binary(target_op, x.high, within), carry)};
  return plumb_wide_select(compare(SpvOpIEqual, within, amount), short_shift,
                           (scalar){fill, first});
}

static scalar swapped(scalar x) { return (scalar){x.high, x.low}; }

scalar plumb_wide_shift_left(scalar x, scalar y) {
  return shift(x, y.low, SpvOpShiftLeftLogical, SpvOpShiftLeftLogical, SpvOpShiftRightLogical,
               word(x.low, 0));
}

static scalar shift_right(scalar x, scalar y, SpvOp op, expression fill) {
  return swapped(shift(swapped(x), y.low, op, SpvOpShiftRightLogical, SpvOpShiftLeftLogical, fill));
}

scalar plumb_wide_shift_right(scalar x, scalar y) {
  return shift_right(x, y, SpvOpShiftRightLogical, word(x.low, 0));
}

scalar plumb_wide_shift_right_signed(scalar x, scalar y) {
  return shift_right(x, y, SpvOpShiftRightArithmetic,
                     binary_imm(SpvOpShiftRightArithmetic, x.high, 31));
}

static expression is_negative(expression x) { return compare(SpvOpSLessThan, x, word(x, 0)); }

static scalar negated_if(expression condition, scalar x) {
  return plumb_wide_select(condition, plumb_wide_sub(widened(word(x.low, 0)), x), x);
}

static scalar magnitude(scalar x) { return negated_if(is_negative(x.high), x); }

// x * factor, which an f32 must hold exactly.
static expression scaled(expression x, double factor) {
  float narrow = (float)factor;
  uint64_t bits = 0;
  if (x->type == F64) memcpy(&bits, &factor, sizeof factor);
  else memcpy(&bits, &narrow, sizeof narrow);
  return binary(SpvOpFMul, x, constant(x->writer, x->type, bits));
}

// An f64 is rounded once, but an f32 up to three times.
static expression sum_of_halves(plumb_spirv_type type, scalar x) {
  return binary(SpvOpFAdd, scaled(convert(SpvOpConvertUToF, type, x.high), 0x1p32),
                convert(SpvOpConvertUToF, type, x.low));
}

// Converts the leading 32 bits, with a sticky bit for the rest, so that it rounds only once.
static expression nearest_f32(scalar x) {
  scalar count = {binary_imm(SpvOpIAdd, extended(GLSLstd450FindUMsb, x.high, NULL, NULL), 1)};
  scalar leading = plumb_wide_shift_right(x, count);
  expression is_inexact = compare(SpvOpINotEqual, plumb_wide_shift_left(leading, count).low, x.low);
  expression power =
      as(F32, binary_imm(SpvOpShiftLeftLogical, binary_imm(SpvOpIAdd, count.low, 127), 23));
  return binary(SpvOpFMul,
                convert(SpvOpConvertUToF, F32, bit_or(leading.low, bool_to_word(is_inexact))),
                power);
}

expression plumb_wide_to_float(plumb_spirv_type type, scalar x, bool is_signed) {
  if (!is_signed) return type == F64 ? sum_of_halves(F64, x) : nearest_f32(x);
  expression size = plumb_wide_to_float(type, magnitude(x), false);
  return select_value(is_negative(x.high), convert(SpvOpFNegate, type, size), size);
}

scalar plumb_wide_from_float(expression x, bool is_signed) {
  if (is_signed)
    return negated_if(compare(SpvOpFOrdLessThan, x, constant(x->writer, x->type, 0)),
                      plumb_wide_from_float(extended(GLSLstd450FAbs, x, NULL, NULL), false));
  expression high = extended(GLSLstd450Floor, scaled(x, 0x1p-32), NULL, NULL);
  expression low = binary(SpvOpFSub, x, scaled(high, 0x1p32));
  return (scalar){convert(SpvOpConvertFToU, WORD, low), convert(SpvOpConvertFToU, WORD, high)};
}

// Each iteration estimates the quotient in f32, scaled down so that it is never too large, and
// subtracts that many divisors. What remains is less than 2^-18 of the quotient, plus 1.
scalar plumb_wide_divide(scalar x, scalar y) {
  expression one = as(F32, word(x.low, 0x3F800000));
  expression inverse = scaled(binary(SpvOpFDiv, one, sum_of_halves(F32, y)), 1 - 0x1p-19);
  scalar quotient = widened(word(x.low, 0));
  for (int iteration = 0; iteration < 4; iteration++) {
    scalar part = plumb_wide_from_float(binary(SpvOpFMul, sum_of_halves(F32, x), inverse), false);
    quotient = plumb_wide_add(quotient, part);
    x = plumb_wide_sub(x, plumb_wide_mul(part, y));
  }
  expression fits_again = convert(SpvOpLogicalNot, BOOL, plumb_wide_less(x, y, false));
  return plumb_wide_add(quotient, widened(bool_to_word(fits_again)));
}

scalar plumb_wide_divide_signed(scalar x, scalar y) {
  return negated_if(is_negative(binary(SpvOpBitwiseXor, x.high, y.high)),
                    plumb_wide_divide(magnitude(x), magnitude(y)));
}
