// printable.h: a model's names may hold any bytes, and must neither break a line nor drive a
// terminal.
#ifndef PLUMB_SUPPORT_PRINTABLE_H
#define PLUMB_SUPPORT_PRINTABLE_H

#include <stddef.h>

// The length of the character at `text`, or 0 if it is not well-formed UTF-8.
size_t plumb_utf8_length(const char *text);
// The same, but also 0 for a control character.
size_t plumb_printable_length(const char *text);

// Puts a '?' for each byte that is not part of a printable character. Returns `text`.
char *plumb_make_printable(char *text);

#endif
