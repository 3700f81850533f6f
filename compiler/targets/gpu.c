#include "targets/gpu.h"

static bool rounds_to_f16(const plumb_target_options *options) {
  return options->precision == PLUMB_PRECISION_F16;
}

static bool rounds_to_bf16(const plumb_target_options *options) {
  return options->precision == PLUMB_PRECISION_BF16;
}

// With tf32 the operands stay f32 in memory, and the kernel rounds them.
static bool keeps_f32(const plumb_target_options *options) {
  return !rounds_to_f16(options) && !rounds_to_bf16(options);
}

static bool needs_signed_bytes(const plumb_target_options *options) {
  return options->needs_signed_bytes;
}

static bool mixes_signs(const plumb_target_options *options) {
  return !needs_signed_bytes(options);
}

// The attention kernel may read Q, K, V and its bounds from four different memories, and Vulkan's
// baseline binds only four, including the result. A staged kernel may also write several.
static bool binds_enough_buffers(const plumb_target_options *options) {
  return !options->is_vulkan_baseline;
}

static bool attends_to_halves(const plumb_target_options *options) {
  return options->attends_on_tensor_cores && options->precision == PLUMB_PRECISION_STRICT;
}

static bool attends_to_rounded(const plumb_target_options *options) {
  return options->attends_on_tensor_cores && options->precision != PLUMB_PRECISION_STRICT;
}

const plumb_pipeline_step plumb_gpu_tensor_passes[] = {
    {"raise-half-attention", attends_to_halves},
    {"raise-rounded-attention", attends_to_rounded},
    {"raise-long-attention", binds_enough_buffers},
    {"decompose-topk"},
    // Convolutions become matmuls.
    {"im2col"},
    {"cse"},
    {"fold-constants"},
    {"sink-views"},
    // Launches are made few, and large enough to fill the device.
    {"horizontal-fusion"},
    {"split-reductions-gpu"},
    {"decompose-fft-gpu"},
    // Each matmul is packed by the first of these that takes it.
    {"pack-gpu-int8-matmuls", mixes_signs},
    {"pack-gpu-signed-matmuls", needs_signed_bytes},
    {"pack-gpu-matmuls", keeps_f32},
    {"pack-gpu-matmuls-f16", rounds_to_f16},
    {"pack-gpu-matmuls-bf16", rounds_to_bf16},
    // The packing of weights is evaluated now, and not in each run.
    {"cse"},
    {"fold-constants"},
    {"split-attention-keys-gpu"},
    {"bound-long-attention-keys"},
    {"cse"},
    {"hoist-parameters"},
    {"decompose-dequantize"},
    {"arrange-weights"},
    {"share-tied-weights"},
    {"decompose-pack"},
    // This follows the last CSE, which would share one mask among the layers, and so store it.
    {"fuse-attention-masks"},
    {0},
};

const plumb_pipeline_step plumb_gpu_dispatch_passes[] = {
    {"form-dispatches"},
    {"split-k", binds_enough_buffers},
    {"stage-rows", binds_enough_buffers},
    {"hoist-halo-fills"},
    {"plan-memory"},
    {"insert-barriers"},
    {0},
};
