#include "passes/quant/blocks.h"

#include <string.h>

int64_t plumb_common_block_length(int64_t x, int64_t y) {
  return y ? plumb_common_block_length(y, x % y) : x;
}

// The length is the greatest common divisor of the positions at which the parameter changes.
int64_t plumb_block_length(const char *parameter, const plumb_shape *shape, int axis) {
  int64_t outer = 1, size = plumb_dim_value(shape->dims[axis]), length = 0;
  size_t slice = sizeof(float);
  for (int i = 0; i < axis; i++) outer *= plumb_dim_value(shape->dims[i]);
  for (int i = axis + 1; i < shape->rank; i++) slice *= (size_t)plumb_dim_value(shape->dims[i]);
  for (; outer > 0 && length != 1; outer--, parameter += (size_t)size * slice) {
    for (int64_t start = 0; start < size;) {
      // A block is constant if it equals itself when shifted by one position.
      int64_t end = length && start + length < size ? start + length : size;
      const char *first = parameter + (size_t)start * slice;
      if (memcmp(first, first + slice, (size_t)(end - start - 1) * slice) == 0) {
        start = end;
        continue;
      }
      int64_t change = 1;
      while (memcmp(first, first + (size_t)change * slice, slice) == 0) change++;
      length = plumb_common_block_length(length, change);
    }
  }
  return length;
}
