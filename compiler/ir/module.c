#include "ir/module.h"

#include <mlir-c/Diagnostics.h>

#include "support/text.h"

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

void plumb_verify_module(plumb_builder *b, MlirModule module) {
  fault first = {{.arena = b->arena}, mlirLocationUnknownGet(b->context)};
  MlirDiagnosticHandlerID id =
      mlirContextAttachDiagnosticHandler(b->context, keep_first, &first, NULL);
  // The verifiers share the builder's tables, so MLIR must not run them side by side.
  mlirContextEnableMultithreading(b->context, false);
  bool sound = mlirOperationVerify(mlirModuleGetOperation(module));
  mlirContextEnableMultithreading(b->context, true);
  mlirContextDetachDiagnosticHandler(b->context, id);
  b->loc = first.loc;
  if (!sound) plumb_stop(b, PLUMB_INTERNAL, "internal error: %s", plumb_string(&first.text));
}

const char *plumb_module_text(plumb_builder *b, MlirModule module) {
  plumb_text text = {.arena = b->arena};
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsAssumeVerified(flags);
  mlirOperationPrintWithFlags(mlirModuleGetOperation(module), flags, plumb_append_ref, &text);
  mlirOpPrintingFlagsDestroy(flags);
  return plumb_string(&text);
}
