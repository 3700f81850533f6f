#include "import/formulas/resize.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"
#include "import/formulas/indexing.h"
#include "import/formulas/sizes.h"

enum { MAX_UNROLLED_TAPS = 4 };

MlirValue plumb_resampling_weight(plumb_builder *b, MlirValue offset, const plumb_resampling *how) {
  MlirValue d = plumb_unary(b, PLUMB_ABS, offset);
  if (!how->cubic) return plumb_binary_with(b, PLUMB_MAX, plumb_binary_from(b, PLUMB_SUB, 1, d), 0);
  double a = how->cubic_slope;
  MlirValue slope = plumb_plus(b, plumb_times(b, d, a + 2), -(a + 3));
  MlirValue inner = plumb_plus(b, plumb_mul(b, slope, plumb_square(b, d)), 1);
  MlirValue to_edge = plumb_square(b, plumb_binary_with(b, PLUMB_MIN, plumb_plus(b, d, -2), 0));
  MlirValue outer = plumb_mul(b, plumb_times(b, plumb_plus(b, d, -1), a), to_edge);
  return plumb_select(b, plumb_binary_with(b, PLUMB_LESS_EQUAL, d, 1), inner, outer);
}

// A tap with no weight lies outside the kernel, so an infinity or a NaN there must not count.
static MlirValue weighted(plumb_builder *b, MlirValue values, MlirValue weights) {
  MlirValue counts = plumb_binary_with(b, PLUMB_NOT_EQUAL, weights, 0);
  return plumb_mul(b, plumb_keep_if(b, counts, values, 0), weights);
}

// `indices` and `weights` are [outputs, taps]. A few taps are cheaper as a map than as a reduction.
static MlirValue weighted_sum(plumb_builder *b, MlirValue x, int axis, MlirValue indices,
                              MlirValue weights) {
  int rank = plumb_rank_of(b, x);
  plumb_dim taps = plumb_size_of(b, indices, 1);
  if (!plumb_dim_is_static(taps) || plumb_dim_value(taps) > MAX_UNROLLED_TAPS) {
    weights = plumb_insert_axes(b, weights, 2, rank - axis - 1);
    MlirValue terms = weighted(b, plumb_take_clamped(b, x, indices, axis), weights);
    return plumb_reduce_away(b, PLUMB_ADD, terms, plumb_axis(axis + 1));
  }
  MlirValue sum = {0};
  for (int64_t k = 0; k < plumb_dim_value(taps); k++) {
    MlirValue values = plumb_take_clamped(b, x, plumb_at(b, indices, 1, plumb_dim_of(b, k)), axis);
    MlirValue weight = plumb_along(b, plumb_at(b, weights, 1, plumb_dim_of(b, k)), axis, rank);
    sum = plumb_add_optional(b, weighted(b, values, weight), sum);
  }
  return sum;
}

MlirValue plumb_resample(plumb_builder *b, MlirValue x, int axis, MlirValue coordinates,
                         const plumb_resampling *how) {
  MlirValue scale = plumb_like(b, x, 1);
  if (how->antialiasing.ptr) scale = plumb_binary(b, PLUMB_MIN, how->antialiasing, scale);
  MlirValue support = plumb_binary_from(b, PLUMB_DIV, how->cubic ? 2 : 1, scale);
  plumb_dim reach = plumb_as_size(b, plumb_unary(b, PLUMB_CEIL, support), "reach");
  coordinates = plumb_along(b, coordinates, 0, 2);
  MlirValue below = plumb_cast(b, plumb_unary(b, PLUMB_FLOOR, coordinates), PLUMB_I64);
  MlirValue first = plumb_binary_with_size(b, PLUMB_SUB, below, plumb_dim_plus(reach, -1));
  MlirValue indices = plumb_add(b, first, plumb_iota(b, plumb_dim_times(reach, 2)));
  MlirValue offsets = plumb_sub(b, plumb_cast_like(b, indices, x), coordinates);
  MlirValue weights = plumb_resampling_weight(b, plumb_mul(b, offsets, scale), how);
  if (how->exclude_outside)
    weights = plumb_keep_if(b, plumb_is_inside(b, indices, plumb_size_of(b, x, axis)), weights, 0);
  if (how->exclude_outside || how->antialiasing.ptr) {
    MlirValue total = plumb_reduce(b, PLUMB_ADD, weights, plumb_axis(1));
    weights = plumb_div(b, weights,
                        plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, total, 0), 1, total));
  }
  return weighted_sum(b, x, axis, indices, weights);
}
