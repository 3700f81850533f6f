// utf16.h: UTF-16 text, as Windows PowerShell writes it, converted to UTF-8 by the system's
// library. The compiler (for models) and the tools (for flag files) share it. The runtime reads no
// text.
#ifndef PLUMB_SUPPORT_UTF16_H
#define PLUMB_SUPPORT_UTF16_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <windows.h>
#else
#include <iconv.h>
#endif

static inline bool plumb_has_utf16_mark(const void *data, size_t size) {
  return size >= 2 && (memcmp(data, "\xFF\xFE", 2) == 0 || memcmp(data, "\xFE\xFF", 2) == 0);
}

// Two bytes of UTF-16 become at most three of UTF-8. This leaves room for a terminating zero.
static inline size_t plumb_utf8_capacity(size_t utf16_size) { return utf16_size / 2 * 3; }

// Converts text that begins with a byte-order mark, and drops the mark. `utf8` must have
// plumb_utf8_capacity(size) bytes. False if the text is not valid UTF-16.
static inline bool plumb_utf16_to_utf8(const void *data, size_t size, char *utf8, size_t *length) {
#ifdef _WIN32
  wchar_t *units = size % 2 || size > INT_MAX / 2 ? NULL : malloc(size);
  if (!units) return false;
  if (*(const char *)data == '\xFE') _swab((char *)data, (char *)units, (int)size);  // Big-endian.
  else memcpy(units, data, size);
  int count = (int)size / 2 - 1;
  *length = (size_t)WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, units + 1, count, utf8,
                                        (int)plumb_utf8_capacity(size), NULL, NULL);
  free(units);
  return *length || !count;
#else
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (converter == (iconv_t)-1) return false;  // NOLINT(performance-no-int-to-ptr)
  char *from = (char *)data, *to = utf8;
  size_t capacity = plumb_utf8_capacity(size);
  bool is_valid = iconv(converter, &from, &size, &to, &capacity) == 0;
  iconv_close(converter);
  *length = (size_t)(to - utf8);
  return is_valid;
#endif
}

#endif
