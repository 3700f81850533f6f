// seed.c: the state of a standalone routine's random operators, which is an object's only writable
// data. With no library to ask for entropy, an unseeded run takes its key from a counter of the
// processor's.
#include <string.h>

#include "object/standalone.h"

typedef struct seed_variables {
  LLVMValueRef is_seeded, key, runs;
} seed_variables;

static LLVMValueRef zeroed_variable(plumb_object_file *file, LLVMTypeRef type) {
  LLVMValueRef variable = LLVMAddGlobal(file->module, type, "");
  LLVMSetInitializer(variable, LLVMConstNull(type));
  LLVMSetLinkage(variable, LLVMPrivateLinkage);
  return variable;
}

static void define_setter(plumb_object_file *file, const char *prefix, seed_variables variables) {
  LLVMTypeRef i64 = LLVMInt64TypeInContext(file->context);
  LLVMValueRef function =
      plumb_object_function(file, plumb_format(file->arena, "%s_seed", prefix),
                            LLVMFunctionType(LLVMVoidTypeInContext(file->context), &i64, 1, false));
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(file->context);
  LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(file->context, function, ""));
  LLVMBuildStore(builder, LLVMConstInt(i64, 1, false), variables.is_seeded);
  LLVMBuildStore(builder, LLVMGetParam(function, 0), variables.key);
  LLVMBuildStore(builder, LLVMConstNull(i64), variables.runs);
  LLVMBuildRetVoid(builder);
  LLVMDisposeBuilder(builder);
}

// Without a counter, the key is the address of a local variable, which Linux randomises.
static LLVMValueRef unseeded_key(plumb_object_file *file, LLVMBuilderRef builder,
                                 LLVMValueRef local) {
  const char *name = file->request->machine->architecture->read_counter;
  if (!name) return LLVMBuildPtrToInt(builder, local, LLVMInt64TypeInContext(file->context), "");
  LLVMValueRef callee =
      LLVMGetIntrinsicDeclaration(file->module, LLVMLookupIntrinsicID(name, strlen(name)), NULL, 0);
  return LLVMBuildCall2(builder, LLVMGlobalGetValueType(callee), callee, NULL, 0, "");
}

// Gives the number of earlier runs. A microcontroller's atomics have only 32 bits, so there the low
// half counts alone.
static LLVMValueRef count_run(plumb_object_file *file, LLVMBuilderRef builder, LLVMValueRef runs) {
  unsigned bits = file->request->machine->architecture->is_bare_metal ? 32 : 64;
  LLVMValueRef one = LLVMConstInt(LLVMIntTypeInContext(file->context, bits), 1, false);
  LLVMValueRef run = LLVMBuildAtomicRMW(builder, LLVMAtomicRMWBinOpAdd, runs, one,
                                        LLVMAtomicOrderingMonotonic, false);
  return LLVMBuildZExtOrBitCast(builder, run, LLVMInt64TypeInContext(file->context), "");
}

LLVMValueRef plumb_define_seed(plumb_object_file *file, const char *prefix,
                               LLVMBuilderRef builder) {
  LLVMTypeRef i64 = LLVMInt64TypeInContext(file->context);
  seed_variables variables;
  variables.is_seeded = zeroed_variable(file, i64);
  variables.key = zeroed_variable(file, i64);
  variables.runs = zeroed_variable(file, i64);
  define_setter(file, prefix, variables);

  LLVMTypeRef type = LLVMStructTypeInContext(file->context, (LLVMTypeRef[]){i64, i64}, 2, false);
  LLVMValueRef seed = LLVMBuildAlloca(builder, type, "");
  LLVMSetAlignment(seed, sizeof(plumb_seed));
  LLVMValueRef is_seeded =
      LLVMBuildIsNotNull(builder, LLVMBuildLoad2(builder, i64, variables.is_seeded, ""), "");
  LLVMValueRef given = LLVMBuildLoad2(builder, i64, variables.key, "");
  LLVMValueRef key =
      LLVMBuildSelect(builder, is_seeded, given, unseeded_key(file, builder, seed), "");
  LLVMValueRef run = count_run(file, builder, variables.runs);
  LLVMBuildStore(builder, key, LLVMBuildStructGEP2(builder, type, seed, 0, ""));
  LLVMBuildStore(builder, run, LLVMBuildStructGEP2(builder, type, seed, 1, ""));
  return seed;
}
