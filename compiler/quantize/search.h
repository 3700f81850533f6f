// search.h: finds the error that each layer adds, and the fastest precisions that fit a budget.
#ifndef PLUMB_QUANTIZE_SEARCH_H
#define PLUMB_QUANTIZE_SEARCH_H

#include "quantize/cost.h"
#include "quantize/probe.h"
#include "quantize/trial.h"

// Layers that get one precision between them. They share their weights, which are then stored and
// cached only once.
typedef struct plumb_layer_group {
  PLUMB_LIST(size_t) layers;  // Their positions in the module's list.
  plumb_layer_costs costs;    // Of all of them.
  plumb_precision_set offered;
  bool is_conditional;  // It lies in a branch or a loop, so the samples may never reach it.
  // The squared error that it adds in each precision. It is infinite if no sample reaches it.
  double squared_errors[PLUMB_LAYER_PRECISION_COUNT];
  plumb_layer_precision chosen;
} plumb_layer_group;

// An input, and its results in f32.
typedef struct plumb_measured_input {
  plumb_bound_sample sample;
  const plumb_tensor *reference;
  // It is known to be among the most sensitive, so it says nothing about how errors are spread.
  bool is_outlier;
} plumb_measured_input;
typedef PLUMB_LIST(plumb_measured_input) plumb_measured_inputs;

// The search for one function.
typedef struct plumb_search {
  const plumb_compile_options *options;
  plumb_function_samples set;
  struct {
    plumb_layer_group *items;
    size_t count;
  } groups;
  plumb_trial probe;
  plumb_tensor selection;
  // Every fourth sample is held out to confirm the choice. The others are joined by outliers.
  plumb_measured_inputs choosing, held_out;
} plumb_search;

// Runs the references, and then finds each group's `squared_errors`.
void plumb_measure_sensitivities(plumb_search *s);
// Sets each group's `chosen`, and the selection. Returns the least budget that the choice keeps.
double plumb_fit_budget(plumb_search *s, double budget);

#endif
