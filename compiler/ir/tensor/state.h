// state.h: the variables that a module keeps between runs.
//
// A function stays pure: it takes a variable's value as an input, and yields its next value as a
// result, and attributes say which variable each is. So the passes and the reference interpreter
// know nothing of state. Only the scheduler and the signature treat those inputs and results apart.
//
// A *cache* is a variable that functions only extend along one axis, as a KV cache is. It is stored
// with room for a capacity on that axis, and is appended to in place.
#ifndef PLUMB_IR_TENSOR_STATE_H
#define PLUMB_IR_TENSOR_STATE_H

#include "ir/ops.h"

enum { PLUMB_NO_CACHE_AXIS = -1 };
#define PLUMB_CAPACITY_NAME "state.capacity"  // Of the symbol that programs have for it.

// What one version of a function does with one variable.
typedef struct plumb_state_access {
  const char *variable;
  int cache_axis;
  MlirOperation function;
  MlirValue before, after;  // Null if it does not read the variable, or does not write it.
  size_t result;            // The position of `after` in the yield.
} plumb_state_access;
typedef PLUMB_LIST(plumb_state_access) plumb_state_accesses;

// Those that read come first.
plumb_state_accesses plumb_state_accesses_of(plumb_builder *b, MlirOperation function);
// Whether it only hands on the value that it read.
static inline bool plumb_is_passed_through(const plumb_state_access *access) {
  return access->before.ptr == access->after.ptr;
}

// The symbols that are expected to grow from one run of that version to the next. Only speed
// depends on them.
plumb_dims plumb_growing_symbols(plumb_builder *b, MlirOperation function);
bool plumb_grows_with(plumb_dim size, plumb_dims growing);

// The variable that a function's result is stored in, or NULL.
const char *plumb_variable_of_result(MlirOperation function, size_t index);
// `variables` has a name or NULL for each result.
void plumb_store_results_in(plumb_builder *b, MlirOperation function, const char *const *variables);
// Makes the variable a cache in that version.
void plumb_mark_cache(plumb_builder *b, const plumb_state_access *access, int axis);

typedef struct plumb_variable {
  size_t number;
  plumb_state_accesses accesses;  // In every version of every function.
} plumb_variable;

typedef struct plumb_variables {
  PLUMB_LIST(plumb_variable *) all;  // In the order of their first use.
  plumb_table by_name;
} plumb_variables;

// Refuses a variable whose uses disagree about its type or shape.
plumb_variables plumb_variables_of(plumb_builder *b, MlirModule module);
plumb_variable *plumb_find_variable(plumb_variables *variables, const char *name);

// What is wrong with the attributes that concern state, or NULL.
const char *plumb_verify_state(plumb_builder *b, MlirOperation function);

#endif
