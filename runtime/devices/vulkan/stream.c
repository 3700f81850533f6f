// stream.c: one context's command buffers, and their submission to the device's queue.
#include "devices/vulkan/vulkan.h"
#include "support/fail.h"

enum {
  ONCE_SLOT = PLUMB_GPU_RECORDINGS,
  SPIN_NANOSECONDS = 20 * 1000 * 1000,  // After so long, the time to wake up no longer matters.
};

static VkResult make_commands(const plumb_vulkan *v, plumb_vulkan_stream *s) {
  VkCommandPoolCreateInfo info = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                  VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, v->family};
  VkCommandBufferAllocateInfo one = {VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                     .commandBufferCount = 1};
  VkResult result = v->vk.vkCreateCommandPool(v->device, &info, NULL, &one.commandPool);
  if (result == VK_SUCCESS) s->pool = one.commandPool;
  for (size_t i = 0; result == VK_SUCCESS && i <= ONCE_SLOT; i++)
    result = v->vk.vkAllocateCommandBuffers(v->device, &one, &s->recordings[i].commands);
  return result;
}

plumb_status plumb_vulkan_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  plumb_vulkan_stream *s = stream;
  VkFenceCreateInfo fence_info = {VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkQueryPoolCreateInfo query_info = {VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP, .queryCount = 2};
  VkFence fence = VK_NULL_HANDLE;
  VkQueryPool timestamps = VK_NULL_HANDLE;
  VkResult result = make_commands(v, s);
  if (result == VK_SUCCESS) result = v->vk.vkCreateFence(v->device, &fence_info, NULL, &fence);
  if (result == VK_SUCCESS) s->fence = fence;
  if (result == VK_SUCCESS && v->timestamp_bits)
    result = v->vk.vkCreateQueryPool(v->device, &query_info, NULL, &timestamps);
  if (result == VK_SUCCESS) s->timestamps = timestamps;
  return plumb_vulkan_check(result, "open a stream", error);
}

void plumb_vulkan_close_stream(plumb_gpu *gpu, void *stream) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  plumb_vulkan_stream *s = stream;
  v->vk.vkDestroyCommandPool(v->device, s->pool, NULL);
  v->vk.vkDestroyFence(v->device, s->fence, NULL);
  v->vk.vkDestroyQueryPool(v->device, s->timestamps, NULL);
  for (size_t i = 0; i <= ONCE_SLOT; i++) {
    v->vk.vkDestroyDescriptorPool(v->device, s->recordings[i].pool, NULL);
    plumb_vulkan_release(gpu, &s->recordings[i].arguments);
  }
}

plumb_status plumb_vulkan_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                 plumb_error *error) {
  plumb_vulkan_stream *s = stream;
  return plumb_vulkan_write((plumb_vulkan *)gpu, &s->recordings[slot], list, VK_NULL_HANDLE, error);
}

// A device in software needs the core that spinning would take.
static VkResult await(const plumb_vulkan *v, VkFence fence) {
  VkResult result = VK_NOT_READY;
  if (v->base.info.kind != PLUMB_GPU_SOFTWARE)
    for (uint64_t start = plumb_os_nanoseconds();
         result == VK_NOT_READY && plumb_os_nanoseconds() - start < SPIN_NANOSECONDS;)
      result = v->vk.vkGetFenceStatus(v->device, fence);
  if (result == VK_SUCCESS) return result;
  do result = v->vk.vkWaitForFences(v->device, 1, &fence, VK_TRUE, UINT64_MAX);
  while (result == VK_TIMEOUT);
  return result;
}

// Only a device in software is guarded, so what it wrote can be read with no barrier.
static plumb_status check_guards(const plumb_vulkan *v, const plumb_vulkan_recording *r,
                                 plumb_error *error) {
  const char *first = NULL;
  for (size_t i = 0; i < r->guard_count; i++) {
    plumb_vulkan_guard *guard = (plumb_vulkan_guard *)(r->arguments.host + i * PLUMB_GPU_ALIGNMENT);
    if (guard->is_cut && !first) first = guard->kernel;
    guard->is_cut = false;
  }
  if (!first) return PLUMB_OK;
  return plumb_fail(error, PLUMB_UNSUPPORTED,
                    "at these sizes the kernel %s loops for longer than the driver of %s allows",
                    first, v->base.info.id);
}

plumb_status plumb_vulkan_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  const plumb_vulkan_stream *s = stream;
  VkSubmitInfo submit = {VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1,
                         .pCommandBuffers = &s->recordings[slot].commands};
  VkResult result = v->vk.vkResetFences(v->device, 1, &s->fence);
  plumb_lock_acquire(&v->queue_lock);
  if (result == VK_SUCCESS) result = v->vk.vkQueueSubmit(v->queue, 1, &submit, s->fence);
  plumb_lock_release(&v->queue_lock);
  if (result != VK_SUCCESS) return plumb_vulkan_check(result, "start the run", error);
  plumb_status status = plumb_vulkan_check(await(v, s->fence), "finish the run", error);
  return status == PLUMB_OK ? check_guards(v, &s->recordings[slot], error) : status;
}

static plumb_status read_clock(const plumb_vulkan *v, VkQueryPool timestamps, uint64_t *nanoseconds,
                               plumb_error *error) {
  uint64_t ticks[2] = {0}, mask = UINT64_MAX >> (64 - v->timestamp_bits);
  VkResult result =
      v->vk.vkGetQueryPoolResults(v->device, timestamps, 0, 2, sizeof ticks, ticks, sizeof *ticks,
                                  VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
  double period = v->properties.core.properties.limits.timestampPeriod;
  *nanoseconds = (uint64_t)((double)((ticks[1] - ticks[0]) & mask) * period);
  return plumb_vulkan_check(result, "time a launch", error);
}

plumb_status plumb_vulkan_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                  uint64_t *nanoseconds, plumb_error *error) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  plumb_vulkan_stream *s = stream;
  VkQueryPool timestamps = nanoseconds ? s->timestamps : VK_NULL_HANDLE;
  plumb_status status = plumb_vulkan_write(v, &s->recordings[ONCE_SLOT], list, timestamps, error);
  if (status == PLUMB_OK) status = plumb_vulkan_replay(gpu, stream, ONCE_SLOT, error);
  return status == PLUMB_OK && timestamps ? read_clock(v, timestamps, nanoseconds, error) : status;
}
