// A tool's life: every way out of the process passes through this file.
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

enum { LONGEST_SENTENCE = 1 << 13 };

static const char *tool_name = "plumb";
static tool_list notes;

static void write_to_stderr(const char *text) {
  if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

// Of two failures at once, the first has its say. The second may be a signal that has interrupted
// it, so it cannot wait for ever.
static void give_up(const char *sentence) {
  static atomic_flag has_failed = ATOMIC_FLAG_INIT;
  tool_outputs_discard();
  if (atomic_flag_test_and_set(&has_failed)) {
    sleep(1);
    return;
  }
  if (isatty(STDERR_FILENO)) write_to_stderr(TOOL_ERASE_LINE);
  write_to_stderr(tool_name);
  write_to_stderr(": ");
  write_to_stderr(sentence);
  write_to_stderr("\n");
}

void tool_end_early(const char *sentence) {
  give_up(sentence);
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

void tool_note(const char *sentence) { tool_list_add(&notes, sentence); }

void tool_fail_with_details(const char *sentence, const char *const *details, size_t count) {
  tool_progress_end();
  give_up(sentence);
  for (size_t i = 0; i < count; i++)
    tool_print_line(stderr, "%s%s", *details[i] == ' ' ? "" : "  ", details[i]);
  fflush(stdout);
  _exit(TOOL_EXIT_FAILURE);
}

// It allocates nothing, since the failure may be that there is no memory.
void tool_fail(const char *format, ...) {
  char sentence[LONGEST_SENTENCE];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(sentence, sizeof sentence, format, arguments);
  va_end(arguments);
  tool_fail_with_details(plumb_make_printable(sentence), NULL, 0);
}

double tool_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
