// cost.h: estimates how long a layer takes in each precision. Nothing is timed, so that a choice
// which rests on this is the same every time.
#ifndef PLUMB_QUANTIZE_COST_H
#define PLUMB_QUANTIZE_COST_H

#include "quantize/samples.h"
#include "targets/target.h"

// In f32 multiply-adds at a core's peak. It is infinite for a precision that the layer cannot have.
typedef struct plumb_layer_costs {
  double in[PLUMB_LAYER_PRECISION_COUNT];
} plumb_layer_costs;

// `op` is a layer's. Its dynamic sizes are those that it has for the sample.
plumb_layer_costs plumb_estimate_layer(plumb_builder *b, MlirOperation op,
                                       const plumb_layer_speeds *speeds,
                                       const plumb_bound_sample *sample);

#endif
