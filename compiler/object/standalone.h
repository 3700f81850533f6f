// standalone.h: the parts of --emit=standalone. standalone.c checks each function, and layout.c
// fixes its memory with the help of bounds.c and packing.c. routine.c turns its program into code,
// seed.c gives that its random numbers, and header.c declares it all.
#ifndef PLUMB_OBJECT_STANDALONE_H
#define PLUMB_OBJECT_STANDALONE_H

#include "ir/shape/dim.h"
#include "object/file.h"
#include "support/table.h"

// The caller's state is one i64 for each variable, and then their values. The word of a cache is
// its length, and that of any other variable says whether it has been set. All zeros is a new
// state.
typedef struct plumb_state_layout {
  int64_t capacity;
  uint64_t *offsets, *sizes;  // Of each variable, in bytes. They are whole words.
  uint64_t size;
} plumb_state_layout;

// A function of the module, as `int PREFIX_run(void *arena, [STATE, SIZES...,] INPUTS...,
// RESULTS...)`. The sizes are the function's symbols: the lengths of inputs that grow with a cache.
typedef struct plumb_routine {
  const char *prefix;
  const plumb_module_function *function;
  const plumb_module_program *program;
  const plumb_state_layout *state;
  MlirOperation source;                 // Its function in the tensor dialect.
  uint64_t alignment;                   // Of the arena and all in it.
  const plumb_instruction **constants;  // For each register: what gives it its only value, or NULL.
  // These count from the arena's first aligned byte. That is also where a failed check leaves the
  // i64 values that its message shows, since nothing else is needed any more.
  uint64_t *offsets;          // For each buffer that is in the arena.
  uint64_t *scratch_offsets;  // For each launch.
  bool has_seed;              // It has random operators, and so also `void PREFIX_seed(uint64_t)`.
  uint64_t arena_size;        // With room to align it.
} plumb_routine;

// A routine returns 0, one of these, or one more than the number of a failed check's message.
enum { PLUMB_ROUTINE_OVERFLOWED = -1, PLUMB_ROUTINE_STATE_FULL = -2, PLUMB_ROUTINE_UNDEFINED = -3 };

// For each register, a range that holds all its values while no symbol exceeds the capacity.
const plumb_range *plumb_bound_registers(plumb_arena *arena, const plumb_routine *routine);

// Sets the routine's offsets and the size of its arena.
void plumb_lay_out_arena(plumb_builder *b, plumb_routine *routine);
_Noreturn void plumb_refuse_varying_size(plumb_builder *b, const char *what);

// What all the routines of an object share.
typedef struct plumb_standalone {
  plumb_object_file file;
  const plumb_module_description *module;
  LLVMValueRef code;
  plumb_table weights;  // From their bytes, as a constant, to their address.
} plumb_standalone;

void plumb_define_routine(plumb_standalone *object, const plumb_routine *routine);

// Defines PREFIX_seed and the variables that it sets. At the builder's position, it writes the
// plumb_seed of one run to the stack, and returns its address.
LLVMValueRef plumb_define_seed(plumb_object_file *file, const char *prefix, LLVMBuilderRef builder);

// There is one routine for each of the module's functions.
const char *plumb_declare_routines(plumb_builder *b, const plumb_module_description *module,
                                   const plumb_routine *routines);

#endif
