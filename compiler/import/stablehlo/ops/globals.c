// globals.c: the variables and buffers of models that were imported from TensorFlow for IREE.
#include "import/mlir/globals.h"

#include "import/stablehlo/node.h"

const mlir_op plumb_hlo_global_ops[] = {
    {"global.address", plumb_mlir_lower_address},
    {"global.load", plumb_mlir_lower_load},
    {"global.load.indirect", plumb_mlir_lower_load, 1, MLIR_COMPLEX | MLIR_TUPLES},
    {"global.store", plumb_mlir_lower_store, 1},
    {"global.store.indirect", plumb_mlir_lower_store, 2, MLIR_TUPLES},
    {"global_load", plumb_mlir_lower_load},
    {"global_load_const", plumb_mlir_lower_load},
    {"global_store", plumb_mlir_lower_store, 1},
    {"cast.buffer_view_to_tensor", plumb_mlir_lower_identity, 1, MLIR_ANYTHING},
    {"cast.tensor_to_buffer_view", plumb_mlir_lower_identity, 1, MLIR_ANYTHING},
    {NULL},
};
