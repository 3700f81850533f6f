#include "import/formulas/pooling.h"

#include "import/formulas/axes.h"
#include "import/formulas/elementwise.h"

plumb_axes plumb_tap_axes(const plumb_pooling *pooling) {
  return plumb_axis_range(pooling->window.rank + 1, 2 * pooling->window.rank + 1);
}

static MlirValue windows_for(plumb_builder *b, plumb_fn fn, MlirValue x,
                             const plumb_pooling *pooling) {
  return plumb_windows(b, x, &pooling->window, pooling->taps, plumb_identity_like(b, fn, x));
}

MlirValue plumb_reduce_windows(plumb_builder *b, plumb_fn fn, MlirValue x,
                               const plumb_pooling *pooling) {
  return plumb_reduce_away(b, fn, windows_for(b, fn, x, pooling), plumb_tap_axes(pooling));
}

// How many taps of each window along one axis lie from `first` to `end` - 1, as i64.
static MlirValue taps_inside(plumb_builder *b, const plumb_pooling *pooling, int axis,
                             MlirValue windows, plumb_dim first, plumb_dim end) {
  double dilation = (double)pooling->window.dilations[axis];
  MlirValue starts = plumb_times(b, windows, (double)pooling->window.strides[axis]);
  MlirValue before[2];  // The taps that lie before `first`, and before `end`.
  for (int i = 0; i < 2; i++) {
    MlirValue distance = plumb_sub(b, plumb_size(b, PLUMB_I64, i ? end : first), starts);
    distance = plumb_plus(b, plumb_binary_with(b, PLUMB_MAX, distance, 0), dilation - 1);
    if (dilation != 1) distance = plumb_binary_with(b, PLUMB_DIV, distance, dilation);
    before[i] = plumb_binary_with_size(b, PLUMB_MIN, distance, pooling->taps[axis]);
  }
  return plumb_sub(b, before[1], before[0]);
}

MlirValue plumb_count_in_windows(plumb_builder *b, MlirValue x, MlirValue sum,
                                 const plumb_pooling *pooling, const plumb_window *counted,
                                 plumb_type type) {
  const plumb_window *window = &pooling->window;
  MlirValue divisor = plumb_integer(b, type, 1);
  for (int i = 0; i < window->rank; i++) {
    plumb_dim low = counted ? counted->low[i] : plumb_dim_of(b, 0);
    plumb_dim high = counted ? counted->high[i] : plumb_dim_of(b, 0);
    plumb_dim end = plumb_dim_add(plumb_dim_add(window->low[i], plumb_size_of(b, x, i + 1)), high);
    MlirValue count = low == window->low[i] && high == window->high[i]
                          ? plumb_size(b, PLUMB_I64, pooling->taps[i])
                          : taps_inside(b, pooling, i, plumb_positions(b, sum, i + 1),
                                        plumb_dim_sub(window->low[i], low), end);
    divisor = plumb_mul(b, divisor, plumb_cast(b, count, type));
  }
  return divisor;
}

MlirValue plumb_average_windows(plumb_builder *b, MlirValue x, const plumb_pooling *pooling,
                                const plumb_window *counted) {
  MlirValue sum = plumb_reduce_windows(b, PLUMB_ADD, x, pooling);
  return plumb_div(b, sum,
                   plumb_count_in_windows(b, x, sum, pooling, counted, plumb_type_of(b, x)));
}

MlirValue plumb_window_argmax(plumb_builder *b, MlirValue x, MlirValue positions,
                              const plumb_pooling *pooling) {
  MlirValue values = windows_for(b, PLUMB_MAX, x, pooling);
  MlirValue largest = plumb_reduce(b, PLUMB_MAX, values, plumb_tap_axes(pooling));
  MlirValue wins = plumb_binary(b, PLUMB_EQUAL, values, largest);
  wins = plumb_binary(b, PLUMB_OR, wins, plumb_is_nan(b, values));
  MlirValue window_positions = windows_for(b, PLUMB_MIN, positions, pooling);
  MlirValue candidates =
      plumb_select(b, wins, window_positions, plumb_identity_like(b, PLUMB_MIN, window_positions));
  return plumb_reduce_away(b, PLUMB_MIN, candidates, plumb_tap_axes(pooling));
}
