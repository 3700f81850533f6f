// builtin.c: the operations of MLIR's own dialects that models of any dialect hold.
#include "import/mlir/scope.h"

static MlirValue lower_call(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, plumb_mlir_call(node, "callee", plumb_mlir_operands(node, 0)));
}

MlirValue plumb_mlir_lower_constant(plumb_builder *b, const mlir_node *node) {
  (void)b;
  node->out[0] = plumb_mlir_constant(node, plumb_mlir_attribute(node, "value"));
  return node->out[0].tensor;
}

// The check of each result against its declared type is all that a cast does.
MlirValue plumb_mlir_lower_identity(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return plumb_mlir_give(node, plumb_mlir_operands(node, 0));
}

MlirValue plumb_mlir_lower_nothing(plumb_builder *b, const mlir_node *node) {
  (void)b;
  (void)node;
  return (MlirValue){0};
}

const mlir_op plumb_builtin_ops[] = {
    {"func.call", lower_call, 0, MLIR_ANYTHING},
    {"std.call", lower_call, 0, MLIR_ANYTHING},
    {"arith.constant", plumb_mlir_lower_constant},
    {"flow.tensor.constant", plumb_mlir_lower_constant},
    {"util.unfoldable_constant", plumb_mlir_lower_constant},
    {"util.optimization_barrier", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"util.do_not_optimize", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {"tensor.cast", plumb_mlir_lower_identity, 1, MLIR_COMPLEX},
    {"builtin.unrealized_conversion_cast", plumb_mlir_lower_identity, 0, MLIR_ANYTHING},
    {NULL},
};
