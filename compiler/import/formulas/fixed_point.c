#include "import/formulas/fixed_point.h"

#include "import/formulas/elementwise.h"
#include "ir/tensor/rescale.h"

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
  multiplier = plumb_cast(b, multiplier, PLUMB_I64);
  return plumb_rescale(
      b, (plumb_rescaling){
             .source = x, .multiplier = multiplier, .shift = shift, .double_round = twice});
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
