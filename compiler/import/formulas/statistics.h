// statistics.h: formulas over reductions. Reduced axes stay, with size 1.
#ifndef PLUMB_IMPORT_FORMULAS_STATISTICS_H
#define PLUMB_IMPORT_FORMULAS_STATISTICS_H

#include "ir/tensor/views.h"

MlirValue plumb_mean(plumb_builder *b, MlirValue x, plumb_axes axes);
MlirValue plumb_softmax(plumb_builder *b, MlirValue x, plumb_axes axes);
MlirValue plumb_log_softmax(plumb_builder *b, MlirValue x, plumb_axes axes);
MlirValue plumb_log_sum_exp(plumb_builder *b, MlirValue x, plumb_axes axes);
MlirValue plumb_p_norm(plumb_builder *b, MlirValue x, plumb_axes axes, double p);
// Argmin or argmax, as i64: the first index of the extreme, or the last. `fn` is min or max, and a
// NaN wins.
MlirValue plumb_arg_extreme(plumb_builder *b, plumb_fn fn, MlirValue x, int axis, bool last);

typedef struct plumb_moments {
  MlirValue mean, centered, variance;
} plumb_moments;
plumb_moments plumb_moments_of(plumb_builder *b, MlirValue x, plumb_axes axes);
// 1 / sqrt(variance + epsilon).
MlirValue plumb_inverse_deviation(plumb_builder *b, MlirValue variance, double epsilon);
// x with mean 0 and variance 1.
MlirValue plumb_standardize(plumb_builder *b, MlirValue x, plumb_axes axes, double epsilon);
// The same for each group of adjacent channels in [n, channels, ...].
MlirValue plumb_standardize_groups(plumb_builder *b, MlirValue x, plumb_dim groups, double epsilon);
// x over its root mean square.
MlirValue plumb_rms_normalize(plumb_builder *b, MlirValue x, plumb_axes axes, double epsilon);

#endif
