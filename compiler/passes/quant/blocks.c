#include "passes/quant/blocks.h"

#include <string.h>

#include "ir/encoding/encoding.h"
#include "ir/ops.h"
#include "ir/tensor/number.h"
#include "ir/tensor/views.h"

// Whether the parameter is constant within `count` blocks, which begin at position `first` of K.
static bool repeats_in(plumb_builder *b, MlirValue x, int first_k, int64_t first, int64_t count,
                       int64_t length) {
  if (count == 0 || length <= 1) return true;
  plumb_view blocks = plumb_whole_view(b, x);
  blocks.shape.rank = first_k;
  blocks.offset = plumb_dim_of(b, first);
  plumb_add_view_axis(b, &blocks, plumb_dim_of(b, count), plumb_dim_of(b, length));
  plumb_add_view_axis(b, &blocks, plumb_dim_of(b, length), plumb_dim_of(b, 1));
  for (; plumb_maker_of(b, x) == PLUMB_OP_VIEW; x = plumb_operand(plumb_producer(x), 0)) {
    plumb_view beneath = plumb_get_view(b, plumb_producer(x));
    if (!plumb_view_compose(&blocks, &beneath, &blocks)) return false;
    if (plumb_dim_is(blocks.strides[first_k + 1], 0)) return true;
  }
  return false;
}

bool plumb_repeats_in_blocks(plumb_builder *b, MlirValue parameter, int first_k, int64_t length) {
  const plumb_shape *shape = plumb_shape_of(b, parameter);
  int64_t k = plumb_dim_value(
      plumb_shape_product(&b->symbols, shape, plumb_axis_range(first_k, shape->rank)));
  return repeats_in(b, parameter, first_k, 0, k / length, length) &&
         repeats_in(b, parameter, first_k, k - k % length, 1, k % length);
}

int64_t plumb_proven_block_length(plumb_builder *b, MlirValue parameter, int first_k) {
  for (int64_t length = PLUMB_LONGEST_BLOCK; length >= PLUMB_SHORTEST_BLOCK; length /= 2)
    if (plumb_repeats_in_blocks(b, parameter, first_k, length)) return length;
  return 0;
}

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

static bool holds(plumb_type type, const char *parameter, int64_t count) {
  for (int64_t i = 0; i < count; i++) {
    plumb_number x = plumb_number_load(PLUMB_F32, parameter, i);
    if (plumb_number_round(type, x).real != x.real) return false;
  }
  return true;
}

plumb_type plumb_narrowest_exact_type(const char *parameter, int64_t count) {
  if (holds(PLUMB_BF16, parameter, count)) return PLUMB_BF16;
  return holds(PLUMB_F16, parameter, count) ? PLUMB_F16 : PLUMB_F32;
}
