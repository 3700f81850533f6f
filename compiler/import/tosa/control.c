// control.c: branches, loops and variables.
#include "import/mlir/control.h"

#include "import/mlir/globals.h"
#include "import/tosa/ops.h"
#include "ir/ops.h"

// A region may ignore the operands, and read them from outside.
static mlir_values arguments_for(const mlir_node *node, int region) {
  bool takes_any = mlirBlockGetNumArguments(plumb_mlir_block(node, region));
  return plumb_mlir_operands(node, takes_any ? 1 : node->input_count);
}

static MlirValue lower_if(plumb_builder *b, const mlir_node *node) {
  (void)b;
  mlir_values if_true = arguments_for(node, 0), if_false = arguments_for(node, 1);
  return plumb_mlir_give(node, plumb_mlir_if(node, node->in[0], if_true, if_false));
}

static MlirValue lower_while(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, plumb_mlir_while(node, (mlir_counter){0}));
}

const mlir_op plumb_tosa_control[] = {
    {"tosa.cond_if", lower_if, 1, MLIR_MORE},
    {"tosa.variable", plumb_mlir_lower_nothing},  // Older files declare them inside functions.
    {"util.global.load", plumb_mlir_lower_load},
    {"tosa.variable.read", plumb_mlir_lower_load},
    {"tosa.variable.write", plumb_mlir_lower_store, 1},
    {"tosa.variable_read", plumb_mlir_lower_load},
    {"tosa.variable_write", plumb_mlir_lower_store, 1},
    {"tosa.while_loop", lower_while, 0, MLIR_MORE},
    {NULL},
};
