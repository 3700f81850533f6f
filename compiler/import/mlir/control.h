// control.h: branches and loops whose bodies are a node's two regions.
#ifndef PLUMB_IMPORT_MLIR_CONTROL_H
#define PLUMB_IMPORT_MLIR_CONTROL_H

#include "import/mlir/node.h"

// Region 0 if the boolean is true, and else region 1. If it is known now, only that one is lowered.
mlir_values plumb_mlir_if(const mlir_node *node, MlirValue condition, mlir_values if_true,
                          mlir_values if_false);
// Applies region 1 to the node's operands for as long as region 0 gives true.
mlir_values plumb_mlir_while(const mlir_node *node);

#endif
