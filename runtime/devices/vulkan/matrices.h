// matrices.h: VK_KHR_cooperative_matrix. Its structures are declared here, from its specification,
// since Vulkan's headers before 1.3.255 lack them.
#ifndef PLUMB_DEVICES_VULKAN_MATRICES_H
#define PLUMB_DEVICES_VULKAN_MATRICES_H

#include "devices/vulkan/vulkan.h"

enum { PLUMB_MATRIX_FEATURES_TYPE = 1000506000, PLUMB_MATRIX_SHAPE_TYPE = 1000506001 };

// VkPhysicalDeviceCooperativeMatrixFeaturesKHR.
typedef struct plumb_matrix_features {
  VkStructureType type;
  void *next;
  VkBool32 cooperativeMatrix, cooperativeMatrixRobustBufferAccess;
} plumb_matrix_features;

// Some of VkComponentTypeKHR, and of VkScopeKHR.
enum { PLUMB_MATRIX_F16 = 0, PLUMB_MATRIX_F32 = 1, PLUMB_MATRIX_I8 = 3, PLUMB_MATRIX_I32 = 5 };
enum { PLUMB_MATRIX_SUBGROUP_SCOPE = 3 };

// VkCooperativeMatrixPropertiesKHR.
typedef struct plumb_matrix_shape {
  uint32_t type;
  void *next;
  uint32_t m, n, k;
  uint32_t a, b, c, result;
  VkBool32 saturates;
  uint32_t scope;
} plumb_matrix_shape;

typedef struct plumb_matrix_needs {
  bool f16, i8;
} plumb_matrix_needs;

// False for a GPU whose driver may only emulate the extension, which is slower than plain kernels.
bool plumb_vulkan_has_matrix_units(const plumb_vulkan_properties *device);
// The device must have the extension. If memory runs out, the arena records the failure.
plumb_matrix_shape *plumb_vulkan_list_shapes(plumb_vulkan *v, VkPhysicalDevice physical,
                                             uint32_t *count);
// Fills `sizes` with the largest shape that the kernels can take, as module/matrices.h describes
// those. Returns false if the device has none.
bool plumb_vulkan_choose_shape(const plumb_vulkan_properties *device,
                               const plumb_matrix_shape *shapes, uint32_t count,
                               plumb_matrix_needs needs, uint32_t sizes[PLUMB_MATRIX_SIZES]);
uint32_t plumb_vulkan_matrix_threads(const uint32_t sizes[PLUMB_MATRIX_SIZES]);  // In a subgroup.

#endif
