// text.h: a string that grows in an arena.
#ifndef PLUMB_SUPPORT_TEXT_H
#define PLUMB_SUPPORT_TEXT_H

#include "support/arena.h"

// `{.arena = arena}` is an empty text.
typedef struct plumb_text {
  plumb_arena *arena;
  char *data;
  size_t length, capacity;
} plumb_text;

void plumb_append(plumb_text *text, const void *data, size_t length);
void plumb_print(plumb_text *text, const char *format, ...) PLUMB_PRINTF(2, 3);
// What has been written so far. Never NULL.
const char *plumb_string(const plumb_text *text);

// Gives the names in a table one by one, and NULL after the last.
typedef const char *plumb_name_at(size_t index);
// All of them, separated by commas.
const char *plumb_list_names(plumb_arena *arena, plumb_name_at *name_at);

// The position of `word` in a list that is separated by spaces, or -1. A '!' counts as a space.
int plumb_word_position(const char *list, const char *word);

#endif
