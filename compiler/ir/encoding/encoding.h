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
//   a row of scales          if it has them. They are f32 unless the type names f16 or bf16
//   a row of zero points     if it has them. Otherwise all are `shared_zero_point`
//   a row of f32 offsets     if it has them
//   the values
//
// An entry of a row of values is a *k-group*: `k_group` bytes, which hold the values of as many
// consecutive rows of one column. It is 1 where a kernel dequantises the values, and 4 where it
// multiplies them as integers, since a dot-product instruction sums four bytes. Values of 2 or 4
// bits share their bytes with those of the next three k-groups or the next one, the first in the
// low bits. So with p = 8 / bits and g = k / k_group, the value in row k and column n is at
//
//   byte ((g / p) * panel + n) * k_group + k % k_group,   bit (g % p) * bits.
//
// Rows beyond K and columns beyond N are padding, which no result depends on.
#ifndef PLUMB_IR_ENCODING_ENCODING_H
#define PLUMB_IR_ENCODING_ENCODING_H

#include "ir/tensor/tensor.h"

// In rows. Kernels dequantise the shortest in one unrolled step, and the longest fills a KC block.
enum { PLUMB_SHORTEST_BLOCK = 8, PLUMB_LONGEST_BLOCK = 128 };

typedef struct plumb_encoding {
  plumb_type values;  // u8, or a type of 16 bits.
  int bits;           // Of a value: those of its type, or 4, or in k-groups of 4 also 2.
  int block, panel, k_group;
  // These are PLUMB_NO_TYPE if there is none. Only panels of 16 have scales that are not f32. The
  // zero points of k-groups of 4 are u8 or f32, and others are i16 or f32.
  plumb_type scale, zero_point;
  int shared_zero_point;  // It is 0 unless there is a scale.
  bool has_offset;
} plumb_encoding;

// Where each part of a block begins, and the block's size, in bytes.
typedef struct plumb_block_layout {
  int scales, zero_points, offsets, values, size;
} plumb_block_layout;
plumb_block_layout plumb_layout_of(const plumb_encoding *encoding);
// Where a value of at most 8 bits begins, in bits from the first of its block.
static inline int64_t plumb_bit_of_value(const plumb_encoding *e, int64_t row, int64_t column) {
  int64_t bit = row / e->k_group * e->bits;
  return ((bit / 8 * e->panel + column) * e->k_group + row % e->k_group) * 8 + bit % 8;
}

// NULL if x is a plain array of its elements.
const plumb_encoding *plumb_encoding_of(plumb_builder *b, MlirValue x);
// Whether a `contract` has weights in k-groups, and so a left operand that int8_blocks.h describes.
bool plumb_multiplies_int8_blocks(plumb_builder *b, MlirOperation contract);
// Refuses an encoding that is not valid, or that does not describe a tensor of this type and shape.
MlirType plumb_encoded_type(plumb_builder *b, plumb_type type, const plumb_shape *shape,
                            const plumb_encoding *encoding);
// NULL, or why a tensor of this type and shape cannot have the encoding.
const char *plumb_check_encoding(const plumb_encoding *encoding, plumb_type type,
                                 const plumb_shape *shape);
// As it is printed in a type.
const char *plumb_encoding_text(plumb_arena *arena, const plumb_encoding *encoding);

#endif
