// NumPy's .npz: a ZIP archive of .npy files, stored or deflated, in ZIP64 form when it is large.
#include <limits.h>
#include <string.h>
#ifdef PLUMB_WITH_ZLIB
#define ZLIB_CONST
#include <zlib.h>
#endif

#include "cli/text.h"
#include "tensor/formats.h"

enum {
  END_RECORD_LENGTH = 22,
  ZIP64_LOCATOR_LENGTH = 20,
  ZIP64_EXTRA_FIELD = 1,
  STORED = 0,
  DEFLATED = 8,
  MAX_DEFLATE_RATIO = 1032,
};

typedef struct member {
  char *name;
  uint64_t method, checksum, length, stored_length, offset;
} member;

static bool has_signature(tool_bytes bytes, const char *signature) {
  return bytes.length >= 4 && memcmp(bytes.data, signature, 4) == 0;
}

bool tool_is_npz(tool_bytes bytes) {
  return has_signature(bytes, "PK\3\4") || has_signature(bytes, "PK\5\6");
}

static tool_bytes after(tool_bytes bytes, uint64_t offset, const char *what) {
  tool_take(&bytes, offset, what);
  return bytes;
}

static uint64_t integer_at(tool_bytes bytes, uint64_t offset, size_t length, const char *what) {
  bytes = after(bytes, offset, what);
  return tool_take_integer(&bytes, length, what);
}

// The end record is last but for a comment, and a ZIP64 locator may stand just before it.
static tool_bytes find_directory(tool_bytes file, const char *what) {
  size_t end = file.length < END_RECORD_LENGTH ? 0 : file.length - END_RECORD_LENGTH;
  while (!has_signature(after(file, end, what), "PK\5\6"))
    if (end-- == 0) tool_fail("%s is truncated: it has no ZIP directory", what);
  uint64_t length = integer_at(file, end + 12, 4, what);
  uint64_t offset = integer_at(file, end + 16, 4, what);
  tool_bytes locator =
      after(file, end < ZIP64_LOCATOR_LENGTH ? end : end - ZIP64_LOCATOR_LENGTH, what);
  if (has_signature(locator, "PK\6\7")) {
    tool_bytes record = after(file, integer_at(locator, 8, 8, what), what);
    length = integer_at(record, 40, 8, what);
    offset = integer_at(record, 48, 8, what);
  }
  tool_bytes directory = after(file, offset, what);
  return tool_take(&directory, length, what);
}

static void read_wide_fields(tool_bytes extras, member *m, const char *what) {
  while (extras.length >= 4) {
    uint64_t id = tool_take_integer(&extras, 2, what);
    uint64_t length = tool_take_integer(&extras, 2, what);
    tool_bytes field = tool_take(&extras, length, what);
    uint64_t *wide[] = {&m->length, &m->stored_length, &m->offset};
    for (size_t i = 0; id == ZIP64_EXTRA_FIELD && i < TOOL_COUNT(wide); i++)
      if (*wide[i] == UINT32_MAX) *wide[i] = tool_take_integer(&field, 8, what);
  }
}

static member take_member(tool_bytes *directory, const char *what) {
  tool_bytes entry = tool_take(directory, 46, what);
  if (!has_signature(entry, "PK\1\2")) tool_fail("%s has a damaged ZIP directory", what);
  tool_bytes name = tool_take(directory, integer_at(entry, 28, 2, what), what);
  member m = {.name = tool_copy_text(name.data, name.length),
              .method = integer_at(entry, 10, 2, what),
              .checksum = integer_at(entry, 16, 4, what),
              .stored_length = integer_at(entry, 20, 4, what),
              .length = integer_at(entry, 24, 4, what),
              .offset = integer_at(entry, 42, 4, what)};
  read_wide_fields(tool_take(directory, integer_at(entry, 30, 2, what), what), &m, what);
  tool_take(directory, integer_at(entry, 32, 2, what), what);
  return m;
}

#ifdef PLUMB_WITH_ZLIB
static uInt piece_of(size_t length) { return length < UINT_MAX ? (uInt)length : UINT_MAX; }

static tool_bytes inflated(tool_bytes stored, size_t length, const char *what) {
  if (length / MAX_DEFLATE_RATIO > stored.length) tool_fail("%s has a damaged length", what);
  uint8_t *data = tool_allocate(length, 1);
  z_stream stream = {.next_in = stored.data, .next_out = data};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK) {  // The stream's own totals have 32 bits on Windows.
    stream.avail_in = piece_of((size_t)(stored.data + stored.length - stream.next_in));
    stream.avail_out = piece_of((size_t)(data + length - stream.next_out));
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR) tool_fail("out of memory: cannot unpack %s", what);
  if (status != Z_STREAM_END || stream.next_out != data + length)
    tool_fail("%s has damaged compressed data", what);
  tool_page_out(stored.data, stored.length);
  return (tool_bytes){data, length};
}

static tool_bytes unpacked(tool_bytes bytes, const member *m, const char *what) {
  if (m->method == DEFLATED) bytes = inflated(bytes, m->length, what);
  else if (m->method != STORED) tool_fail("%s is compressed by a method other than deflate", what);
  if (crc32_z(0, bytes.data, bytes.length) != m->checksum) tool_fail("%s fails its checksum", what);
  return bytes;
}
#else
static tool_bytes unpacked(tool_bytes bytes, const member *m, const char *what) {
  if (m->method != STORED)
    tool_fail("%s is compressed, and this tool was built without zlib", what);
  return bytes;
}
#endif

static tool_bytes contents_of(tool_bytes file, const member *m, const char *what) {
  tool_bytes local = after(file, m->offset, what);
  local = after(local, 30 + integer_at(local, 26, 2, what) + integer_at(local, 28, 2, what), what);
  return unpacked(tool_take(&local, m->stored_length, what), m, what);
}

tool_tensors tool_read_npz(tool_bytes bytes, const char *what) {
  tool_tensors list = {0};
  for (tool_bytes directory = find_directory(bytes, what); directory.length;) {
    member m = take_member(&directory, what);
    const char *part = tool_format("%s in %s", m.name, what);
    tool_bytes contents = contents_of(bytes, &m, part);
    if (!list.count && !tool_is_npy(contents)) tool_refuse_file(bytes, what);
    if (tool_has_extension(m.name, ".npy")) m.name[strlen(m.name) - strlen(".npy")] = '\0';
    tool_tensors_add(&list, m.name, tool_read_npy(&contents, part));
  }
  return list;
}
