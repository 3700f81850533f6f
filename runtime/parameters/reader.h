// reader.h: what the parsers of the three formats share. Failure is sticky: after it every read
// gives zeros, so a parser need only test for it in its loops.
#ifndef PLUMB_PARAMETERS_READER_H
#define PLUMB_PARAMETERS_READER_H

#include "parameters/files.h"

typedef struct plumb_index_reader {
  plumb_parameter_file *file;
  plumb_heap_arena *arena;
  const char *format;  // Its name, for messages.
  uint64_t at;         // Where the next read begins.
  // How many more bytes may be read. Parts of an index can point at the same bytes, and reading
  // those again and again would take time and memory out of proportion to the file.
  uint64_t budget;
  plumb_stored_tensor *last;
  plumb_status status;
  plumb_error *error;
  // A GGUF file lists its vocabulary in very many short strings, so reads are buffered.
  unsigned char buffer[4096];
  uint64_t buffer_start, buffer_end;
} plumb_index_reader;

// Fails unless the condition holds, and returns whether all is well so far. `problem` is a clause.
bool plumb_index_require(plumb_index_reader *r, bool condition, const char *problem);
// The same, for the condition that `length` bytes from `offset` lie within `size`.
bool plumb_index_require_range(plumb_index_reader *r, uint64_t offset, uint64_t length,
                               uint64_t size);
// Zeroed memory, or NULL after a failure.
void *plumb_index_allocate(plumb_index_reader *r, size_t count, size_t size);

void plumb_index_read(plumb_index_reader *r, void *to, size_t size);
uint64_t plumb_index_number(plumb_index_reader *r, size_t width);  // Little-endian.
void plumb_index_skip(plumb_index_reader *r, uint64_t size);
// The next `length` bytes as a string, which they must not end early. It is "" after a failure.
char *plumb_index_text(plumb_index_reader *r, uint64_t length);

// Keeps a copy of the tensor. Its bytes are checked against the file once the whole index is read.
void plumb_index_add(plumb_index_reader *r, const plumb_stored_tensor *tensor);
// The product of its shape, or UINT64_MAX if that would overflow.
uint64_t plumb_stored_count(const plumb_stored_tensor *tensor);

void plumb_index_safetensors(plumb_index_reader *r);
void plumb_index_gguf(plumb_index_reader *r);
void plumb_index_irpa(plumb_index_reader *r);

#endif
