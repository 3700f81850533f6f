// Start, failure and exit. Every way out of the process passes through this file.
#include "cli/process.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "support/printable.h"
#include "system/system.h"

enum { MAX_MESSAGE_BYTES = 1 << 13 };

static const char *tool_name = "plumb";
static tool_list notes;

static void write_to_stderr(const char *text) {
  if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

// If two failures happen at once, only the first prints its message. The second waits for that, but
// not for ever, since it may be a signal handler that has interrupted the first.
static void report_failure(const char *message) {
  static atomic_flag has_failed = ATOMIC_FLAG_INIT;
  tool_outputs_discard();
  if (atomic_flag_test_and_set(&has_failed)) {
    sleep(1);
    return;
  }
  if (isatty(STDERR_FILENO)) write_to_stderr(TOOL_ERASE_LINE);
  write_to_stderr(tool_name);
  write_to_stderr(": ");
  write_to_stderr(message);
  write_to_stderr("\n");
}

void tool_end_early(const char *message) {
  report_failure(message);
  _exit(TOOL_EXIT_FAILURE);
}

void tool_start(const char *name) {
  tool_name = name;
  tool_system_start(tool_end_early);
}

int tool_finish(int status) {
  tool_progress_end();
  tool_outputs_close();
  tool_ignore_interrupts();
  tool_outputs_commit();
  for (size_t i = 0; i < notes.count; i++)
    tool_print_line(stderr, "%s: %s", tool_name, notes.items[i]);
  return status;
}

void tool_note(const char *message) { tool_list_add(&notes, message); }

void tool_fail_with_details(const char *message, const char *const *details, size_t count) {
  tool_progress_end();
  report_failure(message);
  for (size_t i = 0; i < count; i++)
    tool_print_line(stderr, "%s%s", *details[i] == ' ' ? "" : "  ", details[i]);
  fflush(stdout);
  _exit(TOOL_EXIT_FAILURE);
}

// It allocates nothing, since the failure may be that there is no memory.
void tool_fail(const char *format, ...) {
  char message[MAX_MESSAGE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  tool_fail_with_details(plumb_make_printable(message), NULL, 0);
}

double tool_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
