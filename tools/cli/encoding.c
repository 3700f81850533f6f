#include "cli/encoding.h"

#include <string.h>

#include "cli/input.h"
#include "cli/text.h"
#include "support/printable.h"
#include "support/utf16.h"

static void require_utf8(const char *noun, const char *path, const char *text) {
  for (size_t line = 1, length; *text; text += length) {
    length = plumb_utf8_length(text);
    if (!length)
      tool_fail("the %s %s is not UTF-8: line %zu has the byte 0x%02X; save it as UTF-8", noun,
                path, line, (unsigned char)*text);
    line += text[0] == '\n' || (text[0] == '\r' && text[1] != '\n');
  }
}

const char *tool_read_text(const char *noun, const char *path) {
  tool_bytes file = tool_read_file(path);
  size_t length = file.length;
  char *text;
  if (plumb_has_utf16_mark(file.data, file.length)) {
    text = tool_allocate(plumb_utf8_capacity(file.length), 1);
    if (!plumb_utf16_to_utf8(file.data, file.length, text, &length))
      tool_fail("the %s %s begins like UTF-16, but is not valid UTF-16; save it as UTF-8", noun,
                path);
  } else {
    text = tool_copy_text(file.data, file.length);
  }
  if (strlen(text) != length)
    tool_fail("the %s %s holds a zero byte; save it as UTF-8, or as UTF-16 with a byte-order mark",
              noun, path);
  require_utf8(noun, path, text);
  const char *after_mark = tool_after(text, "\xEF\xBB\xBF");
  return after_mark ? after_mark : text;
}
