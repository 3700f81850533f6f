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
