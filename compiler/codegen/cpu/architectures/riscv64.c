// riscv64.c: 64-bit RISC-V, from RV64GC on.
#include <llvm-c/Core.h>
#include <math.h>
#include <string.h>

#include "bridge/llvm.h"
#include "codegen/cpu/architectures/architecture.h"
#include "codegen/llvm.h"

enum { R_RISCV_PCREL_HI20 = 23, R_RISCV_PCREL_LO12_I = 24 };

// An `auipc` adds the upper bits of a distance, and a later instruction the lower twelve, which are
// signed. The second relocation's target is the `auipc`. Without the feature `relax`, LLVM resolves
// branches itself.
static bool relocate(const plumb_relocation *r, uint32_t *word) {
  int64_t rounded = r->distance + (1 << 11);
  switch (r->type) {
    case R_RISCV_PCREL_HI20:
      *word |= plumb_bit_field(rounded, 31, 12) << 12;
      return plumb_fits_signed(rounded, 32);
    case R_RISCV_PCREL_LO12_I:
      if (r->at_target) *word |= plumb_bit_field(r->at_target->distance, 11, 0) << 20;
      return r->at_target != NULL;
    default: return false;
  }
}

// `types` are those that the intrinsic is overloaded on.
static LLVMValueRef call(LLVMBuilderRef b, const char *name, size_t type_count, LLVMTypeRef *types,
                         LLVMValueRef x) {
  LLVMModuleRef module = LLVMGetGlobalParent(LLVMGetBasicBlockParent(LLVMGetInsertBlock(b)));
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  LLVMValueRef callee = LLVMGetIntrinsicDeclaration(module, id, types, type_count);
  return LLVMBuildCall2(b, LLVMGlobalGetValueType(callee), callee, &x, 1, "");
}

// Rounds to nearest, and then steps back toward zero if that went beyond x. The conversion
// saturates, so this holds at the ends of the range too.
static LLVMValueRef truncate_signed(LLVMBuilderRef b, LLVMValueRef x, LLVMTypeRef type) {
  LLVMTypeRef real = LLVMTypeOf(x);
  LLVMValueRef nearest = call(b, "llvm.lrint", 2, (LLVMTypeRef[]){type, real}, x);
  LLVMValueRef back = call(b, "llvm.fabs", 1, &real, LLVMBuildSIToFP(b, nearest, real, ""));
  LLVMValueRef size = call(b, "llvm.fabs", 1, &real, x);
  LLVMValueRef is_beyond = LLVMBuildFCmp(b, LLVMRealOGT, back, size, "");
  LLVMValueRef is_negative = LLVMBuildICmp(b, LLVMIntSLT, nearest, LLVMConstNull(type), "");
  LLVMValueRef sign = LLVMBuildSelect(b, is_negative, LLVMConstAllOnes(type),
                                      LLVMConstNeg(LLVMConstAllOnes(type)), "");
  return LLVMBuildSelect(b, is_beyond, LLVMBuildSub(b, nearest, sign, ""), nearest, "");
}

// In the upper half of the range, the top bit is taken off before and put back after.
static LLVMValueRef truncate_unsigned(LLVMBuilderRef b, LLVMValueRef x, LLVMTypeRef type) {
  int width = (int)LLVMGetIntTypeWidth(LLVMGetElementType(type));
  LLVMValueRef half = LLVMConstReal(LLVMTypeOf(x), ldexp(1, width - 1));
  LLVMValueRef is_large = LLVMBuildFCmp(b, LLVMRealOGE, x, half, "");
  x = LLVMBuildSelect(b, is_large, LLVMBuildFSub(b, x, half, ""), x, "");
  LLVMValueRef low = truncate_signed(b, x, type), top_bit = LLVMBuildFPToUI(b, half, type, "");
  return LLVMBuildSelect(b, is_large, LLVMBuildOr(b, low, top_bit, ""), low, "");
}

// QEMU 7.2, which Debian 12 has, can abort on the vector conversions that round toward zero. Most
// programs for RISC-V run under QEMU first, so kernels spend a few instructions to do without them.
static void avoid_truncating_conversions(LLVMModuleRef kernel, LLVMTargetMachineRef target) {
  if (!plumb_bridge_has_feature(target, "v")) return;
  LLVMBuilderRef b = LLVMCreateBuilderInContext(LLVMGetModuleContext(kernel));
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(plumb_llvm_function(kernel)); block;
       block = LLVMGetNextBasicBlock(block)) {
    for (LLVMValueRef op = LLVMGetFirstInstruction(block), next; op; op = next) {
      next = LLVMGetNextInstruction(op);
      LLVMTypeRef type = LLVMTypeOf(op);
      bool is_signed = LLVMIsAFPToSIInst(op);
      if ((!is_signed && !LLVMIsAFPToUIInst(op)) || LLVMGetTypeKind(type) != LLVMVectorTypeKind)
        continue;
      LLVMPositionBuilderBefore(b, op);
      LLVMValueRef x = LLVMGetOperand(op, 0);
      LLVMReplaceAllUsesWith(
          op, is_signed ? truncate_signed(b, x, type) : truncate_unsigned(b, x, type));
      LLVMInstructionEraseFromParent(op);
    }
  }
  LLVMDisposeBuilder(b);
}

// Vectors have a fixed length, so the code for one VLEN is right on any that is larger.
const plumb_architecture plumb_riscv64 = {
    .name = "riscv64",
    .aliases = {"riscv64gc"},
    .triple = "riscv64-unknown-none-elf",
    .baseline = "generic-rv64",
    .model = LLVMCodeModelMedium,
    .pointer_bytes = 8,
    .portable = {{"generic", "+v,+zvl256b", "+v+zvl256b"},
                 {"generic", "+v", "+v"},
                 {"generic", "", ""}},
    .required = "d",
    .family = "d",
    .tuning_features = "",
    // RV64GC, which also makes LLVM choose Linux's calling convention, LP64D.
    .abi_features = "+m,+a,+f,+d,+c",
    .usable = {"v", "zvl256b"},
    .tiles = {{"zvl256b", PLUMB_TILES_RVV256}, {"v", PLUMB_TILES_NEON}, {NULL, PLUMB_TILES_RV64}},
    .int8_a_type = PLUMB_I8,
    .fma = "d",
    .read_counter = "llvm.readsteadycounter",
    .relocate = relocate,
    .refine = avoid_truncating_conversions,
};
