// tiling.h: how a contraction is cut up, from its sizes and the facts of the machine alone.
//
// A *tile* of rows by columns is summed in registers. A work *item* is a block of tiles. Within an
// item the depth is cut into *slabs*, so that a tile's rows stay in the first-level cache while the
// slab of the right operand streams past them from the second.
#ifndef PLUMB_CODEGEN_CPU_MATMUL_TILING_H
#define PLUMB_CODEGEN_CPU_MATMUL_TILING_H

#include "codegen/cpu/machine.h"
#include "ir/ops.h"

enum { PLUMB_MOST_TILE_ROWS = 8, PLUMB_MOST_TILE_VECTORS = 4 };

typedef struct plumb_product_sizes {
  plumb_dim batch, rows, columns;
  plumb_view depth;  // The depth axes of the left operand.
  int element_bytes;
  bool is_widened;  // Each slab of the right operand is first written to scratch.
  bool is_stage;    // Of an attention kernel, so one thread does it all.
  int parts;        // Into which each lane is spread, in scratch.
  bool may_unroll;  // LLVM would regroup a sum of integers, into more values than registers.
} plumb_product_sizes;

typedef struct plumb_tiling {
  int lanes, vectors, rows;  // Of a full tile.
  int unroll;                // Steps of the depth in one round of the innermost loop.
  // The rows are shared evenly among `tiles` tiles: the first `taller` have one more than `height`.
  plumb_dim tiles, height, taller;
  int heights[PLUMB_MOST_TILE_ROWS], height_count;  // Those that get code, tallest first.

  int64_t block_columns, block_tiles;  // The most in an item.
  plumb_dim row_blocks, column_blocks;
  bool rows_outermost;  // In the order of items, and so what threads divide.
  bool prefetches;      // The right operand does not stay in the cache.

  bool prefetches_results;  // Nor do the results.

  // A slab is `slab_steps` steps of depth axis `slab_axis`, with all of the axes after it.
  plumb_view depth;  // With its axes merged where possible.
  int slab_axis;
  int64_t slab_steps;
  plumb_dim slabs_along_axis, slabs, step_depth;
} plumb_tiling;

plumb_tiling plumb_choose_tiling(const plumb_product_sizes *sizes, plumb_machine_facts machine);

#endif
