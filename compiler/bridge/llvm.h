// llvm.h: what the C APIs lack for generating native code.
#ifndef PLUMB_BRIDGE_LLVM_H
#define PLUMB_BRIDGE_LLVM_H

#include <llvm-c/TargetMachine.h>
#include <mlir-c/IR.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// Teaches `convert-to-llvm` the dialects of kernels, and the context how to translate the result.
// The C API can only do so for every dialect at once, which slows each start.
void plumb_bridge_register_llvm_lowering(MlirDialectRegistry registry);

// Has `handler` called when `new` or LLVM finds no memory, anywhere in the process, until each
// watch has ended.
void plumb_bridge_begin_memory_watch(void (*handler)(void));
void plumb_bridge_end_memory_watch(void);

// LLVM answers an unknown name with a warning on standard error, so ask first.
bool plumb_bridge_is_processor(LLVMTargetMachineRef machine, const char *name);
bool plumb_bridge_is_feature(LLVMTargetMachineRef machine, const char *name);
// Whether the machine has the feature, be it from its processor or implied by another feature.
bool plumb_bridge_has_feature(LLVMTargetMachineRef machine, const char *name);

#ifdef __cplusplus
}
#endif

#endif
