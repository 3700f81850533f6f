// tiling.h: the tile sizes of a GPU matmul, and the layout of shared memory that follows from them.
#ifndef PLUMB_CODEGEN_GPU_MATMUL_TILING_H
#define PLUMB_CODEGEN_GPU_MATMUL_TILING_H

#include "codegen/gpu/kernels.h"
#include "ir/kernel/fragment.h"

// The words of K in one step of a thread's FMAs, and in one tensor-core instruction.
enum { PLUMB_SIMT_K = 4, PLUMB_TENSOR_CORE_K = PLUMB_FRAGMENT_K };
enum { PLUMB_SHARED_BANKS = 32 };

typedef struct plumb_gpu_tile {
  int m, n;  // The results of one workgroup.
  int k;     // The words in a K block, which is what one stage of the pipeline holds.
  int fragment_m, fragment_n;  // The results of one thread, or of one warp on tensor cores.
  // The workgroup's threads form this many slices. Each accumulates the whole tile over a part of
  // every K block.
  int split_k;
  int stages;
  bool on_tensor_cores;
  bool has_plain_rows;  // A cooperative matrix is loaded with a stride, so no row can be swizzled.
} plumb_gpu_tile;

// The words that a thread copies to shared memory at once, and the registers that hold them on the
// way there.
typedef struct plumb_copy_size {
  int words, registers;
} plumb_copy_size;
enum { PLUMB_MAX_COPY_WORDS = 4 };

typedef struct plumb_gpu_matmul_size {
  int64_t batch, m, n, k_words;
  int accumulator_words;  // 2 for 64-bit types, and otherwise 1.
  plumb_type types[2];    // By PLUMB_A and PLUMB_B, as are the copies.
  plumb_copy_size copies[2];
  bool on_tensor_cores;
  bool has_typical_m;  // Otherwise M is only a guess.
} plumb_gpu_matmul_size;

// Whether a thread multiplies whole words by a dot product, and so unpacks no elements from them.
bool plumb_multiplies_words(const plumb_gpu_capabilities *gpu, plumb_type a, plumb_type b);

int plumb_tile_threads(const plumb_gpu_tile *t);
int plumb_tile_extent(const plumb_gpu_tile *t, int side);      // m or n.
int plumb_fragments_along(const plumb_gpu_tile *t, int side);  // In one split-K slice.
// The words from one row to the next in shared memory, of an operand and of the accumulators.
int plumb_operand_pitch(const plumb_gpu_tile *t);
int plumb_accumulator_pitch(const plumb_gpu_tile *t);
int plumb_stage_words(const plumb_gpu_tile *t);
int plumb_tile_shared_words(const plumb_gpu_tile *t, int accumulator_words);

// What the main loop leaves of a thread's budget, by an estimate. It is negative if that may spill.
int plumb_spare_registers(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                          const plumb_gpu_capabilities *gpu);

// Reduces the K block and the stages until the pipeline is no longer than K, and fits in
// `shared_words` and, if it can, in a thread's registers. Returns false if the tile cannot run on
// this GPU.
bool plumb_fit_tile(plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                    const plumb_gpu_capabilities *gpu, int shared_words);

// What the cost model expects of a launch, in the cycles of an H200.
double plumb_matmul_cycles(const plumb_gpu_tile *t, const plumb_gpu_matmul_size *size,
                           const plumb_gpu_capabilities *gpu);

// A dynamic M gets a tile, and so an alternative of the kernel, for each range of its values.
typedef struct plumb_tile_choice {
  plumb_gpu_tile tile;
  plumb_range m;
} plumb_tile_choice;
enum { PLUMB_MAX_TILE_CHOICES = 5 };
// Covers the range `m` in ascending order, and returns the number of choices. `size.m` is ignored.
int plumb_choose_tiles(plumb_gpu_matmul_size size, plumb_range m, const plumb_gpu_capabilities *gpu,
                       plumb_tile_choice *choices);

#endif
