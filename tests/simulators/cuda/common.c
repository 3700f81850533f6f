// Reports, and memory for the simulator's own use.
#include "common.h"

#include <stdarg.h>
#include <stdio.h>

void report(const char *format, ...) {
  char line[1024];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  fprintf(stderr, "cuda simulator: %s\n", line);
}

static void *checked(void *memory) {
  if (memory) return memory;
  report("the host has no memory left");
  abort();
}

void *zeroed(size_t size) { return checked(calloc(1, size + 1)); }

void *duplicate(const void *bytes, size_t size) {
  return size ? memcpy(zeroed(size), bytes, size) : NULL;
}

// The capacity need not be stored: it is at least `count` rounded up to a power of two.
void *grow_for_one_more(void *items, size_t count, size_t item_size) {
  if (count & (count - 1)) return items;
  return checked(realloc(items, MAX(2 * count, 1) * item_size));
}
