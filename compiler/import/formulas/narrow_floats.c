#include "import/formulas/narrow_floats.h"

#include <float.h>
#include <math.h>

#include "import/formulas/elementwise.h"
#include "import/formulas/expression.h"
#include "import/formulas/indexing.h"

enum { F32_MANTISSA = FLT_MANT_DIG - 1, F32_BIAS = FLT_MAX_EXP - 1 };

// The columns are the name, the bits, those of the mantissa, the bias and the largest value.
const plumb_narrow_float plumb_narrow_floats[] = {
    [PLUMB_F8E4M3FN] = {"f8E4M3FN", 8, 3, 7, 448, PLUMB_NAN_IS_ALL_ONES},
    [PLUMB_F8E4M3FNUZ] = {"f8E4M3FNUZ", 8, 3, 8, 240, PLUMB_NAN_IS_NEGATIVE_ZERO},
    [PLUMB_F8E4M3B11FNUZ] = {"f8E4M3B11FNUZ", 8, 3, 11, 30, PLUMB_NAN_IS_NEGATIVE_ZERO},
    [PLUMB_F8E4M3] = {"f8E4M3", 8, 3, 7, 240, PLUMB_IEEE_SPECIALS},
    [PLUMB_F8E5M2] = {"f8E5M2", 8, 2, 15, 57344, PLUMB_IEEE_SPECIALS},
    [PLUMB_F8E5M2FNUZ] = {"f8E5M2FNUZ", 8, 2, 16, 57344, PLUMB_NAN_IS_NEGATIVE_ZERO},
    [PLUMB_F8E3M4] = {"f8E3M4", 8, 4, 3, 15.5, PLUMB_IEEE_SPECIALS},
    [PLUMB_F8E8M0FNU] = {"f8E8M0FNU", 8, 0, 127, 0x1p127, PLUMB_NAN_IS_ALL_ONES},
    [PLUMB_F6E2M3FN] = {"f6E2M3FN", 6, 3, 1, 7.5, PLUMB_ALL_FINITE},
    [PLUMB_F6E3M2FN] = {"f6E3M2FN", 6, 2, 3, 28, PLUMB_ALL_FINITE},
    [PLUMB_F4E2M1FN] = {"f4E2M1FN", 4, 1, 1, 6, PLUMB_ALL_FINITE},
};

double plumb_decode_narrow_float(const plumb_narrow_float *format, int pattern) {
  if (!format->mantissa) return pattern == UINT8_MAX ? NAN : ldexp(1, pattern - format->bias);
  int sign_bit = 1 << (format->bits - 1), one = 1 << format->mantissa;
  int exponent = pattern % sign_bit / one, fraction = pattern % one;
  if (format->specials == PLUMB_NAN_IS_NEGATIVE_ZERO && pattern == sign_bit) return NAN;
  double magnitude = exponent ? ldexp(one + fraction, exponent - format->bias - format->mantissa)
                              : ldexp(fraction, 1 - format->bias - format->mantissa);
  if (magnitude > format->largest) magnitude = fraction ? NAN : INFINITY;
  return pattern & sign_bit ? -magnitude : magnitude;
}

// Rounds to a multiple of the spacing of the format at x: a power of two, from x's exponent.
static MlirValue round_to_mantissa(plumb_builder *b, MlirValue x,
                                   const plumb_narrow_float *format) {
  bool is_double = plumb_type_of(b, x) == PLUMB_F64;
  plumb_type bits_type = is_double ? PLUMB_I64 : PLUMB_I32;
  MlirValue bits = plumb_map(b, PLUMB_BITCAST, bits_type, &x);
  MlirValue mask = plumb_integer(b, bits_type, is_double ? INT64_C(0x7ff) << 52 : 0xff << 23);
  MlirValue exponent = plumb_binary(b, PLUMB_AND, bits, mask);
  MlirValue power = plumb_map(b, PLUMB_BITCAST, plumb_type_of(b, x), &exponent);
  power = plumb_clamp(b, power, ldexp(1, 1 - format->bias), 2 * format->largest);
  MlirValue spacing = plumb_times(b, power, ldexp(1, -format->mantissa));
  return plumb_mul(b, plumb_unary(b, PLUMB_ROUND, plumb_div(b, x, spacing)), spacing);
}

// The smallest power is subnormal in bf16, so this works on bits, which no device flushes.
static MlirValue round_to_power_of_two(plumb_builder *b, MlirValue x) {
  x = plumb_cast(b, x, PLUMB_F32);
  x = plumb_map(b, PLUMB_BITCAST, PLUMB_I32, &x);
  x = plumb_express(b,
                    "s: power = s < 0x600000 ? 0x40 : s + 0x400000 >> 23 << 7;"
                    "i16(s <= 0 | s >= 0x7f400000 ? 0x7fc0 : power)",
                    &x);
  return plumb_map(b, PLUMB_BITCAST, PLUMB_BF16, &x);
}

MlirValue plumb_round_to_narrow_float(plumb_builder *b, MlirValue x,
                                      const plumb_narrow_float *format, bool saturate) {
  if (!format->mantissa) return round_to_power_of_two(b, x);
  if (plumb_type_of(b, x) != PLUMB_F64) x = plumb_cast(b, x, PLUMB_F32);
  MlirValue y = round_to_mantissa(b, x, format);
  if (format->specials == PLUMB_NAN_IS_NEGATIVE_ZERO)
    y = plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, y, 0), 0, y);
  if (format->specials == PLUMB_ALL_FINITE) y = plumb_replace_if(b, plumb_is_nan(b, y), -0.0, y);
  if (saturate || format->specials == PLUMB_ALL_FINITE)
    return plumb_cast(b, plumb_clamp(b, y, -format->largest, format->largest), PLUMB_BF16);
  MlirValue fits =
      plumb_binary_with(b, PLUMB_LESS_EQUAL, plumb_unary(b, PLUMB_ABS, y), format->largest);
  MlirValue overflow = plumb_times(b, y, format->specials == PLUMB_IEEE_SPECIALS ? INFINITY : NAN);
  return plumb_cast(b, plumb_select(b, fits, y, overflow), PLUMB_BF16);
}

MlirValue plumb_narrow_float_from_bits(plumb_builder *b, MlirValue bits,
                                       const plumb_narrow_float *format) {
  int patterns = 1 << format->bits;
  void *values = plumb_arena_array(b->arena, (size_t)patterns, plumb_type_size(PLUMB_BF16));
  for (int i = 0; i < patterns; i++)
    plumb_number_store(PLUMB_BF16, values, i,
                       (plumb_number){.real = plumb_decode_narrow_float(format, i)});
  plumb_shape shape = {.rank = 1, .dims = {plumb_dim_of(b, patterns)}};
  MlirValue table = plumb_constant(b, PLUMB_BF16, &shape, values);
  return plumb_take_clamped(b, table, plumb_cast(b, bits, PLUMB_I64), 0);
}

// A normal number keeps its leading bits under another bias, and a subnormal one is a count of the
// smallest spacing.
MlirValue plumb_narrow_float_to_bits(plumb_builder *b, MlirValue x,
                                     const plumb_narrow_float *format) {
  if (!format->mantissa) return plumb_express(b, "x: ui8(unsigned(x) >> 7)", &x);
  int sign_bit = 1 << (format->bits - 1), one = 1 << format->mantissa;
  const int nans[] = {[PLUMB_IEEE_SPECIALS] = sign_bit - one / 2,
                      [PLUMB_NAN_IS_ALL_ONES] = sign_bit - 1,
                      [PLUMB_NAN_IS_NEGATIVE_ZERO] = sign_bit};
  const char *formula = plumb_format(
      b->arena,
      "x: a = abs(x); normal = (signed(a) >> %d) - %d; spacings = a * %d;"
      "finite = spacings < %d ? i32(spacings) : normal;"
      "magnitude = is_nan(a) ? %d : is_inf(a) ? %d : finite;"
      "ui8(signed(x) < 0 ? magnitude | %d : magnitude)",
      F32_MANTISSA - format->mantissa, (F32_BIAS - format->bias) * one, one << (format->bias - 1),
      one, nans[format->specials], sign_bit - one, sign_bit);
  x = plumb_cast(b, x, PLUMB_F32);
  return plumb_express(b, formula, &x);
}
