#include "import/formulas/chebyshev.h"

#include <float.h>
#include <math.h>

#include "import/formulas/elementwise.h"

enum { NODES = 80 };

// The Chebyshev series that interpolates f at the Chebyshev nodes.
static void interpolate(long double (*f)(long double), double low, double high,
                        long double *coefficients) {
  for (int node = 0; node < NODES; node++) {
    long double angle = acosl(-1) * (node + 0.5L) / NODES;
    long double value = f(low + (cosl(angle) + 1) / 2 * ((long double)high - low));
    for (int k = 0; k < NODES; k++)
      coefficients[k] += value * cosl(k * angle) * (k ? 2 : 1) / NODES;
  }
}

static int degree_for(plumb_type type, const long double *coefficients) {
  long double negligible = fabsl(coefficients[0]) * (type == PLUMB_F64 ? DBL_EPSILON : FLT_EPSILON);
  int degree = NODES - 1;
  while (degree > 1 && fabsl(coefficients[degree]) < negligible / 8) degree--;
  return degree;
}

// By Clenshaw's recurrence.
MlirValue plumb_approximate(plumb_builder *b, long double (*f)(long double), double low,
                            double high, MlirValue x) {
  long double coefficients[NODES] = {0};
  interpolate(f, low, high, coefficients);
  MlirValue t = plumb_times(b, plumb_plus(b, x, -(low + high) / 2), 2 / (high - low));
  MlirValue twice = plumb_add(b, t, t), sum = plumb_like(b, x, 0), previous = sum;
  for (int k = degree_for(plumb_type_of(b, x), coefficients); k >= 0; k--) {
    MlirValue term = plumb_binary_from(b, PLUMB_SUB, (double)coefficients[k], previous);
    previous = sum;
    sum = plumb_add(b, plumb_mul(b, k ? twice : t, sum), term);
  }
  return sum;
}
