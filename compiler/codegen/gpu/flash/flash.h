// flash.h: the `attention` op on a GPU. codegen/element/attention.h has the algorithm.
//
//   for each workgroup (a tile of rows, and a split of the keys)                          flash.c
//     find the keys that the tile's rows may see                                          flash.c
//     for each block of those keys                                                  simt.c, mma.c
//       dots = Q * K
//       logits, with the mask and the bias evaluated in place
//       online softmax, and acc += weights * V
//     store acc / sum                                                                     flash.c
//
// The rows are the queries of all the heads of a group, so those share each block of K and V. The
// loop over the keys runs on tensor cores if the types allow it, and otherwise by FMAs.
#ifndef PLUMB_CODEGEN_GPU_FLASH_FLASH_H
#define PLUMB_CODEGEN_GPU_FLASH_FLASH_H

#include "codegen/element/attention.h"
#include "codegen/gpu/emitters.h"

enum { PLUMB_FLASH_THREADS = 128 };  // Every Vulkan device has this many.
enum { PLUMB_MAX_OWN_ROWS = 4 };

typedef struct plumb_gpu_flash {
  plumb_gpu_kernel *k;
  plumb_code *c;
  plumb_flash f;
  int rows;  // Of the tile.
  MlirValue batch, split, first_row, row_count;
} plumb_gpu_flash;

// Rows beyond the last repeat it, and store nothing.
typedef struct plumb_gpu_flash_row {
  MlirValue head, query, exists;
} plumb_gpu_flash_row;

// What one thread holds of the tile's result once it has seen all the keys: the same columns of a
// few rows. An accumulator is a scalar, or a vector that begins at its column.
typedef struct plumb_gpu_flash_result {
  int row_count, column_count;
  MlirValue rows[PLUMB_MAX_OWN_ROWS], max[PLUMB_MAX_OWN_ROWS], sum[PLUMB_MAX_OWN_ROWS];
  MlirValue *columns, *acc;  // The second is [row_count][column_count].
  MlirValue is_leader;       // It holds for one of the threads that have each row.
} plumb_gpu_flash_result;

// Emits the loop over the keys from range[0] to range[1]. It may use all of shared memory.
typedef plumb_gpu_flash_result plumb_gpu_key_loop(void *emitter, const MlirValue range[2]);

// flash.c
// Emits the kernel for tiles of `t->rows`.
void plumb_gpu_attend(plumb_gpu_flash *t, plumb_gpu_key_loop *key_loop, void *emitter);
plumb_gpu_flash_row plumb_gpu_flash_row_at(const plumb_gpu_flash *t, MlirValue row_in_tile);
// Turns one row's dot products with `keys` into logits. A key from `end` on gets -inf, and `end`
// may be null if there is no such key.
void plumb_gpu_flash_logits(const plumb_gpu_flash *t, MlirValue row_in_tile, int count,
                            const MlirValue *keys, MlirValue end, MlirValue *dots);
// Loads one element of the row of Q, K or V that begins at `start`, as f32.
MlirValue plumb_gpu_flash_element(const plumb_gpu_flash *t, plumb_attention_operand operand,
                                  MlirValue start, MlirValue column);

// The index, or the last one before `end` if it lies beyond, so that a load stays in bounds.
static inline MlirValue plumb_clamp_below(plumb_code *c, MlirValue index, MlirValue end) {
  return plumb_code_min(c, index, plumb_code_plus(c, end, -1));
}

// simt.c
void plumb_gpu_attend_by_fmas(plumb_gpu_flash *flash);

// mma.c
// Emits nothing and returns false if the op does not suit the target's tensor cores.
bool plumb_gpu_attend_on_tensor_cores(plumb_gpu_flash *t);

// copy.c
// Some rows of Q, K or V in shared memory, in the type that the tensor cores multiply.
typedef struct plumb_gpu_flash_block {
  plumb_attention_operand operand;
  plumb_type type;
  int rows, row_words;  // A row is filled up to its words with zeros.
  int offset, pitch;    // In words.
} plumb_gpu_flash_block;
// Copies the tile's rows of Q, or the rows of K or V from key `first` on. Those from `end` on
// become zeros. If the target has asynchronous copies, this may only start some.
void plumb_gpu_copy_flash_block(const plumb_gpu_flash *t, const plumb_gpu_flash_block *block,
                                MlirValue first, MlirValue end);
// The word that holds two 16-bit floats, which are in their stored type.
MlirValue plumb_gpu_pair_word(plumb_gpu_kernel *k, const MlirValue halves[2]);

#endif
