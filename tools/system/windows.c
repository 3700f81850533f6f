// system.h on Windows. The manifest makes UTF-8 the code page of arguments and paths.
#include <errno.h>
#include <fcntl.h>
#include <io.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>
// It needs windows.h first.
#include <psapi.h>

#include "cli/text.h"
#include "system/system.h"

enum { SHARE_ALL = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE };

static void (*end_process)(const char *message);

static BOOL WINAPI end_on_interrupt(DWORD event) {
  end_process(event == CTRL_C_EVENT || event == CTRL_BREAK_EVENT ? "interrupted" : "terminated");
  return TRUE;
}

static LONG WINAPI end_on_fault(EXCEPTION_POINTERS *fault) {
  (void)fault;
  end_process("internal error; this is a bug in Plumb");
  return EXCEPTION_EXECUTE_HANDLER;
}

void tool_system_start(void (*end)(const char *message)) {
  end_process = end;
  SetConsoleCtrlHandler(end_on_interrupt, TRUE);
  SetUnhandledExceptionFilter(end_on_fault);
  // Tensors pass through files and the standard streams, so no line end may be translated.
  _fmode = _O_BINARY;
  for (int descriptor = 0; descriptor < 3; descriptor++) _setmode(descriptor, _O_BINARY);
}

void tool_ignore_interrupts(void) { SetConsoleCtrlHandler(NULL, TRUE); }

// A mapped file could not be replaced by an output.
bool tool_map_file(int descriptor, tool_bytes *bytes) {
  (void)descriptor;
  (void)bytes;
  return false;
}

void tool_drop_pages(const void *data, size_t length) {
  (void)data;
  (void)length;
}

bool tool_is_same_name(const char *first, const char *second) {
  return _stricmp(first, second) == 0;
}

const char *tool_real_path(const char *path) {
  char *full = _fullpath(NULL, path, 0), *kept = tool_format("%s", full ? full : path);
  free(full);
  for (char *c = kept; (c = strchr(c, '\\'));) *c = '/';
  return kept;
}

static bool identify(const char *path, BY_HANDLE_FILE_INFORMATION *facts) {
  HANDLE file = CreateFileA(path, 0, SHARE_ALL, NULL, OPEN_EXISTING, 0, NULL);
  if (file == INVALID_HANDLE_VALUE) return false;
  bool known = GetFileInformationByHandle(file, facts);
  CloseHandle(file);
  return known;
}

bool tool_is_same_file(const char *first, const char *second) {
  BY_HANDLE_FILE_INFORMATION a, b;
  return identify(first, &a) && identify(second, &b) &&
         a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
         a.nFileIndexLow == b.nFileIndexLow;
}

static bool succeeded(bool result) {
  if (!result) errno = GetLastError() == ERROR_PATH_NOT_FOUND ? ENOENT : EACCES;
  return result;
}

// Unlike one that fopen makes, this file can be removed while it is open.
FILE *tool_create_file(const char *path, const char *destination) {
  (void)destination;
  HANDLE file = CreateFileA(path, GENERIC_WRITE, SHARE_ALL, NULL, CREATE_NEW, 0, NULL);
  if (!succeeded(file != INVALID_HANDLE_VALUE)) return NULL;
  return _fdopen(_open_osfhandle((intptr_t)file, _O_WRONLY), "wb");
}

bool tool_replace_file(const char *path, const char *destination) {
  return succeeded(MoveFileExA(path, destination, MOVEFILE_REPLACE_EXISTING));
}

bool tool_create_folder(const char *path) {
  return GetFileAttributesA(path) != INVALID_FILE_ATTRIBUTES ||
         succeeded(CreateDirectoryA(path, NULL));
}

int64_t tool_peak_rss_bytes(void) {
  PROCESS_MEMORY_COUNTERS counters = {0};
  K32GetProcessMemoryInfo(GetCurrentProcess(), &counters, sizeof counters);
  return (int64_t)counters.PeakWorkingSetSize;
}
