// fourier.h: the discrete Fourier transform, as the front ends need it.
#ifndef PLUMB_IMPORT_FORMULAS_FOURIER_H
#define PLUMB_IMPORT_FORMULAS_FOURIER_H

#include "ir/tensor/fft.h"
#include "ir/tensor/views.h"

// The first `count` frequencies of the last axis, which is cut or padded with zeros to `length`.
// The inverse is not divided by the length.
plumb_complex plumb_fourier(plumb_builder *b, plumb_complex x, plumb_dim length, plumb_dim count,
                            bool inverse);

#endif
