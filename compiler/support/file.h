// file.h: reading a whole file, and writing one that appears whole or not at all.
#ifndef PLUMB_SUPPORT_FILE_H
#define PLUMB_SUPPORT_FILE_H

#include <stdbool.h>

#include "support/arena.h"

// Maps the file, or reads it if it is a pipe, for as long as the arena lives. Returns 0 or an
// errno.
int plumb_read_file(plumb_arena *arena, const char *path, const void **data, size_t *size);
// Takes the pages of every file that is mapped so out of the process's resident memory. They stay
// in the system's cache, and come back by themselves when they are read.
void plumb_release_mapped_pages(void);

typedef struct plumb_output_file {
  const char *path;
  char *temporary;  // NULL when writing straight to a device or a pipe.
  int descriptor;
  int error;  // The errno of the first failure.
} plumb_output_file;

// Failure is sticky: it is reported once, by plumb_output_close.
plumb_output_file plumb_output_open(plumb_arena *arena, const char *path);
bool plumb_output_write(void *file, const void *data, size_t size);
// Moves the file into place if `keep` and all went well, and removes it otherwise. Returns 0 or an
// errno.
int plumb_output_close(plumb_output_file *file, bool keep);

#endif
