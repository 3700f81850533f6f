#include "driver/targets.h"

#include <string.h>

#include "codegen/cpu/kernels.h"
#include "codegen/msl/msl.h"
#include "codegen/ptx/ptx.h"
#include "codegen/spirv/spirv.h"

static bool has_precision(const plumb_settings *settings, const char *name) {
  return strcmp(settings->options.precision, name) == 0;
}

static plumb_backend_form form_of(const plumb_settings *settings) {
  if (settings->emit >= PLUMB_EMIT_MODULE) return PLUMB_BACKEND_IMAGE;
  return settings->emit == PLUMB_EMIT_LLVM ? PLUMB_BACKEND_LLVM : PLUMB_BACKEND_ASM;
}

static const char *passes_for_cpu(plumb_builder *b, const plumb_settings *settings) {
  bool is_arm = strcmp(settings->machines->architecture, "aarch64") == 0;
  return plumb_format(b->arena,
                      "taps-as-columns,winograd,im2col,cse,fold-without-widening,sink-views,"
                      "split-reductions-cpu,pack-quantized-weights,%s,%s,cse,fold-constants,cse,"
                      "arrange-weights,hoist-packing,share-tied-weights",
                      is_arm ? "pack-i8-matmuls" : "pack-u8-matmuls",
                      has_precision(settings, "bf16") ? "pack-matmuls-bf16" : "pack-matmuls");
}

static plumb_band_limits limits_for_cpu(const plumb_settings *settings) {
  (void)settings;
  return PLUMB_ANY_BAND;
}

static void generate_for_cpu(plumb_builder *b, const plumb_settings *settings,
                             MlirModule dispatches, plumb_progress progress,
                             plumb_variants *variants) {
  plumb_cpu_request request = {settings->machines, settings->machine_count, form_of(settings),
                               progress};
  plumb_generate_cpu_code(b, dispatches, &request, variants);
}

static const char *gpu_passes_with(plumb_builder *b, const char *packing) {
  return plumb_format(b->arena,
                      "im2col,cse,fold-without-widening,sink-views,horizontal-fusion,"
                      "split-reductions-gpu,pack-gpu-int8-matmuls,%s,cse,fold-constants,cse,"
                      "arrange-weights",
                      packing);
}

static const char *passes_for_gpu(plumb_builder *b, const plumb_settings *settings) {
  (void)settings;
  return gpu_passes_with(b, "pack-gpu-matmuls");
}

// The scores of attention lie in shared memory, as words.
static plumb_band_limits limits_for_gpu(plumb_gpu_capabilities facts) {
  return (plumb_band_limits){plumb_gpu_longest_scores(&facts), sizeof(uint32_t)};
}

static const char *passes_for_cuda(plumb_builder *b, const plumb_settings *settings) {
  if (has_precision(settings, "f16")) return gpu_passes_with(b, "pack-gpu-matmuls-f16");
  if (has_precision(settings, "bf16")) return gpu_passes_with(b, "pack-gpu-matmuls-bf16");
  return passes_for_gpu(b, settings);
}

static plumb_band_limits limits_for_cuda(const plumb_settings *settings) {
  (void)settings;
  return limits_for_gpu(plumb_ptx_capabilities(&(plumb_ptx_request){0}));
}

static void generate_for_cuda(plumb_builder *b, const plumb_settings *settings,
                              MlirModule dispatches, plumb_progress progress,
                              plumb_variants *variants) {
  plumb_ptx_request request = {settings->cuda_arch, has_precision(settings, "tf32"),
                               form_of(settings), progress};
  plumb_generate_ptx(b, dispatches, &request, variants);
}

static plumb_band_limits limits_for_vulkan(const plumb_settings *settings) {
  return limits_for_gpu(
      plumb_spirv_capabilities(&(plumb_spirv_request){settings->is_vulkan_baseline}));
}

static void generate_for_vulkan(plumb_builder *b, const plumb_settings *settings,
                                MlirModule dispatches, plumb_progress progress,
                                plumb_variants *variants) {
  plumb_spirv_request request = {settings->is_vulkan_baseline, settings->emit < PLUMB_EMIT_MODULE,
                                 progress};
  plumb_generate_spirv(b, dispatches, &request, variants);
}

static plumb_band_limits limits_for_metal(const plumb_settings *settings) {
  (void)settings;
  return limits_for_gpu(plumb_msl_capabilities);
}

static void generate_for_metal(plumb_builder *b, const plumb_settings *settings,
                               MlirModule dispatches, plumb_progress progress,
                               plumb_variants *variants) {
  plumb_generate_msl(b, dispatches, settings->emit < PLUMB_EMIT_MODULE, progress, variants);
}

static const char gpu_dispatch[] = "form-dispatches,hoist-halo-fills";

const plumb_target_stages plumb_stages_of[PLUMB_TARGET_COUNT] = {
    [PLUMB_TARGET_CPU] = {passes_for_cpu, limits_for_cpu, "form-dispatches", generate_for_cpu,
                          "//"},
    [PLUMB_TARGET_CUDA] = {passes_for_cuda, limits_for_cuda, gpu_dispatch, generate_for_cuda, "//"},
    [PLUMB_TARGET_VULKAN] = {passes_for_gpu, limits_for_vulkan, gpu_dispatch, generate_for_vulkan,
                             ";"},
    [PLUMB_TARGET_METAL] = {passes_for_gpu, limits_for_metal, gpu_dispatch, generate_for_metal,
                            "//"},
};
