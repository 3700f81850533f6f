// architecture.h: what sets one instruction set apart from the others. Each has a file in this
// folder, and all share the emitters.
#ifndef PLUMB_CODEGEN_CPU_ARCHITECTURES_ARCHITECTURE_H
#define PLUMB_CODEGEN_CPU_ARCHITECTURES_ARCHITECTURE_H

#include <llvm-c/TargetMachine.h>

#include "codegen/cpu/microkernels.h"

// One variant of --cpu=portable.
typedef struct plumb_portable_variant {
  const char *cpu, *features, *suffix;  // The suffix tells it from the next in a variant's name.
} plumb_portable_variant;

typedef struct plumb_tile_rule {
  const char *feature;  // NULL suits every processor.
  plumb_tile_class tile_class;
} plumb_tile_rule;

// A reference from code in an image to another place in it.
typedef struct plumb_relocation {
  uint32_t type;                             // As the architecture's ELF ABI numbers it.
  int64_t site;                              // The offset in the image of the word to patch.
  int64_t distance;                          // From the site to the target: S + A - P.
  const struct plumb_relocation *at_target;  // The relocation whose site is the target, or NULL.
} plumb_relocation;

static inline bool plumb_fits_signed(int64_t value, int bits) {
  return value >= -((int64_t)1 << (bits - 1)) && value < (int64_t)1 << (bits - 1);
}

// The bits from `high` down to `low`, which the ABIs write as value[high:low].
static inline uint32_t plumb_bit_field(int64_t value, int high, int low) {
  return (uint32_t)((uint64_t)value >> low & (((uint64_t)2 << (high - low)) - 1));
}

typedef struct plumb_architecture {
  const char *name;           // As a module stores it.
  const char *aliases[6];     // Other words that a --triple may begin with.
  const char *alias_changes;  // The --cpu-features that an alias implies if there is no --cpu.
  const char *triple, *baseline;
  LLVMCodeModel model;
  int pointer_bytes;
  // A large frame touches each of its pages in turn, as Windows requires. RISC-V must do without:
  // LLVM 22's probe of a frame that holds vectors can overwrite t2 while it is live.
  bool probes_stack;
  plumb_portable_variant portable[6];
  const char *required;  // A feature that every processor must have, or NULL.
  const char *family;    // A feature that a processor in --cpu must itself have, or NULL.
  // Only LLVM sees these two lists of features. The first tunes it, and the second has those that
  // the ABI takes for granted.
  const char *tuning_features, *abi_features;
  // The features that any code may use. Each brings all that it implies, and the runtime can test
  // each.
  const char *usable[16];
  plumb_tile_rule tiles[3];  // A processor takes the first whose feature it has.
  // The type of A in the architecture's int8 dot product. All variants share one packed form.
  plumb_type int8_a_type;
  const char *vector_constraints;  // As in plumb_code, if any of its microkernels is pinned.
  // The features that bring the plumb_machine_facts of the same names. NULL if none does.
  const char *fma, *rounding, *f16_conversion, *even_lane_multiply, *nan_min_max;
  const char *permute, *two_vector_permute, *saturating_conversion;
  // The features without which it cannot compute in f32 or in f64. NULL if every processor can.
  const char *f32_unit, *f64_unit;
  // What a soft-float triple implies, as the start of --cpu-features. NULL if it has one float ABI.
  const char *soft_float_changes;
  // The intrinsic that reads a fast counter, if an application may read one. Linux forbids the
  // cycle counters of RISC-V and 32-bit Arm.
  const char *read_counter;
  bool has_apple_and_windows;  // Plumb supports those systems on it.
  bool is_bare_metal;          // No runtime runs on it, so it takes only standalone objects.
  // Patches the word at a relocation's site. False if the type is unknown or the target too far.
  bool (*relocate)(const plumb_relocation *relocation, uint32_t *word);
  // Changes a kernel after LLVM has optimised it. May be NULL.
  void (*refine)(LLVMModuleRef kernel, LLVMTargetMachineRef target);
} plumb_architecture;

// `relocate` for both of 32-bit Arm's instruction sets.
bool plumb_relocate_arm(const plumb_relocation *relocation, uint32_t *word);

extern const plumb_architecture plumb_x86_64, plumb_aarch64, plumb_armv7, plumb_thumbv7em,
    plumb_riscv64, plumb_wasm32;

#endif
