// Seeded inputs for a benchmark that was given none.
#ifndef PLUMB_TOOLS_RUN_RANDOM_INPUTS_H
#define PLUMB_TOOLS_RUN_RANDOM_INPUTS_H

#include "run/bind.h"

// Fills the free slots of `inputs`. A dynamic dimension takes its size from `dims` ("NAME=N"), else
// from an input that was given, else it is 1, or 0 for the length of a cache, which a note says.
void tool_fill_random_inputs(tool_binding *inputs, const plumb_function_info *function,
                             tool_list dims);

#endif
