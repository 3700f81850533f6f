// tiling.h: how a product is cut up on a GPU.
#ifndef PLUMB_CODEGEN_GPU_MATMUL_TILING_H
#define PLUMB_CODEGEN_GPU_MATMUL_TILING_H

#include "codegen/gpu/kernels.h"

// Depth is counted in words. A thread multiplies four at a time, and tensor cores eight.
enum { PLUMB_THREAD_STEP = 4, PLUMB_WARP_STEP = 8, PLUMB_WARP = 32, PLUMB_BANKS = 32 };
enum { PLUMB_LEFT, PLUMB_RIGHT };

// A workgroup computes `rows` x `columns` results, taking `depth` at a time from a ring of slots in
// shared memory. Its `groups` each cover all those results, and share out the depth.
typedef struct plumb_gpu_tile {
  int rows, columns, depth;
  int own_rows, own_columns;  // Of one thread, or of one warp on tensor cores.
  int groups, slots;
  bool on_tensor_cores;
} plumb_gpu_tile;

typedef struct plumb_gpu_product_size {
  int64_t batch, rows, columns, depth;
  int planes;  // Words in a sum.
  bool on_tensor_cores;
} plumb_gpu_product_size;

int plumb_tile_threads(const plumb_gpu_tile *t);
int plumb_lines_in_tile(const plumb_gpu_tile *t, int side);
int plumb_owners_along(const plumb_gpu_tile *t, int side);  // In one group.
// The words from one line to the next, of an operand and of the sums.
int plumb_operand_pitch(const plumb_gpu_tile *t);
int plumb_sum_pitch(const plumb_gpu_tile *t);
int plumb_slot_words(const plumb_gpu_tile *t);
int plumb_tile_words(const plumb_gpu_tile *t, int planes);  // All the shared memory that it needs.

// Shortens the ring until it is no longer than the product's depth, and fits in `words`. False if
// it cannot.
bool plumb_fit_tile(plumb_gpu_tile *t, const plumb_gpu_product_size *size,
                    const plumb_gpu_facts *facts, int words);

// The tile for some of the row counts that a product may have.
typedef struct plumb_tile_choice {
  plumb_gpu_tile tile;
  plumb_range rows;
} plumb_tile_choice;
enum { PLUMB_MOST_TILE_CHOICES = 5 };
// Covers `rows`, fewest first, and gives the number of choices. The rows of `size` are not read.
int plumb_choose_tiles(plumb_gpu_product_size size, plumb_range rows, const plumb_gpu_facts *facts,
                       plumb_tile_choice *choices);

#endif
