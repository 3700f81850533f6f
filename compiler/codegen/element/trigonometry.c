// trigonometry.c: the circular functions of any angle, and their inverses.
#include <math.h>

#include "codegen/element/formulas.h"

// An angle of quadrant * pi / 2 + r. Only the two low bits of `quadrant` have a meaning.
typedef struct angle {
  term r, quadrant;
} angle;

// Cody and Waite's reduction, for 0 <= x < angle_limit.
static angle reduce_small(term x) {
  const plumb_precision *p = precision_of(x);
  term shift = real(ldexp(1.5, p->fraction));
  term sum = mad(x, real(M_2_PI), shift), n = sub(sum, shift);
  const double *pieces = p->half_pi_pieces;
  // The first step is exact. The second's error is kept, or a small r would be rounded three times.
  pair r = exact_sum(mad(n, real(-pieces[0]), x), mul(n, real(-pieces[1])));
  r = pair_add(r, (pair){mul(n, real(-pieces[2])), mul(n, real(-pieces[3]))});
  return (angle){add(r.high, r.low), bits_of(sum)};
}

// One word of the digits of 2 / pi: the one that begins `skip` words after bit `position`.
// Each lane needs a different word, and a formula cannot load, so the table is a chain of selects.
static term digits_at(term position, int skip) {
  const plumb_precision *p = precision_of(position);
  term within = andi(position, integer(p->bits - 1)), start = sub(position, within);
  term words[2];
  for (int i = 0; i < 2; i++) {
    words[i] = plumb_term_like(position, integer(p->two_over_pi[skip + i]));
    for (int at = 1; at + 3 < p->word_count; at++)
      words[i] = where(equal(start, integer((uint64_t)at * p->bits)),
                       integer(p->two_over_pi[at + skip + i]), words[i]);
  }
  term rest = shr(shr(words[1], integer(1)), sub(integer(p->bits - 1), within));
  return ori(shl(words[0], within), rest);
}

// The signed fraction 0.(high)(low) of a quarter turn, in radians.
static term to_radians(term high, term low) {
  const plumb_precision *p = precision_of(high);
  // With `low` signed too, the two cannot cancel.
  high = add(high, shr(low, integer(p->bits - 1)));
  term bottom = andi(high, integer(low_bits(p->bits - p->fraction)));
  pair sum = exact_sum(from_signed(sub(high, bottom)), from_signed(bottom));
  term unit = real(ldexp(1, -p->bits));
  sum.low = mad(from_signed(low), unit, sum.low);
  pair product = pair_mul(sum, pair_like(sum.high, p->half_pi));
  return mul(add(product.high, product.low), unit);
}

// The upper half of an unsigned product. Few targets have that for 64 bits, so it is made of four
// products of 32.
static term upper_product(term x, term y) {
  if (plumb_term_width(x) < 64) return plumb_term_mul_high(x, y);
  term half = integer(32), lower = integer(low_bits(32));
  term x0 = andi(x, lower), x1 = shr(x, half), y0 = andi(y, lower), y1 = shr(y, half);
  term first = mad(x1, y0, shr(mul(x0, y0), half)), second = mad(x0, y1, andi(first, lower));
  return mad(x1, y1, add(shr(first, half), shr(second, half)));
}

// Payne and Hanek's reduction. x is an integer times a power of two, so the leading digits of
// 2 / pi only add whole turns. The next three words give the rest with precision to spare.
static angle reduce_large(term x) {
  const plumb_precision *p = precision_of(x);
  term bits = bits_of(x);
  term m = ori(andi(bits, integer(low_bits(p->fraction))), integer(low_bits(p->fraction) + 1));
  term position =
      sub(shr(bits, integer(p->fraction)), integer(p->bias + p->fraction + 2 - p->bits));
  term second = digits_at(position, 1), middle = mul(m, second);
  term low = add(middle, upper_product(m, digits_at(position, 2)));
  term carry = resize(plumb_term_compare(PLUMB_IS_BELOW, low, middle), p->bits);
  term high = add(mad(m, digits_at(position, 0), upper_product(m, second)), carry);

  term top = integer(p->bits - 2), two = integer(2);
  term r = to_radians(ori(shl(high, two), shr(low, top)), shl(low, two));
  term nearest = shr(add(high, integer((uint64_t)1 << (p->bits - 3))), top);
  return (angle){where(less(x, real(INFINITY)), r, real(NAN)), nearest};
}

// For x >= 0. Large angles are rare and cost ten times more, so a branch skips them.
static angle reduce(term x) {
  plumb_formula *f = x.formula;
  angle small = reduce_small(x);
  MlirValue values[2];
  values[0] = plumb_term_emit(small.r);
  values[1] = plumb_term_emit(small.quadrant);
  term is_large = less_equal(real(precision_of(x)->angle_limit), x);
  plumb_scope branch = plumb_code_if(f->code, plumb_term_any(is_large), 2, values);
  angle large = reduce_large(x);
  values[0] = plumb_term_emit(where(is_large, large.r, small.r));
  values[1] = plumb_term_emit(where(is_large, large.quadrant, small.quadrant));
  plumb_code_end(f->code, &branch);
  return (angle){term_of(f, values[0]), term_of(f, values[1])};
}

// x + x z P(z), where z is the square of x.
static term odd_series(const plumb_approximation *p, term x, term z) {
  return mad(mul(x, z), polynomial(p, z), x);
}

static term sin_near_zero(term r) { return odd_series(&precision_of(r)->sin, r, mul(r, r)); }

static term cos_near_zero(term r) {
  term z = mul(r, r);
  return mad(z, polynomial(&precision_of(r)->cos, z), real(1));
}

static term sin_of(angle a) {
  term size = where(has_bits(a.quadrant, 1), cos_near_zero(a.r), sin_near_zero(a.r));
  return where(has_bits(a.quadrant, 2), neg(size), size);
}

term plumb_formula_sin(term x) { return times_sign(sin_of(reduce(absf(x))), x); }

term plumb_formula_cos(term x) {
  angle a = reduce(absf(x));
  return sin_of((angle){a.r, add(a.quadrant, integer(1))});
}

term plumb_formula_tan(term x) {
  angle a = reduce(absf(x));
  term sine = sin_near_zero(a.r), cosine = cos_near_zero(a.r), is_odd = has_bits(a.quadrant, 1);
  return times_sign(divf(where(is_odd, neg(cosine), sine), where(is_odd, sine, cosine)), x);
}

// quarters * pi / 2 - x.
static term turn_minus(int quarters, term x) {
  const double *half_pi = precision_of(x)->half_pi;
  return sub(real(quarters * half_pi[0]), sub(x, real(quarters * half_pi[1])));
}

static term is_within_half(term x) { return less_equal(absf(x), real(0.5)); }

// asin |x| up to 1/2, and beyond it acos |x| = 2 asin(sqrt((1 - |x|) / 2)).
static term nearer_arc(term x) {
  term a = absf(x), is_small = is_within_half(x);
  term z = where(is_small, mul(a, a), mad(a, real(-0.5), real(0.5)));
  term arc = odd_series(&precision_of(x)->asin, where(is_small, a, square_root(z)), z);
  return where(is_small, arc, add(arc, arc));
}

term plumb_formula_asin(term x) {
  term arc = nearer_arc(x);
  return times_sign(where(is_within_half(x), arc, turn_minus(1, arc)), x);
}

term plumb_formula_acos(term x) {
  term arc = nearer_arc(x);
  term outer = where(less(x, real(0)), turn_minus(2, arc), arc);
  return where(is_within_half(x), turn_minus(1, times_sign(arc, x)), outer);
}

term plumb_formula_atan(term x) { return plumb_formula_atan2(x, like(x, 1)); }

term plumb_formula_atan2(term y, term x) {
  term across = absf(x), up = absf(y), is_steep = less(across, up);
  term ratio = divf(where(is_steep, across, up), where(is_steep, up, across));
  // Two zeros lie on the axis, and two infinities on the diagonal.
  ratio = where(equal(across, up), where(equal(up, real(0)), up, real(1)), ratio);
  term arc = odd_series(&precision_of(x)->atan, ratio, mul(ratio, ratio));
  term flat = where(less(bits_of(x), integer(0)), turn_minus(2, arc), arc);
  return times_sign(where(is_steep, turn_minus(1, times_sign(arc, x)), flat), y);
}
