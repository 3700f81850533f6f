// magnitudes.h: what is known of a tensor's values when compiling. A rewrite that adds or drops a
// product with zero needs the other factor to be finite.
#ifndef PLUMB_IR_TENSOR_MAGNITUDES_H
#define PLUMB_IR_TENSOR_MAGNITUDES_H

#include "ir/tensor/tensor.h"

// Bounds on the absolute values of a constant's elements.
typedef struct plumb_magnitudes {
  double least;     // The smallest that is not zero. It is infinite if all are zero.
  double greatest;  // It is infinite if one is NaN.
} plumb_magnitudes;

// x is a float constant under any views. Each constant is read only once.
plumb_magnitudes plumb_magnitudes_of(plumb_builder *b, MlirValue x);

// Whether x is sure to hold no infinity and no NaN. That is known of integers and constants, and of
// short formulas on them such as a dequantisation.
bool plumb_is_known_finite(plumb_builder *b, MlirValue x);

#endif
