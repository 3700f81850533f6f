// Strings and lists. What these functions return is tool_allocate's memory.
#ifndef PLUMB_TOOLS_CLI_TEXT_H
#define PLUMB_TOOLS_CLI_TEXT_H

#include <stdint.h>
#include <stdio.h>

#include "cli/process.h"

// Returns `items` with space for one more than `count`, given that it only ever grew this way.
void *tool_grow(void *items, size_t count, size_t size) __attribute__((returns_nonnull));

typedef struct tool_list {
  const char **items;
  size_t count;
} tool_list;

void tool_list_add(tool_list *list, const char *item);
bool tool_list_has(tool_list list, const char *item);

// The pieces of `text` between any of `separators`, without the empty ones.
tool_list tool_split(const char *text, const char *separators);
char *tool_join(tool_list list, const char *separator);

char *tool_format(const char *format, ...) TOOL_PRINTF(1, 2) __attribute__((returns_nonnull));
char *tool_copy_text(const void *text, size_t length);

// For text that has a model's names in it: '?' stands for each byte that is not printable.
char *tool_printable(const char *text);
void tool_print_line(FILE *stream, const char *format, ...) TOOL_PRINTF(2, 3);

// What follows `prefix` in `text`, or NULL if `text` does not start with it.
const char *tool_after(const char *text, const char *prefix);
bool tool_ends_with(const char *text, const char *suffix);
bool tool_has_extension(const char *path, const char *extension);  // In any case: ".npy", ".NPY".

// Reads an integer from 0 to INT32_MAX that is all of `text`.
bool tool_parse_count(const char *text, int64_t *count);

// `word` as a POSIX shell needs it written.
const char *tool_shell_word(const char *word);

#endif
