// external.c: weights that lie in other files. A model must not be able to name any file that it
// likes. Once links are followed, each must lie in or beneath one of these:
//   the model's folder;
//   the folder that the model's own link leads to, as under Bazel and Nix;
//   the blobs of the Hugging Face cache whose snapshot holds the model.
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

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

static bool is_repository_name(const char *name) {
  return begins(name, "models--") || begins(name, "datasets--") || begins(name, "spaces--");
}

// CACHE/REPOSITORY/snapshots/REVISION/ holds links into CACHE/REPOSITORY/blobs/. From
// huggingface_hub 2.9 on, a blob may in turn be a link into CACHE/blobs/, which all repositories
// share. That library trusts such a folder only if it has a marker, and so does this.
static bool is_cached_blob(plumb_builder *b, const char *folder, const char *file) {
  for (const char *at = folder; (at = strstr(at, "/snapshots/")); at++) {
    const char *repository = plumb_arena_copy(b->arena, folder, (size_t)(at - folder));
    const char *slash = strrchr(repository, '/');
    if (!slash || !is_repository_name(slash + 1)) continue;
    if (begins(file, plumb_format(b->arena, "%s/blobs/", repository))) return true;
    const char *shared =
        plumb_format(b->arena, "%.*s/blobs/", (int)(slash - repository), repository);
    const char *marker = plumb_format(b->arena, "%s.huggingface-shared-blobs", shared);
    struct stat status;
    if (begins(file, shared) && !lstat(marker, &status) && S_ISREG(status.st_mode)) return true;
  }
  return false;
}

static bool is_beside_real_model(plumb_builder *b, const char *model_path, const char *file) {
  char *real = model_path ? realpath(model_path, NULL) : NULL;
  if (!real) return false;
  const char *folder = plumb_arena_copy(b->arena, real, (size_t)(strrchr(real, '/') - real) + 1);
  free(real);
  return begins(file, folder);
}

static bool climbs(plumb_builder *b, const char *location) {
  return *location == '/' || strstr(plumb_format(b->arena, "/%s/", location), "/../");
}

static _Noreturn void refuse_unreadable(plumb_builder *b, const char *path, const char *cause) {
  plumb_stop(b, PLUMB_IO_ERROR, "cannot read the model's external weights '%s': %s", path, cause);
}

static plumb_bytes map_weights(plumb_builder *b, const onnx_weight_files *files,
                               const char *location) {
  const char *base = files->folder;
  if (!base)
    plumb_refuse(b, "the model keeps weights in '%s', but has no folder to find it in", location);
  const char *outside = "lies outside the model's folder";
  if (climbs(b, location)) plumb_refuse(b, "the file of weights '%s' %s", location, outside);
  if (!*base) base = ".";
  const char *path = plumb_format(b->arena, "%s/%s", base, location);
  const char *folder = resolve(b, base), *file = folder ? resolve(b, path) : NULL;
  struct stat status;
  if (!file || stat(path, &status)) refuse_unreadable(b, path, strerror(errno));
  if (!begins(file, folder) && !is_beside_real_model(b, files->model_path, file) &&
      !is_cached_blob(b, folder, file))
    plumb_refuse(b,
                 "the file of weights '%s' is a link that %s; copy it there, or link the model "
                 "from the same place",
                 location, outside);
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

// An entry that is absent reads as 0.
static size_t number_entry(plumb_builder *b, const Onnx__TensorProto *tensor, const char *key) {
  const char *text = entry(tensor, key);
  if (!text) return 0;
  if (!*text || text[strspn(text, "0123456789")])
    plumb_refuse(b, "the %s of the external data, '%s', is not a number", key, text);
  return strtoull(text, NULL, 10);
}

bool plumb_lacks_external_data(plumb_builder *b, const onnx_weight_files *files,
                               const Onnx__TensorProto *tensor) {
  const char *location = plumb_or_empty(entry(tensor, "location"));
  if (!files->folder || !*location || climbs(b, location)) return true;
  const char *folder = *files->folder ? files->folder : ".";
  return access(plumb_format(b->arena, "%s/%s", folder, location), F_OK) != 0;
}

plumb_bytes plumb_external_data(plumb_builder *b, onnx_weight_files *files,
                                const Onnx__TensorProto *tensor, size_t needed) {
  const char *location = entry(tensor, "location");
  if (!location || !*location) plumb_refuse(b, "the external data has no location");
  void **cached = plumb_table_at_string(&files->by_location, location);
  if (!*cached) {
    plumb_bytes mapped = map_weights(b, files, location);
    *cached = plumb_arena_copy(b->arena, &mapped, sizeof mapped);
    PLUMB_PUSH(b->arena, files->in_order, (plumb_weight_file){location, mapped});
  }
  const plumb_bytes *file = *cached;
  size_t offset = number_entry(b, tensor, "offset"), length = number_entry(b, tensor, "length");
  if (!length) length = needed;  // Some exporters write 0, which ONNX Runtime takes as not stated.
  if (offset > file->size || length > file->size - offset)
    plumb_refuse(b, "'%s' is truncated: it has %zu bytes, and %zu are needed at offset %zu",
                 location, file->size, length, offset);
  return (plumb_bytes){(const char *)file->data + offset, length};
}
