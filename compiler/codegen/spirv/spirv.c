// spirv.c: the Vulkan variant: its kernels' descriptors, and what it needs of a device.
#include "codegen/spirv/spirv.h"

#include <spirv-tools/libspirv.h>
#include <stdlib.h>

#include "codegen/spirv/writer.h"

typedef struct generator {
  plumb_builder *b;
  const plumb_spirv_request *request;
  const plumb_vulkan_device *device;
  plumb_gpu_code code;
  uint32_t **descriptors;  // For each unit.
  int max_descriptors;
  bool has_uniform_arguments;
  PLUMB_LIST(const char *) features;
} generator;

static uint32_t *choose_descriptors(generator *g, const plumb_gpu_unit *unit) {
  int count;
  uint32_t *descriptors =
      plumb_choose_descriptors(g->b->arena, unit, g->device->descriptors, &count);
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
  return plumb_spirv_translate(
      (plumb_spirv_kernel){unit, g->descriptors[number], g->request->is_baseline,
                           .has_uniform_arguments = g->has_uniform_arguments});
}

static bool declares(plumb_bytes kernel, SpvCapability capability) {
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
    SpvCapability capability;
    const char *feature;
  } needs[] = {
      {SpvCapabilityFloat64, "shaderFloat64"},
      {SpvCapabilityFloat64, "shaderSignedZeroInfNanPreserveFloat64"},
      {SpvCapabilitySignedZeroInfNanPreserve, "shaderSignedZeroInfNanPreserveFloat32"},
      {SpvCapabilityStorageBuffer8BitAccess, "storageBuffer8BitAccess"},
      {SpvCapabilityStorageBuffer16BitAccess, "storageBuffer16BitAccess"},
      {SpvCapabilityGroupNonUniformShuffle, "subgroupShuffle"},
  };
  for (size_t n = 0; n < PLUMB_COUNT(needs); n++) {
    size_t i = 0;
    while (i < g->code.units.count && !declares(kernels[i], needs[n].capability)) i++;
    if (i == g->code.units.count) continue;
    g->b->loc = g->code.units.items[i].loc;
    if (g->request->is_baseline)  // Baseline code avoids every other feature.
      plumb_unsupported(g->b,
                        "it computes in f64, which --vulkan-features=baseline lacks; if the "
                        "model's own types ask for that, use --demote-f64");
    require(g, needs[n].feature);
  }
}

static void list_limit(generator *g, const char *name, int used, int guaranteed) {
  if (used > guaranteed) require(g, plumb_format(g->b->arena, "%s=%d", name, used));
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
}

static plumb_bytes as_text(plumb_builder *b, const char *name, plumb_bytes kernel) {
  spv_context context = spvContextCreate(SPV_ENV_VULKAN_1_1);
  spv_text text = NULL;
  (void)spvBinaryToText(context, kernel.data, kernel.size / sizeof(uint32_t),
                        SPV_BINARY_TO_TEXT_OPTION_FRIENDLY_NAMES, &text, NULL);
  plumb_text listing = {.arena = b->arena};
  plumb_print(&listing, "; kernel %s\n%s", name, text ? text->str : "");
  spvTextDestroy(text);
  spvContextDestroy(context);
  return (plumb_bytes){listing.data, listing.length};
}

static plumb_variant_code variant_for(plumb_builder *b, MlirModule dispatches,
                                      const plumb_spirv_request *request,
                                      const plumb_vulkan_device *device) {
  generator g = {b, request, device, plumb_emit_gpu_kernels(b, dispatches, &device->gpu)};
  // As a KV cache grows, the runtime changes arguments in a recorded command buffer. It can do that
  // only if they lie in memory.
  PLUMB_EACH_OP(op, mlirModuleGetBody(dispatches)) {
    g.has_uniform_arguments |= plumb_has_growing(op);
  }
  if (g.has_uniform_arguments) require(&g, "uniformArguments");
  const plumb_gpu_unit *units = g.code.units.items;
  g.descriptors = PLUMB_NEW(b->arena, uint32_t *, g.code.units.count);
  for (size_t i = 0; i < g.code.units.count; i++)
    g.descriptors[i] = choose_descriptors(&g, &units[i]);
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

void plumb_generate_spirv(plumb_builder *b, MlirModule dispatches,
                          const plumb_spirv_request *request, plumb_variants *variants) {
  const plumb_vulkan_device *smallest = request->smallest;
  plumb_variant_code first = variant_for(b, dispatches, request, request->largest);
  bool suits_all = request->largest == smallest ||
                   max_shared_bytes(&first.variant) <= 4 * smallest->gpu.max_shared_words;
  if (suits_all) first.variant.name = smallest->name;
  PLUMB_PUSH(b->arena, *variants, first);
  if (!suits_all) PLUMB_PUSH(b->arena, *variants, variant_for(b, dispatches, request, smallest));
}
