#include "passes/table.h"

#include <string.h>

#include "ir/tensor/dequantize.h"
#include "ir/tensor/pack.h"
#include "passes/passes.h"
#include "program/planning.h"

const plumb_pass_info plumb_passes[] = {
    {"cse", PLUMB_STAGE_PACKED, plumb_cse, "compute once what a block computes several times"},
    {"fold-constants", PLUMB_STAGE_PACKED, plumb_fold_constants,
     "evaluate what depends only on weights, unless the result would outgrow them"},
    {"fold-without-widening", PLUMB_STAGE_TENSOR, plumb_fold_without_widening,
     "fold constants, but leave the weights of int8 matmuls in 8 bits"},
    {"sink-views", PLUMB_STAGE_TENSOR, plumb_sink_views,
     "move transposes and reshapes past their users until they cancel, which chooses the layout"},
    {"narrow-rescales", PLUMB_STAGE_TENSOR, plumb_narrow_rescales,
     "compute a fixed-point rescale in 32 bits where its ranges allow"},
    {"fuse-lookup-tables", PLUMB_STAGE_TENSOR, plumb_fuse_lookup_tables,
     "make one lookup table of a costly function of a small integer"},
    {"skip-unread-rows", PLUMB_STAGE_TENSOR, plumb_skip_unread_rows,
     "compute only the position of an axis that is read, where just one is"},
    {"drop-padding-taps", PLUMB_STAGE_TENSOR, plumb_drop_padding_taps,
     "leave out the taps of a convolution that meet only padding"},
    {"integer-matmuls", PLUMB_STAGE_TENSOR, plumb_integer_matmuls,
     "multiply dequantised operands as integers, and scale the accumulators"},
    {"raise-dequantize", PLUMB_STAGE_TENSOR, plumb_raise_dequantize,
     "make one dequantize of the casts and arithmetic that widen quantised or f16 weights"},
    {"sink-dequantize", PLUMB_STAGE_TENSOR, plumb_sink_dequantize,
     "dequantise an embedding after its gather, and a matmul's weights as its right operand"},
    {"fold-normalization", PLUMB_STAGE_TENSOR, plumb_fold_normalization,
     "fold a scale and a shift of each channel into the weights and bias before them"},
    {"fold-requantization", PLUMB_STAGE_TENSOR, plumb_fold_requantization,
     "fold the division that quantises a result into the scale and bias before it"},
    {"raise-attention", PLUMB_STAGE_TENSOR, plumb_raise_attention,
     "make one attention op of a matmul, a softmax and a matmul, with any masks and repeated "
     "heads"},
    {"raise-long-attention", PLUMB_STAGE_TENSOR, plumb_raise_long_attention,
     "the same for a GPU, only where there may be more than 2,048 keys"},
    {"taps-as-columns", PLUMB_STAGE_TENSOR, plumb_taps_as_columns,
     "fill the SIMD lanes of a convolution that has few outputs with its taps"},
    {"winograd", PLUMB_STAGE_TENSOR, plumb_winograd,
     "compute a 3x3 convolution by Winograd's algorithm, where that is faster and as accurate"},
    {"im2col", PLUMB_STAGE_TENSOR, plumb_im2col,
     "turn each convolution into a matmul or a reduction over a view of its windows",
     .is_required = true},
    {"horizontal-fusion", PLUMB_STAGE_TENSOR, plumb_horizontal_fusion,
     "make one matmul of those that multiply the same operand by different weights"},
    {"split-reductions-cpu", PLUMB_STAGE_TENSOR, plumb_split_reductions_cpu,
     "reduce one or two long rows in two steps, so that threads can share them"},
    {"split-reductions-gpu", PLUMB_STAGE_TENSOR, plumb_split_reductions_gpu,
     "reduce a few long rows in two steps, so that workgroups can share them"},
    {"pack-quantized-weights", PLUMB_STAGE_PACKED, plumb_pack_quantized_weights,
     "for a CPU, pack quantised weights in blocks, which the matmul dequantises"},
    {"pack-u8-matmuls", PLUMB_STAGE_PACKED, plumb_pack_u8_matmuls,
     "for a CPU, pack 8-bit matmuls for a dot product whose left operand is unsigned"},
    {"pack-i8-matmuls", PLUMB_STAGE_PACKED, plumb_pack_i8_matmuls,
     "for a CPU, pack 8-bit matmuls for a dot product whose left operand is signed"},
    {"pack-matmuls", PLUMB_STAGE_PACKED, plumb_pack_matmuls,
     "for a CPU, pack the right operand of each other matmul in panels", .is_required = true},
    {"pack-matmuls-bf16", PLUMB_STAGE_PACKED, plumb_pack_matmuls_bf16,
     "the same, but round f32 that meets weights to bf16", .is_required = true},
    {"pack-gpu-int8-matmuls", PLUMB_STAGE_PACKED, plumb_pack_gpu_int8_matmuls,
     "for a GPU, multiply 8-bit operands as they are stored"},
    {"pack-gpu-matmuls", PLUMB_STAGE_PACKED, plumb_pack_gpu_matmuls,
     "for a GPU, give both operands of each other matmul K as their last axis",
     .is_required = true},
    {"pack-gpu-matmuls-f16", PLUMB_STAGE_PACKED, plumb_pack_gpu_matmuls_f16,
     "the same, but round f32 operands to f16", .is_required = true},
    {"pack-gpu-matmuls-bf16", PLUMB_STAGE_PACKED, plumb_pack_gpu_matmuls_bf16,
     "the same, but round f32 operands to bf16", .is_required = true},
    {"decompose-dequantize", PLUMB_STAGE_PACKED, plumb_decompose_dequantize,
     "turn each dequantize that is left into maps, which fuse into their readers",
     .is_required = true},
    {"arrange-weights", PLUMB_STAGE_PACKED, plumb_arrange_weights,
     "store each weight in the order in which it is read, and only the part that is"},
    {"hoist-packing", PLUMB_STAGE_PACKED, plumb_hoist_packing,
     "pack an operand that a loop does not change only once, before the loop"},
    {"share-tied-weights", PLUMB_STAGE_PACKED, plumb_share_tied_weights,
     "let an embedding read the packed weights of the matmul that is tied to it"},
    {"decompose-pack", PLUMB_STAGE_PACKED, plumb_decompose_pack,
     "turn each pack that is left into a pad and a view, through which its producer can store",
     .is_required = true},
    {"split-attention-keys-cpu", PLUMB_STAGE_PACKED, plumb_split_attention_keys_cpu,
     "split the keys of an attention that has few queries, so that threads can share them"},
    {"split-attention-keys-gpu", PLUMB_STAGE_PACKED, plumb_split_attention_keys_gpu,
     "the same for a GPU, which wants more and longer spans"},
    {"bound-attention-keys", PLUMB_STAGE_PACKED, plumb_bound_attention_keys,
     "find the keys that a causal mask, a window or a length leaves visible, to skip the others"},
    {"fuse-attention-masks", PLUMB_STAGE_PACKED, plumb_fuse_attention_masks,
     "compute each attention's mask inside its kernel, so that the mask is never stored"},
    {"form-dispatches", PLUMB_STAGE_DISPATCH, NULL,
     "fuse operations into kernels, and write the program that launches them", .is_required = true},
    {"hoist-halo-fills", PLUMB_STAGE_KERNELS, plumb_hoist_halo_fills,
     "fill a padded buffer's halo beside an earlier launch, which saves a barrier"},
    {"plan-memory", PLUMB_STAGE_PROGRAM, plumb_plan_memory,
     "assign temporaries to slots of the arena by their live ranges", .is_required = true},
    {"insert-barriers", PLUMB_STAGE_PROGRAM, plumb_insert_barriers,
     "add a barrier wherever a launch would race with an earlier one", .is_required = true},
    {0},
};

const plumb_pass_info *plumb_next_pass(plumb_builder *b, const char **names) {
  const char *name = *names;
  if (!name || !*name) return NULL;
  size_t length = strcspn(name, ",");
  *names += length + (name[length] == ',');
  for (const plumb_pass_info *pass = plumb_passes; pass->name; pass++)
    if (strlen(pass->name) == length && memcmp(pass->name, name, length) == 0) return pass;
  plumb_stop(b, PLUMB_INVALID_ARGUMENT,
             "there is no pass '%.*s'; plumb-opt --list-passes names them", (int)length, name);
}
