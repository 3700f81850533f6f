// exponential.c: exp and the functions made from it, all through x = n log(2) + r.
// exp, sigmoid, tanh and erf are the hot ones: each instruction in them counts.
#include <math.h>

#include "codegen/element/formulas.h"

typedef struct exp_reduction {
  term n;
  term field;  // An integer whose low bits are n + offset.
} exp_reduction;

// Adding 1.5 * 2^fraction rounds to an integer, and leaves it in the sum's low bits.
static exp_reduction nearest_multiple(term x, int offset) {
  term shift = real(ldexp(1.5, precision_of(x)->fraction) + offset);
  term sum = mad(x, real(M_LOG2E), shift);
  return (exp_reduction){sub(sum, shift), bits_of(sum)};
}

static term reduced_argument(term x, exp_reduction s) {
  const double *ln2 = precision_of(x)->ln2;
  return mad(s.n, real(-ln2[1]), mad(s.n, real(-ln2[0]), x));
}

static term power_of_two(term field) {
  return from_bits(shl(field, integer(precision_of(field)->fraction)));
}

// x * 2^(field - 2 * bias), in two steps, so that the result may be denormal or overflow.
static term scale(term x, term field) {
  int fraction = precision_of(x)->fraction;
  term half = andi(shl(field, integer(fraction - 1)), integer(~low_bits(fraction)));
  term other = sub(shl(field, integer(fraction)), half);
  return mul(mul(x, from_bits(half)), from_bits(other));
}

// The lower limit makes the scale exactly 0. A masked score of -infinity then gives 0 without an
// underflow, which would cost some processors a hundred cycles.
static term clamp_argument(term x) {
  int bias = precision_of(x)->bias;
  return min(max(x, real(-2 * bias * M_LN2)), real((bias + 3) * M_LN2));
}

static term expm1_near_zero(term r) {
  return mad(mul(r, r), polynomial(&precision_of(r)->expm1, r), r);
}

term plumb_formula_exp(term x) {
  const plumb_precision *p = precision_of(x);
  x = clamp_argument(x);
  exp_reduction s = nearest_multiple(x, 2 * p->bias);
  term r = reduced_argument(x, s);
  return scale(mad(r, polynomial(&p->exp, r), real(1)), s.field);
}

// The result cannot overflow, so the first step of the scaling is a constant, which is folded into
// the polynomial.
term plumb_formula_exp_of_nonpositive(term x) {
  const plumb_precision *p = precision_of(x);
  int offset = p->bias + p->bits;
  double step = ldexp(1, -p->bits);
  x = max(x, real(-offset * M_LN2));
  exp_reduction s = nearest_multiple(x, offset);
  term r = reduced_argument(x, s);
  return mul(mad(r, plumb_term_polynomial(&p->exp, step, r), real(step)), power_of_two(s.field));
}

// The coefficients are a minimax fit of (exp(r) - 1) / r.
term plumb_formula_rough_exp(term x) {
  static const plumb_approximation fit = {4, {0.99996684, 0.50003014, 0.16787473, 0.04151385}};
  int bias = precision_of(x)->bias;
  x = max(x, real(-bias * M_LN2));
  exp_reduction s = nearest_multiple(x, bias);
  term r = mad(s.n, real(-M_LN2), x);
  return mul(mad(r, polynomial(&fit, r), real(1)), power_of_two(s.field));
}

// exp(x) * 2^shift, within about one ULP.
static term precise_exp(pair x, int shift) {
  term high = clamp_argument(x.high);
  exp_reduction s = nearest_multiple(high, 2 * precision_of(high)->bias + shift);
  term r = add(reduced_argument(high, s), where(equal(high, x.high), x.low, real(0)));
  return scale(add(expm1_near_zero(r), real(1)), s.field);
}

term plumb_formula_exp_of_pair(pair x) { return precise_exp(x, 0); }

// 2^n (1 + e) - 1, by halves because 2^n may overflow where the result does not.
term plumb_formula_expm1(term x) {
  const plumb_precision *p = precision_of(x);
  term near = min(max(x, real(-p->bits * M_LN2)), real((p->bias + 1.25) * M_LN2));
  exp_reduction s = nearest_multiple(near, p->bias - 1);
  term half = power_of_two(s.field), e = expm1_near_zero(reduced_argument(near, s));
  term result = mul(mad(half, e, sub(half, real(0.5))), real(2));
  return where(less(absf(x), real(ldexp(1, -p->bits))), x, result);
}

// 1 - exp(x), for x <= 0 where exp(x) is normal. The error in r grows with n more slowly than 2^n
// shrinks it, so log(2) needs only one part.
static term one_minus_exp(term x) {
  exp_reduction s = nearest_multiple(x, precision_of(x)->bias);
  term power = power_of_two(s.field), e = expm1_near_zero(mad(s.n, real(-M_LN2), x));
  return mad(neg(power), e, sub(real(1), power));
}

term plumb_formula_sigmoid(term x) {
  term e = plumb_formula_exp_of_nonpositive(neg(absf(x)));
  return divf(where(less(x, real(0)), e, real(1)), add(e, real(1)));
}

term plumb_formula_tanh(term x) {
  term a = min(absf(x), real(precision_of(x)->fraction));
  term w = one_minus_exp(mul(a, real(-2)));
  return times_sign(divf(w, sub(real(2), w)), x);
}

// log(1 - erf(x)) is close to a parabola, so one polynomial serves the whole range.
term plumb_formula_erf(term x) {
  const plumb_precision *p = precision_of(x);
  term a = min(absf(x), real(p->erf_limit));
  return times_sign(one_minus_exp(mad(a, polynomial(&p->erf, a), neg(a))), x);
}

term plumb_formula_sinh(term x) {
  term a = absf(x), e = plumb_formula_expm1(a);
  term small = mul(add(e, divf(e, add(e, real(1)))), real(0.5));
  term is_small = less(a, real(precision_of(x)->fraction));
  return times_sign(where(is_small, small, precise_exp(pair_of(a), -1)), x);
}

term plumb_formula_cosh(term x) {
  term half = precise_exp(pair_of(absf(x)), -1);
  return add(half, divf(real(0.25), half));
}
