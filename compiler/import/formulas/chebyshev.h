// chebyshev.h: a smooth function as a polynomial, which is fitted at compile time.
#ifndef PLUMB_IMPORT_FORMULAS_CHEBYSHEV_H
#define PLUMB_IMPORT_FORMULAS_CHEBYSHEV_H

#include "ir/tensor/views.h"

// f(x), for an x of f32 or f64 from `low` to `high`. The degree is as high as the type needs, so
// the error is a few roundings of f's typical size: f should be of one size throughout.
MlirValue plumb_approximate(plumb_builder *b, long double (*f)(long double), double low,
                            double high, MlirValue x);

#endif
