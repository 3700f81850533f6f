// tensors.c: the contents of a TensorProto, wherever it keeps them.
#include <string.h>

#include "import/named_weights.h"
#include "import/onnx/elements.h"
#include "import/onnx/read/proto.h"

// The low `width` bytes of each entry of a repeated field.
static plumb_bytes low_bytes(plumb_builder *b, const void *entries, size_t count, size_t entry_size,
                             size_t width) {
  if (width >= entry_size) return (plumb_bytes){entries, count * entry_size};
  char *data = plumb_arena_array(b->arena, count, width);
  for (size_t i = 0; i < count; i++)
    memcpy(data + i * width, (const char *)entries + i * entry_size, width);
  return (plumb_bytes){data, count * width};
}

// The data as raw_data would hold it. `width` is the bytes that one entry of a typed field gives.
static plumb_bytes inline_data(plumb_builder *b, const Onnx__TensorProto *t, size_t width) {
  plumb_bytes raw = {"", 0};
  if (t->has_raw_data) memcpy(&raw, t->raw_data.data, sizeof raw);
  else if (t->n_int32_data) raw = low_bytes(b, t->int32_data, t->n_int32_data, 4, width);
  else if (t->n_int64_data) raw = low_bytes(b, t->int64_data, t->n_int64_data, 8, width);
  else if (t->n_uint64_data) raw = low_bytes(b, t->uint64_data, t->n_uint64_data, 8, width);
  else if (t->n_float_data) raw = (plumb_bytes){t->float_data, t->n_float_data * 4};
  else if (t->n_double_data) raw = (plumb_bytes){t->double_data, t->n_double_data * 8};
  return raw;
}

const char *const *plumb_read_strings(plumb_builder *b, size_t count,
                                      const ProtobufCBinaryData *data) {
  const char **strings = PLUMB_NEW(b->arena, const char *, count);
  for (size_t i = 0; i < count; i++)
    strings[i] = plumb_arena_copy(b->arena, data[i].data, data[i].len);
  return strings;
}

onnx_tensor plumb_read_tensor(plumb_builder *b, onnx_weight_files *files,
                              const Onnx__TensorProto *proto) {
  const onnx_element *element = plumb_onnx_element(proto->data_type);
  onnx_tensor tensor = {plumb_or_empty(proto->name),
                        proto->data_type,
                        {element->type, (int)proto->n_dims, proto->dims}};
  size_t count = plumb_literal_count(b, &tensor.literal);
  if (proto->data_type == ONNX_STRING_ELEMENT && proto->n_string_data == count)
    tensor.strings = plumb_read_strings(b, count, proto->string_data);
  if (!element->type) return tensor;
  if (proto->segment) plumb_unsupported(b, "tensors in segments are not supported");
  size_t width = element->bits ? 1 : plumb_type_size(element->type);
  size_t needed = element->bits ? (count * (size_t)element->bits + 7) / 8 : count * width;
  bool is_external = proto->data_location == ONNX__TENSOR_PROTO__DATA_LOCATION__EXTERNAL;
  if (is_external && b->named_weights && plumb_lacks_external_data(b, files, proto)) {
    // A weight that --parameters replaces needs no file of its own.
    plumb_literal named = tensor.literal;
    named.name = tensor.name;
    tensor.literal.data = plumb_weight_from_files(b, &named);
    if (tensor.literal.data) return tensor;
  }
  plumb_bytes data =
      is_external ? plumb_external_data(b, files, proto, needed) : inline_data(b, proto, width);
  if (data.size != needed)
    plumb_refuse(b, "the tensor has %zu bytes of data, but its %zu elements of %s need %zu",
                 data.size, count, element->name, needed);
  if (element->bits) plumb_require_memory(b, count, plumb_type_size(element->type));
  tensor.literal.data =
      element->bits ? plumb_unpack_narrow(b->arena, element, data.data, count) : data.data;
  return tensor;
}

// Where entry `i` goes. Indices are either row-major positions, or rows of coordinates.
static int64_t sparse_position(plumb_builder *b, const plumb_literal *dense,
                               const plumb_literal *indices, size_t i) {
  int64_t count = (int64_t)plumb_literal_count(b, dense), position = 0;
  int coordinates = indices->rank == 1 ? 1 : dense->rank;
  for (int axis = 0; axis < coordinates; axis++) {
    int64_t size = indices->rank == 1 ? count : dense->sizes[axis];
    int64_t at = (int64_t)i * coordinates + axis;
    int64_t index = plumb_number_load(indices->type, indices->data, at).integer;
    if (index < 0 || index >= size)
      plumb_refuse(b, "an index of the sparse tensor is out of range");
    position = position * size + index;
  }
  return position;
}

onnx_tensor plumb_read_sparse_tensor(plumb_builder *b, onnx_weight_files *files,
                                     const Onnx__SparseTensorProto *sparse) {
  if (!sparse->values || !sparse->indices)
    plumb_refuse(b, "the sparse tensor lacks its values or its indices");
  onnx_tensor tensor = plumb_read_tensor(b, files, sparse->values);
  plumb_literal values = tensor.literal, *dense = &tensor.literal;
  plumb_literal indices = plumb_read_tensor(b, files, sparse->indices).literal;
  *dense = (plumb_literal){values.type, (int)sparse->n_dims, sparse->dims};
  tensor.strings = NULL;
  if (!values.type) return tensor;
  size_t count = plumb_literal_count(b, &values), width = plumb_type_size(values.type);
  size_t index_count = count * (indices.rank == 1 ? 1 : sparse->n_dims);
  if (!(plumb_type_kind(indices.type) & PLUMB_SIGNED) ||
      plumb_literal_count(b, &indices) != index_count)
    plumb_refuse(b, "the indices of the sparse tensor do not match its values");
  plumb_require_memory(b, plumb_literal_count(b, dense), width);
  char *data = plumb_arena_array(b->arena, plumb_literal_count(b, dense), width);
  for (size_t i = 0; i < count; i++)
    memcpy(data + (size_t)sparse_position(b, dense, &indices, i) * width,
           (const char *)values.data + i * width, width);
  dense->data = data;
  return tensor;
}
