// precision.h: all that differs between the f32 and the f64 form of a math function.
#ifndef PLUMB_CODEGEN_ELEMENT_PRECISION_H
#define PLUMB_CODEGEN_ELEMENT_PRECISION_H

#include <stdint.h>

typedef struct plumb_approximation {
  int count;
  double coefficients[24];  // From the constant up.
} plumb_approximation;

typedef struct plumb_precision {
  int bits, fraction, bias;  // Of the IEEE format.

  // Each is the P of its formula, where z = x * x.
  plumb_approximation exp;    // exp(x) = 1 + x P(x), for |x| <= log(2) / 2.
  plumb_approximation expm1;  // exp(x) - 1 = x + z P(x), likewise.
  plumb_approximation erf;    // log(1 - erf(x)) = x P(x) - x, for 0 <= x <= erf_limit.
  plumb_approximation log;    // log((1 + x) / (1 - x)) = x (2 + z (2/3 + z P(z))), for |x| < 0.172.
  plumb_approximation sin;    // sin(x) = x + x z P(z), for |x| <= pi / 4.
  plumb_approximation cos;    // cos(x) = 1 + z P(z), likewise.
  plumb_approximation asin;   // asin(x) = x + x z P(z), for |x| <= 1 / 2.
  plumb_approximation atan;   // atan(x) = x + x z P(z), for |x| <= 1.
  double erf_limit, angle_limit;

  // Constants as sums, largest part first.
  double ln2[2];  // The first part times any exponent is exact.
  double two_thirds[2], half_pi[2];
  double half_pi_pieces[4];  // All but the last, times an integer up to angle_limit, are exact.

  // The binary digits of 2 / pi in words of `bits` bits, of which the first is its integer part.
  int word_count;
  uint64_t two_over_pi[20];
} plumb_precision;

extern const plumb_precision plumb_f32_precision, plumb_f64_precision;

#endif
