#include "passes/algorithms/roots_of_unity.h"

#include <math.h>

#include "passes/weights/fold_weights.h"

// A larger table would add megabytes to the module, to save a small part of its transform's time.
enum { MAX_STORED_ROOTS = 1 << 18 };

// The cosine of 2π powers / period + quarters π / 2, as the sine of an angle within ±π / 2. That
// angle is found in whole quarter steps, so its relative error is a rounding or two, and the roots
// on the axes are exact.
static MlirValue cosine(plumb_builder *b, plumb_type type, MlirValue powers, plumb_dim period,
                        int quarters) {
  MlirValue steps = plumb_binary_with(b, PLUMB_MUL, plumb_cast(b, powers, type), 4);
  MlirValue from_trough[2];
  for (int turn = 0; turn < 2; turn++) {
    MlirValue trough = plumb_size(b, type, plumb_dim_times(period, 2 + 4 * turn - quarters));
    from_trough[turn] = plumb_unary(b, PLUMB_ABS, plumb_sub(b, steps, trough));
  }
  MlirValue quarter = plumb_size(b, type, period);
  steps = plumb_sub(b, plumb_binary(b, PLUMB_MIN, from_trough[0], from_trough[1]), quarter);
  return plumb_unary(b, PLUMB_SIN,
                     plumb_binary_with(b, PLUMB_MUL, plumb_div(b, steps, quarter), M_PI / 2));
}

static MlirValue part(plumb_builder *b, plumb_type type, MlirValue powers, plumb_dim period,
                      int quarters) {
  if (plumb_dim_range(plumb_count_of(b, powers)).high <= MAX_STORED_ROOTS) {
    MlirValue exact = plumb_cast(b, cosine(b, PLUMB_F64, powers, period, quarters), type);
    MlirValue table =
        plumb_depends_only_on_weights(b, exact) ? plumb_evaluated(b, exact) : (MlirValue){0};
    if (table.ptr) return table;
  }
  return cosine(b, type, powers, period, quarters);
}

plumb_complex plumb_roots_of_unity(plumb_builder *b, plumb_type type, MlirValue powers,
                                   plumb_dim period) {
  MlirValue real = part(b, type, powers, period, 0);
  return (plumb_complex){.real = real, .imaginary = part(b, type, powers, period, 1)};
}
