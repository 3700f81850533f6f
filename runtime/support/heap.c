// heap.c: growable buffers and arenas.
#include "support/heap.h"

#include <string.h>

#include "platform/platform.h"
#include "support/fail.h"

enum { FIRST_BLOCK_BYTES = 4096, MAX_BLOCK_BYTES = 256 * 1024 };

plumb_status plumb_allocator_check(const plumb_allocator *allocator, plumb_error *error) {
  if (!allocator->allocate == !allocator->release) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "an allocator needs both of its functions");
}

bool plumb_heap_reserve(plumb_heap_buffer *buffer, const plumb_allocator *allocator,
                        uint64_t size) {
  if (size <= buffer->size) return true;
  plumb_heap_release(buffer, allocator);  // Releasing first keeps the peak down.
  if (size > PTRDIFF_MAX) return false;
  size_t bytes = (size_t)size;
  buffer->data = allocator->allocate
                     ? allocator->allocate(allocator->user, bytes, PLUMB_HEAP_ALIGNMENT)
                     : plumb_os_allocate(bytes, PLUMB_HEAP_ALIGNMENT);
  buffer->size = buffer->data ? bytes : 0;
  return buffer->data != NULL;
}

bool plumb_heap_grow(plumb_heap_buffer *buffer, const plumb_allocator *allocator, uint64_t size) {
  if (size <= buffer->size) return true;
  plumb_heap_buffer larger = {0};
  if (!plumb_heap_reserve(&larger, allocator, size > 2 * buffer->size ? size : 2 * buffer->size))
    return false;
  if (buffer->data && larger.data) memcpy(larger.data, buffer->data, buffer->size);
  plumb_heap_release(buffer, allocator);
  *buffer = larger;
  return true;
}

void plumb_heap_release(plumb_heap_buffer *buffer, const plumb_allocator *allocator) {
  if (!buffer->data) return;
  if (allocator->release) allocator->release(allocator->user, buffer->data, buffer->size);
  else plumb_os_release(buffer->data, buffer->size);
  *buffer = (plumb_heap_buffer){0};
}

static bool add_block(plumb_heap_arena *arena, size_t bytes) {
  size_t size = arena->top.size ? 2 * arena->top.size : FIRST_BLOCK_BYTES;
  if (size > MAX_BLOCK_BYTES) size = MAX_BLOCK_BYTES;
  if (size < bytes + PLUMB_HEAP_ALIGNMENT) size = bytes + PLUMB_HEAP_ALIGNMENT;
  plumb_heap_buffer buffer = {0};
  if (!plumb_heap_reserve(&buffer, &arena->allocator, size)) return false;
  *(plumb_heap_buffer *)buffer.data = arena->top;
  arena->top = buffer;
  arena->used = PLUMB_HEAP_ALIGNMENT;
  return true;
}

void *plumb_heap_allocate(plumb_heap_arena *arena, size_t count, size_t size) {
  arena->failed |= size && count > PTRDIFF_MAX / size;
  size_t bytes = (size_t)plumb_heap_round(count * size, 16);
  if (!arena->failed && (!arena->top.data || bytes > arena->top.size - arena->used))
    arena->failed = !add_block(arena, bytes);
  if (arena->failed) return NULL;
  arena->used += bytes;
  return memset((char *)arena->top.data + arena->used - bytes, 0, bytes);
}

void *plumb_heap_arena_create(const plumb_allocator *allocator, size_t size) {
  plumb_heap_arena arena = {.allocator = *allocator};
  plumb_heap_arena *object = plumb_heap_allocate(&arena, 1, size);
  if (object) *object = arena;
  return object;
}

void plumb_heap_arena_release(plumb_heap_arena *arena) {
  plumb_allocator allocator = arena->allocator;
  for (plumb_heap_buffer buffer = arena->top; buffer.data;) {
    plumb_heap_buffer below = *(plumb_heap_buffer *)buffer.data;
    plumb_heap_release(&buffer, &allocator);
    buffer = below;
  }
}
