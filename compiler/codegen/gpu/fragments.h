// fragments.h: emits the operations of matrix units, on the type of ir/kernel/fragment.h.
#ifndef PLUMB_CODEGEN_GPU_FRAGMENTS_H
#define PLUMB_CODEGEN_GPU_FRAGMENTS_H

#include "codegen/gpu/emitters.h"
#include "ir/kernel/fragment.h"

// A position in a fragment. The columns of A and B are words of K.
typedef struct plumb_fragment_position {
  MlirValue row, column;
} plumb_fragment_position;

MlirValue plumb_gpu_zero_accumulator(plumb_gpu_kernel *k, plumb_type element);
MlirValue plumb_gpu_multiply_fragments(plumb_gpu_kernel *k, MlirValue a, MlirValue b,
                                       MlirValue accumulator);

// ---- Where a target has no cooperative matrices, each register is known. ----

// A warp loads A or B from shared memory. Each thread passes the offset of the word at the position
// that the first of these gives for its lane. The offset is a multiple of 4.
plumb_fragment_position plumb_gpu_load_position(plumb_gpu_kernel *k, MlirValue lane);
MlirValue plumb_gpu_load_fragment(plumb_gpu_kernel *k, plumb_fragment f, MlirValue offset);
// The same for 16-bit elements that lie transposed: each of 16 rows is one index of K.
plumb_fragment_position plumb_gpu_transposed_load_position(plumb_gpu_kernel *k, MlirValue lane);
MlirValue plumb_gpu_load_transposed_fragment(plumb_gpu_kernel *k, plumb_fragment f,
                                             MlirValue offset);

// The registers are laid out as PTX's `mma.m16n8` lays them out. With g = lane / 4 and t = lane %
// 4:
//
//   register r of an accumulator is the element at row g + r / 2 % 2 * 8, column 2 t + r % 2 + r /
//   4 * 8 register r of A or B is the word at            row g + r % 2 * 8,     column t + r / 2 *
//   4
//
// So an accumulator's registers 2 r and 2 r + 1, as two f16, are register r of an A.
MlirValue plumb_gpu_fragment_register(plumb_gpu_kernel *k, MlirValue fragment, int r);
MlirValue plumb_gpu_make_fragment(plumb_gpu_kernel *k, plumb_fragment f,
                                  const MlirValue *registers);
// Where a lane's register 0 lies in an accumulator, and how far from it register r lies.
plumb_fragment_position plumb_gpu_accumulator_position(plumb_gpu_kernel *k, MlirValue lane);
static inline int plumb_register_row(int r) { return r / 2 % 2 * 8; }
static inline int plumb_register_column(int r) { return r % 2 + r / 4 * 8; }

// ---- Cooperative matrices, whose shape the device chooses when it builds the kernel. ----

// Each subgroup of a warp holds one part of an accumulator, and the rows of A and B for that part.
// This is where the part of a lane's subgroup begins.
plumb_fragment_position plumb_gpu_subgroup_position(plumb_gpu_kernel *k, MlirValue lane);
// A and B hold only this many words of K, which divides PLUMB_FRAGMENT_K.
MlirValue plumb_gpu_matrix_k_words(plumb_gpu_kernel *k, plumb_type element);
// `offset` is that of the subgroup's part in shared memory, and `pitch` is a multiple of 4.
MlirValue plumb_gpu_load_matrix(plumb_gpu_kernel *k, plumb_fragment f, MlirValue offset, int pitch);
void plumb_gpu_store_matrix(plumb_gpu_kernel *k, MlirValue accumulator, MlirValue offset,
                            int pitch);

#endif
