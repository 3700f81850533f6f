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

typedef struct plumb_architecture {
  const char *name;        // As a module stores it.
  const char *aliases[6];  // Other words that a --triple may begin with.
  const char *triple, *baseline;
  LLVMCodeModel model;
  int pointer_bytes;
  plumb_portable_variant portable[6];
  const char *required;  // A feature that every processor must have, or NULL.
  // Only LLVM sees these two lists of features. The first tunes it, and the second is the ABI's.
  const char *tuning_features, *abi_features;
  // The features that any code may use. Each brings all that it implies, and the runtime can test
  // each.
  const char *usable[16];
  plumb_tile_rule tiles[3];  // A processor takes the first whose feature it has.
  // The type of A in the architecture's int8 dot product. All variants share one packed form.
  plumb_type int8_a_type;
  // The features that bring the plumb_machine_facts of the same names. NULL if none does.
  const char *fma, *rounding, *f16_conversion, *even_lane_multiply, *nan_min_max;
  const char *permute, *two_vector_permute;
} plumb_architecture;

extern const plumb_architecture plumb_x86_64, plumb_aarch64, plumb_armv7, plumb_thumbv7em,
    plumb_riscv64, plumb_wasm32;

#endif
