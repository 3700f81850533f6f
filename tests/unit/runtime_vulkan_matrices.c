// Whether the runtime takes cooperative matrices on devices other than lavapipe, and in what shape.
#include "devices/vulkan/matrices.h"
#include "support/gpu_draft.h"

// These are VkComponentTypeKHR and VkScopeKHR.
enum { F16 = 0, F32 = 1, S8 = 3, S32 = 5, U8 = 7, U32 = 9 };
enum { WORKGROUP = 2, SUBGROUP = 3 };
#define SHAPE(M, N, K, operand, sum) \
  {.m = (M), .n = (N), .k = (K), operand, operand, sum, sum, .scope = SUBGROUP}

static const plumb_matrix_needs both = {.f16 = true, .i8 = true};

static plumb_vulkan_properties with_subgroups(uint32_t min, uint32_t max) {
  return (plumb_vulkan_properties){
      .subgroup_sizes = {.minSubgroupSize = min,
                         .maxSubgroupSize = max,
                         .maxComputeWorkgroupSubgroups = 32,
                         .requiredSubgroupSizeStages = VK_SHADER_STAGE_COMPUTE_BIT}};
}

// The lists are modelled on those of NVIDIA's GPUs, AMD's RDNA3, and Intel's Xe2 and Xe-HPG.
static void each_family_gets_its_largest_shape_and_subgroups_to_fit(void **state UNUSED) {
  static const struct {
    uint32_t min, max;
    plumb_matrix_shape shapes[6];
    uint32_t sizes[PLUMB_MATRIX_SIZES], threads;
  } devices[] = {
      {32,
       32,
       {SHAPE(16, 8, 8, F16, F32), SHAPE(16, 8, 16, F16, F32), SHAPE(16, 16, 16, F16, F32),
        SHAPE(8, 8, 32, S8, S32), SHAPE(16, 8, 32, S8, S32), SHAPE(16, 16, 32, S8, S32)},
       {16, 16, 16, 32},
       32},
      {32, 64, {SHAPE(16, 16, 16, F16, F32), SHAPE(16, 16, 16, S8, S32)}, {16, 16, 16, 16}, 32},
      {16, 32, {SHAPE(8, 16, 16, F16, F32), SHAPE(8, 16, 32, S8, S32)}, {8, 16, 16, 32}, 16},
      {8, 32, {SHAPE(8, 8, 16, F16, F32), SHAPE(8, 8, 32, S8, S32)}, {8, 8, 16, 32}, 8},
  };
  for (size_t i = 0; i < COUNT(devices); i++) {
    plumb_vulkan_properties device = with_subgroups(devices[i].min, devices[i].max);
    uint32_t sizes[PLUMB_MATRIX_SIZES];
    assert_true(plumb_vulkan_choose_shape(&device, devices[i].shapes, COUNT(devices[i].shapes),
                                          both, sizes));
    assert_memory_equal(sizes, devices[i].sizes, sizeof sizes);
    assert_int_equal(plumb_vulkan_matrix_threads(sizes), devices[i].threads);
  }
}

static bool suits(plumb_vulkan_properties device, plumb_matrix_shape shape, bool is_i8) {
  uint32_t sizes[PLUMB_MATRIX_SIZES];
  return plumb_vulkan_choose_shape(&device, &shape, 1,
                                   (plumb_matrix_needs){.f16 = !is_i8, .i8 = is_i8}, sizes);
}

static void a_shape_must_multiply_as_the_kernels_do(void **state UNUSED) {
  plumb_vulkan_properties device = with_subgroups(32, 32);
  plumb_matrix_shape halves = SHAPE(16, 16, 16, F16, F32), bytes = SHAPE(16, 16, 32, S8, S32);
  assert_true(suits(device, halves, false) && suits(device, bytes, true));
  assert_false(suits(device, halves, true) || suits(device, bytes, false));
  assert_false(suits(device, (plumb_matrix_shape)SHAPE(16, 16, 16, F16, F16), false));
  assert_false(suits(device, (plumb_matrix_shape)SHAPE(16, 16, 32, F16, F32), false));
  assert_false(suits(device, (plumb_matrix_shape)SHAPE(16, 16, 32, U8, U32), true));
  bytes.saturates = VK_TRUE;
  assert_false(suits(device, bytes, true));
  halves.scope = WORKGROUP;
  assert_false(suits(device, halves, false));
}

static void a_device_must_give_the_subgroups_that_a_shape_needs(void **state UNUSED) {
  plumb_matrix_shape shape = SHAPE(16, 16, 16, F16, F32);
  assert_false(suits(with_subgroups(64, 64), shape, false));
  assert_false(suits(with_subgroups(16, 16), shape, false));
  plumb_vulkan_properties too_few = with_subgroups(32, 32), uncontrolled = too_few;
  too_few.subgroup_sizes.maxComputeWorkgroupSubgroups = 4;
  assert_false(suits(too_few, shape, false));
  uncontrolled.subgroup_sizes.requiredSubgroupSizeStages = VK_SHADER_STAGE_FRAGMENT_BIT;
  assert_false(suits(uncontrolled, shape, false));
}

static void only_a_gpu_of_a_generation_with_matrix_units_is_said_to_have_them(void **state UNUSED) {
  enum { AMD = 0x1002, INTEL = 0x8086, NVIDIA = 0x10de };
  static const struct {
    const char *name;
    uint32_t vendor, min_subgroup;
    bool multiplies_mixed_signs, has_units;
  } devices[] = {{"GCN", AMD, 64},
                 {"RDNA 2", AMD, 32},
                 {"RDNA 3", AMD, 32, .multiplies_mixed_signs = true, .has_units = true},
                 {"Tiger Lake", INTEL, 8, .multiplies_mixed_signs = true},
                 {"Xe2", INTEL, 16, .multiplies_mixed_signs = true, .has_units = true},
                 {"Turing", NVIDIA, 32, .has_units = true}};
  for (size_t i = 0; i < COUNT(devices); i++) {
    plumb_vulkan_properties device = with_subgroups(devices[i].min_subgroup, 64);
    device.core.properties.vendorID = devices[i].vendor;
    device.dot.integerDotProduct4x8BitPackedMixedSignednessAccelerated =
        devices[i].multiplies_mixed_signs;
    if (plumb_vulkan_has_matrix_units(&device) != devices[i].has_units)
      fail_msg("%s is misjudged", devices[i].name);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_family_gets_its_largest_shape_and_subgroups_to_fit),
      cmocka_unit_test(a_shape_must_multiply_as_the_kernels_do),
      cmocka_unit_test(a_device_must_give_the_subgroups_that_a_shape_needs),
      cmocka_unit_test(only_a_gpu_of_a_generation_with_matrix_units_is_said_to_have_them),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
