// file_kinds.h: the files that people give by mistake for a model, a module or a tensor.
#ifndef PLUMB_SUPPORT_FILE_KINDS_H
#define PLUMB_SUPPORT_FILE_KINDS_H

#include <stddef.h>

// The remedy for a model that only the Python package can convert.
#define PLUMB_USE_EXTRA(extra) \
  "compile it with the Python package (pip install 'plumb-ml[" extra "]')"

typedef enum plumb_file_role {
  PLUMB_FILE_SOURCE,  // The compiler reads it.
  PLUMB_FILE_FOREIGN,
  PLUMB_FILE_STAND_IN,  // From here on, it stands in for the file that was meant, whatever that
                        // was.
  PLUMB_FILE_POINTER,   // One whose mark is too long for any data to begin with by chance.
} plumb_file_role;

typedef struct plumb_file_kind {
  plumb_file_role role;
  const char *name;    // "a Git LFS pointer".
  const char *remedy;  // For a stand-in, how to get the real file; otherwise, how to get a module.
} plumb_file_kind;

enum { PLUMB_FILE_MARK_BYTES = 256 };  // Every mark lies within so many bytes of a file's start.

// Goes by the first bytes. NULL if they are none that it knows.
const plumb_file_kind *plumb_kind_of_file(const void *data, size_t size);

#endif
