// control.h: functions, branches, loops, and sizes that come from data.
// Regions are begin/end pairs, and may use any value defined before them.
#ifndef PLUMB_IR_CONTROL_H
#define PLUMB_IR_CONTROL_H

#include "ir/tensor.h"

// An empty module, which belongs to the builder's arena.
MlirModule plumb_create_module(plumb_builder *b);
MlirModule plumb_copy_module(plumb_builder *b, MlirModule module);  // It shares the weights.
// Appends a function to the module. `lower` writes it: plumb_function_input for each argument, the
// operations, then plumb_function_end. It is called again, on a fresh function and fresh symbols,
// each time that it has added assumptions (see checks.h), so it must keep no values or dimensions.
void plumb_build_function(plumb_builder *b, MlirModule module, const char *name,
                          void (*lower)(plumb_builder *b, void *user), void *user);
// The input dimension of this name, which is the same one each time within a function. It is a
// symbol, or a constant if an assumption fixes it.
plumb_dim plumb_input_symbol(plumb_builder *b, const char *name);
// The next argument. It arrives as `passed` and is converted to `type`; the two differ when a flag
// demotes it. Each dimension is a constant or an input symbol. All arguments come before any node.
MlirValue plumb_function_input(plumb_builder *b, const char *name, plumb_type passed,
                               plumb_type type, const plumb_shape *shape);
void plumb_function_end(plumb_builder *b, size_t count, const MlirValue *results,
                        const char *const *names);
// Says that input or result `index`, which is of f32 or f64 and has a last axis of 2, is
// complex to the caller.
void plumb_mark_complex_port(plumb_builder *b, bool is_result, size_t index);
bool plumb_is_complex_port(plumb_builder *b, MlirOperation function, bool is_result, size_t index);

// The value of x, an integer or boolean tensor with one element, as a dimension. Unless it is known
// now, it is read back at run time into a new symbol, and checked against `range`.
plumb_dim plumb_bind(plumb_builder *b, MlirValue x, const char *name, plumb_range range);

typedef struct plumb_region {
  MlirOperation op;
  MlirOperation before;  // The insertion point to return to.
  plumb_dim counter;     // Of a loop: 0, 1, 2, ...
  size_t count;          // Of carried values, or of a branch's results.
  MlirValue *values;     // The carried values in this iteration; after the end, the results.
} plumb_region;

// if (condition != 0) ... else ... Results must agree in type and rank. Dimensions may differ, and
// may use symbols that were bound in the branch.
plumb_region plumb_if_begin(plumb_builder *b, plumb_dim condition);
void plumb_if_else(plumb_builder *b, plumb_region *branch, size_t count, const MlirValue *results);
void plumb_if_end(plumb_builder *b, plumb_region *branch, const MlirValue *results);

// Runs at most `trips` times. If `conditional`, carried value 0 is a boolean of rank 0, and the
// loop also ends before an iteration in which it is false. Carried values keep their ranks.
plumb_region plumb_loop_begin(plumb_builder *b, plumb_dim trips, bool conditional, size_t count,
                              const MlirValue *initial);
// `values` holds the next carried values and then `stacked` more, whose shapes are the same in each
// iteration. The results are the final carried values, and those others stacked as [trips, ...];
// entries of iterations that did not run are undefined.
void plumb_loop_end(plumb_builder *b, plumb_region *loop, size_t stacked, const MlirValue *values);

#endif
