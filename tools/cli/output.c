// Output files: each is written beside its destination and renamed over it. Every temporary file
// is in `pending` for as long as it exists, where a signal handler can find it.
#include "cli/output.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/input.h"
#include "cli/text.h"

typedef struct output {
  struct output *next;
  const char *path, *destination;
  char *temporary;  // NULL when the stream writes to the destination itself.
  FILE *stream;
} output;
static output *volatile pending;

static _Noreturn void fail_to_write(const char *path) {
  tool_fail("cannot write %s: %s", path, strerror(errno));
}

bool tool_is_standard_output(const char *path) {
  return strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0;
}

// Renaming over a device, a pipe or a descriptor's alias would replace it instead of feeding it.
bool tool_is_written_in_place(const char *path) {
  struct stat status;
  if (tool_after(path, "/dev/fd/") || tool_after(path, "/dev/std")) return true;
  return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static const char *folder_of(const char *path) {
  const char *slash = strrchr(path, '/');
  return slash ? tool_copy_text(path, (size_t)(slash - path) + 1) : "./";
}

void tool_output_check(const char *path) {
  if (!*path) tool_fail("an output file's name is empty");
  if (tool_is_standard_output(path)) return;
  struct stat status;
  bool exists = stat(path, &status) == 0;
  if (exists && S_ISDIR(status.st_mode)) tool_fail("cannot write %s: it is a folder", path);
  if (exists && access(path, W_OK) != 0) fail_to_write(path);
  if (!tool_is_written_in_place(path) && access(folder_of(tool_real_path(path)), W_OK | X_OK) != 0)
    fail_to_write(path);
}

static FILE *open_temporary(output *file) {
  // The process id makes the name ours, so it can be listed before the file exists.
  static unsigned serial;
  file->temporary =
      tool_format("%s.plumb-%ld-%u.tmp", folder_of(file->destination), (long)getpid(), serial++);
  unlink(file->temporary);
  return tool_create_file(file->temporary, file->destination);
}

static output *open_output(const char *path, const char *mode_in_place) {
  tool_output_check(path);
  output *file = tool_allocate(1, sizeof *file);
  *file = (output){.next = pending, .path = path, .destination = tool_real_path(path)};
  pending = file;
  file->stream = tool_is_written_in_place(path) ? fopen(path, mode_in_place) : open_temporary(file);
  if (!file->stream) fail_to_write(path);
  return file;
}

static output *find_pending(const char *path) {
  const char *destination = tool_real_path(path);
  for (output *file = pending; file; file = file->next)
    if (strcmp(file->destination, destination) == 0) return file;
  return NULL;
}

FILE *tool_output_replace(const char *path) {
  if (tool_is_standard_output(path)) return stdout;
  output *earlier = find_pending(path);
  if (earlier && earlier->temporary) tool_fail("%s is named for two outputs", path);
  return (earlier ? earlier : open_output(path, "wb"))->stream;
}

FILE *tool_output_append(const char *path) {
  if (tool_is_standard_output(path)) return stdout;
  output *file = find_pending(path);
  if (file) return file->stream;
  file = open_output(path, "ab");
  if (file->temporary && access(path, F_OK) == 0) {
    tool_bytes before = tool_read_file(path);
    fwrite(before.data, 1, before.length, file->stream);
  }
  return file->stream;
}

void tool_make_folder(const char *path) {
  for (size_t length = 1; length <= strlen(path); length++) {
    if (path[length] && !strchr(TOOL_SEPARATORS, path[length])) continue;
    if (!tool_create_folder(tool_copy_text(path, length)))
      tool_fail("cannot create the folder %s: %s", path, strerror(errno));
  }
}

void tool_outputs_commit(void) {
  for (output *file = pending; file; file = file->next) {
    bool has_failed = ferror(file->stream);
    if (fclose(file->stream) != 0 || has_failed) fail_to_write(file->path);
  }
  for (output *file = pending; file; file = file->next)
    if (file->temporary && !tool_replace_file(file->temporary, file->destination))
      fail_to_write(file->path);
  pending = NULL;
}

void tool_outputs_discard(void) {
  for (output *file = pending; file; file = file->next)
    if (file->temporary) unlink(file->temporary);
}
