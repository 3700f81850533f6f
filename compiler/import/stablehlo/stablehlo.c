// stablehlo.c: the syntax and the operations that the dialects have, and which row lowers which.
#include "import/stablehlo/stablehlo.h"

#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/ControlFlow.h>
#include <mlir-c/Dialect/MLProgram.h>
#include <mlir-c/Dialect/Math.h>
#include <mlir-c/Dialect/Shape.h>
#include <mlir-c/Dialect/Tensor.h>
#include <string.h>

#include "import/mlir/lower.h"
#include "import/stablehlo/encoded.h"
#include "import/stablehlo/node.h"
#include "ir/ops.h"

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
    if (strncmp(name, prefixes[i], length) != 0) continue;
    const mlir_op *row = plumb_mlir_find_row(tables, name + length);
    if (row) return row;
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

// An integer such as i4 is held as a wider one. So it can be moved and converted, but StableHLO's
// arithmetic on it would be wrong, and so would reading the bits of any type of less than a byte.
static const char *inexact_type(plumb_builder *b, MlirValue x, bool is_moved, bool is_bitcast) {
  mlir_type type = plumb_read_type(b, mlirValueGetType(x));
  int held_bits = type.narrow_float ? 8 : 8 * (int)plumb_type_size(type.element);
  if (type.element == PLUMB_BOOL || type.bits >= held_bits) return NULL;
  return is_bitcast || !(is_moved || type.is_quantized || type.narrow_float) ? type.text : NULL;
}

static const char *row_name(plumb_builder *b, MlirOperation op) {
  const char *name = effective_name(b, op), *type = NULL;
  const mlir_op *row = find_row(b, name);
  if (!row) return name;
  // The rows that every dialect shares take care of narrow integers themselves.
  if (row == plumb_mlir_find_row((const mlir_op *const[]){NULL}, row->name)) return row->name;
  bool is_bitcast = !strcmp(row->name, "bitcast_convert");
  bool moves = row->takes & (MLIR_EACH_HALF | MLIR_TUPLES) ||
               plumb_word_position("constant convert", row->name) >= 0;
  moves &= strcmp(row->name, "unary_einsum") != 0;
  for (size_t i = 0; !type && i < plumb_operand_count(op); i++)
    type = inexact_type(b, plumb_operand(op, i), true, is_bitcast);
  for (intptr_t i = 0; !type && i < mlirOperationGetNumResults(op); i++)
    type = inexact_type(b, mlirOperationGetResult(op, i), moves, is_bitcast);
  return type ? plumb_format(b->arena, "%s on %.80s", name, type) : row->name;
}

static bool is_known(plumb_builder *b, const char *name) {
  return find_row(b, name) || strstr(name, "hlo.custom_call");
}

static const plumb_syntax syntax = {
    .tables = {plumb_hlo_syntax, plumb_companion_syntax, plumb_builtin_syntax},
    .dialects = {mlirGetDialectHandle__arith__, mlirGetDialectHandle__math__,
                 mlirGetDialectHandle__tensor__, mlirGetDialectHandle__shape__,
                 mlirGetDialectHandle__cf__, mlirGetDialectHandle__ml_program__},
    .is_known = is_known};

static const mlir_dialect dialect = {
    .tables = tables, .row_name = row_name, .lower = plumb_hlo_lower_encoded};

plumb_imported plumb_import_stablehlo(plumb_builder *b, const plumb_import_request *request) {
  plumb_parsed_text text = plumb_parse_text(b, request->model, &syntax);
  return plumb_lower_mlir(b, &text, &dialect, request);
}
