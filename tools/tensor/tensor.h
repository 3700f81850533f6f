// Whole tensors in the tools' memory. `what` names a tensor's origin in the sentence of a failure.
#ifndef PLUMB_TOOLS_TENSOR_TENSOR_H
#define PLUMB_TOOLS_TENSOR_TENSOR_H

#include <plumb/runtime.h>

#include "cli/input.h"

size_t tool_element_count(const plumb_tensor *tensor);

// Whether both are integers of one width.
bool tool_are_equally_wide_integers(plumb_type a, plumb_type b);
// Whether the shapes are the same, and the types but for signedness.
bool tool_are_comparable(const plumb_tensor *a, const plumb_tensor *b);

// Adds an innermost dimension.
void tool_add_dimension(plumb_tensor *tensor, uint64_t extent, const char *what);

// Given a type and a shape, these set the size and the data: to zeros, or to exactly `bytes`, which
// are borrowed if they are aligned for the type.
void tool_tensor_allocate(plumb_tensor *tensor, const char *what);
void tool_tensor_adopt(plumb_tensor *tensor, tool_bytes bytes, const char *what);

// "2x3xf32", and the coordinates of a row-major index: "[1, 2]".
const char *tool_describe(const plumb_tensor *tensor);
const char *tool_coordinates(const plumb_tensor *tensor, size_t index);

// An i64 tensor as i32, or an f64 tensor as f32. Fails if an integer does not fit.
plumb_tensor tool_demote(const plumb_tensor *tensor, const char *what);

#endif
