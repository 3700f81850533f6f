// fourier.c: the Fourier transforms, one axis after another.
#include "import/stablehlo/node.h"

// Transforms the axis, which is padded to `length`, and keeps `count` results.
static plumb_complex transform(plumb_builder *b, plumb_complex z, int axis, plumb_dim length,
                               plumb_dim count, bool inverse) {
  int last = plumb_rank_of(b, z.real) - 1;
  z = plumb_fourier(b, plumb_hlo_move_axis(b, z, axis, last), length, count, inverse);
  if (inverse) {
    MlirValue size = plumb_size(b, plumb_type_of(b, z.real), length);
    z = plumb_express_complex(b, "(a, b), n: (a / n, b / n)", (plumb_complex[]){z, {size}});
  }
  return plumb_hlo_move_axis(b, z, last, axis);
}

// Each frequency but the first, and the last of an even length, stands for its mirror image too.
static MlirValue from_half_spectrum(plumb_builder *b, plumb_complex z, plumb_dim length) {
  int last = plumb_rank_of(b, z.real) - 1;
  plumb_complex frequency = {plumb_positions(b, z.real, last)};
  z = plumb_express_complex(b, "(a, b), k, n: k == 0 | 2 * k == n ? (a, 0) : (2 * a, 2 * b)",
                            (plumb_complex[]){z, frequency, {plumb_size(b, PLUMB_I64, length)}});
  return transform(b, z, last, length, length, true).real;
}

static MlirValue lower_fft(plumb_builder *b, const mlir_node *node) {
  enum { FFT, IFFT, RFFT, IRFFT };
  int type = plumb_mlir_choice(node, "fft_type", "FFT IFFT RFFT IRFFT");
  plumb_complex z = plumb_hlo_operand(node, 0);
  mlir_ints lengths = plumb_mlir_ints(node, "fft_length");
  int last = plumb_rank_of(b, z.real) - 1;
  if (!lengths.count || lengths.count > (size_t)last + 1 ||
      !plumb_is_float(plumb_type_of(b, z.real)))
    plumb_refuse(b, "it needs floats, and an axis for each length");
  plumb_dim length = type == IRFFT ? plumb_dim_of(b, lengths.items[lengths.count - 1])
                                   : plumb_size_of(b, z.real, last);
  plumb_dim half =
      plumb_dim_min(length, plumb_dim_plus(plumb_dim_floor_div(length, plumb_dim_of(b, 2)), 1));
  if (type != IRFFT) z = transform(b, z, last, length, type == RFFT ? half : length, type == IFFT);
  for (int axis = last + 1 - (int)lengths.count; axis < last; axis++) {
    plumb_dim size = plumb_size_of(b, z.real, axis);
    z = transform(b, z, axis, size, size, type == IFFT || type == IRFFT);
  }
  return type == IRFFT ? from_half_spectrum(b, z, length) : plumb_hlo_give(node, z);
}

const mlir_op plumb_hlo_fourier_ops[] = {{"fft", lower_fft, 1, MLIR_COMPLEX}, {NULL}};
