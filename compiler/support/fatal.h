// fatal.h: the two failures that end the process, and the temporary files that they must remove.
#ifndef PLUMB_SUPPORT_FATAL_H
#define PLUMB_SUPPORT_FATAL_H

#include <stddef.h>

#include "support/for_tools.h"

// Removes the temporary files, prints the message and exits with status 2.
_Noreturn void plumb_fatal(const char *message);
_Noreturn void plumb_out_of_memory(void);
// Has `end` print the message and exit instead. The tools have files of their own to remove.
PLUMB_FOR_TOOLS void plumb_on_fatal(void (*end)(const char *message));

// MLIR's bytecode reader can crash or hang on a damaged file, and a library can prevent neither. A
// host that owns its process can end it with a better message, if it is told when the reader runs.
typedef struct plumb_reader_guard {
  void (*begin)(size_t bytes);
  void (*end)(void);
} plumb_reader_guard;

PLUMB_FOR_TOOLS void plumb_set_reader_guard(const plumb_reader_guard *guard);
// These do nothing if no guard is set.
void plumb_begin_guarded_read(size_t bytes);
void plumb_end_guarded_read(void);

// Returns `allocated`, which must not be NULL.
void *plumb_need(void *allocated) __attribute__((returns_nonnull));

// A temporary file is tracked from its creation until it is removed or renamed. The path is
// borrowed for that time. Any thread may call these, and a signal handler may call the last.
void plumb_track_temporary(const char *path);
void plumb_untrack_temporary(const char *path);
void plumb_remove_temporaries(void);

#endif
