// llvm.h: the way from a kernel in MLIR through LLVM, which CPU code and PTX share.
#ifndef PLUMB_CODEGEN_LLVM_H
#define PLUMB_CODEGEN_LLVM_H

#include <llvm-c/TargetMachine.h>
#include <mlir-c/Pass.h>

#include "codegen/code.h"
#include "module/description.h"

// The pointer `offset` elements beyond `base`.
MlirValue plumb_offset_pointer(plumb_code *c, MlirValue base, MlirType element, MlirValue offset);
// `type` may be null.
MlirValue plumb_llvm_intrinsic(plumb_code *c, const char *name, MlirType type, int count,
                               const MlirValue *operands);

// Loads the dialects and translations that kernels use. Call it once for a context, which must have
// been made with threading enabled, before any kernel is written.
void plumb_prepare_lowering(MlirContext context);

typedef struct plumb_llvm_machine {
  const char *triple, *processor, *features;
  LLVMCodeModel model;
  bool is_unoptimized;
} plumb_llvm_machine;

LLVMTargetMachineRef plumb_llvm_target(plumb_llvm_machine machine);  // The caller owns it.
// Gives the module the target's triple and data layout.
void plumb_llvm_set_target(LLVMModuleRef module, LLVMTargetMachineRef target);
void plumb_llvm_add_attribute(LLVMValueRef function,
                              const char *attribute);  // One that has no value.

// These are slow to create, so each thread keeps them while its machine stays the same. Start from
// zeros.
typedef struct plumb_llvm_tools {
  const plumb_llvm_machine *machine;
  MlirPassManager lowering;
  LLVMTargetMachineRef target;
} plumb_llvm_tools;

void plumb_llvm_release_tools(plumb_llvm_tools *tools);

// Changes `kernel`, and gives its translation, or NULL if it is not valid, which MLIR's diagnostics
// then explain. The translation has a context of its own, so that its code does not depend on what
// its thread compiled before.
LLVMModuleRef plumb_llvm_translate(plumb_llvm_tools *tools, MlirModule kernel,
                                   const plumb_llvm_machine *machine);
LLVMValueRef plumb_llvm_function(LLVMModuleRef module);  // The only one that it defines.
// `passes` is a pipeline, as `opt --passes` takes it.
void plumb_llvm_run_passes(LLVMModuleRef module, LLVMTargetMachineRef target, const char *passes);
// Emitters have already tiled, unrolled and vectorised, so this runs only a few clean-up passes.
void plumb_llvm_optimize(LLVMModuleRef module, LLVMTargetMachineRef target);

typedef enum plumb_backend_form {
  PLUMB_BACKEND_IMAGE,
  PLUMB_BACKEND_LLVM,  // Optimised LLVM IR, as text.
  PLUMB_BACKEND_ASM,
} plumb_backend_form;

// Consumes the module. The caller disposes of the result.
LLVMMemoryBufferRef plumb_llvm_finish(LLVMModuleRef module, LLVMTargetMachineRef target,
                                      plumb_backend_form form);
// Disposes of the buffer, and gives a copy from malloc, with a zero beyond its size.
plumb_bytes plumb_llvm_take_bytes(LLVMMemoryBufferRef buffer);

#endif
