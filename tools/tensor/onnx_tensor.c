// ONNX's TensorProto, as its test data sets store it. The few fields are read from the wire format
// here, so that a tool that only runs modules needs no protobuf library.
#include <string.h>

#include "cli/output.h"
#include "cli/text.h"
#include "tensor/element.h"
#include "tensor/formats.h"
#include "tensor/tensor.h"

enum { VARINT = 0, FIXED64 = 1, DELIMITED = 2, FIXED32 = 5 };
enum {
  DIMS = 1,
  DATA_TYPE = 2,
  FLOAT_DATA = 4,
  INT32_DATA = 5,
  INT64_DATA = 7,
  NAME = 8,
  RAW_DATA = 9,
  DOUBLE_DATA = 10,
  UINT64_DATA = 11,
  EXTERNAL_DATA = 13,
};

// A field's bytes are the same whether it is one value or a packed run of them.
typedef struct field {
  uint64_t number;
  tool_bytes bytes;
} field;

static uint64_t take_varint(tool_bytes *bytes, const char *what) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    uint64_t byte = tool_take_integer(bytes, 1, what);
    value |= (byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  tool_fail("%s is not an ONNX tensor", what);
}

static field take_field(tool_bytes *message, const char *what) {
  uint64_t tag = take_varint(message, what), length;
  tool_bytes ahead = *message;
  switch (tag & 7) {
    case VARINT:
      take_varint(&ahead, what);
      length = message->length - ahead.length;
      break;
    case DELIMITED: length = take_varint(message, what); break;
    case FIXED64: length = 8; break;
    case FIXED32: length = 4; break;
    default: tool_fail("%s is not an ONNX tensor", what);
  }
  return (field){tag >> 3, tool_take(message, length, what)};
}

static uint64_t typed_field_of(plumb_type type) {
  switch (type) {
    case PLUMB_F32: return FLOAT_DATA;
    case PLUMB_F64: return DOUBLE_DATA;
    case PLUMB_I64: return INT64_DATA;
    case PLUMB_U32:
    case PLUMB_U64: return UINT64_DATA;
    default: return INT32_DATA;
  }
}

static uint64_t take_value(field *values, plumb_type type, const char *what) {
  if (type == PLUMB_F32 || type == PLUMB_F64)
    return tool_take_integer(&values->bytes, plumb_type_size(type), what);
  uint64_t value = take_varint(&values->bytes, what);
  if (type == PLUMB_BOOL) return value != 0;
  // The field is wider than most types. An f16's bits may be written with either signedness.
  uint64_t held = value;
  plumb_tensor element = {.type = type, .data = &held};
  bool is_signed = tool_facts_of(type).kind == 'i', is_unsigned = tool_facts_of(type).kind == 'u';
  if ((is_signed || tool_load_bits(&element, 0) != value) &&
      (is_unsigned || tool_load_signed(&element, 0) != (int64_t)value))
    tool_fail("%s holds %jd, which does not fit its type, %s", what, (intmax_t)value,
              plumb_type_name(type));
  return value;
}

static tool_bytes gather_typed_values(tool_bytes message, plumb_type type, const char *what) {
  plumb_tensor values = {.type = type};
  size_t count = 0, size = plumb_type_size(type);
  while (message.length)
    for (field f = take_field(&message, what);
         f.number == typed_field_of(type) && f.bytes.length;) {
      values.data = tool_grow(values.data, count, size);
      tool_store_bits(&values, count++, take_value(&f, type, what));
    }
  return (tool_bytes){values.data, count * size};
}

tool_named_tensor tool_read_onnx_tensor(tool_bytes bytes, const char *what) {
  tool_named_tensor read = {0};
  tool_bytes data = {0};
  uint64_t code = 0;
  for (tool_bytes message = bytes; message.length;) {
    field f = take_field(&message, what);
    while (f.number == DIMS && f.bytes.length)
      tool_add_dimension(&read.tensor, take_varint(&f.bytes, what), what);
    if (f.number == DATA_TYPE) code = take_varint(&f.bytes, what);
    if (f.number == NAME && f.bytes.length)
      read.name = tool_copy_text(f.bytes.data, f.bytes.length);
    if (f.number == RAW_DATA) data = f.bytes;
    if (f.number == EXTERNAL_DATA) tool_fail("%s keeps its data in another file", what);
  }
  if (!code) tool_fail("%s is not an ONNX tensor", what);
  read.tensor.type = tool_type_of_onnx(code);
  if (!read.tensor.type)
    tool_fail("%s has ONNX's data type %ju, which Plumb does not support", what, (uintmax_t)code);
  if (!data.data) data = gather_typed_values(bytes, plumb_part_type(read.tensor.type), what);
  tool_tensor_adopt(&read.tensor, data, what);
  return read;
}

static void write_head(FILE *stream, int number, int wire_type, uint64_t value) {
  fputc(number << 3 | wire_type, stream);
  for (; value >= 0x80; value >>= 7) fputc((int)(value & 0x7F) | 0x80, stream);
  fputc((int)value, stream);
}

static void write_delimited(FILE *stream, int number, const void *data, size_t length) {
  write_head(stream, number, DELIMITED, length);
  tool_write(stream, data, length);
}

void tool_write_onnx_tensor(FILE *stream, const char *name, const plumb_tensor *tensor) {
  for (uint32_t axis = 0; axis < tensor->rank; axis++)
    write_head(stream, DIMS, VARINT, (uint64_t)tensor->shape[axis]);
  write_head(stream, DATA_TYPE, VARINT, (uint64_t)tool_facts_of(tensor->type).onnx_code);
  write_delimited(stream, NAME, name, strlen(name));
  write_delimited(stream, RAW_DATA, tensor->data, plumb_tensor_bytes(tensor));
}
