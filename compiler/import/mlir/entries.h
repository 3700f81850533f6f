// entries.h: a public function as an entry point: the names and shapes of what it takes and gives.
#ifndef PLUMB_IMPORT_MLIR_ENTRIES_H
#define PLUMB_IMPORT_MLIR_ENTRIES_H

#include "import/mlir/scope.h"

typedef struct mlir_entry {
  mlir_lowering *lowering;
  MlirOperation function;
  PLUMB_LIST(plumb_port *) inputs;  // One for each tensor, so a tuple has several.
} mlir_entry;

mlir_entry plumb_read_entry(mlir_lowering *l, MlirOperation function);
// Writes the function, as plumb_build_function asks. `user` is an mlir_entry.
void plumb_lower_entry(plumb_builder *b, void *user);

#endif
