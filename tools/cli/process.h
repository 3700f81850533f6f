// A tool's life: start, memory, failure and exit.
//
// A tool is a short process, so a failure ends it with one sentence and memory lasts until it ends.
// Tools never call setlocale, which keeps every number in the C locale's form.
#ifndef PLUMB_TOOLS_CLI_PROCESS_H
#define PLUMB_TOOLS_CLI_PROCESS_H

#include <stdbool.h>
#include <stddef.h>

#ifdef __clang__
#define TOOL_PRINTF(format, first) __attribute__((__format__(printf, format, first)))
#else  // With MinGW, plain `printf` means Microsoft's.
#define TOOL_PRINTF(format, first) __attribute__((__format__(gnu_printf, format, first)))
#endif
#define TOOL_COUNT(array) (sizeof(array) / sizeof((array)[0]))

enum { TOOL_EXIT_SUCCESS = 0, TOOL_EXIT_MISMATCH = 1, TOOL_EXIT_FAILURE = 2 };

// Names the tool in messages, and sees to it that no signal ends it or leaves a temporary file.
void tool_start(const char *name);

// `cleanup` runs, possibly in a signal handler, when the tool ends early.
void tool_on_abandon(void (*cleanup)(void));

// Commits the output files and flushes standard output. Returns `status`, for main to return.
int tool_finish(int status);

// Keeps a remark for tool_finish to print to stderr, where a failure's cause must come first.
void tool_note(const char *sentence);

// Prints "NAME: sentence" to stderr, discards the output files and exits with status 2.
_Noreturn void tool_fail(const char *format, ...) TOOL_PRINTF(1, 2);

// Zeroed memory, aligned for any tensor. It lasts until exit unless tool_free returns it earlier.
void *tool_allocate(size_t count, size_t size) __attribute__((returns_nonnull));
void tool_free(void *memory);

// Returns `items` with room for one more than `count`, given that it only ever grew this way.
void *tool_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

// Milliseconds on a clock that never steps.
double tool_now_ms(void);

#endif
