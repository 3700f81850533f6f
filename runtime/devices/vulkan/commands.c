// commands.c: writes a list of commands into a command buffer, with their descriptors and
// arguments.
#include <inttypes.h>
#include <string.h>

#include "devices/vulkan/vulkan.h"
#include "support/fail.h"

enum { MOST_WORDS = 1 + 2 * PLUMB_GPU_MAX_ARGUMENTS };

typedef struct writer {
  plumb_vulkan *v;
  plumb_vulkan_recording *recording;
  uint64_t next_growing, next_other;  // Where in the argument buffer the next launch's words go.
  uint32_t guards;
  plumb_error *error;
} writer;

// The bytes that a launch needs in the recording's argument buffer: its words, and then the grid of
// an indirect dispatch.
static uint64_t argument_bytes(const plumb_vulkan *v, const plumb_gpu_command *launch) {
  size_t words = plumb_gpu_word_count(launch);
  if (words <= PLUMB_VULKAN_PUSHED_WORDS && !v->base.can_update) return 0;
  return plumb_heap_round(words * sizeof(uint32_t) + sizeof(VkDispatchIndirectCommand),
                          PLUMB_GPU_ALIGNMENT);
}

// Returns the offset of the grid.
static uint64_t store_arguments(const plumb_vulkan_recording *r, uint64_t offset,
                                const plumb_gpu_command *launch, const uint32_t *words) {
  size_t bytes = plumb_gpu_word_count(launch) * sizeof *words;
  plumb_gpu_grid grid = plumb_gpu_grid_for(launch->work);
  VkDispatchIndirectCommand indirect = {grid.columns, grid.rows, 1};
  memcpy(r->arguments.host + offset, words, bytes);
  memcpy(r->arguments.host + offset + bytes, &indirect, sizeof indirect);
  return offset + bytes;
}

static VkResult empty_pool(const plumb_vulkan *v, plumb_vulkan_recording *r, uint32_t sets,
                           uint32_t descriptors) {
  if (sets <= r->max_sets && descriptors <= r->max_descriptors)
    return v->vk.vkResetDescriptorPool(v->device, r->pool, 0);
  v->vk.vkDestroyDescriptorPool(v->device, r->pool, NULL);
  *r = (plumb_vulkan_recording){r->commands, .arguments = r->arguments};
  VkDescriptorPoolSize sizes[] = {{VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, sets},
                                  {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, descriptors + 1}};
  VkDescriptorPoolCreateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO, .maxSets = sets,
                                     .poolSizeCount = 2, .pPoolSizes = sizes};
  VkDescriptorPool pool = VK_NULL_HANDLE;
  VkResult result = v->vk.vkCreateDescriptorPool(v->device, &info, NULL, &pool);
  if (result == VK_SUCCESS)
    *r = (plumb_vulkan_recording){r->commands, pool, sets, descriptors, r->arguments};
  return result;
}

static VkResult reserve_arguments(plumb_vulkan *v, plumb_gpu_memory *memory, uint64_t size) {
  if (size <= memory->size) return VK_SUCCESS;
  plumb_vulkan_release(&v->base, memory);
  *memory = (plumb_gpu_memory){0};
  VkResult result = plumb_vulkan_allocate(
      v, size, VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, memory);
  if (result == VK_SUCCESS) memory->size = size;
  return result;
}

static VkResult reserve_lists(plumb_vulkan *v, plumb_vulkan_recording *r, plumb_gpu_list list) {
  uint32_t sets = 0, descriptors = 0;
  uint64_t bytes = 0;
  for (const plumb_gpu_command *c = list.commands; c < list.commands + list.count; c++) {
    if (c->action != PLUMB_GPU_LAUNCH) continue;
    sets++;
    descriptors += plumb_vulkan_storage_count(c->kernel->source) + v->is_guarded;
    bytes += argument_bytes(v, c) + (v->is_guarded ? PLUMB_GPU_ALIGNMENT : 0);
  }
  VkResult result = sets ? empty_pool(v, r, sets, descriptors) : VK_SUCCESS;
  r->guard_count = v->is_guarded ? sets : 0;
  return result == VK_SUCCESS ? reserve_arguments(v, &r->arguments, bytes) : result;
}

static void describe_buffer(const writer *w, VkDescriptorSet set, uint32_t binding,
                            const plumb_gpu_memory *memory, uint64_t offset, uint64_t range) {
  VkDescriptorBufferInfo buffer = {(VkBuffer)memory->handle, offset, range};
  VkWriteDescriptorSet write = {VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                .dstSet = set,
                                .dstBinding = binding,
                                .descriptorCount = 1,
                                .descriptorType = binding ? VK_DESCRIPTOR_TYPE_STORAGE_BUFFER
                                                          : VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER,
                                .pBufferInfo = &buffer};
  w->v->vk.vkUpdateDescriptorSets(w->v->device, 1, &write, 0, NULL);
}

// Writes one storage descriptor, the windows that continue it, and the offsets of its pointers.
static plumb_status bind(const writer *w, const plumb_gpu_command *launch, VkDescriptorSet set,
                         uint32_t descriptor, uint32_t *words) {
  const VkPhysicalDeviceLimits *limits = &w->v->properties.core.properties.limits;
  const plumb_module_kernel *kernel = launch->kernel->source;
  plumb_gpu_span all;
  plumb_status status = plumb_gpu_descriptor_range(
      launch, descriptor, limits->minStorageBufferOffsetAlignment, words, &all, w->error);
  if (status != PLUMB_OK) return status;
  uint64_t start = (uint64_t)all.begin, range = (uint64_t)all.end - start;
  uint32_t binding = descriptor + 1;
  for (uint32_t i = 0; i < kernel->window_count; i++) {
    if (kernel->windows[i] != descriptor) continue;
    bool is_full = range > PLUMB_WINDOW_BYTES;
    describe_buffer(w, set, binding, all.memory, start, is_full ? PLUMB_WINDOW_BYTES : range);
    binding = plumb_gpu_descriptor_count(kernel) + i + 1;
    if (!is_full) continue;  // The kernel will not read the next, which only has to be valid.
    start += PLUMB_WINDOW_BYTES;
    range -= PLUMB_WINDOW_BYTES;
  }
  if (range > limits->maxStorageBufferRange)
    return plumb_fail(w->error, PLUMB_UNSUPPORTED,
                      "the kernel %s needs %" PRIu64
                      " bytes in one buffer, and the maxStorageBufferRange of %s is %" PRIu32
                      "; use smaller inputs, or fix their sizes with --dim",
                      kernel->name, range, w->v->base.info.id, limits->maxStorageBufferRange);
  describe_buffer(w, set, binding, all.memory, start, range);
  return PLUMB_OK;
}

// Returns the offset of the launch's grid in the argument buffer, if it has one there.
static uint64_t pass_arguments(writer *w, const plumb_gpu_command *launch, VkDescriptorSet set,
                               const uint32_t *words) {
  uint64_t bytes = argument_bytes(w->v, launch);
  if (!bytes) {
    w->v->vk.vkCmdPushConstants(
        w->recording->commands, (VkPipelineLayout)launch->kernel->handles[PLUMB_VULKAN_LAYOUT],
        VK_SHADER_STAGE_COMPUTE_BIT, 0, PLUMB_VULKAN_PUSHED_WORDS * sizeof *words, words);
    return 0;
  }
  uint64_t *next = launch->grows ? &w->next_growing : &w->next_other, offset = *next;
  *next += bytes;
  describe_buffer(w, set, 0, &w->recording->arguments, offset, bytes);
  return store_arguments(w->recording, offset, launch, words);
}

static void add_guard(writer *w, const plumb_module_kernel *kernel, VkDescriptorSet set) {
  const plumb_gpu_memory *memory = &w->recording->arguments;
  uint64_t offset = (uint64_t)w->guards++ * PLUMB_GPU_ALIGNMENT;
  *(plumb_vulkan_guard *)(memory->host + offset) = (plumb_vulkan_guard){false, kernel->name};
  describe_buffer(w, set, plumb_vulkan_storage_count(kernel) + 1, memory, offset, sizeof(uint32_t));
}

static plumb_status make_set(const writer *w, const plumb_gpu_command *launch, VkDescriptorSet *set,
                             uint32_t *words) {
  VkDescriptorSetLayout layout =
      (VkDescriptorSetLayout)launch->kernel->handles[PLUMB_VULKAN_SET_LAYOUT];
  VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                      w->recording->pool, 1, &layout};
  plumb_status status = plumb_vulkan_check(
      w->v->vk.vkAllocateDescriptorSets(w->v->device, &info, set), "record the run", w->error);
  uint32_t count = plumb_gpu_descriptor_count(launch->kernel->source);
  for (uint32_t i = 0; status == PLUMB_OK && i < count; i++)
    status = bind(w, launch, *set, i, words);
  return status;
}

static plumb_status write_launch(writer *w, const plumb_gpu_command *launch) {
  uint32_t words[MOST_WORDS];
  memset(words, 0, PLUMB_VULKAN_PUSHED_WORDS * sizeof *words);
  VkDescriptorSet set = VK_NULL_HANDLE;
  plumb_status status = plumb_gpu_fill_words(launch, words, w->error);
  if (status == PLUMB_OK) status = make_set(w, launch, &set, words);
  if (status != PLUMB_OK) return status;
  const plumb_vulkan_functions *vk = &w->v->vk;
  const uint64_t *handles = launch->kernel->handles;
  VkCommandBuffer commands = w->recording->commands;
  vk->vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        (VkPipeline)handles[PLUMB_VULKAN_PIPELINE]);
  uint64_t grid_offset = pass_arguments(w, launch, set, words);
  if (w->v->is_guarded) add_guard(w, launch->kernel->source, set);
  vk->vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                              (VkPipelineLayout)handles[PLUMB_VULKAN_LAYOUT], 0, 1, &set, 0, NULL);
  plumb_gpu_grid grid = plumb_gpu_grid_for(launch->work);
  if (launch->grows)
    vk->vkCmdDispatchIndirect(commands, (VkBuffer)w->recording->arguments.handle, grid_offset);
  else vk->vkCmdDispatch(commands, grid.columns, grid.rows, 1);
  return PLUMB_OK;
}

static plumb_status write_command(writer *w, const plumb_gpu_command *command) {
  if (command->action == PLUMB_GPU_LAUNCH) return write_launch(w, command);
  const plumb_gpu_span *spans = command->spans;
  VkBuffer to = (VkBuffer)spans[0].memory->handle;
  uint64_t offset = (uint64_t)spans[0].begin, length = (uint64_t)spans[0].end - offset;
  if (command->action == PLUMB_GPU_POISON)
    w->v->vk.vkCmdFillBuffer(w->recording->commands, to, offset, plumb_heap_round(length, 4),
                             UINT32_MAX);
  else
    w->v->vk.vkCmdCopyBuffer(w->recording->commands, (VkBuffer)spans[1].memory->handle, to, 1,
                             &(VkBufferCopy){(uint64_t)spans[1].begin, offset, length});
  return PLUMB_OK;
}

// The stages that run from command `first` to the next barrier. After the last comes the host.
static VkPipelineStageFlags stages_from(plumb_gpu_list list, size_t first) {
  VkPipelineStageFlags stages = first == list.count ? VK_PIPELINE_STAGE_HOST_BIT : 0;
  for (size_t i = first; i < list.count && (i == first || !list.commands[i].after_barrier); i++)
    stages |= list.commands[i].action == PLUMB_GPU_LAUNCH ? VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT
                                                          : VK_PIPELINE_STAGE_TRANSFER_BIT;
  return stages;
}

static VkAccessFlags writes_of(VkPipelineStageFlags stages) {
  return (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT ? VK_ACCESS_SHADER_WRITE_BIT : 0) |
         (stages & VK_PIPELINE_STAGE_TRANSFER_BIT ? VK_ACCESS_TRANSFER_WRITE_BIT : 0);
}

static VkAccessFlags reads_of(VkPipelineStageFlags stages) {
  return (stages & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT ? VK_ACCESS_SHADER_READ_BIT : 0) |
         (stages & VK_PIPELINE_STAGE_TRANSFER_BIT ? VK_ACCESS_TRANSFER_READ_BIT : 0) |
         (stages & VK_PIPELINE_STAGE_HOST_BIT ? VK_ACCESS_HOST_READ_BIT : 0);
}

// Each barrier names only the stages on its two sides. They form a chain, which orders the rest.
static void write_barrier(const writer *w, VkPipelineStageFlags before,
                          VkPipelineStageFlags after) {
  VkMemoryBarrier barrier = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, writes_of(before),
                             reads_of(after) | writes_of(after)};
  w->v->vk.vkCmdPipelineBarrier(w->recording->commands, before, after, 0, 1, &barrier, 0, NULL, 0,
                                NULL);
}

static plumb_status write_list(writer *w, plumb_gpu_list list) {
  VkPipelineStageFlags stages = stages_from(list, 0);
  plumb_status status = PLUMB_OK;
  for (size_t i = 1; status == PLUMB_OK && i <= list.count; i++) {
    status = write_command(w, &list.commands[i - 1]);
    if (i < list.count && !list.commands[i].after_barrier) continue;
    VkPipelineStageFlags before = stages;
    stages = stages_from(list, i);
    // Only copies write what the host reads.
    if (i < list.count || (before & VK_PIPELINE_STAGE_TRANSFER_BIT))
      write_barrier(w, before, stages);
  }
  return status;
}

static uint64_t guard_bytes(const plumb_vulkan_recording *r) {
  return (uint64_t)r->guard_count * PLUMB_GPU_ALIGNMENT;
}

plumb_status plumb_vulkan_write(plumb_vulkan *v, plumb_vulkan_recording *recording,
                                plumb_gpu_list list, VkQueryPool timestamps, plumb_error *error) {
  VkCommandBuffer commands = recording->commands;
  VkCommandBufferBeginInfo begin = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
  VkResult result = reserve_lists(v, recording, list);
  if (result == VK_SUCCESS) result = v->vk.vkBeginCommandBuffer(commands, &begin);
  if (result != VK_SUCCESS) return plumb_vulkan_check(result, "record the run", error);
  if (timestamps) {
    v->vk.vkCmdResetQueryPool(commands, timestamps, 0, 2);
    v->vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 0);
  }
  writer w = {v, recording, guard_bytes(recording), guard_bytes(recording), .error = error};
  for (const plumb_gpu_command *c = list.commands; c < list.commands + list.count; c++)
    if (c->grows) w.next_other += argument_bytes(v, c);
  plumb_status status = write_list(&w, list);
  if (timestamps)
    v->vk.vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, timestamps, 1);
  result = v->vk.vkEndCommandBuffer(commands);
  return status == PLUMB_OK ? plumb_vulkan_check(result, "record the run", error) : status;
}

plumb_status plumb_vulkan_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                 plumb_error *error) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  const plumb_vulkan_recording *r = &((plumb_vulkan_stream *)stream)->recordings[slot];
  uint64_t alignment = v->properties.core.properties.limits.minStorageBufferOffsetAlignment;
  uint64_t offset = guard_bytes(r);
  for (const plumb_gpu_command *c = list.commands; c < list.commands + list.count; c++) {
    uint32_t words[MOST_WORDS], descriptors = plumb_gpu_descriptor_count(c->kernel->source);
    plumb_gpu_span unchanged;
    plumb_status status = plumb_gpu_fill_words(c, words, error);
    for (uint32_t i = 0; status == PLUMB_OK && i < descriptors; i++)
      status = plumb_gpu_descriptor_range(c, i, alignment, words, &unchanged, error);
    if (status != PLUMB_OK) return status;
    (void)store_arguments(r, offset, c, words);
    offset += argument_bytes(v, c);
  }
  return PLUMB_OK;
}
