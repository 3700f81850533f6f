// cuda.c: NVIDIA's GPUs, from sm_80 on. Kernels go through LLVM to PTX.
#include "codegen/ptx/ptx.h"
#include "targets/gpu.h"

static plumb_gpu_capabilities capabilities(const plumb_target_options *options) {
  // The shared memory is that of sm_86 and sm_89, which have the least. The cores are an H100's.
  return (plumb_gpu_capabilities){.subgroup_size = 32,
                                  .max_threads = 1024,
                                  .max_shared_words = 99 * 256,
                                  .cores = 132,
                                  .has_fma = true,
                                  .has_rounding = true,
                                  .has_f16_conversion = true,
                                  .has_tensor_cores = true,
                                  .has_async_copy = true,
                                  .has_dependent_launch = true,
                                  .allows_tf32 = options->precision == PLUMB_PRECISION_TF32};
}

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  plumb_ptx_request request = {.arch = options->cuda_arch,
                               .gpu = capabilities(options),
                               .form = options->form,
                               .progress = options->progress};
  plumb_generate_ptx(b, dispatches, &request, variants);
}

// Tensor cores have eight or more times the rate of f32, of which whole layers reach about half.
static plumb_layer_speeds layer_speeds(const plumb_target_options *options) {
  (void)options;
  return (plumb_layer_speeds){.in = {[PLUMB_LAYER_F16] = 4, [PLUMB_LAYER_BF16] = 4}};
}

const plumb_target plumb_cuda_target = {
    .name = "cuda",
    .title = "CUDA",
    .has_precision = {[PLUMB_PRECISION_STRICT] = true,
                      [PLUMB_PRECISION_TF32] = true,
                      [PLUMB_PRECISION_F16] = true,
                      [PLUMB_PRECISION_BF16] = true},
    .layer_speeds = layer_speeds,
    .tensor_passes = plumb_gpu_tensor_passes,
    .dispatch_passes = plumb_gpu_dispatch_passes,
    .gpu_capabilities = capabilities,
    .generate = generate,
    .own_emit = "ptx",
    .uses_llvm = true,
    .comment = "//",
};
