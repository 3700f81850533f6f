#include "import/formulas/fourier.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "ir/ops.h"

static MlirValue prepared(plumb_builder *b, MlirValue x, const int *order, int axis,
                          plumb_dim length) {
  x = plumb_widen(b, plumb_transpose(b, x, order));
  plumb_dim missing = plumb_dim_sub(length, plumb_size_of(b, x, axis));
  return plumb_pad_axis(b, x, axis, plumb_dim_of(b, 0), missing, plumb_like(b, x, 0));
}

plumb_complex plumb_fourier(plumb_builder *b, plumb_complex x, plumb_dim length, plumb_dim count,
                            bool inverse) {
  // The op works in the order of the signal's memory, so that no axis has to be moved.
  plumb_view view;
  int order[PLUMB_RANK_LIMIT] = {0}, back[PLUMB_RANK_LIMIT] = {0};
  (void)plumb_split_view(b, x.real, &view);
  (void)plumb_view_memory_order(&view, order);
  for (int i = 0; i < view.shape.rank; i++) back[order[i]] = i;
  int axis = back[view.shape.rank - 1];

  plumb_complex z = {.real = prepared(b, x.real, order, axis, length)};
  if (x.imaginary.ptr) {
    z.imaginary = plumb_cast_like(b, prepared(b, x.imaginary, order, axis, length), z.real);
    z.imaginary = plumb_expect_shape(b, z.imaginary, plumb_shape_of(b, z.real), "the signal");
  }
  z = plumb_fft(b, inverse ? plumb_exchange_parts(b, z) : z, axis, count, NULL);
  if (inverse) z = plumb_exchange_parts(b, z);
  z.real = plumb_cast_like(b, plumb_transpose(b, z.real, back), x.real);
  z.imaginary = plumb_cast_like(b, plumb_transpose(b, z.imaginary, back), x.real);
  return z;
}

static bool is_part_of_spectrum(plumb_builder *b, MlirValue x) {
  MlirOperation op = plumb_producer(x);
  while (plumb_kind_of(b, op) == PLUMB_OP_VIEW || plumb_kind_of(b, op) == PLUMB_OP_GATHER ||
         plumb_kind_of(b, op) == PLUMB_OP_CONCAT || plumb_is_map(b, x, PLUMB_CAST)) {
    x = plumb_operand(op, 0);
    op = plumb_producer(x);
  }
  return plumb_kind_of(b, op) == PLUMB_OP_FFT;
}

MlirValue plumb_arctangent(plumb_builder *b, MlirValue x) {
  MlirValue angle = plumb_unary(b, PLUMB_ATAN, x);
  if (!plumb_is_map(b, x, PLUMB_DIV)) return angle;
  MlirValue imaginary = plumb_operand(plumb_producer(x), 0);
  MlirValue real = plumb_operand(plumb_producer(x), 1);
  if (!is_part_of_spectrum(b, imaginary) || !is_part_of_spectrum(b, real)) return angle;
  MlirValue is_real = plumb_binary_with(b, PLUMB_EQUAL, imaginary, 0);
  MlirValue is_empty =
      plumb_binary(b, PLUMB_AND, is_real, plumb_binary_with(b, PLUMB_EQUAL, real, 0));
  return plumb_select(b, is_empty, plumb_like(b, angle, 0), angle);
}
