// metal.c: Apple's GPUs. Kernels go through SPIR-V to the Metal Shading Language.
#include "codegen/msl/msl.h"
#include "targets/gpu.h"

// Without fast math, Metal rounds division, sqrt and fma correctly. It converts to half to nearest
// even, and keeps its denormals. The cores and the registers are an M1 Max's.
static const plumb_gpu_capabilities apple_gpu = {.subgroup_size = 32,
                                                 .max_threads = 256,
                                                 .max_shared_words = 32768 / 4,
                                                 .cores = 32,
                                                 .registers = 128,
                                                 .has_fma = true,
                                                 .has_rounding = true,
                                                 .has_f16_conversion = true};

static plumb_gpu_capabilities capabilities(const plumb_target_options *options) {
  (void)options;
  return apple_gpu;
}

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  bool is_listing = options->form != PLUMB_BACKEND_IMAGE;
  plumb_generate_msl(b, dispatches, &apple_gpu, is_listing, options->progress, variants);
}

const plumb_target plumb_metal_target = {
    .name = "metal",
    .title = "Metal",
    .has_precision = {[PLUMB_PRECISION_STRICT] = true},
    .tensor_passes = plumb_gpu_tensor_passes,
    .dispatch_passes = plumb_gpu_dispatch_passes,
    .gpu_capabilities = capabilities,
    .launch_microseconds = 3,  // This is Vulkan's, since Metal's has not been measured.
    .generate = generate,
    .own_emit = "msl",
    .comment = "//",
};
