// Takes the place of the tools' process.c, memory.c and input.c, so that a fuzzer outlives a
// failure, gives AddressSanitizer blocks of the exact size, and opens no file.
#ifndef PLUMB_TESTS_FUZZ_TOOL_PROCESS_H
#define PLUMB_TESTS_FUZZ_TOOL_PROCESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/input.h"
#include "cli/text.h"

enum { LARGEST_BLOCK = 1 << 18, MOST_BLOCKS = 1 << 18 };

static jmp_buf tool_exit;
static void *blocks[MOST_BLOCKS];
static size_t block_count;
static tool_bytes every_file;

void *tool_allocate(size_t count, size_t size) {
  if (block_count == MOST_BLOCKS || (size && count > LARGEST_BLOCK / size))
    tool_fail("out of memory");
  return blocks[block_count++] = calloc(count, size);
}

void tool_free(void *memory) {
  size_t i = block_count;
  if (!memory) return;
  while (blocks[--i] != memory) continue;
  blocks[i] = blocks[--block_count];
  free(memory);
}

tool_bytes tool_read_file(const char *path) {
  (void)path;
  return every_file;
}

bool tool_is_stream(const char *path) {
  (void)path;
  return false;
}

void tool_page_out(const void *data, size_t length) { (void)data, (void)length; }
void tool_start(const char *name) { (void)name; }
void tool_note(const char *sentence) { puts(sentence); }
double tool_now_ms(void) { return 0; }
int tool_finish(int status) { longjmp(tool_exit, 1 + status); }

void tool_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
  longjmp(tool_exit, 1 + TOOL_EXIT_FAILURE);
}

// Only the compiler's failures come these two ways. None may be a bug's, or be fatal.
void tool_fail_with_details(const char *sentence, const char *const *details, size_t count) {
  (void)details, (void)count;
  if (tool_after(sentence, "model: internal error")) tool_end_early(sentence);
  tool_fail("%s", sentence);
}

void tool_end_early(const char *sentence) {
  fprintf(stderr, "%s\n", sentence);
  abort();
}

// Calls `step` as a tool whose every file holds `file`.
static void run_as_tool(void (*step)(void), tool_bytes file) {
  every_file = file;
  if (!setjmp(tool_exit)) step();
  while (block_count) free(blocks[--block_count]);
}

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  (void)argc, (void)argv;
  return !freopen("/dev/null", "w", stdout);
}

#endif
