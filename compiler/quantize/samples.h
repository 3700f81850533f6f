// samples.h: matches the user's samples to the inputs of a function.
#ifndef PLUMB_QUANTIZE_SAMPLES_H
#define PLUMB_QUANTIZE_SAMPLES_H

#include <plumb/compiler.h>

#include "ir/ops.h"

// Three to choose with, and one to confirm the choice.
enum { PLUMB_MIN_SAMPLES = 4 };

typedef struct plumb_bound_sample {
  const char *name;
  plumb_tensor *inputs;  // In the function's order, and then room for one more.
  size_t input_count;
} plumb_bound_sample;

typedef struct plumb_function_samples {
  MlirOperation function;  // Its first version.
  PLUMB_LIST(plumb_bound_sample) samples;
} plumb_function_samples;

typedef PLUMB_LIST(plumb_function_samples) plumb_sample_sets;

// Each sample goes to the functions whose inputs it names, unless an earlier one is the same. This
// refuses a sample that fits none, and a function that gets some but too few. One that gets none is
// left out. A function is passed over if the sample has another one's types and shapes and not its
// own. Otherwise those are checked when the samples run.
plumb_sample_sets plumb_bind_samples(plumb_builder *b, const plumb_compile_options *options,
                                     MlirModule module);

#endif
