// heap.h: the runtime's two ways to hold memory, both drawn from the caller's allocator.
#ifndef PLUMB_SUPPORT_HEAP_H
#define PLUMB_SUPPORT_HEAP_H

#include <plumb/runtime.h>

// Two cache lines, because processors fetch them in pairs.
enum { PLUMB_HEAP_ALIGNMENT = 128 };

static inline uint64_t plumb_heap_round(uint64_t size, uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

// Refuses an allocator that has only one of its functions.
plumb_status plumb_allocator_check(const plumb_allocator *allocator, plumb_error *error);

// One allocation that only grows. A zeroed struct is an empty buffer.
typedef struct plumb_heap_buffer {
  void *data;
  size_t size;
} plumb_heap_buffer;

// Makes the buffer at least `size` bytes. If it has to move, its contents are lost.
bool plumb_heap_reserve(plumb_heap_buffer *buffer, const plumb_allocator *allocator, uint64_t size);
// The same for a list: it keeps its contents, even on failure, and grows by doubling.
bool plumb_heap_grow(plumb_heap_buffer *buffer, const plumb_allocator *allocator, uint64_t size);
void plumb_heap_release(plumb_heap_buffer *buffer, const plumb_allocator *allocator);

// A bump allocator for the runtime's own objects, which are released together. (A program's tensors
// lie in another arena, which the compiler lays out.) All but `allocator` starts zeroed.
typedef struct plumb_heap_arena {
  plumb_allocator allocator;
  plumb_heap_buffer top;  // The newest block. Each block begins with a record of the one before.
  size_t used;
  bool failed;  // Sticky, so that a series of allocations needs one test.
} plumb_heap_arena;

// Zeroed memory, or NULL if there is none. A count of 0 succeeds.
void *plumb_heap_allocate(plumb_heap_arena *arena, size_t count, size_t size);
// Creates an arena, and returns a zeroed object in it whose first member is that arena.
void *plumb_heap_arena_create(const plumb_allocator *allocator, size_t size);
// The arena may lie in its own memory.
void plumb_heap_arena_release(plumb_heap_arena *arena);

#endif
