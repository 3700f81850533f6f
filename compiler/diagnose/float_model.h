// float_model.h: the float model that a quantised one was made from, as nearly as it can be known.
//
// Its activations are neither rounded nor saturated. Its weights are lost, but each lay within half
// a step of the quantised one, so moving them at random by that much shows how large their effect
// is.
#ifndef PLUMB_DIAGNOSE_FLOAT_MODEL_H
#define PLUMB_DIAGNOSE_FLOAT_MODEL_H

#include "diagnose/session.h"

typedef struct plumb_float_model {
  MlirOperation function;  // It has no integer arithmetic on quantised values.
  plumb_table by_name;
  PLUMB_LIST(struct plumb_quantized_tensor *) tensors;
  bool has_weights, has_activations;  // That are quantised.
} plumb_float_model;

// How one run treats the quantised tensors. All zeros is the float model with the quantised
// weights.
typedef struct plumb_float_variant {
  bool saturates, rounds;  // The activations, as the quantised model does.
  uint64_t seed;           // If not 0, it moves each weight by up to half a step.
} plumb_float_variant;

plumb_float_model plumb_build_float_model(plumb_session *session);
// Returns as plumb_emulate does. `sketches` may be NULL.
const plumb_tensor *plumb_run_float_model(plumb_session *session, plumb_float_model *model,
                                          plumb_float_variant variant, plumb_sketches *sketches);
// The error that each layer adds, given the quantised values before it. With `clips`, saturation
// is taken to be part of the model, and no error.
plumb_layer_errors plumb_measure_layers(plumb_session *session, plumb_float_model *model,
                                        bool clips);

#endif
