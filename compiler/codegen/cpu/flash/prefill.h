// prefill.h: what the loops of prefill.c share with their two matmuls in int16.
#ifndef PLUMB_CODEGEN_CPU_FLASH_PREFILL_H
#define PLUMB_CODEGEN_CPU_FLASH_PREFILL_H

#include "codegen/cpu/flash/flash.h"

// The microkernel has 6 rows, and as many vectors as that of the f32 matmul.
enum { ROW_TILE = 64, MR = 6 };

// The rows from `first` on that fill `lanes`, which may be several machine vectors.
typedef struct panel {
  MlirValue first;
  int lanes;
} panel;

// MR rows of the left operand times a panel of the right one, which lies in scratch.
typedef struct tile_product {
  MlirValue rows[MR];  // Pointers.
  MlirValue depth;     // The steps of K.
  plumb_dim depth_stride;
  MlirValue right;  // A pointer to [depth][ROW_TILE].
  panel p;
  // In int16, how far the left rows' trailers lie from their starts, and the panel's scales.
  int64_t trailer;
  MlirValue right_scales;
} tile_product;

static inline MlirValue offset_in(plumb_code *c, MlirValue row, MlirValue column) {
  return plumb_code_add(c, plumb_code_times(c, row, ROW_TILE), column);
}

// prefill_int16.c
// Makes the accesses of Q, K and V, and the head size, count k-groups. Loads then give their bits.
void plumb_view_as_k_groups(plumb_cpu_flash *a);
// Sets `acc` to the product, scaled to f32.
void plumb_multiply_int16_tile(plumb_cpu_flash *a, const tile_product *x, MlirValue acc[MR]);
// Turns the `count` rows of attention weights at `weights` into half as many rows of k-groups, in
// place. `squares` is the sum of their squares. Returns their scales.
MlirValue plumb_quantize_attention_weights(plumb_cpu_flash *a, MlirValue weights, MlirValue count,
                                           panel p, MlirValue squares);

#endif
