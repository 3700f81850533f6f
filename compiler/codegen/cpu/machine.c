// machine.c: from the user's words to machines.
// Code is generated for the architecture's baseline plus the features listed here, and the named
// processor only tunes it. So LLVM can use nothing that the runtime does not check.
#include "codegen/cpu/machine.h"

#include <llvm-c/Core.h>
#include <stdlib.h>
#include <string.h>

#include "bridge/llvm.h"
#include "support/text.h"

typedef struct portable_variant {
  const char *cpu, *features, *suffix;  // The suffix tells it from the next in a variant's name.
} portable_variant;

typedef struct architecture {
  const char *name, *alias, *triple, *baseline;
  LLVMCodeModel model;
  portable_variant portable[6];
  const char *required;    // The feature without which there are no vectors.
  const char *settings;    // For LLVM alone.
  const char *usable[16];  // Each comes with all that it implies. The runtime knows them all.
} architecture;

static const architecture architectures[] = {
    {.name = "x86_64",
     .alias = "amd64",
     .triple = "x86_64-unknown-none-elf",
     .baseline = "x86-64",
     .model = LLVMCodeModelSmall,
     .portable = {{"x86-64-v4", "+avx512vnni,+avx512bf16", "+bf16"},
                  {"x86-64-v4", "+avx512vnni", ""},
                  {"x86-64-v3", "+avxvnni", "+vnni"},
                  {"x86-64-v3", "", ""},
                  {"x86-64-v2", "", ""}},
     .required = "sse2",
     // Without fast-gather, a masked gather becomes a branch for each lane.
     .settings = "+fast-gather,+vzeroupper,-prefer-256-bit,-slow-unaligned-mem-32,+fast-dpwssd",
     .usable = {"avx512f", "avx512bw", "avx512dq", "avx512vl", "avx2", "fma", "f16c", "bmi", "bmi2",
                "avx", "sse4.2", "sse4.1", "ssse3", "sse3"}},
    {.name = "aarch64",
     .alias = "arm64",
     .triple = "aarch64-unknown-none-elf",
     .baseline = "generic",
     // A kernel's constants lie right behind it, and this reaches them without page arithmetic.
     .model = LLVMCodeModelTiny,
     .portable = {{"generic", "+dotprod", "+dotprod"}, {"generic", "", ""}},
     .required = "neon",
     .settings = "+reserve-x18",
     .usable = {"neon"}},
};

// Best first. A machine belongs to the first class whose feature it has.
static const struct vector_class {
  const char *name, *feature;
  int vector_bytes, vector_registers, l2_bytes;
} classes[] = {
    {"avx512", "avx512f", 64, 32, 1024 << 10},
    {"avx", "avx", 32, 16, 256 << 10},
    {"sse", "sse2", 16, 16, 256 << 10},
    {"neon", "neon", 16, 32, 256 << 10},
};

// For each use, the first row whose base the machine has decides.
static const struct extension {
  plumb_extension use;
  const char *base, *feature;
  int bytes;
} extensions[] = {
    {PLUMB_FOR_INTEGERS, "avx512bw", "avx512vnni", 64},
    {PLUMB_FOR_INTEGERS, "avx2", "avxvnni", 32},
    {PLUMB_FOR_INTEGERS, "neon", "dotprod", 16},
    {PLUMB_FOR_BF16, "avx512bw", "avx512bf16", 64},
};

typedef struct chooser {
  plumb_arena *arena;
  const architecture *architecture;
  bool is_host;                   // The architecture is this machine's.
  LLVMTargetMachineRef baseline;  // Knows the names of processors and features.
  const char *changes;            // What --cpu-features asks for, in LLVM's form.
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

static const architecture *find_architecture(const char *triple) {
  size_t length = strcspn(triple, "-");
  for (const architecture *a = architectures; a < architectures + PLUMB_COUNT(architectures); a++)
    if ((strlen(a->name) == length && !strncmp(triple, a->name, length)) ||
        (strlen(a->alias) == length && !strncmp(triple, a->alias, length)))
      return a;
  return NULL;
}

static void dispose(void *target) { LLVMDisposeTargetMachine(target); }

static LLVMTargetMachineRef describe(chooser *c, const char *cpu, const char *features) {
  const architecture *a = c->architecture;
  LLVMTargetMachineRef target =
      plumb_llvm_target((plumb_llvm_machine){a->triple, cpu, features, a->model});
  plumb_arena_defer(c->arena, dispose, target);
  return target;
}

static const char *refuse_host(chooser *c) {
  return plumb_format(c->arena, "'host' cannot be used when cross-compiling for %s",
                      c->architecture->name);
}

static const char *read_changes(chooser *c, const char *list) {
  plumb_text changes = {.arena = c->arena};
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

static plumb_machine_facts facts_of(LLVMTargetMachineRef target) {
  const char *forced = getenv("PLUMB_TILE_CLASS");
  const struct vector_class *row = classes;
  while (!plumb_bridge_has_feature(target, row->feature)) row++;
  for (size_t i = 0; forced && i < PLUMB_COUNT(classes); i++)
    if (same(forced, classes[i].name)) row = &classes[i];
  bool neon = plumb_bridge_has_feature(target, "neon");
  return (plumb_machine_facts){
      .vector_bytes = row->vector_bytes,
      .vector_registers = row->vector_registers,
      .l2_bytes = row->l2_bytes,
      .pair_bytes = plumb_bridge_has_feature(target, "avx512bw") ? 64
                    : plumb_bridge_has_feature(target, "avx2")   ? 32
                    : neon                                       ? 0
                                                                 : 16,
      .has_fma = neon || plumb_bridge_has_feature(target, "fma"),
      .has_rounding = neon || plumb_bridge_has_feature(target, "sse4.1"),
      .has_f16_conversion = neon || plumb_bridge_has_feature(target, "f16c"),
  };
}

static void extend(plumb_arena *arena, plumb_machine *machine, const char *feature) {
  const char **features = PLUMB_NEW(arena, const char *, machine->feature_count + 1);
  for (size_t i = 0; i < machine->feature_count; i++) features[i] = machine->features[i];
  features[machine->feature_count++] = feature;
  machine->features = features;
  machine->llvm.features = plumb_format(arena, "%s,+%s", machine->llvm.features, feature);
}

// Of two that are the same, the later has the plainer name.
size_t plumb_extend_machines(plumb_arena *arena, const plumb_machine *machines, size_t count,
                             const bool *wanted, plumb_machine *extended) {
  size_t kept = 0;
  for (size_t i = 0; i < count; i++) {
    plumb_machine machine = machines[i];
    for (int k = 0; k < PLUMB_EXTENSION_COUNT; k++)
      if (wanted[k] && machine.extensions[k]) extend(arena, &machine, machine.extensions[k]);
    if (kept && same(extended[kept - 1].llvm.features, machine.llvm.features)) kept--;
    extended[kept++] = machine;
  }
  return kept;
}

// Returns its width, or 0.
static int find_extension(plumb_machine *machine, LLVMTargetMachineRef target,
                          plumb_extension use) {
  for (const struct extension *e = extensions; e < extensions + PLUMB_COUNT(extensions); e++) {
    if (e->use != use || !plumb_bridge_has_feature(target, e->base)) continue;
    if (!plumb_bridge_has_feature(target, e->feature)) return 0;
    machine->extensions[use] = e->feature;
    return e->bytes;
  }
  return 0;
}

static plumb_machine machine_of(chooser *c, const char *cpu, LLVMTargetMachineRef target) {
  const architecture *a = c->architecture;
  const char **features = PLUMB_NEW(c->arena, const char *, PLUMB_COUNT(a->usable));
  size_t count = 0;
  plumb_text for_llvm = {.arena = c->arena};
  for (const char *const *feature = a->usable; *feature; feature++) {
    if (!plumb_bridge_has_feature(target, *feature)) continue;
    features[count++] = *feature;
    plumb_print(&for_llvm, "+%s,", *feature);
  }
  plumb_print(&for_llvm, "%s", a->settings);
  plumb_machine machine = {.name = cpu,
                           .architecture = a->name,
                           .llvm = {a->triple, a->baseline, plumb_string(&for_llvm), a->model},
                           .llvm_tuning = same(cpu, a->baseline) ? "generic" : cpu,
                           .features = features,
                           .feature_count = count,
                           .facts = facts_of(target)};
  machine.facts.dot_bytes = find_extension(&machine, target, PLUMB_FOR_INTEGERS);
  machine.facts.bf16_bytes = find_extension(&machine, target, PLUMB_FOR_BF16);
  return machine;
}

static size_t merit_of(const plumb_machine *machine) {
  return 4 * machine->feature_count + (machine->facts.dot_bytes ? 2 : 0) +
         (machine->facts.bf16_bytes ? 1 : 0);
}

// Keeps the machines best first. One with the features of an earlier one could never be chosen.
static void insert(chooser *c, plumb_machine machine) {
  for (size_t i = 0; i < c->machines.count; i++)
    if (same(c->machines.items[i].llvm.features, machine.llvm.features) &&
        merit_of(&c->machines.items[i]) == merit_of(&machine))
      return;
  PLUMB_PUSH(c->arena, c->machines, machine);
  plumb_machine *at = c->machines.items + c->machines.count - 1;
  for (; at > c->machines.items && merit_of(at - 1) < merit_of(&machine); at--) *at = at[-1];
  *at = machine;
}

static const char *add_processor(chooser *c, portable_variant variant) {
  const architecture *a = c->architecture;
  const char *cpu = variant.cpu, *features = variant.features;
  const char *model = same(cpu, "generic") ? a->baseline : cpu;
  if (same(cpu, "host")) {
    if (!c->is_host) return refuse_host(c);
    // A virtual machine may hide features that its processor's name promises.
    cpu = keep(c->arena, LLVMGetHostCPUName());
    model = a->baseline;
    features = keep(c->arena, LLVMGetHostCPUFeatures());
  } else if (!plumb_bridge_is_processor(c->baseline, cpu)) {
    return plumb_format(c->arena, "'%s' is not the name of an %s processor", cpu, a->name);
  }
  features = plumb_format(c->arena, "%s%s", features, c->changes);
  LLVMTargetMachineRef target = describe(c, model, features);
  if (!plumb_bridge_has_feature(target, a->required))
    return plumb_format(c->arena, "code for %s needs the feature %s", cpu, a->required);
  plumb_machine machine = machine_of(c, cpu, target);
  machine.name = plumb_format(c->arena, "%s%s", cpu, variant.suffix);
  insert(c, machine);
  return NULL;
}

static const char *add_processors(chooser *c, const char *list) {
  const char *error = NULL;
  for (const char *cpu; !error && (cpu = next_item(c->arena, &list));) {
    if (!same(cpu, "portable")) error = add_processor(c, (portable_variant){cpu, "", ""});
    else
      for (const portable_variant *v = c->architecture->portable; !error && v->cpu; v++)
        error = add_processor(c, *v);
  }
  return error;
}

const char *plumb_choose_machines(plumb_arena *arena, const char *cpu, const char *features,
                                  const char *triple, plumb_machine **machines, size_t *count) {
  const char *host = keep(arena, LLVMGetDefaultTargetTriple());
  if (!triple || !*triple) triple = host;
  chooser c = {.arena = arena, .architecture = find_architecture(triple)};
  if (!c.architecture)
    return plumb_format(arena, "the triple '%s' is not for x86_64 or aarch64", triple);
  c.is_host = c.architecture == find_architecture(host);
  c.baseline = describe(&c, c.architecture->baseline, "");
  const char *error = read_changes(&c, features);
  if (!error) error = add_processors(&c, cpu && *cpu ? cpu : "portable");
  *machines = c.machines.items;
  *count = c.machines.count;
  return error;
}
