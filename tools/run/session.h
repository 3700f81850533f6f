// A module opened as the command line asks, with one context on it. A failure ends the tool.
#ifndef PLUMB_TOOLS_RUN_SESSION_H
#define PLUMB_TOOLS_RUN_SESSION_H

#include <plumb/runtime.h>

#include "cli/flags.h"
#include "cli/input.h"
#include "run/bind.h"
#include "system/system.h"

typedef struct tool_run_flags {
  tool_list modules, parameters, inputs;
  const char *module_mode, *device, *variant, *function, *pipeline_cache, *seed;
  int64_t threads;
  bool serialize, print_statistics, list_devices;
  tool_bytes compiled;  // Not a flag: if set, it is the module, and `modules` only names it.
} tool_run_flags;
extern const tool_flag tool_run_flag_table[];

typedef struct tool_session {
  const tool_run_flags *flags;
  const char *module;  // Its path.
  plumb_model *model;
  plumb_context *context;
  const plumb_function_info *function;
  const plumb_function_info *with_state;  // The same, with its variables as inputs and results.
  plumb_state *state;
  uint64_t run_flags;  // Further bits of plumb_context_options.flags, for the next context.
  uint64_t seed;       // That of --seed, or 0.
  double load_ms;
} tool_session;

// The target that a --device needs, such as "cuda" for cuda://1. NULL if it names none.
const char *tool_target_of_device(const char *device);

// `open_flags` are bits of plumb_options.flags. For --list_devices, it answers and exits instead.
tool_session tool_session_open(const tool_run_flags *flags, uint64_t open_flags);
void tool_session_close(tool_session *session);

// Replaces the context by one that calls `on_launch`.
void tool_session_watch(tool_session *session, plumb_launch_callback on_launch, void *user);

void tool_require_every_input(const tool_session *session, tool_binding inputs);

// Sets the state, if the function uses one, to the variables among `inputs`, which are for
// `with_state`. Those that are left out have their initial values.
void tool_session_rewind(tool_session *session, const plumb_tensor *inputs);

// Runs on one input for each of the function's, and leaves the results in the context.
void tool_session_run(tool_session *session, const plumb_tensor *inputs);

// Copies of the inputs in device memory, which last as long as the context.
plumb_tensor *tool_session_upload(tool_session *session, const plumb_tensor *inputs);

// Such as "cuda://0 (sm_80): NVIDIA H100, sm_90".
char *tool_describe_device(const plumb_model_info *info);

#endif
