// fft.h: the `fft` op, which is the discrete Fourier transform along one axis of n elements:
//
//   X[k] = Σ x[j] exp(-2πi j k / n)
//
// Its two operands are the real and imaginary parts of x, as f32 or f64. The result has those of X
// along a new first axis, and may hold only the first frequencies. The inverse transform is the
// same op, with the two parts exchanged before and after it.
//
// passes/algorithms/fft.c breaks the op into transforms that a target has kernels for. One that is
// left for a kernel has two more operands, its `roots`: the parts of exp(-2πi j / n) for each j.
// Its n has no prime factor above PLUMB_MAX_FFT_RADIX, and if dynamic is a power of two.
#ifndef PLUMB_IR_TENSOR_FFT_H
#define PLUMB_IR_TENSOR_FFT_H

#include "ir/tensor/tensor.h"

enum { PLUMB_MAX_FFT_RADIX = 13 };
enum { PLUMB_COMPLEX_PARTS = 2 };

typedef struct plumb_complex {
  MlirValue real, imaginary;  // The second is null if it is all zero.
} plumb_complex;

// x times y, where `times` multiplies two of their parts. y may be real only if x is.
plumb_complex plumb_complex_product(plumb_builder *b,
                                    MlirValue (*times)(plumb_builder *, MlirValue, MlirValue),
                                    plumb_complex x, plumb_complex y);
// i times the conjugate of x, which turns a forward transform into an inverse one.
plumb_complex plumb_exchange_parts(plumb_builder *b, plumb_complex x);

// The first `count` frequencies. The caller makes sure that there are that many. `roots` is NULL
// except in the pass that prepares the op for a kernel.
plumb_complex plumb_fft(plumb_builder *b, plumb_complex x, int axis, plumb_dim count,
                        const plumb_complex *roots);
const char *plumb_verify_fft(plumb_builder *b, MlirOperation op);

#endif
