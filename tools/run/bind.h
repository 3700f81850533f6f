// Turns the values of --input or --expected_output into a tensor for each *slot*: an input or a
// result of the function.
//
//   2x2xf32=1 2 3 4    inline; one value fills the tensor, and none gives zeros
//   2x2xf32=@F  =+F    raw bytes, from the start or from where the last read of F ended
//   @F  +F  *F         the first, the next, or all remaining tensors of a .npy, .npz or .pb file
//   NAME=any of these  for the slot of that name; the rest fill the free slots in order
//   (ignored)          takes a slot and gives it no tensor
#ifndef PLUMB_TOOLS_RUN_BIND_H
#define PLUMB_TOOLS_RUN_BIND_H

#include <plumb/runtime.h>

#include "cli/text.h"

typedef struct tool_binding {
  plumb_tensor *tensors;  // One for each slot. It has no type if nothing was given, or (ignored).
  const char **origins;   // The flag that bound each slot, or NULL.
  size_t given;           // How many slots were bound.
} tool_binding;

tool_binding tool_bind_inputs(tool_list values, const plumb_function_info *function);
tool_binding tool_bind_expected(tool_list values, const plumb_function_info *function);

// "input_ids: batch x length x i64", written without the spaces when every dimension is a number.
const char *tool_describe_slot(const plumb_tensor_info *slot);

#endif
