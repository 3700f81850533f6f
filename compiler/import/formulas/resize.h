// resize.h: resampling along one axis. Resizing several axes is resizing each in turn.
#ifndef PLUMB_IMPORT_FORMULAS_RESIZE_H
#define PLUMB_IMPORT_FORMULAS_RESIZE_H

#include "ir/tensor/views.h"

typedef struct plumb_resampling {
  bool cubic;              // Or else linear.
  double cubic_slope;      // The a of Keys' kernel.
  bool exclude_outside;    // Taps beyond the ends get no weight, and not the end's value.
  MlirValue antialiasing;  // The scale, which widens the kernel when below 1. Null for none.
} plumb_resampling;

// The weight of an element that is `offset` away from the coordinate.
MlirValue plumb_resampling_weight(plumb_builder *b, MlirValue offset, const plumb_resampling *how);
// x at `coordinates` along the axis, a vector of x's float type.
MlirValue plumb_resample(plumb_builder *b, MlirValue x, int axis, MlirValue coordinates,
                         const plumb_resampling *how);

#endif
