// rounding.c: the float functions whose results are exact: rounding to integers, and fmod.
#include <math.h>

#include "codegen/element/formulas.h"

static bool has_instruction(term x) { return x.formula->code->has_rounding; }

// Drivers that emulate the rounding of an f64 can get it wrong: on some processors, lavapipe rounds
// 1.5 to 1. Their floor is right.
static term round_by_floor(term x) {
  term a = absf(x), below = plumb_term_unary("math.floor", a), rest = sub(a, below);
  term half = mul(below, real(0.5));
  term is_odd = less(plumb_term_unary("math.floor", half), half);
  term goes_up = ori(less(real(0.5), rest), andi(is_odd, equal(rest, real(0.5))));
  return times_sign(where(goes_up, add(below, real(1)), below), x);
}

// From 2^fraction on, floats are integers. So adding that much to a smaller one rounds it.
term plumb_formula_round(term x) {
  if (x.formula->code->has_approximate_math && precision_of(x)->bits == 64)
    return round_by_floor(x);
  if (has_instruction(x)) return plumb_term_unary("math.roundeven", x);
  term a = absf(x), shift = real(ldexp(1, precision_of(x)->fraction));
  return where(less(a, shift), times_sign(sub(add(a, shift), shift), x), x);
}

term plumb_formula_floor(term x) {
  if (has_instruction(x)) return plumb_term_unary("math.floor", x);
  term nearest = plumb_formula_round(x);
  return where(less(x, nearest), sub(nearest, real(1)), nearest);
}

term plumb_formula_ceil(term x) {
  if (has_instruction(x)) return plumb_term_unary("math.ceil", x);
  return neg(plumb_formula_floor(neg(x)));
}

// A float as the integers of significand * 2^(exponent - bias - fraction).
typedef struct fields {
  term significand, exponent;
} fields;

static fields fields_of(term size) {
  term bits = bits_of(size), fraction = integer(precision_of(size)->fraction), one = integer(1);
  term exponent = max(shr(bits, fraction), one);
  return (fields){sub(bits, shl(sub(exponent, one), fraction)), exponent};
}

static term modulo(term x, term y) { return plumb_term_binary(NULL, "arith.remui", x, y); }

// x * 2^shift mod y, by long division with as many bits at a time as a word has room for.
static term shifted_modulo(term x, term shift, term y) {
  plumb_formula *f = x.formula;
  const plumb_precision *p = precision_of(x);
  MlirValue values[2];
  values[0] = plumb_term_emit(modulo(x, y));
  values[1] = plumb_term_emit(shift);
  plumb_scope loop = plumb_code_while(f->code, 2, values);
  plumb_code_do(f->code, &loop, plumb_term_any(not_equal(term_of(f, values[1]), integer(0))));
  term rest = term_of(f, values[0]), left = term_of(f, values[1]);
  term step = min(left, integer(p->bits - p->fraction - 1));
  values[0] = plumb_term_emit(modulo(shl(rest, step), y));
  values[1] = plumb_term_emit(sub(left, step));
  plumb_code_end(f->code, &loop);
  return term_of(f, values[0]);
}

term plumb_formula_fmod(term x, term y) {
  int fraction = precision_of(x)->fraction;
  term a = absf(x), b = absf(y);
  fields top = fields_of(a), bottom = fields_of(b);
  term rest = shifted_modulo(top.significand, max(sub(top.exponent, bottom.exponent), integer(0)),
                             max(bottom.significand, integer(1)));
  term power = from_bits(shl(bottom.exponent, integer(fraction)));
  term size = mul(mul(from_signed(rest), real(ldexp(1, -fraction))), power);
  term is_defined = andi(less(a, real(INFINITY)), less(real(0), b));
  return where(is_defined, where(less(a, b), x, times_sign(size, x)), real(NAN));
}
