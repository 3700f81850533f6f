// convert.c: casts, and the two forms of an element. Every conversion rounds once.
#include <math.h>

#include "codegen/element/formulas.h"

static int width_of(plumb_type type) { return 8 * (int)plumb_type_size(type); }
static bool is_narrow(plumb_type type) { return type == PLUMB_F16 || type == PLUMB_BF16; }

static term as_float(const char *conversion, term x, int width) {
  return plumb_term_convert(conversion, x, plumb_term_float_type(x, width));
}

static term resize_float(term x, int width) {
  return as_float(width < plumb_term_width(x) ? "arith.truncf" : "arith.extf", x, width);
}

// How an f16 differs from an f32.
enum { HALF_SHIFT = 23 - 10, HALF_REBIAS = (127 - 15) << 23, HALF_INFINITY = 0x7C00 };

static term from_f16(term x) {
  if (x.formula->code->has_f16_conversion) return resize_float(from_bits(x), 32);
  term bits = resize(x, 32), size = andi(bits, integer(0x7FFF));
  term wide = shl(size, integer(HALF_SHIFT));
  term normal = where(less(size, integer(HALF_INFINITY)), add(wide, integer(HALF_REBIAS)),
                      ori(wide, integer(0x7F800000)));
  term denormal = mul(from_signed(size), real(0x1p-24));
  return times_sign(where(less(size, integer(0x400)), denormal, from_bits(normal)),
                    from_bits(shl(bits, integer(16))));
}

// bits / 2^count, to nearest with ties to even.
static term shift_rounding(term bits, int count) {
  term last = andi(shr(bits, integer(count)), integer(1));
  return shr(add(add(bits, integer(low_bits(count - 1))), last), integer(count));
}

static term to_f16(term x) {
  if (x.formula->code->has_f16_conversion) return bits_of(resize_float(x, 16));
  term a = absf(x), bits = bits_of(a);
  term normal = shift_rounding(sub(bits, integer(HALF_REBIAS)), HALF_SHIFT);
  // One ULP of 0.5 in f32 equals one ULP of a denormal f16, so adding 0.5 does the rounding.
  term denormal = sub(bits_of(add(a, real(0.5))), bits_of(like(a, 0.5)));
  term size = where(less(a, real(0x1p-14)), denormal, min(normal, integer(HALF_INFINITY)));
  term quiet = ori(andi(shr(bits, integer(HALF_SHIFT)), integer(0x3FF)), integer(0x7E00));
  return resize(ori(where(equal(x, x), size, quiet), shr(sign_bit(x), integer(16))), 16);
}

static term to_bf16(term x) {
  term quiet = ori(shr(bits_of(x), integer(16)), integer(0x40));
  return resize(where(equal(x, x), shift_rounding(bits_of(x), 16), quiet), 16);
}

term plumb_formula_to_working(plumb_type type, term stored) {
  if (type == PLUMB_BOOL) return not_equal(stored, integer(0));
  if (type == PLUMB_BF16) return from_bits(shl(resize(stored, 32), integer(16)));
  return type == PLUMB_F16 ? from_f16(stored) : stored;
}

term plumb_formula_to_stored(plumb_type type, term working) {
  if (type == PLUMB_BOOL) return resize(working, 8);
  if (type == PLUMB_BF16) return to_bf16(working);
  return type == PLUMB_F16 ? to_f16(working) : working;
}

// A conversion to f16 or bf16 goes through f32, and so could round twice. These two take the first
// step with round-to-odd, after which the second cannot mistake its operand for a tie.
static term f64_to_odd_f32(term x) {
  term nearest = resize_float(x, 32), back = resize_float(nearest, 64);
  term toward_zero = sub(bits_of(nearest), resize(less(absf(x), absf(back)), 32));
  return from_bits(ori(toward_zero, resize(not_equal(back, x), 32)));
}

// Rounds an integer to odd, with at most 24 significant bits, so that an f32 holds it exactly.
static term integer_to_odd(term x, bool is_signed) {
  term size = plumb_formula_on_integers(PLUMB_ABS, is_signed, x, x), result = x;
  for (int drop = 8; drop + 24 <= plumb_term_width(x); drop += 8) {
    uint64_t dropped = low_bits(drop);
    term odd = ori(andi(x, integer(~dropped)), integer(dropped + 1));
    term must_round = andi(has_bits(size, ~low_bits(drop + 16)), has_bits(x, dropped));
    result = where(must_round, odd, result);
  }
  return result;
}

static term to_float(plumb_type result, plumb_type type, term x) {
  bool is_signed = plumb_type_kind(type) == PLUMB_SIGNED;
  int width = result == PLUMB_F64 ? 64 : 32;
  if (!plumb_is_float(type)) {
    // An integer that an f32 cannot hold overflows an f16 anyway.
    if (result == PLUMB_BF16) x = integer_to_odd(x, is_signed);
    x = as_float(is_signed ? "arith.sitofp" : "arith.uitofp", x, width);
  } else {
    x = type == PLUMB_F64 && is_narrow(result) ? f64_to_odd_f32(x) : resize_float(x, width);
  }
  return plumb_formula_to_working(result, plumb_formula_to_stored(result, x));
}

static term saturate(plumb_type result, term x) {
  int width = width_of(result);
  bool is_signed = plumb_type_kind(result) == PLUMB_SIGNED;
  double beyond = ldexp(1, width - is_signed);
  // The largest float below `beyond`, which for a wide integer falls short of its largest value.
  double top = beyond - fmax(1, ldexp(beyond, -precision_of(x)->fraction - 1));
  // For an unsigned type, one comparison sends both NaN and what is negative to 0.
  term within = where(is_signed ? equal(x, x) : less(real(0), x), x, real(0));
  if (is_signed) within = max(within, real(-beyond));
  within = min(within, real(top));
  // Machines convert to i32 and i64, and narrower integers are their low bits.
  const char *conversion = is_signed || width < 32 ? "arith.fptosi" : "arith.fptoui";
  MlirType wide = plumb_term_integer_type(x, width < 32 ? 32 : width);
  term whole = resize(plumb_term_convert(conversion, within, wide), width);
  if (beyond - top == 1) return whole;
  return where(less_equal(real(beyond), x), integer(low_bits(width - is_signed)), whole);
}

term plumb_formula_cast(plumb_type result, plumb_type type, term x) {
  if (result == PLUMB_BOOL) return not_equal(x, integer(0));
  if (plumb_is_float(result)) return to_float(result, type, x);
  if (plumb_is_float(type)) return saturate(result, x);
  int width = width_of(result);
  if (plumb_type_kind(type) != PLUMB_SIGNED || width <= width_of(type)) return resize(x, width);
  return plumb_term_convert("arith.extsi", x, plumb_term_integer_type(x, width));
}

term plumb_formula_bitcast(plumb_type result, plumb_type type, term x) {
  term bits = bits_of(plumb_formula_to_stored(type, x));
  if (plumb_is_float(result) && !is_narrow(result)) return from_bits(bits);
  return plumb_formula_to_working(result, bits);
}
