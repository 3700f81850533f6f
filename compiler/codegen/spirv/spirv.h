// spirv.h: the kernels of a dispatch module as SPIR-V 1.3, for Vulkan 1.1.
#ifndef PLUMB_CODEGEN_SPIRV_SPIRV_H
#define PLUMB_CODEGEN_SPIRV_SPIRV_H

#include "codegen/gpu/kernels.h"

// What the specification promises of every device.
enum {
  PLUMB_VULKAN_MIN_THREADS = 128,
  PLUMB_VULKAN_MIN_SHARED_BYTES = 16384,
  PLUMB_VULKAN_MIN_DESCRIPTORS = 4
};

typedef struct plumb_vulkan_device {
  const char *name;  // Of its variant.
  plumb_gpu_capabilities gpu;
  int descriptors;
  bool is_discrete;      // The runtime chooses its variant only for a discrete GPU.
  bool has_no_features;  // It may lack every optional feature, so kernels do without them.
  bool has_int64;        // Otherwise arithmetic on 64-bit integers is done in pairs of words.
} plumb_vulkan_device;

typedef struct plumb_spirv_request {
  const plumb_vulkan_device *devices;  // The most capable come first.
  size_t device_count;
  bool is_baseline;  // It may ask no more of a device than the specification does.
  bool is_listing;   // The image is the kernels' text.
  plumb_progress progress;
} plumb_spirv_request;

// Appends a variant for each device, which lists what its kernels need. A discrete GPU's is left
// out if the next device has the same kernels, and one with cooperative matrices if no kernel can
// use them.
void plumb_generate_spirv(plumb_builder *b, MlirModule dispatches,
                          const plumb_spirv_request *request, plumb_variants *variants);

// translate.c
typedef struct plumb_spirv_kernel {
  const plumb_gpu_unit *unit;
  const uint32_t *descriptors;  // One for each pointer.
  bool has_no_features;         // As in plumb_vulkan_device.
  bool is_for_metal;            // It is for SPIRV-Cross, and no device will see it.
  bool has_uniform_arguments;   // Even if they are few enough to be push constants.
  bool has_int64;               // As in plumb_vulkan_device.
} plumb_spirv_kernel;

plumb_bytes plumb_spirv_translate(plumb_spirv_kernel kernel);  // From malloc.

#endif
