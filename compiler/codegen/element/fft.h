// fft.h: what the emitters of Fourier transforms share: their kernel's body, and complex
// arithmetic.
#ifndef PLUMB_CODEGEN_ELEMENT_FFT_H
#define PLUMB_CODEGEN_ELEMENT_FFT_H

#include "codegen/element/point.h"
#include "ir/tensor/fft.h"

typedef struct plumb_fft_body {
  int signal[PLUMB_COMPLEX_PARTS];  // The steps that give the parts of the signal.
  int first_store;                  // The access of the result's real part. The other follows it.
  plumb_access roots[PLUMB_COMPLEX_PARTS];
} plumb_fft_body;

// The result has an axis for its two parts, and the signal has not. This makes the emitter's body
// that of the signal, with one store for each part, so that a point addresses all of them.
plumb_fft_body plumb_enter_fft_body(plumb_emitter *e);
void plumb_store_spectrum(plumb_emitter *e, const plumb_fft_body *fft, const plumb_point *p,
                          int part, MlirValue x);

// Here the parts are scalars or vectors.
plumb_complex plumb_complex_add(plumb_code *c, plumb_complex x, plumb_complex y);
plumb_complex plumb_complex_subtract(plumb_code *c, plumb_complex x, plumb_complex y);
plumb_complex plumb_complex_multiply(plumb_code *c, plumb_complex x, plumb_complex y);

#endif
