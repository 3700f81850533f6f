// Strings and lists.
#include "cli/text.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "support/printable.h"

void *tool_grow(void *items, size_t count, size_t size) {
  bool is_full = (count & (count - 1)) == 0;
  if (items && !is_full) return items;
  void *larger = tool_allocate(count ? 2 * count : 1, size);
  if (items) memcpy(larger, items, count * size);
  tool_free(items);
  return larger;
}

void tool_list_add(tool_list *list, const char *item) {
  list->items = (const char **)tool_grow((void *)list->items, list->count, sizeof *list->items);
  list->items[list->count++] = item;
}

bool tool_list_has(tool_list list, const char *item) {
  for (size_t i = 0; i < list.count; i++)
    if (strcmp(list.items[i], item) == 0) return true;
  return false;
}

tool_list tool_split(const char *text, const char *separators) {
  tool_list pieces = {0};
  while (*(text += strspn(text, separators))) {
    size_t length = strcspn(text, separators);
    tool_list_add(&pieces, tool_copy_text(text, length));
    text += length;
  }
  return pieces;
}

// POSIX's stpcpy, which Windows lacks.
static char *put(char *end, const char *text) {
  size_t length = strlen(text);
  return (char *)memcpy(end, text, length + 1) + length;
}

char *tool_join(tool_list list, const char *separator) {
  size_t size = 1;
  for (size_t i = 0; i < list.count; i++) size += strlen(list.items[i]) + strlen(separator);
  char *text = tool_allocate(size, 1), *end = text;
  for (size_t i = 0; i < list.count; i++) end = put(put(end, i ? separator : ""), list.items[i]);
  return text;
}

TOOL_PRINTF(1, 0) static char *format_list(const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  int length = vsnprintf(NULL, 0, format, again);
  va_end(again);
  size_t size = length < 0 ? 1 : (size_t)length + 1;
  char *text = tool_allocate(size, 1);
  vsnprintf(text, size, format, arguments);
  return text;
}

char *tool_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = format_list(format, arguments);
  va_end(arguments);
  return text;
}

void tool_print_line(FILE *stream, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *line = format_list(format, arguments);
  va_end(arguments);
  fprintf(stream, "%s\n", plumb_make_printable(line));
  tool_free(line);
}

char *tool_printable(const char *text) { return plumb_make_printable(tool_format("%s", text)); }

char *tool_copy_text(const void *text, size_t length) {
  char *copy = tool_allocate(length + 1, 1);
  if (length) memcpy(copy, text, length);
  return copy;
}

const char *tool_after(const char *text, const char *prefix) {
  size_t length = strlen(prefix);
  return strncmp(text, prefix, length) == 0 ? text + length : NULL;
}

bool tool_ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text), suffix_length = strlen(suffix);
  return length >= suffix_length && strcmp(text + length - suffix_length, suffix) == 0;
}

bool tool_has_extension(const char *path, const char *extension) {
  const char *dot = strrchr(path, '.');
  return dot && strcasecmp(dot, extension) == 0;
}

bool tool_parse_count(const char *text, int64_t *count) {
  char *end;
  *count = strtoll(text, &end, 10);
  return isdigit((unsigned char)*text) && !*end && *count <= INT32_MAX;
}

const char *tool_shell_word(const char *word) {
  bool is_plain = *word != '\0';
  for (const char *c = word; *c; c++)
    if (!isalnum((unsigned char)*c) && !strchr("@%+=:,./_-", *c)) is_plain = false;
  if (is_plain) return word;
  char *quoted = tool_allocate(4 * strlen(word) + 3, 1), *end = put(quoted, "'");
  for (const char *c = word; *c; c++) {
    if (*c == '\'') end = put(end, "'\\'");
    *end++ = *c;
  }
  *end = '\'';
  return quoted;
}
