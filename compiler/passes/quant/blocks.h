// blocks.h: finds the quantisation blocks of constant weights, for the passes that store them.
#ifndef PLUMB_PASSES_QUANT_BLOCKS_H
#define PLUMB_PASSES_QUANT_BLOCKS_H

#include "ir/tensor/tensor.h"

// Whether the views above a parameter prove that it is constant within each block of that length.
// Blocks run along the axes from `first_k` on, taken as one, and the last may be short. The
// parameter's shape is static, and its elements need not be known.
bool plumb_repeats_in_blocks(plumb_builder *b, MlirValue parameter, int first_k, int64_t length);
// The longest block of an encoding for which they do, or 0.
int64_t plumb_proven_block_length(plumb_builder *b, MlirValue parameter, int first_k);

// The longest blocks into which `axis` can be cut so that a parameter is constant within each. The
// last block may be short. 0 stands for the whole axis. `parameter` is f32 of the given shape.
//
// These blocks are found in the numbers, which serves a model that repeats its parameters by a
// gather, or stores them repeated.
int64_t plumb_block_length(const char *parameter, const plumb_shape *shape, int axis);
// The longest blocks that suit two such lengths.
int64_t plumb_common_block_length(int64_t x, int64_t y);

// bf16 or f16 if that holds every element of an f32 parameter exactly, and else f32.
plumb_type plumb_narrowest_exact_type(const char *parameter, int64_t count);

#endif
