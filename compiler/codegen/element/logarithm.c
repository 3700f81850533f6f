// logarithm.c: log and the functions made from it, all through x = 2^k (1 + f) and
// log(1 + f) = log((1 + s) / (1 - s)) with s = f / (2 + f).
#include <math.h>

#include "codegen/element/formulas.h"

typedef struct parts {
  term k, f;  // 1 + f lies between sqrt(1/2) and sqrt(2).
} parts;

static parts decompose(term x) {
  const plumb_precision *p = precision_of(x);
  term is_denormal = less(x, real(ldexp(1, 1 - p->bias)));
  term bits = bits_of(where(is_denormal, mul(x, real(ldexp(1, p->bits))), x));
  term k = sar(sub(bits, bits_of(like(x, M_SQRT1_2))), integer(p->fraction));
  term significand = from_bits(sub(bits, shl(k, integer(p->fraction))));
  // Few machines convert vectors of i64.
  term exponent = plumb_term_convert("arith.sitofp", resize(k, 32), plumb_code_element(x.value));
  return (parts){sub(exponent, where(is_denormal, like(x, p->bits), real(0))),
                 sub(significand, real(1))};
}

static term with_special_values(term x, term logarithm) {
  term positive = where(less(x, real(INFINITY)), logarithm, x);
  return where(less(x, real(0)), real(NAN), where(equal(x, real(0)), real(-INFINITY), positive));
}

// log(x) + small. As 2 s = f - s f, the exact f carries most of the result.
static term log_plus(term x, term small) {
  const plumb_precision *p = precision_of(x);
  parts of = decompose(x);
  term s = divf(of.f, add(of.f, real(2))), z = mul(s, s);
  term series = mad(z, polynomial(&p->log, z), real(p->two_thirds[0]));
  term tail = mad(s, mad(z, series, neg(of.f)), mad(of.k, real(p->ln2[1]), small));
  return with_special_values(x, mad(of.k, real(p->ln2[0]), add(of.f, tail)));
}

static pair log_as_pair(term x) {
  const plumb_precision *p = precision_of(x);
  parts of = decompose(x);
  pair s = pair_div(of.f, exact_sum(of.f, real(2))), z = pair_mul(s, s);
  pair series =
      pair_add(pair_like(x, p->two_thirds), pair_of(mul(z.high, polynomial(&p->log, z.high))));
  pair fraction = pair_mul(s, pair_add(pair_of(like(x, 2)), pair_mul(z, series)));
  pair sum = pair_add((pair){mul(of.k, real(p->ln2[0])), mul(of.k, real(p->ln2[1]))}, fraction);
  return (pair){with_special_values(x, sum.high), sum.low};
}

term plumb_formula_log(term x) { return log_plus(x, real(-0.0)); }

// The rounding error e of 1 + x is added back as e / (1 + x), which is its first-order effect.
term plumb_formula_log1p(term x) {
  pair sum = exact_sum(x, real(1));
  return where(equal(x, real(0)), x, log_plus(sum.high, divf(sum.low, sum.high)));
}

// log(1 + near), or log(2 x) where x is so large that `near` is 2 x - 1 and might overflow.
static term log_of_sum(term x, term near) {
  term is_large = less(real(ldexp(1, precision_of(x)->bits)), x);
  return add(plumb_formula_log1p(where(is_large, x, near)),
             where(is_large, like(x, M_LN2), real(0)));
}

term plumb_formula_asinh(term x) {
  term a = absf(x), z = mul(a, a);
  return times_sign(log_of_sum(a, add(a, divf(z, add(square_root(add(z, real(1))), real(1))))), x);
}

term plumb_formula_acosh(term x) {
  term t = sub(x, real(1));
  return where(less(x, real(1)), real(NAN),
               log_of_sum(x, add(t, square_root(mad(t, t, add(t, t))))));
}

term plumb_formula_atanh(term x) {
  term a = absf(x);
  return times_sign(mul(plumb_formula_log1p(divf(add(a, a), sub(real(1), a))), real(0.5)), x);
}

static term has_fraction(term x) { return not_equal(plumb_formula_round(x), x); }

static term any_power(term x, term y) {
  term a = absf(x);
  term size = plumb_formula_exp_of_pair(pair_mul(log_as_pair(a), pair_of(y)));
  size = where(ori(equal(a, real(1)), equal(y, real(0))), real(1), size);
  term has_no_value = andi(less(x, real(0)), less(a, real(INFINITY)));
  term of_integer = where(has_fraction(mul(y, real(0.5))), times_sign(size, x), size);
  return where(has_fraction(y), where(has_no_value, real(NAN), size), of_integer);
}

// Exporters write squares, cubes and roots as powers.
term plumb_formula_pow(term x, term y) {
  double known;
  if (!plumb_code_is_real_constant(y.value, &known)) return any_power(x, y);
  if (known == 1) return x;
  if (known == 2) return mul(x, x);
  if (known == 3) return mul(mul(x, x), x);
  if (known == -1) return divf(real(1), x);
  if (known == 0.5) return absf(where(equal(x, real(-INFINITY)), x, square_root(x)));
  return any_power(x, y);
}
