#include "ir/module.h"

#include <mlir-c/Diagnostics.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"

static void destroy_module(void *module) { mlirModuleDestroy((MlirModule){module}); }

MlirModule plumb_create_module(plumb_builder *b) {
  MlirModule module = mlirModuleCreateEmpty(mlirLocationUnknownGet(b->context));
  plumb_arena_defer(b->arena, destroy_module, (void *)module.ptr);
  return module;
}

static void share_constant(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) plumb_share_constant(op);
}

MlirModule plumb_copy_module(plumb_builder *b, MlirModule module) {
  MlirModule copy = plumb_create_module(b);
  plumb_walk(b, mlirModuleGetOperation(module), share_constant, NULL);
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    mlirBlockAppendOwnedOperation(mlirModuleGetBody(copy), mlirOperationClone(function));
  }
  return copy;
}

typedef struct fault {
  plumb_text text;
  MlirLocation loc;
} fault;

static MlirLogicalResult keep_first(MlirDiagnostic diagnostic, void *user) {
  fault *first = user;
  if (first->text.length) return mlirLogicalResultSuccess();
  mlirDiagnosticPrint(diagnostic, plumb_append_ref, &first->text);
  first->loc = mlirDiagnosticGetLocation(diagnostic);
  return mlirLogicalResultSuccess();
}

// Returns the first broken invariant, with b->loc at its operation, or NULL.
static const char *find_fault(plumb_builder *b, MlirModule module) {
  fault first = {{.arena = b->arena}, mlirLocationUnknownGet(b->context)};
  MlirDiagnosticHandlerID id =
      mlirContextAttachDiagnosticHandler(b->context, keep_first, &first, NULL);
  // The verifiers share the builder's tables, so MLIR must not run them side by side.
  mlirContextEnableMultithreading(b->context, false);
  bool sound = mlirOperationVerify(mlirModuleGetOperation(module));
  mlirContextEnableMultithreading(b->context, true);
  mlirContextDetachDiagnosticHandler(b->context, id);
  b->loc = first.loc;
  return sound ? NULL : plumb_string(&first.text);
}

void plumb_verify_module(plumb_builder *b, MlirModule module) {
  const char *text = find_fault(b, module);
  if (text) plumb_stop(b, PLUMB_INTERNAL, "internal error: %s", text);
}

void plumb_verify_parsed_module(plumb_builder *b, MlirModule module) {
  const char *text = find_fault(b, module);
  if (text) plumb_refuse(b, "%s", text);
}
