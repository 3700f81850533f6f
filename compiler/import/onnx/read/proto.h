// proto.h: what the files that read a .onnx file share.
#ifndef PLUMB_IMPORT_ONNX_READ_PROTO_H
#define PLUMB_IMPORT_ONNX_READ_PROTO_H

#include <onnx.pb-c.h>

#include "import/onnx/graph.h"

// The parsed message, in the arena. Its weights stay in `file`: the raw_data of every tensor holds
// a plumb_bytes that points to them, and packed floats and doubles arrive in the same way.
const Onnx__ModelProto *plumb_unpack_onnx(plumb_builder *b, plumb_bytes file);
// Occurrence `index` of a string or message field that is newer than the schema, still encoded. Its
// data is NULL if there is none.
plumb_bytes plumb_newer_field(plumb_builder *b, const ProtobufCMessage *message, unsigned number,
                              size_t index);
void *plumb_unpack_part(plumb_builder *b, const ProtobufCMessageDescriptor *type, plumb_bytes part);

// The files of external weights, each mapped once.
typedef struct onnx_weight_files {
  const char *folder, *model_path;  // As in plumb_import_request.
  plumb_table by_location;
  plumb_files in_order;
} onnx_weight_files;

// Whether the tensor names no file that could hold its external data.
bool plumb_lacks_external_data(plumb_builder *b, const onnx_weight_files *files,
                               const Onnx__TensorProto *tensor);
// The tensor's external data. `needed` is its length if the tensor does not say.
plumb_bytes plumb_external_data(plumb_builder *b, onnx_weight_files *files,
                                const Onnx__TensorProto *tensor, size_t needed);

const char *const *plumb_read_strings(plumb_builder *b, size_t count,
                                      const ProtobufCBinaryData *data);
onnx_tensor plumb_read_tensor(plumb_builder *b, onnx_weight_files *files,
                              const Onnx__TensorProto *proto);
onnx_tensor plumb_read_sparse_tensor(plumb_builder *b, onnx_weight_files *files,
                                     const Onnx__SparseTensorProto *sparse);

static inline const char *plumb_or_empty(const char *string) { return string ? string : ""; }

#endif
