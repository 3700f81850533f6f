#include "import/formulas/statistics.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"

MlirValue plumb_mean(plumb_builder *b, MlirValue x, plumb_axes axes) {
  MlirValue sum = plumb_reduce(b, PLUMB_ADD, x, axes);
  return plumb_binary_with_size(b, PLUMB_DIV, sum, plumb_count_on(b, x, axes));
}

static MlirValue below_largest(plumb_builder *b, MlirValue x, plumb_axes axes) {
  return plumb_sub(b, x, plumb_reduce(b, PLUMB_MAX, x, axes));
}

static MlirValue log_of_sum(plumb_builder *b, MlirValue exponents, plumb_axes axes) {
  return plumb_unary(b, PLUMB_LOG,
                     plumb_reduce(b, PLUMB_ADD, plumb_unary(b, PLUMB_EXP, exponents), axes));
}

MlirValue plumb_softmax(plumb_builder *b, MlirValue x, plumb_axes axes) {
  MlirValue weights = plumb_unary(b, PLUMB_EXP, below_largest(b, x, axes));
  return plumb_div(b, weights, plumb_reduce(b, PLUMB_ADD, weights, axes));
}

// The largest element adds exactly 1 to the sum of the exponentials, which would round away terms
// below 2^-24. They are summed apart, so that the logarithm of a probability near 1 keeps its
// digits.
MlirValue plumb_log_softmax(plumb_builder *b, MlirValue x, plumb_axes axes) {
  MlirValue shifted = below_largest(b, x, axes);
  MlirValue is_largest = plumb_binary_with(b, PLUMB_EQUAL, shifted, 0);
  MlirValue smaller = plumb_replace_if(b, is_largest, 0, plumb_unary(b, PLUMB_EXP, shifted));
  MlirValue ties = plumb_reduce(b, PLUMB_ADD, plumb_cast(b, is_largest, plumb_type_of(b, x)), axes);
  MlirValue rest = plumb_reduce(b, PLUMB_ADD, smaller, axes);
  rest = plumb_add(b, rest, plumb_binary_with(b, PLUMB_SUB, ties, 1));
  return plumb_sub(b, shifted, plumb_unary(b, PLUMB_LOG1P, rest));
}

// An infinite maximum is not subtracted, since that would give NaN.
MlirValue plumb_log_sum_exp(plumb_builder *b, MlirValue x, plumb_axes axes) {
  MlirValue largest = plumb_reduce(b, PLUMB_MAX, x, axes);
  MlirValue shift = plumb_replace_if(b, plumb_is_infinite(b, largest), 0, largest);
  return plumb_add(b, log_of_sum(b, plumb_sub(b, x, shift), axes), shift);
}

MlirValue plumb_p_norm(plumb_builder *b, MlirValue x, plumb_axes axes, double p) {
  if (p != 2) x = plumb_unary(b, PLUMB_ABS, x);
  MlirValue sum = plumb_reduce(b, PLUMB_ADD, plumb_power(b, x, plumb_like(b, x, p)), axes);
  if (p == 1) return sum;
  return p == 2 ? plumb_unary(b, PLUMB_SQRT, sum) : plumb_binary_with(b, PLUMB_POW, sum, 1 / p);
}

MlirValue plumb_arg_extreme(plumb_builder *b, plumb_fn fn, MlirValue x, int axis, bool last) {
  MlirValue wins = plumb_binary(b, PLUMB_EQUAL, x, plumb_reduce(b, fn, x, plumb_axis(axis)));
  if (plumb_is_float(plumb_type_of(b, x)))
    wins = plumb_binary(b, PLUMB_OR, wins, plumb_is_nan(b, x));
  MlirValue positions = plumb_positions(b, x, axis);
  MlirValue candidates = plumb_keep_if(b, wins, positions, last ? 0 : (double)PLUMB_MAX_DIMENSION);
  return plumb_reduce(b, last ? PLUMB_MAX : PLUMB_MIN, candidates, plumb_axis(axis));
}

// The variance is that of the centred values: the shorter E[x^2] - E[x]^2 cancels.
plumb_moments plumb_moments_of(plumb_builder *b, MlirValue x, plumb_axes axes) {
  MlirValue mean = plumb_mean(b, x, axes), centered = plumb_sub(b, x, mean);
  return (plumb_moments){mean, centered, plumb_mean(b, plumb_square(b, centered), axes)};
}

MlirValue plumb_inverse_deviation(plumb_builder *b, MlirValue variance, double epsilon) {
  return plumb_binary_from(b, PLUMB_DIV, 1,
                           plumb_unary(b, PLUMB_SQRT, plumb_plus(b, variance, epsilon)));
}

MlirValue plumb_standardize(plumb_builder *b, MlirValue x, plumb_axes axes, double epsilon) {
  plumb_moments moments = plumb_moments_of(b, x, axes);
  return plumb_mul(b, moments.centered, plumb_inverse_deviation(b, moments.variance, epsilon));
}

// For each channel, the mean of its group's entries.
static MlirValue mean_of_group(plumb_builder *b, MlirValue x, plumb_dim groups) {
  MlirValue split = plumb_split_axis(b, x, 1, groups, "the number of channels");
  MlirValue mean = plumb_mean(b, split, plumb_axis(2));
  return plumb_merge_axes(b, plumb_broadcast(b, mean, plumb_shape_of(b, split)), 1, 3);
}

// A group's moments are put together from its channels', so the channels of x can stay last.
MlirValue plumb_standardize_groups(plumb_builder *b, MlirValue x, plumb_dim groups,
                                   double epsilon) {
  plumb_moments own = plumb_moments_of(b, x, plumb_axis_range(2, plumb_rank_of(b, x)));
  MlirValue mean = mean_of_group(b, own.mean, groups);
  MlirValue between = plumb_square(b, plumb_sub(b, own.mean, mean));
  MlirValue variance = mean_of_group(b, plumb_add(b, own.variance, between), groups);
  MlirValue inverse = plumb_inverse_deviation(b, variance, epsilon);
  return plumb_mul(b, plumb_sub(b, x, mean), inverse);
}

MlirValue plumb_rms_normalize(plumb_builder *b, MlirValue x, plumb_axes axes, double epsilon) {
  MlirValue mean_square = plumb_mean(b, plumb_square(b, x), axes);
  return plumb_mul(b, x, plumb_inverse_deviation(b, mean_square, epsilon));
}
