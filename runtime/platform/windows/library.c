// library.c: shared libraries on Windows.
#include <windows.h>

#include "platform/platform.h"

// The current folder is not searched, since anyone may have put a library there.
void *plumb_os_open_library(const char *name) {
  return LoadLibraryExA(name, NULL, LOAD_LIBRARY_SEARCH_DEFAULT_DIRS);
}

void *plumb_os_find_symbol(void *library, const char *name) {
  return (void *)GetProcAddress(library, name);
}

// A GPU's driver starts threads that outlive its use, so its code must stay.
void plumb_os_close_library(void *library) { (void)library; }
