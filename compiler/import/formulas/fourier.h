// fourier.h: the discrete Fourier transform, as the front ends need it.
#ifndef PLUMB_IMPORT_FORMULAS_FOURIER_H
#define PLUMB_IMPORT_FORMULAS_FOURIER_H

#include "ir/tensor/fft.h"
#include "ir/tensor/views.h"

// The first `count` frequencies of the last axis, which is cut or padded with zeros to `length`.
// The inverse is not divided by the length.
plumb_complex plumb_fourier(plumb_builder *b, plumb_complex x, plumb_dim length, plumb_dim count,
                            bool inverse);
// atan(x), but 0 where x is the quotient of two parts of a spectrum that are both 0.
//
// PyTorch exports a phase so, and its own atan2(0, 0) is 0. A frequency that a signal lacks is
// rounding noise in one FFT and exactly 0 in another, so a NaN there would depend on the algorithm.
MlirValue plumb_arctangent(plumb_builder *b, MlirValue x);

#endif
