// libcalls.c: the routines, in LLVM IR. Their names and conventions are those of the Run-time ABI
// for the Arm Architecture, which passes floats in integer registers even under a hard-float ABI.
// LLVM needs none on the other architectures.
//
// Kernels never divide by zero, and convert only floats that are in range.
#include "codegen/cpu/libcalls.h"

#include <assert.h>
#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <stdlib.h>
#include <string.h>

#include "codegen/cpu/native.h"
#include "support/text.h"

// clang-format off

// Long division, with one step for each bit that the quotient can have.
#define LONG_DIVISION(T, name)                                                   \
  "define arm_aapcscc {"T", "T"} @"name"("T" %x, "T" %y) {                    \n" \
  "entry:                                                                     \n" \
  "  %is_less = icmp ult "T" %x, %y                                           \n" \
  "  br i1 %is_less, label %done, label %start                                \n" \
  "start:                                                                     \n" \
  "  %x_zeros = call "T" @llvm.ctlz("T" %x, i1 false)                         \n" \
  "  %y_zeros = call "T" @llvm.ctlz("T" %y, i1 false)                         \n" \
  "  %shift = sub "T" %y_zeros, %x_zeros                                      \n" \
  "  %first = shl "T" %y, %shift                                              \n" \
  "  br label %step                                                           \n" \
  "step:                                                                      \n" \
  "  %q = phi "T" [0, %start], [%next_q, %step]                               \n" \
  "  %r = phi "T" [%x, %start], [%next_r, %step]                              \n" \
  "  %multiple = phi "T" [%first, %start], [%half, %step]                     \n" \
  "  %fits = icmp uge "T" %r, %multiple                                       \n" \
  "  %bit = zext i1 %fits to "T"                                              \n" \
  "  %doubled = shl "T" %q, 1                                                 \n" \
  "  %next_q = or "T" %doubled, %bit                                          \n" \
  "  %rest = sub "T" %r, %multiple                                            \n" \
  "  %next_r = select i1 %fits, "T" %rest, "T" %r                             \n" \
  "  %half = lshr "T" %multiple, 1                                            \n" \
  "  %is_last = icmp eq "T" %multiple, %y                                     \n" \
  "  br i1 %is_last, label %done, label %step                                 \n" \
  "done:                                                                      \n" \
  "  %quotient = phi "T" [0, %entry], [%next_q, %step]                        \n" \
  "  %remainder = phi "T" [%x, %entry], [%next_r, %step]                      \n" \
  RETURN_QUOTIENT_AND_REMAINDER(T)

// The quotient rounds toward zero, so the remainder has the sign of x.
#define SIGNED_DIVISION(T, name, unsigned_name)                                  \
  "declare arm_aapcscc {"T", "T"} @"unsigned_name"("T", "T")                  \n" \
  "define arm_aapcscc {"T", "T"} @"name"("T" %x, "T" %y) {                    \n" \
  "  %a = call "T" @llvm.abs("T" %x, i1 false)                                \n" \
  "  %b = call "T" @llvm.abs("T" %y, i1 false)                                \n" \
  "  %both = call arm_aapcscc {"T", "T"} @"unsigned_name"("T" %a, "T" %b)     \n" \
  "  %q = extractvalue {"T", "T"} %both, 0                                    \n" \
  "  %r = extractvalue {"T", "T"} %both, 1                                    \n" \
  "  %signs = xor "T" %x, %y                                                  \n" \
  "  %signs_differ = icmp slt "T" %signs, 0                                   \n" \
  "  %is_negative = icmp slt "T" %x, 0                                        \n" \
  "  %minus_q = sub "T" 0, %q                                                 \n" \
  "  %minus_r = sub "T" 0, %r                                                 \n" \
  "  %quotient = select i1 %signs_differ, "T" %minus_q, "T" %q                \n" \
  "  %remainder = select i1 %is_negative, "T" %minus_r, "T" %r                \n" \
  RETURN_QUOTIENT_AND_REMAINDER(T)

#define RETURN_QUOTIENT_AND_REMAINDER(T)                                         \
  "  %begun = insertvalue {"T", "T"} poison, "T" %quotient, 0                 \n" \
  "  %result = insertvalue {"T", "T"} %begun, "T" %remainder, 1               \n" \
  "  ret {"T", "T"} %result                                                   \n" \
  "}"

#define QUOTIENT(name, with_remainder)                                           \
  "declare arm_aapcscc {i32, i32} @"with_remainder"(i32, i32)                 \n" \
  "define arm_aapcscc i32 @"name"(i32 %x, i32 %y) {                           \n" \
  "  %both = call arm_aapcscc {i32, i32} @"with_remainder"(i32 %x, i32 %y)    \n" \
  "  %quotient = extractvalue {i32, i32} %both, 0                             \n" \
  "  ret i32 %quotient                                                        \n" \
  "}"

// Each half is exact in an f64, so only their sum rounds.
#define U64_TO_F64(name)                                                         \
  "define arm_aapcscc double @"name"(i64 %x) {                                \n" \
  "  %shifted = lshr i64 %x, 32                                               \n" \
  "  %high = trunc i64 %shifted to i32                                        \n" \
  "  %low = trunc i64 %x to i32                                               \n" \
  "  %real_high = uitofp i32 %high to double                                  \n" \
  "  %real_low = uitofp i32 %low to double                                    \n" \
  "  %scaled = fmul double %real_high, 4294967296.0                           \n" \
  "  %result = fadd double %scaled, %real_low                                 \n" \
  "  ret double %result                                                       \n" \
  "}"

// The top 32 significant bits are converted, with the last one set if any below them is, so that
// the one rounding sees no false tie. The result is then scaled by 2^(32 - zeros).
#define U64_TO_F32(name)                                                         \
  "define arm_aapcscc float @"name"(i64 %x) {                                 \n" \
  "  %nonzero = or i64 %x, 1                                                  \n" \
  "  %zeros = call i64 @llvm.ctlz(i64 %nonzero, i1 false)                     \n" \
  "  %normal = shl i64 %x, %zeros                                             \n" \
  "  %shifted = lshr i64 %normal, 32                                          \n" \
  "  %high = trunc i64 %shifted to i32                                        \n" \
  "  %low = trunc i64 %normal to i32                                          \n" \
  "  %sticky = call i32 @llvm.umin(i32 %low, i32 1)                           \n" \
  "  %top = or i32 %high, %sticky                                             \n" \
  "  %rounded = uitofp i32 %top to float                                      \n" \
  "  %count = trunc i64 %zeros to i32                                         \n" \
  "  %exponent = sub i32 159, %count                                          \n" \
  "  %bits = shl i32 %exponent, 23                                            \n" \
  "  %scale = bitcast i32 %bits to float                                      \n" \
  "  %result = fmul float %rounded, %scale                                    \n" \
  "  ret float %result                                                        \n" \
  "}"

#define I64_TO_FLOAT(F, name)                                                    \
  "define arm_aapcscc "F" @"name"(i64 %x) {                                   \n" \
  "  %a = call i64 @llvm.abs(i64 %x, i1 false)                                \n" \
  "  %size = uitofp i64 %a to "F"                                             \n" \
  "  %negated = fneg "F" %size                                                \n" \
  "  %is_negative = icmp slt i64 %x, 0                                        \n" \
  "  %result = select i1 %is_negative, "F" %negated, "F" %size                \n" \
  "  ret "F" %result                                                          \n" \
  "}"

// The high half is some of the bits of x, so every step is exact.
#define FLOAT_TO_U64(F, name)                                                    \
  "define arm_aapcscc i64 @"name"("F" %x) {                                   \n" \
  "  %scaled = fdiv "F" %x, 4294967296.0                                      \n" \
  "  %high = fptoui "F" %scaled to i32                                        \n" \
  "  %real_high = uitofp i32 %high to "F"                                     \n" \
  "  %taken = fmul "F" %real_high, 4294967296.0                               \n" \
  "  %rest = fsub "F" %x, %taken                                              \n" \
  "  %low = fptoui "F" %rest to i32                                           \n" \
  "  %wide_high = zext i32 %high to i64                                       \n" \
  "  %wide_low = zext i32 %low to i64                                         \n" \
  "  %shifted = shl i64 %wide_high, 32                                        \n" \
  "  %result = or i64 %shifted, %wide_low                                     \n" \
  "  ret i64 %result                                                          \n" \
  "}"

#define FLOAT_TO_I64(F, name)                                                    \
  "define arm_aapcscc i64 @"name"("F" %x) {                                   \n" \
  "  %a = call "F" @llvm.fabs("F" %x)                                         \n" \
  "  %size = fptoui "F" %a to i64                                             \n" \
  "  %negated = sub i64 0, %size                                              \n" \
  "  %is_negative = fcmp olt "F" %x, 0.0                                      \n" \
  "  %result = select i1 %is_negative, i64 %negated, i64 %size                \n" \
  "  ret i64 %result                                                          \n" \
  "}"

// clang-format on

static const char *const libcalls[] = {
    LONG_DIVISION("i32", "__aeabi_uidivmod"),
    LONG_DIVISION("i64", "__aeabi_uldivmod"),
    SIGNED_DIVISION("i32", "__aeabi_idivmod", "__aeabi_uidivmod"),
    SIGNED_DIVISION("i64", "__aeabi_ldivmod", "__aeabi_uldivmod"),
    QUOTIENT("__aeabi_uidiv", "__aeabi_uidivmod"),
    QUOTIENT("__aeabi_idiv", "__aeabi_idivmod"),
    U64_TO_F32("__aeabi_ul2f"),
    U64_TO_F64("__aeabi_ul2d"),
    I64_TO_FLOAT("float", "__aeabi_l2f"),
    I64_TO_FLOAT("double", "__aeabi_l2d"),
    FLOAT_TO_U64("float", "__aeabi_f2ulz"),
    FLOAT_TO_U64("double", "__aeabi_d2ulz"),
    FLOAT_TO_I64("float", "__aeabi_f2lz"),
    FLOAT_TO_I64("double", "__aeabi_d2lz"),
};

// The module has a context of its own.
static LLVMModuleRef parse(const char *text) {
  LLVMMemoryBufferRef buffer = LLVMCreateMemoryBufferWithMemoryRange(text, strlen(text), "", true);
  LLVMModuleRef module = NULL;
  LLVMParseIRInContext2(LLVMContextCreate(), buffer, &module, NULL);
  LLVMDisposeMemoryBuffer(buffer);
  assert(module);
  return module;
}

// Whether the function that the text defines has this name.
static bool defines(const char *text, const char *name) {
  const char *defined = strchr(strstr(text, "define "), '@') + 1;
  return strcspn(defined, "(") == strlen(name) && memcmp(defined, name, strlen(name)) == 0;
}

const char *plumb_compile_libcall(plumb_arena *arena, const char *name,
                                  const plumb_machine *machine) {
  for (size_t i = 0; i < PLUMB_COUNT(libcalls); i++) {
    if (!defines(libcalls[i], name)) continue;
    LLVMTargetMachineRef target = plumb_llvm_target(machine->llvm);
    LLVMModuleRef module = parse(libcalls[i]);
    plumb_llvm_set_target(module, target);
    plumb_bytes object = plumb_native_finish(module, target, machine, PLUMB_BACKEND_IMAGE);
    LLVMDisposeTargetMachine(target);
    plumb_arena_defer(arena, free, (void *)object.data);
    return object.data;
  }
  return NULL;
}
