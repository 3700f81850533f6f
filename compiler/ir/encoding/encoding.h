// encoding.h: how packed weights are stored, as a part of their tensor type.
//
// A K x N matrix of weights is cut into panels of `panel` columns, and each panel into blocks of
// `block` rows. An encoded tensor is the bytes [batch..., panels, blocks, bytes of a block]:
//
//   tensor<64x32x352xui8, blocked<values ui8, bits 4, block 32, panel 16, scale, zero_point i16>>
//
// Each column of a block has its own parameters, and a weight is
// (value - zero_point) * scale + offset. A block holds, with one entry for each column:
//
//   a row of f32 scales      if it has them
//   a row of zero points     if it has them
//   a row of f32 offsets     if it has them
//   `block` rows of values   two rows of 4 bits share one row of bytes, the first in the low bits
//
// Rows beyond K and columns beyond N are padding, which no result depends on.
#ifndef PLUMB_IR_ENCODING_ENCODING_H
#define PLUMB_IR_ENCODING_ENCODING_H

#include "ir/tensor/tensor.h"

// In rows. Kernels dequantise the shortest in one unrolled step, and the longest fills a KC block.
enum { PLUMB_SHORTEST_BLOCK = 8, PLUMB_LONGEST_BLOCK = 128 };

typedef struct plumb_encoding {
  plumb_type values;  // u8, or a type of 16 bits.
  int bits;           // Of a value: those of its type, or 4.
  int block, panel;
  bool has_scale;
  plumb_type zero_point;  // i16 or f32, or PLUMB_NO_TYPE if there is none.
  bool has_offset;
} plumb_encoding;

// Where each part of a block begins, and the block's size, in bytes.
typedef struct plumb_block_layout {
  int scales, zero_points, offsets, values, size;
} plumb_block_layout;
plumb_block_layout plumb_layout_of(const plumb_encoding *encoding);

// NULL if x is a plain array of its elements.
const plumb_encoding *plumb_encoding_of(plumb_builder *b, MlirValue x);
// Refuses an encoding that is not valid, or that does not describe a tensor of this type and shape.
MlirType plumb_encoded_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                            const plumb_encoding *encoding);
// NULL, or why a tensor of this type and shape cannot have the encoding.
const char *plumb_check_encoding(const plumb_encoding *encoding, plumb_type type,
                                 const plumb_shape *shape);
// As it is printed in a type.
const char *plumb_encoding_text(plumb_arena *arena, const plumb_encoding *encoding);

#endif
