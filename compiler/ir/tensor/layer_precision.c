#include "ir/tensor/layer_precision.h"

#include <string.h>

const char *const plumb_layer_precision_names[PLUMB_LAYER_PRECISION_COUNT] = {
    [PLUMB_LAYER_F32] = "f32",     [PLUMB_LAYER_FINE_INT16] = "int16-fine",
    [PLUMB_LAYER_INT16] = "int16", [PLUMB_LAYER_F16] = "f16",
    [PLUMB_LAYER_BF16] = "bf16",   [PLUMB_LAYER_INT8] = "int8"};

plumb_layer_precision plumb_layer_precision_named(const char *name, size_t length) {
  plumb_layer_precision found = PLUMB_LAYER_F32;
  for (; found < PLUMB_LAYER_PRECISION_COUNT; found++) {
    const char *known = plumb_layer_precision_names[found];
    if (strlen(known) == length && memcmp(known, name, length) == 0) break;
  }
  return found;
}

plumb_layer_precision plumb_layer_precision_of(MlirOperation op) {
  if (!plumb_has_precision(op)) return PLUMB_LAYER_F32;
  const char *name = plumb_get_precision(op);
  return plumb_layer_precision_named(name, strlen(name));
}

void plumb_set_layer_precision(MlirOperation op, plumb_layer_precision precision) {
  if (precision) plumb_set_precision(op, plumb_layer_precision_names[precision]);
  else (void)mlirOperationRemoveAttributeByName(op, plumb_ref("precision"));
}

void plumb_inherit_precision(plumb_builder *b, MlirValue x, MlirOperation layer) {
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV)
    plumb_set_layer_precision(plumb_producer(x), plumb_layer_precision_of(layer));
}

plumb_type plumb_float_type_of(plumb_layer_precision precision) {
  if (precision == PLUMB_LAYER_F16) return PLUMB_F16;
  return precision == PLUMB_LAYER_BF16 ? PLUMB_BF16 : PLUMB_F32;
}

plumb_layer_precision plumb_precision_of_float(plumb_type type) {
  if (type == PLUMB_F16) return PLUMB_LAYER_F16;
  return type == PLUMB_BF16 ? PLUMB_LAYER_BF16 : PLUMB_LAYER_F32;
}
