#include "import/formulas/fixed_point.h"

#include "import/formulas/elementwise.h"

// The first rounding adds 2^30 and the second takes away 2^31 from what is negative, so the two
// are one addition whose term depends on the sign. plumb-diagnose looks for this select.
static MlirValue term_of_two_roundings(plumb_builder *b, MlirValue x, MlirValue shift,
                                       MlirValue half) {
  MlirValue applies = plumb_binary_from(b, PLUMB_LESS, 31, shift);
  MlirValue nudge = plumb_times(b, plumb_cast(b, applies, PLUMB_I64), 1 << 30);
  plumb_number uniform;
  if (plumb_known_splat(b, nudge, &uniform) && !uniform.integer) return half;
  MlirValue less = plumb_sub(b, half, nudge), more = plumb_add(b, half, nudge);
  return plumb_select(b, plumb_is_negative(b, x), less, more);
}

// The k of a factor that is 2^k, and else a negative number.
static int64_t whole_exponent(plumb_builder *b, MlirValue multiplier, MlirValue shift) {
  plumb_number m, s;
  if (plumb_rank_of(b, multiplier) || plumb_rank_of(b, shift) ||
      !plumb_known_splat(b, multiplier, &m) || !plumb_known_splat(b, shift, &s) || m.integer <= 0 ||
      m.integer & (m.integer - 1) || s.integer < 0)
    return -1;
  return __builtin_ctzll((uint64_t)m.integer) - s.integer;
}

MlirValue plumb_scale_fixed(plumb_builder *b, MlirValue x, MlirValue multiplier, MlirValue shift,
                            bool twice) {
  shift = plumb_cast(b, shift, PLUMB_I64);
  int64_t exponent = whole_exponent(b, multiplier, shift);
  if (exponent >= 0) {
    x = plumb_cast(b, x, PLUMB_I32);
    return exponent ? plumb_binary_with(b, PLUMB_SHIFT_LEFT, x, (double)exponent) : x;
  }
  MlirValue half = plumb_binary_from(b, PLUMB_SHIFT_LEFT, 1, plumb_plus(b, shift, -1));
  MlirValue term = twice ? term_of_two_roundings(b, x, shift, half) : half;
  x = plumb_cast(b, x, PLUMB_I64);
  MlirValue product = plumb_mul(b, x, plumb_cast(b, multiplier, PLUMB_I64));
  MlirValue scaled = plumb_binary(b, PLUMB_SHIFT_RIGHT, plumb_add(b, product, term), shift);
  return plumb_cast(b, scaled, PLUMB_I32);
}

MlirValue plumb_saturate(plumb_builder *b, MlirValue x, plumb_type type) {
  if (plumb_type_size(type) >= plumb_type_size(plumb_type_of(b, x))) return x;
  return plumb_clamp(b, x, (double)plumb_identity(PLUMB_MAX, type).integer,
                     (double)plumb_identity(PLUMB_MIN, type).integer);
}

plumb_type plumb_bits_type(plumb_type type) {
  return (plumb_type)(PLUMB_U8 + __builtin_ctzll(plumb_type_size(type)));
}

MlirValue plumb_as_unsigned(plumb_builder *b, MlirValue x) {
  return plumb_cast(b, x, plumb_bits_type(plumb_type_of(b, x)));
}

// A binary search.
MlirValue plumb_bit_length(plumb_builder *b, MlirValue x) {
  MlirValue rest = plumb_as_unsigned(b, x), length = plumb_like(b, rest, 0);
  for (int bits = 4 * (int)plumb_type_size(plumb_type_of(b, x)); bits; bits /= 2) {
    MlirValue is_short = plumb_binary_with(b, PLUMB_LESS, rest, (double)((int64_t)1 << bits));
    MlirValue step = plumb_replace_if(b, is_short, 0, plumb_like(b, rest, bits));
    rest = plumb_binary(b, PLUMB_SHIFT_RIGHT, rest, step);
    length = plumb_add(b, length, step);
  }
  return plumb_cast_like(b, plumb_add(b, length, rest), x);
}
