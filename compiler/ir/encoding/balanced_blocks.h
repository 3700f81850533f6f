// balanced_blocks.h: the operands of Winograd's fast inner product (1968), which replaces one of
// every two multiplications by an addition:
//
//   a0·b0 + a1·b1 = (a0 + b1)(a1 + b0) - a0·a1 - b0·b1
//
// The last two terms belong to a row of A and to a column of B, so their sums are computed once.
// They are the row's and the column's *corrections*. AMD's Zen cores have two add pipes beside
// their two FMA pipes. One such pair and one plain product fill all four, and so give three
// products in the time of two.
//
// The sums a + b keep the digits of both only if both have the same magnitude. So the operands are
// *balanced* by powers of two, which is exact. First each index of K gets a factor, which
// multiplies A and divides B, so that B's rows are alike. The factors' signs are mixed, so that
// activations of one sign do not add up to a large correction. Then the last axis of K is cut into
// blocks, and each block of a row of A or of a column of B is divided by a scale near its RMS.
// Of each three elements in a block, the first two are a pair.
//
// A packed f32 `contract` with no batch axes may have three further operands, which allow a target
// to use the algorithm:
//
//   [blocks, M, block + 16]   the result of `balance_blocks`, whose operand is A times the factors.
//                             Each row has its elements, its scale, and minus its correction
//   [blocks, block]           the factors' reciprocals, with 0 for the padding beyond K
//   [blocks, panels, 16]      the scales of B's columns
//
// B itself is balanced as a kernel reads it, so processors that do not use the algorithm share its
// one copy.
//
// The rounding error of a block is relative to the norms of its row and its column, and not to its
// own terms. A row or a column for which that is too much has a negative scale, and is multiplied
// plainly. docs/numerics.md has the conditions.
#ifndef PLUMB_IR_ENCODING_BALANCED_BLOCKS_H
#define PLUMB_IR_ENCODING_BALANCED_BLOCKS_H

#include "ir/ops.h"

enum { PLUMB_BALANCED_LHS = 2, PLUMB_BALANCED_FACTORS, PLUMB_BALANCED_COLUMNS, PLUMB_BALANCED_END };

// A block's length is a multiple of the unit, which is a whole number of vectors on any processor.
// Two panels of the longest block take 32 KiB of L1.
enum { PLUMB_BALANCED_UNIT = 16, PLUMB_SHORTEST_BALANCED = 96, PLUMB_LONGEST_BALANCED = 256 };
// The offsets of a row's scale and its correction from the end of its elements, and the room there.
enum { PLUMB_BALANCED_SCALE, PLUMB_BALANCED_CORRECTION, PLUMB_BALANCED_TRAILER = 16 };
enum { PLUMB_PAIR_PERIOD = 3 };
// With fewer rows, balancing B costs more than the algorithm saves.
enum { PLUMB_FAST_PRODUCT_MIN_ROWS = 40 };

// 1 if a matmul of so many rows uses the algorithm, and else 0.
static inline plumb_dim plumb_fast_product_pays(plumb_dim rows) {
  return plumb_dim_less(plumb_dim_like(rows, PLUMB_FAST_PRODUCT_MIN_ROWS - 1), rows);
}

static inline bool plumb_allows_fast_product(plumb_builder *b, MlirOperation op) {
  return plumb_kind_of(b, op) == PLUMB_OP_CONTRACT && plumb_operand_count(op) > PLUMB_BALANCED_LHS;
}

// The length of the blocks in a result of `balance_blocks`.
int64_t plumb_balanced_block(plumb_builder *b, MlirValue balanced);
// The shape of that result, for an operand whose last `k_rank` axes are K.
plumb_shape plumb_balanced_shape(plumb_builder *b, const plumb_shape *lhs, int k_rank,
                                 int64_t block);
// NULL, or why `balanced` is not what `balance_blocks` makes of a value like `lhs`.
const char *plumb_check_balanced(plumb_builder *b, MlirValue balanced, MlirValue lhs,
                                 int64_t k_rank);
// NULL, or why the three further operands do not fit a `contract` that is otherwise valid.
const char *plumb_check_fast_product(plumb_builder *b, MlirOperation contract);

#endif
