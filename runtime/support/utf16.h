// utf16.h: UTF-16 text, as Windows PowerShell writes it, converted to UTF-8. The compiler (for
// models) and the tools (for flag files) share it. The runtime reads no text.
//
// iconv cannot do this, since it loads UTF-16 from a gconv module, which small systems leave out.
#ifndef PLUMB_SUPPORT_UTF16_H
#define PLUMB_SUPPORT_UTF16_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline bool plumb_has_utf16_mark(const void *data, size_t size) {
  return size >= 2 && (memcmp(data, "\xFF\xFE", 2) == 0 || memcmp(data, "\xFE\xFF", 2) == 0);
}

// Two bytes of UTF-16 become at most three of UTF-8. This leaves room for a terminating zero.
static inline size_t plumb_utf8_capacity(size_t utf16_size) { return utf16_size / 2 * 3; }

static inline uint32_t plumb_utf16_unit(const unsigned char *text, size_t offset) {
  bool is_big_endian = text[0] == 0xFE;
  return (uint32_t)text[offset + !is_big_endian] << 8 | text[offset + is_big_endian];
}

// Returns the number of bytes written. Each after the first holds six bits.
static inline size_t plumb_write_utf8(uint32_t code, char *utf8) {
  static const unsigned char first_marks[] = {0x00, 0xC0, 0xE0, 0xF0};
  size_t following = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
  for (size_t i = following; i > 0; i--, code >>= 6) utf8[i] = (char)(0x80 | (code & 0x3F));
  utf8[0] = (char)(first_marks[following] | code);
  return following + 1;
}

// Converts text that begins with a byte-order mark, and drops the mark. `utf8` must have
// plumb_utf8_capacity(size) bytes. False if the text is not valid UTF-16.
static inline bool plumb_utf16_to_utf8(const void *data, size_t size, char *utf8, size_t *length) {
  enum { HIGH_SURROGATES = 0xD800, LOW_SURROGATES = 0xDC00, SURROGATES_END = 0xE000 };
  *length = 0;
  if (size % 2) return false;
  for (size_t offset = 2; offset < size; offset += 2) {
    uint32_t code = plumb_utf16_unit(data, offset);
    if (code >= HIGH_SURROGATES && code < SURROGATES_END) {
      offset += 2;
      uint32_t low = offset < size ? plumb_utf16_unit(data, offset) : 0;
      if (code >= LOW_SURROGATES || low < LOW_SURROGATES || low >= SURROGATES_END) return false;
      code = 0x10000 + ((code - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
    }
    *length += plumb_write_utf8(code, utf8 + *length);
  }
  return true;
}

#endif
