#include "parameters/reader.h"

#include <string.h>

#include "support/fail.h"

bool plumb_index_require(plumb_index_reader *r, bool condition, const char *problem) {
  if (!condition && r->status == PLUMB_OK)
    r->status = plumb_fail(r->error, PLUMB_INVALID_MODEL, "%s cannot be read as %s: %s",
                           r->file->path, r->format, problem);
  return r->status == PLUMB_OK;
}

bool plumb_index_require_range(plumb_index_reader *r, uint64_t offset, uint64_t length,
                               uint64_t size) {
  return plumb_index_require(r, offset <= size && length <= size - offset,
                             "it is truncated, or an offset in it is damaged");
}

void *plumb_index_allocate(plumb_index_reader *r, size_t count, size_t size) {
  if (r->status != PLUMB_OK) return NULL;
  void *memory = plumb_heap_allocate(r->arena, count, size);
  if (!memory)
    r->status = plumb_fail(r->error, PLUMB_OUT_OF_MEMORY, "no memory to read %s", r->file->path);
  return memory;
}

static bool may_read(plumb_index_reader *r, uint64_t size) {
  return plumb_index_require_range(r, r->at, size, r->file->source.size) &&
         plumb_index_require(r, size <= r->budget, "the parts of its index overlap");
}

static void refill(plumb_index_reader *r) {
  uint64_t left = r->file->source.size - r->at;
  size_t size = left < sizeof r->buffer ? (size_t)left : sizeof r->buffer;
  r->buffer_start = r->at;
  r->buffer_end = r->at + size;
  r->status = plumb_read_bytes(&r->file->source, r->at, r->buffer, size, r->error);
}

void plumb_index_read(plumb_index_reader *r, void *to, size_t size) {
  memset(to, 0, size);
  if (!may_read(r, size)) return;
  r->budget -= size;
  for (size_t done = 0; done < size; done++, r->at++) {
    if (r->at < r->buffer_start || r->at >= r->buffer_end) refill(r);
    if (r->status != PLUMB_OK) return;
    ((unsigned char *)to)[done] = r->buffer[r->at - r->buffer_start];
  }
}

uint64_t plumb_index_number(plumb_index_reader *r, size_t width) {
  uint64_t number = 0;
  plumb_index_read(r, &number, width);
  return number;
}

void plumb_index_skip(plumb_index_reader *r, uint64_t size) {
  if (plumb_index_require_range(r, r->at, size, r->file->source.size)) r->at += size;
}

char *plumb_index_text(plumb_index_reader *r, uint64_t length) {
  // This is the safetensors format's limit on its header, which is the longest text of any format.
  enum { LONGEST_TEXT = 100 * 1000 * 1000 };
  if (!may_read(r, length) || !plumb_index_require(r, length <= LONGEST_TEXT, "it is too long"))
    return "";
  char *text = plumb_index_allocate(r, (size_t)length + 1, 1);
  if (!text) return "";
  plumb_index_read(r, text, (size_t)length);
  return plumb_index_require(r, strlen(text) == length, "a name holds a zero byte") ? text : "";
}

void plumb_index_add(plumb_index_reader *r, const plumb_stored_tensor *tensor) {
  plumb_stored_tensor *kept = plumb_index_allocate(r, 1, sizeof *kept);
  if (!kept) return;
  *kept = *tensor;
  kept->previous = r->last;
  r->last = kept;
  r->file->tensor_count++;
}

uint64_t plumb_stored_count(const plumb_stored_tensor *tensor) {
  uint64_t count = 1;
  for (size_t i = 0; i < tensor->rank; i++) {
    uint64_t size = tensor->shape[i];
    count = size && count > UINT64_MAX / size ? UINT64_MAX : count * size;
  }
  return count;
}
