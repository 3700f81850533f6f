// library.c: shared libraries on POSIX systems.
#include <dlfcn.h>

#include "platform/platform.h"

// A GPU's driver starts threads that outlive its use, so its code must stay.
void *plumb_os_open_library(const char *name) {
  return dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

void *plumb_os_find_symbol(void *library, const char *name) { return dlsym(library, name); }

void plumb_os_close_library(void *library) {
  if (library) dlclose(library);
}
