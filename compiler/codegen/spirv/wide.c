// wide.c: 64-bit integers as two words. Nothing here branches, or shifts a word by 32 or more,
// which SPIR-V leaves undefined.
#include <string.h>

#include "codegen/spirv/translation.h"

static expression plus(expression x, expression y) { return binary(SpvOpIAdd, x, y); }
static expression minus(expression x, expression y) { return binary(SpvOpISub, x, y); }
static expression either(expression x, expression y) { return binary(SpvOpBitwiseOr, x, y); }
static number widened(expression x) { return (number){x, word(x, 0)}; }

number plumb_wide_choose(expression condition, number x, number y) {
  return (number){choose(condition, x.low, y.low), choose(condition, x.high, y.high)};
}

number plumb_wide_add(number x, number y) {
  expression low = plus(x.low, y.low);
  return (number){low, plus(plus(x.high, y.high), one_if(test(SpvOpULessThan, low, x.low)))};
}

number plumb_wide_sub(number x, number y) {
  expression borrow = one_if(test(SpvOpULessThan, x.low, y.low));
  return (number){minus(x.low, y.low), minus(minus(x.high, y.high), borrow)};
}

number plumb_wide_product(expression x, expression y) {
  expression both = apply(SpvOpUMulExtended, WIDE_PRODUCT, x, y);
  return (number){component(both, 0), component(both, 1)};
}

number plumb_wide_mul(number x, number y) {
  number first = plumb_wide_product(x.low, y.low);
  expression across = plus(binary(SpvOpIMul, x.low, y.high), binary(SpvOpIMul, x.high, y.low));
  return (number){first.low, plus(first.high, across)};
}

number plumb_wide_mul_high(number x, number y) {
  expression carry = plumb_wide_product(x.low, y.low).high;
  number first = plumb_wide_add(plumb_wide_product(x.high, y.low), widened(carry));
  number second = plumb_wide_add(plumb_wide_product(x.low, y.high), widened(first.low));
  number carries = plumb_wide_add(widened(first.high), widened(second.high));
  return plumb_wide_add(plumb_wide_product(x.high, y.high), carries);
}

expression plumb_wide_less(number x, number y, bool is_signed) {
  return choose(test(SpvOpIEqual, x.high, y.high), test(SpvOpULessThan, x.low, y.low),
                test(is_signed ? SpvOpSLessThan : SpvOpULessThan, x.high, y.high));
}

expression plumb_wide_differ(number x, number y) {
  return test(SpvOpLogicalOr, test(SpvOpINotEqual, x.low, y.low),
              test(SpvOpINotEqual, x.high, y.high));
}

// Bits move from the word `low` of the result towards its `high`: by `along`, and `back` for those
// that cross over. `ahead` shifts the word that they leave, and `fill` is what follows them.
static number shift(number x, expression amount, SpvOp ahead, SpvOp along, SpvOp back,
                    expression fill) {
  expression within = with(SpvOpBitwiseAnd, amount, 31), first = binary(ahead, x.low, within);
  expression crossing = binary(back, with(back, x.low, 1), minus(word(within, 31), within));
  number near = {first, either(binary(along, x.high, within), crossing)};
  return plumb_wide_choose(test(SpvOpIEqual, within, amount), near, (number){fill, first});
}

static number swapped(number x) { return (number){x.high, x.low}; }

number plumb_wide_shift_left(number x, number y) {
  return shift(x, y.low, SpvOpShiftLeftLogical, SpvOpShiftLeftLogical, SpvOpShiftRightLogical,
               word(x.low, 0));
}

static number shift_right(number x, number y, SpvOp op, expression fill) {
  return swapped(shift(swapped(x), y.low, op, SpvOpShiftRightLogical, SpvOpShiftLeftLogical, fill));
}

number plumb_wide_shift_right(number x, number y) {
  return shift_right(x, y, SpvOpShiftRightLogical, word(x.low, 0));
}

number plumb_wide_shift_right_signed(number x, number y) {
  return shift_right(x, y, SpvOpShiftRightArithmetic, with(SpvOpShiftRightArithmetic, x.high, 31));
}

static expression is_negative(expression x) { return test(SpvOpSLessThan, x, word(x, 0)); }

static number negated_if(expression condition, number x) {
  return plumb_wide_choose(condition, plumb_wide_sub(widened(word(x.low, 0)), x), x);
}

static number magnitude(number x) { return negated_if(is_negative(x.high), x); }

// x * factor, which an f32 must hold exactly.
static expression scaled(expression x, double factor) {
  float narrow = (float)factor;
  uint64_t bits = 0;
  if (x->type == F64) memcpy(&bits, &factor, sizeof factor);
  else memcpy(&bits, &narrow, sizeof narrow);
  return binary(SpvOpFMul, x, constant(x->writer, x->type, bits));
}

// An f64 is rounded once, but an f32 up to three times.
static expression sum_of_halves(plumb_spirv_type type, number x) {
  return binary(SpvOpFAdd, scaled(convert(SpvOpConvertUToF, type, x.high), 0x1p32),
                convert(SpvOpConvertUToF, type, x.low));
}

// Converts the leading 32 bits, the last of which is set if any after it is.
static expression nearest_f32(number x) {
  number count = {with(SpvOpIAdd, extended(GLSLstd450FindUMsb, x.high, NULL, NULL), 1)};
  number leading = plumb_wide_shift_right(x, count);
  expression is_inexact = test(SpvOpINotEqual, plumb_wide_shift_left(leading, count).low, x.low);
  expression power = as(F32, with(SpvOpShiftLeftLogical, with(SpvOpIAdd, count.low, 127), 23));
  return binary(SpvOpFMul, convert(SpvOpConvertUToF, F32, either(leading.low, one_if(is_inexact))),
                power);
}

expression plumb_wide_to_float(plumb_spirv_type type, number x, bool is_signed) {
  if (!is_signed) return type == F64 ? sum_of_halves(F64, x) : nearest_f32(x);
  expression size = plumb_wide_to_float(type, magnitude(x), false);
  return choose(is_negative(x.high), convert(SpvOpFNegate, type, size), size);
}

number plumb_wide_from_float(expression x, bool is_signed) {
  if (is_signed)
    return negated_if(test(SpvOpFOrdLessThan, x, constant(x->writer, x->type, 0)),
                      plumb_wide_from_float(extended(GLSLstd450FAbs, x, NULL, NULL), false));
  expression high = extended(GLSLstd450Floor, scaled(x, 0x1p-32), NULL, NULL);
  expression low = binary(SpvOpFSub, x, scaled(high, 0x1p32));
  return (number){convert(SpvOpConvertFToU, WORD, low), convert(SpvOpConvertFToU, WORD, high)};
}

// Each round takes off an f32's estimate of the quotient, made small enough to be sure that it
// fits. That leaves less than 2^-18 of the quotient, plus 1.
number plumb_wide_divide(number x, number y) {
  expression one = as(F32, word(x.low, 0x3F800000));
  expression inverse = scaled(binary(SpvOpFDiv, one, sum_of_halves(F32, y)), 1 - 0x1p-19);
  number quotient = widened(word(x.low, 0));
  for (int round = 0; round < 4; round++) {
    number part = plumb_wide_from_float(binary(SpvOpFMul, sum_of_halves(F32, x), inverse), false);
    quotient = plumb_wide_add(quotient, part);
    x = plumb_wide_sub(x, plumb_wide_mul(part, y));
  }
  expression fits_again = convert(SpvOpLogicalNot, BOOL, plumb_wide_less(x, y, false));
  return plumb_wide_add(quotient, widened(one_if(fits_again)));
}

number plumb_wide_divide_signed(number x, number y) {
  return negated_if(is_negative(binary(SpvOpBitwiseXor, x.high, y.high)),
                    plumb_wide_divide(magnitude(x), magnitude(y)));
}
