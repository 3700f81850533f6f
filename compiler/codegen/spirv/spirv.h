// spirv.h: the kernels of a dispatch module as SPIR-V 1.3, for Vulkan 1.1.
#ifndef PLUMB_CODEGEN_SPIRV_SPIRV_H
#define PLUMB_CODEGEN_SPIRV_SPIRV_H

#include "codegen/gpu/kernels.h"

typedef struct plumb_spirv_request {
  bool is_baseline;  // It may ask no more of a device than the specification does.
  bool is_listing;   // The image is the kernels' text.
  plumb_progress progress;
} plumb_spirv_request;

// The capabilities of the smallest device that the request must run on.
plumb_gpu_capabilities plumb_spirv_capabilities(const plumb_spirv_request *request);
// Appends a variant for large GPUs, and one for the others unless that suits them too. Each lists
// what its kernels need.
void plumb_generate_spirv(plumb_builder *b, MlirModule dispatches,
                          const plumb_spirv_request *request, plumb_variants *variants);

// translate.c
typedef struct plumb_spirv_kernel {
  const plumb_gpu_unit *unit;
  const uint32_t *descriptors;  // One for each pointer.
  bool is_baseline;
  bool is_for_metal;  // It is for SPIRV-Cross, and no device will see it.
} plumb_spirv_kernel;

plumb_bytes plumb_spirv_translate(plumb_spirv_kernel kernel);  // From malloc.

#endif
