// llvm.cpp: forwards the calls of llvm.h.
#include "bridge/llvm.h"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/Support/ErrorHandling.h>
#include <llvm/Target/TargetMachine.h>
#include <mlir/Conversion/ArithToLLVM/ArithToLLVM.h>
#include <mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h>
#include <mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h>
#include <mlir/Conversion/MathToLLVM/MathToLLVM.h>
#include <mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h>
#include <mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h>
#include <mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h>

#include <mutex>
#include <new>

void plumb_bridge_register_llvm_lowering(MlirDialectRegistry registry) {
  auto &dialects = *static_cast<mlir::DialectRegistry *>(registry.ptr);
  mlir::arith::registerConvertArithToLLVMInterface(dialects);
  mlir::cf::registerConvertControlFlowToLLVMInterface(dialects);
  mlir::registerConvertFuncToLLVMInterface(dialects);
  mlir::registerConvertMathToLLVMInterface(dialects);
  mlir::vector::registerConvertVectorToLLVMInterface(dialects);
  mlir::registerBuiltinDialectTranslation(dialects);
  mlir::registerLLVMDialectTranslation(dialects);
}

static std::mutex watch_lock;
static int watches;
static std::new_handler applications_handler;

void plumb_bridge_begin_memory_watch(void (*handler)(void)) {
  std::lock_guard<std::mutex> guard(watch_lock);
  if (watches++) return;
  applications_handler = std::set_new_handler(handler);
  llvm::install_bad_alloc_error_handler(
      [](void *call, const char *, bool) { reinterpret_cast<void (*)()>(call)(); },
      reinterpret_cast<void *>(handler));
}

void plumb_bridge_end_memory_watch(void) {
  std::lock_guard<std::mutex> guard(watch_lock);
  if (--watches) return;
  std::set_new_handler(applications_handler);
  llvm::remove_bad_alloc_error_handler();
}

static const llvm::MCSubtargetInfo &subtarget(LLVMTargetMachineRef machine) {
  return *reinterpret_cast<llvm::TargetMachine *>(machine)->getMCSubtargetInfo();
}

static const llvm::SubtargetFeatureKV *find_feature(LLVMTargetMachineRef machine,
                                                    llvm::StringRef name) {
  for (const auto &feature : subtarget(machine).getAllProcessorFeatures())
    if (name == feature.Key) return &feature;
  return nullptr;
}

bool plumb_bridge_is_processor(LLVMTargetMachineRef machine, const char *name) {
  return subtarget(machine).isCPUStringValid(name);
}

bool plumb_bridge_is_feature(LLVMTargetMachineRef machine, const char *name) {
  return find_feature(machine, name) != nullptr;
}

bool plumb_bridge_has_feature(LLVMTargetMachineRef machine, const char *name) {
  const auto *feature = find_feature(machine, name);
  return feature && subtarget(machine).hasFeature(feature->Value);
}
