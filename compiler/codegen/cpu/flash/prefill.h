// prefill.h: what the loops of prefill.c share with their two matmuls in int16.
#ifndef PLUMB_CODEGEN_CPU_FLASH_PREFILL_H
#define PLUMB_CODEGEN_CPU_FLASH_PREFILL_H

#include "codegen/cpu/flash/flash.h"
#include "codegen/cpu/pairs.h"

enum { ROW_TILE = 64 };

// The rows from `first` on that fill `lanes`, which may be several machine vectors.
typedef struct panel {
  MlirValue first;
  int lanes;
} panel;

// MR rows of the left operand times a panel of the right one, which lies in scratch.
typedef struct tile_product {
  MlirValue rows[PLUMB_MAX_MR];  // Pointers.
  MlirValue depth;               // The steps of K.
  plumb_dim depth_stride;
  MlirValue right;  // A pointer to [depth][ROW_TILE].
  panel p;
  // In int16, the steps in a whole block. The left rows' trailers follow those, and so do the rows
  // of scratch that hold the panel's.
  int64_t trailer;
} tile_product;

static inline MlirValue offset_in(plumb_code *c, MlirValue row, MlirValue column) {
  return plumb_code_add(c, plumb_code_times(c, row, ROW_TILE), column);
}

// prefill_int16.c
// Makes the accesses of Q, K and V, and the head size, count k-groups. Loads then give their bits.
void plumb_view_as_k_groups(plumb_cpu_flash *a);
// Sets `acc` to the product, scaled to f32.
void plumb_multiply_int16_tile(plumb_cpu_flash *a, const tile_product *x, MlirValue *acc);
// Turns the `count` rows of attention weights at `weights` into a scaled block, in place. `squares`
// is the sum of their squares.
void plumb_quantize_attention_weights(plumb_cpu_flash *a, MlirValue weights, MlirValue count,
                                      panel p, MlirValue squares);
// Weights whose squares sum to less are nothing beside all the weights, which sum to at least 1.
#define PLUMB_LEAST_SQUARED_WEIGHTS 0x1p-100

#endif
