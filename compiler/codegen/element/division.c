// division.c: correctly rounded division and square root, for a target whose own are approximate.
//
// The target's result for the significands is within a few ULP, so its remainder is small, and
// wrapping integer arithmetic gives that remainder exactly. It then corrects the result, with no
// FMA. Zeros, denormals, infinities and NaNs are left to the target's instruction.
#include <math.h>
#include <stdlib.h>

#include "codegen/element/formulas.h"

static term approximate_div(term x, term y) { return plumb_term_binary("arith.divf", NULL, x, y); }
static term approximate_sqrt(term x) { return plumb_term_unary("math.sqrt", x); }

static term fraction_bits(term x) { return integer(precision_of(x)->fraction); }
static term exponent_of(term x) { return shr(bits_of(absf(x)), fraction_bits(x)); }
static term one_if(term condition, term like_this) {
  return resize(condition, plumb_term_width(like_this));
}

static term is_normal(term exponent) {
  return plumb_term_compare(PLUMB_IS_BELOW, sub(exponent, integer(1)),
                            integer(2 * (uint64_t)precision_of(exponent)->bias));
}

// Gives the significand as a float from 1 up to 2.
static term significand_of(term x) {
  term fraction = andi(bits_of(x), integer(low_bits(precision_of(x)->fraction)));
  return from_bits(ori(fraction, bits_of(like(x, 1))));
}

// Gives a significand as an integer number of ULP. Just outside [1, 2), the result is still close.
static term in_units(term x) { return sub(bits_of(x), bits_of(like(x, 0.5))); }

static term assemble(term exponent, term units) {
  return from_bits(add(shl(sub(exponent, integer(1)), fraction_bits(units)), units));
}

// floor(x / 2^fraction), which is small.
static term whole_units(term x) {
  term whole = plumb_formula_floor(mul(x, real(ldexp(1, -precision_of(x)->fraction))));
  term narrow = plumb_term_convert("arith.fptosi", whole, plumb_term_integer_type(x, 32));
  return plumb_term_convert("arith.extsi", narrow, plumb_term_integer_type(x, plumb_term_width(x)));
}

// Gives a / b in ULP, for a quotient from 1 up to 2. `scaled` is a in units of ULP². The refined
// estimate can be off by one only where the quotient is nearly a whole number of ULP, and there the
// direction of rounding is not in doubt.
static term nearest_quotient(term a, term b, term scaled) {
  term inverse = approximate_div(real(1), b), divisor = in_units(b), q = in_units(mul(a, inverse));
  q = add(q, whole_units(mul(from_signed(sub(scaled, mul(q, divisor))), inverse)));
  term rest = sub(scaled, mul(q, divisor));
  return add(q, one_if(less(divisor, add(rest, rest)), q));
}

static term exact_div(term x, term y) {
  const plumb_precision *p = precision_of(x);
  term a = significand_of(x), b = significand_of(y), is_less = less(a, b);
  term doubled = one_if(is_less, x), top = exponent_of(x), bottom = exponent_of(y);
  term scaled = shl(bits_of(x), add(doubled, fraction_bits(x)));
  term units = nearest_quotient(where(is_less, add(a, a), a), b, scaled);
  term exponent = add(sub(sub(top, bottom), doubled), integer(p->bias));
  term last = integer(2 * (uint64_t)p->bias);
  term size = where(less(last, exponent), real(INFINITY), assemble(exponent, units));
  term is_usual = andi(andi(is_normal(top), is_normal(bottom)), less(integer(0), exponent));
  // A machine may multiply by 1 / y, which is 0 for the largest y.
  term other = where(andi(less(last, top), is_normal(bottom)), mul(x, y), approximate_div(x, y));
  return where(is_usual, times_sign(times_sign(size, x), y), other);
}

static bool has_exact_inverse(term y, double *inverse) {
  double value;
  int exponent;
  if (!plumb_code_is_real_constant(y.value, &value) || fabs(frexp(value, &exponent)) != 0.5)
    return false;
  *inverse = 1 / value;
  return abs(exponent) < precision_of(y)->bias - 1;
}

term plumb_term_div(term x, term y) {
  x = plumb_term_like(y, x);
  y = plumb_term_like(x, y);
  if (!x.formula->code->has_approximate_math) return approximate_div(x, y);
  double inverse;
  return has_exact_inverse(y, &inverse) ? mul(x, real(inverse)) : exact_div(x, y);
}

term plumb_term_sqrt(term x) {
  if (!x.formula->code->has_approximate_math) return approximate_sqrt(x);
  term field = shr(bits_of(x), fraction_bits(x));  // A sign puts it beyond the normal ones.
  term twice = add(field, integer(precision_of(x)->bias)), a = significand_of(x);
  term scaled = shl(bits_of(x), add(andi(twice, integer(1)), fraction_bits(x)));
  term estimate = approximate_sqrt(where(has_bits(twice, 1), add(a, a), a)), q = in_units(estimate);
  term rest = from_signed(sub(scaled, mul(q, q)));
  q = add(q, whole_units(approximate_div(rest, add(estimate, estimate))));
  q = add(q, one_if(less(q, sub(scaled, mul(q, q))), q));
  term other = where(less(x, real(0)), real(NAN), where(less(x, real(1)), approximate_sqrt(x), x));
  return where(is_normal(field), assemble(shr(twice, integer(1)), q), other);
}
