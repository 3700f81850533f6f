// native.h: one kernel from MLIR to an ELF object or to text, through LLVM.
#ifndef PLUMB_CODEGEN_CPU_NATIVE_H
#define PLUMB_CODEGEN_CPU_NATIVE_H

#include "codegen/cpu/machine.h"

// Changes the kernel. Returns memory from malloc, or NULL if the kernel is not valid, which MLIR's
// diagnostics then explain.
plumb_bytes plumb_native_compile(plumb_llvm_tools *tools, MlirModule kernel,
                                 const plumb_machine *machine, plumb_backend_form form);
// The same for a module of LLVM IR that defines one function. It consumes the module.
plumb_bytes plumb_native_finish(LLVMModuleRef module, LLVMTargetMachineRef target,
                                const plumb_machine *machine, plumb_backend_form form);

#endif
