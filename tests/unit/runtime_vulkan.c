// What only the Vulkan device has: features, limits on a buffer's range, and a pipeline cache. Its
// failures are made by replacing functions of the driver, and the validation layer finds the leaks.
#include "devices/vulkan/matrices.h"
#include "model/model.h"
#include "support/gpu_draft.h"

static plumb_vulkan_functions real;
static int countdown;  // The call that brings it to 0 fails, and so do all after.

static VkResult allocate_memory(VkDevice device, const VkMemoryAllocateInfo *info,
                                const VkAllocationCallbacks *callbacks, VkDeviceMemory *out) {
  return --countdown > 0 ? real.vkAllocateMemory(device, info, callbacks, out)
                         : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult create_fence(VkDevice device, const VkFenceCreateInfo *info,
                             const VkAllocationCallbacks *callbacks, VkFence *out) {
  return --countdown > 0 ? real.vkCreateFence(device, info, callbacks, out)
                         : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static VkResult create_module(VkDevice device, const VkShaderModuleCreateInfo *info,
                              const VkAllocationCallbacks *callbacks, VkShaderModule *out) {
  return --countdown > 0 ? real.vkCreateShaderModule(device, info, callbacks, out)
                         : VK_ERROR_OUT_OF_HOST_MEMORY;
}

static VkResult allocate_sets(VkDevice device, const VkDescriptorSetAllocateInfo *info,
                              VkDescriptorSet *out) {
  return --countdown > 0 ? real.vkAllocateDescriptorSets(device, info, out)
                         : VK_ERROR_OUT_OF_DEVICE_MEMORY;
}

static VkResult lose_device(VkQueue queue UNUSED, uint32_t count UNUSED,
                            const VkSubmitInfo *info UNUSED, VkFence fence UNUSED) {
  return VK_ERROR_DEVICE_LOST;
}

static plumb_vulkan_functions *functions_of(plumb_model *model) {
  return &((plumb_vulkan *)model->executable)->vk;
}

static void exhausted_memory_is_an_error_that_passes(void **state) {
  launch(*state, affine, LENGTH, Y, X, ZERO);
  write_for_gpu(*state, (gpu_form){.extra_integers = 20});
  int failures = 0;
  for (bool failed = true; failed; failures += failed) {
    plumb_model *model = NULL;
    assert_int_equal(open_on_gpu(*state, NULL, &model, NULL), PLUMB_OK);
    plumb_vulkan_functions *vk = functions_of(model);
    real = *vk;
    vk->vkAllocateMemory = allocate_memory;
    vk->vkCreateFence = create_fence;
    vk->vkCreateShaderModule = create_module;
    vk->vkAllocateDescriptorSets = allocate_sets;
    countdown = failures + 1;
    float x = 1, y = 0;
    plumb_status status = run_floats(model, &x, &y, 1, NULL);
    failed = countdown <= 0;
    assert_int_equal(status, failed ? PLUMB_OUT_OF_MEMORY : PLUMB_OK);
    *vk = real;
    assert_true(gives_line(model, NULL, 1, 3, 1));
    plumb_model_close(model);
  }
  assert_true(failures >= 8);
}

static void a_lost_device_is_an_error(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  functions_of(model)->vkQueueSubmit = lose_device;
  float x = 1, y = 0;
  plumb_error error;
  assert_int_equal(run_floats(model, &x, &y, 1, &error), PLUMB_DEVICE_ERROR);
  assert_error_contains(&error, "the device was lost");
  plumb_model_close(model);
}

static void every_known_feature_can_be_enabled(void **state) {
  static const char *const features[] = {"shaderInt64",
                                         "shaderInt16",
                                         "shaderInt8",
                                         "shaderFloat64",
                                         "shaderFloat16",
                                         "storageBuffer8BitAccess",
                                         "storageBuffer16BitAccess",
                                         "shaderIntegerDotProduct",
                                         "subgroupShuffle",
                                         "maxComputeSharedMemorySize=32768",
                                         "maxComputeWorkGroupInvocations=1024",
                                         "maxPerStageDescriptorStorageBuffers=16"};
  draft *d = *state;
  d->variants[0].features = features;
  d->variants[0].feature_count = COUNT(features);
  affine_twice(d);
  plumb_model *model = gpu_model(d);
  assert_true(gives_line(model, NULL, 3, 9, 4));
  plumb_model_close(model);
}

static void lack_f64(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *out) {
  real.vkGetPhysicalDeviceFeatures2(physical, out);
  out->features.shaderFloat64 = VK_FALSE;
}

static void what_a_device_lacks_has_a_remedy(void **state) {
  draft *d = *state;
  affine_twice(d);
  d->variants[0].features =
      (const char *const[]){"shaderFloat64", "maxComputeSharedMemorySize=1073741824"};
  d->variants[0].feature_count = 1;
  plumb_model *model = gpu_model(d);
  real = *functions_of(model);
  functions_of(model)->vkGetPhysicalDeviceFeatures2 = lack_f64;
  plumb_gpu *gpu = (plumb_gpu *)model->executable;
  assert_false(plumb_vulkan_suits(gpu, gpu->ordinal, NULL));
  assert_string_equal(gpu->remedy, "--demote-f64");
  plumb_model_close(model);

  d->variants[0].feature_count = 2;
  write_draft(d);
  plumb_error error;
  assert_int_equal(open_on_gpu(d, NULL, &model, &error), PLUMB_UNSUPPORTED);
  assert_error_contains(&error, "lacks; compile the model with --vulkan-features=baseline");
}

// lavapipe poses as another device, which is asked about a variant with one feature.
static struct {
  VkPhysicalDeviceType type;
  uint32_t vendor;
  uint32_t least_subgroup;  // 0 if the device does not say.
  VkPhysicalDeviceFloatControlsProperties floats;
  bool multiplies_mixed_signs;
} pretended;

// Intel's usual subgroup has 32 threads too, so only the least size tells it from the others.
static void pretend_properties(VkPhysicalDevice physical, VkPhysicalDeviceProperties2 *out) {
  real.vkGetPhysicalDeviceProperties2(physical, out);
  plumb_vulkan_properties *all = (plumb_vulkan_properties *)out;
  all->core.properties.deviceType = pretended.type;
  all->core.properties.vendorID = pretended.vendor;
  all->subgroup.subgroupSize = all->subgroup_sizes.maxSubgroupSize = 32;
  all->subgroup_sizes.minSubgroupSize = pretended.least_subgroup;
  all->floats = pretended.floats;
  // A driver fills only the structures that are chained.
  all->dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated =
      all->dot.sType && pretended.multiplies_mixed_signs;
}

static VkResult offer_matrices(VkPhysicalDevice physical UNUSED, const char *layer UNUSED,
                               uint32_t *count, VkExtensionProperties *out) {
  *count = 1;
  if (out) *out = (VkExtensionProperties){"VK_KHR_cooperative_matrix"};
  return VK_SUCCESS;
}

static void pretend_features(VkPhysicalDevice physical UNUSED, VkPhysicalDeviceFeatures2 *out) {
  for (VkBaseOutStructure *link = out->pNext; link; link = link->pNext) {
    if ((int)link->sType == PLUMB_MATRIX_FEATURES_TYPE)
      ((plumb_matrix_features *)link)->cooperativeMatrix = VK_TRUE;
    if (link->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES)
      ((VkPhysicalDeviceShaderIntegerDotProductFeatures *)link)->shaderIntegerDotProduct = VK_TRUE;
    if (link->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES) continue;
    VkPhysicalDeviceSubgroupSizeControlFeatures *control = (void *)link;
    control->subgroupSizeControl = control->computeFullSubgroups = VK_TRUE;
  }
}

static PFN_vkVoidFunction find_nothing(VkInstance instance UNUSED, const char *name UNUSED) {
  return NULL;
}

static bool pretended_device_has(plumb_model *model, const char *feature, bool is_variant_named) {
  plumb_vulkan posing = *(plumb_vulkan *)model->executable;
  real = posing.vk;
  posing.vk.vkGetPhysicalDeviceProperties2 = pretend_properties;
  posing.vk.vkEnumerateDeviceExtensionProperties = offer_matrices;
  posing.vk.vkGetPhysicalDeviceFeatures2 = pretend_features;
  posing.find = find_nothing;  // The feature alone asks for no shape.
  posing.base.arena = (plumb_heap_arena){0};
  plumb_module_variant variant = *posing.base.variant;
  variant.features = &feature;
  variant.feature_count = 1;
  posing.base.variant = &variant;
  posing.base.is_variant_named = is_variant_named;
  bool suits = plumb_vulkan_suits(&posing.base, posing.base.ordinal, NULL);
  plumb_heap_arena_release(&posing.base.arena);
  return suits;
}

static void a_variant_for_discrete_gpus_goes_by_the_kind_of_device(void **state) {
  static const struct {
    VkPhysicalDeviceType type;
    uint32_t least_subgroup;
    bool is_named, suits;
  } devices[] = {{VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 32, .suits = true},
                 {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 0, .suits = true},
                 {VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU, 16, .suits = false},
                 {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, 32, .suits = false},
                 {VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU, 8, .is_named = true, .suits = true}};
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  for (size_t i = 0; i < COUNT(devices); i++) {
    pretended.type = devices[i].type;
    pretended.least_subgroup = devices[i].least_subgroup;
    assert_int_equal(pretended_device_has(model, "discreteGpu", devices[i].is_named),
                     devices[i].suits);
  }
  plumb_model_close(model);
}

static void emulated_matrices_are_taken_only_by_name(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  pretended.vendor = 0x1002;  // AMD.
  pretended.least_subgroup = 32;
  pretended.multiplies_mixed_signs = false;  // RDNA 2.
  assert_false(pretended_device_has(model, "cooperativeMatrix", false));
  assert_true(pretended_device_has(model, "cooperativeMatrix", true));
  pretended.multiplies_mixed_signs = true;  // RDNA 3.
  assert_true(pretended_device_has(model, "cooperativeMatrix", false));
  plumb_model_close(model);
}

static void f16_is_converted_only_by_a_device_with_every_control(void **state) {
  const VkPhysicalDeviceFloatControlsProperties all = {
      .denormBehaviorIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_32_BIT_ONLY,
      .roundingModeIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE,
      .shaderSignedZeroInfNanPreserveFloat16 = VK_TRUE,
      .shaderDenormPreserveFloat16 = VK_TRUE,
      .shaderRoundingModeRTEFloat16 = VK_TRUE,
      .shaderRoundingModeRTEFloat32 = VK_TRUE};
  VkBool32 *const controls[] = {&pretended.floats.shaderSignedZeroInfNanPreserveFloat16,
                                &pretended.floats.shaderRoundingModeRTEFloat16,
                                &pretended.floats.shaderRoundingModeRTEFloat32,
                                &pretended.floats.shaderDenormPreserveFloat16};
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  pretended.type = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  pretended.floats = all;
  assert_true(pretended_device_has(model, "float16Controls", false));
  pretended.floats.denormBehaviorIndependence = VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  assert_false(pretended_device_has(model, "float16Controls", true));
  for (size_t i = 0; i < COUNT(controls); i++) {
    pretended.floats = all;
    *controls[i] = VK_FALSE;
    assert_false(pretended_device_has(model, "float16Controls", true));
  }
  // Among devices in software, only lavapipe is known to keep the denormals unasked.
  pretended.type = VK_PHYSICAL_DEVICE_TYPE_CPU;
  pretended.vendor = 0x1ae0;  // SwiftShader.
  assert_false(pretended_device_has(model, "float16Controls", false));
  pretended.vendor = VK_VENDOR_ID_MESA;
  assert_true(pretended_device_has(model, "float16Controls", false));
  plumb_model_close(model);
}

// On lavapipe a descriptor spans 128 MiB. The small weight shares one with each of two that do not
// fit in that together.
static void weights_are_split_where_they_exceed_a_binding(void **state) {
  enum { FLOATS = 17 << 20, FIRST = ARENA + 1, SECOND };
  static const plumb_module_buffer buffers[] = {{PLUMB_BUFFER_INPUT, 0},  {PLUMB_BUFFER_RESULT, 0},
                                                {PLUMB_BUFFER_WEIGHT, 0}, {PLUMB_BUFFER_ARENA, 0},
                                                {PLUMB_BUFFER_WEIGHT, 1}, {PLUMB_BUFFER_WEIGHT, 2}};
  draft *d = *state;
  static float large[FLOATS + 1];
  for (int i = 0; i < 5; i++) large[i] = (float)i;
  for (int i = 0; i < 2; i++) d->weights[1 + i] = (plumb_bytes){large + i, FLOATS * sizeof *large};
  d->description.weight_count = 3;
  d->program.buffers = buffers;
  d->program.buffer_count = COUNT(buffers);
  launch(d, affine, LENGTH, ARENA, FIRST, ZERO);
  launch(d, affine, LENGTH, Y, SECOND, ZERO);
  write_for_gpu(d, (gpu_form){.shared_descriptor = true});
  plumb_model *model = NULL;
  assert_int_equal(open_on_gpu(d, NULL, &model, NULL), PLUMB_OK);
  assert_true(gives_line(model, NULL, 4, 3, 4));
  plumb_model_close(model);
}

// The memory types of an integrated AMD GPU: a small heap of its own, and the host's. The middle
// one needs a feature that is not enabled.
static void pretend_two_heaps(plumb_vulkan *v) {
  VkMemoryPropertyFlags host =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  v->memory =
      (VkPhysicalDeviceMemoryProperties){3,
                                         {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
                                          {host | VK_MEMORY_PROPERTY_DEVICE_COHERENT_BIT_AMD, 1},
                                          {host, 1}},
                                         2,
                                         {{1 << 28}, {1 << 30}}};
}

static void accept_any_type(VkDevice device, VkBuffer buffer, VkMemoryRequirements *out) {
  real.vkGetBufferMemoryRequirements(device, buffer, out);
  out->memoryTypeBits = UINT32_MAX;
}

static VkResult allocate_unless_local(VkDevice device, const VkMemoryAllocateInfo *info,
                                      const VkAllocationCallbacks *callbacks, VkDeviceMemory *out) {
  if (info->memoryTypeIndex == 0) return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  assert_int_equal(info->memoryTypeIndex, 2);
  VkMemoryAllocateInfo only_type = *info;
  only_type.memoryTypeIndex = 0;
  return real.vkAllocateMemory(device, &only_type, callbacks, out);
}

static void only_an_integrated_gpu_falls_back_to_the_hosts_memory(void **state) {
  affine_twice(*state);
  plumb_model *model = gpu_model(*state);
  plumb_vulkan *v = (plumb_vulkan *)model->executable;
  real = v->vk;
  pretend_two_heaps(v);
  v->vk.vkGetBufferMemoryRequirements = accept_any_type;
  v->vk.vkAllocateMemory = allocate_unless_local;
  float x = 1, y = 0;
  v->base.info.kind = PLUMB_GPU_DISCRETE;
  assert_int_equal(run_floats(model, &x, &y, 1, NULL), PLUMB_OUT_OF_MEMORY);
  v->base.info.kind = PLUMB_GPU_INTEGRATED;
  assert_true(gives_line(model, NULL, 3, 9, 4));
  plumb_model_close(model);
}

static void the_pipeline_cache_is_saved_and_survives_damage(void **state) {
  draft *d = *state;
  affine_twice(d);
  write_for_gpu(d, (gpu_form){0});
  char path[] = "/tmp/plumb-cache-XXXXXX";
  close(mkstemp(path));
  save(path, "w", "This is no cache.", 17);
  for (int saved = 0; saved < 2; saved++) {
    plumb_options options = {sizeof options, .pipeline_cache = path};
    plumb_model *model = NULL;
    assert_int_equal(plumb_model_open_memory(d->file, d->file_size, &options, &model, NULL), 0);
    assert_int_equal(((plumb_vulkan *)model->executable)->cache_size > 0, saved);
    assert_true(gives_line(model, NULL, 3, 9, 4));
    plumb_model_close(model);
  }
  assert_int_equal(remove(path), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DRAFT_TEST(exhausted_memory_is_an_error_that_passes),
      DRAFT_TEST(a_lost_device_is_an_error),
      DRAFT_TEST(every_known_feature_can_be_enabled),
      DRAFT_TEST(what_a_device_lacks_has_a_remedy),
      DRAFT_TEST(a_variant_for_discrete_gpus_goes_by_the_kind_of_device),
      DRAFT_TEST(emulated_matrices_are_taken_only_by_name),
      DRAFT_TEST(f16_is_converted_only_by_a_device_with_every_control),
      DRAFT_TEST(weights_are_split_where_they_exceed_a_binding),
      DRAFT_TEST(only_an_integrated_gpu_falls_back_to_the_hosts_memory),
      DRAFT_TEST(the_pipeline_cache_is_saved_and_survives_damage),
  };
  gpu_target = "vulkan";
  return cmocka_run_group_tests(tests, NULL, NULL);
}
