// text.h: Windows speaks UTF-16, and the runtime's callers UTF-8.
#ifndef PLUMB_PLATFORM_WINDOWS_TEXT_H
#define PLUMB_PLATFORM_WINDOWS_TEXT_H

#include <windows.h>

#include "platform/platform.h"

typedef struct plumb_wide_path {
  wchar_t text[4096];
} plumb_wide_path;

// False, with the thread's last error set, if `path` is not UTF-8 or is too long.
bool plumb_widen_path(const char *path, plumb_wide_path *out);

// Appends the system's words for an error code to the sentence.
void plumb_error_append_cause(plumb_error *error, DWORD code);

#endif
