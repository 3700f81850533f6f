// Where a run's time goes, by dispatch.
#ifndef PLUMB_TOOLS_RUN_PROFILE_H
#define PLUMB_TOOLS_RUN_PROFILE_H

#include "cli/json.h"
#include "run/session.h"

typedef struct tool_profile tool_profile;

// Runs the session with every launch timed, for about `seconds`. A launch keeps its minimum time.
tool_profile *tool_profile_runs(tool_session *session, const plumb_tensor *inputs, double seconds);

// A table on standard output, slowest first; the same as a JSON member; and Chrome's trace format.
// With `by_kernel`, the dispatches that share a kernel, as equal layers do, are one row.
void tool_profile_print(const tool_profile *profile, bool by_kernel);
void tool_profile_write_json(const tool_profile *profile, bool by_kernel, tool_json *json);
void tool_profile_write_trace(const tool_profile *profile, FILE *stream);

#endif
