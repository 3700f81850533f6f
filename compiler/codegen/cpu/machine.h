// machine.h: the processors that a module is built for, and the facts that tiles are chosen from.
#ifndef PLUMB_CODEGEN_CPU_MACHINE_H
#define PLUMB_CODEGEN_CPU_MACHINE_H

#include <stdbool.h>

#include "codegen/llvm.h"
#include "support/arena.h"

// What the emitters know of a class of processors.
typedef struct plumb_machine_facts {
  int vector_bytes;
  int vector_registers;
  int l2_bytes;  // For one core, on the smaller members of the class.
  bool has_fma, has_rounding, has_f16_conversion;  // For plumb_code.
  // The widths of the widest instructions that multiply pairs of i16, four bytes and pairs of bf16.
  int pair_bytes, dot_bytes, bf16_bytes;
} plumb_machine_facts;

// Kinds of product for which a processor may have a further feature.
typedef enum plumb_extension {
  PLUMB_FOR_INTEGERS,
  PLUMB_FOR_BF16,
  PLUMB_EXTENSION_COUNT
} plumb_extension;

typedef struct plumb_machine {
  const char *name;          // The variant's: "x86-64-v3", "znver3".
  const char *architecture;  // "x86_64" or "aarch64".
  plumb_llvm_machine llvm;
  const char *llvm_tuning;      // The processor that instructions are scheduled for.
  const char *const *features;  // What the runtime must find; the code uses nothing else.
  size_t feature_count;
  const char *extensions[PLUMB_EXTENSION_COUNT];  // The further features that it has, or NULL.
  plumb_machine_facts facts;
} plumb_machine;

// Turns the values of --cpu, --cpu-features and --triple, each of which may be NULL, into machines,
// best first. Returns NULL, or the sentence that says what is wrong with them.
//
// For tests, the environment variable PLUMB_TILE_CLASS (avx512, avx, sse or neon) gives every
// machine the vector and cache sizes of that class, while its instructions stay its own.
const char *plumb_choose_machines(plumb_arena *arena, const char *cpu, const char *features,
                                  const char *triple, plumb_machine **machines, size_t *count);

// Copies the machines with the extensions in use that are `wanted`, so that only a module which
// gains by one demands it. Returns how many are left, since some may have become the same.
size_t plumb_extend_machines(plumb_arena *arena, const plumb_machine *machines, size_t count,
                             const bool *wanted, plumb_machine *extended);

#endif
