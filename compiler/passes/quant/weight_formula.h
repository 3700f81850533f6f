// weight_formula.h: weights on which a model computes further after it has dequantised them, as
// when it divides them by a scale or scales them twice. Constant folding would store those in f32.
#ifndef PLUMB_PASSES_QUANT_WEIGHT_FORMULA_H
#define PLUMB_PASSES_QUANT_WEIGHT_FORMULA_H

#include "ir/tensor/dequantize.h"

enum { PLUMB_MAX_WEIGHT_STEPS = 4 };

// An add, sub, mul or div whose right operand is a weight too, or a cast from f32.
typedef struct plumb_weight_step {
  plumb_fn fn;
  plumb_type type;    // Of its result.
  MlirValue operand;  // A cast has none.
} plumb_weight_step;

// A `dequantize` and the maps that follow it. Every operand has the shape of the final result.
typedef struct plumb_weight_formula {
  plumb_quantized quantized;
  plumb_type type;  // Of the `dequantize`.
  int step_count;
  plumb_weight_step steps[PLUMB_MAX_WEIGHT_STEPS];
} plumb_weight_formula;

// It looks through views. `quantized.values` is null if x is not of this form.
plumb_weight_formula plumb_weight_formula_of(plumb_builder *b, MlirValue x);

#endif
