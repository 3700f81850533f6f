#include "codegen/llvm.h"

#include <llvm-c/Core.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Conversion.h>
#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/ControlFlow.h>
#include <mlir-c/Dialect/Func.h>
#include <mlir-c/Dialect/LLVM.h>
#include <mlir-c/Dialect/Math.h>
#include <mlir-c/Dialect/SCF.h>
#include <mlir-c/Dialect/Vector.h>
#include <mlir-c/Target/LLVMIR.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "bridge/llvm.h"
#include "ir/ops.h"
#include "support/fatal.h"

MlirValue plumb_offset_pointer(plumb_code *c, MlirValue base, MlirType element, MlirValue offset) {
  int64_t constant;
  if (plumb_code_is_constant(offset, &constant) && !constant) return base;
  MlirType type = mlirValueGetType(base);
  MlirValue address =
      plumb_code_op_with(c, "llvm.getelementptr", type, 2, (MlirValue[]){base, offset}, "elem_type",
                         mlirTypeAttrGet(element));
  plumb_set(plumb_producer(address), "rawConstantIndices",
            mlirDenseI32ArrayGet(c->context, 1, (int32_t[]){INT32_MIN}));
  return address;
}

MlirValue plumb_llvm_intrinsic(plumb_code *c, const char *name, MlirType type, int count,
                               const MlirValue *operands) {
  MlirOperation call = plumb_code_append(c, "llvm.call_intrinsic", type, count, operands);
  plumb_set_string(call, "intrin", name);
  plumb_set(call, "operandSegmentSizes",
            mlirDenseI32ArrayGet(c->context, 2, (int32_t[]){count, 0}));
  plumb_set(call, "op_bundle_sizes", mlirDenseI32ArrayGet(c->context, 0, NULL));
  return type.ptr ? plumb_result(call) : (MlirValue){0};
}

static MlirPassManager new_lowering(MlirContext context) {
  MlirPassManager passes = mlirPassManagerCreate(context);
  mlirPassManagerEnableVerifier(passes, false);
  mlirPassManagerAddOwnedPass(passes, mlirCreateConversionSCFToControlFlowPass());
  mlirPassManagerAddOwnedPass(passes, mlirCreateConversionConvertToLLVMPass());
  mlirPassManagerAddOwnedPass(passes, mlirCreateConversionReconcileUnrealizedCastsPass());
  return passes;
}

void plumb_prepare_lowering(MlirContext context) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  plumb_bridge_register_llvm_lowering(registry);
  mlirContextAppendDialectRegistry(context, registry);
  mlirDialectRegistryDestroy(registry);
  MlirDialectHandle dialects[] = {mlirGetDialectHandle__arith__(), mlirGetDialectHandle__cf__(),
                                  mlirGetDialectHandle__func__(),  mlirGetDialectHandle__llvm__(),
                                  mlirGetDialectHandle__math__(),  mlirGetDialectHandle__scf__(),
                                  mlirGetDialectHandle__vector__()};
  for (size_t i = 0; i < PLUMB_COUNT(dialects); i++)
    mlirDialectHandleLoadDialect(dialects[i], context);

  // The first run of a pass changes the context, which is not safe once threads share it.
  MlirPassManager lowering = new_lowering(context);
  MlirModule empty = mlirModuleCreateEmpty(mlirLocationUnknownGet(context));
  mlirPassManagerRunOnOp(lowering, mlirModuleGetOperation(empty));
  mlirModuleDestroy(empty);
  mlirPassManagerDestroy(lowering);
}

static void fail(const char *reason) {
  char sentence[512];
  (void)snprintf(sentence, sizeof sentence, "LLVM failed: %.*s", (int)strcspn(reason, "\n"),
                 reason);
  plumb_fatal(sentence);
}

#define START_TARGET(name)            \
  LLVMInitialize##name##TargetInfo(); \
  LLVMInitialize##name##Target();     \
  LLVMInitialize##name##TargetMC();   \
  LLVMInitialize##name##AsmPrinter()

static void start_llvm(void) {
  LLVMInstallFatalErrorHandler(fail);
  START_TARGET(X86);
  START_TARGET(AArch64);
  START_TARGET(ARM);
  START_TARGET(RISCV);
  START_TARGET(WebAssembly);
  START_TARGET(NVPTX);
}

LLVMTargetMachineRef plumb_llvm_target(plumb_llvm_machine machine) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_llvm);
  LLVMTargetRef target;
  char *error;
  if (LLVMGetTargetFromTriple(machine.triple, &target, &error)) fail(error);
  LLVMCodeGenOptLevel level =
      machine.is_unoptimized ? LLVMCodeGenLevelNone : LLVMCodeGenLevelDefault;
  return LLVMCreateTargetMachine(target, machine.triple, machine.processor, machine.features, level,
                                 LLVMRelocPIC, machine.model);
}

void plumb_llvm_set_target(LLVMModuleRef module, LLVMTargetMachineRef target) {
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(target);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  char *triple = LLVMGetTargetMachineTriple(target);
  LLVMSetTarget(module, triple);
  LLVMDisposeMessage(triple);
}

void plumb_llvm_add_attribute(LLVMValueRef function, const char *attribute) {
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
  unsigned kind = LLVMGetEnumAttributeKindForName(attribute, strlen(attribute));
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(context, kind, 0));
}

void plumb_llvm_release_tools(plumb_llvm_tools *tools) {
  if (tools->lowering.ptr) mlirPassManagerDestroy(tools->lowering);
  if (tools->target) LLVMDisposeTargetMachine(tools->target);
}

static void set_up(plumb_llvm_tools *tools, MlirContext context,
                   const plumb_llvm_machine *machine) {
  if (tools->machine == machine) return;
  plumb_llvm_release_tools(tools);
  *tools = (plumb_llvm_tools){machine, new_lowering(context), plumb_llvm_target(*machine)};
}

LLVMModuleRef plumb_llvm_translate(plumb_llvm_tools *tools, MlirModule kernel,
                                   const plumb_llvm_machine *machine) {
  set_up(tools, mlirModuleGetContext(kernel), machine);
  MlirOperation op = mlirModuleGetOperation(kernel);
  if (!mlirOperationVerify(op) ||
      mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(tools->lowering, op)))
    return NULL;
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = mlirTranslateModuleToLLVMIR(op, context);
  if (!module) {
    LLVMContextDispose(context);
    return NULL;
  }
  plumb_llvm_set_target(module, tools->target);
  return module;
}

LLVMValueRef plumb_llvm_function(LLVMModuleRef module) {
  LLVMValueRef function = LLVMGetFirstFunction(module);
  while (LLVMIsDeclaration(function)) function = LLVMGetNextFunction(function);
  return function;
}

void plumb_llvm_run_passes(LLVMModuleRef module, LLVMTargetMachineRef target, const char *passes) {
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, passes, target, options);
  if (error) fail(LLVMGetErrorMessage(error));
  LLVMDisposePassBuilderOptions(options);
}

void plumb_llvm_optimize(LLVMModuleRef module, LLVMTargetMachineRef target) {
  plumb_llvm_run_passes(module, target,
                        "function(early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
                        "loop-mssa(loop-rotate,licm),early-cse,simplifycfg)");
}

LLVMMemoryBufferRef plumb_llvm_finish(LLVMModuleRef module, LLVMTargetMachineRef target,
                                      plumb_backend_form form) {
  LLVMMemoryBufferRef buffer;
  char *text;
  if (form == PLUMB_BACKEND_LLVM) {
    text = LLVMPrintModuleToString(module);
    buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    LLVMDisposeMessage(text);
  } else {
    LLVMCodeGenFileType type = form == PLUMB_BACKEND_ASM ? LLVMAssemblyFile : LLVMObjectFile;
    if (LLVMTargetMachineEmitToMemoryBuffer(target, module, type, &text, &buffer)) fail(text);
  }
  LLVMContextRef context = LLVMGetModuleContext(module);
  LLVMDisposeModule(module);
  LLVMContextDispose(context);
  return buffer;
}

plumb_bytes plumb_llvm_take_bytes(LLVMMemoryBufferRef buffer) {
  size_t size = LLVMGetBufferSize(buffer);
  char *bytes = memcpy(plumb_need(calloc(size + 1, 1)), LLVMGetBufferStart(buffer), size);
  LLVMDisposeMemoryBuffer(buffer);
  return (plumb_bytes){bytes, size};
}
