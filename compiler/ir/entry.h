// entry.h: the function of an entry point, with its arguments and results.
#ifndef PLUMB_IR_ENTRY_H
#define PLUMB_IR_ENTRY_H

#include "ir/tensor.h"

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
// Say that an argument, or each integer result, is MLIR's iN: a width with no signedness. A demoted
// argument is signed all the same, since it is widened with its sign.
void plumb_mark_signless_input(plumb_builder *b, MlirValue argument);
void plumb_mark_signless_results(plumb_builder *b);
bool plumb_is_signless(MlirOperation input_or_function);

#endif
