// Whole tensors: their storage, and their shapes in words.
#include "tensor/tensor.h"

#include <inttypes.h>
#include <string.h>

#include "cli/text.h"
#include "tensor/element.h"

size_t tool_element_count(const plumb_tensor *tensor) {
  return plumb_tensor_bytes(tensor) / plumb_type_size(tensor->type);
}

bool tool_are_equally_wide_integers(plumb_type a, plumb_type b) {
  return tool_is_integer(a) && tool_is_integer(b) && plumb_type_size(a) == plumb_type_size(b);
}

bool tool_are_comparable(const plumb_tensor *a, const plumb_tensor *b) {
  bool same_shape =
      a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
  return same_shape && (a->type == b->type || tool_are_equally_wide_integers(a->type, b->type));
}

void tool_add_dimension(plumb_tensor *tensor, uint64_t extent, const char *what) {
  if (tensor->rank == PLUMB_MAX_RANK)
    tool_fail("%s has more than %d dimensions", what, PLUMB_MAX_RANK);
  if (extent > PLUMB_MAX_DIMENSION) tool_fail("%s has a dimension that is out of range", what);
  tensor->shape[tensor->rank++] = (int64_t)extent;
}

static void set_size(plumb_tensor *tensor, const char *what) {
  tensor->size = plumb_tensor_bytes(tensor);
  if (tensor->size == SIZE_MAX) tool_fail("%s: %s is too large", what, tool_describe(tensor));
}

void tool_tensor_allocate(plumb_tensor *tensor, const char *what) {
  set_size(tensor, what);
  tensor->data = tool_allocate(tensor->size, 1);
}

// Kernels may rely on a truth being 0 or 1, and a file may hold any byte.
static bool holds_improper_truth(const plumb_tensor *tensor) {
  for (size_t i = 0; tensor->type == PLUMB_BOOL && i < tensor->size; i++)
    if (tool_load_bits(tensor, i) > 1) return true;
  return false;
}

void tool_tensor_adopt(plumb_tensor *tensor, tool_bytes bytes, const char *what) {
  set_size(tensor, what);
  if (bytes.length != tensor->size)
    tool_fail("%s holds %zu bytes of data, but %s needs %zu", what, bytes.length,
              tool_describe(tensor), tensor->size);
  tensor->data = (void *)bytes.data;
  bool is_aligned = (uintptr_t)bytes.data % plumb_type_size(tensor->type) == 0;
  if (bytes.data && is_aligned && !holds_improper_truth(tensor)) return;
  uint8_t *copy = tensor->data = tool_allocate(tensor->size, 1);
  for (size_t i = 0; bytes.data && i < bytes.length; i++)
    copy[i] = tensor->type == PLUMB_BOOL ? bytes.data[i] != 0 : bytes.data[i];
  tool_page_out(bytes.data, bytes.length);
}

const char *tool_describe(const plumb_tensor *tensor) {
  const char *text = "";
  for (uint32_t axis = 0; axis < tensor->rank; axis++)
    text = tool_format("%s%" PRId64 "x", text, tensor->shape[axis]);
  return tool_format("%s%s", text, plumb_type_name(tensor->type));
}

const char *tool_coordinates(const plumb_tensor *tensor, size_t index) {
  const char *text = "]";
  for (uint32_t axis = tensor->rank; axis-- > 0; index /= (size_t)tensor->shape[axis])
    text = tool_format("%s%zu%s", axis ? ", " : "", index % (size_t)tensor->shape[axis], text);
  return tool_format("[%s", text);
}

plumb_tensor tool_demote(const plumb_tensor *tensor, const char *what) {
  plumb_tensor narrow = *tensor;
  narrow.type = tensor->type == PLUMB_F64 ? PLUMB_F32 : PLUMB_I32;
  tool_tensor_allocate(&narrow, what);
  for (size_t i = 0, count = tool_element_count(tensor); i < count; i++) {
    if (narrow.type == PLUMB_F32) tool_store_float(&narrow, i, tool_load(tensor, i));
    else tool_store_bits(&narrow, i, tool_load_bits(tensor, i));
    if (narrow.type == PLUMB_I32 && tool_load_signed(&narrow, i) != tool_load_signed(tensor, i))
      tool_fail("%s holds %" PRId64 ", which does not fit the module's i32", what,
                tool_load_signed(tensor, i));
  }
  return narrow;
}
