// int8_blocks.h: activations that are quantised to int8 at run time, so that they can be multiplied
// by quantised weights with dot-product instructions.
//
// A `contract` with the attribute `int8_block` allows a target to cut each row of its left operand
// into blocks of that length along K, and to replace each element x of a block by q * scale:
//
//   scale = max |x| / 127,   q = round(x / scale)
//
// It is a permission, which a target may ignore. The CPU takes it by the op `quantize_blocks`,
// which turns floats [M..., K] into the bytes [M..., K / int8_block, int8_block + 8]. A block
// holds:
//
//   each q             as i8
//   scale              as f32. It is not finite if the block holds an infinity or a NaN
//   scale * Σ q        as f32, for the term that the weights' zero point adds
#ifndef PLUMB_IR_ENCODING_INT8_BLOCKS_H
#define PLUMB_IR_ENCODING_INT8_BLOCKS_H

#include <stdbool.h>
#include <stdint.h>

// The shorter block fills one row of 2-bit weights. The longer is the most for which products with
// 4-bit weights can be summed in pairs of i16.
enum { PLUMB_SHORTEST_INT8_BLOCK = 16, PLUMB_LONGEST_INT8_BLOCK = 32 };
enum { PLUMB_INT8_BLOCK_LIMIT = 127 };  // The largest |q|.
// The offsets of a block's scale and its sum from the end of its values, and their total size.
enum { PLUMB_INT8_SCALE_OFFSET = 0, PLUMB_INT8_SUM_OFFSET = 4, PLUMB_INT8_TRAILER_BYTES = 8 };

static inline bool plumb_is_int8_block(int64_t length) {
  return length == PLUMB_SHORTEST_INT8_BLOCK || length == PLUMB_LONGEST_INT8_BLOCK;
}

#endif
