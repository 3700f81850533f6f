#include "import/tosa/tosa.h"

#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/Tensor.h>

#include "import/mlir/lower.h"

static MlirValue lower_add(plumb_builder *b, const mlir_node *node) {
  return plumb_add(b, node->in[0], node->in[1]);
}

static const mlir_op ops[] = {{"tosa.add", lower_add, 2}, {NULL}};

static const plumb_syntax text_syntax = {
    {plumb_builtin_syntax}, {mlirGetDialectHandle__arith__, mlirGetDialectHandle__tensor__}};

plumb_imported plumb_import_tosa(plumb_builder *b, const plumb_import_request *request) {
  plumb_parsed_text text = plumb_parse_text(b, request->model, &text_syntax);
  const mlir_dialect dialect = {(const mlir_op *[]){ops, NULL}};
  return plumb_lower_mlir(b, &text, &dialect, request->options);
}
