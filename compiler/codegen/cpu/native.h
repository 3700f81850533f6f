// native.h: one kernel from MLIR to an ELF object or to text, through LLVM.
#ifndef PLUMB_CODEGEN_CPU_NATIVE_H
#define PLUMB_CODEGEN_CPU_NATIVE_H

#include "codegen/cpu/backend.h"

// The caller owns the result, and may reuse it for many kernels on one thread at a time.
LLVMTargetMachineRef plumb_native_target(const plumb_machine *machine);

// Changes the module. Returns a buffer for the caller to dispose of, or NULL if the kernel is not
// valid, which MLIR's diagnostics then explain.
LLVMMemoryBufferRef plumb_native_compile(MlirModule kernel, MlirPassManager lowering,
                                         const plumb_machine *machine, LLVMTargetMachineRef target,
                                         plumb_backend_form form);

#endif
