// block_matmul.h: C[M, N] = A[M, K] B[K, N] by integer dot products, where A is in int8 blocks
// (ir/encoding/int8_blocks.h) and B is quantised weights in k-groups (ir/encoding/encoding.h).
//
// Within one block of A, both operands have one scale, and B has one zero point z. So with the
// quantised values q of A and v of B, the block's share of a result is
//
//   Σ (scale_a q) (scale_b (v - z)) = scale_b (scale_a Σ q v - z scale_a Σ q).
//
// The microkernel gives Σ q v exactly, A holds scale_a Σ q, and two fused multiply-adds do the
// rest.
//
//   for each task (MC rows, by an even number of panels of B)      threads take these
//     if there are rows for a tile                                 the GEMM
//       for each NR columns of those panels
//         unpack B[K, NR] into scratch, as bytes
//         for each tile of MR rows
//           for each block of K
//             dots[MR][NR] = A[MR, block] * B[block, NR]           in integers
//             acc[MR][NR] += dots, scaled                          in f32
//     for each two panels, and each row that is left               the GEMV
//       the same loop over K with an MR of 1, unpacking B in registers
//     C = epilogue(acc)
//
// The GEMV reads the weights once and in order, with their scales among them. A thread takes
// consecutive tasks, so it sees two long streams, which it prefetches. On Zen 3 that gives 14% more
// bandwidth than one stream, and streams that lie close together give less than one. So a task
// takes a panel from each half of B. If the kernel has two matmuls, as a gated MLP does, it takes
// the same panel of each, and their results meet in the epilogue.
//
// The GEMM and the GEMV do the same arithmetic, so a row's bits depend neither on the other rows
// nor on the number of threads.
#ifndef PLUMB_CODEGEN_CPU_MATMUL_BLOCK_MATMUL_H
#define PLUMB_CODEGEN_CPU_MATMUL_BLOCK_MATMUL_H

#include "codegen/cpu/emitters.h"
#include "codegen/cpu/matmul/tiling.h"
#include "ir/encoding/encoding.h"

typedef struct block_matmul {
  plumb_cpu_kernel *kernel;
  plumb_code *c;
  const plumb_microkernel *microkernel;
  int lanes;
  int block;       // The length of A's blocks. B's may be longer.
  int64_t blocks;  // Of A, along K.
  // B as it is stored, and as it is unpacked: in A's blocks, with a byte for each value and f32
  // parameters. Unpacked values are signed if `flips` is set.
  plumb_encoding packed, unpacked;
  bool flips;  // The microkernel needs values of 8 bits to be signed, so 128 is taken off them.
} block_matmul;

// A panel of B, as a tile sees it. All three are pointers.
typedef struct tile_panel {
  MlirValue b;
  MlirValue results;   // In scratch, f32 [MR, PLUMB_PANEL].
  MlirValue prefetch;  // For each block of A, as many bytes as B has for one are prefetched here.
} tile_panel;

enum { MAX_TILE_PANELS = 2 };

// MR rows of A and one or two panels of B, whose product is accumulated in registers.
typedef struct block_tile {
  int mr, panel_count;
  MlirValue a[PLUMB_MAX_MR];  // A pointer to each row.
  tile_panel panels[MAX_TILE_PANELS];
  bool is_unpacked;
  MlirValue prefetch_stride;  // How far each `prefetch` advances from block to block.
} block_tile;

static inline MlirValue byte_at(const block_matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, PLUMB_U8, offset);
}

// block_tile.c
void plumb_multiply_block_tile(const block_matmul *m, const block_tile *t);
void plumb_unpack_block_panel(const block_matmul *m, MlirValue from, MlirValue to);

#endif
