// floats.c: every format is a subset of f64, so rounding to one works on an f64's bits.
#include "reference/floats.h"

#include <float.h>
#include <string.h>

#include "reference/parallel.h"
#include "support/arena.h"

const ref_format plumb_f64 = {"f64", 53, 0x1p-53, DBL_MIN, DBL_MAX};
const ref_format plumb_f32 = {"f32", 24, 0x1p-24, FLT_MIN, FLT_MAX};
const ref_format plumb_tf32 = {"tf32", 11, 0x1p-11, FLT_MIN, 0x1.ffcp127};
const ref_format plumb_f16 = {"f16", 11, 0x1p-11, 0x1p-14, 65504};
const ref_format plumb_bf16 = {"bf16", 8, 0x1p-8, FLT_MIN, 0x1.fep127};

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

// It has no branches, so that a loop over it is vectorised. `format` is narrower than f64.
REF_INLINE double round_to_narrow(ref_format format, double x) {
  // Adding this leaves only the bits of a denormal.
  double shifter = format.roundoff * format.min_normal / plumb_f64.roundoff;
  double denormal = fabs(x) + shifter - shifter, normal;
  uint64_t bits, unit = (uint64_t)1 << (plumb_f64.precision - format.precision);
  memcpy(&bits, &x, sizeof x);
  bits = (bits + unit / 2 - !(bits & unit)) & ~(unit - 1);
  memcpy(&normal, &bits, sizeof x);
  double size = fabs(normal) > format.max ? INFINITY : normal;
  size = fabs(x) < format.min_normal ? denormal : size;
  return isnan(x) ? x : copysign(size, x);
}

double plumb_round_to(const ref_format *format, double x) {
  if (format == &plumb_f32) return (float)x;
  return !format || format == &plumb_f64 ? x : round_to_narrow(*format, x);
}

REF_INLINE void round_all(const ref_format *format, int64_t count, plumb_number *x) {
  if (format == &plumb_f32) {
    for (int64_t i = 0; i < count; i++) x[i].real = (float)x[i].real;
  } else if (format && format != &plumb_f64) {
    const ref_format narrow = *format;
    for (int64_t i = 0; i < count; i++) x[i].real = round_to_narrow(narrow, x[i].real);
  }
}
REF_VECTORIZED(plumb_round_all, round_all,
               (const ref_format *format, int64_t count, plumb_number *x), (format, count, x))
