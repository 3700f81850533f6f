// The C library's conversions follow the locale, and Windows has no iconv.
#include "cli/encoding.h"

#include <string.h>

#include "cli/text.h"

enum { HIGH_SURROGATE = 0xD800, LOW_SURROGATE = 0xDC00, SURROGATE_SPAN = 0x400, PLANE = 0x10000 };

static char *put_utf8(char *end, uint32_t code) {
  static const uint8_t leads[] = {0, 0xC0, 0xE0, 0xF0};
  int more = (code >= 0x80) + (code >= 0x800) + (code >= PLANE);
  *end++ = (char)(leads[more] | code >> 6 * more);
  while (more--) *end++ = (char)(0x80 | (code >> 6 * more & 0x3F));
  return end;
}

static const char *from_utf16(tool_bytes bytes, bool is_big_endian) {
  char *text = tool_allocate(bytes.length, 2), *end = text;
  uint32_t high = 0;
  for (size_t at = 2; at + 1 < bytes.length; at += 2) {
    uint32_t unit = (uint32_t)bytes.data[at + !is_big_endian] << 8 | bytes.data[at + is_big_endian];
    bool is_low = unit - LOW_SURROGATE < SURROGATE_SPAN;
    if (!unit || is_low != (high != 0)) return NULL;
    if (is_low) unit = PLANE + (high - HIGH_SURROGATE) * SURROGATE_SPAN + (unit - LOW_SURROGATE);
    high = unit - HIGH_SURROGATE < SURROGATE_SPAN ? unit : 0;
    if (!high) end = put_utf8(end, unit);
  }
  return high || bytes.length % 2 ? NULL : text;
}

const char *tool_decode_text(tool_bytes bytes) {
  const char *text = tool_copy_text(bytes.data, bytes.length);
  if (tool_after(text, "\xFF\xFE")) return from_utf16(bytes, false);
  if (tool_after(text, "\xFE\xFF")) return from_utf16(bytes, true);
  if (strlen(text) != bytes.length) return NULL;
  const char *after_mark = tool_after(text, "\xEF\xBB\xBF");
  return after_mark ? after_mark : text;
}
