// budget.h: --max-error. It chooses the fastest precisions for which the results stay within a
// relative RMS error.
//
//   1. cost.c estimates each layer's time in each precision. Those that would save time are
//   offered.
//   2. The probe (probe.h) is compiled for this machine, and gives the f32 results of the samples.
//   3. search.c narrows one layer at a time, to find the error that it adds. Independent errors add
//      in their squares, so it then spends the squared budget where that saves the most time, and
//      adjusts what it spends until the measured error fits.
//   4. The choice is compiled as it will be, and run on the samples that had no part in it. If one
//      exceeds the budget, step 3 ends again with a smaller one.
#ifndef PLUMB_QUANTIZE_BUDGET_H
#define PLUMB_QUANTIZE_BUDGET_H

#include <plumb/compiler.h>

#include "ir/builder.h"
#include "targets/target.h"

typedef struct plumb_budget_request {
  const plumb_compile_options *options;  // For `max_error`, the samples and `progress`.
  plumb_layer_speeds speeds;
  // Consumes a module of simplified tensors, and opens it on this machine until `owner` is freed.
  plumb_model *(*open_on_host)(void *user, MlirModule tensors, plumb_arena *owner);
  void *user;
} plumb_budget_request;

// Marks the layers of a simplified module, and returns a summary for the user.
const char *plumb_spend_error_budget(plumb_builder *b, MlirModule module,
                                     const plumb_budget_request *request);

#endif
