// vulkan.c: any GPU with Vulkan 1.1. Kernels are written as SPIR-V directly.
#include "codegen/spirv/spirv.h"
#include "targets/gpu.h"

// A thread of Intel's has at most 128 registers, and its messages to memory take some. Mesa's
// compiler for Tiger Lake spilled in none of the benchmark's tiles with an estimate of up to 104.
enum { INTEGRATED_REGISTERS = 104 };
// A SIMD of AMD's RDNA 2 has 512 for each of 64 lanes, so this leaves room for three subgroups.
enum { DISCRETE_REGISTERS = 168 };

// This asks for no more than the specification promises.
static const plumb_vulkan_device baseline = {
    .name = "vulkan-baseline",
    .gpu = {.subgroup_size = PLUMB_NO_SUBGROUPS,
            .max_threads = PLUMB_VULKAN_MIN_THREADS,
            .max_shared_words = PLUMB_VULKAN_MIN_SHARED_BYTES / 4,
            .cores = 8,
            .registers = INTEGRATED_REGISTERS,
            .has_windows = true,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = PLUMB_VULKAN_MIN_DESCRIPTORS,
    .has_no_features = true,
};

// Laptops and phones have this much.
static const plumb_vulkan_device integrated = {
    .name = "vulkan",
    .gpu = {.subgroup_size = PLUMB_SUBGROUP_VARIES,
            .max_threads = 256,
            .max_shared_words = 32768 / 4,
            .cores = 16,
            .registers = INTEGRATED_REGISTERS,
            .has_windows = true,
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
            .registers = INTEGRATED_REGISTERS,
            .has_windows = true,
            .has_fma = true,
            .has_rounding = true,
            .has_approximate_math = true},
    .descriptors = 16,
    .has_no_features = true,
};

// Recent GPUs convert f16 as IEEE 754 does if they are asked to, and have 64-bit integers. A
// variant needs either only if its kernels use it.
static plumb_vulkan_device with_native_types(const char *name) {
  plumb_vulkan_device device = integrated;
  device.name = name;
  device.gpu.has_f16_conversion = true;
  device.has_int64 = true;
  return device;
}

// A discrete GPU has more cores and registers, and no small limit on a buffer. The cores are an
// H100's, for which the costs of tiles were fitted.
static plumb_vulkan_device discrete(const char *name, int shared_bytes) {
  plumb_vulkan_device device = with_native_types(name);
  device.gpu.max_shared_words = shared_bytes / 4;
  device.gpu.cores = 132;
  device.gpu.registers = DISCRETE_REGISTERS;
  device.gpu.has_windows = false;
  device.is_discrete = true;
  return device;
}

// Every GPU with matrix units has these two. NVIDIA's and Intel's cannot multiply u8 by i8.
static const plumb_mma_types mma[] = {{PLUMB_F16, PLUMB_F16}, {PLUMB_I8, PLUMB_I8}};

static plumb_vulkan_device with_matrices(plumb_vulkan_device device) {
  device.gpu.mma = mma;
  device.gpu.mma_count = PLUMB_COUNT(mma);
  device.gpu.has_cooperative_matrices = true;
  return device;
}

static plumb_gpu_capabilities capabilities(const plumb_target_options *options) {
  return options->is_vulkan_baseline ? baseline.gpu : integrated.gpu;
}

static void generate(plumb_builder *b, const plumb_target_options *options, MlirModule dispatches,
                     plumb_variants *variants) {
  // AMD's driver for Windows gives even a discrete GPU only 32 KiB of shared memory.
  const plumb_vulkan_device devices[] = {with_matrices(discrete("vulkan-matrix-discrete", 32768)),
                                         with_matrices(with_native_types("vulkan-matrix")),
                                         discrete("vulkan-48k", 49152),
                                         discrete("vulkan-discrete", 32768),
                                         integrated,
                                         portable};
  bool is_baseline = options->is_vulkan_baseline, is_listing = options->form != PLUMB_BACKEND_IMAGE;
  plumb_spirv_request request = {
      .devices = is_baseline ? &baseline : devices,
      // A listing leaves out the portable variant.
      .device_count = is_baseline ? 1 : PLUMB_COUNT(devices) - is_listing,
      .is_baseline = is_baseline,
      .is_listing = is_listing,
      .progress = options->progress};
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
