// How a tool starts, fails and exits.
//
// A tool is a short process, so a failure ends it with one message and memory lasts until it ends.
// Tools never call setlocale, which keeps every number in the C locale's form.
#ifndef PLUMB_TOOLS_CLI_PROCESS_H
#define PLUMB_TOOLS_CLI_PROCESS_H

#include <stdbool.h>
#include <stddef.h>

#include "cli/memory.h"

#ifdef __clang__
#define TOOL_PRINTF(format, first) __attribute__((__format__(printf, format, first)))
#else  // With MinGW, plain `printf` means Microsoft's.
#define TOOL_PRINTF(format, first) __attribute__((__format__(gnu_printf, format, first)))
#endif
#define TOOL_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { TOOL_EXIT_SUCCESS = 0, TOOL_EXIT_MISMATCH = 1, TOOL_EXIT_FAILURE = 2 };

// Names the tool in messages, and sees to it that no signal ends it or leaves a temporary file.
void tool_start(const char *name);

// Flushes standard output and commits the output files. Returns `status`, for main to return.
int tool_finish(int status);

// Keeps a note for tool_finish to print to stderr. It waits, because the first line there must be
// the cause of any failure.
void tool_note(const char *message);

// Prints "NAME: message" to stderr, discards the output files and exits with status 2.
_Noreturn void tool_fail(const char *format, ...) TOOL_PRINTF(1, 2);
// The same, for a message that is already printable. Each detail becomes an indented line below it.
_Noreturn void tool_fail_with_details(const char *message, const char *const *details,
                                      size_t count);
// The same, from any thread or a signal handler.
_Noreturn void tool_end_early(const char *message);

// Milliseconds on a clock that never steps.
double tool_now_ms(void);

#endif
