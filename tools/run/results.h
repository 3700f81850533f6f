// What becomes of a run's results: printed, saved, or checked against expected ones.
#ifndef PLUMB_TOOLS_RUN_RESULTS_H
#define PLUMB_TOOLS_RUN_RESULTS_H

#include "run/bind.h"
#include "run/session.h"
#include "tensor/compare.h"

typedef struct tool_result_flags {
  tool_list outputs, expected;
  int64_t print_limit;
  tool_tolerance tolerance;  // Filled by tool_tolerance_flag_table.
} tool_result_flags;
extern const tool_flag tool_result_flag_table[];
tool_result_flags tool_default_result_flags(void);

// Finds what is wrong with the flags before a run is spent, and returns the expected results.
tool_binding tool_results_prepare(const tool_result_flags *flags, const tool_session *session);

bool tool_saves_to_standard_output(const tool_result_flags *flags);

// Prints every result as IREE does.
void tool_results_print(const tool_result_flags *flags, const tool_session *session);

// Does what each --output says. Files appear at the next commit.
void tool_results_save(const tool_result_flags *flags, const tool_session *session);

// Prints the verdict to `stream`, if anything was expected, and returns the exit status.
int tool_results_check(const tool_result_flags *flags, const tool_session *session,
                       tool_binding expected, FILE *stream);

#endif
