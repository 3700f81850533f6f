// stablehlo.c: the syntax and the operations that the dialects have, and which row lowers which.
#include "import/stablehlo/stablehlo.h"

#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/ControlFlow.h>
#include <mlir-c/Dialect/MLProgram.h>
#include <mlir-c/Dialect/Shape.h>
#include <mlir-c/Dialect/Tensor.h>
#include <string.h>

#include "import/mlir/lower.h"
#include "import/stablehlo/node.h"
#include "ir/ops.h"

static const plumb_syntax syntax = {
    {plumb_hlo_syntax, plumb_companion_syntax, plumb_builtin_syntax},
    {mlirGetDialectHandle__arith__, mlirGetDialectHandle__tensor__, mlirGetDialectHandle__shape__,
     mlirGetDialectHandle__cf__, mlirGetDialectHandle__ml_program__}};

static const mlir_op *const tables[] = {plumb_hlo_elementwise_ops, plumb_hlo_conversion_ops,
                                        plumb_hlo_shape_ops,       plumb_hlo_indexing_ops,
                                        plumb_hlo_dot_ops,         plumb_hlo_reduction_ops,
                                        plumb_hlo_sort_ops,        plumb_hlo_control_ops,
                                        plumb_hlo_algebra_ops,     plumb_hlo_fourier_ops,
                                        plumb_hlo_batch_norm_ops,  plumb_hlo_random_ops,
                                        plumb_hlo_custom_calls,    plumb_hlo_global_ops,
                                        plumb_hlo_extent_ops,      NULL};

// The dialects nearly always agree on what a name means, so most rows have none of these.
static const char *const prefixes[] = {"",           "chlo.broadcast_", "chlo.",       "mhlo.",
                                       "stablehlo.", "iree_input.",     "ml_program.", "util."};

// A few names once had dashes.
static const mlir_op *find_row(plumb_builder *b, const char *given) {
  char *name = plumb_format(b->arena, "%s", given);
  for (char *dash = name; (dash = strchr(dash, '-'));) *dash = '_';
  for (size_t i = 0; i < PLUMB_COUNT(prefixes); i++) {
    size_t length = strlen(prefixes[i]);
    for (const mlir_op *const *table = tables; *table && !strncmp(name, prefixes[i], length);
         table++)
      for (const mlir_op *row = *table; row->name; row++)
        if (!strcmp(row->name, name + length)) return row;
  }
  return NULL;
}

// JAX wraps an operation of CHLO's in a composite, and older versions one of MHLO's in a custom
// call. Its own row gives the kernel that any other format would get.
static const char *effective_name(plumb_builder *b, MlirOperation op) {
  const char *target = plumb_string_of(plumb_attribute_of(op, "call_target_name"));
  if (*target)
    return strncmp(target, "mhlo.", 5) ? plumb_format(b->arena, "custom_call @%s", target) : target;
  const char *wrapped = plumb_string_of(plumb_attribute_of(op, "name"));
  const mlir_op *row = strncmp(wrapped, "chlo.", 5) ? NULL : find_row(b, wrapped);
  return row && !(row->takes & MLIR_MORE) ? wrapped : plumb_op_name(op);
}

// Quantised numbers and integers such as i4 are held as plain, wider integers. So they can be
// moved, but arithmetic on them would be wrong.
static const char *inexact_type(plumb_builder *b, MlirValue x, bool is_moved) {
  mlir_type type = plumb_read_type(b, mlirValueGetType(x));
  bool is_narrow = type.element != PLUMB_BOOL && type.bits < 8 * (int)plumb_type_size(type.element);
  return type.is_quantized ? "quantised types" : is_narrow && !is_moved ? type.text : NULL;
}

static const char *row_name(plumb_builder *b, MlirOperation op) {
  const char *name = effective_name(b, op), *type = NULL;
  const mlir_op *row = find_row(b, name);
  if (!row) return name;
  bool moves = row->takes & (MLIR_EACH_HALF | MLIR_TUPLES) ||
               plumb_word_position("constant convert", row->name) >= 0;
  moves &= plumb_word_position("bitcast_convert unary_einsum", row->name) < 0;
  for (size_t i = 0; !type && i < plumb_operand_count(op); i++)
    type = inexact_type(b, plumb_operand(op, i), strcmp(row->name, "bitcast_convert") != 0);
  for (intptr_t i = 0; !type && i < mlirOperationGetNumResults(op); i++)
    type = inexact_type(b, mlirOperationGetResult(op, i), moves);
  return type ? plumb_format(b->arena, "%s on %s", name, type) : row->name;
}

plumb_imported plumb_import_stablehlo(plumb_builder *b, const plumb_import_request *request) {
  plumb_parsed_text text = plumb_parse_text(b, request->model, &syntax);
  return plumb_lower_mlir(b, &text, &(mlir_dialect){tables, row_name}, request);
}
