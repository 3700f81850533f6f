// cuda.c: NVIDIA's GPUs, from sm_75 on. Kernels go through LLVM to PTX.
#include "codegen/ptx/ptx.h"
#include "targets/gpu.h"

// Each generation multiplies the rows of the one before, and more.
enum { TURING_MMA = 5, AMPERE_MMA = 6, TF32_MMA = 7 };
static const plumb_mma_types mma[TF32_MMA] = {
    {PLUMB_F16, PLUMB_F16}, {PLUMB_I8, PLUMB_I8},     {PLUMB_U8, PLUMB_U8},  {PLUMB_I8, PLUMB_U8},
    {PLUMB_U8, PLUMB_I8},   {PLUMB_BF16, PLUMB_BF16}, {PLUMB_F32, PLUMB_F32}};

// The cores are a T4's.
static const plumb_gpu_capabilities turing = {.subgroup_size = 32,
                                              .max_threads = 1024,
                                              .max_shared_words = 64 * 256,
                                              .cores = 40,
                                              .registers = 255,
                                              .has_fma = true,
                                              .has_rounding = true,
                                              .has_f16_conversion = true,
                                              .mma = mma,
                                              .mma_count = TURING_MMA};

static plumb_gpu_capabilities capabilities(const plumb_target_options *options) {
  plumb_gpu_capabilities gpu = turing;
  if (options->cuda_arch < PLUMB_AMPERE_ARCH) return gpu;
  // The shared memory is that of sm_86 and sm_89, which have the least. The cores are an H100's.
  gpu.max_shared_words = 99 * 256;
  gpu.cores = 132;
  gpu.has_async_copy = gpu.has_dependent_launch = true;
  gpu.mma_count = options->precision == PLUMB_PRECISION_TF32 ? TF32_MMA : AMPERE_MMA;
  return gpu;
}

// Turing's kernels would be slow on later GPUs, so those get their own, which come first.
static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  if (options->cuda_arch < PLUMB_AMPERE_ARCH && options->form == PLUMB_BACKEND_IMAGE) {
    plumb_target_options later = *options;
    later.cuda_arch = PLUMB_AMPERE_ARCH;
    generate(b, &later, dispatches, variants);
  }
  plumb_ptx_request request = {.arch = options->cuda_arch,
                               .gpu = capabilities(options),
                               .form = options->form,
                               .progress = options->progress};
  plumb_generate_ptx(b, dispatches, &request, variants);
}

// Tensor cores have eight or more times the rate of f32, of which whole layers reach about half.
static plumb_layer_speeds layer_speeds(const plumb_target_options *options) {
  plumb_gpu_capabilities gpu = capabilities(options);
  bool has_bf16 = plumb_gpu_has_mma(&gpu, PLUMB_BF16, PLUMB_BF16);
  return (plumb_layer_speeds){.in = {[PLUMB_LAYER_F16] = 4, [PLUMB_LAYER_BF16] = has_bf16 ? 4 : 0}};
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
    .attends_on_tensor_cores = true,
    .launch_microseconds = 1.4,  // Measured in a CUDA graph on an H200, with 1,056 workgroups.
    .generate = generate,
    .own_emit = "ptx",
    .uses_llvm = true,
    .comment = "//",
};
