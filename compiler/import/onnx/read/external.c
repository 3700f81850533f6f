// external.c: weights that lie in other files. A model must not be able to name any file that it
// likes, so each lies in the model's folder or beneath it, once links are followed.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "import/onnx/read/proto.h"
#include "support/file.h"
#include "support/file_kinds.h"

// Ends in a slash. NULL, with errno set, if there is no such file.
static const char *resolve(plumb_builder *b, const char *path) {
  char *real = realpath(path, NULL);
  if (!real) return NULL;
  const char *resolved = plumb_format(b->arena, "%s%s", real, real[1] ? "/" : "");
  free(real);
  return resolved;
}

static bool begins(const char *string, const char *prefix) {
  return !strncmp(string, prefix, strlen(prefix));
}

// In a Hugging Face cache, REPOSITORY/snapshots/REVISION/ holds links into REPOSITORY/blobs/.
static bool is_cached_blob(plumb_builder *b, const char *folder, const char *file) {
  for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
    const char *repository = plumb_arena_copy(b->arena, folder, (size_t)(at - folder));
    if (strstr(repository, "/models--") &&
        begins(file, plumb_format(b->arena, "%s/blobs/", repository)))
      return true;
  }
  return false;
}

static bool climbs(plumb_builder *b, const char *location) {
  return *location == '/' || strstr(plumb_format(b->arena, "/%s/", location), "/../");
}

static _Noreturn void refuse_unreadable(plumb_builder *b, const char *path, const char *cause) {
  plumb_stop(b, PLUMB_IO_ERROR, "cannot read the model's external weights '%s': %s", path, cause);
}

static plumb_bytes map_weights(plumb_builder *b, const char *base, const char *location) {
  if (!base)
    plumb_refuse(b, "the model keeps weights in '%s', but has no folder to find it in", location);
  const char *outside = "lies outside the model's folder";
  if (climbs(b, location)) plumb_refuse(b, "the file of weights '%s' %s", location, outside);
  if (!*base) base = ".";
  const char *path = plumb_format(b->arena, "%s/%s", base, location);
  const char *folder = resolve(b, base), *file = folder ? resolve(b, path) : NULL;
  struct stat status;
  if (!file || stat(path, &status)) refuse_unreadable(b, path, strerror(errno));
  if (!begins(file, folder) && !is_cached_blob(b, folder, file))
    plumb_refuse(b, "the file of weights '%s' is a link that %s", location, outside);
  if (!S_ISREG(status.st_mode)) refuse_unreadable(b, path, "it is not a regular file");
  plumb_bytes bytes;
  int error = plumb_read_file(b->arena, path, &bytes.data, &bytes.size);
  if (error) refuse_unreadable(b, path, strerror(error));
  const plumb_file_kind *kind = plumb_kind_of_file(bytes.data, bytes.size);
  if (kind && kind->role == PLUMB_FILE_POINTER)
    plumb_refuse(b, "the file of weights '%s' is %s; %s", location, kind->name, kind->remedy);
  b->budget.source_bytes += bytes.size;
  return bytes;
}

static const char *entry(const Onnx__TensorProto *tensor, const char *key) {
  for (size_t i = 0; i < tensor->n_external_data; i++)
    if (!strcmp(plumb_or_empty(tensor->external_data[i]->key), key))
      return tensor->external_data[i]->value;
  return NULL;
}

static size_t number_entry(plumb_builder *b, const Onnx__TensorProto *tensor, const char *key,
                           size_t fallback) {
  const char *text = entry(tensor, key);
  if (!text) return fallback;
  if (!*text || text[strspn(text, "0123456789")])
    plumb_refuse(b, "the %s of the external data, '%s', is not a number", key, text);
  return strtoull(text, NULL, 10);
}

plumb_bytes plumb_external_data(plumb_builder *b, onnx_weight_files *files,
                                const Onnx__TensorProto *tensor, size_t needed) {
  const char *location = entry(tensor, "location");
  if (!location || !*location) plumb_refuse(b, "the external data has no location");
  void **cached = plumb_table_at_string(&files->by_location, location);
  if (!*cached) {
    plumb_bytes mapped = map_weights(b, files->folder, location);
    *cached = plumb_arena_copy(b->arena, &mapped, sizeof mapped);
  }
  const plumb_bytes *file = *cached;
  size_t offset = number_entry(b, tensor, "offset", 0);
  size_t length = number_entry(b, tensor, "length", needed);
  if (offset > file->size || length > file->size - offset)
    plumb_refuse(b, "'%s' is truncated: it has %zu bytes, and %zu are needed at offset %zu",
                 location, file->size, length, offset);
  return (plumb_bytes){(const char *)file->data + offset, length};
}
