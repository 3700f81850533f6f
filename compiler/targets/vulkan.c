// vulkan.c: any GPU with Vulkan 1.1. Kernels are written as SPIR-V directly.
#include "codegen/spirv/spirv.h"
#include "targets/gpu.h"

// This asks for no more than the specification promises.
static const plumb_vulkan_device baseline = {
    .name = "vulkan-baseline",
    .gpu = {.subgroup_size = PLUMB_NO_SUBGROUPS,
            .max_threads = PLUMB_VULKAN_MIN_THREADS,
            .max_shared_words = PLUMB_VULKAN_MIN_SHARED_BYTES / 4,
            .cores = 8,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = PLUMB_VULKAN_MIN_DESCRIPTORS,
    .has_no_features = true,
};

// Laptops and phones have this much.
static const plumb_vulkan_device mainstream = {
    .name = "vulkan",
    .gpu = {.subgroup_size = PLUMB_SUBGROUP_VARIES,
            .max_threads = 256,
            .max_shared_words = 32768 / 4,
            .cores = 16,
            .has_dot_product = true,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = 16,
};

// Android promises none of the features that the default uses. This has the default's limits, since
// the same dispatches must fit it.
static const plumb_vulkan_device portable = {
    .name = "vulkan-portable",
    .gpu = {.subgroup_size = PLUMB_NO_SUBGROUPS,
            .max_threads = 256,
            .max_shared_words = 32768 / 4,
            .cores = 8,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = 16,
    .has_no_features = true,
};

// Only large GPUs have 48 KiB of shared memory, and they have no small limit on a buffer.
static const plumb_vulkan_device large = {
    .name = "vulkan-48k",
    .gpu = {.subgroup_size = PLUMB_SUBGROUP_VARIES,
            .max_threads = 256,
            .max_shared_words = 49152 / 4,
            .cores = 132,
            .has_dot_product = true,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = 16,
    .has_large_buffers = true,
};

// Every GPU with matrix units has these two. NVIDIA's and Intel's cannot multiply u8 by i8.
static const plumb_mma_types mma[] = {{PLUMB_F16, PLUMB_F16}, {PLUMB_I8, PLUMB_I8}};

// One variant serves them all, from a laptop's to a server's, so its cores lie between theirs.
static plumb_vulkan_device with_matrices(void) {
  plumb_vulkan_device device = mainstream;
  device.name = "vulkan-matrix";
  device.gpu.cores = 64;
  device.gpu.mma = mma;
  device.gpu.mma_count = PLUMB_COUNT(mma);
  device.gpu.has_cooperative_matrices = true;
  device.has_int64 = true;
  return device;
}

static plumb_spirv_request request_for(const plumb_target_options *options) {
  bool is_baseline = options->is_vulkan_baseline;
  return (plumb_spirv_request){.largest = is_baseline ? &baseline : &large,
                               .smallest = is_baseline ? &baseline : &mainstream,
                               .fallback = is_baseline ? NULL : &portable,
                               .is_baseline = is_baseline,
                               .is_listing = options->form != PLUMB_BACKEND_IMAGE,
                               .progress = options->progress};
}

static plumb_gpu_capabilities capabilities(const plumb_target_options *options) {
  return request_for(options).smallest->gpu;
}

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  plumb_spirv_request request = request_for(options);
  plumb_vulkan_device matrices = with_matrices();
  if (!request.is_baseline) request.with_matrices = &matrices;
  plumb_generate_spirv(b, dispatches, &request, variants);
}

const plumb_target plumb_vulkan_target = {
    .name = "vulkan",
    .title = "Vulkan",
    .has_precision = {[PLUMB_PRECISION_STRICT] = true, [PLUMB_PRECISION_F16] = true},
    .needs_signed_bytes = true,
    .tensor_passes = plumb_gpu_tensor_passes,
    .dispatch_passes = plumb_gpu_dispatch_passes,
    .gpu_capabilities = capabilities,
    .launch_microseconds = 3,  // Measured on an H200.
    .generate = generate,
    .own_emit = "spirv",
    .comment = ";",
};
