#include "import/onnx/ml/lists.h"

#include <inttypes.h>
#include <string.h>

#include "ir/limits.h"
#include "support/text.h"

static ml_list list_in(const onnx_node *node, const onnx_attribute *a) {
  if (a->kind == ONNX_INTS || a->kind == ONNX_INT)
    return (ml_list){a->name, PLUMB_I64, a->count, a->ints};
  if (a->kind == ONNX_FLOATS || a->kind == ONNX_FLOAT)
    return (ml_list){a->name, PLUMB_F32, a->count, a->floats};
  const plumb_literal *literal = &a->tensor.literal;
  if (a->kind != ONNX_TENSOR || !literal->type || !literal->data)
    plumb_unsupported(node->b, "attribute '%s' must hold numbers", a->name);
  ml_list list = {a->name, literal->type, plumb_literal_count(node->b, literal), literal->data};
  if (!literal->splat) return list;
  size_t size = plumb_type_size(list.type);
  plumb_require_memory(node->b, list.count, size);
  char *repeated = plumb_arena_array(node->b->arena, list.count, size);
  for (size_t i = 0; i < list.count; i++) memcpy(repeated + i * size, literal->data, size);
  list.data = repeated;
  return list;
}

ml_list plumb_ml_list(const onnx_node *node, const char *names) {
  ml_list found = {plumb_arena_copy(node->b->arena, names, strcspn(names, " ")), .data = ""};
  for (size_t i = 0; i < node->attributes.count; i++) {
    const onnx_attribute *a = &node->attributes.items[i];
    if (plumb_word_position(names, a->name) < 0) continue;
    ml_list list = list_in(node, a);
    if (list.count && found.count)
      plumb_refuse(node->b, "it cannot have both attributes '%s' and '%s'", found.name, list.name);
    if (list.count) found = list;
  }
  return found;
}

ml_list plumb_ml_list_of(const onnx_node *node, const char *names, size_t count) {
  ml_list list = plumb_ml_list(node, names);
  if (list.count != count)
    plumb_refuse(node->b, "attribute '%s' has %zu values, but needs %zu", list.name, list.count,
                 count);
  return list;
}

ml_list plumb_ml_optional_list_of(const onnx_node *node, const char *names, size_t count) {
  return plumb_ml_list_of(node, names, plumb_ml_list(node, names).count ? count : 0);
}

double plumb_ml_real(const ml_list *list, size_t index) {
  plumb_number number = plumb_number_load(list->type, list->data, (int64_t)index);
  return plumb_is_float(list->type) ? number.real : (double)number.integer;
}

int64_t plumb_ml_integer(const onnx_node *node, const ml_list *list, size_t index) {
  if (plumb_is_float(list->type))
    plumb_refuse(node->b, "attribute '%s' must hold integers", list->name);
  return plumb_number_load(list->type, list->data, (int64_t)index).integer;
}

size_t plumb_ml_index(const onnx_node *node, const ml_list *list, size_t index, size_t limit) {
  int64_t value = plumb_ml_integer(node, list, index);
  if (value < 0 || (uint64_t)value >= limit)
    plumb_refuse(node->b, "attribute '%s' holds %" PRId64 ", outside 0 to %" PRId64, list->name,
                 value, (int64_t)limit - 1);
  return (size_t)value;
}

MlirValue plumb_ml_tensor(plumb_builder *b, ml_list list, plumb_type type) {
  plumb_shape shape = plumb_static_shape(b, 1, &(int64_t){(int64_t)list.count});
  return plumb_cast(b, plumb_constant(b, list.count ? list.type : type, &shape, list.data), type);
}

MlirValue plumb_ml_table(plumb_builder *b, plumb_type type, size_t count,
                         const plumb_number *numbers) {
  void *data = plumb_arena_array(b->arena, count + 1, plumb_type_size(type));
  for (size_t i = 0; i < count; i++) plumb_number_store(type, data, (int64_t)i, numbers[i]);
  return plumb_ml_tensor(b, (ml_list){.type = type, .count = count, .data = data}, type);
}

plumb_number *plumb_ml_numbers(plumb_builder *b, size_t rows, size_t columns) {
  plumb_require_memory(b, rows, columns * sizeof(plumb_number));
  return PLUMB_NEW(b->arena, plumb_number, rows * columns);
}
