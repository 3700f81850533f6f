#include "import/formulas/digits.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"

static MlirValue powers(plumb_builder *b, MlirValue like, int64_t radix, int count) {
  uint64_t *values = PLUMB_NEW(b->arena, uint64_t, (size_t)count);
  for (int i = 0; i < count; i++) values[i] = i ? values[i - 1] * (uint64_t)radix : 1;
  plumb_shape shape = {1, {plumb_dim_of(b, count)}};
  return plumb_cast_like(b, plumb_constant(b, PLUMB_U64, &shape, values), like);
}

MlirValue plumb_split_digits(plumb_builder *b, MlirValue x, int64_t radix, int count) {
  if (count == 1) return x;
  int last = plumb_rank_of(b, x) - 1;
  x = plumb_insert_axes(b, x, last + 1, 1);
  if (radix & (radix - 1)) {
    x = plumb_binary_with(b, PLUMB_REM, plumb_div(b, x, powers(b, x, radix, count)), (double)radix);
  } else {
    MlirValue shifts =
        plumb_times(b, plumb_iota(b, plumb_dim_of(b, count)), __builtin_ctzll((uint64_t)radix));
    x = plumb_binary(b, PLUMB_SHIFT_RIGHT, x, plumb_cast_like(b, shifts, x));
    x = plumb_binary_with(b, PLUMB_AND, x, (double)(radix - 1));
  }
  return plumb_merge_axes(b, x, last, last + 2);
}

MlirValue plumb_join_digits(plumb_builder *b, MlirValue x, int64_t radix, int count) {
  if (count == 1) return x;
  int last = plumb_rank_of(b, x) - 1;
  plumb_dim size = plumb_size_of(b, x, last);
  plumb_dim sizes[] = {plumb_dim_ceil_div(size, count), plumb_dim_of(b, count)};
  x = plumb_pad_axis(b, x, last, plumb_dim_of(b, 0),
                     plumb_dim_sub(plumb_dim_times(sizes[0], count), size), plumb_like(b, x, 0));
  x = plumb_reshape_axes(b, x, last, last + 1, 2, sizes);
  x = plumb_mul(b, x, powers(b, x, radix, count));
  return plumb_reduce_away(b, PLUMB_ADD, x, plumb_axis(last + 1));
}
