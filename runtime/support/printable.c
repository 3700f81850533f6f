// printable.c: UTF-8, whatever the locale.
#include "support/printable.h"

#include <stdbool.h>
#include <stdint.h>

size_t plumb_utf8_length(const char *text) {
  const unsigned char *bytes = (const unsigned char *)text;
  if (bytes[0] < 0xC2 || bytes[0] > 0xF4) return bytes[0] < 0x80;
  size_t length = 2 + (bytes[0] >= 0xE0) + (bytes[0] >= 0xF0);
  uint32_t code = bytes[0] & (0x7FU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xC0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3FU);
  }
  static const uint32_t min[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= min[length] && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

size_t plumb_printable_length(const char *text) {
  const unsigned char *bytes = (const unsigned char *)text;
  bool is_control = bytes[0] < ' ' || bytes[0] == 0x7F || (bytes[0] == 0xC2 && bytes[1] < 0xA0);
  return is_control ? 0 : plumb_utf8_length(text);
}

char *plumb_make_printable(char *text) {
  for (char *c = text; *c;) {
    size_t length = plumb_printable_length(c);
    if (length) c += length;
    else *c++ = '?';
  }
  return text;
}
