// split_k.h: split-K across workgroups. The pass rewrites launches, and a target says which.
#ifndef PLUMB_SCHEDULE_SPLIT_K_H
#define PLUMB_SCHEDULE_SPLIT_K_H

#include "ir/ops.h"

// A matmul that could be split. Only M may be dynamic.
typedef struct plumb_deep_matmul {
  plumb_type types[2], accumulator_type;  // The first two are of A and B.
  int64_t batch, n;
  plumb_dim m;
  plumb_shape k;  // The axes of K, of which a convolution has several.
} plumb_deep_matmul;

typedef struct plumb_k_split {
  int pieces;     // 0 if the matmul stays whole.
  int axis;       // Of K. Its size is a multiple of `pieces`.
  plumb_range m;  // The matmul is split only where M is in this range, which has a modest bound.
} plumb_k_split;

typedef struct plumb_split_k_policy {
  plumb_k_split (*choose)(const void *device, const plumb_deep_matmul *matmul);
  const void *device;
} plumb_split_k_policy;

// It must run before memory is planned.
void plumb_split_k(plumb_builder *b, MlirOperation dispatches, plumb_split_k_policy policy);

#endif
