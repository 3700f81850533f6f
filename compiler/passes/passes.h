// passes.h: rewrites of a function in the tensor dialect. Each is named after its row in
// passes/table.c, which says what it does. The comments here say where it may run.
//
// Most are one plumb_walk, which builds a new value and gives it to plumb_replace. A pass bounds
// each search through operands, so that it stays linear and its stack stays shallow. Before it
// computes on weights it asks plumb_can_afford.
#ifndef PLUMB_PASSES_PASSES_H
#define PLUMB_PASSES_PASSES_H

#include "ir/builder.h"

typedef void plumb_pass(plumb_builder *b, MlirOperation function);

// These simplify the model for every target.
plumb_pass plumb_cse;
plumb_pass plumb_fold_constants;
plumb_pass plumb_sink_views;
plumb_pass plumb_unroll_loops;
plumb_pass plumb_fuse_lookup_tables;
plumb_pass plumb_skip_unread_rows;
plumb_pass plumb_drop_padding_taps;
plumb_pass plumb_raise_topk;
// It runs first, before constant folding widens the weights. The next four read its operations.
plumb_pass plumb_raise_quantization;
plumb_pass plumb_integer_matmuls, plumb_fold_requantization;
plumb_pass plumb_cancel_quantize_pairs, plumb_narrow_rescales;
// It follows those. Every later pass may take a `dequantize` to be one of weights.
plumb_pass plumb_decompose_quantize;
// They run in this order, before constant folding would widen the weights.
plumb_pass plumb_sink_dequantize, plumb_fit_weights_to_blocks;
plumb_pass plumb_fold_normalization;
// These take the whole module, once its weights have been folded.
plumb_pass plumb_store_weights_f16, plumb_store_weights_bf16;
plumb_pass plumb_store_weights_int8, plumb_store_weights_int4;

// These choose algorithms for a target.
plumb_pass plumb_taps_as_columns;
plumb_pass plumb_winograd;
plumb_pass plumb_align_channels, plumb_sink_projections, plumb_narrow_on_store;
plumb_pass plumb_reduce_depth_multipliers;
plumb_pass plumb_im2col;
plumb_pass plumb_fast_inner_product, plumb_find_small_pairs;  // They read packed weights.
plumb_pass plumb_horizontal_fusion;
plumb_pass plumb_decompose_topk;
// These choose layouts, so no view may sink after them.
plumb_pass plumb_decompose_fft_cpu, plumb_decompose_fft_gpu;
// These go by the layouts that sink-views has chosen.
plumb_pass plumb_reduce_thin_matmuls, plumb_transpose_matmuls;
plumb_pass plumb_gather_channels_last, plumb_broadcast_repeats;
plumb_pass plumb_split_reductions_cpu, plumb_split_reductions_gpu;

// These give matmuls the operand layouts that a target's kernels read. Each leaves alone a matmul
// that is packed already, so the specialised ones run first. No view may sink after them.
plumb_pass plumb_pack_scaled_matmuls, plumb_pack_quantized_weights;
plumb_pass plumb_pack_u8_matmuls, plumb_pack_i8_matmuls, plumb_pack_bf16_pairs;
plumb_pass plumb_pack_matmuls, plumb_pack_matmuls_bf16;
plumb_pass plumb_pack_gpu_int8_matmuls, plumb_pack_gpu_signed_matmuls;
plumb_pass plumb_pack_gpu_matmuls, plumb_pack_gpu_matmuls_f16, plumb_pack_gpu_matmuls_bf16;

// These run last, in this order, on matmuls that are packed.
plumb_pass plumb_share_tied_parameters;  // A step of the next.
plumb_pass plumb_hoist_parameters;       // It takes the whole module.
plumb_pass plumb_arrange_weights;
plumb_pass plumb_hoist_packing;
void plumb_share_tied_weights(plumb_builder *b, MlirOperation module);

// No CSE may follow it.
plumb_pass plumb_store_widened;

// These come last on a microcontroller, in this order. No CSE or constant folding may follow them.
plumb_pass plumb_round_by_addition, plumb_fold_depthwise_zero_points;
plumb_pass plumb_widen_on_load, plumb_fuse_padding;

// Replaces matmul, softmax and matmul by an `attention` op. The second does so only where the
// scores could be too large to store.
plumb_pass plumb_raise_attention, plumb_raise_long_attention;
// For tensor cores: the same where Q, K and V are f16 or bf16, and where any type may be rounded.
plumb_pass plumb_raise_half_attention, plumb_raise_rounded_attention;
// These refine that op: they split its keys among tasks if it has few queries, bound the keys that
// each query sees, and give it a private copy of its mask's maps. No CSE may follow the last.
plumb_pass plumb_split_attention_keys_cpu, plumb_split_attention_keys_gpu;
plumb_pass plumb_bound_attention_keys, plumb_bound_long_attention_keys;
plumb_pass plumb_fuse_attention_masks;
// It comes after the keys are bounded, and only a CPU runs it.
plumb_pass plumb_scale_attention_operands;

void plumb_find_caches(plumb_builder *b, MlirOperation module);
// This comes just before matmuls are packed, since the passes before it may change the weights.
void plumb_narrow_exact_weights(plumb_builder *b, MlirOperation module);

#endif
