#include "import/formulas/fourier.h"

#include <math.h>

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "import/formulas/matmul.h"

// A longer transform is split into shorter ones, if its length is static and has a factor.
enum { MAX_DIRECT_LENGTH = 512, MAX_RADIX = 64 };

// [rows, columns] of exp(-+2 pi i * row * column / length). The angle is reduced as an integer.
static plumb_complex roots(plumb_builder *b, plumb_type type, plumb_dim rows, plumb_dim columns,
                           plumb_dim length, bool inverse) {
  MlirValue row = plumb_along(b, plumb_iota(b, rows), 0, 2);
  MlirValue steps =
      plumb_binary_with_size(b, PLUMB_REM, plumb_mul(b, row, plumb_iota(b, columns)), length);
  MlirValue turns = plumb_cast(b, plumb_iota(b, length), PLUMB_F64);
  turns = plumb_times(b, plumb_binary_with_size(b, PLUMB_DIV, turns, length), inverse ? 1 : -1);
  // The sines are the cosines a quarter turn earlier, so one kernel gives both.
  MlirValue lags =
      plumb_cast(b, plumb_along(b, plumb_iota(b, plumb_dim_of(b, 2)), 0, 2), PLUMB_F64);
  turns = plumb_sub(b, turns, plumb_times(b, lags, 0.25));
  MlirValue table = plumb_cast(b, plumb_unary(b, PLUMB_COS, plumb_times(b, turns, 2 * M_PI)), type);
  MlirValue parts[2];
  for (int i = 0; i < 2; i++)
    parts[i] = plumb_take_clamped(b, plumb_at(b, table, 0, plumb_dim_of(b, i)), steps, 0);
  return (plumb_complex){parts[0], parts[1]};
}

static plumb_complex product(plumb_builder *b,
                             MlirValue (*times)(plumb_builder *, MlirValue, MlirValue),
                             plumb_complex x, plumb_complex y) {
  MlirValue real = times(b, x.real, y.real), imaginary = times(b, x.real, y.imaginary);
  if (!x.imaginary.ptr) return (plumb_complex){real, imaginary};
  real = plumb_sub(b, real, times(b, x.imaginary, y.imaginary));
  return (plumb_complex){real, plumb_add(b, imaginary, times(b, x.imaginary, y.real))};
}

static plumb_complex viewed(plumb_builder *b,
                            MlirValue (*view)(plumb_builder *, MlirValue, plumb_dim),
                            plumb_complex x, plumb_dim size) {
  x.real = view(b, x.real, size);
  if (x.imaginary.ptr) x.imaginary = view(b, x.imaginary, size);
  return x;
}

static MlirValue fitted(plumb_builder *b, MlirValue x, plumb_dim length) {
  return plumb_pad_axis(b, x, plumb_rank_of(b, x) - 1, plumb_dim_of(b, 0),
                        plumb_dim_sub(length, plumb_size_of(b, x, -1)), plumb_like(b, x, 0));
}

// Element i * (size / parts) + j of the last axis becomes element [j, i].
static MlirValue deinterleaved(plumb_builder *b, MlirValue x, plumb_dim parts) {
  return plumb_swap_last_axes(b,
                              plumb_split_axis(b, x, plumb_rank_of(b, x) - 1, parts, "the length"));
}

static MlirValue swapped(plumb_builder *b, MlirValue x, plumb_dim unused) {
  (void)unused;
  return plumb_swap_last_axes(b, x);
}

static MlirValue collected(plumb_builder *b, MlirValue x, plumb_dim count) {
  int rank = plumb_rank_of(b, x);
  return fitted(b, plumb_merge_axes(b, plumb_swap_last_axes(b, x), rank - 2, rank), count);
}

static int64_t factor_of(plumb_dim length) {
  if (!plumb_dim_is_static(length) || plumb_dim_value(length) <= MAX_DIRECT_LENGTH) return 1;
  int64_t factor = MAX_RADIX;
  while (plumb_dim_value(length) % factor) factor--;
  return factor;
}

plumb_complex plumb_fourier(plumb_builder *b, plumb_complex x, plumb_dim length, plumb_dim count,
                            bool inverse) {
  plumb_type type = plumb_type_of(b, x.real);
  plumb_dim factor = plumb_dim_of(b, factor_of(length));
  x = viewed(b, fitted, x, length);
  if (plumb_dim_is(factor, 1))
    return product(b, plumb_matmul, x, roots(b, type, length, count, length, inverse));
  // One Cooley-Tukey step.
  plumb_dim rest = plumb_dim_floor_div(length, factor);
  x = plumb_fourier(b, viewed(b, deinterleaved, x, factor), factor, factor, inverse);
  x = product(b, plumb_mul, x, roots(b, type, rest, factor, length, inverse));
  x = plumb_fourier(b, viewed(b, swapped, x, NULL), rest, rest, inverse);
  return viewed(b, collected, x, count);
}
