// spirv.c: the Vulkan variant: its kernels' descriptors, and what it needs of a device.
#include "codegen/spirv/spirv.h"

#include <inttypes.h>
#include <spirv-tools/libspirv.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/spirv/writer.h"
#include "module/matrices.h"

typedef struct generator {
  plumb_builder *b;
  const plumb_spirv_request *request;
  const plumb_vulkan_device *device;
  plumb_gpu_code code;
  uint32_t **descriptors;  // For each unit.
  int max_descriptors;
  bool has_windows;
  int64_t max_range;  // The bytes of the largest static buffer that has no windows.
  bool has_uniform_arguments;
  PLUMB_LIST(const char *) features;
} generator;

// A descriptor may start up to 256 bytes before its buffer, and end up to 16 after it.
static int64_t further_windows(const plumb_gpu_pointer *pointer) {
  enum { MOST_SLACK = 256 + 16 };
  return (pointer->bytes + MOST_SLACK - 1) / PLUMB_WINDOW_BYTES;
}

// A buffer that is too large for one descriptor is seen through several *windows*, each of which is
// a descriptor. A kernel has them only if there are enough that none of its pointers need share.
static void add_windows(generator *g, plumb_gpu_unit *unit) {
  int64_t needed = (int64_t)unit->pointer_count;
  for (size_t i = 0; i < unit->pointer_count; i++) needed += further_windows(&unit->pointers[i]);
  bool has_windows = g->device->gpu.has_windows && needed <= g->device->descriptors;
  for (uint32_t i = 0; i < unit->pointer_count; i++) {
    const plumb_gpu_pointer *pointer = &unit->pointers[i];
    for (int64_t k = 0; has_windows && k < further_windows(pointer); k++)
      PLUMB_PUSH(g->b->arena, unit->windows, i);
    if (!has_windows && pointer->bytes > g->max_range) g->max_range = pointer->bytes;
  }
  g->has_windows |= unit->windows.count > 0;
}

static uint32_t *choose_descriptors(generator *g, plumb_gpu_unit *unit) {
  int count;
  uint32_t *descriptors =
      plumb_choose_descriptors(g->b->arena, unit, g->device->descriptors, &count);
  add_windows(g, unit);
  count += (int)unit->windows.count;
  g->b->loc = unit->loc;
  if (g->request->is_baseline && count > PLUMB_VULKAN_MIN_DESCRIPTORS)
    plumb_unsupported(g->b,
                      "its kernel needs %d storage buffers, and --vulkan-features=baseline has %d",
                      count, PLUMB_VULKAN_MIN_DESCRIPTORS);
  if (count > g->max_descriptors) g->max_descriptors = count;
  return descriptors;
}

static plumb_bytes translate(void *user, size_t number, plumb_llvm_tools *tools) {
  (void)tools;
  const generator *g = user;
  const plumb_gpu_unit *unit = &g->code.units.items[number];
  if (!mlirOperationVerify(mlirModuleGetOperation(unit->module))) return (plumb_bytes){0};
  return plumb_spirv_translate((plumb_spirv_kernel){
      unit, g->descriptors[number], g->device->has_no_features,
      .has_uniform_arguments = g->has_uniform_arguments, .has_int64 = g->device->has_int64});
}

static bool declares(plumb_bytes kernel, uint32_t capability) {
  const uint32_t *words = (const uint32_t *)kernel.data + HEADER_WORDS;
  for (; (*words & SpvOpCodeMask) == SpvOpCapability; words += 2)
    if (words[1] == capability) return true;
  return false;
}

static void require(generator *g, const char *feature) {
  PLUMB_PUSH(g->b->arena, g->features, feature);
}

static void list_features(generator *g, const plumb_bytes *kernels) {
  static const struct {
    uint32_t capability;
    const char *feature;
    bool is_float_control;  // A device with no features is not asked for it.
    uint32_t also;          // If set, the same kernel must declare this capability too.
  } needs[] = {
      {SpvCapabilityFloat64, "shaderFloat64"},
      {SpvCapabilityFloat64, "shaderSignedZeroInfNanPreserveFloat64", true},
      {SpvCapabilitySignedZeroInfNanPreserve, "shaderSignedZeroInfNanPreserveFloat32", true},
      {SpvCapabilityStorageBuffer8BitAccess, "storageBuffer8BitAccess"},
      {SpvCapabilityStorageBuffer16BitAccess, "storageBuffer16BitAccess"},
      {SpvCapabilityGroupNonUniformShuffle, "subgroupShuffle"},
      {SpvCapabilityInt64, "shaderInt64"},
      {SpvCapabilityDotProduct, "shaderIntegerDotProduct"},
      {SpvCapabilityVulkanMemoryModel, "vulkanMemoryModel"},
      {PLUMB_MATRIX_CAPABILITY, "cooperativeMatrix"},
      {SpvCapabilityFloat16, "shaderFloat16"},
      {SpvCapabilityInt8, "shaderInt8"},
      {SpvCapabilityInt16, "shaderInt16"},
      {SpvCapabilityDenormPreserve, "float16Controls"},
      {SpvCapabilityDenormPreserve, "shaderRoundingModeRTEFloat64", .also = SpvCapabilityFloat64},
  };
  for (size_t n = 0; n < PLUMB_COUNT(needs); n++) {
    size_t i = 0;
    while (i < g->code.units.count && !(declares(kernels[i], needs[n].capability) &&
                                        (!needs[n].also || declares(kernels[i], needs[n].also))))
      i++;
    if (i == g->code.units.count || (needs[n].is_float_control && g->device->has_no_features))
      continue;
    g->b->loc = g->code.units.items[i].loc;
    if (g->request->is_baseline)  // Baseline code avoids every other feature.
      plumb_unsupported(g->b,
                        "it computes in f64, which --vulkan-features=baseline lacks; if the "
                        "model's own types ask for that, use --demote-f64");
    require(g, needs[n].feature);
  }
}

static void list_limit(generator *g, const char *name, int64_t used, int guaranteed) {
  if (used > guaranteed) require(g, plumb_format(g->b->arena, "%s=%" PRId64, name, used));
}

static int max_of(int x, int y) { return x > y ? x : y; }

// Shared memory is declared as an array of vectors, so its size is rounded up to 16 bytes.
static int max_shared_bytes(const plumb_module_variant *variant) {
  int bytes = 0;
  for (size_t i = 0; i < variant->kernel_count; i++)
    bytes = max_of(bytes, ((int)variant->kernels[i].shared_bytes + 15) / 16 * 16);
  return bytes;
}

static void list_limits(generator *g, const plumb_module_variant *variant) {
  int threads = 0;
  for (size_t i = 0; i < variant->kernel_count; i++)
    threads = max_of(threads, (int)variant->kernels[i].threads);
  list_limit(g, "maxComputeWorkGroupInvocations", threads, PLUMB_VULKAN_MIN_THREADS);
  list_limit(g, "maxComputeSharedMemorySize", max_shared_bytes(variant),
             PLUMB_VULKAN_MIN_SHARED_BYTES);
  list_limit(g, "maxPerStageDescriptorStorageBuffers", g->max_descriptors,
             PLUMB_VULKAN_MIN_DESCRIPTORS);
  list_limit(g, "maxStorageBufferRange", g->max_range, PLUMB_WINDOW_BYTES);
}

static plumb_bytes as_text(plumb_builder *b, const char *name, plumb_bytes kernel) {
  spv_context context = spvContextCreate(SPV_ENV_VULKAN_1_1);
  spv_text text = NULL;
  (void)spvBinaryToText(context, kernel.data, kernel.size / sizeof(uint32_t),
                        SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES, &text, NULL);
  plumb_text listing = {.arena = b->arena};
  plumb_print(
      &listing, "; kernel %s\n%s", name,
      text ? text->str : "; Plumb was built with a SPIRV-Tools that is too old to print it.\n");
  spvTextDestroy(text);
  spvContextDestroy(context);
  return (plumb_bytes){listing.data, listing.length};
}

static bool has_cooperative_matrices(const plumb_gpu_code *code) {
  for (size_t i = 0; i < code->units.count; i++)
    if (code->units.items[i].has_cooperative_matrices) return true;
  return false;
}

static plumb_variant_code variant_for(plumb_builder *b, MlirModule dispatches,
                                      const plumb_spirv_request *request,
                                      const plumb_vulkan_device *device, plumb_gpu_code kernels) {
  generator g = {b, request, device, kernels};
  // As a KV cache grows, the runtime changes arguments in a recorded command buffer. It can do that
  // only if they lie in memory.
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    g.has_uniform_arguments |= plumb_has_growing(op);
  }
  if (device->is_discrete) require(&g, "discreteGpu");
  if (g.has_uniform_arguments) require(&g, "uniformArguments");
  plumb_gpu_unit *units = g.code.units.items;
  g.descriptors = PLUMB_NEW(b->arena, uint32_t *, g.code.units.count);
  for (size_t i = 0; i < g.code.units.count; i++)
    g.descriptors[i] = choose_descriptors(&g, &units[i]);
  if (g.has_windows) require(&g, "bufferWindows");
  plumb_bytes *code = plumb_translate_gpu_kernels(b, &g.code, translate, &g, request->progress);
  require(&g, "guarded");
  list_features(&g, code);
  for (size_t i = 0; request->is_listing && i < g.code.units.count; i++)
    code[i] = as_text(b, units[i].name, code[i]);
  plumb_module_variant variant = {device->name, "vulkan", "spirv1.3"};
  plumb_join_gpu_kernels(b, &g.code, code, g.descriptors, &variant);
  list_limits(&g, &variant);
  variant.features = g.features.items;
  variant.feature_count = g.features.count;
  return (plumb_variant_code){variant, dispatches, g.code.calls};
}

static bool same_bytes(plumb_bytes x, plumb_bytes y) {
  return x.size == y.size && (!x.size || memcmp(x.data, y.data, x.size) == 0);
}

void plumb_generate_spirv(plumb_builder *b, MlirModule dispatches,
                          const plumb_spirv_request *request, plumb_variants *variants) {
  bool may_use_matrices = true;
  plumb_bytes discrete_image = {0};  // Of the last variant, if that is a discrete GPU's.
  for (size_t i = 0; i < request->device_count; i++) {
    const plumb_vulkan_device *device = &request->devices[i];
    if (device->gpu.has_cooperative_matrices && !may_use_matrices) continue;
    plumb_gpu_code kernels = plumb_emit_gpu_kernels(b, dispatches, &device->gpu);
    if (device->gpu.has_cooperative_matrices) {
      may_use_matrices = has_cooperative_matrices(&kernels);
      if (!may_use_matrices) continue;
    }
    plumb_variant_code code = variant_for(b, dispatches, request, device, kernels);
    if (discrete_image.data && same_bytes(code.variant.image, discrete_image)) variants->count--;
    discrete_image = device->is_discrete ? code.variant.image : (plumb_bytes){0};
    PLUMB_PUSH(b->arena, *variants, code);
  }
}
