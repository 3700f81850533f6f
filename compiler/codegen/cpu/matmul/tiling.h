// tiling.h: chooses MR, NR, KC, MC and NC for the loop nest in matmul.h, from the matmul's sizes,
// the microkernel, the vector width and the size of L2. Nothing is timed, and the number of threads
// plays no part. Each choice builds on those before it:
//
//   MR, NR  are the microkernel's. For an M of 1 or 2 the tile is 2 rows by up to 4 vectors, and
//           where a small N narrows the tile it has 8 rows.
//   KC      is at most 2 KiB of a row of A as it is multiplied (512 f32), so that A[MR, KC] stays
//           in L1. It is 128 where B is dequantised. A static K is cut evenly.
//   NC      starts at up to 64 columns if B is *streamed*, and else at up to 256. B is streamed if
//           it is copied to scratch, or if it exceeds half of L2 and K is not very short.
//   MC      starts at up to 24 row panels. MC and then NC are halved until there are 32 tasks, or
//           until a task would be too small. If the epilogue transposes, NC starts at up to 64, and
//           MC stays long enough to store in runs.
//
// A microcontroller has no cache and one core, so its tiles are chosen to need little or no
// scratch.
//
// A dynamic size counts as its *typical size*, which --typical-dim gives, or else as a guess.
#ifndef PLUMB_CODEGEN_CPU_MATMUL_TILING_H
#define PLUMB_CODEGEN_CPU_MATMUL_TILING_H

#include "codegen/cpu/machine.h"
#include "ir/encoding/encoding.h"
#include "ir/ops.h"

enum { PLUMB_MAX_MR = 8, PLUMB_MAX_NR_VECTORS = 4 };

typedef struct plumb_matmul_sizes {
  plumb_dim batch, m, n;
  plumb_view k;  // The axes of K, counted in k-groups, with their strides in A.
  int acc_bytes;
  bool dequantizes;        // Each KC block of B is first dequantised into scratch.
  bool unpacks_b;          // Each KC block of B is first unpacked into scratch.
  int unpack_factor;       // Above 1, both operands are first unpacked into scratch.
  bool transposes;         // The epilogue transposes a task's results, and stores them along M.
  int64_t balanced_block;  // For the fast inner product, the length of its blocks. Else 0.
  int64_t scaled_block;    // For scaled blocks, the k-groups in one and its trailer. Else 0.
  bool tests_bounds;       // A is windows whose padding is not stored.
  bool is_stage;           // It is a stage of an attention kernel, so one thread does all of it.
} plumb_matmul_sizes;

typedef struct plumb_tiling {
  // The register tile. NR is `nr_vectors * lanes`.
  int mr, nr_vectors, lanes;
  int unroll;  // The steps of K in one iteration of the innermost loop.

  // M is divided evenly, so that no row panel is nearly empty: there are `panels` of `panel_rows`
  // rows, and the first `taller_panels` of them have one row more. All panels in this struct are
  // row panels, and not those of B.
  plumb_dim panels, panel_rows, taller_panels;
  int mrs[PLUMB_MAX_MR], mr_count;  // The values of MR that get code, largest first.

  // A KC block is `kc` positions of the axis `kc_axis` of K, with the whole of each later axis.
  plumb_view k;  // Its axes are merged where A's strides allow.
  int kc_axis;
  int64_t kc;
  plumb_dim inner_steps;  // The product of the axes after `kc_axis`.
  plumb_dim kc_blocks_per_axis, kc_blocks;

  // A task has at most `mc_panels` row panels and `task_columns` columns. That is `nc`, except in
  // the fast inner product, which joins neighbouring tasks into one of up to `nc` columns.
  int64_t mc_panels, task_columns, nc;
  plumb_dim m_blocks, n_blocks;
  // A thread takes consecutive tasks. They share rows of A if this is set, and else columns of B.
  bool is_m_outer;

  // B is prefetched if it is streamed straight from memory. C is prefetched if it exceeds half of
  // L2, except in staged attention.
  bool prefetches_b, prefetches_c;
} plumb_tiling;

plumb_tiling plumb_choose_tiling(const plumb_matmul_sizes *sizes,
                                 const plumb_microkernel *microkernel, plumb_machine_facts machine);

#endif
