#include "support/arena.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/fatal.h"

// Makes AddressSanitizer report an access to the padding that follows an allocation.
#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#endif

enum { ALIGNMENT = 16, BLOCK_SIZE = 256 << 10 };

struct plumb_arena_block {
  struct plumb_arena_block *next;
  _Alignas(ALIGNMENT) char data[];
};

struct plumb_arena_cleanup {
  struct plumb_arena_cleanup *next;
  void (*release)(void *);
  void *data;
};

static char *add_block(plumb_arena *arena, size_t size) {
  struct plumb_arena_block *block = plumb_need(calloc(1, sizeof *block + size));
  block->next = arena->blocks;
  arena->blocks = block;
  arena->size += size;
  return block->data;
}

static char *take(plumb_arena *arena, size_t bytes) {
  if (bytes > BLOCK_SIZE / 8) return add_block(arena, bytes);
  if (bytes > arena->left) {
    arena->next = add_block(arena, BLOCK_SIZE);
    arena->left = BLOCK_SIZE;
  }
  char *result = arena->next;
  arena->next += bytes;
  arena->left -= bytes;
  return result;
}

void *plumb_arena_array(plumb_arena *arena, size_t count, size_t size) {
  if (size && count > SIZE_MAX / 2 / size) plumb_out_of_memory();
  size_t used = count * size, padded = (used / ALIGNMENT + 1) * ALIGNMENT;
  char *result = take(arena, padded);
  ASAN_POISON_MEMORY_REGION(result + used, padded - used);
  return result;
}

void *plumb_arena_copy(plumb_arena *arena, const void *data, size_t size) {
  void *copy = plumb_arena_array(arena, size + 1, 1);
  return size ? memcpy(copy, data, size) : copy;
}

char *plumb_vformat(plumb_arena *arena, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
  va_end(again);
  char *text = plumb_arena_array(arena, size, 1);
  (void)vsnprintf(text, size, format, arguments);
  return text;
}

char *plumb_format(plumb_arena *arena, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = plumb_vformat(arena, format, arguments);
  va_end(arguments);
  return text;
}

void *plumb_arena_grow(plumb_arena *arena, void *items, size_t count, size_t *capacity,
                       size_t size) {
  if (count < *capacity) return items;
  *capacity = count ? 2 * count : 4;
  void *larger = plumb_arena_array(arena, *capacity, size);
  return count ? memcpy(larger, items, count * size) : larger;
}

void plumb_arena_defer(plumb_arena *arena, void (*release)(void *), void *data) {
  struct plumb_arena_cleanup *cleanup = PLUMB_NEW(arena, struct plumb_arena_cleanup, 1);
  *cleanup = (struct plumb_arena_cleanup){arena->cleanups, release, data};
  arena->cleanups = cleanup;
}

void plumb_arena_free(plumb_arena *arena) {
  for (struct plumb_arena_cleanup *each = arena->cleanups; each; each = each->next)
    each->release(each->data);
  while (arena->blocks) {
    struct plumb_arena_block *block = arena->blocks;
    arena->blocks = block->next;
    free(block);
  }
  *arena = (plumb_arena){0};
}

static void free_inner(void *arena) { plumb_arena_free(arena); }

plumb_arena *plumb_arena_within(plumb_arena *arena) {
  plumb_arena *inner = PLUMB_NEW(arena, plumb_arena, 1);
  plumb_arena_defer(arena, free_inner, inner);
  return inner;
}
