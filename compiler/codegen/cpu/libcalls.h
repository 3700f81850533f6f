// libcalls.h: the routines that LLVM calls where a processor has no instruction, as for a 64-bit
// division on 32-bit Arm. A C program gets them from libgcc or compiler-rt. An image can link to
// nothing, so it holds its own copy of each that its kernels call.
#ifndef PLUMB_CODEGEN_CPU_LIBCALLS_H
#define PLUMB_CODEGEN_CPU_LIBCALLS_H

#include "codegen/cpu/machine.h"

// An ELF object that defines the routine, and may call others. NULL if there is no such routine.
const char *plumb_compile_libcall(plumb_arena *arena, const char *name,
                                  const plumb_machine *machine);

#endif
