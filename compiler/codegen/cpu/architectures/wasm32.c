// wasm32.c: WebAssembly with SIMD. An engine compiles it once more, but does little to improve it.
#include <llvm-c/Core.h>

#include "codegen/cpu/architectures/architecture.h"
#include "codegen/llvm.h"

// No buffer lies below this address, so taking a smaller offset from an address cannot wrap it.
enum { LOWEST_ADDRESS = 1 << 16 };

// Gives the bytes that an address adds to another, if that is all it does, and else 0.
static long long constant_offset(LLVMValueRef address) {
  if (!LLVMIsAGetElementPtrInst(address) || LLVMGetNumIndices(address) != 1) return 0;
  LLVMTypeRef element = LLVMGetGEPSourceElementType(address);
  LLVMValueRef index = LLVMGetOperand(address, 1);
  bool counts_bytes = element == LLVMInt8TypeInContext(LLVMGetTypeContext(element));
  return counts_bytes && LLVMIsAConstantInt(index) ? LLVMConstIntGetSExtValue(index) : 0;
}

static void fold_offset(LLVMBuilderRef builder, LLVMValueRef access, unsigned operand) {
  LLVMValueRef address = LLVMGetOperand(access, operand);
  long long offset = constant_offset(address);
  if (offset <= 0 || offset > LOWEST_ADDRESS) return;
  LLVMValueRef index = LLVMGetOperand(address, 1);
  LLVMPositionBuilderBefore(builder, access);
  // Strength reduction would rebuild the sum without its flags, but cannot see through a freeze.
  LLVMValueRef base = LLVMBuildFreeze(builder, LLVMGetOperand(address, 0), "");
  LLVMSetOperand(access, operand,
                 LLVMBuildGEPWithNoWrapFlags(builder, LLVMGetGEPSourceElementType(address), base,
                                             &index, 1, "", LLVMGEPFlagInBounds | LLVMGEPFlagNUW));
}

// A load or a store has an immediate offset, which is added without wrapping. LLVM uses that only
// for a sum that is known not to wrap. Any other takes an instruction and a register.
static void use_immediate_offsets(LLVMModuleRef module, LLVMTargetMachineRef target) {
  plumb_llvm_run_passes(
      module, target,
      "function(separate-const-offset-from-gep<lower-gep>,early-cse,loop-mssa(licm))");
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(plumb_llvm_function(module)); block;
       block = LLVMGetNextBasicBlock(block)) {
    for (LLVMValueRef i = LLVMGetFirstInstruction(block); i; i = LLVMGetNextInstruction(i)) {
      if (LLVMIsALoadInst(i)) fold_offset(builder, i, 0);
      if (LLVMIsAStoreInst(i)) fold_offset(builder, i, 1);
    }
  }
  LLVMDisposeBuilder(builder);
}

const plumb_architecture plumb_wasm32 = {
    .name = "wasm32",
    .triple = "wasm32-unknown-unknown",
    .baseline = "mvp",
    .model = LLVMCodeModelSmall,
    .pointer_bytes = 4,
    .portable = {{"generic", "+relaxed-simd", "+relaxed"}, {"generic", "", ""}},
    .required = "simd128",
    .family = "simd128",
    .tuning_features = "",
    // Every engine that has SIMD has the others too.
    .abi_features = "+simd128,+sign-ext,+nontrapping-fptoint,+mutable-globals",
    .usable = {"simd128"},
    // Most engines run on x86-64, with its 16 registers.
    .tiles = {{NULL, PLUMB_TILES_SSE}},
    .int8_a_type = PLUMB_U8,
    .vector_constraints = "=r,0",
    .rounding = "simd128",
    .refine = use_immediate_offsets,
};
