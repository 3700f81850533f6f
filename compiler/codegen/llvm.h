// llvm.h: the way from a kernel in MLIR through LLVM, which CPU code and PTX share.
#ifndef PLUMB_CODEGEN_LLVM_H
#define PLUMB_CODEGEN_LLVM_H

#include <llvm-c/TargetMachine.h>
#include <mlir-c/Pass.h>

#include "codegen/code.h"

// Appends a `func.func` that takes the arguments of `entry`, its first block, and returns nothing.
MlirOperation plumb_add_kernel_function(MlirModule module, const char *name, MlirBlock entry);
// Gives the function the type of its first block's arguments.
void plumb_type_kernel_function(MlirOperation function);
// The pointer `offset` elements beyond `base`.
MlirValue plumb_offset_pointer(plumb_code *c, MlirValue base, MlirType element, MlirValue offset);

// Loads the dialects and translations that kernels use. Call it for a context, which must have been
// made with threading enabled, before any kernel is written.
void plumb_prepare_lowering(MlirContext context);
// The caller owns both results, and may reuse them for many kernels on one thread at a time.
MlirPassManager plumb_llvm_lowering(MlirContext context);
LLVMTargetMachineRef plumb_llvm_target(const char *triple, const char *processor,
                                       const char *features, LLVMCodeModel model);
// Gives the module the target's triple and data layout.
void plumb_llvm_aim(LLVMModuleRef module, LLVMTargetMachineRef target);
void plumb_llvm_mark(LLVMValueRef function, const char *attribute);  // One that has no value.

// Changes `kernel`, and gives its translation, or NULL if it is not valid, which MLIR's diagnostics
// then explain. The translation has a context of its own, so that its code does not depend on what
// its thread compiled before.
LLVMModuleRef plumb_llvm_translate(MlirModule kernel, MlirPassManager lowering,
                                   LLVMTargetMachineRef target);
LLVMValueRef plumb_llvm_function(LLVMModuleRef module);  // The only one that it defines.
// Emitters have already tiled, unrolled and vectorised, so this only tidies.
void plumb_llvm_tidy(LLVMModuleRef module, LLVMTargetMachineRef target);

typedef enum plumb_backend_form {
  PLUMB_BACKEND_IMAGE,
  PLUMB_BACKEND_LLVM,  // Optimised LLVM IR, as text.
  PLUMB_BACKEND_ASM,
} plumb_backend_form;

// Consumes the module. The caller disposes of the result.
LLVMMemoryBufferRef plumb_llvm_finish(LLVMModuleRef module, LLVMTargetMachineRef target,
                                      plumb_backend_form form);

#endif
