#include "support/text.h"

#include <stdio.h>
#include <string.h>

// Makes room for `length` more bytes and a terminator, and returns where they go.
static char *extend(plumb_text *text, size_t length) {
  if (text->length + length >= text->capacity) {
    text->capacity = 2 * (text->length + length) + 30;
    char *larger = plumb_arena_array(text->arena, text->capacity, 1);
    text->data = text->length ? memcpy(larger, text->data, text->length) : larger;
  }
  text->length += length;
  text->data[text->length] = 0;
  return text->data + text->length - length;
}

void plumb_append(plumb_text *text, const void *data, size_t length) {
  if (length) memcpy(extend(text, length), data, length);
}

void plumb_print(plumb_text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  size_t length = (size_t)vsnprintf(NULL, 0, format, arguments);
  va_end(arguments);
  va_start(arguments, format);
  (void)vsnprintf(extend(text, length), length + 1, format, arguments);
  va_end(arguments);
}

const char *plumb_string(const plumb_text *text) { return text->data ? text->data : ""; }

const char *plumb_list_names(plumb_arena *arena, plumb_name_at *name_at) {
  plumb_text list = {.arena = arena};
  for (size_t i = 0; name_at(i); i++) plumb_print(&list, "%s%s", i ? ", " : "", name_at(i));
  return plumb_string(&list);
}

int plumb_word_position(const char *list, const char *word) {
  for (int position = 0; list && *list; position++) {
    size_t length = strcspn(list, " !");
    if (length == strlen(word) && !memcmp(list, word, length)) return position;
    list += length + strspn(list + length, " !");
  }
  return -1;
}
