// floats.h: the floating-point formats that the reference can round an f64 to.
#ifndef PLUMB_REFERENCE_FLOATS_H
#define PLUMB_REFERENCE_FLOATS_H

#include "ir/tensor/functions.h"

typedef struct ref_format {
  const char *name;
  int precision;           // The significand's bits, with the hidden one.
  double roundoff;         // The largest relative error of one rounding.
  double min_normal, max;  // The range of the positive normal values.
} ref_format;

extern const ref_format plumb_f64, plumb_f32, plumb_tf32, plumb_f16, plumb_bf16;

const ref_format *plumb_format_of(plumb_type type);      // NULL unless it is a float.
const ref_format *plumb_format_named(const char *name);  // NULL if there is none.
// The format of the accumulators for this one.
const ref_format *plumb_accumulator_of(const ref_format *format);

// To nearest, ties to even. A null format changes nothing.
double plumb_round_to(const ref_format *format, double x);
// The most that `roundings` roundings can move values of this size, underflow included.
double plumb_rounding_error(const ref_format *format, double roundings, double size);

double plumb_as_real(plumb_type type, plumb_number number);
// |x - y|, but 0 between equal infinities or two NaNs, and infinite between a NaN and a number.
double plumb_abs_diff(double x, double y);

#endif
