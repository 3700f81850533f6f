// machine.h: the processors that a module is built for. Each becomes one variant of its code.
#ifndef PLUMB_CODEGEN_CPU_MACHINE_H
#define PLUMB_CODEGEN_CPU_MACHINE_H

#include <plumb/compiler.h>
#include <stdbool.h>

#include "codegen/cpu/architectures/architecture.h"
#include "codegen/llvm.h"
#include "support/arena.h"

// Everything that the emitters know about a processor.
typedef struct plumb_machine_facts {
  int vector_bytes;
  int l2_bytes;  // For one core, on the smaller members of the tile class.
  plumb_microkernel_set microkernels;
  bool has_fma, has_rounding, has_f16_conversion, multiplies_even_lanes;  // As in plumb_code.
  bool has_nan_min_max;         // One instruction gives a float min or max that propagates NaN.
  bool has_permute;             // One instruction picks any i32 lanes of a 256-bit vector.
  bool has_two_vector_permute;  // One instruction picks i32 lanes from a pair of 512-bit vectors.
  bool converts_saturating;     // As in plumb_code.
  bool lacks_f32, lacks_f64;
  // It has the tile class `micro`: each lane takes a register and an instruction of its own, there
  // is no cache and one core, and memory counts for more than time.
  bool is_microcontroller;
} plumb_machine_facts;

// Whether a processor can add floats beside its FMAs at no cost, which the fast inner product
// needs.
typedef enum plumb_add_pipes {
  PLUMB_ADD_PIPES_ABSENT,
  PLUMB_ADD_PIPES_POSSIBLE,  // The machine stands for processors of several makers.
  PLUMB_ADD_PIPES_PRESENT,
} plumb_add_pipes;

typedef struct plumb_machine {
  const char *name;  // The variant's: "x86-64-v3", "znver3".
  const plumb_architecture *architecture;
  plumb_llvm_machine llvm;
  const char *llvm_tuning;      // The processor that instructions are scheduled for.
  const char *const *features;  // What the runtime must find. The code uses nothing else.
  size_t feature_count;
  // The microkernels whose feature, such as VNNI, is not in `features` until a module uses them.
  plumb_microkernel_set optional;
  plumb_machine_facts facts;
  plumb_add_pipes add_pipes;
} plumb_machine;

// The values of --tile-class, and what a --triple may begin with. NULL is past the last.
const char *plumb_tile_class_name(size_t index);
const char *plumb_architecture_name(size_t index);

// Whether a triple for 32-bit Arm passes floats in integer registers.
bool plumb_is_soft_float(const char *triple);
// Gives the platform and version that Apple's linker wants, such as "-macos11", or NULL if the
// normalised triple is not Apple's.
const char *plumb_apple_platform(plumb_arena *arena, const char *triple);

// Turns the options `cpu`, `cpu_features`, `triple` and `tile_class` into machines, best first.
// Returns NULL, or the sentence that says what is wrong with them.
const char *plumb_choose_machines(plumb_arena *arena, const plumb_compile_options *options,
                                  plumb_machine **machines, size_t *count);

// Adds the features of the optional microkernels that a module uses, of which `used` has a set for
// each machine. So a module without int8 matmuls does not demand VNNI. Machines that then have the
// same features are merged, and this returns how many are left.
size_t plumb_require_microkernels(plumb_arena *arena, plumb_machine *machines, size_t count,
                                  const plumb_microkernel_set *used);

// Narrows a machine whose add pipes are possible to the processors that have them.
plumb_machine plumb_with_add_pipes(plumb_arena *arena, plumb_machine machine);

#endif
