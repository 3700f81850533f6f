// passes.h: rewrites of a function in the tensor dialect. passes/table.c gives each its name.
//
// Most are one plumb_walk, which builds a new value and gives it to plumb_replace. A pass stays
// linear, and shallow on the stack, by bounding each search through operands. Before it computes on
// weights it asks plumb_can_afford.
#ifndef PLUMB_PASSES_PASSES_H
#define PLUMB_PASSES_PASSES_H

#include "ir/builder.h"

typedef void plumb_pass(plumb_builder *b, MlirOperation function);

// Computes once what a block computes several times.
plumb_pass plumb_merge_duplicates;
// Evaluates what depends only on weights, unless the result would be larger than they are.
plumb_pass plumb_fold_constants;
// The same, but leaves narrow weights narrow, for a target that can multiply them as they are.
plumb_pass plumb_fold_without_widening;
// Moves views past their users, so that each operation works in the memory order of its latest
// operand. Transposes around convolutions meet and cancel: this is the layout pass.
plumb_pass plumb_sink_views;
// Computes a fixed-point product in 32 bits, where that is enough.
plumb_pass plumb_narrow_rescales;
// Makes one table of a function of a small integer that looks into several.
plumb_pass plumb_join_tables;
// Computes only the row that is read, where just one is.
plumb_pass plumb_skip_unread_rows;
// Leaves out the taps of a convolution that meet only padding, as widely dilated ones may.
plumb_pass plumb_drop_idle_taps;
// Multiplies dequantised operands as integers. It must see weights before they are folded.
plumb_pass plumb_use_integer_products;
// Folds the division that quantises an integer product into the scale and bias before it.
plumb_pass plumb_fold_requantization;
// Folds a scale and shift of each output channel into the weights and bias before it.
plumb_pass plumb_fold_normalization;

// The rest prepare for a target.
// Fills the lanes of a convolution that has few outputs, by giving each tap outputs of its own.
plumb_pass plumb_make_taps_columns;
// Rewrites the 3x3 convolutions on which fewer multiplications outweigh larger weights.
plumb_pass plumb_use_winograd;
// Turns a convolution into a contraction, or a sum of products, over windows of its padded input.
plumb_pass plumb_expand_convolutions;
// Multiplies 8-bit codes as they are stored, four at a time, and corrects for their zero points
// afterwards. The processor takes the left bytes as unsigned, or as signed. No view may sink later.
plumb_pass plumb_multiply_unsigned_bytes, plumb_multiply_signed_bytes;
// Leaves quantised weights that multiply floats as codes, for the kernel to widen.
plumb_pass plumb_keep_weights_quantized;
// Packs the right operands of the other contractions in panels. Small integers are multiplied as
// pairs of i16, and all else in the type that it accumulates in.
plumb_pass plumb_pack_contractions;
// The same, but rounds f32 that meets weights to bf16, to be multiplied in pairs.
plumb_pass plumb_pack_in_bf16;
// A GPU's forms of those: of bytes, and of the others, with f32 as it is or rounded.
plumb_pass plumb_multiply_stored_bytes;
plumb_pass plumb_line_up_contractions, plumb_line_up_in_f16, plumb_line_up_in_bf16;
// Makes one product of those that multiply the same operand by different weights.
plumb_pass plumb_join_sibling_products;
// Reduces a few long rows in two steps, the first of which a whole GPU can share; and for the cores
// of a CPU, just one or two.
plumb_pass plumb_split_long_rows, plumb_split_lone_rows;
// Stores each weight in the order in which it is read, and only the part that is read.
plumb_pass plumb_arrange_weights;
// These follow it. One packs an operand that a loop does not change only once, and the other lets
// an embedding read the packed copy of its table.
plumb_pass plumb_pack_before_loops, plumb_share_tied_weights;

#endif
