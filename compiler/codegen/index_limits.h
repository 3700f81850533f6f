// index_limits.h: keeps every index within 32 bits, for the kernels whose indices are i32: those of
// GPUs and of 32-bit processors. A static size that is too large is refused now, and a dynamic one
// is checked before its launch.
#ifndef PLUMB_CODEGEN_INDEX_LIMITS_H
#define PLUMB_CODEGEN_INDEX_LIMITS_H

#include "codegen/variant.h"

// This leaves room for a loop's index to step past its end without overflow.
enum { PLUMB_MAX_NARROW_INDEX = INT32_MAX - (1 << 24) };

// Set the first four fields, and make `sizes` an empty table.
typedef struct plumb_index_limits {
  const char *subject, *unit;  // For a message: "a GPU kernel" takes at most so many "elements".
  const char *remedy;
  int64_t (*units_of)(plumb_type element);  // How many of them one element of a buffer is.
  plumb_table sizes;                        // What each kernel assumes, by its label.
} plumb_index_limits;

// Records that the code of `kernel` takes one of the kernel's sizes as an index.
void plumb_assume_index(plumb_index_limits *limits, MlirOperation kernel, plumb_dim size);

// Gives the `checks` of plumb_kernel_call: for those sizes, and for every buffer and iota.
plumb_table *plumb_check_indices(plumb_builder *b, plumb_index_limits *limits,
                                 MlirModule dispatches);

#endif
