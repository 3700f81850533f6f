// microkernels.h: the ways in which processors compute acc[MR][NR] += A[MR, KR] * B[KR, NR].
//
// Each is a row of one table, and not a routine. The loop nest in matmul/matmul.h is the same for
// all of them, and asks the row for its register tile and for the instructions of one vector
// multiply-accumulate. plumb_emit_k_steps in matmul/matmul.c repeats those over the tile.
#ifndef PLUMB_CODEGEN_CPU_MICROKERNELS_H
#define PLUMB_CODEGEN_CPU_MICROKERNELS_H

#include <plumb/runtime.h>

#include "codegen/code.h"

// Processors with the same vector registers, and so the same tiles. Each class has the name of its
// best-known member, and may serve other architectures too.
typedef enum plumb_tile_class {
  PLUMB_TILES_AVX512,  // 32 registers of 512 bits.
  PLUMB_TILES_AVX,     // 16 of 256.
  PLUMB_TILES_SSE,     // 16 of 128.
  PLUMB_TILES_NEON,    // 32 of 128.
  PLUMB_TILES_RVV256,  // 32 of 256.
  PLUMB_TILES_RV64,    // None. LLVM splits each 128-bit vector among 32 scalar registers.
  PLUMB_TILES_MICRO,   // None. A vector is four of 14 integer registers, or of 32 float ones.
} plumb_tile_class;

// How a processor with no dot product of four bytes makes one. Each is the name of an intrinsic,
// or NULL if portable operations serve in its place.
typedef struct plumb_byte_pairs {
  const char *multiply;  // Multiplies u8 by i8, and adds neighbours as i16, saturating.
  const char *widen;     // Multiplies i16 by i16, and adds neighbours as i32.
  const char *sign;      // Negates the bytes of one operand where the other's are negative.
} plumb_byte_pairs;

typedef struct plumb_microkernel plumb_microkernel;
struct plumb_microkernel {
  plumb_tile_class tile_class;
  const char *feature;  // LLVM's name for what the processor must have, or NULL.
  // The types that it multiplies. With a KR of 1, f32 stands for any float and i32 for any integer.
  plumb_type a, b;
  // NR is in vectors. Each lane of A and B holds KR consecutive elements along K.
  int mr, nr_vectors, kr;
  // Emits acc + a * b, where each lane of `acc` gains the sum of KR products.
  MlirValue (*emit)(plumb_code *c, const plumb_microkernel *row, MlirValue acc, MlirValue a,
                    MlirValue b);
  const char *intrinsic;  // For `emit`.
  // If set, the K loop is not unrolled: LLVM would reassociate its integer additions or hoist its
  // loads, and run out of registers.
  bool forbids_unroll;
  // If set, `emit` multiplies 2 x 2 matrices of k-groups: see matmul/neon.c.
  bool is_mmla;
  // If set, `emit` uses `pairs`, and is exact only on weights that matmul/saturation.c has split.
  bool saturates;
  // If set, it serves only matmul/block_matmul.h, which multiplies int8 blocks by quantised
  // weights. NR is then whole panels, and `b` is the type to which it converts weights of 8 bits.
  // It has either `emit`, which takes the weights first, or `pairs`.
  bool takes_blocks;
  const plumb_byte_pairs *pairs;
  bool needs_narrow_weights;  // It takes blocks only if their weights have fewer than 8 bits.
  // If set, it serves only the fast inner product, on a processor with add pipes to spare.
  bool is_fast_product;
  // If set, it serves only scaled blocks, whose weights are never -128. It uses `pairs`.
  bool is_only_scaled;
};

// Within a tile class, the faster rows come first.
extern const plumb_microkernel plumb_microkernels[];
extern const size_t plumb_microkernel_count;

typedef uint64_t plumb_microkernel_set;  // Bit i stands for row i.

static inline plumb_microkernel_set plumb_microkernel_bit(const plumb_microkernel *row) {
  return (plumb_microkernel_set)1 << (row - plumb_microkernels);
}

// Gives x through an empty assembly statement, which LLVM can neither see through nor move past
// another. Left alone, it reassociates integer sums and finishes one row after another, which
// spills all of B and halves the speed. A row that needs no feature may have vectors that fit no
// register, and so gets x itself.
MlirValue plumb_pinned(plumb_code *c, const plumb_microkernel *row, MlirValue x);

// Makes the signed bytes of `from` unsigned, by moving their signs to `to`, which holds no -128.
void plumb_move_signs(plumb_code *c, const plumb_byte_pairs *pairs, MlirValue *from, MlirValue *to);

// The first of the `available` rows that can multiply these types, as they are or once they are
// widened. There always is one, because each tile class ends in rows that need no feature.
const plumb_microkernel *plumb_choose_microkernel(plumb_microkernel_set available, plumb_type a,
                                                  plumb_type b);
// The first of the `available` rows that takes blocks with weights of so many bits. There always is
// one.
const plumb_microkernel *plumb_choose_block_microkernel(plumb_microkernel_set available, int bits);
// The first of the `available` rows that multiplies scaled blocks whose A is i16 or u8 from where
// they lie. If it takes i8, A must be flipped.
const plumb_microkernel *plumb_choose_scaled_microkernel(plumb_microkernel_set available,
                                                         plumb_type type);
// The first of the `available` rows for the fast inner product in this type, or NULL.
const plumb_microkernel *plumb_choose_fast_microkernel(plumb_microkernel_set available,
                                                       plumb_type type);

#endif
