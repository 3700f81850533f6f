// fractions.h: sizes that a model computes in floats, such as ceil(height / 2.0). The quotient is
// no polynomial, so the builder cannot fold it, but once it is rounded it is one again.
#ifndef PLUMB_IMPORT_FORMULAS_FRACTIONS_H
#define PLUMB_IMPORT_FORMULAS_FRACTIONS_H

#include "ir/tensor/views.h"

// x rounded by PLUMB_FLOOR or PLUMB_CEIL, or with PLUMB_CAST toward zero, as sizes of x's type.
// Just x, for the caller to round, unless it is a short list of such fractions.
MlirValue plumb_round_fractions(plumb_builder *b, plumb_fn fn, MlirValue x);

#endif
