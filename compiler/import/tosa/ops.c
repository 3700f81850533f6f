#include "import/tosa/ops.h"

#include <inttypes.h>

#include "import/formulas/sizes.h"

MlirValue plumb_tosa_list(const mlir_node *node, size_t index, const char *name) {
  plumb_builder *b = node->b;
  if (node->in[index].ptr) return plumb_flatten(b, node->in[index]);
  (void)plumb_mlir_attribute(node, name);
  mlir_ints ints = plumb_mlir_ints(node, name);
  plumb_shape shape = {1, {plumb_dim_of(b, (int64_t)ints.count)}};
  return plumb_constant(b, PLUMB_I64, &shape, ints.count ? (const void *)ints.items : "");
}

const int64_t *plumb_tosa_ints(const mlir_node *node, size_t index, const char *name, int count,
                               int64_t min) {
  plumb_builder *b = node->b;
  MlirValue list = plumb_cast(b, plumb_tosa_list(node, index, name), PLUMB_I64);
  int length = plumb_list_length(b, list, name);
  if (length != count) plumb_refuse(b, "'%s' has %d entries, but needs %d", name, length, count);
  const plumb_number *known = plumb_known_numbers(b, list);
  if (count && !known) plumb_unsupported(b, "'%s' must be known at compile time", name);
  int64_t *values = PLUMB_NEW(b->arena, int64_t, (size_t)count);
  for (int i = 0; i < count; i++) {
    values[i] = known[i].integer;
    if (values[i] < min || values[i] > INT32_MAX)
      plumb_refuse(b, "'%s' holds %" PRId64 ", which is out of range", name, values[i]);
  }
  return values;
}

MlirValue plumb_tosa_scalar(const mlir_node *node, size_t index, const char *name) {
  plumb_builder *b = node->b;
  if (node->in[index].ptr) return plumb_reshape(b, node->in[index], &(plumb_shape){0});
  mlir_ints ints = plumb_mlir_has(node, name) ? plumb_mlir_ints(node, name)
                                              : plumb_mlir_field(node, "quantization_info", name);
  return ints.count ? plumb_integer(b, PLUMB_I32, ints.items[0]) : (MlirValue){0};
}

bool plumb_tosa_ignores_nan(const mlir_node *node, MlirValue x) {
  return plumb_mlir_choice(node, "nan_mode", "PROPAGATE IGNORE") &&
         plumb_is_float(plumb_type_of(node->b, x));
}

plumb_window plumb_tosa_window(const mlir_node *node, size_t index, int rank) {
  const int64_t *strides = plumb_tosa_ints(node, index, "stride", rank, 1);
  const int64_t *pads = plumb_tosa_ints(node, index + 1, "pad", 2 * rank, 0);
  const int64_t *dilations = plumb_mlir_exact_ints(node, "dilation", rank, 1, 1);
  plumb_window window = {rank};
  for (size_t i = 0; i < (size_t)rank; i++) {
    window.strides[i] = strides[i];
    window.dilations[i] = dilations[i];
    window.low[i] = plumb_dim_of(node->b, pads[2 * i]);
    window.high[i] = plumb_dim_of(node->b, pads[2 * i + 1]);
  }
  return window;
}
