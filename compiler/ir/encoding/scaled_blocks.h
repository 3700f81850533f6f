// scaled_blocks.h: block-scaled int16 and int8, in which a CPU multiplies a float layer whose
// `precision` allows it (ir/tensor/layer_precision.h).
//
// The last axis of K is cut into blocks. Each block of a row of A, and of a column of B, has a
// scale of its own. B's are found when compiling. A's are found in each run by the op
// `scale_blocks`, so no input saturates, however unlike the samples it is. A block is its integers,
// followed by a *trailer* of two 32-bit lanes: the scale, and a *correction*.
//
//   type    an element stands for      A's correction          B's correction
//   int16   scale * q                  i32: -Σ of its pairs    the same
//   int8    scale * (q - zero_point)   f32: -zero_point        f32: Σ q. It has no zero point
//
// In int16, the scale keeps a block's L2 norm below 2^15.5, so by Cauchy and Schwarz no dot product
// of two blocks overflows an i32. It also keeps each |q| below 2^14, so that two can be added. That
// allows Winograd's fast inner product (balanced_blocks.h), which in integers is exact: of each
// three k-groups, the first two are a *pair*. A processor that multiplies plainly ignores the
// corrections, and gets the same bits.
//
// In int8, A is unsigned and spans its block's range, which gains a bit after a ReLU.
//
// `scale_blocks` turns f32 [..., K] into [..., blocks, block + trailer] of i16 or u8. A packed
// `contract` whose left operand has one of those types, and whose result is f32, multiplies such
// blocks. Its right operand is in ordinary panels, whose rows include the trailers.
//
// A block of A that holds an infinity or a NaN has a scale that is not finite.
#ifndef PLUMB_IR_ENCODING_SCALED_BLOCKS_H
#define PLUMB_IR_ENCODING_SCALED_BLOCKS_H

#include "ir/tensor/layer_precision.h"

// The longest blocks, in elements. With these, 64 columns of a block fit the L1 cache. The relative
// error of an int16 grows with the root of the length: it is 1e-4, and in a fine block half of
// that.
enum { PLUMB_LONGEST_SCALED_BLOCK = 384, PLUMB_INT16_BLOCK = 256, PLUMB_FINE_SCALED_BLOCK = 64 };
// The lanes of a trailer.
enum { PLUMB_BLOCK_SCALE, PLUMB_BLOCK_CORRECTION, PLUMB_TRAILER_LANES };
// The norm leaves room for what rounding adds to the longest block.
enum { PLUMB_INT16_NORM = 46300, PLUMB_INT16_LIMIT = 16383, PLUMB_INT8_LIMIT = 127 };
// A block is scaled as if it held at least this, so that its scale is a normal number.
#define PLUMB_SMALLEST_BLOCK_MAXIMUM 0x1p-110

// The elements of this type in a k-group, and in a trailer.
static inline int plumb_k_group_of(plumb_type type) {
  return PLUMB_LANE_BYTES / (int)plumb_type_size(type);
}
static inline int plumb_trailer_of(plumb_type type) {
  return PLUMB_TRAILER_LANES * plumb_k_group_of(type);
}

// The type of A in this precision, or PLUMB_NO_TYPE if that is not one of scaled blocks.
plumb_type plumb_scaled_type_of(plumb_layer_precision precision);
// The length that cuts so many elements evenly into the fewest blocks of whole k-groups.
int64_t plumb_choose_scaled_block(int64_t length, plumb_layer_precision precision);
// The most that rounding moves an element, over the largest of its block. It is 0 for a precision
// that is not one of scaled blocks.
double plumb_scaled_block_error(plumb_layer_precision precision);
// x is f32. Its last axis is padded with zeros to whole blocks.
MlirValue plumb_scale_blocks(plumb_builder *b, MlirValue x, int64_t block, plumb_type type);
// The length of the blocks in a value whose last axis is one block and its trailer.
int64_t plumb_scaled_block_of(plumb_builder *b, MlirValue x);
bool plumb_multiplies_scaled_blocks(plumb_builder *b, MlirOperation op);

// NULL, or why x's type and last axis are not those of a block.
const char *plumb_check_scaled_block(plumb_builder *b, MlirValue x);
const char *plumb_verify_scale_blocks(plumb_builder *b, MlirOperation op);

#endif
