#include "import/tosa/tosa.h"

#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/Math.h>
#include <mlir-c/Dialect/Quant.h>
#include <mlir-c/Dialect/Tensor.h>
#include <mlir-c/Dialect/Tosa.h>
#include <string.h>

#include "import/mlir/lower.h"
#include "import/tosa/ops.h"

static const char *row_name(plumb_builder *b, MlirOperation op) {
  if (!plumb_op_is(op, "tosa.custom")) return plumb_op_name(op);
  MlirAttribute name = plumb_attribute_of(op, "operator_name");
  if (!name.ptr) name = plumb_attribute_of(op, "identifier");
  return plumb_format(b->arena, "tosa.custom \"%s\"", plumb_string_of(name));
}

static const mlir_op *const tables[] = {
    plumb_tosa_arithmetic, plumb_tosa_control,      plumb_tosa_layout,
    plumb_tosa_matmuls,    plumb_tosa_quantization, plumb_tosa_reductions,
    plumb_tosa_resizing,   plumb_tosa_shapes,       NULL};

static bool is_known(plumb_builder *b, const char *name) {
  (void)b;
  return plumb_mlir_find_row(tables, name) || !strcmp(name, "tosa.custom");
}

// MLIR's own dialect knows only its own version, so it reads bytecode and is kept away from text.
static const plumb_syntax text_syntax = {
    .tables = {plumb_tosa_syntax, plumb_companion_syntax, plumb_builtin_syntax},
    .dialects = {mlirGetDialectHandle__arith__, mlirGetDialectHandle__math__,
                 mlirGetDialectHandle__tensor__},
    .is_known = is_known};
static const plumb_syntax bytecode_syntax = {
    .dialects = {mlirGetDialectHandle__arith__, mlirGetDialectHandle__math__,
                 mlirGetDialectHandle__tensor__, mlirGetDialectHandle__quant__,
                 mlirGetDialectHandle__tosa__}};

static const mlir_dialect dialect = {tables, row_name};

// Bytecode has no checksum, so damage often reads as a model with some fault of its own. A refusal
// says so, or else the user would look for that fault in the exporter.
static plumb_imported import_bytecode(plumb_builder *b, const plumb_import_request *request) {
  plumb_parsed_text text = plumb_parse_bytecode(b, request->model, &bytecode_syntax);
  jmp_buf refused, *escape = b->refusal.escape;
  b->refusal.escape = &refused;
  if (setjmp(refused)) {
    b->refusal.escape = escape;
    if (b->refusal.status == PLUMB_INVALID_MODEL || b->refusal.status == PLUMB_UNSUPPORTED)
      b->refusal.message =
          plumb_format(b->arena, "%s; or else the file is damaged", b->refusal.message);
    longjmp(*escape, 1);
  }
  plumb_imported imported = plumb_lower_mlir(b, &text, &dialect, request);
  b->refusal.escape = escape;
  return imported;
}

plumb_imported plumb_import_tosa(plumb_builder *b, const plumb_import_request *request) {
  if (plumb_is_bytecode(request->model)) return import_bytecode(b, request);
  plumb_parsed_text text = plumb_parse_text(b, request->model, &text_syntax);
  return plumb_lower_mlir(b, &text, &dialect, request);
}
