// globals.h: the globals of `ml_program`, `util` and `iree_input`, and TOSA's variables.
//
// One that nothing stores to is a constant. Any other is a variable of the state: each entry point
// that touches it takes its value as an input, tracks that value through its stores, branches and
// loops, and yields the last.
#ifndef PLUMB_IMPORT_MLIR_GLOBALS_H
#define PLUMB_IMPORT_MLIR_GLOBALS_H

#include "import/mlir/scope.h"

typedef struct mlir_global mlir_global;
typedef PLUMB_LIST(mlir_global *) mlir_globals;

// Notes which globals the entry points store to.
void plumb_find_globals(mlir_lowering *l, size_t count, const MlirOperation *entries);
// A global that every function writes before it reads it carries nothing from run to run. Returns
// whether `module` shows any such, which are then no state when it is imported again.
bool plumb_exclude_scratch_globals(mlir_lowering *l, MlirModule module);

// These begin and end an entry point. The second returns the variables that it stores to, and
// appends their last values to `results`.
void plumb_read_globals(mlir_lowering *l, MlirOperation function);
typedef PLUMB_LIST(const char *) mlir_names;
mlir_names plumb_written_globals(mlir_lowering *l, MlirOperation function, mlir_tensors *results);

// A branch or a loop carries the globals that its regions store to, after its own values.
mlir_globals plumb_globals_stored_in(mlir_lowering *l, MlirOperation op);
mlir_tensors plumb_with_globals(plumb_builder *b, mlir_tensors tensors, mlir_globals globals);
// Sets them to the last of the `count` tensors.
void plumb_set_globals(mlir_globals globals, size_t count, const MlirValue *tensors);

// Refuses a store in the regions of an operation that cannot carry globals, such as a reduction.
void plumb_check_stores(const mlir_node *node);

// Lowerings. An access names its global, or its last operand is the global's address.
MlirValue plumb_mlir_lower_load(plumb_builder *b, const mlir_node *node);
MlirValue plumb_mlir_lower_store(plumb_builder *b, const mlir_node *node);
MlirValue plumb_mlir_lower_address(plumb_builder *b, const mlir_node *node);

#endif
