// source.h: the file or the memory that a module comes from, and how its bytes are read.
#ifndef PLUMB_MODULE_SOURCE_H
#define PLUMB_MODULE_SOURCE_H

#include "platform/platform.h"

// Offsets count from the module's first byte.
typedef struct plumb_module_reader {
  const plumb_file *file;       // NULL if the module is in memory.
  uint64_t start;               // Where the module starts in the file.
  const unsigned char *memory;  // The module's first byte, if there is no file.
  uint64_t size;                // From the module's first byte to the end of the file or memory.
  plumb_pool *pool;             // Threads that help to read, or NULL.
} plumb_module_reader;

// Reads a few bytes on the calling thread.
plumb_status plumb_read_bytes(const plumb_module_reader *source, uint64_t offset, void *to,
                              size_t size, plumb_error *error);

// Reads a section of any size on all the threads, and gives the checksum of what arrived in `to`
// unless `checksum` is NULL.
plumb_status plumb_read_section(const plumb_module_reader *source, uint64_t offset, void *to,
                                size_t size, uint64_t *checksum, plumb_error *error);

#endif
