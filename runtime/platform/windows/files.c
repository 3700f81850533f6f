// files.c: reading, mapping and replacing files on Windows.
#include <stdio.h>

#include "platform/windows/text.h"
#include "support/fail.h"

static plumb_status cannot_read(const plumb_file *file, const char *cause, plumb_error *error) {
  return plumb_fail(error, PLUMB_IO_ERROR, "cannot read %s: %s", file->path, cause);
}

static plumb_status report_last_error(const plumb_file *file, plumb_error *error) {
  DWORD code = GetLastError();
  plumb_status status = cannot_read(file, "", error);
  plumb_error_append_cause(error, code);
  return status;
}

static plumb_status measure(plumb_file *file, plumb_error *error) {
  BY_HANDLE_FILE_INFORMATION info;
  if (GetFileType(file->descriptor) != FILE_TYPE_DISK)
    return cannot_read(file, "it is not a regular file", error);
  if (!GetFileInformationByHandle(file->descriptor, &info)) return report_last_error(file, error);
  if (info.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY)
    return cannot_read(file, "it is a folder", error);
  file->size = (uint64_t)info.nFileSizeHigh << 32 | info.nFileSizeLow;
  return PLUMB_OK;
}

plumb_status plumb_os_open_file(const char *path, plumb_file *out, plumb_error *error) {
  *out = (plumb_file){.path = path};
  plumb_wide_path wide;
  if (!plumb_widen_path(path, &wide)) return report_last_error(out, error);
  // Windows serialises the reads of a handle that is not overlapped. Backup semantics let a folder
  // open, so that it can be called one.
  out->descriptor =
      CreateFileW(wide.text, GENERIC_READ, FILE_SHARE_READ | FILE_SHARE_DELETE, NULL, OPEN_EXISTING,
                  FILE_FLAG_OVERLAPPED | FILE_FLAG_BACKUP_SEMANTICS, NULL);
  if (out->descriptor == INVALID_HANDLE_VALUE) return report_last_error(out, error);
  plumb_status status = measure(out, error);
  if (status != PLUMB_OK) plumb_os_close_file(out);
  return status;
}

void plumb_os_close_file(const plumb_file *file) { CloseHandle(file->descriptor); }

plumb_status plumb_os_read_file(const plumb_file *file, uint64_t offset, void *to, size_t size,
                                plumb_error *error) {
  // Each read has an event of its own, since the handle's would be set by any thread's read.
  OVERLAPPED request = {.Offset = (DWORD)offset,
                        .OffsetHigh = (DWORD)(offset >> 32),
                        .hEvent = CreateEventW(NULL, TRUE, FALSE, NULL)};
  if (!request.hEvent) return report_last_error(file, error);
  DWORD count = 0;
  bool started = ReadFile(file->descriptor, to, (DWORD)size, NULL, &request) ||
                 GetLastError() == ERROR_IO_PENDING;
  bool ended = started && GetOverlappedResult(file->descriptor, &request, &count, TRUE);
  plumb_status status = PLUMB_OK;
  if (!ended) status = report_last_error(file, error);
  else if (count < size) status = cannot_read(file, PLUMB_FILE_SHRANK, error);
  CloseHandle(request.hEvent);
  return status;
}

plumb_status plumb_os_map_file(const plumb_file *file, plumb_mapping *out, plumb_error *error) {
  if (!file->size) return PLUMB_OK;
  HANDLE section = CreateFileMappingW(file->descriptor, NULL, PAGE_READONLY, 0, 0, NULL);
  if (!section) return report_last_error(file, error);
  void *data = MapViewOfFile(section, FILE_MAP_READ, 0, 0, file->size);
  plumb_status status = data ? PLUMB_OK : report_last_error(file, error);
  if (data) *out = (plumb_mapping){data, file->size};
  CloseHandle(section);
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
