#include "driver/options.h"

#include <assert.h>
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/ptx/ptx.h"
#include "driver/precisions.h"
#include "import/state.h"
#include "ir/tensor/single_rounding.h"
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

static const plumb_target *const targets[] = {&plumb_cpu_target, &plumb_cuda_target,
                                              &plumb_vulkan_target, &plumb_metal_target};

// Each of these is in the order of its enum.
static const char *const precisions[] = {"strict", "tf32", "f16", "bf16", NULL};
static const char *const vulkan_features[] = {"default", "baseline", NULL};
static const char *const emits[] = {"imported", "tensor", "dispatch", "llvm",   "asm",        "ptx",
                                    "spirv",    "msl",    "module",   "object", "standalone", NULL};

static const char *const weight_types[] = {"f16", "bf16", "int8", "int4", NULL};

static const char default_cuda_arch[] = "sm_80";
static const char default_rounding[] = "tosa";

static const char *precision_name(size_t index) { return precisions[index]; }
static const char *vulkan_features_name(size_t index) { return vulkan_features[index]; }
static const char *emit_name(size_t index) { return emits[index]; }
static const char *weight_type_name(size_t index) { return weight_types[index]; }

static const char *target_name(size_t index) {
  return index < PLUMB_COUNT(targets) ? targets[index]->name : NULL;
}

static const char *rounding_name(size_t index) {
  if (index == 0) return default_rounding;
  return index <= PLUMB_SINGLE_ROUNDING_COUNT ? plumb_single_roundings[index - 1].name : NULL;
}

static plumb_name_at *values_of(const char *flag) {
  static const struct {
    const char *flag;
    plumb_name_at *values;
  } choices[] = {
      {"emit", emit_name},
      {"target", target_name},
      {"triple", plumb_architecture_name},
      {"tile-class", plumb_tile_class_name},
      {"vulkan-features", vulkan_features_name},
      {"precision", precision_name},
      {"weights", weight_type_name},
      {"state-type", plumb_state_type_name},
      {"rescale-rounding", rounding_name},
  };
  size_t row = 0;
  while (row < PLUMB_COUNT(choices) && strcmp(choices[row].flag, flag) != 0) row++;
  assert(row < PLUMB_COUNT(choices));
  return choices[row].values;
}

const char *plumb_option_value(const char *flag, size_t index) { return values_of(flag)(index); }

// The index of the value that `name` spells.
static size_t choose(plumb_builder *b, const char *flag, const char *name, size_t length) {
  plumb_name_at *value = values_of(flag);
  for (size_t i = 0; value(i); i++)
    if (strlen(value(i)) == length && memcmp(value(i), name, length) == 0) return i;
  plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--%s cannot be '%.*s'; its values are: %s", flag,
             (int)length, name, plumb_list_names(b->arena, value));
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

static bool has_target(const plumb_settings *settings, const plumb_target *target) {
  for (size_t i = 0; i < settings->targets.count; i++)
    if (settings->targets.items[i] == target) return true;
  return false;
}

static void read_targets(plumb_builder *b, plumb_settings *settings) {
  plumb_compile_options *o = &settings->options;
  const char *implied = NULL;  // A form of output that only one target has implies that target.
  for (size_t i = 0; i < PLUMB_COUNT(targets); i++)
    if (strcmp(targets[i]->own_emit, o->emit) == 0) implied = targets[i]->name;
  o->target = or_default(o->target, or_default(implied, "cpu"));
  for (const char *next = o->target;; next += strcspn(next, ",") + 1) {
    const plumb_target *target = targets[choose(b, "target", next, strcspn(next, ","))];
    if (settings->emit == PLUMB_EMIT_LLVM && !target->uses_llvm)
      plumb_stop(b, PLUMB_INVALID_ARGUMENT, "%s's kernels never pass through LLVM; use --emit=%s",
                 target->title, target->own_emit);
    if (!has_target(settings, target)) PLUMB_PUSH(b->arena, settings->targets, target);
    if (!strchr(next, ',')) break;
  }
  if (implied && strcmp(o->target, implied) != 0)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s needs --target=%s", o->emit, implied);
}

// A precision is a permission, so in a module for several targets only one of them need use it.
static plumb_matmul_precision read_precision(plumb_builder *b, plumb_settings *settings) {
  plumb_compile_options *o = &settings->options;
  o->precision = or_default(o->precision, "strict");
  size_t precision = choose(b, "precision", o->precision, strlen(o->precision));
  plumb_text offer = {.arena = b->arena};
  for (size_t i = 0; i < settings->targets.count; i++) {
    const plumb_target *target = settings->targets.items[i];
    if (target->has_precision[precision]) return (plumb_matmul_precision)precision;
    plumb_print(&offer, "; the values for %s are: strict", target->title);
    for (int other = PLUMB_PRECISION_STRICT + 1; other < PLUMB_PRECISION_COUNT; other++)
      if (target->has_precision[other]) plumb_print(&offer, ", %s", precisions[other]);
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
    const plumb_target *target;
    const char *flag, *value, *default_value;
  } options[] = {{&plumb_cpu_target, "cpu", cpu, "portable"},
                 {&plumb_cpu_target, "cpu-features", o->cpu_features, ""},
                 {&plumb_cpu_target, "tile-class", o->tile_class, ""},
                 {&plumb_cuda_target, "cuda-arch", o->cuda_arch, default_cuda_arch},
                 {&plumb_vulkan_target, "vulkan-features", o->vulkan_features, "default"}};
  for (size_t i = 0; i < PLUMB_COUNT(options); i++) {
    const char *value = or_default(options[i].value, options[i].default_value);
    if (has_target(settings, options[i].target) || strcmp(value, options[i].default_value) == 0)
      continue;
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--%s=%s does nothing for --target=%s; add %s to the targets, or leave the flag out",
               options[i].flag, value, o->target, options[i].target->name);
  }
}

static const char *read_weight_passes(plumb_builder *b, const plumb_compile_options *o) {
  if (!*or_default(o->weights, "")) return NULL;
  (void)choose(b, "weights", o->weights, strlen(o->weights));
  if (o->external_weights.write)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--weights rounds the weights inside a module, and --external-weights writes them "
               "unchanged to another file; leave one of the two flags out");
  if (o->max_error != 0 || o->precision_plan)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--weights adds an error that --max-error and its precision plans do not allow for; "
               "leave out --weights to keep to the budget");
  return plumb_format(b->arena, "store-weights-%s,sink-views,cse", o->weights);
}

static void check_rescale_rounding(plumb_builder *b, const plumb_compile_options *o) {
  const char *name = or_default(o->rescale_rounding, default_rounding);
  (void)choose(b, "rescale-rounding", name, strlen(name));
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
  if (!has_target(settings, &plumb_cpu_target))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s needs cpu among its targets", o->emit);
  if (!o->companion.write)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=%s makes two files, and needs a companion sink",
               o->emit);
}

// A microcontroller has no runtime, and the web's has no GPUs, linker or files of parameters.
static void refuse_what_cannot_run(plumb_builder *b, const plumb_settings *settings) {
  const plumb_compile_options *o = &settings->options;
  const plumb_architecture *architecture = settings->target_options.machines->architecture;
  if (settings->emit < PLUMB_EMIT_MODULE) return;
  if (architecture->is_bare_metal && settings->emit != PLUMB_EMIT_STANDALONE)
    plumb_unsupported(b,
                      "a module needs the runtime, which does not run on --triple=%s; use "
                      "plumb-compile --emit=standalone",
                      o->triple);
  if (architecture != &plumb_wasm32) return;
  if (settings->emit != PLUMB_EMIT_MODULE)
    plumb_unsupported(
        b, "--emit=%s is not available for WebAssembly; write a module, and load it with plumb.js",
        o->emit);
  if (strcmp(o->target, plumb_cpu_target.name) != 0)
    plumb_unsupported(b, "WebAssembly runs only on the CPU; leave out --target=%s", o->target);
  if (o->external_weights.write)
    plumb_unsupported(
        b, "a module for WebAssembly holds all its weights; leave out --external-weights");
}

// With no runtime to choose among them, the portable processors come down to the oldest.
static void keep_one_machine(plumb_builder *b, plumb_settings *settings) {
  plumb_target_options *chosen = &settings->target_options;
  const char *cpu = or_default(settings->options.cpu, "portable");
  if (chosen->machine_count > 1 && strcmp(cpu, "portable") != 0)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT, "--emit=standalone is for one processor, not --cpu=%s",
               cpu);
  chosen->machines += chosen->machine_count - 1;
  chosen->machine_count = 1;
  if (chosen->machines->add_pipes == PLUMB_ADD_PIPES_POSSIBLE)
    chosen->machines->add_pipes = PLUMB_ADD_PIPES_ABSENT;
}

plumb_settings plumb_read_options(plumb_builder *b, const plumb_compile_options *options) {
  plumb_settings settings = {0};
  plumb_compile_options *o = &settings.options;
  if (options) plumb_read_sized(b, "plumb_compile_options", options, o, sizeof *o);
  uint64_t known = PLUMB_COMPILE_DEMOTE_I64 | PLUMB_COMPILE_DEMOTE_F64 | PLUMB_COMPILE_STRIP |
                   PLUMB_COMPILE_WITH_WEIGHTS | PLUMB_COMPILE_TIME_PASSES |
                   PLUMB_COMPILE_KEEP_DECLARATIONS;
  if (o->flags & ~known) plumb_unsupported(b, "the options set a flag that this version lacks");
  need_strings(b, "dims", o->dims, o->dim_count);
  need_strings(b, "parameters", o->parameters, o->parameter_count);
  need_strings(b, "typical_dims", o->typical_dims, o->typical_dim_count);
  need_strings(b, "input_shapes", o->input_shapes, o->input_shape_count);
  need_strings(b, "last_positions", o->last_positions, o->last_position_count);
  o->emit = or_default(o->emit, "module");
  settings.emit = (plumb_emit)choose(b, "emit", o->emit, strlen(o->emit));
  if (o->flags & PLUMB_COMPILE_WITH_WEIGHTS && settings.emit > PLUMB_EMIT_DISPATCH &&
      !*or_default(o->print_after, ""))
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--with-weights does nothing for --emit=%s; it is for imported, tensor and dispatch",
               o->emit);
  read_targets(b, &settings);
  plumb_target_options *chosen = &settings.target_options;
  if (settings.emit >= PLUMB_EMIT_MODULE) chosen->form = PLUMB_BACKEND_IMAGE;
  else chosen->form = settings.emit == PLUMB_EMIT_LLVM ? PLUMB_BACKEND_LLVM : PLUMB_BACKEND_ASM;
  chosen->cuda_arch = read_cuda_arch(b, or_default(o->cuda_arch, default_cuda_arch));
  o->vulkan_features = or_default(o->vulkan_features, "default");
  chosen->is_vulkan_baseline =
      choose(b, "vulkan-features", o->vulkan_features, strlen(o->vulkan_features));
  chosen->precision = read_precision(b, &settings);
  settings.weight_passes = read_weight_passes(b, o);
  check_rescale_rounding(b, o);
  const char *fault = plumb_choose_machines(b->arena, o, &chosen->machines, &chosen->machine_count);
  if (fault) plumb_stop(b, PLUMB_INVALID_ARGUMENT, "%s", fault);
  refuse_unused_options(b, &settings);
  plumb_check_precision_options(b, &settings);
  chosen->is_standalone = settings.emit == PLUMB_EMIT_STANDALONE;
  refuse_what_cannot_run(b, &settings);
  if (settings.emit > PLUMB_EMIT_MODULE) read_object_options(b, &settings);
  if (settings.emit == PLUMB_EMIT_STANDALONE) keep_one_machine(b, &settings);
  else if (o->state_capacity)
    plumb_stop(b, PLUMB_INVALID_ARGUMENT,
               "--state-capacity does nothing for --emit=%s; a module's states get their capacity "
               "when they are created",
               o->emit);
  return settings;
}

const char *plumb_settings_text(plumb_builder *b, const plumb_settings *settings) {
  const plumb_compile_options *o = &settings->options;
  plumb_text text = {.arena = b->arena};
  plumb_print(&text, "--target=%s --cpu=%s --precision=%s", o->target,
              or_default(o->cpu, "portable"), o->precision);
  if (settings->weight_passes) plumb_print(&text, " --weights=%s", o->weights);
  if (plumb_singly_rounded(o->rescale_rounding))
    plumb_print(&text, " --rescale-rounding=%s", o->rescale_rounding);
  if (o->cpu_features) plumb_print(&text, " --cpu-features=%s", o->cpu_features);
  if (has_target(settings, &plumb_cuda_target))
    plumb_print(&text, " --cuda-arch=sm_%d", settings->target_options.cuda_arch);
  if (has_target(settings, &plumb_vulkan_target))
    plumb_print(&text, " --vulkan-features=%s", o->vulkan_features);
  if (o->tile_class) plumb_print(&text, " --tile-class=%s", o->tile_class);
  if (o->triple) plumb_print(&text, " --triple=%s", o->triple);
  for (size_t i = 0; i < o->dim_count; i++) plumb_print(&text, " --dim=%s", o->dims[i]);
  for (size_t i = 0; i < o->input_shape_count; i++)
    plumb_print(&text, " --input-shape=%s", o->input_shapes[i]);
  for (size_t i = 0; i < o->typical_dim_count; i++)
    plumb_print(&text, " --typical-dim=%s", o->typical_dims[i]);
  if (*or_default(o->state, "")) plumb_print(&text, " --state=%s", o->state);
  if (*or_default(o->state_type, "")) plumb_print(&text, " --state-type=%s", o->state_type);
  for (size_t i = 0; i < o->last_position_count; i++)
    plumb_print(&text, " --last-position=%s", o->last_positions[i]);
  if (o->parameter_count) plumb_print(&text, " --parameters=FILE");
  if (o->external_weights.write) plumb_print(&text, " --external-weights=FILE");
  if (o->flags & PLUMB_COMPILE_DEMOTE_I64) plumb_print(&text, " --iree-input-demote-i64-to-i32");
  if (o->flags & PLUMB_COMPILE_DEMOTE_F64) plumb_print(&text, " --iree-input-demote-f64-to-f32");
  if (*or_default(o->disable_passes, ""))
    plumb_print(&text, " --disable-pass=%s", o->disable_passes);
  if (o->flags & PLUMB_COMPILE_STRIP) plumb_print(&text, " --strip");
  return plumb_string(&text);
}
