// entry.h: the function of an entry point, with its arguments and results.
#ifndef PLUMB_IR_TENSOR_ENTRY_H
#define PLUMB_IR_TENSOR_ENTRY_H

#include "ir/tensor/tensor.h"

// A front end calls plumb_function_input for each argument, writes the operations, and then calls
// plumb_function_end. See plumb_build_function in ir/shape/versions.h.

// The next argument. It arrives as `passed` and is converted to `type`; the two differ when a flag
// demotes it. Each dimension is a constant or is from plumb_declare_axis. All arguments come
// before any node.
MlirValue plumb_function_input(plumb_builder *b, const char *name, plumb_type passed,
                               plumb_type type, const plumb_shape *declared);
void plumb_function_end(plumb_builder *b, size_t count, const MlirValue *results,
                        const char *const *names);
// Says that input or result `index`, which is of f32 or f64 and has a last axis of 2, is
// complex to the caller.
void plumb_mark_complex_port(plumb_builder *b, bool is_result, size_t index);
bool plumb_is_complex_port(MlirOperation function, bool is_result, size_t index);
// Say that an argument, or each integer result, is MLIR's iN: a width with no signedness. A demoted
// argument is signed all the same, since it is widened with its sign.
void plumb_mark_signless_input(plumb_builder *b, MlirValue argument);
void plumb_mark_signless_results(plumb_builder *b);
bool plumb_is_signless(MlirOperation input_or_function);

// An integer q of a quantised tensor stands for (q - zero_point) * scale.
typedef struct plumb_quantization {
  double scale, zero_point;
} plumb_quantization;
// Says how x is quantised. plumb_function_end keeps that if x is an input or a result, under any
// views, and each parameter is one known number. A null zero point stands for 0.
void plumb_note_quantization(plumb_builder *b, MlirValue x, MlirValue scale, MlirValue zero_point);
// Of the input or the result of that name, or NULL.
const plumb_quantization *plumb_quantization_of(plumb_builder *b, MlirOperation function,
                                                bool is_result, const char *name);

size_t plumb_result_count_of(MlirOperation function);
const char *plumb_label_of_result(MlirOperation function, size_t index);

#endif
