// A tool's life: every way out of the process passes through this file.
#include "cli/process.h"

#include <errno.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/output.h"
#include "cli/progress.h"
#include "cli/text.h"
#include "system/system.h"

static const char *tool_name = "plumb";
static void (*abandon_hook)(void);
static tool_list notes;

static void abandon(void) {
  tool_outputs_discard();
  if (abandon_hook) abandon_hook();
}

static void write_to_stderr(const char *text) {
  if (write(STDERR_FILENO, text, strlen(text)) < 0) return;
}

static void end_early(const char *sentence) {
  abandon();
  if (isatty(STDERR_FILENO)) write_to_stderr(TOOL_ERASE_LINE);
  write_to_stderr(tool_name);
  write_to_stderr(": ");
  write_to_stderr(sentence);
  write_to_stderr("\n");
  _exit(TOOL_EXIT_FAILURE);
}

void tool_start(const char *name) {
  tool_name = name;
  tool_system_start(end_early);
}

void tool_on_abandon(void (*cleanup)(void)) { abandon_hook = cleanup; }

int tool_finish(int status) {
  tool_progress_end();
  if (fflush(stdout) != 0) tool_fail("cannot write to standard output: %s", strerror(errno));
  // By now errno no longer says why an earlier write failed.
  if (ferror(stdout)) tool_fail("cannot write to standard output: it is closed or full");
  tool_outputs_commit();
  for (size_t i = 0; i < notes.count; i++) fprintf(stderr, "%s: %s\n", tool_name, notes.items[i]);
  return status;
}

void tool_note(const char *sentence) { tool_list_add(&notes, sentence); }

void tool_fail(const char *format, ...) {
  tool_progress_end();
  fprintf(stderr, "%s: ", tool_name);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  abandon();
  fflush(stdout);
  _exit(TOOL_EXIT_FAILURE);
}

// Blocks are linked so that a leak checker sees them as held, and reports only the libraries'
// leaks.
typedef struct block {
  struct block *next, **link;
  void *start;
} block;
static block *blocks;
enum { ALIGNMENT = 64 };

void *tool_allocate(size_t count, size_t size) {
  size_t length;
  bool too_large = __builtin_mul_overflow(count, size, &length) || length > PTRDIFF_MAX / 2;
  char *start = too_large ? NULL : calloc(1, sizeof(block) + ALIGNMENT + length);
  if (!start) tool_fail("out of memory: cannot allocate %.0f bytes", (double)count * (double)size);
  char *memory = start + sizeof(block);
  memory += -(uintptr_t)memory % ALIGNMENT;
  block *header = (block *)memory - 1;
  *header = (block){.next = blocks, .link = &blocks, .start = start};
  if (blocks) blocks->link = &header->next;
  blocks = header;
  return memory;
}

void tool_free(void *memory) {
  if (!memory) return;
  block *header = (block *)memory - 1;
  *header->link = header->next;
  if (header->next) header->next->link = header->link;
  free(header->start);
}

void *tool_grow(void *items, size_t count, size_t size) {
  bool is_full = (count & (count - 1)) == 0;
  if (items && !is_full) return items;
  void *larger = tool_allocate(count ? 2 * count : 1, size);
  if (items) memcpy(larger, items, count * size);
  tool_free(items);
  return larger;
}

double tool_now_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}
