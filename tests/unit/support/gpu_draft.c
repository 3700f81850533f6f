// gpu_draft.c: the kernel of gpu_draft.h.
#include "gpu_draft.h"

#include <plumb/compiler.h>

enum { MOST_INTEGERS = 32, CODE_BYTES = 8192, POINTERS = 3 };

const char *gpu_target;

static const char ptx[] =
    ".version 8.0\n.target sm_90\n.address_size 64\n"
    ".visible .entry step(.param .u64 to, .param .u64 from, .param .u64 weight, %s .param .u64 k)\n"
    "{\n"
    "  .reg .b32 %%r<1>; .reg .b64 %%rd<5>; .reg .f32 %%f<4>;\n"
    "  griddepcontrol.launch_dependents;\n"
    "  ld.param.u64 %%rd0, [to]; ld.param.u64 %%rd1, [from];\n"
    "  ld.param.u64 %%rd2, [weight]; ld.param.u64 %%rd3, [k];\n"
    "  mov.u32 %%r0, %%ctaid.x; mul.wide.u32 %%rd4, %%r0, 4;\n"
    "  add.s64 %%rd0, %%rd0, %%rd4; add.s64 %%rd1, %%rd1, %%rd4;\n"
    "  ld.global.f32 %%f1, [%%rd2]; ld.global.f32 %%f2, [%%rd2+4];\n"
    "  griddepcontrol.wait;\n"
    "  ld.global.f32 %%f0, [%%rd1]; cvt.rn.f32.s64 %%f3, %%rd3;\n"
    "  fma.rn.f32 %%f0, %%f0, %%f1, %%f2; add.rn.f32 %%f0, %%f0, %%f3;\n"
    "  st.global.f32 [%%rd0], %%f0;\n"
    "  ret;\n"
    "}\n";

static const char glsl[] =
    "#version 450\n"
    "#define WORDS %zu\n"
    "#if WORDS > 32\n"
    "layout(binding = 0) uniform A { uvec4 words[(WORDS + 3) / 4]; };\n"
    "#define WORD(i) words[(i) / 4][(i) %% 4]\n"
    "#else\n"
    "layout(push_constant) uniform A { uint words[WORDS]; };\n"
    "#define WORD(i) words[i]\n"
    "#endif\n"
    "layout(binding = 1) writeonly buffer T { float to[]; };\n"
    "layout(binding = 2) readonly buffer F { float from[]; };\n"
    "layout(binding = %d) readonly buffer W { float weight[]; };\n"
    "void main() {\n"
    "  uint i = gl_WorkGroupID.y * 32768 + gl_WorkGroupID.x, w = WORD(3) / 4;\n"
    "  if (i >= WORD(0)) return;\n"
    "  float x = from[WORD(2) / 4 + i];\n"
    "  to[WORD(1) / 4 + i] = weight[w] * x + weight[w + 1] + float(WORD(WORDS - 2));\n"
    "}\n";

static const char msl[] =
    "#include <metal_stdlib>\n"
    "using namespace metal;\n"
    "kernel void main0(constant uint* words [[buffer(0)]], device float* to [[buffer(1)]], "
    "const device float* from [[buffer(2)]], %suint3 group [[threadgroup_position_in_grid]]) {\n"
    "  uint i = group.y * 32768 + group.x;\n"
    "  if (i >= words[0]) return;\n"
    "  const device float* w = %s + words[3] / 4;\n"
    "  to[words[1] / 4 + i] = w[0] * from[words[2] / 4 + i] + w[1] + float(words[%zu]);\n"
    "}\n";

static size_t write_msl(char *code, gpu_form form) {
  return (size_t)snprintf(
      code, CODE_BYTES, msl,
      form.shared_descriptor ? "" : "const device float* weight [[buffer(3)]], ",
      form.shared_descriptor ? "from" : "weight", 1 + POINTERS + 2 * form.extra_integers);
}

static size_t write_ptx(char *code, gpu_form form) {
  char extra[CODE_BYTES / 2] = "";
  for (size_t i = 0; i < form.extra_integers; i++)
    sprintf(extra + strlen(extra), ".param .u64 extra%zu, ", i);
  return (size_t)snprintf(code, CODE_BYTES, ptx, extra) + 1;
}

static size_t write_spirv(char *code, gpu_form form) {
  char path[] = "/tmp/plumb-kernel-XXXXXX";
  close(mkstemp(path));
  int length = snprintf(code, CODE_BYTES, glsl, 1 + POINTERS + 2 * (form.extra_integers + 1),
                        form.shared_descriptor ? 2 : 3);
  save(path, "w", code, (size_t)length);
  assert_string_equal(
      output_of("glslangValidator --quiet --target-env vulkan1.1 -S comp $FILE -o $FILE 2>&1",
                path),
      "");
  FILE *file = fopen(path, "rb");
  size_t size = file ? fread(code, 1, CODE_BYTES, file) : 0;
  assert_true(file && fclose(file) == 0 && remove(path) == 0);
  return size;
}

void write_for_gpu(draft *d, gpu_form form) {
  static const uint32_t apart[] = {0, 1, 2}, shared[] = {0, 1, 1};
  static const char *const overlap[] = {"overlap"};
  static uint32_t integers[MAX_LAUNCHES][MOST_INTEGERS];
  static char code[CODE_BYTES];
  static const struct target {
    const char *name, *architecture;
    size_t (*write)(char *code, gpu_form form);
  } targets[] = {{"cuda", "sm_90", write_ptx},
                 {"vulkan", "spirv1.3", write_spirv},
                 {"metal", "msl2.3", write_msl}};
  const struct target *target = targets;
  while (strcmp(target->name, gpu_target) != 0) target++;
  bool cuda = target == targets;
  plumb_module_variant *variant = &d->variants[0];
  variant->target = gpu_target;
  if (strcmp(variant->architecture, PLUMB_ARCHITECTURE) == 0)
    variant->architecture = target->architecture;
  if (cuda && !variant->feature_count) variant->features = overlap, variant->feature_count = 1;
  variant->image = (plumb_bytes){code, target->write(code, form)};
  for (size_t i = 0; i < d->program.launch_count; i++) {
    d->kernels[i] = (plumb_module_kernel){"step",
                                          0,
                                          variant->image.size,
                                          1,
                                          0,
                                          form.shared_descriptor ? shared : apart,
                                          cuda ? 0 : POINTERS};
    integers[i][form.extra_integers] = d->integers[i];
    d->launches[i].integers = integers[i];
    d->launches[i].integer_count = form.extra_integers + 1;
  }
  write_draft(d);
}

plumb_status open_on_gpu(const draft *d, const plumb_allocator *allocator, plumb_model **out,
                         plumb_error *error) {
  plumb_options options = {sizeof options, .device = gpu_target};
  if (allocator) options.allocator = *allocator;
  return plumb_model_open_memory(d->file, d->file_size, &options, out, error);
}

plumb_model *gpu_model(draft *d) {
  write_for_gpu(d, (gpu_form){0});
  plumb_model *model = NULL;
  plumb_error error;
  if (open_on_gpu(d, NULL, &model, &error) != PLUMB_OK) fail_msg("%s", error.message);
  return model;
}

plumb_model *compiled_for_gpu(const char *text) {
  char path[] = "/tmp/plumb-module-XXXXXX";
  close(mkstemp(path));
  plumb_source source = {sizeof source, .data = text, .length = strlen(text)};
  plumb_compile_options options = {sizeof options, PLUMB_COMPILE_STRIP, gpu_target};
  plumb_model *model = NULL;
  plumb_error error;
  plumb_status status = plumb_compile_to_file(&source, &options, path, &error);
  if (status == PLUMB_OK) status = plumb_model_open(path, NULL, &model, &error);
  assert_int_equal(remove(path), 0);
  if (status != PLUMB_OK) fail_msg("%s", error.message);
  return model;
}

bool gives_line(plumb_model *model, plumb_context *context, int64_t length, float a, float b) {
  float *x = calloc(2 * (size_t)length + 1, sizeof *x);
  if (!x) return false;
  for (int64_t i = 0; i < length; i++) x[i] = (float)i;
  plumb_tensor input = floats(x, length);
  plumb_error error;
  plumb_status status = context ? plumb_context_run(context, &input, 1, &error)
                                : run_floats(model, x, x + length, length, &error);
  bool right = status == PLUMB_OK;
  if (!right) print_error("%s\n", error.message);
  const float *y = right && context ? plumb_context_result(context, 0)->data : x + length;
  for (int64_t i = 0; right && i < length; i++) right = y[i] == a * x[i] + b;
  free(x);
  return right;
}
