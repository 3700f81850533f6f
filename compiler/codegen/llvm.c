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
#include <string.h>

#include "bridge/llvm.h"
#include "ir/ops.h"
#include "support/fatal.h"

void plumb_type_kernel_function(MlirOperation function) {
  MlirBlock entry = plumb_body(function, 0);
  intptr_t count = mlirBlockGetNumArguments(entry);
  MlirType types[count + 1];
  for (intptr_t i = 0; i < count; i++) types[i] = mlirValueGetType(mlirBlockGetArgument(entry, i));
  MlirType type = mlirFunctionTypeGet(mlirOperationGetContext(function), count, types, 0, NULL);
  plumb_set(function, "function_type", mlirTypeAttrGet(type));
}

MlirOperation plumb_add_kernel_function(MlirModule module, const char *name, MlirBlock entry) {
  MlirRegion region = mlirRegionCreate();
  mlirRegionAppendOwnedBlock(region, entry);
  MlirOperationState state = mlirOperationStateGet(
      plumb_ref("func.func"), mlirLocationUnknownGet(mlirModuleGetContext(module)));
  mlirOperationStateAddOwnedRegions(&state, 1, &region);
  MlirOperation function = mlirOperationCreate(&state);
  plumb_set_string(function, "sym_name", name);
  plumb_type_kernel_function(function);
  mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), function);
  return function;
}

MlirValue plumb_offset_pointer(plumb_code *c, MlirValue base, MlirType element, MlirValue offset) {
  int64_t constant;
  if (plumb_code_is_constant(offset, &constant) && !constant) return base;
  MlirType type = mlirValueGetType(base);
  MlirValue address = plumb_code_op(c, "llvm.getelementptr", type, 2, (MlirValue[]){base, offset},
                                    "elem_type", mlirTypeAttrGet(element));
  plumb_set(plumb_producer(address), "rawConstantIndices",
            mlirDenseI32ArrayGet(c->context, 1, (int32_t[]){INT32_MIN}));
  return address;
}

MlirPassManager plumb_llvm_lowering(MlirContext context) {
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
  MlirPassManager lowering = plumb_llvm_lowering(context);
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
  plumb_bridge_on_llvm_out_of_memory(plumb_out_of_memory);
  START_TARGET(X86);
  START_TARGET(AArch64);
  START_TARGET(NVPTX);
}

LLVMTargetMachineRef plumb_llvm_target(const char *triple, const char *processor,
                                       const char *features, LLVMCodeModel model) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_llvm);
  LLVMTargetRef target;
  char *error;
  if (LLVMGetTargetFromTriple(triple, &target, &error)) fail(error);
  return LLVMCreateTargetMachine(target, triple, processor, features, LLVMCodeGenLevelDefault,
                                 LLVMRelocPIC, model);
}

void plumb_llvm_aim(LLVMModuleRef module, LLVMTargetMachineRef target) {
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(target);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  char *triple = LLVMGetTargetMachineTriple(target);
  LLVMSetTarget(module, triple);
  LLVMDisposeMessage(triple);
}

void plumb_llvm_mark(LLVMValueRef function, const char *attribute) {
  LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));
  unsigned kind = LLVMGetEnumAttributeKindForName(attribute, strlen(attribute));
  LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(context, kind, 0));
}

LLVMModuleRef plumb_llvm_translate(MlirModule kernel, MlirPassManager lowering,
                                   LLVMTargetMachineRef target) {
  MlirOperation op = mlirModuleGetOperation(kernel);
  if (!mlirOperationVerify(op) || mlirLogicalResultIsFailure(mlirPassManagerRunOnOp(lowering, op)))
    return NULL;
  LLVMContextRef context = LLVMContextCreate();
  LLVMModuleRef module = mlirTranslateModuleToLLVMIR(op, context);
  if (!module) {
    LLVMContextDispose(context);
    return NULL;
  }
  plumb_llvm_aim(module, target);
  return module;
}

LLVMValueRef plumb_llvm_function(LLVMModuleRef module) {
  LLVMValueRef function = LLVMGetFirstFunction(module);
  while (LLVMIsDeclaration(function)) function = LLVMGetNextFunction(function);
  return function;
}

void plumb_llvm_tidy(LLVMModuleRef module, LLVMTargetMachineRef target) {
  static const char passes[] =
      "function(early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,"
      "loop-mssa(loop-rotate,licm),early-cse,simplifycfg)";
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, passes, target, options);
  if (error) fail(LLVMGetErrorMessage(error));
  LLVMDisposePassBuilderOptions(options);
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
