// floats.h: the floating-point formats that the reference can round an f64 to.
#ifndef PLUMB_REFERENCE_FLOATS_H
#define PLUMB_REFERENCE_FLOATS_H

#include <math.h>

#include "ir/tensor/functions.h"

typedef struct ref_format {
  const char *name;
  int precision;           // The significand's bits, with the hidden one.
  double roundoff;         // The largest relative error of one rounding.
  double min_normal, max;  // The range of the positive normal values.
} ref_format;

extern const ref_format plumb_f64, plumb_f32, plumb_tf32, plumb_f16, plumb_bf16;

// NULL unless it is a float.
static inline const ref_format *plumb_format_of(plumb_type type) {
  switch (type) {
    case PLUMB_F16: return &plumb_f16;
    case PLUMB_BF16: return &plumb_bf16;
    case PLUMB_F32: return &plumb_f32;
    case PLUMB_F64: return &plumb_f64;
    default: return NULL;
  }
}

const ref_format *plumb_format_named(const char *name);  // NULL if there is none.
// The format of the accumulators for this one.
const ref_format *plumb_accumulator_of(const ref_format *format);

// To nearest, ties to even. A null format changes nothing.
double plumb_round_to(const ref_format *format, double x);
// The same for `count` floats, in place.
void plumb_round_all(const ref_format *format, int64_t count, plumb_number *x);

// The most that `roundings` roundings can move values of this size, underflow included.
static inline double plumb_rounding_error(const ref_format *format, double roundings, double size) {
  // Processors are slow on denormals, so those of f64 are not modelled.
  double min_normal =
      format == &plumb_f64 ? format->min_normal / format->roundoff : format->min_normal;
  return roundings * format->roundoff * (size + min_normal);
}

static inline double plumb_as_real(plumb_type type, plumb_number number) {
  if (plumb_format_of(type)) return number.real;
  return type == PLUMB_U64 ? (double)(uint64_t)number.integer : (double)number.integer;
}

// |x - y|, but 0 between equal infinities or two NaNs, and infinite between a NaN and a number.
static inline double plumb_abs_diff(double x, double y) {
  double gap = fabs(x - y);
  if (!isnan(gap)) return gap;
  return x == y || (isnan(x) && isnan(y)) ? 0 : INFINITY;
}

#endif
