// control.h: branches and loops whose bodies are a node's regions.
#ifndef PLUMB_IMPORT_MLIR_CONTROL_H
#define PLUMB_IMPORT_MLIR_CONTROL_H

#include "import/mlir/node.h"

// Region 0 if the boolean is true, and else region 1. If it is known now, only that one is lowered.
mlir_values plumb_mlir_if(const mlir_node *node, MlirValue condition, mlir_values if_true,
                          mlir_values if_false);
// Region `index` on `arguments[index]`, or the last region if there is no such one.
mlir_values plumb_mlir_case(const mlir_node *node, plumb_dim index, const mlir_values *arguments);

enum { MLIR_CONDITION, MLIR_BODY };  // The regions of a loop.

// Values of the source: a region's argument, and an operand of its terminator. Null if missing.
MlirValue plumb_mlir_argument(const mlir_node *node, int region, size_t index);
MlirValue plumb_mlir_yielded(const mlir_node *node, int region, size_t index);
// Whether a loop's body passes the operand on as it is. It is then not carried, and so a weight
// stays a constant.
bool plumb_mlir_is_invariant(const mlir_node *node, size_t index);

// An operand that goes up from `first` by one, and ends the loop after `trips` of them. No
// condition is then read back, and what it indexes is a view.
typedef struct mlir_counter {
  size_t operand;
  plumb_dim first, trips;  // NULL if there is no such operand.
} mlir_counter;

// Applies the body to the node's operands for as long as the condition gives true.
mlir_values plumb_mlir_while(const mlir_node *node, mlir_counter counter);

#endif
