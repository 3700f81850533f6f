// vulkan_elements.c: the kernels of elements.h in SPIR-V, on the Vulkan device. A driver is slow to
// start, so one kernel holds a batch of cases. It is the only launch of a draft, whose input holds
// both operands, and whose length also says which case is wanted.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"
#include "codegen/spirv/spirv.h"
#include "draft.h"
#include "elements.h"

enum { THREADS = 64, BATCH = 16, FROM = 0, TO = 2, FLOATS_IN_PAIR = 4 };

static MlirValue kernel_op(plumb_code *c, const char *name, MlirType type, int count,
                           const MlirValue *operands, const char *attribute, int64_t value) {
  MlirAttribute given = mlirIntegerAttrGet(mlirIntegerTypeGet(c->context, 64), value);
  return plumb_code_op_with(c, name, type, count, operands, attribute, given);
}

static void write_case(plumb_code *c, element_case test, MlirValue at, MlirValue count) {
  MlirType stored = plumb_stored_type(c, test.type);
  MlirValue operands[2];
  for (int i = 0; i < 2; i++) {
    MlirValue offset = plumb_code_add(c, at, plumb_code_times(c, count, i));
    MlirValue x = kernel_op(c, "plumb_kernel.load", stored, 1, &offset, "pointer", FROM);
    operands[i] = plumb_to_working(c, test.type, x);
  }
  (void)kernel_op(c, "plumb_kernel.store", (MlirType){0}, 2,
                  (MlirValue[]){element_result(c, test, operands), at}, "pointer", TO);
}

static MlirModule write_kernel(plumb_code *c, const element_case *cases, size_t count) {
  MlirModule module = element_function(c, "kernel");
  MlirType index = plumb_code_index_type(c);
  MlirValue length = kernel_op(c, "plumb_kernel.integer", index, 0, NULL, "index", 0);
  MlirValue wanted = plumb_code_remainder(c, length, plumb_code_index(c, BATCH));
  MlirValue pairs = plumb_code_sub(c, length, wanted);
  pairs = plumb_code_quotient(c, pairs, plumb_code_index(c, FLOATS_IN_PAIR));
  MlirValue group = plumb_code_op(c, "plumb_kernel.workgroup_id", index, 0, NULL);
  MlirValue thread = plumb_code_op(c, "plumb_kernel.thread_id", index, 0, NULL);
  MlirValue at = plumb_code_add(c, plumb_code_times(c, group, THREADS), thread);
  for (size_t i = 0; i < count; i++) {
    MlirValue is_wanted = plumb_code_equal(c, wanted, plumb_code_index(c, (int64_t)i));
    plumb_scope branch = plumb_code_if(c, is_wanted, 0, NULL);
    write_case(c, cases[i], at, pairs);
    plumb_code_end(c, &branch);
  }
  plumb_code_op(c, "func.return", (MlirType){0}, 0, NULL);
  return module;
}

static bool is(MlirOperation op, const char *name) {
  return mlirStringRefEqual(mlirIdentifierStr(mlirOperationGetName(op)), plumb_ref(name));
}

// lavapipe's quotients and roots are exact, so these are moved by 4 to 8 ULP, which is more than
// a GPU's are off. Those that involve denormals are not, since nothing corrects them.
static MlirWalkResult roughen(MlirOperation op, void *code) {
  if (!is(op, "arith.divf") && !is(op, "math.sqrt")) return MlirWalkResultAdvance;
  plumb_code c = *(plumb_code *)code;
  c.block = mlirBlockCreate(0, NULL, NULL);
  MlirOperation copy = mlirOperationClone(op);
  mlirBlockAppendOwnedOperation(c.block, copy);
  MlirValue exact = plumb_result(copy), last = plumb_operand(op, plumb_operand_count(op) - 1);
  MlirType type = mlirValueGetType(exact);
  double error = (mlirTypeIsAF32(type) ? 0x1p-21 : 0x1p-50) * (is(op, "math.sqrt") ? -1 : 1);
  MlirValue rough = plumb_code_mul(&c, exact, plumb_code_real(&c, type, 1 + error));
  MlirValue one = plumb_code_real(&c, type, 1), least = plumb_code_real(&c, type, 0x1p-100);
  rough = plumb_code_select(&c, plumb_code_less(&c, last, one), exact, rough);
  rough = plumb_code_select(&c, plumb_code_less(&c, exact, least), exact, rough);
  PLUMB_EACH_OP(made, c.block) { mlirOperationMoveBefore(made, op); }
  mlirValueReplaceAllUsesOfWith(plumb_result(op), rough);
  mlirBlockDestroy(c.block);
  return MlirWalkResultAdvance;
}

static const uint32_t descriptors[] = {0, 1, 2};
static const plumb_gpu_pointer pointers[] = {[TO] = {.is_written = true}};

static plumb_bytes translate(MlirContext context, const element_case *cases, size_t count) {
  plumb_code c = {context,
                  mlirLocationUnknownGet(context),
                  .has_fma = true,
                  .has_rounding = true,
                  .has_approximate_math = true,
                  .narrow_indices = true};
  plumb_gpu_unit unit = {.module = write_kernel(&c, cases, count),
                         .threads = THREADS,
                         .pointers = pointers,
                         .pointer_count = PLUMB_COUNT(pointers),
                         .integer_count = 1};
  mlirOperationWalk(mlirModuleGetOperation(unit.module), roughen, &c, MlirWalkPostOrder);
  plumb_bytes code = plumb_spirv_translate((plumb_spirv_kernel){&unit, descriptors, true});
  mlirModuleDestroy(unit.module);
  return code;
}

static plumb_model *open_kernel(draft *d, plumb_bytes code) {
  static const char *const features[] = {"shaderFloat64"};
  uint32_t work =
      compute(d, PLUMB_DO_DIVIDE, LENGTH, constant(d, (int64_t)FLOATS_IN_PAIR * THREADS));
  launch(d, NULL, work, Y, X, LENGTH);
  plumb_module_binding *bindings = d->bindings[0], written = bindings[0];
  bindings[FROM] = bindings[1];
  bindings[TO] = written;
  d->kernels[0] = (plumb_module_kernel){"kernel", 0, code.size, THREADS, 0, descriptors, 3};
  d->variants[0] = (plumb_module_variant){"vulkan", "vulkan",   "spirv1.3", features,   1,
                                          code,     d->kernels, 1,          &d->program};
  return open_draft(d, 1);
}

static struct {
  plumb_model *model;
  const element_case *cases;
  size_t wanted;
} batch;

static void run(const void *x, const void *y, void *out, int64_t count) {
  element_case test = batch.cases[batch.wanted];
  size_t size = (size_t)count * plumb_type_size(test.type);
  int64_t length = count * FLOATS_IN_PAIR + (int64_t)batch.wanted;
  float *data = test_calloc(2 * (size_t)length, sizeof *data);
  memcpy(data, x, size);
  memcpy((char *)data + size, y, size);
  plumb_error error;
  if (run_floats(batch.model, data, data + length, length, &error) != PLUMB_OK)
    fail_msg("%s", error.message);
  memcpy(out, data + length, (size_t)count * plumb_type_size(test.result));
  test_free(data);
}

static void check_batch(MlirContext context, const element_case *cases, size_t count,
                        element_check *check) {
  void *d;
  assert_int_equal(start_draft(&d), 0);
  plumb_bytes code = translate(context, cases, count);
  batch.model = open_kernel(d, code);
  batch.cases = cases;
  for (batch.wanted = 0; batch.wanted < count; batch.wanted++)
    check(cases[batch.wanted], run, "vulkan");
  plumb_model_close(batch.model);
  free((void *)code.data);
  end_draft(&d);
}

void on_vulkan(const element_case *cases, size_t count, element_check *check) {
#ifndef PLUMB_WITH_VULKAN
  skip();
#endif
  plumb_arena arena = {0};
  plumb_builder *b = plumb_builder_create(&arena);
  plumb_prepare_lowering(b->context);
  for (size_t i = 0; i < count; i += BATCH)
    check_batch(b->context, cases + i, count - i < BATCH ? count - i : BATCH, check);
  plumb_arena_free(&arena);
}
