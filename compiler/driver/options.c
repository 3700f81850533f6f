#include "driver/options.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/ptx/ptx.h"
#include "support/text.h"

void plumb_read_sized(plumb_builder *b, const char *name, const void *given, void *ours,
                      size_t size) {
  size_t theirs = *(const size_t *)given;
  if (theirs < sizeof(size_t))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "the size field of %s is not set", name);
  memcpy(ours, given, theirs < size ? theirs : size);
  for (size_t i = size; i < theirs; i++)
    if (((const char *)given)[i])
      plumb_unsupported(b, "%s uses a field that Plumb " PLUMB_VERSION " does not have", name);
}

typedef struct choice {
  const char *subject;                      // The flag, or whatever else has these values.
  const char *names[PLUMB_EMIT_COUNT + 1];  // Its values, up to a NULL.
} choice;

static const choice targets = {"target", {"cpu", "cuda", "vulkan", "metal"}};
static const choice precisions = {"precision", {"strict", "tf32", "f16", "bf16"}};
static const choice vulkan_features = {"vulkan-features", {"default", "baseline"}};
static const choice emits = {"emit",
                             {"imported", "tensor", "dispatch", "llvm", "asm", "ptx", "spirv",
                              "msl", "module", "object", "standalone"}};

static const char default_cuda_arch[] = "sm_80";

const char *plumb_target_name(plumb_target target) { return targets.names[target]; }

// The value's index, or -1.
static int find(const choice *among, const char *name, size_t length) {
  for (int i = 0; among->names[i]; i++)
    if (strlen(among->names[i]) == length && memcmp(among->names[i], name, length) == 0) return i;
  return -1;
}

static const char *list_values(plumb_builder *b, const choice *among) {
  plumb_text list = {.arena = b->arena};
  for (size_t i = 0; among->names[i]; i++)
    plumb_print(&list, "%s%s", i ? ", " : "", among->names[i]);
  return plumb_string(&list);
}

static int choose(plumb_builder *b, const choice *among, const char *name, size_t length) {
  int index = find(among, name, length);
  if (index >= 0) return index;
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--%s cannot be '%.*s'; its values are: %s", among->subject,
             (int)length, name, list_values(b, among));
}

static const char *or_default(const char *value, const char *otherwise) {
  return value && *value ? value : otherwise;
}

static void need_strings(plumb_builder *b, const char *name, const char *const *list,
                         size_t count) {
  for (size_t i = 0; i < count; i++)
    if (!list || !list[i])
      plumb_stop(b, PLUMB_INVALID_ARGUMENT, "entry %zu of the options' %s is missing", i, name);
}

static bool has_target(const plumb_settings *settings, plumb_target target) {
  for (size_t i = 0; i < settings->target_count; i++)
    if (settings->targets[i] == target) return true;
  return false;
}

// A form of output that only one target has implies it.
static void read_targets(plumb_builder *b, plumb_settings *settings) {
  plumb_compile_options *o = &settings->options;
  static const char *const owners[PLUMB_EMIT_COUNT] = {[PLUMB_EMIT_PTX] = "cuda",
                                                       [PLUMB_EMIT_SPIRV] = "vulkan",
                                                       [PLUMB_EMIT_MSL] = "metal",
                                                       [PLUMB_EMIT_STANDALONE] = "cpu"};
  const char *implied = owners[settings->emit];
  o->target = or_default(o->target, or_default(implied, "cpu"));
  for (const char *next = o->target;; next += strcspn(next, ",") + 1) {
    plumb_target target = (plumb_target)choose(b, &targets, next, strcspn(next, ","));
    if (!has_target(settings, target)) settings->targets[settings->target_count++] = target;
    if (!strchr(next, ',')) break;
  }
  if (implied && strcmp(o->target, implied) != 0)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s needs --target=%s", o->emit, implied);
  if (settings->emit == PLUMB_EMIT_LLVM && has_target(settings, PLUMB_TARGET_VULKAN))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "Vulkan's kernels never pass through LLVM; use --emit=spirv");
  if (settings->emit == PLUMB_EMIT_LLVM && has_target(settings, PLUMB_TARGET_METAL))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "Metal's kernels never pass through LLVM; use --emit=msl");
}

// The values of --precision that change each target's code.
static const choice precisions_of[PLUMB_TARGET_COUNT] = {
    [PLUMB_TARGET_CPU] = {"a CPU", {"strict", "bf16"}},
    [PLUMB_TARGET_CUDA] = {"CUDA", {"strict", "tf32", "f16", "bf16"}},
    [PLUMB_TARGET_VULKAN] = {"Vulkan", {"strict"}},
    [PLUMB_TARGET_METAL] = {"Metal", {"strict"}},
};

// A precision is a permission, so in a module for several targets one of them must use it.
static void read_precision(plumb_builder *b, plumb_settings *settings) {
  plumb_compile_options *o = &settings->options;
  o->precision = or_default(o->precision, "strict");
  (void)choose(b, &precisions, o->precision, strlen(o->precision));
  plumb_text offer = {.arena = b->arena};
  for (size_t i = 0; i < settings->target_count; i++) {
    const choice *taken = &precisions_of[settings->targets[i]];
    if (find(taken, o->precision, strlen(o->precision)) >= 0) return;
    plumb_print(&offer, "; the values for %s are: %s", taken->subject, list_values(b, taken));
  }
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--precision=%s does nothing for --target=%s%s",
             o->precision, o->target, plumb_string(&offer));
}

// An option for a target that was not chosen most often means that --target was forgotten.
static void refuse_unused_options(plumb_builder *b, const plumb_settings *settings) {
  const plumb_compile_options *o = &settings->options;
  // Scripts give --cpu=host whatever the target, and it asks for nothing but this machine.
  const char *cpu = strcmp(or_default(o->cpu, ""), "host") == 0 ? NULL : o->cpu;
  const struct {
    plumb_target target;
    const char *flag, *value, *default_value;
  } options[] = {{PLUMB_TARGET_CPU, "cpu", cpu, "portable"},
                 {PLUMB_TARGET_CPU, "cpu-features", o->cpu_features, ""},
                 {PLUMB_TARGET_CUDA, "cuda-arch", o->cuda_arch, default_cuda_arch},
                 {PLUMB_TARGET_VULKAN, "vulkan-features", o->vulkan_features, "default"}};
  for (size_t i = 0; i < PLUMB_COUNT(options); i++) {
    const char *value = or_default(options[i].value, options[i].default_value);
    if (has_target(settings, options[i].target) || strcmp(value, options[i].default_value) == 0)
      continue;
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--%s=%s does nothing for --target=%s; add %s to the targets, or leave the flag out",
               options[i].flag, value, o->target, targets.names[options[i].target]);
  }
}

static int read_cuda_arch(plumb_builder *b, const char *name) {
  char *end = NULL;
  long arch = strncmp(name, "sm_", 3) == 0 && isdigit((unsigned char)name[3])
                  ? strtol(name + 3, &end, 10)
                  : 0;
  if (!arch || *end || arch > 999)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--cuda-arch cannot be '%s'; it is a name like sm_80",
               name);
  if (arch < PLUMB_OLDEST_CUDA_ARCH)
    plumb_unsupported(b, "--cuda-arch=%s is too old: Plumb's kernels need sm_%d", name,
                      PLUMB_OLDEST_CUDA_ARCH);
  return (int)arch;
}

static bool is_identifier(const char *name) {
  static const char allowed[] = "0123456789_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !isdigit((unsigned char)*name) && !name[strspn(name, allowed)];
}

static void read_object_options(plumb_builder *b, plumb_settings *settings) {
  plumb_compile_options *o = &settings->options;
  o->name = or_default(o->name, "model");
  if (!is_identifier(o->name))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--name cannot be '%s'; it is a C identifier", o->name);
  if (!has_target(settings, PLUMB_TARGET_CPU))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s needs cpu among its targets", o->emit);
  if (!o->companion.write)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s makes two files, and needs a companion sink",
               o->emit);
}

// With no runtime to choose among them, the portable processors come down to the oldest.
static void keep_one_machine(plumb_builder *b, plumb_settings *settings) {
  const char *cpu = or_default(settings->options.cpu, "portable");
  if (settings->machine_count > 1 && strcmp(cpu, "portable") != 0)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=standalone is for one processor, not --cpu=%s",
               cpu);
  settings->machines += settings->machine_count - 1;
  settings->machine_count = 1;
}

plumb_settings plumb_read_options(plumb_builder *b, const plumb_compile_options *options) {
  plumb_settings settings = {0};
  plumb_compile_options *o = &settings.options;
  if (options) plumb_read_sized(b, "plumb_compile_options", options, o, sizeof *o);
  uint64_t known = PLUMB_COMPILE_DEMOTE_I64 | PLUMB_COMPILE_DEMOTE_F64 | PLUMB_COMPILE_STRIP |
                   PLUMB_COMPILE_WITH_WEIGHTS | PLUMB_COMPILE_TIME_PASSES;
  if (o->flags & ~known) plumb_unsupported(b, "the options set a flag that this version lacks");
  need_strings(b, "dims", o->dims, o->dim_count);
  need_strings(b, "input_shapes", o->input_shapes, o->input_shape_count);
  o->emit = or_default(o->emit, "module");
  settings.emit = (plumb_emit)choose(b, &emits, o->emit, strlen(o->emit));
  if (o->flags & PLUMB_COMPILE_WITH_WEIGHTS && settings.emit > PLUMB_EMIT_DISPATCH &&
      !*or_default(o->print_after, ""))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--with-weights does nothing for --emit=%s; it is for imported, tensor and dispatch",
               o->emit);
  read_targets(b, &settings);
  settings.cuda_arch = read_cuda_arch(b, or_default(o->cuda_arch, default_cuda_arch));
  o->vulkan_features = or_default(o->vulkan_features, "default");
  settings.is_vulkan_baseline =
      choose(b, &vulkan_features, o->vulkan_features, strlen(o->vulkan_features));
  read_precision(b, &settings);
  const char *fault = plumb_choose_machines(b->arena, o->cpu, o->cpu_features, o->triple,
                                            &settings.machines, &settings.machine_count);
  if (fault) plumb_stop(b, PLUMB_INVALID_ARGUMENT, "%s", fault);
  refuse_unused_options(b, &settings);
  if (settings.emit > PLUMB_EMIT_MODULE) read_object_options(b, &settings);
  if (settings.emit == PLUMB_EMIT_STANDALONE) keep_one_machine(b, &settings);
  return settings;
}

const char *plumb_settings_text(plumb_builder *b, const plumb_settings *settings) {
  const plumb_compile_options *o = &settings->options;
  plumb_text text = {.arena = b->arena};
  plumb_print(&text, "--target=%s --cpu=%s --precision=%s", o->target,
              or_default(o->cpu, "portable"), o->precision);
  if (o->cpu_features) plumb_print(&text, " --cpu-features=%s", o->cpu_features);
  if (has_target(settings, PLUMB_TARGET_CUDA))
    plumb_print(&text, " --cuda-arch=sm_%d", settings->cuda_arch);
  if (has_target(settings, PLUMB_TARGET_VULKAN))
    plumb_print(&text, " --vulkan-features=%s", o->vulkan_features);
  if (o->triple) plumb_print(&text, " --triple=%s", o->triple);
  for (size_t i = 0; i < o->dim_count; i++) plumb_print(&text, " --dim=%s", o->dims[i]);
  for (size_t i = 0; i < o->input_shape_count; i++)
    plumb_print(&text, " --input-shape=%s", o->input_shapes[i]);
  if (o->flags & PLUMB_COMPILE_DEMOTE_I64) plumb_print(&text, " --iree-input-demote-i64-to-i32");
  if (o->flags & PLUMB_COMPILE_DEMOTE_F64) plumb_print(&text, " --iree-input-demote-f64-to-f32");
  if (*or_default(o->disable_passes, ""))
    plumb_print(&text, " --disable-pass=%s", o->disable_passes);
  if (o->flags & PLUMB_COMPILE_STRIP) plumb_print(&text, " --strip");
  return plumb_string(&text);
}
