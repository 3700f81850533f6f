// elements.c: the kernels of elements.h, and the machines that they are compiled for.
#include "elements.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "codegen/element/apply.h"

uint64_t element_random(uint64_t *state) {
  uint64_t x = *state += 0x9E3779B97F4A7C15U;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93U;
  x = (x ^ x >> 32) * 0xD6E8FEB86659FD93U;
  return x ^ x >> 32;
}

static void destroy_context(void *context) { mlirContextDestroy((MlirContext){context}); }

MlirContext element_context(plumb_arena *arena) {
  MlirContext context = mlirContextCreateWithThreading(true);
  plumb_arena_defer(arena, destroy_context, context.ptr);
  plumb_prepare_lowering(context);
  return context;
}

MlirModule element_function(plumb_code *c, const char *name) {
  plumb_arena arena = {0};
  const char *text = plumb_format(
      &arena, "func.func @%s(%%x: !llvm.ptr, %%y: !llvm.ptr, %%out: !llvm.ptr, %%n: i64) {return}",
      name);
  MlirModule module = mlirModuleCreateParse(c->context, mlirStringRefCreateFromCString(text));
  plumb_arena_free(&arena);
  MlirOperation function = mlirBlockGetFirstOperation(mlirModuleGetBody(module));
  c->block = mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0));
  mlirOperationDestroy(mlirBlockGetFirstOperation(c->block));
  return module;
}

static MlirValue address(plumb_code *c, MlirValue base, MlirValue index, plumb_type type) {
  MlirValue at = plumb_code_op_with(c, "llvm.getelementptr", mlirValueGetType(base), 2,
                                    (MlirValue[]){base, index}, "elem_type",
                                    mlirTypeAttrGet(plumb_stored_type(c, type)));
  mlirOperationSetInherentAttributeByName(
      mlirOpResultGetOwner(at), mlirStringRefCreateFromCString("rawConstantIndices"),
      mlirDenseI32ArrayGet(c->context, 1, &(int32_t){INT32_MIN}));
  return at;
}

static MlirAttribute unaligned(plumb_code *c) {
  return mlirIntegerAttrGet(mlirIntegerTypeGet(c->context, 64), 1);
}

static MlirValue load(plumb_code *c, MlirValue at, plumb_type type, int lanes) {
  MlirType stored = plumb_code_type(plumb_stored_type(c, type), lanes);
  return plumb_to_working(
      c, type, plumb_code_op_with(c, "llvm.load", stored, 1, &at, "alignment", unaligned(c)));
}

MlirValue element_result(plumb_code *c, element_case test, MlirValue *operands) {
  if (test.is_special)
    operands[1] = plumb_working_constant(c, test.type, (plumb_number){.real = test.constant});
  MlirValue result = test.is_special && test.fn == PLUMB_EXP
                         ? plumb_apply_exp_of_nonpositive(c, operands[0])
                         : plumb_apply(c, test.fn, test.result, test.type, operands);
  return plumb_to_stored(c, test.result, result);
}

MlirModule element_module(plumb_code *c, const char *name, element_case test, int lanes) {
  MlirModule module = element_function(c, name);
  MlirValue arguments[4], operands[2];
  for (int i = 0; i < 4; i++) arguments[i] = mlirBlockGetArgument(c->block, i);
  MlirValue zero = plumb_code_index(c, 0), step = plumb_code_index(c, lanes ? lanes : 1);
  plumb_scope loop = plumb_code_for(c, zero, arguments[3], step, 0, NULL);
  for (int i = 0; i < 2; i++)
    operands[i] = load(c, address(c, arguments[i], loop.index, test.type), test.type, lanes);
  operands[0] = element_result(c, test, operands);
  operands[1] = address(c, arguments[2], loop.index, test.result);
  plumb_code_op_with(c, "llvm.store", (MlirType){0}, 2, operands, "alignment", unaligned(c));
  plumb_code_end(c, &loop);
  plumb_code_op(c, "func.return", (MlirType){0}, 0, NULL);
  return module;
}

static void unmap(void *mapping) {
  const plumb_bytes *bytes = mapping;
  munmap((void *)bytes->data, bytes->size);
}

char *element_load(plumb_arena *arena, plumb_bytes image) {
  // Clang's sanitizer looks for a function's type just before its entry.
  enum { MARGIN = 4096 };
  size_t size = MARGIN + image.size;
  char *code = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_true(code != MAP_FAILED);
  memcpy(code + MARGIN, image.data, image.size);
  __builtin___clear_cache(code, code + size);
  assert_int_equal(mprotect(code, size, PROT_READ | PROT_EXEC), 0);
  plumb_arena_defer(arena, unmap,
                    plumb_arena_copy(arena, &(plumb_bytes){code, size}, sizeof image));
  return code + MARGIN;
}

static const struct setting {
  const char *triple, *cpu;
  bool is_scalar;
} settings[] = {
    {"x86_64", "x86-64", true}, {"x86_64", "x86-64"},    {"x86_64", "x86-64-v2"},
    {"x86_64", "x86-64-v3"},    {"x86_64", "x86-64-v4"}, {"aarch64", "generic"},
};

typedef struct batch {
  MlirContext context;
  const element_case *cases;
  const plumb_machine *machine;
  bool is_scalar;
} batch;

static MlirModule emit(void *user, size_t machine, size_t kernel) {
  const batch *b = user;
  plumb_code c =
      plumb_backend_code(&b->machine[machine], b->context, mlirLocationUnknownGet(b->context));
  int lanes = b->is_scalar ? 0 : b->machine[machine].facts.vector_bytes / 4;
  return element_module(&c, "kernel", b->cases[kernel], lanes);
}

static const plumb_machine *machine_for(plumb_arena *arena, const char *cpu, const char *triple) {
  plumb_machine *machines;
  size_t count;
  assert_null(plumb_choose_machines(arena, &(plumb_compile_options){.cpu = cpu, .triple = triple},
                                    &machines, &count));
  return machines;
}

// Each level has all the features of those below it.
static bool can_run(const plumb_machine *host, const plumb_machine *machine) {
  if (host->architecture != machine->architecture) return false;
  return !machine->feature_count || (host->feature_count >= machine->feature_count &&
                                     strstr(host->llvm.features, machine->features[0]));
}

void for_each_machine(const element_case *cases, size_t count, element_check *check) {
  plumb_arena arena = {0};
  MlirContext context = element_context(&arena);
  const char **names = PLUMB_NEW(&arena, const char *, count);
  for (size_t i = 0; i < count; i++) names[i] = "kernel";
  for (const struct setting *s = settings; s < settings + PLUMB_COUNT(settings); s++) {
    batch b = {context, cases, machine_for(&arena, s->cpu, s->triple), s->is_scalar};
    plumb_backend_job job = {b.machine, 1, count, names, .emit = emit, .user = &b};
    plumb_image image;
    const char *error = plumb_backend_run(&arena, &job, &image);
    if (error) fail_msg("%s: %s", s->cpu, error);
    if (!can_run(machine_for(&arena, "host", NULL), b.machine)) continue;
    char *code = element_load(&arena, image.bytes);
    for (size_t i = 0; i < count; i++)
      check(cases[i], (element_kernel *)(code + image.kernels[i].entry), s->cpu);
  }
  plumb_arena_free(&arena);
}
