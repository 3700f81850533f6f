// The float formats: to doubles, which hold all of them exactly, and back.
#include "numbers.h"

INLINE double from_f16(uint32_t bits) {
  uint32_t size = bits & 0x7FFF;
  float normal = as_f32((size << 13) + ((size >= 0x7C00 ? 224u : 112u) << 23));
  float x = size < 0x400 ? (float)(int32_t)size * 0x1p-24f : normal;
  return as_f32(raw_f32(x) | (bits & 0x8000) << 16);
}

// `x` is a value of the type.
INLINE uint32_t to_f16(float x) {
  float size = fabsf(x);
  uint32_t subnormal = (int32_t)(MIN(size, 1) * 0x1p24f);
  uint32_t normal = MIN((raw_f32(size) >> 13) - (112 << 10), 0x7C00);
  return (size < 0x1p-14f ? subnormal : normal) | (raw_f32(x) >> 16 & 0x8000);
}

// To the nearest value in the current mode that has `precision` bits after the point.
INLINE double quantise(double x, type t, int precision, double largest) {
  int last_place = MAX(exponent_of(x), least_exponent(t)) - precision;
  double rounded = nearbyint(x * power_of_two(-last_place)) * power_of_two(last_place);
  bool rounds_outward = nearbyint(copysign(0.75, x)) != 0;
  double overflow = copysign(rounds_outward || isinf(x) ? INFINITY : largest, x);
  return fabs(rounded) > largest ? overflow : rounded;
}

INLINE double flush(double x, type t) {
  return fabs(x) < power_of_two(least_exponent(t)) ? copysign(0, x) : x;
}

void widen(double out[restrict LANES], const row *r, unsigned shift, type t, unsigned flags) {
  switch (t) {
    case F16:
      EVERY_LANE(lane) out[lane] = from_f16(r[0][lane] >> shift);
      break;
    case BF16:
      EVERY_LANE(lane) out[lane] = as_f32(r[0][lane] >> shift << 16);
      break;
    case TF32:
      EVERY_LANE(lane) out[lane] = as_f32(r[0][lane] >> 13 << 13);
      break;
    case F32:
      EVERY_LANE(lane) out[lane] = as_f32(r[0][lane]);
      break;
    default: EVERY_LANE(lane) out[lane] = as_f64(lane_bits(r, lane, true));
  }
  if (flags & FTZ)
    EVERY_LANE(lane) out[lane] = flush(out[lane], t);
}

INLINE uint64_t encode(double x, type t) {
  if (t == F64) return raw_f64(x);
  if (t == F32) return result_f32((float)x);
  if (t == BF16) return result_f32((float)quantise(x, BF16, 7, 0x1.FEp127)) >> 16;
  return isnan(x) ? 0x7FFF : to_f16((float)quantise(x, F16, 10, 65504));
}

static void flush_bits(row *r, type t) {
  uint32_t sign = 1u << (bits_of(t) - 1), exponent = t == F16 ? 0x7C00 : sign - (sign >> 8);
  EVERY_LANE(lane) r[0][lane] &= r[0][lane] & exponent ? UINT32_MAX : sign;
}

void narrow(row *restrict out, const double x[LANES], type t, unsigned flags) {
  double y[LANES];
  memcpy(y, x, sizeof y);
  if (flags & RELU)
    EVERY_LANE(lane) y[lane] = y[lane] <= 0 ? 0 : y[lane];
  if (flags & SATURATE)
    EVERY_LANE(lane) y[lane] = y[lane] > 0 ? MIN(y[lane], 1) : 0;
  switch (t) {
    case F16:
      EVERY_LANE(lane) out[0][lane] = encode(y[lane], F16);
      break;
    case BF16:
      EVERY_LANE(lane) out[0][lane] = encode(y[lane], BF16);
      break;
    case F32:
      EVERY_LANE(lane) out[0][lane] = encode(y[lane], F32);
      break;
    default: EVERY_LANE(lane) set_lane(out, lane, encode(y[lane], F64));
  }
  if (flags & FTZ && t != F64) flush_bits(out, t);
}
