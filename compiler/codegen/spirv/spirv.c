// spirv.c: the Vulkan variant: its kernels' descriptors, and what it needs of a device.
#include "codegen/spirv/spirv.h"

#include <spirv-tools/libspirv.h>
#include <stdlib.h>

#include "codegen/spirv/writer.h"

// What every device has.
enum { LEAST_THREADS = 128, LEAST_SHARED_BYTES = 16384, LEAST_DESCRIPTORS = 4 };
// What all but the smallest have.
enum { USUAL_THREADS = 256, USUAL_SHARED_BYTES = 32768, USUAL_DESCRIPTORS = 16 };

plumb_gpu_facts plumb_spirv_facts(const plumb_spirv_request *request) {
  bool least = request->is_baseline;
  return (plumb_gpu_facts){.subgroup = least ? PLUMB_NO_SUBGROUPS : PLUMB_SUBGROUP_VARIES,
                           .most_threads = least ? LEAST_THREADS : USUAL_THREADS,
                           .shared_words = (least ? LEAST_SHARED_BYTES : USUAL_SHARED_BYTES) / 4,
                           .cores = least ? 16 : 132,
                           .has_fma = true,
                           .has_rounding = true,
                           .is_rough = true};
}

typedef struct generator {
  plumb_builder *b;
  const plumb_spirv_request *request;
  plumb_gpu_code code;
  uint32_t **descriptors;  // For each unit.
  PLUMB_LIST(const char *) features;
} generator;

// A descriptor spans all its pointers' bytes, and a device limits that. So pointers share one only
// as far as they must, and the written one last.
static uint32_t *choose_descriptors(generator *g, const plumb_gpu_unit *unit, uint32_t *count) {
  size_t most = g->request->is_baseline ? LEAST_DESCRIPTORS : USUAL_DESCRIPTORS;
  size_t needed = unit->pointer_count;
  uint32_t *descriptors = PLUMB_NEW(g->b->arena, uint32_t, unit->pointer_count);
  *count = 0;
  for (size_t i = 0; i < unit->pointer_count; i++) {
    size_t family = (size_t)unit->pointers[i].family;
    bool shares = needed > most && family < i;
    descriptors[i] = shares ? descriptors[family] : (*count)++;
    needed -= shares;
  }
  g->b->loc = unit->loc;
  if (g->request->is_baseline && *count > most)
    plumb_unsupported(g->b,
                      "its kernel needs %u storage buffers, and --vulkan-features=baseline has %d",
                      *count, LEAST_DESCRIPTORS);
  return descriptors;
}

static plumb_bytes translate(void *user, const plumb_gpu_unit *unit) {
  const generator *g = user;
  if (!mlirOperationVerify(mlirModuleGetOperation(unit->module))) return (plumb_bytes){0};
  return plumb_spirv_translate((plumb_spirv_kernel){
      unit, g->descriptors[unit - g->code.units.items], g->request->is_baseline});
}

static bool declares(plumb_bytes kernel, SpvCapability capability) {
  const uint32_t *words = (const uint32_t *)kernel.data + HEADER_WORDS;
  for (; (*words & SpvOpCodeMask) == SpvOpCapability; words += 2)
    if (words[1] == capability) return true;
  return false;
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
    if (g->request->is_baseline)  // The translation does without all the others.
      plumb_unsupported(g->b,
                        "it computes in f64, which --vulkan-features=baseline lacks; if the "
                        "model's own types ask for that, use --demote-f64");
    PLUMB_PUSH(g->b->arena, g->features, needs[n].feature);
  }
}

static void list_limit(generator *g, const char *name, uint32_t used, uint32_t least) {
  if (used > least)
    PLUMB_PUSH(g->b->arena, g->features, plumb_format(g->b->arena, "%s=%u", name, used));
}

static uint32_t greater(uint32_t x, uint32_t y) { return x > y ? x : y; }

static void list_limits(generator *g, const plumb_module_variant *variant, uint32_t descriptors) {
  uint32_t threads = 0, bytes = 0;
  for (size_t i = 0; i < variant->kernel_count; i++) {
    threads = greater(threads, variant->kernels[i].threads);
    bytes = greater(bytes, (variant->kernels[i].shared_bytes + 15) / 16 * 16);
  }
  list_limit(g, "maxComputeWorkGroupInvocations", threads, LEAST_THREADS);
  list_limit(g, "maxComputeSharedMemorySize", bytes, LEAST_SHARED_BYTES);
  list_limit(g, "maxPerStageDescriptorStorageBuffers", descriptors, LEAST_DESCRIPTORS);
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

void plumb_generate_spirv(plumb_builder *b, MlirModule dispatches,
                          const plumb_spirv_request *request, plumb_variants *variants) {
  plumb_gpu_facts facts = plumb_spirv_facts(request);
  generator g = {b, request, plumb_emit_gpu_kernels(b, dispatches, &facts)};
  const plumb_gpu_unit *units = g.code.units.items;
  g.descriptors = PLUMB_NEW(b->arena, uint32_t *, g.code.units.count);
  uint32_t most_descriptors = 0;
  for (size_t i = 0; i < g.code.units.count; i++) {
    uint32_t count;
    g.descriptors[i] = choose_descriptors(&g, &units[i], &count);
    most_descriptors = greater(most_descriptors, count);
  }
  plumb_bytes *code = plumb_translate_gpu_kernels(b, &g.code, translate, &g, request->progress);
  PLUMB_PUSH(b->arena, g.features, "guarded");
  list_features(&g, code);
  for (size_t i = 0; request->is_listing && i < g.code.units.count; i++)
    code[i] = as_text(b, units[i].name, code[i]);
  plumb_module_variant variant = {request->is_baseline ? "vulkan-baseline" : "vulkan", "vulkan",
                                  "spirv1.3"};
  plumb_module_kernel *kernels = plumb_join_gpu_kernels(b, &g.code, code, &variant);
  for (size_t i = 0; i < g.code.units.count; i++) {
    kernels[i].descriptors = g.descriptors[i];
    kernels[i].descriptor_count = units[i].pointer_count;
  }
  list_limits(&g, &variant, most_descriptors);
  variant.features = g.features.items;
  variant.feature_count = g.features.count;
  PLUMB_PUSH(b->arena, *variants, (plumb_variant_code){variant, dispatches, g.code.calls});
}
