// scope.h: the values that a block's operations can read, and the lowering of those operations.
#ifndef PLUMB_IMPORT_MLIR_SCOPE_H
#define PLUMB_IMPORT_MLIR_SCOPE_H

#include "import/mlir/lower.h"

// What holds for the whole model.
typedef struct mlir_lowering {
  plumb_builder *b;
  const plumb_parsed_text *text;
  const mlir_dialect *dialect;
  const plumb_compile_options *options;
  plumb_table symbols;
  plumb_table rows;     // Of every operation that an entry point can reach.
  plumb_table globals;  // By name. See globals.h.
  bool has_stores;
  plumb_table names;  // The names that nodes have taken in this entry point.
} mlir_lowering;

struct mlir_scope {
  mlir_lowering *lowering;
  plumb_table values;
  mlir_scope *outer;   // The enclosing block's, if any.
  const char *prefix;  // The calls that led here, as "outer/inner/".
  int depth;
};

// The rows that every dialect has. Each table ends in an empty row.
extern const mlir_op plumb_builtin_ops[], plumb_arith_ops[];

bool plumb_is_terminator(MlirOperation op);
// Sets the builder's location to the operation, and returns the name that the source gives it.
const char *plumb_locate_op(const mlir_lowering *l, MlirOperation op);
MlirBlock plumb_first_block(plumb_builder *b, MlirOperation op, int region);
// These return the operands of the terminator: of one block, of the body that begins with it, and
// of that body in a scope of its own.
mlir_values plumb_lower_operations(mlir_scope *scope, MlirBlock block, mlir_values arguments);
mlir_values plumb_lower_blocks(mlir_scope *scope, MlirBlock first, mlir_values arguments);
mlir_values plumb_lower_block(mlir_scope scope, MlirBlock block, mlir_values arguments);

#endif
