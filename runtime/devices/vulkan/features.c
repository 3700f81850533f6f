// features.c: what a variant may ask of a device. A new feature is a row of REQUIREMENTS, and if
// it lies in a new structure, a field of `features` and a row of `groups`.
#include <stdlib.h>
#include <string.h>

#include "devices/vulkan/matrices.h"
#include "support/fail.h"

typedef struct features {
  VkPhysicalDeviceFeatures2 core;
  VkPhysicalDevice16BitStorageFeatures storage16;
  VkPhysicalDevice8BitStorageFeatures storage8;
  VkPhysicalDeviceShaderFloat16Int8Features narrow;
  VkPhysicalDeviceShaderSubgroupExtendedTypesFeatures subgroup_types;
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot;
  VkPhysicalDeviceSubgroupSizeControlFeatures subgroup_size;
  VkPhysicalDeviceVulkanMemoryModelFeatures memory_model;
  plumb_matrix_features matrices;
} features;

#define PROPERTIES(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name##_PROPERTIES
#define TYPE(name) VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##name##_FEATURES
static const struct {
  size_t offset;
  VkStructureType type;
  uint32_t version;       // The Vulkan version that made it core, if any has.
  const char *extension;  // The extension that provides it in earlier versions.
} groups[] = {
    {offsetof(features, storage16), TYPE(16BIT_STORAGE), VK_API_VERSION_1_1, ""},
    {offsetof(features, storage8), TYPE(8BIT_STORAGE), VK_API_VERSION_1_2, "VK_KHR_8bit_storage"},
    {offsetof(features, narrow), TYPE(SHADER_FLOAT16_INT8), VK_API_VERSION_1_2,
     "VK_KHR_shader_float16_int8"},
    {offsetof(features, subgroup_types), TYPE(SHADER_SUBGROUP_EXTENDED_TYPES), VK_API_VERSION_1_2,
     "VK_KHR_shader_subgroup_extended_types"},
    {offsetof(features, dot), TYPE(SHADER_INTEGER_DOT_PRODUCT), VK_API_VERSION_1_3,
     "VK_KHR_shader_integer_dot_product"},
    {offsetof(features, subgroup_size), TYPE(SUBGROUP_SIZE_CONTROL), VK_API_VERSION_1_3,
     "VK_EXT_subgroup_size_control"},
    {offsetof(features, memory_model), TYPE(VULKAN_MEMORY_MODEL), VK_API_VERSION_1_2,
     "VK_KHR_vulkan_memory_model"},
    {offsetof(features, matrices), (VkStructureType)PLUMB_MATRIX_FEATURES_TYPE, UINT32_MAX,
     "VK_KHR_cooperative_matrix"},
};
enum { GROUPS = sizeof groups / sizeof *groups };

typedef enum requirement_kind {
  FEATURE,
  LIMIT,
  PROPERTY,
  SUBGROUP_OPERATIONS,
  DISCRETE,
  MATRIX_UNITS,
  F16_CONTROLS,
  GUARD,
  UNIFORM_ARGUMENTS,
  WINDOWS
} requirement_kind;

// Each row is a name, a kind, and an offset or the operations' bits. A name may have several rows,
// which must all hold.
// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name takes none.
#define FEATURE_ROW(X, group, name) X(#name, FEATURE, offsetof(features, group.name))
#define FLOAT_ROW(X, name) X(#name, PROPERTY, offsetof(plumb_vulkan_properties, floats.name))
#define LIMIT_ROW(X, name, field) X(name "=", LIMIT, offsetof(VkPhysicalDeviceLimits, field))
#define REQUIREMENTS(X)                                                                    \
  FEATURE_ROW(X, core.features, shaderInt64)                                               \
  FEATURE_ROW(X, core.features, shaderInt16)                                               \
  FEATURE_ROW(X, core.features, shaderFloat64)                                             \
  FEATURE_ROW(X, narrow, shaderInt8)                                                       \
  FEATURE_ROW(X, narrow, shaderFloat16)                                                    \
  FEATURE_ROW(X, storage8, storageBuffer8BitAccess)                                        \
  FEATURE_ROW(X, storage16, storageBuffer16BitAccess)                                      \
  FEATURE_ROW(X, subgroup_types, shaderSubgroupExtendedTypes)                              \
  FEATURE_ROW(X, dot, shaderIntegerDotProduct)                                             \
  FEATURE_ROW(X, memory_model, vulkanMemoryModel)                                          \
  FEATURE_ROW(X, matrices, cooperativeMatrix)                                              \
  X("cooperativeMatrix", FEATURE, offsetof(features, subgroup_size.computeFullSubgroups))  \
  X("cooperativeMatrix", FEATURE, offsetof(features, subgroup_size.subgroupSizeControl))   \
  X("cooperativeMatrix", MATRIX_UNITS, 0)                                                  \
  X("float16Controls", F16_CONTROLS, 0)                                                    \
  FLOAT_ROW(X, shaderSignedZeroInfNanPreserveFloat32)                                      \
  FLOAT_ROW(X, shaderSignedZeroInfNanPreserveFloat64)                                      \
  FLOAT_ROW(X, shaderRoundingModeRTEFloat64)                                               \
  X("discreteGpu", DISCRETE, 0)                                                            \
  X("guarded", GUARD, 0)                                                                   \
  X("uniformArguments", UNIFORM_ARGUMENTS, 0)                                              \
  X("bufferWindows", WINDOWS, 0)                                                           \
  X("subgroupShuffle", SUBGROUP_OPERATIONS,                                                \
    VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT)                       \
  LIMIT_ROW(X, "maxStorageBufferRange", maxStorageBufferRange)                             \
  LIMIT_ROW(X, "maxComputeSharedMemorySize", maxComputeSharedMemorySize)                   \
  LIMIT_ROW(X, "maxComputeWorkGroupInvocations", maxComputeWorkGroupInvocations)           \
  LIMIT_ROW(X, "maxComputeWorkGroupInvocations", maxComputeWorkGroupSize)                  \
  LIMIT_ROW(X, "maxPerStageDescriptorStorageBuffers", maxPerStageDescriptorStorageBuffers) \
  LIMIT_ROW(X, "maxPerStageDescriptorStorageBuffers", maxDescriptorSetStorageBuffers)

// The names are one string, since a pointer to each would take a relocation of 24 bytes.
#define NAME_OF(name, kind, where) name "\0"
#define TEST_OF(name, kind, where) {kind, where},
static const char requirement_names[] = REQUIREMENTS(NAME_OF);
static const struct {
  uint16_t kind, where;
} requirements[] = {REQUIREMENTS(TEST_OF)};

static const struct {
  const char *architecture, *name;
  uint32_t version;
} versions[] = {{"spirv1.3", "Vulkan 1.1", VK_API_VERSION_1_1},
                {"spirv1.5", "Vulkan 1.2", VK_API_VERSION_1_2},
                {"spirv1.6", "Vulkan 1.3", VK_API_VERSION_1_3}};

// What a device has, and which of that a variant wants.
typedef struct feature_query {
  plumb_vulkan_properties properties;
  features has, wants;
  const char *extensions[GROUPS + 2];
  uint32_t extension_count;
  uint32_t matrix_sizes[PLUMB_MATRIX_SIZES];
  bool is_named, wants_subgroups, has_guards, has_uniform_arguments;
} feature_query;

static void *at(const void *base, size_t offset) { return (char *)base + offset; }

static bool add_extension(feature_query *s, const VkExtensionProperties *all, uint32_t count,
                          const char *name) {
  for (uint32_t i = 0; i < count; i++) {
    if (strcmp(all[i].extensionName, name) != 0) continue;
    s->extensions[s->extension_count++] = name;
    return true;
  }
  return false;
}

static void chain(void *head, void *link, VkStructureType type) {
  VkBaseOutStructure first, added = {type};
  memcpy(&first, head, sizeof first);
  added.pNext = first.pNext;
  first.pNext = link;
  memcpy(head, &first, sizeof first);
  memcpy(link, &added, sizeof added);
}

// If memory runs out, the arena records the failure.
static void query_features(plumb_vulkan *v, VkPhysicalDevice physical, feature_query *s) {
  uint32_t count = 0;
  v->vk.vkEnumerateDeviceExtensionProperties(physical, NULL, &count, NULL);
  VkExtensionProperties *all = plumb_heap_allocate(&v->base.arena, count, sizeof *all);
  if (!all || v->vk.vkEnumerateDeviceExtensionProperties(physical, NULL, &count, all) < 0)
    count = 0;
  add_extension(s, all, count, "VK_KHR_portability_subset");  // It must be enabled if present.
  if (s->properties.core.properties.apiVersion >= VK_API_VERSION_1_2 ||
      add_extension(s, all, count, "VK_KHR_shader_float_controls"))
    chain(&s->properties.core, &s->properties.floats, PROPERTIES(FLOAT_CONTROLS));
  s->has.core.sType = s->wants.core.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2;
  for (size_t i = 0; i < GROUPS; i++) {
    if (s->properties.core.properties.apiVersion < groups[i].version &&
        !add_extension(s, all, count, groups[i].extension))
      continue;
    chain(&s->has, at(&s->has, groups[i].offset), groups[i].type);
    chain(&s->wants, at(&s->wants, groups[i].offset), groups[i].type);
  }
  v->vk.vkGetPhysicalDeviceFeatures2(physical, &s->has.core);
  if (s->has.subgroup_size.subgroupSizeControl)
    chain(&s->properties.core, &s->properties.subgroup_sizes, PROPERTIES(SUBGROUP_SIZE_CONTROL));
  if (s->has.dot.shaderIntegerDotProduct)
    chain(&s->properties.core, &s->properties.dot, PROPERTIES(SHADER_INTEGER_DOT_PRODUCT));
}

static void query_device(plumb_vulkan *v, VkPhysicalDevice physical, feature_query *s) {
  plumb_vulkan_properties *p = &s->properties;
  *s = (feature_query){{{VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &p->subgroup},
                        {PROPERTIES(SUBGROUP), &p->maintenance},
                        {PROPERTIES(MAINTENANCE_3)}}};
  v->vk.vkGetPhysicalDeviceProperties(physical, &p->core.properties);
  if (p->core.properties.apiVersion < VK_API_VERSION_1_1) return;
  query_features(v, physical, s);
  v->vk.vkGetPhysicalDeviceProperties2(physical, &p->core);
}

// Intel's discrete GPUs have the few registers of its integrated ones, and so are better served by
// their variant. They alone offer subgroups of fewer than 32 threads, to make those registers last.
static bool is_discrete(const plumb_vulkan_properties *p) {
  uint32_t least = p->subgroup_sizes.minSubgroupSize;
  return p->core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
         (least ? least : p->subgroup.subgroupSize) >= 32;
}

static bool is_software(const plumb_vulkan_properties *p) {
  return p->core.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU;
}

// Whether conversions to and from f16 can be made those of IEEE 754. Kernels set the rounding of
// every width, but the denormals of f16 alone. lavapipe keeps those denormals without promising
// to, so the entry point that it runs does not ask.
static bool has_f16_controls(const plumb_vulkan_properties *p) {
  const VkPhysicalDeviceFloatControlsProperties *f = &p->floats;
  bool is_lavapipe = p->core.properties.vendorID == VK_VENDOR_ID_MESA && is_software(p);
  bool keeps_denormals =
      f->shaderDenormPreserveFloat16 &&
      f->denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  return f->shaderSignedZeroInfNanPreserveFloat16 && f->shaderRoundingModeRTEFloat16 &&
         f->shaderRoundingModeRTEFloat32 && (keeps_denormals || is_lavapipe);
}

static bool want(feature_query *s, size_t row, const char *amount) {
  size_t where = requirements[row].where;
  if (requirements[row].kind == LIMIT)
    return *(uint32_t *)at(&s->properties.core.properties.limits, where) >=
           strtoull(amount, NULL, 10);
  if (requirements[row].kind == PROPERTY) return *(VkBool32 *)at(&s->properties, where);
  if (requirements[row].kind == WINDOWS) return true;
  if (requirements[row].kind == F16_CONTROLS) return has_f16_controls(&s->properties);
  // These two affect only the speed, so a caller who names the variant may have it.
  if (requirements[row].kind == DISCRETE) return s->is_named || is_discrete(&s->properties);
  if (requirements[row].kind == MATRIX_UNITS)
    return s->is_named || plumb_vulkan_has_matrix_units(&s->properties);
  if (requirements[row].kind == GUARD) return s->has_guards = true;
  if (requirements[row].kind == UNIFORM_ARGUMENTS) return s->has_uniform_arguments = true;
  if (requirements[row].kind == FEATURE) {
    *(VkBool32 *)at(&s->wants, where) = VK_TRUE;
    return *(VkBool32 *)at(&s->has, where);
  }
  s->wants_subgroups = true;
  return (s->properties.subgroup.supportedStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
         (s->properties.subgroup.supportedOperations & where) == where;
}

// False if the device lacks it, or it is unknown here.
static bool want_feature(feature_query *s, const char *feature) {
  bool known = false, met = true;
  const char *name = requirement_names;
  for (size_t i = 0; i < sizeof requirements / sizeof *requirements;
       i++, name += strlen(name) + 1) {
    size_t length = strlen(name);
    if (strncmp(feature, name, length + (requirements[i].kind != LIMIT)) != 0) continue;
    known = true;
    met &= want(s, i, feature + length);
  }
  return known && met;
}

// What is missing for an architecture, or NULL.
static const char *missing_version(const feature_query *s, const char *architecture) {
  for (size_t i = 0; i < sizeof versions / sizeof *versions; i++)
    if (strcmp(architecture, versions[i].architecture) == 0)
      return s->properties.core.properties.apiVersion < versions[i].version ? versions[i].name
                                                                            : NULL;
  return architecture;
}

static bool want_matrix_shape(feature_query *s, plumb_vulkan *v, VkPhysicalDevice physical) {
  if (!s->wants.matrices.cooperativeMatrix) return true;
  uint32_t count = 0;
  const plumb_matrix_shape *shapes = plumb_vulkan_list_shapes(v, physical, &count);
  plumb_matrix_needs needs = {.f16 = s->wants.narrow.shaderFloat16,
                              .i8 = s->wants.narrow.shaderInt8};
  return plumb_vulkan_choose_shape(&s->properties, shapes, count, needs, s->matrix_sizes);
}

static bool want_variant(feature_query *s, plumb_gpu *gpu, long ordinal, plumb_error *why) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  const plumb_module_variant *variant = gpu->variant;
  size_t missing = 0;
  s->is_named = gpu->is_variant_named;
  const char *version = missing_version(s, variant->architecture);
  if (version) plumb_error_need(why, &missing, version);
  for (size_t i = 0; i < variant->feature_count; i++) {
    const char *feature = variant->features[i];
    if (plumb_is_program_feature(feature) || want_feature(s, feature)) continue;
    plumb_error_need(why, &missing, feature);
    if (strstr(feature, "maxCompute") || strstr(feature, "maxPerStage"))
      gpu->remedy = "--vulkan-features=baseline";
  }
  if (!missing && !want_matrix_shape(s, v, v->physicals[ordinal]))
    plumb_error_need(why, &missing,
                     "cooperative matrices of 8 or 16 rows, in subgroups that fit them");
  if (s->wants.core.features.shaderFloat64 && !s->has.core.features.shaderFloat64)
    gpu->remedy = "--demote-f64";
  return !missing;
}

bool plumb_vulkan_suits(plumb_gpu *gpu, long ordinal, plumb_error *why) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  feature_query s;
  query_device(v, v->physicals[ordinal], &s);
  return want_variant(&s, gpu, ordinal, why);
}

VkResult plumb_vulkan_create_device(plumb_vulkan *v) {
  VkPhysicalDevice physical = v->physicals[v->base.ordinal];
  feature_query s;
  query_device(v, physical, &s);
  want_variant(&s, &v->base, v->base.ordinal, NULL);
  if (v->base.arena.failed) return VK_ERROR_OUT_OF_HOST_MEMORY;
  memcpy(v->matrix_sizes, s.matrix_sizes, sizeof s.matrix_sizes);
  s.wants_subgroups |= s.wants.matrices.cooperativeMatrix;
  v->properties = s.properties;
  v->base.can_update = s.has_uniform_arguments;  // Push constants cannot be changed once recorded.
  v->has_guards = s.has_guards;
  v->is_guarded = s.has_guards && is_software(&s.properties);
  v->can_fill_subgroups = s.wants_subgroups && s.has.subgroup_size.computeFullSubgroups;
  v->can_vary_subgroups = s.wants_subgroups && s.has.subgroup_size.subgroupSizeControl;
  s.wants.subgroup_size.computeFullSubgroups = v->can_fill_subgroups;
  s.wants.subgroup_size.subgroupSizeControl = v->can_vary_subgroups;
  float priority = 1;
  VkDeviceQueueCreateInfo queue = {VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                   .queueFamilyIndex = v->family, .queueCount = 1,
                                   .pQueuePriorities = &priority};
  VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                             &s.wants.core,
                             .queueCreateInfoCount = 1,
                             .pQueueCreateInfos = &queue,
                             .enabledExtensionCount = s.extension_count,
                             .ppEnabledExtensionNames = s.extensions};
  VkDevice device = NULL;
  VkResult result = v->vk.vkCreateDevice(physical, &info, NULL, &device);
  if (result == VK_SUCCESS) v->device = device;
  return result;
}
