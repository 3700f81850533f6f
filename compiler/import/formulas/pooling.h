// pooling.h: reductions over the windows of [n, spatial..., channels].
#ifndef PLUMB_IMPORT_FORMULAS_POOLING_H
#define PLUMB_IMPORT_FORMULAS_POOLING_H

#include "ir/tensor/views.h"

typedef struct plumb_pooling {
  plumb_window window;
  plumb_dim taps[PLUMB_RANK_LIMIT];
} plumb_pooling;

// The axes of the taps in the result of plumb_windows.
plumb_axes plumb_tap_axes(const plumb_pooling *pooling);
// The padding is fn's identity.
MlirValue plumb_reduce_windows(plumb_builder *b, plumb_fn fn, MlirValue x,
                               const plumb_pooling *pooling);
// The divisor counts the elements of x, and as much of the padding as `counted` has, if not NULL.
MlirValue plumb_average_windows(plumb_builder *b, MlirValue x, const plumb_pooling *pooling,
                                const plumb_window *counted);
// That divisor, in `type`, ready to broadcast against the windows' `sum`.
MlirValue plumb_count_in_windows(plumb_builder *b, MlirValue x, MlirValue sum,
                                 const plumb_pooling *pooling, const plumb_window *counted,
                                 plumb_type type);
// The smallest of `positions`, which has x's shape, at which each window takes its maximum.
MlirValue plumb_window_argmax(plumb_builder *b, MlirValue x, MlirValue positions,
                              const plumb_pooling *pooling);

#endif
