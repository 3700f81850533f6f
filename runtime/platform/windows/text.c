// text.c: paths to UTF-16, and the system's messages from it.
#include "platform/windows/text.h"

#include "support/fail.h"

bool plumb_widen_path(const char *path, plumb_wide_path *out) {
  return MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, out->text,
                             ARRAYSIZE(out->text));
}

void plumb_error_append_cause(plumb_error *error, DWORD code) {
  wchar_t wide[256];
  char text[3 * ARRAYSIZE(wide)];
  int length = (int)FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS, NULL,
                                   code, 0, wide, ARRAYSIZE(wide), NULL);
  while (length && (wide[length - 1] <= L' ' || wide[length - 1] == L'.')) length--;
  length = WideCharToMultiByte(CP_UTF8, 0, wide, length, text, sizeof text, NULL, NULL);
  if (length) plumb_error_append(error, "%.*s", length, text);
  else plumb_error_append(error, "error %lu", code);
}
