// special_functions.c: the transcendental functions of expressions that are no scalar function.
// Each is a nearly constant (*flat*) function, which is fitted by a polynomial, times a factor that
// has its zeros and its growth.
#include <math.h>

#include "import/formulas/expression.h"

// Of t = 2 / (2 + x).
static long double flat_erfc(long double t) {
  long double x = 2 / t - 2;
  return erfcl(x) * expl(x * x) / t;
}

// Of s = sqrt(-log(1 - x^2)). Newton's steps on erfc rise steadily from below the root.
static long double flat_erf_inv(long double s) {
  long double x = sqrtl(-expm1l(-s * s)), complement = expl(-s * s) / (1 + x), y = 0.88L * s;
  for (int step = 0; step < 30; step++) y += (erfcl(y) - complement) * expl(y * y) / M_2_SQRTPI;
  return y / x / sqrtl(1 + s * s);
}

// Of t = log(x).
static long double flat_lgamma(long double t) {
  long double x = expl(t);
  return lgammal(x) / ((x - 1) * (x - 2)) * sqrtl(x);
}

// exp(-x) I1(x), by its power series or its asymptotic one (Abramowitz and Stegun, 9.6.10, 9.7.1).
static long double scaled_bessel(long double x) {
  bool far = x > 30;
  long double term = far ? 1 / sqrtl(2 * acosl(-1) * x) : expl(-x) * x / 2, sum = 0;
  for (int k = 1; k < 60; k++) {
    sum += term;
    term *= far ? ((2 * k - 1) * (2 * k - 1) - 4) / (8 * k * x) : x * x / (4 * k * (k + 1));
  }
  return sum;
}

// Of t = 4 / (4 + x).
static long double flat_bessel(long double t) {
  long double x = 4 / t - 4;
  return scaled_bessel(x) / (x * t * sqrtl(t));
}

// The fractions in the asymptotic series come from Bernoulli's numbers.
const plumb_definition plumb_special_functions[] = {
    {"hypot",
     "x, y: most = max(abs(x), abs(y)); ratio = min(abs(x), abs(y)) / most;"
     "is_inf(x) | is_inf(y) ? inf : most == 0 ? 0 : most * sqrt(1 + ratio * ratio)"},
    // One Newton step corrects for the exponent, which is not exactly a third.
    {"cbrt",
     "x: a = abs(x); r = pow(a, 1 / 3);"
     "a == 0 | is_inf(a) ? x : copysign(r - (r - a / (r * r)) / 3, x)"},

    {"flat_erfc", .smooth = flat_erfc, .low = 2.0 / 28, .high = 1},
    {"erfc",
     "x: a = min(abs(x), 28); t = 2 / (2 + a); tail = exp(-a * a) * t * flat_erfc(t);"
     "x < 0 ? 2 - tail : tail"},

    {"flat_erf_inv", .smooth = flat_erf_inv, .low = 0, .high = 6.1},
    {"erf_inv",
     "x: w = abs(log((1 - x) * (1 + x)));"
     "x * (abs(x) == 1 ? inf : sqrt(1 + w) * flat_erf_inv(sqrt(w)))"},

    {"flat_bessel", .smooth = flat_bessel, .low = 0, .high = 1},
    {"bessel_i1e", "x: t = 4 / (4 + abs(x)); is_inf(x) ? 0 : x * t * sqrt(t) * flat_bessel(t)"},

    // Stirling's series from 8 on, and Euler's reflection below a half.
    {"flat_lgamma", .smooth = flat_lgamma, .low = -0.7, .high = 2.1},
    {"lgamma",
     "x: z = x < 0.5 ? 1 - x : x; t = log(z); r = 1 / (z * z);"
     "series = 1 / 1260 + r * (-1 / 1680 + r * (1 / 1188 + r * (-691 / 360360 + r / 156)));"
     "far = (z - 0.5) * (t - 1) + (log(2 * pi) - 1) / 2 + (1 / 12 + r * (-1 / 360 + r * series)) / "
     "z;"
     "y = z < 8 ? (z - 1) * (z - 2) * flat_lgamma(t) / sqrt(z) : far;"
     "is_inf(x) ? inf : x < 0.5 ? log(pi) - log(abs(sin(pi * (x - round(x))))) - y : y"},

    {"four_reciprocals", "x: 1 / (x + 3) + 1 / (x + 2) + 1 / (x + 1) + 1 / x"},
    {"digamma",
     "x: z = x < 0.5 ? 1 - x : x; w = z + 8; r = 1 / (w * w);"
     "series = 1 / 252 + r * (-1 / 240 + r * (1 / 132 + r * (-691 / 32760 + r / 12)));"
     "far = log(w) - 0.5 / w - r * (1 / 12 + r * (-1 / 120 + r * series));"
     "y = far - four_reciprocals(z + 4) - four_reciprocals(z);"
     "x >= 0.5 ? y : x == round(x) ? nan : y - pi / tan(pi * (x - round(x)))"},

    // Hurwitz's function: nine terms, and the rest by the formula of Euler and Maclaurin.
    {"three_powers", "s, q: pow(q + 2, -s) + pow(q + 1, -s) + pow(q, -s)"},
    {"zeta",
     "s, q: w = q + 9; r = 1 / (w * w); t = pow(w, -s);"
     "series = 1 / 74724249600 - (s + 13) * (s + 14) * r * (3617 / 10670622842880000);"
     "series = -691 / 1307674368000 + (s + 11) * (s + 12) * r * series;"
     "series = 1 / 47900160 + (s + 9) * (s + 10) * r * series;"
     "series = -1 / 1209600 + (s + 7) * (s + 8) * r * series;"
     "series = 1 / 30240 + (s + 5) * (s + 6) * r * series;"
     "series = -1 / 720 + (s + 3) * (s + 4) * r * series;"
     "series = 1 / 12 + (s + 1) * (s + 2) * r * series;"
     "rest = t == 0 ? 0 : t * (w / (s - 1) + 0.5 + s / w * series);"
     "y = rest + three_powers(s, q + 6) + three_powers(s, q + 3) + three_powers(s, q);"
     "y = q > 0 ? y : q == floor(q) ? (s / 2 == floor(s / 2) ? inf : nan) : s == floor(s) ? y : "
     "nan;"
     "s == 1 ? inf : s < 1 ? nan : y"},
    {"polygamma",
     "n, x: y = exp(lgamma(n + 1)) * zeta(n + 1, x);"
     "n == 0 ? digamma(x) : n < 0 | n != floor(n) ? nan : n / 2 == floor(n / 2) ? -y : y"},
    {NULL},
};
