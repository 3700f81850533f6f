// pipelines.c: a kernel as a pipeline, and the file that keeps pipelines for the next process.
#include <stdio.h>
#include <string.h>

#include "devices/vulkan/matrices.h"
#include "support/checksum.h"

// The layout has both push constants and a uniform buffer for the arguments, since a kernel need
// not use all of its layout.
static VkResult lay_out(const plumb_vulkan *v, plumb_device_kernel *kernel) {
  VkDescriptorSetLayoutBinding bindings[PLUMB_GPU_MAX_ARGUMENTS + PLUMB_MAX_WINDOWS + 2];
  uint32_t count = 1 + plumb_vulkan_storage_count(kernel->source) + v->is_guarded;
  for (uint32_t i = 0; i < count; i++)
    bindings[i] = (VkDescriptorSetLayoutBinding){
        i, i ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, 1,
        VK_SHADER_STAGE_COMPUTE_BIT};
  VkDescriptorSetLayoutCreateInfo set_info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
                                              .bindingCount = count, .pBindings = bindings};
  VkDescriptorSetLayout set = VK_NULL_HANDLE;
  VkResult result = v->vk.vkCreateDescriptorSetLayout(v->device, &set_info, NULL, &set);
  if (result != VK_SUCCESS) return result;
  kernel->handles[PLUMB_VULKAN_SET_LAYOUT] = (uint64_t)set;
  VkPushConstantRange pushed = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                PLUMB_VULKAN_PUSHED_WORDS * sizeof(uint32_t)};
  VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                     .setLayoutCount = 1, .pSetLayouts = &set,
                                     .pushConstantRangeCount = 1, .pPushConstantRanges = &pushed};
  VkPipelineLayout layout = VK_NULL_HANDLE;
  result = v->vk.vkCreatePipelineLayout(v->device, &info, NULL, &layout);
  if (result == VK_SUCCESS) kernel->handles[PLUMB_VULKAN_LAYOUT] = (uint64_t)layout;
  return result;
}

// Kernels take any subgroup size, and are fastest in full subgroups. Unless the size may vary,
// Intel's driver takes 32, which leaves a thread a quarter of the registers that it has at 8. Full
// subgroups may be asked for only if the largest possible size divides the workgroup.
static VkPipelineShaderStageCreateFlags subgroup_flags(const plumb_vulkan *v, uint32_t threads) {
  VkPipelineShaderStageCreateFlags
      varying =
          v->can_vary_subgroups ? VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT
                                : 0,
      full = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
  if (!v->can_fill_subgroups) return varying;
  if (varying && threads % v->properties.subgroup_sizes.maxSubgroupSize == 0) return varying | full;
  return threads % v->properties.subgroup.subgroupSize == 0 ? full : varying;
}

static VkResult compile(const plumb_vulkan *v, plumb_device_kernel *kernel) {
  VkShaderModuleCreateInfo code = {VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                   .codeSize = kernel->code.size, .pCode = kernel->code.data};
  VkComputePipelineCreateInfo info = {
      VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .flags = subgroup_flags(v, kernel->source->threads),
                .stage = VK_SHADER_STAGE_COMPUTE_BIT, .pName = v->is_guarded ? "guarded" : "main"},
      .layout = (VkPipelineLayout)kernel->handles[PLUMB_VULKAN_LAYOUT]};
  // A kernel with cooperative matrices takes their shape, and needs full subgroups that fit it.
  VkSpecializationMapEntry entries[PLUMB_MATRIX_SIZES];
  for (uint32_t i = 0; i < PLUMB_MATRIX_SIZES; i++)
    entries[i] = (VkSpecializationMapEntry){i, i * sizeof(uint32_t), sizeof(uint32_t)};
  VkSpecializationInfo shape = {PLUMB_MATRIX_SIZES, entries, sizeof v->matrix_sizes,
                                v->matrix_sizes};
  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroups = {
      VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = plumb_vulkan_matrix_threads(v->matrix_sizes)};
  if (subgroups.requiredSubgroupSize &&
      plumb_vulkan_declares(kernel->code, PLUMB_MATRIX_CAPABILITY)) {
    info.stage.pNext = &subgroups;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT;
    info.stage.pSpecializationInfo = &shape;
  }
  VkResult result = v->vk.vkCreateShaderModule(v->device, &code, NULL, &info.stage.module);
  if (result != VK_SUCCESS) return result;
  VkPipeline pipeline = VK_NULL_HANDLE;
  result = v->vk.vkCreateComputePipelines(v->device, v->cache, 1, &info, NULL, &pipeline);
  kernel->handles[PLUMB_VULKAN_PIPELINE] = (uint64_t)pipeline;
  v->vk.vkDestroyShaderModule(v->device, info.stage.module, NULL);
  return result;
}

plumb_status plumb_vulkan_build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error) {
  VkResult result = lay_out((plumb_vulkan *)gpu, kernel);
  if (result == VK_SUCCESS) result = compile((plumb_vulkan *)gpu, kernel);
  char what[256];
  snprintf(what, sizeof what, "compile the kernel %s", kernel->source->name);
  return plumb_vulkan_check(result, what, error);
}

void plumb_vulkan_destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  const uint64_t *handles = kernel->handles;
  v->vk.vkDestroyPipeline(v->device, (VkPipeline)handles[PLUMB_VULKAN_PIPELINE], NULL);
  v->vk.vkDestroyPipelineLayout(v->device, (VkPipelineLayout)handles[PLUMB_VULKAN_LAYOUT], NULL);
  v->vk.vkDestroyDescriptorSetLayout(v->device,
                                     (VkDescriptorSetLayout)handles[PLUMB_VULKAN_SET_LAYOUT], NULL);
}

// The file is a checksum and then the driver's data. A driver ignores the data of another, but may
// crash on damaged data of its own.
static plumb_bytes verified_data(plumb_mapping file) {
  if (file.size <= sizeof(uint64_t)) return (plumb_bytes){0};
  const uint64_t *checksum = file.data;
  plumb_bytes data = {checksum + 1, file.size - sizeof *checksum};
  return *checksum == plumb_checksum_of(data.data, data.size) ? data : (plumb_bytes){0};
}

static plumb_mapping map_if_readable(const char *path) {
  plumb_mapping mapping = {0};
  plumb_file file;
  if (plumb_os_open_file(path, &file, NULL) != PLUMB_OK) return mapping;
  (void)plumb_os_map_file(&file, &mapping, NULL);
  plumb_os_close_file(&file);
  return mapping;
}

VkResult plumb_vulkan_open_cache(plumb_vulkan *v, const char *path) {
  char *kept = plumb_heap_allocate(&v->base.arena, strlen(path) + 1, 1);
  if (!kept) return VK_ERROR_OUT_OF_HOST_MEMORY;
  v->cache_path = memcpy(kept, path, strlen(path) + 1);
  plumb_mapping file = map_if_readable(path);  // Without one, the cache starts empty.
  plumb_bytes data = verified_data(file);
  v->cache_size = data.size;
  VkPipelineCacheCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = data.size, .pInitialData = data.data};
  VkPipelineCache cache = VK_NULL_HANDLE;
  VkResult result = v->vk.vkCreatePipelineCache(v->device, &info, NULL, &cache);
  if (result == VK_SUCCESS) v->cache = cache;
  plumb_os_unmap(&file);
  return result;
}

// A cache that cannot be saved costs only time, and closing has no way to say so.
static void save_cache(const plumb_vulkan *v, plumb_heap_buffer *buffer) {
  size_t size = 0;
  if (v->vk.vkGetPipelineCacheData(v->device, v->cache, &size, NULL) != VK_SUCCESS ||
      size == v->cache_size ||
      !plumb_heap_reserve(buffer, &v->base.arena.allocator, sizeof(uint64_t) + size))
    return;
  uint64_t *checksum = buffer->data;
  if (v->vk.vkGetPipelineCacheData(v->device, v->cache, &size, checksum + 1) != VK_SUCCESS) return;
  *checksum = plumb_checksum_of(checksum + 1, size);
  plumb_os_replace_file(v->cache_path, checksum, sizeof *checksum + size);
}

void plumb_vulkan_close_cache(plumb_vulkan *v) {
  if (!v->cache) return;
  plumb_heap_buffer buffer = {0};
  save_cache(v, &buffer);
  plumb_heap_release(&buffer, &v->base.arena.allocator);
  v->vk.vkDestroyPipelineCache(v->device, v->cache, NULL);
}
