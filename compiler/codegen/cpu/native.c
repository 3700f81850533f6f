// native.c: what LLVM is told about a CPU's kernel.
#include "codegen/cpu/native.h"

#include <llvm-c/Core.h>
#include <llvm-c/DebugInfo.h>
#include <string.h>

// An inner loop that is aligned to a fetch block runs at the same speed wherever its kernel is
// placed.
enum { CODE_ALIGNMENT = 64, LOOP_ALIGNMENT = 32 };

static void set_attributes(LLVMValueRef function, const plumb_machine *machine) {
  plumb_llvm_add_attribute(function, "nounwind");
  plumb_llvm_add_attribute(function, "noredzone");
  const char *const settings[][2] = {
      {"target-cpu", machine->llvm.processor},
      {"target-features", machine->llvm.features},
      {"tune-cpu", machine->llvm_tuning},
      {"prefer-vector-width", "512"},
      {"min-legal-vector-width", "512"},
      {"no-jump-tables", "true"},
      {"no-builtins", ""},
  };
  for (size_t i = 0; i < PLUMB_COUNT(settings); i++)
    LLVMAddTargetDependentFunctionAttr(function, settings[i][0], settings[i][1]);
  if (machine->architecture->probes_stack)
    LLVMAddTargetDependentFunctionAttr(function, "probe-stack", "inline-asm");
  if (!machine->facts.is_microcontroller) LLVMSetAlignment(function, CODE_ALIGNMENT);
}

// A loop's metadata must name itself first.
static LLVMValueRef aligned_loop(LLVMContextRef context) {
  static const char key[] = "llvm.loop.align";
  LLVMValueRef bytes = LLVMConstInt(LLVMInt32TypeInContext(context), LOOP_ALIGNMENT, false);
  LLVMMetadataRef hint[] = {LLVMMDStringInContext2(context, key, strlen(key)),
                            LLVMValueAsMetadata(bytes)};
  LLVMMetadataRef parts[] = {LLVMTemporaryMDNode(context, NULL, 0),
                             LLVMMDNodeInContext2(context, hint, 2)};
  LLVMMetadataRef loop = LLVMMDNodeInContext2(context, parts, 2);
  LLVMMetadataReplaceAllUsesWith(parts[0], loop);
  return LLVMMetadataAsValue(context, loop);
}

static void align_inner_loops(LLVMContextRef context, LLVMValueRef function) {
  unsigned kind = LLVMGetMDKindIDInContext(context, "llvm.loop", strlen("llvm.loop"));
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
       block = LLVMGetNextBasicBlock(block)) {
    LLVMValueRef branch = LLVMGetBasicBlockTerminator(block);
    for (unsigned i = 0; i < LLVMGetNumSuccessors(branch); i++)
      if (LLVMGetSuccessor(branch, i) == block)
        LLVMSetMetadata(branch, kind, aligned_loop(context));
  }
}

plumb_bytes plumb_native_finish(LLVMModuleRef module, LLVMTargetMachineRef target,
                                const plumb_machine *machine, plumb_backend_form form) {
  set_attributes(plumb_llvm_function(module), machine);
  plumb_llvm_optimize(module, target);
  if (machine->architecture->refine) machine->architecture->refine(module, target);
  if (!machine->facts.is_microcontroller)
    align_inner_loops(LLVMGetModuleContext(module), plumb_llvm_function(module));
  return plumb_llvm_take_bytes(plumb_llvm_finish(module, target, form));
}

plumb_bytes plumb_native_compile(plumb_llvm_tools *tools, MlirModule kernel,
                                 const plumb_machine *machine, plumb_backend_form form) {
  LLVMModuleRef module = plumb_llvm_translate(tools, kernel, &machine->llvm);
  return module ? plumb_native_finish(module, tools->target, machine, form) : (plumb_bytes){0};
}
