// rounding.h: rounds a matrix of float weights to fewer bits, on all cores and with no samples of
// the activations. The results depend only on the elements, so equal weights stay equal.
#ifndef PLUMB_PASSES_QUANT_ROUNDING_H
#define PLUMB_PASSES_QUANT_ROUNDING_H

#include <stdbool.h>

#include "passes/quant/equalizer.h"

// Rounds each weight to the nearest f16 or bf16.
void plumb_round_to_halves(plumb_weight_rows from, plumb_type type, uint16_t *bits);

// Symmetric quantisation in blocks along K, of which the last in a row may be short. A weight
// becomes value * scale, and each scale is exact in bf16, which has the range of f32.
typedef struct plumb_block_quantizer {
  int bits, block;                   // There are 4 bits or 8.
  const plumb_equalizer *equalizer;  // It may be NULL.
  // Whether the errors of each row should sum to zero. Then they cancel in what the activations
  // have in common, which after a ReLU is much of them.
  bool cancels_errors;
} plumb_block_quantizer;
// `values` is [rows, k], and `scales` [rows, blocks].
void plumb_quantize_weight_blocks(plumb_weight_rows from, plumb_block_quantizer quantizer,
                                  int8_t *values, float *scales);

#endif
