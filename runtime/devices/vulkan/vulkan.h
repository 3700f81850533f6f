// vulkan.h: the state of the Vulkan device, and its parts.
//   vulkan.c     the loader, its devices, and memory
//   features.c   what a variant may ask of a device
//   matrices.c   the shape of its cooperative matrices
//   entries.c    reads SPIR-V, and removes the entry point that a device will not run
//   pipelines.c  kernels, and the file that keeps them
//   commands.c   writes command buffers
//   stream.c     submits them
#ifndef PLUMB_DEVICES_VULKAN_VULKAN_H
#define PLUMB_DEVICES_VULKAN_VULKAN_H

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include "devices/gpu/driver.h"
#include "module/matrices.h"

// All are in Vulkan 1.1.
#define PLUMB_VULKAN_FUNCTIONS(X)             \
  X(vkDestroyInstance)                        \
  X(vkEnumeratePhysicalDevices)               \
  X(vkEnumerateDeviceExtensionProperties)     \
  X(vkGetPhysicalDeviceProperties)            \
  X(vkGetPhysicalDeviceProperties2)           \
  X(vkGetPhysicalDeviceFeatures2)             \
  X(vkGetPhysicalDeviceMemoryProperties)      \
  X(vkGetPhysicalDeviceQueueFamilyProperties) \
  X(vkCreateDevice)                           \
  X(vkDestroyDevice)                          \
  X(vkGetDeviceQueue)                         \
  X(vkCreateBuffer)                           \
  X(vkDestroyBuffer)                          \
  X(vkGetBufferMemoryRequirements)            \
  X(vkAllocateMemory)                         \
  X(vkFreeMemory)                             \
  X(vkBindBufferMemory)                       \
  X(vkMapMemory)                              \
  X(vkCreateShaderModule)                     \
  X(vkDestroyShaderModule)                    \
  X(vkCreateDescriptorSetLayout)              \
  X(vkDestroyDescriptorSetLayout)             \
  X(vkCreatePipelineLayout)                   \
  X(vkDestroyPipelineLayout)                  \
  X(vkCreateComputePipelines)                 \
  X(vkDestroyPipeline)                        \
  X(vkCreatePipelineCache)                    \
  X(vkGetPipelineCacheData)                   \
  X(vkDestroyPipelineCache)                   \
  X(vkCreateDescriptorPool)                   \
  X(vkResetDescriptorPool)                    \
  X(vkDestroyDescriptorPool)                  \
  X(vkAllocateDescriptorSets)                 \
  X(vkUpdateDescriptorSets)                   \
  X(vkCreateCommandPool)                      \
  X(vkDestroyCommandPool)                     \
  X(vkAllocateCommandBuffers)                 \
  X(vkBeginCommandBuffer)                     \
  X(vkEndCommandBuffer)                       \
  X(vkCmdBindPipeline)                        \
  X(vkCmdBindDescriptorSets)                  \
  X(vkCmdPushConstants)                       \
  X(vkCmdDispatch)                            \
  X(vkCmdDispatchIndirect)                    \
  X(vkCmdCopyBuffer)                          \
  X(vkCmdFillBuffer)                          \
  X(vkCmdPipelineBarrier)                     \
  X(vkCmdResetQueryPool)                      \
  X(vkCmdWriteTimestamp)                      \
  X(vkCreateQueryPool)                        \
  X(vkGetQueryPoolResults)                    \
  X(vkDestroyQueryPool)                       \
  X(vkCreateFence)                            \
  X(vkResetFences)                            \
  X(vkGetFenceStatus)                         \
  X(vkWaitForFences)                          \
  X(vkDestroyFence)                           \
  X(vkQueueSubmit)

#define PLUMB_VULKAN_FIELD(name) PFN_##name name;
typedef struct plumb_vulkan_functions {
  PLUMB_VULKAN_FUNCTIONS(PLUMB_VULKAN_FIELD)
} plumb_vulkan_functions;

typedef struct plumb_vulkan_properties {
  VkPhysicalDeviceProperties2 core;
  VkPhysicalDeviceSubgroupProperties subgroup;
  VkPhysicalDeviceMaintenance3Properties maintenance;
  // These three are all zeros if they are not offered.
  VkPhysicalDeviceFloatControlsProperties floats;
  VkPhysicalDeviceSubgroupSizeControlProperties subgroup_sizes;
  VkPhysicalDeviceShaderIntegerDotProductProperties dot;
} plumb_vulkan_properties;

enum { PLUMB_VULKAN_MOST_DEVICES = 32, PLUMB_VULKAN_PUSHED_WORDS = 32 };

typedef struct plumb_vulkan {
  plumb_gpu base;
  void *library;
  PFN_vkGetInstanceProcAddr find;
  plumb_vulkan_functions vk;
  VkInstance instance;
  VkPhysicalDevice physicals[PLUMB_VULKAN_MOST_DEVICES];

  VkDevice device;
  plumb_vulkan_properties properties;
  VkPhysicalDeviceMemoryProperties memory;
  // These two are false unless the variant works in subgroups.
  bool can_fill_subgroups, can_vary_subgroups;
  uint32_t matrix_sizes[PLUMB_MATRIX_SIZES];  // All zeros unless it has cooperative matrices.
  bool
      has_guards;  // Each kernel has a second entry point, which detects loops that were cut short.
  bool is_guarded;  // The device may end long loops early, so it runs those.
  uint32_t family, timestamp_bits;
  VkQueue queue;
  plumb_lock queue_lock;  // Every context submits to the one queue.

  VkPipelineCache cache;
  const char *cache_path;
  size_t cache_size;  // As it was read.
} plumb_vulkan;

// A kernel's handles.
enum { PLUMB_VULKAN_SET_LAYOUT, PLUMB_VULKAN_LAYOUT, PLUMB_VULKAN_PIPELINE };

// A kernel's storage buffers have the bindings from 1 to this, and a guard the next.
static inline uint32_t plumb_vulkan_storage_count(const plumb_module_kernel *kernel) {
  return plumb_gpu_descriptor_count(kernel) + (uint32_t)kernel->window_count;
}

// A guarded launch's kernel sets the first word if its answer is wrong.
typedef struct plumb_vulkan_guard {
  uint32_t is_cut;
  const char *kernel;
} plumb_vulkan_guard;

typedef struct plumb_vulkan_recording {
  VkCommandBuffer commands;
  VkDescriptorPool pool;
  uint32_t max_sets, max_descriptors;  // The descriptor pool's capacity.
  // It has the guards, PLUMB_GPU_ALIGNMENT bytes apart; then the arguments of the growing launches;
  // and then those of the other launches that do not push theirs.
  plumb_gpu_memory arguments;
  uint32_t guard_count;
} plumb_vulkan_recording;

typedef struct plumb_vulkan_stream {
  VkCommandPool pool;
  VkFence fence;
  VkQueryPool timestamps;
  plumb_vulkan_recording recordings[PLUMB_GPU_RECORDINGS + 1];  // The last is for what runs once.
} plumb_vulkan_stream;

// A result as a status. Its message is "Vulkan could not", then `what`, then the cause.
plumb_status plumb_vulkan_check(VkResult result, const char *what, plumb_error *error);
// `flags` are preferences, except that host visibility is required if it is asked for, and that a
// discrete GPU's other buffers must be in its own memory.
VkResult plumb_vulkan_allocate(const plumb_vulkan *v, uint64_t size, VkMemoryPropertyFlags flags,
                               plumb_gpu_memory *memory);
void plumb_vulkan_release(plumb_gpu *gpu, const plumb_gpu_memory *memory);

bool plumb_vulkan_suits(plumb_gpu *gpu, long ordinal, plumb_error *why);
// Makes `device` with the variant's features, and sets the fields that depend on them.
VkResult plumb_vulkan_create_device(plumb_vulkan *v);

// Replaces each kernel's code by a copy with only the entry point that `is_guarded` chooses.
VkResult plumb_vulkan_keep_one_entry(plumb_vulkan *v);
bool plumb_vulkan_declares(plumb_bytes code, uint32_t capability);

plumb_status plumb_vulkan_build(plumb_gpu *gpu, plumb_device_kernel *kernel, plumb_error *error);
void plumb_vulkan_destroy(plumb_gpu *gpu, const plumb_device_kernel *kernel);
VkResult plumb_vulkan_open_cache(plumb_vulkan *v, const char *path);
void plumb_vulkan_close_cache(plumb_vulkan *v);

plumb_status plumb_vulkan_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error);
void plumb_vulkan_close_stream(plumb_gpu *gpu, void *stream);
// Writes the list into a recording, between two timestamps unless their pool is null.
plumb_status plumb_vulkan_write(plumb_vulkan *v, plumb_vulkan_recording *recording,
                                plumb_gpu_list list, VkQueryPool timestamps, plumb_error *error);
plumb_status plumb_vulkan_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                 plumb_error *error);
plumb_status plumb_vulkan_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                 plumb_error *error);
plumb_status plumb_vulkan_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error);
plumb_status plumb_vulkan_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                  uint64_t *nanoseconds, plumb_error *error);

#endif
