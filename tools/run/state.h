// The state of a module that a tool runs. Its variables are further inputs, which may be left out.
#ifndef PLUMB_TOOLS_RUN_STATE_H
#define PLUMB_TOOLS_RUN_STATE_H

#include <plumb/runtime.h>

// The function with the variables that it reads after its inputs, and those that it writes after
// its results.
const plumb_function_info *tool_with_state(const plumb_function_info *function);

// Makes `*state` hold the variables among `inputs`, which are for tool_with_state(function). It
// creates the state if it is NULL, and otherwise undoes the last run, as cheaply as it can.
plumb_status tool_rewind_state(plumb_model *model, const plumb_function_info *function,
                               const plumb_tensor *inputs, plumb_state **state, plumb_error *error);

#endif
