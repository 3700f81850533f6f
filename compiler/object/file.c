#include "object/file.h"

#include <string.h>

#include "codegen/llvm.h"
#include "module/header.h"

// Optimising a program takes time that is quadratic in its launches, and saves nanoseconds on each.
enum { MAX_OPTIMIZED_LAUNCHES = 400 };

// An object depends on its system for little but the format, so only that much is read.
static const char *triple_for(plumb_arena *arena, const plumb_object_request *request) {
  char *host = LLVMGetDefaultTargetTriple();
  char *normal =
      LLVMNormalizeTargetTriple(request->triple && *request->triple ? request->triple : host);
  const char *apple = plumb_apple_platform(arena, normal);
  bool is_windows = strstr(normal, "-windows");
  LLVMDisposeMessage(normal);
  LLVMDisposeMessage(host);
  const plumb_architecture *a = request->machine->architecture;
  if (apple) return plumb_format(arena, "%s-apple%s", a->name, apple);
  if (is_windows) return plumb_format(arena, "%s-w64-windows-gnu", a->name);
  // A linker refuses to mix objects that claim different float ABIs.
  bool is_hard_float = a->soft_float_changes && !plumb_is_soft_float(request->triple);
  return plumb_format(arena, "%s%s", a->triple, is_hard_float ? "hf" : "");
}

plumb_object_file plumb_object_begin(plumb_arena *arena, const plumb_object_request *request,
                                     size_t launch_count) {
  const char *triple = triple_for(arena, request);
  const plumb_architecture *a = request->machine->architecture;
  // A microcontroller's object states what its kernels need, for the linker to check.
  const char *features = a->is_bare_metal ? request->machine->llvm.features : a->abi_features;
  plumb_llvm_machine machine = {triple, "", features, LLVMCodeModelSmall,
                                launch_count > MAX_OPTIMIZED_LAUNCHES};
  plumb_object_file file = {arena, request, plumb_llvm_target(machine), LLVMContextCreate()};
  file.module = LLVMModuleCreateWithNameInContext(request->name, file.context);
  plumb_llvm_set_target(file.module, file.target);
  return file;
}

static void release_buffer(void *buffer) { LLVMDisposeMemoryBuffer(buffer); }

plumb_bytes plumb_object_end(plumb_object_file *file) {
  LLVMMemoryBufferRef buffer = plumb_llvm_finish(file->module, file->target, PLUMB_BACKEND_IMAGE);
  plumb_arena_defer(file->arena, release_buffer, buffer);
  LLVMDisposeTargetMachine(file->target);
  return (plumb_bytes){LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)};
}

LLVMValueRef plumb_object_bytes(plumb_object_file *file, plumb_bytes bytes) {
  return LLVMConstStringInContext2(file->context, bytes.data, bytes.size, true);
}

// The bytes are the prologue of an empty function, which puts them among the code in any format.
LLVMValueRef plumb_object_code(plumb_object_file *file, plumb_bytes image) {
  LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(file->context), NULL, 0, false);
  const char *name = plumb_format(file->arena, "%s_code", file->request->name);
  LLVMValueRef function = LLVMAddFunction(file->module, name, type);
  LLVMSetLinkage(function, LLVMInternalLinkage);
  LLVMSetAlignment(function, PLUMB_SEGMENT_ALIGNMENT);
  LLVMSetPrologueData(function, plumb_object_bytes(file, image));
  plumb_llvm_add_attribute(function, "naked");
  plumb_llvm_add_attribute(function, "nounwind");
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(file->context);
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(file->context, function, ""));
  LLVMBuildUnreachable(builder);
  LLVMDisposeBuilder(builder);
  return function;
}

uint64_t plumb_object_alignment(const plumb_object_request *request) {
  return request->machine->architecture->is_bare_metal ? sizeof(int64_t) : PLUMB_SEGMENT_ALIGNMENT;
}

// On 32-bit Arm, a function that might unwind would make the linker bring in the unwinder.
LLVMValueRef plumb_object_function(plumb_object_file *file, const char *name, LLVMTypeRef type) {
  LLVMValueRef function = LLVMAddFunction(file->module, name, type);
  if (file->request->machine->architecture->pointer_bytes < 8)
    plumb_llvm_add_attribute(function, "nounwind");
  return function;
}

LLVMValueRef plumb_object_constant(plumb_object_file *file, const char *name, LLVMValueRef value) {
  LLVMValueRef global = LLVMAddGlobal(file->module, LLVMTypeOf(value), name ? name : "");
  LLVMSetInitializer(global, value);
  LLVMSetGlobalConstant(global, true);
  LLVMSetAlignment(global, (unsigned)plumb_object_alignment(file->request));
  if (!name) LLVMSetLinkage(global, LLVMPrivateLinkage);
  return global;
}
