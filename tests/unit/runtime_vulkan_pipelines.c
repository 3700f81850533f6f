// What a Vulkan driver is asked to compile, and what the compiler's kernels do on devices whose
// subgroups differ from lavapipe's. Functions of the driver are replaced to watch or to pretend.
#include "devices/vulkan/vulkan.h"
#include "model/model.h"
#include "support/gpu_draft.h"

enum { ROWS = 3, COLUMNS = 1000, MOST_WORDS = 1 << 16 };
enum {
  VARYING = VK_PIPELINE_SHADER_STAGE_CREATE_ALLOW_VARYING_SUBGROUP_SIZE_BIT,
  FULL = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT
};

static plumb_vulkan_functions real;

static plumb_model *row_sums(plumb_vulkan **v) {
  plumb_model *model = compiled_for_gpu(
      "func.func @main(%x: tensor<3x1000xi32>) -> tensor<3xi32> {\n"
      "  %zero = stablehlo.constant dense<0> : tensor<i32>\n"
      "  %y = stablehlo.reduce(%x init: %zero) applies stablehlo.add across dimensions = [1]\n"
      "      : (tensor<3x1000xi32>, tensor<i32>) -> tensor<3xi32>\n"
      "  return %y : tensor<3xi32>\n"
      "}");
  *v = (plumb_vulkan *)model->executable;
  real = (*v)->vk;
  return model;
}

// Closes the model too.
static bool gives_sums(plumb_model *model) {
  static int32_t x[ROWS][COLUMNS];
  int32_t y[ROWS], expected[ROWS] = {0};
  for (int row = 0; row < ROWS; row++)
    for (int i = 0; i < COLUMNS; i++) expected[row] += x[row][i] = i * i + row;
  plumb_tensor input = {PLUMB_I32, 2, {ROWS, COLUMNS}, .data = x, .size = sizeof x};
  plumb_tensor result = {.data = y, .size = sizeof y};
  assert_int_equal(plumb_model_run(model, &input, 1, &result, 1, NULL), PLUMB_OK);
  plumb_model_close(model);
  return memcmp(y, expected, sizeof y) == 0;
}

// ---- Subgroups ----

static VkPipelineShaderStageCreateFlags flags_seen;

static VkResult note_flags(VkDevice device, VkPipelineCache cache, uint32_t count,
                           const VkComputePipelineCreateInfo *info,
                           const VkAllocationCallbacks *callbacks, VkPipeline *out) {
  flags_seen = info->stage.flags;
  return real.vkCreateComputePipelines(device, cache, count, info, callbacks, out);
}

// The specification's VUID-VkPipelineShaderStageCreateInfo-flags-02758 and -02759 say which size
// must divide the workgroup. The sizes here are in units of the kernel's threads.
static void the_subgroup_size_may_vary_wherever_that_is_valid(void **state UNUSED) {
  static const struct {
    bool can_fill, can_vary;
    uint32_t size, max_size, flags;
  } devices[] = {
      {true, true, 1, 1, VARYING | FULL}, {true, true, 1, 2, FULL},     {true, true, 2, 2, VARYING},
      {true, false, 1, 0, FULL},          {false, true, 1, 1, VARYING}, {false, false, 1, 0, 0},
  };
  for (size_t i = 0; i < COUNT(devices); i++) {
    plumb_vulkan *v = NULL;
    plumb_model *model = row_sums(&v);
    assert_true(v->can_fill_subgroups && v->can_vary_subgroups);
    assert_true(v->properties.subgroup_sizes.maxSubgroupSize >=
                v->properties.subgroup.subgroupSize);
    uint32_t threads = v->base.variant->kernels[0].threads;
    v->can_fill_subgroups = devices[i].can_fill;
    v->can_vary_subgroups = devices[i].can_vary;
    v->properties.subgroup.subgroupSize = devices[i].size * threads;
    v->properties.subgroup_sizes.maxSubgroupSize = devices[i].max_size * threads;
    v->vk.vkCreateComputePipelines = note_flags;
    assert_true(gives_sums(model));
    assert_int_equal(flags_seen, devices[i].flags);
  }
}

// Runs a shell command on a kernel, which it finds in $FILE. If `edited` is not NULL, it gets what
// the file then holds.
static const char *run_on_kernel(const char *command, const VkShaderModuleCreateInfo *kernel,
                                 VkShaderModuleCreateInfo *edited) {
  static uint32_t words[MOST_WORDS];
  char path[] = "/tmp/plumb-kernel-XXXXXX";
  close(mkstemp(path));
  save(path, "wb", kernel->pCode, kernel->codeSize);
  const char *output = output_of(command, path);
  FILE *file = fopen(path, "rb");
  size_t size = file ? fread(words, 1, sizeof words, file) : 0;
  assert_true(file && fclose(file) == 0 && remove(path) == 0);
  if (edited) *edited = (VkShaderModuleCreateInfo){kernel->sType, .codeSize = size, .pCode = words};
  return output;
}

// Reports a SubgroupSize of 128, so that most of a subgroup's lanes seem inactive. Intel's driver
// does the like: it reports 32, and may run 8.
static VkResult overstate_subgroups(VkDevice device, const VkShaderModuleCreateInfo *info,
                                    const VkAllocationCallbacks *callbacks, VkShaderModule *out) {
  VkShaderModuleCreateInfo edited;
  const char *replaced = run_on_kernel(
      "spirv-dis $FILE | sed -e '0,/ = OpTypeInt 32 0/s//&\\n%overstated = OpConstant %uint 128/'"
      " -e 's/OpLoad %uint %SubgroupSize/OpCopyObject %uint %overstated/' > $FILE.txt &&"
      " spirv-as --target-env vulkan1.1 $FILE.txt -o $FILE && grep -c OpCopyObject $FILE.txt;"
      " rm $FILE.txt",
      info, &edited);
  assert_true(strtol(replaced, NULL, 10) > 0);
  return real.vkCreateShaderModule(device, &edited, callbacks, out);
}

static void a_reduction_is_right_in_subgroups_that_are_not_full(void **state UNUSED) {
  plumb_vulkan *v = NULL;
  plumb_model *model = row_sums(&v);
  v->vk.vkCreateShaderModule = overstate_subgroups;
  assert_true(gives_sums(model));
}

static VkResult spoil_shuffles(VkDevice device, const VkShaderModuleCreateInfo *info,
                               const VkAllocationCallbacks *callbacks, VkShaderModule *out) {
  VkShaderModuleCreateInfo edited;
  (void)run_on_kernel(
      "spirv-dis $FILE | sed 's/OpGroupNonUniformShuffleXor/OpGroupNonUniformShuffle/' > $FILE.txt"
      " && spirv-as --target-env vulkan1.1 $FILE.txt -o $FILE; rm $FILE.txt",
      info, &edited);
  return real.vkCreateShaderModule(device, &edited, callbacks, out);
}

static void a_reduction_in_full_subgroups_does_shuffle(void **state UNUSED) {
  plumb_vulkan *v = NULL;
  plumb_model *model = row_sums(&v);
  v->vk.vkCreateShaderModule = spoil_shuffles;
  assert_false(gives_sums(model));
}

// ---- Entry points ----

static char summary[256];

static VkResult summarize(VkDevice device, const VkShaderModuleCreateInfo *info,
                          const VkAllocationCallbacks *callbacks, VkShaderModule *out) {
  snprintf(summary, sizeof summary, "%s",
           run_on_kernel("spirv-val --target-env vulkan1.1 $FILE && spirv-dis $FILE |"
                         " grep -oE '\"(main|guarded)\"|Binding [0-9]+' | LC_ALL=C sort -u | xargs",
                         info, NULL));
  return real.vkCreateShaderModule(device, info, callbacks, out);
}

static void a_driver_sees_one_entry_point_and_only_its_bindings(void **state UNUSED) {
  plumb_vulkan *v = NULL;
  plumb_model *model = row_sums(&v);
  v->vk.vkCreateShaderModule = summarize;
  assert_true(gives_sums(model));
  assert_string_equal(summary, "guarded Binding 1 Binding 2 Binding 3\n");

  model = row_sums(&v);
  v->is_guarded = false;  // As on hardware.
  assert_int_equal(plumb_vulkan_keep_one_entry(v), VK_SUCCESS);
  v->vk.vkCreateShaderModule = summarize;
  assert_true(gives_sums(model));
  assert_string_equal(summary, "main Binding 1 Binding 2\n");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_subgroup_size_may_vary_wherever_that_is_valid),
      cmocka_unit_test(a_reduction_is_right_in_subgroups_that_are_not_full),
      cmocka_unit_test(a_reduction_in_full_subgroups_does_shuffle),
      cmocka_unit_test(a_driver_sees_one_entry_point_and_only_its_bindings),
  };
  gpu_target = "vulkan";
  return cmocka_run_group_tests(tests, NULL, NULL);
}
