// files.c: the module as a file, whose path is the name that messages give it.
#include <string.h>

#include "platform/platform.h"
#include "platform/web/host.h"

plumb_status plumb_os_open_file(const char *path, plumb_file *out, plumb_error *error) {
  (void)error;
  *out = (plumb_file){.path = path, .size = (uint64_t)plumb_host_module_bytes()};
  return PLUMB_OK;
}

void plumb_os_close_file(const plumb_file *file) { (void)file; }

plumb_status plumb_os_read_file(const plumb_file *file, uint64_t offset, void *to, size_t size,
                                plumb_error *error) {
  (void)file, (void)error;
  memcpy(to, (const char *)plumb_host_module_address() + offset, size);
  return PLUMB_OK;
}

plumb_status plumb_os_map_file(const plumb_file *file, plumb_mapping *out, plumb_error *error) {
  (void)error;
  *out = (plumb_mapping){.data = plumb_host_module_address(), .size = (size_t)file->size};
  return PLUMB_OK;
}
