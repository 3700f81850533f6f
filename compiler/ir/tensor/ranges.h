// ranges.h: integer range analysis, which bounds the elements of a tensor by the operations that
// made it.
#ifndef PLUMB_IR_TENSOR_RANGES_H
#define PLUMB_IR_TENSOR_RANGES_H

#include "ir/tensor/tensor.h"

// At worst it is the range of x's type, which for u64 and floats is given as that of i64. A float
// has a narrower range only if all its elements are sure to be whole.
plumb_range plumb_range_of(plumb_builder *b, MlirValue x);
// The range of `count` elements, with the same meaning. For none, `low` is above `high`.
plumb_range plumb_range_of_elements(plumb_type type, const void *data, int64_t count);

static inline bool plumb_range_is_within(plumb_range range, int64_t low, int64_t high) {
  return range.low >= low && range.high <= high;
}
// Whether every element of x is sure to be a value of an integer type of at most 32 bits.
bool plumb_fits_in(plumb_builder *b, MlirValue x, plumb_type type);

#endif
