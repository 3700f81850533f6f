// plumb-vulkan-statistics MODULE [VARIANT]: has the Vulkan driver compile every kernel of that
// variant, or of the one that the runtime chooses. Prints what
// VK_KHR_pipeline_executable_properties says of each kernel, as a line of JSON.
//
// The runtime's own code opens the device and builds the pipelines. Two of its entries to the
// driver are wrapped, only to ask for statistics. No weight is loaded and nothing is submitted, so
// a driver needs no GPU for this.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "devices/vulkan/vulkan.h"
#include "module/module.h"

enum { MAX_EXTENSIONS = 64, MAX_STATISTICS = 64 };

static plumb_vulkan_functions real;
static plumb_error error;

static void require(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "plumb-vulkan-statistics: %s\n", message);
  exit(2);
}

static void check(plumb_status status) { require(status == PLUMB_OK, error.message); }

static VkResult create_device(VkPhysicalDevice physical, const VkDeviceCreateInfo *given,
                              const VkAllocationCallbacks *callbacks, VkDevice *out) {
  const char *extensions[MAX_EXTENSIONS] = {VK_KHR_PIPELINE_EXECUTABLE_PROPERTIES_EXTENSION_NAME};
  require(given->enabledExtensionCount < MAX_EXTENSIONS, "there are too many extensions");
  for (uint32_t i = 0; i < given->enabledExtensionCount; i++)
    extensions[i + 1] = given->ppEnabledExtensionNames[i];
  VkPhysicalDevicePipelineExecutablePropertiesFeaturesKHR feature = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR,
      .pNext = (void *)given->pNext, .pipelineExecutableInfo = VK_TRUE};
  VkDeviceCreateInfo info = *given;
  info.pNext = &feature;
  info.enabledExtensionCount++;
  info.ppEnabledExtensionNames = extensions;
  return real.vkCreateDevice(physical, &info, callbacks, out);
}

static VkResult create_pipeline(VkDevice device, VkPipelineCache cache, uint32_t count,
                                const VkComputePipelineCreateInfo *given,
                                const VkAllocationCallbacks *callbacks, VkPipeline *out) {
  require(count == 1, "the runtime builds several pipelines in one call");
  VkComputePipelineCreateInfo info = *given;
  info.flags |= VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR;
  return real.vkCreateComputePipelines(device, cache, 1, &info, callbacks, out);
}

static PFN_vkVoidFunction find_function(const plumb_vulkan *v, const char *name) {
  void *find = plumb_os_find_symbol(v->library, "vkGetInstanceProcAddr");
  PFN_vkVoidFunction function = ((PFN_vkGetInstanceProcAddr)find)(v->instance, name);
  require(function, "the driver gives no statistics");
  return function;
}
#define FIND(v, name) ((PFN_##name)find_function(v, #name))

// Mesa's compute pipelines are one executable each, whose counts are all unsigned.
static void print_statistics(const plumb_vulkan *v, const plumb_device_kernel *kernel) {
  VkPipeline pipeline = (VkPipeline)kernel->handles[PLUMB_VULKAN_PIPELINE];
  VkPipelineExecutableInfoKHR executable = {VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                            .pipeline = pipeline};
  VkPipelineExecutableStatisticKHR statistics[MAX_STATISTICS];
  uint32_t count = MAX_STATISTICS;
  for (uint32_t i = 0; i < count; i++)
    statistics[i] =
        (VkPipelineExecutableStatisticKHR){VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR};
  VkResult result =
      FIND(v, vkGetPipelineExecutableStatisticsKHR)(v->device, &executable, &count, statistics);
  check(plumb_vulkan_check(result, "give a kernel's statistics", &error));
  printf("{\"variant\": \"%s\", \"kernel\": \"%s\", \"threads\": %" PRIu32, v->base.variant->name,
         kernel->source->name, kernel->source->threads);
  for (uint32_t i = 0; i < count; i++)
    if (statistics[i].format == VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR)
      printf(", \"%s\": %" PRIu64, statistics[i].name, statistics[i].value.u64);
  puts("}");
}

int main(int argc, char **argv) {
  require(argc == 2 || argc == 3, "it takes a module, and may take a variant");
  plumb_loaded_module module = {0};
  plumb_module_origin origin = {.path = argv[1], .whole = true, .in_place = true};
  check(plumb_module_load(&module, &origin, &error));
  plumb_options options = {sizeof options, .device = "vulkan", .variant = argv[2]};
  plumb_choice choice = {&module.contents, &options};
  check(plumb_choose_variant(&choice, module.name, &error));
  check(plumb_module_load_programs(&module, choice.variant - module.contents.variants, &error));

  plumb_vulkan *v = (plumb_vulkan *)choice.executable;
  real = v->vk;
  v->vk.vkCreateDevice = create_device;
  v->vk.vkCreateComputePipelines = create_pipeline;
  // A variant with no programs uses no weights, so loading it opens no stream to upload them.
  plumb_module_variant variant = *choice.variant;
  variant.program_count = 0;
  v->base.variant = &variant;
  check(choice.device->load(&choice, &module.arena, &error));
  for (size_t i = 0; i < variant.kernel_count; i++) {
    plumb_device_kernel *kernel = &v->base.kernels[i];
    check(plumb_vulkan_build(&v->base, kernel, &error));
    print_statistics(v, kernel);
    plumb_vulkan_destroy(&v->base, kernel);
  }
  plumb_choice_release(&choice);
  plumb_module_unload(&module);
  return 0;
}
