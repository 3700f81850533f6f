// globals.c: the variables and buffers of models that were imported from TensorFlow for IREE. A
// store has no row, so every global that is read still has its initial value. Its address is taken
// to be that value.
#include "import/stablehlo/node.h"

static MlirValue lower_global(plumb_builder *b, const mlir_node *node) {
  const char *name = plumb_string_of(plumb_mlir_attribute(node, "global"));
  MlirOperation global = plumb_mlir_symbol(node, name);
  if (!global.ptr) plumb_refuse(b, "the global '%s' is not defined", name);
  MlirAttribute value = plumb_attribute_of(global, "initial_value");
  if (!value.ptr) value = plumb_attribute_of(global, "value");
  if (!value.ptr) plumb_unsupported(b, "the global '%s' has no initial value", name);
  node->out[0] = plumb_mlir_constant(node, value);
  return node->out[0].tensor;
}

const mlir_op plumb_hlo_global_ops[] = {
    {"global.load", lower_global},
    {"global.address", lower_global},
    {"global_load", lower_global},
    {"global_load_const", lower_global},
    {"global.load.indirect", plumb_mlir_lower_identity, 1, MLIR_COMPLEX},
    {"cast.buffer_view_to_tensor", plumb_mlir_lower_identity, 1, MLIR_ANYTHING},
    {"cast.tensor_to_buffer_view", plumb_mlir_lower_identity, 1, MLIR_ANYTHING},
    {NULL},
};
