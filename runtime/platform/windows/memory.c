// memory.c: allocation and mappings on Windows.
#include <malloc.h>
#include <stdio.h>
#include <string.h>

#include "platform/windows/text.h"
#include "support/fail.h"

// Large pages need a privilege that ordinary users lack.
void *plumb_os_allocate(size_t size, size_t alignment) { return _aligned_malloc(size, alignment); }

void plumb_os_release(void *memory, size_t size) {
  (void)size;
  _aligned_free(memory);
}

static plumb_status cannot_read(const char *path, plumb_error *error) {
  DWORD code = GetLastError();
  plumb_error_set(error, "cannot read %s: ", path);
  plumb_error_append_cause(error, code);
  return PLUMB_IO_ERROR;
}

static plumb_status map_open_file(HANDLE file, const char *path, plumb_mapping *out,
                                  plumb_error *error) {
  BY_HANDLE_FILE_INFORMATION facts;
  if (GetFileType(file) != FILE_TYPE_DISK)
    return plumb_fail(error, PLUMB_IO_ERROR, "cannot read %s: it is not a regular file", path);
  if (!GetFileInformationByHandle(file, &facts)) return cannot_read(path, error);
  if (facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
    return plumb_fail(error, PLUMB_IO_ERROR, "cannot read %s: it is a folder", path);
  size_t size = (size_t)facts.nFileSizeHigh << 32 | facts.nFileSizeLow;
  if (!size) return PLUMB_OK;
  HANDLE section = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
  if (!section) return cannot_read(path, error);
  void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, size);
  plumb_status status = data ? PLUMB_OK : cannot_read(path, error);
  if (data) *out = (plumb_mapping){data, size};
  CloseHandle(section);
  return status;
}

plumb_status plumb_os_map_file(const char *path, plumb_mapping *out, plumb_error *error) {
  plumb_wide_path wide;
  if (!plumb_widen_path(path, &wide)) return cannot_read(path, error);
  // The last flag lets a folder open, so that it can be called one.
  HANDLE file = CreateFileW(wide.text, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL,
                            OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (file == INVALID_HANDLE_VALUE) return cannot_read(path, error);
  plumb_status status = map_open_file(file, path, out, error);
  CloseHandle(file);
  return status;
}

void plumb_os_replace_file(const char *path, const void *data, size_t size) {
  plumb_wide_path wide, draft;
  char name[ARRAYSIZE(draft.text)];
  size_t length = (size_t)snprintf(name, sizeof name, "%s.%lu", path, GetCurrentThreadId());
  if (length >= sizeof name || !plumb_widen_path(name, &draft) || !plumb_widen_path(path, &wide))
    return;
  HANDLE file = CreateFileW(draft.text, GENERIC_WRITE, 0, NULL, CREATE_NEW, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return;
  DWORD written = 0;
  bool whole = WriteFile(file, data, (DWORD)size, &written, NULL) && written == size;
  if (!CloseHandle(file) || !whole ||
      !MoveFileExW(draft.text, wide.text, MOVEFILE_REPLACE_EXISTING))
    DeleteFileW(draft.text);
}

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
  MEMORY_BASIC_INFORMATION facts;
  if (mapping->data && VirtualQuery(mapping->data, &facts, sizeof facts)) {
    if (facts.Type == MEM_MAPPED) UnmapViewOfFile(mapping->data);
    else VirtualFree(mapping->data, 0, MEM_RELEASE);
  }
  *mapping = (plumb_mapping){0};
}
