// files.c: reading, mapping and replacing files on POSIX systems.
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "platform/platform.h"
#include "support/fail.h"

_Static_assert(sizeof(off_t) == sizeof(uint64_t), "build with -D_FILE_OFFSET_BITS=64");

// To lend the pages of a private mapping to a GPU, macOS may first copy them.
#ifdef __APPLE__
enum { FILE_SHARING = MAP_SHARED };
#else
enum { FILE_SHARING = MAP_PRIVATE };
#endif

static plumb_status cannot_read(const plumb_file *file, const char *cause, plumb_error *error) {
  return plumb_fail(error, PLUMB_IO_ERROR, "cannot read %s: %s", file->path, cause);
}

static plumb_status measure(plumb_file *file, plumb_error *error) {
  struct stat info;
  if (fstat(file->descriptor, &info)) return cannot_read(file, strerror(errno), error);
  if (S_ISDIR(info.st_mode)) return cannot_read(file, "it is a folder", error);
  if (!S_ISREG(info.st_mode)) return cannot_read(file, "it is not a regular file", error);
  file->size = (uint64_t)info.st_size;
  return PLUMB_OK;
}

plumb_status plumb_os_open_file(const char *path, plumb_file *out, plumb_error *error) {
  // Without O_NONBLOCK, a pipe would wait for a writer.
  *out = (plumb_file){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK), .path = path};
  if (out->descriptor < 0) return cannot_read(out, strerror(errno), error);
  plumb_status status = measure(out, error);
  if (status != PLUMB_OK) plumb_os_close_file(out);
  return status;
}

void plumb_os_close_file(const plumb_file *file) { close(file->descriptor); }

plumb_status plumb_os_read_file(const plumb_file *file, uint64_t offset, void *to, size_t size,
                                plumb_error *error) {
  for (size_t done = 0; done < size;) {
    ssize_t count = pread(file->descriptor, (char *)to + done, size - done, (off_t)(offset + done));
    if (count > 0) done += (size_t)count;
    else if (!count) return cannot_read(file, PLUMB_FILE_SHRANK, error);
    else if (errno != EINTR) return cannot_read(file, strerror(errno), error);
  }
  return PLUMB_OK;
}

static plumb_status cannot_map(const plumb_file *file, plumb_error *error) {
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to map %s", file->path);
}

plumb_status plumb_os_map_file(const plumb_file *file, plumb_mapping *out, plumb_error *error) {
  if (!file->size) return PLUMB_OK;
  if (file->size > PTRDIFF_MAX) return cannot_map(file, error);
  void *data = mmap(NULL, (size_t)file->size, PROT_READ, FILE_SHARING, file->descriptor, 0);
  if (data == MAP_FAILED && errno == ENOMEM) return cannot_map(file, error);
  if (data == MAP_FAILED) return cannot_read(file, strerror(errno), error);
  *out = (plumb_mapping){data, (size_t)file->size};
  return PLUMB_OK;
}

void plumb_os_replace_file(const char *path, const void *data, size_t size) {
  struct stat info;
  if (!stat(path, &info) && !S_ISREG(info.st_mode)) return;
  char draft[PATH_MAX];
  int file = snprintf(draft, sizeof draft, "%s.XXXXXX", path) < PATH_MAX ? mkstemp(draft) : -1;
  if (file < 0) return;
  bool whole = write(file, data, size) == (ssize_t)size;
  if (close(file) || !whole || rename(draft, path)) unlink(draft);
}
