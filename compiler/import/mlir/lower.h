// lower.h: from a module of functions on tensors, in some MLIR dialect, to the tensor dialect.
#ifndef PLUMB_IMPORT_MLIR_LOWER_H
#define PLUMB_IMPORT_MLIR_LOWER_H

#include "import/import.h"
#include "import/mlir/node.h"
#include "import/syntax/parse.h"

typedef struct mlir_dialect {
  // The tables of operations, each ending in an empty row, and then NULL. Calls, `arith`, `math`
  // and casts of shape need no row.
  const mlir_op *const *tables;
  // The name of the row for an operation, which is also how a refusal lists one that has no row.
  const char *(*row_name)(plumb_builder *b, MlirOperation op);
  // If set, it is called in place of plumb_mlir_lower_row, and must round the results that are
  // narrow floats. Without it those are refused.
  void (*lower)(const mlir_node *node);
} mlir_dialect;

// The row of this name among the dialect's tables and those that all share, or NULL.
const mlir_op *plumb_mlir_find_row(const mlir_op *const *tables, const char *name);

// Each public function becomes an entry point, and the others are inlined.
plumb_imported plumb_lower_mlir(plumb_builder *b, const plumb_parsed_text *text,
                                const mlir_dialect *dialect, const plumb_import_request *request);

#endif
