// What the fuzzers of the three parameter formats share: the file is indexed, and each of its
// tensors is looked up and read.
#ifndef PLUMB_FUZZ_PARAMETER_FILE_H
#define PLUMB_FUZZ_PARAMETER_FILE_H

#include <stdlib.h>
#include <string.h>

#include "parameters/files.h"

enum { MOST_BYTES = 1 << 16 };

// A failure has a sentence of one line.
static bool succeeds(plumb_status status, const plumb_error *error) {
  if (status != PLUMB_OK && (!*error->message || strchr(error->message, '\n'))) abort();
  return status == PLUMB_OK;
}

static void read_tensor(plumb_parameter_file *file, const plumb_stored_tensor *stored) {
  plumb_module_dimension dimensions[] = {{.value = 2}, {.value = 3}};
  plumb_module_parameter wanted = {
      .scope = "", .name = stored->name, .type = PLUMB_F32, .dimensions = dimensions, .rank = 2};
  plumb_found_parameter found;
  plumb_error error = {0};
  plumb_parameter_files files = {.items = file, .count = 1};
  bool suits = succeeds(plumb_find_parameter(files, &wanted, true, &found, &error), &error);
  if (found.tensor != stored || (suits && stored->size != 6 * sizeof(float))) abort();
  if (stored->size > MOST_BYTES) return;
  void *data = malloc(stored->size);
  if (plumb_read_parameter(found, data, &error) != PLUMB_OK) abort();
  free(data);
}

// The input gets the format's mark at `offset`, so that every mutation reaches its parser.
static int fuzz_parameter_file(const uint8_t *data, size_t size, size_t offset, plumb_bytes mark) {
  if (size < offset + mark.size) return 0;
  unsigned char *bytes = memcpy(malloc(size), data, size);
  memcpy(bytes + offset, mark.data, mark.size);
  plumb_heap_arena arena = {0};
  plumb_error error = {0};
  plumb_parameter_file file = {.scope = "", .path = "f", .source = {.memory = bytes, .size = size}};
  if (succeeds(plumb_index_parameter_file(&file, &arena, &error), &error))
    for (size_t i = 0; i < file.tensor_count; i++) read_tensor(&file, file.tensors[i]);
  plumb_heap_arena_release(&arena);
  free(bytes);
  return 0;
}

#endif
