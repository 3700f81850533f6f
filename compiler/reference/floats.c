// floats.c: every format is a subset of f64, so rounding to one works on an f64's bits.
#include "reference/floats.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "support/arena.h"

const ref_format plumb_f64 = {"f64", 53, 0x1p-53, DBL_MIN, DBL_MAX};
const ref_format plumb_f32 = {"f32", 24, 0x1p-24, FLT_MIN, FLT_MAX};
const ref_format plumb_tf32 = {"tf32", 11, 0x1p-11, FLT_MIN, 0x1.ffcp127};
const ref_format plumb_f16 = {"f16", 11, 0x1p-11, 0x1p-14, 65504};
const ref_format plumb_bf16 = {"bf16", 8, 0x1p-8, FLT_MIN, 0x1.fep127};

const ref_format *plumb_format_of(plumb_type type) {
  switch (type) {
    case PLUMB_F16: return &plumb_f16;
    case PLUMB_BF16: return &plumb_bf16;
    case PLUMB_F32: return &plumb_f32;
    case PLUMB_F64: return &plumb_f64;
    default: return NULL;
  }
}

const ref_format *plumb_format_named(const char *name) {
  static const ref_format *const all[] = {&plumb_f64, &plumb_f32, &plumb_tf32, &plumb_f16,
                                          &plumb_bf16};
  for (size_t i = 0; i < PLUMB_COUNT(all); i++)
    if (strcmp(all[i]->name, name) == 0) return all[i];
  return NULL;
}

const ref_format *plumb_accumulator_of(const ref_format *format) {
  return !format || format == &plumb_f64 ? format : &plumb_f32;
}

double plumb_round_to(const ref_format *format, double x) {
  if (!format || format == &plumb_f64 || !isfinite(x)) return x;
  if (fabs(x) < format->min_normal) {
    double step = 2 * format->roundoff * format->min_normal;
    return x == 0 ? x : rint(x / step) * step;
  }
  uint64_t bits, unit = (uint64_t)1 << (plumb_f64.precision - format->precision);
  memcpy(&bits, &x, sizeof x);
  bits = (bits + unit / 2 - !(bits & unit)) & ~(unit - 1);
  memcpy(&x, &bits, sizeof x);
  return fabs(x) > format->max ? copysign(INFINITY, x) : x;
}

double plumb_rounding_error(const ref_format *format, double roundings, double size) {
  // Processors are slow on denormals, so those of f64 are not modelled.
  double min_normal =
      format == &plumb_f64 ? format->min_normal / format->roundoff : format->min_normal;
  return roundings * format->roundoff * (size + min_normal);
}

double plumb_as_real(plumb_type type, plumb_number number) {
  if (plumb_format_of(type)) return number.real;
  return type == PLUMB_U64 ? (double)(uint64_t)number.integer : (double)number.integer;
}

double plumb_abs_diff(double x, double y) {
  double gap = fabs(x - y);
  if (!isnan(gap)) return gap;
  return x == y || (isnan(x) && isnan(y)) ? 0 : INFINITY;
}
