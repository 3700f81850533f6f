// matrices.c: chooses, from a device's list, the shape in which kernels multiply matrices.
#include "devices/vulkan/matrices.h"

enum { ELEMENTS_PER_THREAD = 8, MAX_WORKGROUP = 256 };
enum { AMD = 0x1002, INTEL = 0x8086 };  // Their PCI vendor IDs.

// No property says so, but others tell the generations apart. AMD's own drivers offer the extension
// on every GPU, while the units came with RDNA 3, as did the dot product of u8 and i8. Intel's GPUs
// all have them from Xe2 on, which dropped subgroups of 8. Of the earlier ones, some have none, and
// llama.cpp found an Arc A770 slower with them than without.
bool plumb_vulkan_has_matrix_units(const plumb_vulkan_properties *device) {
  switch (device->core.properties.vendorID) {
    case AMD: return device->dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated;
    case INTEL: return device->subgroup_sizes.minSubgroupSize >= 16;
    default: return true;
  }
}

plumb_matrix_shape *plumb_vulkan_list_shapes(plumb_vulkan *v, VkPhysicalDevice physical,
                                             uint32_t *count) {
  typedef VkResult(VKAPI_PTR * lister)(VkPhysicalDevice, uint32_t *, plumb_matrix_shape *);
  lister list = (lister)v->find(v->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
  plumb_matrix_shape *shapes = NULL;
  if (list && list(physical, count, NULL) == VK_SUCCESS)
    shapes = plumb_heap_allocate(&v->base.arena, *count, sizeof *shapes);
  for (uint32_t i = 0; shapes && i < *count; i++)
    shapes[i] = (plumb_matrix_shape){PLUMB_MATRIX_SHAPE_TYPE};
  if (!shapes || list(physical, count, shapes) < 0) *count = 0;
  return shapes;
}

uint32_t plumb_vulkan_matrix_threads(const uint32_t sizes[PLUMB_MATRIX_SIZES]) {
  return sizes[PLUMB_MATRIX_M] * sizes[PLUMB_MATRIX_N] / ELEMENTS_PER_THREAD;
}

static bool offers_subgroups_of(const plumb_vulkan_properties *device, uint32_t threads) {
  const VkPhysicalDeviceSubgroupSizeControlProperties *sizes = &device->subgroup_sizes;
  return (sizes->requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) &&
         sizes->minSubgroupSize <= threads && threads <= sizes->maxSubgroupSize &&
         sizes->maxComputeWorkgroupSubgroups >= MAX_WORKGROUP / threads;
}

// The largest K of 8 to `max_k` with which the device multiplies these types, or 0.
static uint32_t deepest(const plumb_matrix_shape *shapes, uint32_t count, const uint32_t *sizes,
                        uint32_t operand, uint32_t accumulator, uint32_t max_k) {
  for (uint32_t k = max_k; k >= 8; k /= 2)
    for (uint32_t i = 0; i < count; i++) {
      const plumb_matrix_shape *s = &shapes[i];
      if (s->m == sizes[PLUMB_MATRIX_M] && s->n == sizes[PLUMB_MATRIX_N] && s->k == k &&
          s->a == operand && s->b == operand && s->c == accumulator && s->result == accumulator &&
          !s->saturates && s->scope == PLUMB_MATRIX_SUBGROUP_SCOPE)
        return k;
    }
  return 0;
}

bool plumb_vulkan_choose_shape(const plumb_vulkan_properties *device,
                               const plumb_matrix_shape *shapes, uint32_t count,
                               plumb_matrix_needs needs, uint32_t sizes[PLUMB_MATRIX_SIZES]) {
  for (uint32_t m = 16; m >= 8; m /= 2)
    for (uint32_t n = 16; n >= 8; n /= 2) {
      sizes[PLUMB_MATRIX_M] = m;
      sizes[PLUMB_MATRIX_N] = n;
      sizes[PLUMB_MATRIX_F16_K] =
          deepest(shapes, count, sizes, PLUMB_MATRIX_F16, PLUMB_MATRIX_F32, 16);
      sizes[PLUMB_MATRIX_I8_K] =
          deepest(shapes, count, sizes, PLUMB_MATRIX_I8, PLUMB_MATRIX_I32, 32);
      if ((sizes[PLUMB_MATRIX_F16_K] || !needs.f16) && (sizes[PLUMB_MATRIX_I8_K] || !needs.i8) &&
          offers_subgroups_of(device, plumb_vulkan_matrix_threads(sizes)))
        return true;
    }
  return false;
}
