// Input files. Regular ones are mapped, so that a tensor takes memory only while it is in use.
#include "cli/input.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/text.h"
#include "system/system.h"

enum { MAX_READ_BYTES = 1 << 30 };  // Windows and macOS refuse more than 2 GiB.

static tool_bytes *mappings;
static size_t mapping_count;

static tool_bytes read_stream(int descriptor, const char *name) {
  size_t capacity = 1 << 16, length = 0;
  uint8_t *data = tool_allocate(capacity, 1);
  for (;;) {
    if (length == capacity) {
      data = tool_grow(data, capacity, 1);
      capacity *= 2;
    }
    size_t space = capacity - length;
    ssize_t count =
        read(descriptor, data + length, space < MAX_READ_BYTES ? space : MAX_READ_BYTES);
    if (count == 0) return (tool_bytes){data, length};
    if (count > 0) length += (size_t)count;
    else if (errno != EINTR) tool_fail("cannot read %s: %s", name, strerror(errno));
  }
}

static bool map_file(int descriptor, tool_bytes *bytes) {
  if (!tool_map_file(descriptor, bytes)) return false;
  mappings = tool_grow(mappings, mapping_count, sizeof *mappings);
  mappings[mapping_count++] = *bytes;
  return true;
}

tool_bytes tool_read_file(const char *path) {
  if (strcmp(path, "-") == 0) return read_stream(STDIN_FILENO, "standard input");
  int descriptor = open(path, O_RDONLY);
  if (descriptor < 0) tool_fail("cannot open %s: %s", path, strerror(errno));
  tool_bytes bytes;
  if (!map_file(descriptor, &bytes)) bytes = read_stream(descriptor, path);
  close(descriptor);
  return bytes;
}

bool tool_is_stream(const char *path) {
  struct stat status;
  return strcmp(path, "-") == 0 || (stat(path, &status) == 0 && S_ISFIFO(status.st_mode));
}

void tool_page_out(const void *data, size_t length) {
  for (size_t i = 0; i < mapping_count; i++) {
    size_t offset = (uintptr_t)data - (uintptr_t)mappings[i].data;
    if (offset < mappings[i].length) tool_drop_pages(data, length);
  }
}
