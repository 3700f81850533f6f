// What the tools need of the operating system, beyond the part of POSIX that MinGW has too.
// Paths are UTF-8. A function that fails sets errno.
#ifndef PLUMB_TOOLS_SYSTEM_SYSTEM_H
#define PLUMB_TOOLS_SYSTEM_SYSTEM_H

#include <stdio.h>

#include "cli/input.h"

#ifdef _WIN32
#define TOOL_SEPARATORS "/\\"
#else
#define TOOL_SEPARATORS "/"
#endif

// Has whatever would end the process call `end` instead, possibly in a signal handler.
void tool_system_start(void (*end)(const char *message));
void tool_ignore_interrupts(void);

// False if the file is to be read instead.
bool tool_map_file(int descriptor, tool_bytes *bytes);
// Frees the memory behind a part of a mapped file.
void tool_drop_pages(const void *data, size_t length);

// Whether two names in one folder would be one file, on this system's usual file system.
bool tool_is_same_name(const char *first, const char *second);
// Where a write to `path` would go, with '/' after each folder.
const char *tool_real_path(const char *path);
bool tool_is_same_file(const char *first, const char *second);

// Opens a file that must not exist, which is going to replace `destination`.
FILE *tool_create_file(const char *path, const char *destination);
bool tool_replace_file(const char *path, const char *destination);
// True also if it exists.
bool tool_create_folder(const char *path);

// The most memory that this process has had resident.
int64_t tool_peak_rss_bytes(void);

#endif
