// irpa.c: version 0 of IREE's parameter archive. A file is a chain of archives. Each has a header,
// which gives the places of three segments: entries, names and storage. An entry states only a name
// and a length, and no type or shape.
#include <string.h>

#include "parameters/reader.h"

enum { ENTRY_ALIGNMENT = 16, ENTRY_HEADER_BYTES = 60 };
enum { ENTRY_SKIPPED, ENTRY_SPLAT, ENTRY_DATA };

typedef struct range {
  uint64_t offset, length;
} range;

static uint64_t u64(plumb_index_reader *r) { return plumb_index_number(r, sizeof(uint64_t)); }

// Reads a range that counts from the start of `whole`, and returns it as a range of the file.
static range read_range(plumb_index_reader *r, range whole) {
  range part = {0};
  plumb_index_read(r, &part, sizeof part);
  if (!part.length || !plumb_index_require_range(r, part.offset, part.length, whole.length))
    return (range){0};
  return (range){.offset = whole.offset + part.offset, .length = part.length};
}

// `r` is just past the entry's size.
static void read_entry(plumb_index_reader *r, range names, range storage) {
  uint64_t type = plumb_index_number(r, sizeof(uint32_t));
  if (type == ENTRY_SKIPPED) return;
  plumb_index_skip(r, sizeof(uint64_t));  // Flags.
  range name = read_range(r, names);
  plumb_index_skip(r, sizeof(range) + sizeof(uint64_t));  // Metadata, and an alignment.
  plumb_stored_tensor tensor = {.form = PLUMB_STORED_UNTYPED};
  if (type == ENTRY_SPLAT) {
    tensor.size = u64(r);
    plumb_index_read(r, tensor.pattern, sizeof tensor.pattern);
    size_t length = tensor.pattern_length = (size_t)plumb_index_number(r, 1);
    (void)plumb_index_require(r,
                              length && length <= sizeof tensor.pattern && !(tensor.size % length),
                              "a splat's pattern does not suit its length");
  } else if (plumb_index_require(r, type == ENTRY_DATA,
                                 "an entry lies in another file, or is of an unknown kind; repack "
                                 "it with iree-convert-parameters")) {
    range bytes = read_range(r, storage);
    tensor.offset = bytes.offset;
    tensor.size = bytes.length;
  }
  r->at = name.offset;
  tensor.name = plumb_index_text(r, name.length);
  plumb_index_add(r, &tensor);
}

// Returns the distance to the next archive, or 0 if there is none.
static uint64_t read_archive(plumb_index_reader *r) {
  range rest = {.offset = r->at, .length = r->file->source.size - r->at};
  char magic[4];
  plumb_index_read(r, magic, sizeof magic);
  (void)plumb_index_require(r, !memcmp(magic, "IRPA", sizeof magic), "a link in it is damaged");
  (void)plumb_index_require(r, !plumb_index_number(r, sizeof(uint16_t)), "its version is not 0");
  plumb_index_skip(r, sizeof(uint16_t) + sizeof(uint64_t));  // The minor version, and a size.
  uint64_t next = u64(r);
  plumb_index_skip(r, sizeof(uint64_t));  // Flags.
  uint64_t count = u64(r);
  range entries = read_range(r, rest), names = read_range(r, rest), storage = read_range(r, rest);
  for (uint64_t i = 0, at = 0; i < count && r->status == PLUMB_OK; i++) {
    r->at = entries.offset + at;
    uint64_t size = u64(r);
    if (plumb_index_require(r, size >= ENTRY_HEADER_BYTES, "an entry is too short") &&
        plumb_index_require_range(r, at, size, entries.length))
      read_entry(r, names, storage);
    at += plumb_heap_round(size, ENTRY_ALIGNMENT);
  }
  r->at = rest.offset;
  return next;
}

void plumb_index_irpa(plumb_index_reader *r) {
  for (uint64_t next; r->status == PLUMB_OK && (next = read_archive(r));) plumb_index_skip(r, next);
}
