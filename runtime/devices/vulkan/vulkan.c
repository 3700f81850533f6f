// vulkan.c: Vulkan's loader, its devices, and their memory.
#include "devices/vulkan/vulkan.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "support/fail.h"

static const char *const loader_names[] = {
    PLUMB_OS_LIBRARY("libvulkan.so.1", "vulkan-1.dll", "libvulkan.1.dylib"),
#if defined(__APPLE__)
    // dyld searches neither the folder of LunarG's SDK nor Homebrew's. MoltenVK needs no loader.
    "/usr/local/lib/libvulkan.1.dylib",
    "/opt/homebrew/lib/libvulkan.1.dylib",
    "libMoltenVK.dylib",
#elif !defined(_WIN32)
    "libvulkan.so",  // Android's has no version.
#endif
};

static const char *cause_of(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no driver is installed";
    case VK_ERROR_INITIALIZATION_FAILED: return "no driver could start";
    default: return "the driver refused";
  }
}

plumb_status plumb_vulkan_check(VkResult result, const char *what, plumb_error *error) {
  if (result == VK_SUCCESS) return PLUMB_OK;
  bool memory = result == VK_ERROR_OUT_OF_HOST_MEMORY || result == VK_ERROR_OUT_OF_DEVICE_MEMORY;
  return plumb_fail(error, memory ? PLUMB_OUT_OF_MEMORY : PLUMB_DEVICE_ERROR,
                    "Vulkan could not %s: %s (error %d)", what, cause_of(result), result);
}

// A driver that is not fully conformant, such as MoltenVK, is listed only on request. A loader
// that is too old for that request lists all drivers.
static VkResult create_instance(PFN_vkGetInstanceProcAddr find, VkInstance *out) {
  PFN_vkCreateInstance create = (PFN_vkCreateInstance)find(NULL, "vkCreateInstance");
  const char *portability = VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME;
  VkApplicationInfo application = {VK_STRUCTURE_TYPE_APPLICATION_INFO, .pEngineName = "Plumb",
                                   .apiVersion = VK_API_VERSION_1_3};
  VkInstanceCreateInfo plain = {VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                .pApplicationInfo = &application};
  VkInstanceCreateInfo asking = plain;
  asking.flags = VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR;
  asking.enabledExtensionCount = 1;
  asking.ppEnabledExtensionNames = &portability;
  VkResult result = create(&asking, NULL, out);
  return result == VK_ERROR_EXTENSION_NOT_PRESENT ? create(&plain, NULL, out) : result;
}

static bool find_functions(plumb_vulkan *v, PFN_vkGetInstanceProcAddr find) {
#define PLUMB_VULKAN_SYMBOL(name) #name "\0"
  char *field = (char *)&v->vk;
  for (const char *name = PLUMB_VULKAN_FUNCTIONS(PLUMB_VULKAN_SYMBOL); *name;
       name += strlen(name) + 1, field += sizeof(PFN_vkVoidFunction)) {
    PFN_vkVoidFunction function = find(v->instance, name);
    if (!function) return false;
    memcpy(field, (const void *)&function, sizeof function);
  }
  return true;
}

static VkResult find_devices(plumb_vulkan *v, PFN_vkGetInstanceProcAddr find) {
  VkInstance instance = NULL;
  VkResult result = create_instance(find, &instance);
  if (result != VK_SUCCESS) return result;
  v->instance = instance;
  v->find = find;
  if (!find_functions(v, find)) return VK_ERROR_INCOMPATIBLE_DRIVER;
  uint32_t count = PLUMB_VULKAN_MOST_DEVICES;
  result = v->vk.vkEnumeratePhysicalDevices(instance, &count, v->physicals);
  v->base.device_count = count;
  return result == VK_INCOMPLETE ? VK_SUCCESS : result;
}

static bool connect(plumb_gpu *gpu, plumb_error *why) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  plumb_lock_init(&v->queue_lock);
  for (size_t i = 0; !v->library && i < sizeof loader_names / sizeof *loader_names; i++)
    v->library = plumb_os_open_library(loader_names[i]);
  void *find = v->library ? plumb_os_find_symbol(v->library, "vkGetInstanceProcAddr") : NULL;
  if (!find) {
    plumb_error_append(why, "needs Vulkan's loader, and this machine has no %s", loader_names[0]);
    return false;
  }
  VkResult result = find_devices(v, (PFN_vkGetInstanceProcAddr)find);
  if (result != VK_SUCCESS)
    plumb_error_append(why, "needs a driver for Vulkan 1.1 or later, and %s (error %d)",
                       cause_of(result), result);
  return result == VK_SUCCESS;
}

static void describe(plumb_gpu *gpu, long ordinal, plumb_gpu_info *info) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  VkPhysicalDeviceProperties p;
  v->vk.vkGetPhysicalDeviceProperties(v->physicals[ordinal], &p);
  snprintf(info->description, sizeof info->description, "%.200s, Vulkan %u.%u", p.deviceName,
           VK_API_VERSION_MAJOR(p.apiVersion), VK_API_VERSION_MINOR(p.apiVersion));
  if (p.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU) info->kind = PLUMB_GPU_DISCRETE;
  else if (p.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU) info->kind = PLUMB_GPU_SOFTWARE;
  else info->kind = PLUMB_GPU_INTEGRATED;
}

static bool find_family(plumb_vulkan *v, VkPhysicalDevice physical) {
  VkQueueFamilyProperties families[16];
  uint32_t count = sizeof families / sizeof *families;
  v->vk.vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
  for (v->family = 0; v->family < count; v->family++) {
    v->timestamp_bits = families[v->family].timestampValidBits;
    if (families[v->family].queueFlags & VK_QUEUE_COMPUTE_BIT) return true;
  }
  return false;
}

static plumb_status open_device(plumb_gpu *gpu, const plumb_options *options, plumb_error *error) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  if (!find_family(v, v->physicals[gpu->ordinal]))
    return plumb_fail(error, PLUMB_UNSUPPORTED, "%s has no queue that computes", gpu->info.id);
  VkResult result = plumb_vulkan_create_device(v);
  if (result == VK_SUCCESS && v->has_guards) result = plumb_vulkan_keep_one_entry(v);
  if (result != VK_SUCCESS) return plumb_vulkan_check(result, "open the device", error);
  v->vk.vkGetDeviceQueue(v->device, v->family, 0, &v->queue);
  v->vk.vkGetPhysicalDeviceMemoryProperties(v->physicals[gpu->ordinal], &v->memory);
  uint64_t range = v->properties.core.properties.limits.maxStorageBufferRange;
  uint64_t allocation = v->properties.maintenance.maxMemoryAllocationSize;
  gpu->max_buffer_bytes = range < allocation ? range : allocation;
  if (!options->pipeline_cache || !*options->pipeline_cache) return PLUMB_OK;
  return plumb_vulkan_check(plumb_vulkan_open_cache(v, options->pipeline_cache),
                            "open the pipeline cache", error);
}

static void close_device(plumb_gpu *gpu) {
  plumb_vulkan *v = (plumb_vulkan *)gpu;
  plumb_vulkan_close_cache(v);
  if (v->device) v->vk.vkDestroyDevice(v->device, NULL);
  if (v->vk.vkDestroyInstance) v->vk.vkDestroyInstance(v->instance, NULL);
  plumb_os_close_library(v->library);
  plumb_lock_destroy(&v->queue_lock);
}

// Types are listed plainest first, so the first that has the flags is the one meant for them. If
// its heap is full, a later one may lie in another. A type with any other property needs a feature.
static VkResult allocate_backing(const plumb_vulkan *v, VkMemoryRequirements needs,
                                 VkMemoryPropertyFlags flags, VkDeviceMemory *out) {
  const VkMemoryPropertyFlags ordinary =
      VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT | VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT |
      VK_MEMORY_PROPERTY_HOST_COHERENT_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  VkResult result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
  for (uint32_t i = 0; result != VK_SUCCESS && i < v->memory.memoryTypeCount; i++) {
    VkMemoryType type = v->memory.memoryTypes[i];
    if (!(needs.memoryTypeBits >> i & 1) || (type.propertyFlags & flags) != flags ||
        type.propertyFlags & ~ordinary || needs.size > v->memory.memoryHeaps[type.heapIndex].size)
      continue;
    VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL, needs.size, i};
    result = v->vk.vkAllocateMemory(v->device, &info, NULL, out);
  }
  return result;
}

static VkResult back(const plumb_vulkan *v, VkBuffer buffer, VkMemoryPropertyFlags flags,
                     plumb_gpu_memory *memory) {
  const VkMemoryPropertyFlags mapped =
      VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  bool visible = flags & mapped;
  VkMemoryRequirements needs;
  v->vk.vkGetBufferMemoryRequirements(v->device, buffer, &needs);
  VkDeviceMemory backing = VK_NULL_HANDLE;
  VkResult result = allocate_backing(v, needs, visible ? flags | mapped : flags, &backing);
  // An integrated GPU may call only a small part of the memory its own, and reads the rest as fast.
  // A discrete one would read it across the bus, some thirty times more slowly.
  if (result != VK_SUCCESS && (visible || v->base.info.kind != PLUMB_GPU_DISCRETE))
    result = allocate_backing(v, needs, visible ? mapped : 0, &backing);
  if (result != VK_SUCCESS) return result;
  memory->backing = (uint64_t)backing;
  result = v->vk.vkBindBufferMemory(v->device, buffer, backing, 0);
  if (result != VK_SUCCESS || !visible) return result;
  return v->vk.vkMapMemory(v->device, backing, 0, VK_WHOLE_SIZE, 0, (void **)&memory->host);
}

VkResult plumb_vulkan_allocate(const plumb_vulkan *v, uint64_t size, VkMemoryPropertyFlags flags,
                               plumb_gpu_memory *memory) {
  if (size > v->properties.maintenance.maxMemoryAllocationSize)
    return VK_ERROR_OUT_OF_DEVICE_MEMORY;
  VkBufferUsageFlags use = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT;
  if (flags & VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT)
    use |= VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT | VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT;
  VkBufferCreateInfo info = {
      VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO, .size = size,
      .usage = use | VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT};
  VkBuffer buffer = VK_NULL_HANDLE;
  VkResult result = v->vk.vkCreateBuffer(v->device, &info, NULL, &buffer);
  if (result != VK_SUCCESS) return result;
  memory->handle = (uint64_t)buffer;
  return back(v, buffer, flags, memory);
}

// The host reads results where they are staged, which is slow unless that is cached.
static plumb_status allocate(plumb_gpu *gpu, uint64_t size, bool staging, plumb_gpu_memory *memory,
                             plumb_error *error) {
  VkMemoryPropertyFlags flags =
      staging ? VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_CACHED_BIT
              : VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  char what[64];
  snprintf(what, sizeof what, "allocate %" PRIu64 " bytes of %s memory", size,
           staging ? "staging" : "device");
  return plumb_vulkan_check(plumb_vulkan_allocate((plumb_vulkan *)gpu, size, flags, memory), what,
                            error);
}

void plumb_vulkan_release(plumb_gpu *gpu, const plumb_gpu_memory *memory) {
  const plumb_vulkan *v = (plumb_vulkan *)gpu;
  v->vk.vkDestroyBuffer(v->device, (VkBuffer)memory->handle, NULL);
  v->vk.vkFreeMemory(v->device, (VkDeviceMemory)memory->backing, NULL);
}

const plumb_gpu_driver plumb_vulkan_driver = {
    .device = PLUMB_GPU_DEVICE("vulkan", false),
    .gpu_size = sizeof(plumb_vulkan),
    .stream_size = sizeof(plumb_vulkan_stream),
    .connect = connect,
    .describe = describe,
    .supports = plumb_vulkan_suits,
    .open = open_device,
    .close = close_device,
    .allocate = allocate,
    .release = plumb_vulkan_release,
    .build = plumb_vulkan_build,
    .destroy = plumb_vulkan_destroy,
    .open_stream = plumb_vulkan_open_stream,
    .close_stream = plumb_vulkan_close_stream,
    .record = plumb_vulkan_record,
    .update = plumb_vulkan_update,
    .replay = plumb_vulkan_replay,
    .perform = plumb_vulkan_perform,
};
