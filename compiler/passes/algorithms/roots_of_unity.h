// roots_of_unity.h: the tables of a Fourier transform.
#ifndef PLUMB_PASSES_ALGORITHMS_ROOTS_OF_UNITY_H
#define PLUMB_PASSES_ALGORITHMS_ROOTS_OF_UNITY_H

#include "ir/tensor/fft.h"

// exp(-2πi power / period) for each of the i64 `powers`, which are from 0 to period - 1. A static
// table of modest size becomes a constant. Any other is computed in each run, in `type`.
plumb_complex plumb_roots_of_unity(plumb_builder *b, plumb_type type, MlirValue powers,
                                   plumb_dim period);

#endif
