// memory.c: allocation and executable pages on Windows.
#include <malloc.h>
#include <string.h>

#include "platform/windows/text.h"
#include "support/fail.h"

// Large pages need a privilege that ordinary users lack.
void *plumb_os_allocate(size_t size, size_t alignment) { return _aligned_malloc(size, alignment); }

void plumb_os_release(void *memory, size_t size) {
  (void)size;
  _aligned_free(memory);
}

void plumb_os_prefault(void *memory, size_t size) { (void)memory, (void)size; }

size_t plumb_os_page_bytes(void) {
  SYSTEM_INFO system;
  GetSystemInfo(&system);
  return system.dwPageSize;
}

plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error) {
  if (!size) return PLUMB_OK;
  void *data = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
  if (!data) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %zu bytes of code", size);
  *out = (plumb_mapping){data, size};
  memcpy(data, code, size);
  if (!VirtualProtect(data, size, PAGE_EXECUTE_READ, &(DWORD){0}))
    return plumb_fail(error, PLUMB_UNSUPPORTED, PLUMB_NO_EXECUTABLE_MEMORY);
  FlushInstructionCache(GetCurrentProcess(), data, size);
  return PLUMB_OK;
}

// What is not the view of a file is code.
void plumb_os_unmap(plumb_mapping *mapping) {
  MEMORY_BASIC_INFORMATION info;
  if (mapping->data && VirtualQuery(mapping->data, &info, sizeof info)) {
    if (info.Type == MEM_MAPPED) UnmapViewOfFile(mapping->data);
    else VirtualFree(mapping->data, 0, MEM_RELEASE);
  }
  *mapping = (plumb_mapping){0};
}
