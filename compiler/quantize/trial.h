// trial.h: runs samples through compiled code, and measures how far its results are from f32's.
#ifndef PLUMB_QUANTIZE_TRIAL_H
#define PLUMB_QUANTIZE_TRIAL_H

#include "quantize/samples.h"

// One function of an open module. Its arena releases it.
typedef struct plumb_trial {
  plumb_builder *b;
  plumb_context *context;
  plumb_state *state;  // If the function has one, each run starts it afresh.
  size_t result_count;
} plumb_trial;

// How one result differs from its reference.
typedef struct plumb_result_error {
  // The relative RMS error of floats, or the share of the integers that differ. It is infinite if
  // the shapes differ, or if one side is finite where the other is not.
  double error;
  size_t rows, same_top;  // Along the last axis: how many rows, and how many have the same argmax.
} plumb_result_error;

plumb_trial plumb_open_trial(plumb_builder *b, plumb_arena *owner, plumb_model *model,
                             const char *function);
// `selection` is the probe's last input, or NULL for another module. Returns copies of the results,
// and refuses a sample that cannot run or whose results hold a NaN.
plumb_tensor *plumb_reference_results(const plumb_trial *trial, const plumb_bound_sample *sample,
                                      const plumb_tensor *selection);
// The same in `arena`, or NULL in place of a refusal.
plumb_tensor *plumb_try_reference_results(const plumb_trial *trial, plumb_arena *arena,
                                          const plumb_bound_sample *sample,
                                          const plumb_tensor *selection);
// Returns the largest error among the results. If `each` is set, it gets that of every result.
double plumb_measure_error(const plumb_trial *trial, const plumb_bound_sample *sample,
                           const plumb_tensor *selection, const plumb_tensor *reference,
                           plumb_result_error *each);

#endif
