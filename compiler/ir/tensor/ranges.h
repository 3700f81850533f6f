// ranges.h: bounds on the elements of an integer tensor, from the operations that made it.
#ifndef PLUMB_IR_TENSOR_RANGES_H
#define PLUMB_IR_TENSOR_RANGES_H

#include "ir/tensor/tensor.h"

// Matmuls must not be packed yet. At worst it is the range of x's type, which for u64 and floats is
// given as that of i64.
plumb_range plumb_range_of(plumb_builder *b, MlirValue x);
// The smallest and the largest of `count` integers. For none, `low` is above `high`.
plumb_range plumb_range_of_elements(plumb_type type, const void *data, int64_t count);

#endif
