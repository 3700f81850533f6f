// NumPy's .npy: a magic string, a version, a Python dictionary that describes the array, the data.
#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "cli/output.h"
#include "cli/text.h"
#include "tensor/element.h"
#include "tensor/formats.h"
#include "tensor/tensor.h"

static const char magic[] = "\x93NUMPY";
enum { MAGIC_LENGTH = sizeof magic - 1, DATA_ALIGNMENT = 64 };

bool tool_is_npy(tool_bytes bytes) {
  return bytes.length >= MAGIC_LENGTH && memcmp(bytes.data, magic, MAGIC_LENGTH) == 0;
}

static const char *take_header(tool_bytes *bytes, const char *what) {
  if (!tool_is_npy(*bytes)) tool_fail("%s holds bytes that are not a NumPy array", what);
  tool_take(bytes, MAGIC_LENGTH, what);
  uint8_t major = tool_take(bytes, 2, what).data[0];
  if (major < 1 || major > 3) tool_fail("%s has the unknown .npy version %d", what, major);
  tool_bytes header = tool_take(bytes, tool_take_integer(bytes, major == 1 ? 2 : 4, what), what);
  return tool_copy_text(header.data, header.length);
}

static const char *entry(const char *header, const char *key, const char *what) {
  const char *at = strstr(header, key);
  if (!at) tool_fail("%s has no '%s' in its header", what, key);
  at += strlen(key);
  return at + strspn(at, "'\": ");
}

static plumb_type parse_type(const char *text, const char *what) {
  char *code = tool_copy_text(text, strcspn(text, "'\""));
  const char *kind = code + strspn(code, "<>|=");
  int64_t size;
  plumb_type type = PLUMB_NO_TYPE;
  if (strcmp(kind, "V2") == 0) type = PLUMB_BF16;
  else if (*kind && tool_parse_count(kind + 1, &size) && size <= INT32_MAX)
    type = tool_type_of_kind(*kind, (size_t)size);
  if (!type) tool_fail("%s has the NumPy type '%s', which Plumb does not support", what, code);
  return type;
}

static void parse_shape(const char *text, plumb_tensor *tensor, const char *what) {
  if (*text++ != '(') tool_fail("%s has a damaged shape in its header", what);
  // Python 2 wrote long integers with an L.
  while (isdigit((unsigned char)*(text += strspn(text, ", L")))) {
    char *end;
    tool_add_dimension(tensor, strtoull(text, &end, 10), what);
    text = end;
  }
  if (*text != ')') tool_fail("%s has a damaged shape in its header", what);
}

// Where the element with this row-major index lies when the first axis varies fastest.
static size_t column_major_index(const plumb_tensor *tensor, size_t index) {
  size_t place = 0;
  for (uint32_t axis = tensor->rank; axis-- > 0; index /= (size_t)tensor->shape[axis])
    place = place * (size_t)tensor->shape[axis] + index % (size_t)tensor->shape[axis];
  return place;
}

static plumb_tensor rearranged(plumb_tensor stored, bool is_big_endian, bool is_column_major,
                               const char *what) {
  plumb_tensor tensor = stored;
  tool_tensor_allocate(&tensor, what);
  plumb_tensor from = tool_parts_of(&stored), to = tool_parts_of(&tensor);
  size_t unused_bits = 64 - 8 * plumb_type_size(to.type), parts = tool_parts_in(tensor.type);
  for (size_t i = 0, count = tool_element_count(&to); i < count; i++) {
    size_t at = is_column_major ? column_major_index(&stored, i / parts) * parts + i % parts : i;
    uint64_t bits = tool_load_bits(&from, at);
    tool_store_bits(&to, i, is_big_endian ? __builtin_bswap64(bits) >> unused_bits : bits);
  }
  tool_page_out(stored.data, stored.size);
  return tensor;
}

plumb_tensor tool_read_npy(tool_bytes *bytes, const char *what) {
  const char *header = take_header(bytes, what), *type = entry(header, "descr", what);
  plumb_tensor tensor = {.type = parse_type(type, what)};
  parse_shape(entry(header, "shape", what), &tensor, what);
  size_t size = plumb_tensor_bytes(&tensor);
  // Taking less than is needed lets tool_tensor_adopt show both lengths.
  tool_tensor_adopt(&tensor, tool_take(bytes, size < bytes->length ? size : bytes->length, what),
                    what);
  bool is_big_endian = *type == '>';
  bool is_column_major = tool_after(entry(header, "fortran_order", what), "True");
  if (!is_big_endian && !is_column_major) return tensor;
  return rearranged(tensor, is_big_endian, is_column_major, what);
}

void tool_write_npy(FILE *stream, const plumb_tensor *tensor) {
  const char *shape = "";
  for (uint32_t axis = 0; axis < tensor->rank; axis++)
    shape = tool_format("%s%" PRId64 ", ", shape, tensor->shape[axis]);
  size_t size = plumb_type_size(tensor->type);
  int kind = tensor->type == PLUMB_BF16 ? 'V' : tool_facts_of(tensor->type).kind;
  const char *header = tool_format("{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%s), }",
                                   size == 1 ? '|' : '<', kind, size, shape);
  int preamble = MAGIC_LENGTH + 4, end = preamble + (int)strlen(header) + 1;
  int length = (end + DATA_ALIGNMENT - 1) / DATA_ALIGNMENT * DATA_ALIGNMENT - preamble;
  fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, length % 256, length / 256, length - 1, header);
  tool_write(stream, tensor->data, plumb_tensor_bytes(tensor));
}
