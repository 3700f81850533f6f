// pairs.h: the steps of Winograd's fast inner product (ir/encoding/balanced_blocks.h) that are the
// same in f32 and in int16.
#ifndef PLUMB_CODEGEN_CPU_PAIRS_H
#define PLUMB_CODEGEN_CPU_PAIRS_H

#include "codegen/cpu/matmul/tiling.h"
#include "ir/encoding/balanced_blocks.h"

// Three steps of K, for a tile of `mr` rows by `vectors` vectors.
typedef struct plumb_period {
  const plumb_microkernel *microkernel;
  int mr, vectors;
  MlirValue b[PLUMB_PAIR_PERIOD][PLUMB_MAX_NR_VECTORS];
  // Loads and broadcasts one step of one row of A. There are no registers to load them all first.
  MlirValue (*load_a)(const void *user, int row, int step);
  const void *user;
} plumb_period;

// acc += (A[0] + B[1]) * (A[1] + B[0]) + A[2] * B[2], for accumulators that lie row by row.
void plumb_emit_period(plumb_code *c, const plumb_period *period, MlirValue *acc);

// x is the 16 lanes from `first` on of a block that has `length`, and `next` follows it. Each lane
// that begins a pair gets its partner, and the others get 0.
MlirValue plumb_pair_partners(plumb_code *c, MlirValue x, MlirValue next, int64_t first,
                              int64_t length);

#endif
