// integer.c: the functions of integers and booleans. None traps or has an undefined result.
#include <assert.h>

#include "codegen/element/formulas.h"

static term operation(const char *name, term x, term y) {
  return plumb_term_binary(NULL, name, x, y);
}

static term negate(term x) { return sub(integer(0), x); }
static term is_minus_one(term x) { return equal(x, integer(UINT64_MAX)); }

// Replaces the divisors that can trap, 0 and a signed -1, by 1.
static term safe_divisor(term y, bool is_signed) {
  term traps = equal(y, integer(0));
  return where(is_signed ? ori(traps, is_minus_one(y)) : traps, integer(1), y);
}

static term quotient(term x, term y, bool is_signed) {
  term q = operation(is_signed ? "arith.divsi" : "arith.divui", x, safe_divisor(y, is_signed));
  if (is_signed) q = where(is_minus_one(y), negate(x), q);
  return where(equal(y, integer(0)), integer(UINT64_MAX), q);
}

static term remainder_of(term x, term y, bool is_signed) {
  term r = operation(is_signed ? "arith.remsi" : "arith.remui", x, safe_divisor(y, is_signed));
  return where(equal(y, integer(0)), x, r);
}

// Exponentiates by squaring, with the exponent taken as unsigned.
static term wrapped_power(term x, term y) {
  plumb_formula *f = x.formula;
  enum { PRODUCT, BASE, EXPONENT, COUNT };
  MlirValue values[COUNT];
  values[PRODUCT] = plumb_term_emit(plumb_term_like(x, integer(1)));
  values[BASE] = plumb_term_emit(x);
  values[EXPONENT] = plumb_term_emit(y);
  plumb_scope loop = plumb_code_while(f->code, COUNT, values);
  plumb_code_do(f->code, &loop,
                plumb_term_any(not_equal(term_of(f, values[EXPONENT]), integer(0))));
  term product = term_of(f, values[PRODUCT]), base = term_of(f, values[BASE]);
  term exponent = term_of(f, values[EXPONENT]);
  values[PRODUCT] = plumb_term_emit(where(has_bits(exponent, 1), mul(product, base), product));
  values[BASE] = plumb_term_emit(mul(base, base));
  values[EXPONENT] = plumb_term_emit(shr(exponent, integer(1)));
  plumb_code_end(f->code, &loop);
  return term_of(f, values[PRODUCT]);
}

static term power(term x, term y, bool is_signed) {
  term product = wrapped_power(x, y);
  if (!is_signed) return product;
  term is_whole = ori(less_equal(integer(0), y), ori(equal(x, integer(1)), is_minus_one(x)));
  return where(is_whole, product, integer(0));
}

static term mul_high(term x, term y) {
  int width = plumb_term_width(x), half = width < 32 ? width : 32;
  MlirType wide = plumb_term_integer_type(x, 2 * half);
  term product =
      mul(plumb_term_convert("arith.extsi", x, wide), plumb_term_convert("arith.extsi", y, wide));
  return resize(sar(product, integer((uint64_t)half)), width);
}

// Limits a shift to the largest amount that an instruction defines.
static term clamp_shift(term amount) {
  return operation("arith.minui", amount, integer(plumb_term_width(amount) - 1));
}

static term zero_if_beyond(term amount, term shifted) {
  return where(equal(amount, clamp_shift(amount)), shifted, integer(0));
}

term plumb_formula_on_integers(plumb_fn fn, bool is_signed, term x, term y) {
  switch (fn) {
    case PLUMB_NEG: return negate(x);
    case PLUMB_ABS: return is_signed ? max(x, negate(x)) : x;
    case PLUMB_NOT: return xori(x, integer(UINT64_MAX));
    case PLUMB_ADD: return add(x, y);
    case PLUMB_SUB: return sub(x, y);
    case PLUMB_MUL: return mul(x, y);
    case PLUMB_MUL_HIGH: return mul_high(x, y);
    case PLUMB_DIV: return quotient(x, y, is_signed);
    case PLUMB_REM: return remainder_of(x, y, is_signed);
    case PLUMB_POW: return power(x, y, is_signed);
    case PLUMB_MIN: return operation(is_signed ? "arith.minsi" : "arith.minui", x, y);
    case PLUMB_MAX: return operation(is_signed ? "arith.maxsi" : "arith.maxui", x, y);
    case PLUMB_AND: return andi(x, y);
    case PLUMB_OR: return ori(x, y);
    case PLUMB_XOR: return xori(x, y);
    case PLUMB_SHIFT_LEFT: return zero_if_beyond(y, shl(x, clamp_shift(y)));
    case PLUMB_SHIFT_RIGHT:
      return is_signed ? sar(x, clamp_shift(y)) : zero_if_beyond(y, shr(x, clamp_shift(y)));
    case PLUMB_EQUAL: return equal(x, y);
    case PLUMB_NOT_EQUAL: return not_equal(x, y);
    case PLUMB_LESS: return plumb_term_compare(is_signed ? PLUMB_IS_LESS : PLUMB_IS_BELOW, x, y);
    default:
      assert(fn == PLUMB_LESS_EQUAL);
      return plumb_term_compare(is_signed ? PLUMB_IS_LESS_EQUAL : PLUMB_IS_BELOW_EQUAL, x, y);
  }
}
