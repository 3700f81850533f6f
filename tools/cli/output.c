// Output files: each is written beside its destination and renamed over it. Every temporary file
// and new folder is in `pending` for as long as it exists, where a signal handler can find it.
#include "cli/output.h"

#include <errno.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/input.h"
#include "cli/text.h"

struct tool_output {
  tool_output *next;  // The one before, so a folder follows the files in it.
  const char *path, *destination;
  const char *temporary;  // NULL when the stream writes to the destination itself.
  FILE *stream;           // NULL once it is closed.
  bool is_folder;
};
static tool_output *volatile pending;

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
  if (!exists && errno != ENOENT) fail_to_write(path);
  if (exists && S_ISDIR(status.st_mode)) tool_fail("cannot write %s: it is a folder", path);
  if (exists && access(path, W_OK) != 0) fail_to_write(path);
  if (!tool_is_written_in_place(path) && access(folder_of(tool_real_path(path)), W_OK | X_OK) != 0)
    fail_to_write(path);
}

static tool_output *add_pending(tool_output output) {
  tool_output *kept = tool_allocate(1, sizeof *kept);
  *kept = output;
  kept->next = pending;
  atomic_signal_fence(memory_order_release);
  return pending = kept;
}

// The process id makes the temporary's name ours, so it can be listed before the file exists.
static tool_output *new_output(const char *path) {
  static unsigned serial;
  tool_output_check(path);
  tool_output file = {.path = path, .destination = tool_real_path(path)};
  if (!tool_is_written_in_place(path))
    file.temporary =
        tool_format("%s.plumb-%ld-%u.tmp", folder_of(file.destination), (long)getpid(), serial++);
  return add_pending(file);
}

static FILE *open_stream(tool_output *file, const char *mode_in_place) {
  if (file->temporary) unlink(file->temporary);
  file->stream = file->temporary ? tool_create_file(file->temporary, file->destination)
                                 : fopen(file->path, mode_in_place);
  if (!file->stream) fail_to_write(file->path);
  return file->stream;
}

static tool_output *output_at(const char *path) {
  const char *destination = tool_real_path(path);
  for (tool_output *file = pending; file; file = file->next)
    if (!file->is_folder && strcmp(file->destination, destination) == 0) return file;
  return new_output(path);
}

FILE *tool_output_replace(const char *path) {
  if (tool_is_standard_output(path)) return stdout;
  tool_output *file = output_at(path);
  if (file->stream && file->temporary) tool_fail("%s is named for two outputs", path);
  return file->stream ? file->stream : open_stream(file, "wb");
}

FILE *tool_output_append(const char *path) {
  if (tool_is_standard_output(path)) return stdout;
  tool_output *file = output_at(path);
  if (file->stream) return file->stream;
  FILE *stream = open_stream(file, "ab");
  if (file->temporary && access(path, F_OK) == 0) {
    tool_bytes before = tool_read_file(path);
    tool_write(stream, before.data, before.length);
  }
  return stream;
}

FILE *tool_output_open(tool_output **file, const char *path) {
  if (!*file) *file = new_output(path);
  return open_stream(*file, "wb");
}

// By the time that an earlier failure is noticed, errno no longer says why.
static void flush(FILE *stream, const char *name) {
  if (fflush(stream) != 0) fail_to_write(name);
  if (ferror(stream)) tool_fail("cannot write %s: it is closed or full", name);
}

void tool_output_close(tool_output *file) {
  FILE *stream = file->stream;
  file->stream = NULL;
  flush(stream, file->path);
  if (fclose(stream) != 0) fail_to_write(file->path);
}

void tool_write(FILE *stream, const void *data, size_t length) {
  if (!length || fwrite(data, 1, length, stream) == length) return;
  for (tool_output *file = pending; file; file = file->next)
    if (file->stream == stream) fail_to_write(file->path);
  fail_to_write("to standard output");
}

void tool_make_folder(const char *path) {
  for (size_t length = 1; length <= strlen(path); length++) {
    if (path[length] && !strchr(TOOL_SEPARATORS, path[length])) continue;
    const char *folder = tool_copy_text(path, length);
    if (access(folder, F_OK) == 0) continue;
    add_pending((tool_output){.path = folder, .is_folder = true});
    if (!tool_create_folder(folder))
      tool_fail("cannot create the folder %s: %s", path, strerror(errno));
  }
}

void tool_outputs_close(void) {
  flush(stdout, "to standard output");
  for (tool_output *file = pending; file; file = file->next)
    if (file->stream) tool_output_close(file);
}

void tool_outputs_commit(void) {
  for (tool_output *file = pending; file; file = file->next)
    if (file->temporary && !tool_replace_file(file->temporary, file->destination))
      fail_to_write(file->path);
  pending = NULL;
}

void tool_outputs_discard(void) {
  for (tool_output *file = pending; file; file = file->next)
    if (file->is_folder) rmdir(file->path);
    else if (file->temporary) unlink(file->temporary);
}
