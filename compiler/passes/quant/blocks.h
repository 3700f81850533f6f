// blocks.h: finds the quantisation blocks of constant weights, for the passes that store them.
#ifndef PLUMB_PASSES_QUANT_BLOCKS_H
#define PLUMB_PASSES_QUANT_BLOCKS_H

#include "ir/shape/shape.h"

// The longest blocks into which `axis` can be cut so that a parameter is constant within each. The
// last block may be short. 0 stands for the whole axis. `parameter` is f32 of the given shape.
//
// Blocks are found in the numbers, so it does not matter by which views and operators a model
// repeats its parameters.
int64_t plumb_block_length(const char *parameter, const plumb_shape *shape, int axis);
// The longest blocks that suit two such lengths.
int64_t plumb_common_block_length(int64_t x, int64_t y);

#endif
