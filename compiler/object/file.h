// file.h: an object file under construction. LLVM writes it, so ELF, COFF and Mach-O cost nothing
// here. Nothing may be refused between its beginning and its end.
#ifndef PLUMB_OBJECT_FILE_H
#define PLUMB_OBJECT_FILE_H

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

#include "object/object.h"

typedef struct plumb_object_file {
  plumb_arena *arena;
  const plumb_object_request *request;
  LLVMTargetMachineRef target;
  LLVMContextRef context;
  LLVMModuleRef module;
} plumb_object_file;

plumb_object_file plumb_object_begin(plumb_arena *arena, const plumb_object_request *request,
                                     size_t launch_count);
// The bytes belong to the arena.
plumb_bytes plumb_object_end(plumb_object_file *file);

// Of weights and temporaries: a cache line, or on a microcontroller the widest element.
uint64_t plumb_object_alignment(const plumb_object_request *request);

LLVMValueRef plumb_object_function(plumb_object_file *file, const char *name, LLVMTypeRef type);
// The address of executable bytes, aligned as an image needs.
LLVMValueRef plumb_object_code(plumb_object_file *file, plumb_bytes image);
// A constant that holds a copy of the bytes. Equal bytes give the same one.
LLVMValueRef plumb_object_bytes(plumb_object_file *file, plumb_bytes bytes);
// The address of a read-only variable, which is the object's own unless it has a name.
LLVMValueRef plumb_object_constant(plumb_object_file *file, const char *name, LLVMValueRef value);

#endif
