// arena.h: memory that lasts as long as one compilation and is freed at once.
// Running out of memory is fatal (see fatal.h), so no allocation returns NULL.
#ifndef PLUMB_SUPPORT_ARENA_H
#define PLUMB_SUPPORT_ARENA_H

#include <stdarg.h>
#include <stddef.h>

#define PLUMB_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
#define PLUMB_COUNT(array) (sizeof(array) / sizeof((array)[0]))

// A zeroed arena is an empty one. One thread uses it at a time.
typedef struct plumb_arena {
  struct plumb_arena_block *blocks;
  struct plumb_arena_cleanup *cleanups;
  char *next;
  size_t left;
  size_t size;  // Of all its blocks.
} plumb_arena;

// Zeroed, and aligned to 16.
void *plumb_arena_array(plumb_arena *arena, size_t count, size_t size);
#define PLUMB_NEW(arena, type, count) ((type *)plumb_arena_array(arena, count, sizeof(type)))

// The copy is followed by a zero byte, so it also makes a string.
void *plumb_arena_copy(plumb_arena *arena, const void *data, size_t size);
char *plumb_format(plumb_arena *arena, const char *format, ...) PLUMB_PRINTF(2, 3);
char *plumb_vformat(plumb_arena *arena, const char *format, va_list arguments) PLUMB_PRINTF(2, 0);

// Has `plumb_arena_free` call `release(data)`, latest first. This is how a mapping or a foreign
// object is owned by code that may be left through plumb_refuse.
void plumb_arena_defer(plumb_arena *arena, void (*release)(void *), void *data);
void plumb_arena_free(plumb_arena *arena);
// An empty arena for temporary data. It may be freed at any time, and else is when `arena` is.
plumb_arena *plumb_arena_within(plumb_arena *arena);

// A growing array in an arena. A zeroed one is empty.
#define PLUMB_LIST(type) \
  struct {               \
    type *items;         \
    size_t count;        \
    size_t capacity;     \
  }
// The value is computed before the list grows, so it may itself push to the list.
#define PLUMB_PUSH(arena, list, ...)                                                   \
  do {                                                                                 \
    __typeof__(*(list).items) pushed_ = __VA_ARGS__;                                   \
    (list).items = (__typeof__((list).items))plumb_arena_grow(                         \
        arena, (void *)(list).items, (list).count, &(list).capacity, sizeof(pushed_)); \
    (list).items[(list).count++] = pushed_;                                            \
  } while (0)
void *plumb_arena_grow(plumb_arena *arena, void *items, size_t count, size_t *capacity,
                       size_t size);

#endif
