// Blocks are kept in a list, so that a leak checker sees them as reachable and reports only the
// libraries' leaks.
#include "cli/memory.h"

#include <stdint.h>
#include <stdlib.h>

#include "cli/process.h"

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
