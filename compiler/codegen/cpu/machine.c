// machine.c: turns --cpu, --cpu-features and --triple into machines.
//
// Code is generated for the architecture's baseline plus the features listed here, and the named
// processor only tunes it. So LLVM can use nothing that the runtime does not check.
#include "codegen/cpu/machine.h"

#include <llvm-c/Core.h>
#include <string.h>

#include "bridge/llvm.h"
#include "support/text.h"

static const plumb_architecture *const architectures[] = {
    &plumb_x86_64, &plumb_aarch64, &plumb_armv7, &plumb_thumbv7em, &plumb_riscv64, &plumb_wasm32};

static const struct tile_class {
  const char *name;
  int vector_bytes, l2_bytes;
} tile_classes[] = {
    [PLUMB_TILES_AVX512] = {"avx512", 64, 1024 << 10},
    [PLUMB_TILES_AVX] = {"avx", 32, 256 << 10},
    [PLUMB_TILES_SSE] = {"sse", 16, 256 << 10},
    [PLUMB_TILES_NEON] = {"neon", 16, 256 << 10},
    [PLUMB_TILES_RVV256] = {"rvv256", 32, 128 << 10},
    [PLUMB_TILES_RV64] = {"rv64", 16, 256 << 10},
    // With as many lanes as SSE, it adds floats in the same order.
    [PLUMB_TILES_MICRO] = {"micro", 16, INT32_MAX},
};

// No feature stands for spare add pipes. But only AMD has this one, and all of its cores with
// AVX-512 have them.
static const char zen_feature[] = "sse4a";

typedef struct chooser {
  plumb_arena *arena;
  const plumb_architecture *architecture;
  bool is_host;                         // The architecture is this machine's.
  LLVMTargetMachineRef baseline;        // Knows the names of processors and features.
  const char *changes;                  // What --cpu-features asks for, in LLVM's form.
  const struct tile_class *tile_class;  // What --tile-class asks for, or NULL.
  PLUMB_LIST(plumb_machine) machines;
} chooser;

static bool same(const char *x, const char *y) { return strcmp(x, y) == 0; }

static const char *keep(plumb_arena *arena, char *message) {
  const char *copy = plumb_format(arena, "%s", message);
  LLVMDisposeMessage(message);
  return copy;
}

// The next item of a list that commas separate, or NULL after the last.
static const char *next_item(plumb_arena *arena, const char **list) {
  if (!*list) return NULL;
  size_t length = strcspn(*list, ",");
  const char *item = plumb_arena_copy(arena, *list, length);
  *list = (*list)[length] ? *list + length + 1 : NULL;
  return item;
}

static const plumb_architecture *find_architecture(plumb_arena *arena, const char *triple) {
  const char *word = plumb_arena_copy(arena, triple, strcspn(triple, "-"));
  for (size_t i = 0; i < PLUMB_COUNT(architectures); i++) {
    if (same(word, architectures[i]->name)) return architectures[i];
    for (const char *const *alias = architectures[i]->aliases; *alias; alias++)
      if (same(word, *alias)) return architectures[i];
  }
  return NULL;
}

static void dispose(void *target) { LLVMDisposeTargetMachine(target); }

static LLVMTargetMachineRef describe(chooser *c, const char *cpu, const char *features) {
  const plumb_architecture *a = c->architecture;
  LLVMTargetMachineRef target =
      plumb_llvm_target((plumb_llvm_machine){a->triple, cpu, features, a->model});
  plumb_arena_defer(c->arena, dispose, target);
  return target;
}

static const char *refuse_host(chooser *c) {
  return plumb_format(c->arena, "'host' cannot be used when cross-compiling for %s",
                      c->architecture->name);
}

bool plumb_is_soft_float(const char *triple) {
  return strstr(triple, "-android") || (strstr(triple, "eabi") && !strstr(triple, "eabihf"));
}

const char *plumb_apple_platform(plumb_arena *arena, const char *triple) {
  static const char *const systems[] = {"-macosx", "-macos", "-darwin", "-ios", "-tvos", "-xros"};
  for (size_t i = 0; i < PLUMB_COUNT(systems); i++) {
    const char *system = strstr(triple, systems[i]);
    if (!system) continue;
    const char *version = system + strlen(systems[i]);
    int length = (int)strspn(version, "0123456789.");
    return plumb_format(arena, "%s%.*s%s", length || i > 2 ? systems[i] : "-macos",
                        length ? length : 2, length ? version : "11",
                        strstr(version, "-simulator") ? "-simulator" : "");
  }
  return strstr(triple, "-apple") ? "-macos11" : NULL;
}

static bool begins_with(const char *text, const char *start) {
  return strncmp(text, start, strlen(start)) == 0;
}

static const char *check_system(const chooser *c, const char *triple) {
  if (begins_with(triple, "arm-none-"))
    return plumb_format(c->arena,
                        "--triple=%s does not say which kind of Arm; give thumbv7em-none-eabihf "
                        "for a Cortex-M, or armv7-none-eabihf for a Cortex-A",
                        triple);
  const char *normal = keep(c->arena, LLVMNormalizeTargetTriple(triple));
  bool is_apple_or_windows = strstr(normal, "-windows") || plumb_apple_platform(c->arena, normal);
  if (!is_apple_or_windows || c->architecture->has_apple_and_windows) return NULL;
  return plumb_format(
      c->arena,
      "--triple=%s is not supported; for Windows and Apple's systems, give x86_64 or aarch64",
      triple);
}

static const char *read_changes(chooser *c, const char *triple,
                                const plumb_compile_options *options) {
  const plumb_architecture *a = c->architecture;
  const char *list = options->cpu_features;
  bool names_cpu = options->cpu && *options->cpu && !same(options->cpu, "portable");
  plumb_text changes = {.arena = c->arena};
  if (a->alias_changes && !names_cpu && !begins_with(triple, a->name))
    plumb_print(&changes, "%s", a->alias_changes);
  if (a->soft_float_changes && plumb_is_soft_float(triple))
    plumb_print(&changes, "%s", a->soft_float_changes);
  for (const char *item; (item = next_item(c->arena, &list));) {
    const char *name = item + (*item == '+' || *item == '-');
    if (same(item, "host")) {
      if (!c->is_host) return refuse_host(c);
      plumb_print(&changes, ",%s", keep(c->arena, LLVMGetHostCPUFeatures()));
    } else if (plumb_bridge_is_feature(c->baseline, name)) {
      plumb_print(&changes, ",%c%s", *item == '-' ? '-' : '+', name);
    } else if (*item) {
      return plumb_format(c->arena, "'%s' is not a feature of %s processors", name,
                          c->architecture->name);
    }
  }
  c->changes = plumb_string(&changes);
  return NULL;
}

const char *plumb_tile_class_name(size_t index) {
  return index < PLUMB_COUNT(tile_classes) ? tile_classes[index].name : NULL;
}

const char *plumb_architecture_name(size_t index) {
  return index < PLUMB_COUNT(architectures) ? architectures[index]->name : NULL;
}

static const char *read_tile_class(chooser *c, const char *name) {
  if (!name || !*name) return NULL;
  for (size_t i = 0; i < PLUMB_COUNT(tile_classes); i++)
    if (same(name, tile_classes[i].name)) c->tile_class = &tile_classes[i];
  if (c->tile_class) return NULL;
  return plumb_format(c->arena, "--tile-class cannot be '%s'; its values are: %s", name,
                      plumb_list_names(c->arena, plumb_tile_class_name));
}

static bool has(LLVMTargetMachineRef target, const char *feature) {
  return feature && plumb_bridge_has_feature(target, feature);
}

static plumb_machine_facts facts_of(const chooser *c, LLVMTargetMachineRef target) {
  const plumb_architecture *a = c->architecture;
  const struct tile_class *tiles = c->tile_class;
  for (const plumb_tile_rule *next = a->tiles; !tiles; next++)
    if (!next->feature || has(target, next->feature)) tiles = &tile_classes[next->tile_class];
  plumb_machine_facts facts = {.vector_bytes = tiles->vector_bytes,
                               .l2_bytes = tiles->l2_bytes,
                               .has_fma = has(target, a->fma),
                               .has_rounding = has(target, a->rounding),
                               .has_f16_conversion = has(target, a->f16_conversion),
                               .multiplies_even_lanes = has(target, a->even_lane_multiply),
                               .has_nan_min_max = has(target, a->nan_min_max),
                               .has_permute = has(target, a->permute),
                               .has_two_vector_permute = has(target, a->two_vector_permute)};
  facts.converts_saturating = has(target, a->saturating_conversion);
  facts.lacks_f32 = a->f32_unit && !has(target, a->f32_unit);
  facts.lacks_f64 = a->f64_unit && !has(target, a->f64_unit);
  facts.is_microcontroller = tiles == &tile_classes[PLUMB_TILES_MICRO];
  for (size_t i = 0; i < plumb_microkernel_count; i++) {
    const plumb_microkernel *row = &plumb_microkernels[i];
    if (&tile_classes[row->tile_class] == tiles && (!row->feature || has(target, row->feature)))
      facts.microkernels |= plumb_microkernel_bit(row);
  }
  return facts;
}

static bool requires_feature(const plumb_machine *machine, const char *feature) {
  for (size_t i = 0; i < machine->feature_count; i++)
    if (same(machine->features[i], feature)) return true;
  return false;
}

static void require_feature(plumb_arena *arena, plumb_machine *machine, const char *feature) {
  if (requires_feature(machine, feature)) return;
  const char **features = PLUMB_NEW(arena, const char *, machine->feature_count + 1);
  for (size_t i = 0; i < machine->feature_count; i++) features[i] = machine->features[i];
  features[machine->feature_count++] = feature;
  machine->features = features;
  machine->llvm.features = plumb_format(arena, "%s,+%s", machine->llvm.features, feature);
}

size_t plumb_require_microkernels(plumb_arena *arena, plumb_machine *machines, size_t count,
                                  const plumb_microkernel_set *used) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    plumb_machine machine = machines[i];
    for (size_t row = 0; row < plumb_microkernel_count; row++)
      if ((used[i] & machine.optional) >> row & 1)
        require_feature(arena, &machine, plumb_microkernels[row].feature);
    // Of two that are now the same, the later is kept, because it has the plainer name.
    if (kept && same(machines[kept - 1].llvm.features, machine.llvm.features)) kept--;
    machines[kept++] = machine;
  }
  return kept;
}

plumb_machine plumb_with_add_pipes(plumb_arena *arena, plumb_machine machine) {
  require_feature(arena, &machine, zen_feature);
  machine.name = plumb_format(arena, "%s+zen", machine.name);
  machine.add_pipes = PLUMB_ADD_PIPES_PRESENT;
  return machine;
}

// --tile-class asks for a class's kernels whatever the processor, and so gets the fast ones too.
static plumb_add_pipes add_pipes_of(const chooser *c, const plumb_machine *machine,
                                    LLVMTargetMachineRef target) {
  if (!plumb_choose_fast_microkernel(machine->facts.microkernels, PLUMB_F32))
    return PLUMB_ADD_PIPES_ABSENT;
  if (c->tile_class || has(target, zen_feature)) return PLUMB_ADD_PIPES_PRESENT;
  bool is_level = begins_with(machine->name, c->architecture->baseline);  // As x86-64-v4 is.
  return is_level ? PLUMB_ADD_PIPES_POSSIBLE : PLUMB_ADD_PIPES_ABSENT;
}

static plumb_machine machine_of(chooser *c, const char *cpu, LLVMTargetMachineRef target) {
  const plumb_architecture *a = c->architecture;
  const char **features = PLUMB_NEW(c->arena, const char *, PLUMB_COUNT(a->usable));
  size_t count = 0;
  plumb_text for_llvm = {.arena = c->arena};
  for (const char *const *feature = a->usable; *feature; feature++) {
    if (!plumb_bridge_has_feature(target, *feature)) continue;
    features[count++] = *feature;
    plumb_print(&for_llvm, "+%s,", *feature);
  }
  plumb_print(&for_llvm, "%s%s%s", a->tuning_features,
              *a->tuning_features && *a->abi_features ? "," : "", a->abi_features);
  plumb_machine machine = {.name = cpu,
                           .architecture = a,
                           .llvm = {a->triple, a->baseline, plumb_string(&for_llvm), a->model},
                           .llvm_tuning = same(cpu, a->baseline) ? "generic" : cpu,
                           .features = features,
                           .feature_count = count,
                           .facts = facts_of(c, target)};
  for (size_t i = 0; i < plumb_microkernel_count; i++) {
    const char *feature = plumb_microkernels[i].feature;
    if (feature && !(a->required && same(feature, a->required)) &&
        !requires_feature(&machine, feature))
      machine.optional |=
          machine.facts.microkernels & plumb_microkernel_bit(&plumb_microkernels[i]);
  }
  machine.add_pipes = add_pipes_of(c, &machine, target);
  return machine;
}

// More features are better, and among equals, the optional microkernel that is listed first.
static bool is_better(const plumb_machine *x, const plumb_machine *y) {
  if (x->feature_count != y->feature_count) return x->feature_count > y->feature_count;
  for (size_t i = 0; i < plumb_microkernel_count; i++)
    if ((x->optional ^ y->optional) >> i & 1) return x->optional >> i & 1;
  return false;
}

// Keeps the machines best first. One with the features of an earlier one could never be chosen.
static void insert(chooser *c, plumb_machine machine) {
  for (size_t i = 0; i < c->machines.count; i++)
    if (same(c->machines.items[i].llvm.features, machine.llvm.features) &&
        c->machines.items[i].optional == machine.optional)
      return;
  PLUMB_PUSH(c->arena, c->machines, machine);
  plumb_machine *at = c->machines.items + c->machines.count - 1;
  for (; at > c->machines.items && is_better(&machine, at - 1); at--) *at = at[-1];
  *at = machine;
}

static const char *add_processor(chooser *c, plumb_portable_variant variant) {
  const plumb_architecture *a = c->architecture;
  const char *cpu = variant.cpu, *features = variant.features;
  const char *model = same(cpu, "generic") ? a->baseline : cpu;
  if (same(cpu, "host")) {
    if (!c->is_host) return refuse_host(c);
    // A virtual machine may hide features that its processor's name promises.
    cpu = keep(c->arena, LLVMGetHostCPUName());
    model = a->baseline;
    features = keep(c->arena, LLVMGetHostCPUFeatures());
  } else if (!plumb_bridge_is_processor(c->baseline, cpu)) {
    return plumb_format(c->arena, "'%s' is not the name of a processor for %s", cpu, a->name);
  }
  if (a->family && !same(cpu, "generic") && !has(describe(c, model, features), a->family))
    return plumb_format(c->arena,
                        "%s cannot run code for %s, since it lacks the feature %s; choose another "
                        "--cpu or --triple",
                        cpu, a->name, a->family);
  features = plumb_format(c->arena, "%s,%s%s", a->abi_features, features, c->changes);
  LLVMTargetMachineRef target = describe(c, model, features);
  if (a->required && !has(target, a->required))
    return plumb_format(c->arena, "code for %s needs the feature %s", cpu, a->required);
  plumb_machine machine = machine_of(c, cpu, target);
  machine.name = plumb_format(c->arena, "%s%s", cpu, variant.suffix);
  insert(c, machine);
  return NULL;
}

static const char *add_processors(chooser *c, const char *list) {
  const char *error = NULL;
  for (const char *cpu; !error && (cpu = next_item(c->arena, &list));) {
    if (!same(cpu, "portable")) error = add_processor(c, (plumb_portable_variant){cpu, "", ""});
    else
      for (const plumb_portable_variant *v = c->architecture->portable; !error && v->cpu; v++)
        error = add_processor(c, *v);
  }
  return error;
}

const char *plumb_choose_machines(plumb_arena *arena, const plumb_compile_options *options,
                                  plumb_machine **machines, size_t *count) {
  const char *cpu = options->cpu, *triple = options->triple;
  const char *host = keep(arena, LLVMGetDefaultTargetTriple());
  if (!triple || !*triple) triple = host;
  chooser c = {.arena = arena, .architecture = find_architecture(arena, triple)};
  if (!c.architecture)
    return plumb_format(arena, "--triple cannot be '%s'; it begins with one of: %s", triple,
                        plumb_list_names(arena, plumb_architecture_name));
  c.is_host = c.architecture == find_architecture(arena, host);
  c.baseline = describe(&c, c.architecture->baseline, "");
  const char *error = check_system(&c, triple);
  if (!error) error = read_changes(&c, triple, options);
  if (!error) error = read_tile_class(&c, options->tile_class);
  if (!error) error = add_processors(&c, cpu && *cpu ? cpu : "portable");
  *machines = c.machines.items;
  *count = c.machines.count;
  return error;
}
