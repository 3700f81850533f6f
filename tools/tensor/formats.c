// Chooses among the tensor file formats, and holds what their readers share.
#include "tensor/formats.h"

#include <string.h>

#include "cli/output.h"
#include "cli/text.h"
#include "support/file_kinds.h"
#include "tensor/tensor.h"

void tool_tensors_add(tool_tensors *list, const char *name, plumb_tensor tensor) {
  list->items = tool_grow(list->items, list->count, sizeof *list->items);
  list->items[list->count++] = (tool_named_tensor){name, tensor};
}

static const char *remedy_for(const plumb_file_kind *kind) {
  return kind->role >= PLUMB_FILE_STAND_IN ? kind->remedy : "save each tensor with numpy.save";
}

void tool_refuse_file(tool_bytes bytes, const char *path) {
  const plumb_file_kind *kind = plumb_kind_of_file(bytes.data, bytes.length);
  if (kind) tool_fail("%s is not a tensor file but %s; %s", path, kind->name, remedy_for(kind));
  tool_fail(
      "%s is not a .npy, .npz or .pb file; raw data needs its shape and type, as in 2x3xf32=@%s",
      path, path);
}

// A TensorProto has no mark, and its name or data may lie where a foreign file has one.
static bool is_onnx_tensor(tool_bytes bytes, const char *path) {
  const plumb_file_kind *kind = plumb_kind_of_file(bytes.data, bytes.length);
  return tool_has_extension(path, ".pb") && (!kind || kind->role == PLUMB_FILE_FOREIGN);
}

tool_tensors tool_read_tensors(const char *path) {
  tool_bytes bytes = tool_read_file(path);
  if (!bytes.length) tool_fail("%s is empty", path);
  if (tool_is_npz(bytes)) return tool_read_npz(bytes, path);
  tool_tensors list = {0};
  if (tool_is_npy(bytes)) {
    while (bytes.length) tool_tensors_add(&list, NULL, tool_read_npy(&bytes, path));
    return list;
  }
  if (!is_onnx_tensor(bytes, path)) tool_refuse_file(bytes, path);
  tool_named_tensor only = tool_read_onnx_tensor(bytes, path);
  tool_tensors_add(&list, only.name, only.tensor);
  return list;
}

// The length does not give a pointer away: that to a file of 128 bytes has 128 bytes itself.
void tool_read_raw(tool_bytes bytes, plumb_tensor *tensor, const char *path) {
  const plumb_file_kind *kind = plumb_kind_of_file(bytes.data, bytes.length);
  if (kind && kind->role == PLUMB_FILE_POINTER) tool_refuse_file(bytes, path);
  const char *what = kind ? tool_format("%s, which seems to be %s,", path, kind->name) : path;
  tool_tensor_adopt(tensor, bytes, what);
}

void tool_write_tensor(FILE *stream, const char *path, const char *name,
                       const plumb_tensor *tensor) {
  if (tool_has_extension(path, ".npy")) tool_write_npy(stream, tensor);
  else if (tool_has_extension(path, ".pb")) tool_write_onnx_tensor(stream, name, tensor);
  else tool_write(stream, tensor->data, plumb_tensor_bytes(tensor));
}

tool_bytes tool_take(tool_bytes *bytes, uint64_t length, const char *what) {
  if (length > bytes->length) tool_fail("%s is truncated or damaged", what);
  tool_bytes front = {bytes->data, (size_t)length};
  *bytes = (tool_bytes){bytes->data + length, bytes->length - (size_t)length};
  return front;
}

uint64_t tool_take_integer(tool_bytes *bytes, size_t length, const char *what) {
  uint64_t integer = 0;
  memcpy(&integer, tool_take(bytes, length, what).data, length);
  return integer;
}
