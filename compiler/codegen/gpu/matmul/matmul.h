// matmul.h: matmuls and convolutions on a GPU, as C[M, N] = A[M, K] * B[N, K].
//
// The emitted kernel is a software-pipelined GEMM:
//
//   for each tile of C (tile.m by tile.n)                  one workgroup each           matmul.c
//     copy the first K blocks of A and B to shared memory  the pipeline's prologue      copy.c
//     for each K block
//       barrier                                            this block's stage is full
//       start to copy a later block into the free stage    overlaps the multiplication  copy.c
//       for each atom along the block's K                  split-K slices take turns
//         acc[fragment] += A[fragment, k] * B[fragment, k] FMAs, or tensor cores        mma.c
//     store acc to shared memory
//     for each vector of the tile
//       store epilogue(sum of the split-K slices' acc)     bias, activation, and so on  epilogue.c
//
// tiling.c chooses the tile. Both operands are handled alike, as rows that run along K: A has M
// rows and B has N. They are copied from any strided view, so a convolution is an implicit GEMM
// over a view of windows. K is counted in 32-bit words, whatever the element type.
//
// The accumulators leave through shared memory. That adds the split-K slices in a fixed order, and
// gives the epilogue contiguous vectors, whichever layout the atom has in registers.
#ifndef PLUMB_CODEGEN_GPU_MATMUL_MATMUL_H
#define PLUMB_CODEGEN_GPU_MATMUL_MATMUL_H

#include "codegen/gpu/emitters.h"
#include "codegen/gpu/matmul/tiling.h"
#include "ir/encoding/encoding.h"

// A vector that one thread copies from global to shared memory, once for each K block.
typedef struct plumb_gpu_copy {
  MlirValue row_offset;    // Where its row begins in the operand.
  MlirValue k;             // Its position in the K block, in the units of the operand's view.
  MlirValue stage_offset;  // Where it goes in a stage.
  MlirValue in_bounds;     // Null if every thread's is.
} plumb_gpu_copy;

typedef struct plumb_gpu_operand {
  int pointer;
  plumb_type type;
  bool flips;  // Its bytes take that type in shared memory, by a flip of their top bits.
  // The view counts words if K is contiguous and aligned. Otherwise it counts elements, which are
  // loaded one at a time and packed into words.
  plumb_view view;
  int units_per_word;
  plumb_axes batch_axes, mn_axes, k_axes;
  MlirValue start;  // If set, it is added to every offset.
  int copy_words;   // The width of each copy.
  bool is_async;    // Copies go straight to shared memory, and not through registers.
  PLUMB_LIST(plumb_gpu_copy) copies;
  // Weights may have an encoding. `type` is then that of A, into which they are dequantised, the
  // view's strides count words, and the units along K are the `encoded_k` elements.
  const plumb_encoding *encoding;
  plumb_dim encoded_k;
} plumb_gpu_operand;

typedef struct plumb_gpu_matmul {
  plumb_gpu_kernel *kernel;
  plumb_code *c;
  plumb_type accumulator_type;
  plumb_gpu_operand operands[2];  // By PLUMB_A and PLUMB_B, as is every pair here.
  plumb_dim batch, mn[2], k_words;
  bool on_tensor_cores;
  plumb_gpu_tile tile;
  int shared_offset;  // Of the pipeline's stages, which the accumulators later overwrite.
} plumb_gpu_matmul;

// matmul.c
plumb_gpu_matmul plumb_gpu_read_matmul(plumb_gpu_kernel *k);  // From the kernel's current body.
// The sizes to choose a tile for, with a guess for each dynamic one.
plumb_gpu_matmul_size plumb_gpu_typical_size(const plumb_gpu_matmul *m);
// Computes and stores the tile of C whose first row and column are `origin`.
void plumb_gpu_emit_tile(plumb_gpu_matmul *m, MlirValue batch, const MlirValue *origin);

// Whether the last tile may reach beyond the operand's rows.
static inline bool plumb_gpu_has_partial_tile(const plumb_gpu_matmul *m, int side) {
  return !plumb_dim_is_static(m->mn[side]) ||
         plumb_dim_value(m->mn[side]) % plumb_tile_extent(&m->tile, side);
}

// copy.c
// Word w of a row lies in a stage at plumb_gpu_row_in_stage(row) + plumb_gpu_swizzle(row, w).
MlirValue plumb_gpu_row_in_stage(const plumb_gpu_matmul *m, int side, MlirValue row);
MlirValue plumb_gpu_swizzle(const plumb_gpu_matmul *m, int side, MlirValue row, MlirValue word);
// Chooses the widest copy that the operand's strides and alignment allow.
void plumb_gpu_vectorize_operand(plumb_gpu_kernel *k, plumb_gpu_operand *x);
// Partitions the copies of one K block among the workgroup's threads.
void plumb_gpu_partition_copies(plumb_gpu_matmul *m, int side, MlirValue batch,
                                MlirValue first_row);
// Starts to copy K block number `block`, if there is one, to the stage at offset `stage`. Unless
// the operand is asynchronous, this only loads registers, which plumb_gpu_finish_copy then stores.
MlirValue *plumb_gpu_start_copy(plumb_gpu_matmul *m, int side, MlirValue block, MlirValue stage);
void plumb_gpu_finish_copy(plumb_gpu_matmul *m, int side, MlirValue stage,
                           const MlirValue *registers);
// Prefetches the tile's rows of B into L2, if B is a weight. The `parts` workgroups that read those
// rows divide the work, and this is number `part`.
void plumb_gpu_prefetch_weights(plumb_gpu_matmul *m, MlirValue batch, MlirValue first_row,
                                MlirValue part, MlirValue parts);

// dequantize.c
// What plumb_gpu_vectorize_operand does, for a B that has an encoding.
void plumb_gpu_view_encoded(plumb_gpu_kernel *k, plumb_gpu_operand *x, MlirOperation contract);
// The first of these loads the copy that begins at element `k` into so many words, which are zero
// until then. The second turns them into the words that the stage holds.
enum { PLUMB_ENCODED_REGISTERS = 6 };
void plumb_gpu_load_encoded(const plumb_gpu_matmul *m, const plumb_gpu_copy *copy, MlirValue k,
                            MlirValue *registers);
MlirValue plumb_gpu_dequantize(const plumb_gpu_matmul *m, const plumb_gpu_copy *copy,
                               const MlirValue *registers);

// mma.c
// A multiply-accumulate instruction (an MMA atom) tiled over a thread's or a warp's results.
typedef struct plumb_gpu_mma {
  int accumulator_count;
  MlirValue zero;  // What each accumulator starts as: a scalar, or a fragment.
  int k_words;     // Consumed by one step.
  int cost;        // Roughly the instructions of one step.
  // Where the thread first reads each operand in a stage: a row's offset, and a swizzled word.
  MlirValue row_offsets[2], first_words[2];
  MlirValue result_offset;  // Of its first accumulator, in the tiles of all split-K slices.
  // Emits one step, given where its words of the thread's first rows lie in shared memory.
  void (*step)(const plumb_gpu_matmul *m, const struct plumb_gpu_mma *mma, const MlirValue *offsets,
               MlirValue *accumulators);
  // Stores the accumulators to shared memory, as [split-K slice][row][column].
  void (*store)(const plumb_gpu_matmul *m, const struct plumb_gpu_mma *mma,
                const MlirValue *accumulators);
} plumb_gpu_mma;

plumb_gpu_mma plumb_gpu_partition_mma(const plumb_gpu_matmul *m);

// epilogue.c
// A vector of C that one thread finishes.
typedef struct plumb_gpu_output {
  plumb_point point;
  MlirValue shared_offset;  // Of its accumulators, in the first split-K slice.
  MlirValue in_bounds;
} plumb_gpu_output;
enum { PLUMB_MAX_EPILOGUE_UNROLL = 4 };

// Each thread finishes `unroll` vectors of `lanes` elements in each of `iterations`.
typedef struct plumb_gpu_epilogue {
  plumb_gpu_matmul *m;
  plumb_point matrix;  // The first element of this batch entry of C.
  const MlirValue *origin;
  int lanes, iterations, unroll;
  plumb_gpu_output outputs[PLUMB_MAX_EPILOGUE_UNROLL];
} plumb_gpu_epilogue;

plumb_gpu_epilogue plumb_gpu_plan_epilogue(plumb_gpu_matmul *m, MlirValue batch,
                                           const MlirValue *origin);
// Loads the epilogue's operands now if they are few, so that the main loop hides their latency.
void plumb_gpu_preload_epilogue(plumb_gpu_epilogue *e);
void plumb_gpu_emit_epilogue(plumb_gpu_epilogue *e);

#endif
