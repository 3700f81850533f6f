// file.c: a file is written beside its destination, and renamed over it.
#include "support/file.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/fatal.h"
#include "support/text.h"

typedef struct mapping {
  void *data;
  size_t size;
  LIST_ENTRY(mapping) link;
} mapping;

// Those of all compilations, since resident memory is counted for the process.
static LIST_HEAD(, mapping) mappings;
static pthread_mutex_t mappings_lock = PTHREAD_MUTEX_INITIALIZER;

static void remember(mapping *mapped) {
  pthread_mutex_lock(&mappings_lock);
  LIST_INSERT_HEAD(&mappings, mapped, link);
  pthread_mutex_unlock(&mappings_lock);
}

static void unmap(void *user) {
  mapping *mapped = user;
  pthread_mutex_lock(&mappings_lock);
  LIST_REMOVE(mapped, link);
  pthread_mutex_unlock(&mappings_lock);
  munmap(mapped->data, mapped->size);
}

void plumb_release_mapped_pages(void) {
  pthread_mutex_lock(&mappings_lock);
  for (mapping *mapped = LIST_FIRST(&mappings); mapped; mapped = LIST_NEXT(mapped, link))
    (void)madvise(mapped->data, mapped->size, MADV_DONTNEED);
  pthread_mutex_unlock(&mappings_lock);
}

static int read_stream(plumb_arena *arena, int descriptor, const void **data, size_t *size) {
  plumb_text text = {.arena = arena};
  char chunk[1 << 14];
  for (ssize_t length; (length = read(descriptor, chunk, sizeof chunk)) != 0;) {
    if (length > 0) plumb_append(&text, chunk, (size_t)length);
    else if (errno != EINTR) return errno;
  }
  *data = plumb_string(&text);
  *size = text.length;
  return 0;
}

static int read_descriptor(plumb_arena *arena, int descriptor, const void **data, size_t *size) {
  struct stat status;
  if (fstat(descriptor, &status)) return errno;
  if (!S_ISREG(status.st_mode) || !status.st_size)
    return read_stream(arena, descriptor, data, size);
  mapping *mapped = PLUMB_NEW(arena, mapping, 1);
  *size = mapped->size = (size_t)status.st_size;
  *data = mapped->data = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (mapped->data == MAP_FAILED) return errno;
  remember(mapped);
  plumb_arena_defer(arena, unmap, mapped);
  return 0;
}

int plumb_read_file(plumb_arena *arena, const char *path, const void **data, size_t *size) {
  int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return errno;
  int error = read_descriptor(arena, descriptor, data, size);
  close(descriptor);
  return error;
}

// The temporary lies beside the file that a link points to, so that the link survives the rename.
static void open_temporary(plumb_arena *arena, plumb_output_file *file) {
  char *target = realpath(file->path, NULL);
  if (target) file->path = plumb_format(arena, "%s", target);
  free(target);
  const char *slash = strrchr(file->path, '/');
  int folder = slash ? (int)(slash - file->path) + 1 : 0;
  for (int attempt = 0; attempt < 1000; attempt++) {
    char *name = plumb_format(arena, "%.*s.plumb-%ld-library-%d.tmp", folder, file->path,
                              (long)getpid(), attempt);
    file->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (file->descriptor >= 0) plumb_track_temporary(file->temporary = name);
    if (file->descriptor >= 0 || errno != EEXIST) return;
  }
}

plumb_output_file plumb_output_open(plumb_arena *arena, const char *path) {
  plumb_output_file file = {.path = path};
  struct stat status;
  bool exists = stat(path, &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) file.descriptor = open(path, O_WRONLY | O_CLOEXEC);
  else open_temporary(arena, &file);
  if (file.descriptor < 0) file.error = errno;
  else if (exists && file.temporary) (void)fchmod(file.descriptor, status.st_mode & 0777);
  return file;
}

bool plumb_output_write(void *output, const void *data, size_t size) {
  plumb_output_file *file = output;
  for (size_t done = 0; done < size && !file->error;) {
    ssize_t length = write(file->descriptor, (const char *)data + done, size - done);
    if (length >= 0) done += (size_t)length;
    else if (errno != EINTR) file->error = errno;
  }
  return !file->error;
}

int plumb_output_close(plumb_output_file *file, bool keep) {
  if (file->descriptor >= 0 && close(file->descriptor) && !file->error) file->error = errno;
  if (!file->temporary) return file->error;
  if (keep && !file->error && rename(file->temporary, file->path)) file->error = errno;
  if (!keep || file->error) unlink(file->temporary);
  plumb_untrack_temporary(file->temporary);
  return file->error;
}
