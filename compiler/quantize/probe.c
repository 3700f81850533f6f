#include "quantize/probe.h"

#include <math.h>

#include "ir/module.h"
#include "ir/tensor/control.h"
#include "ir/tensor/entry.h"
#include "ir/tensor/views.h"
#include "passes/raise/attention.h"

// Inputs may be larger than the samples, so f16 counts as overflowing 64 times sooner than it does.
static const double largest_safe_f16 = 1024;

static MlirValue rounded(plumb_builder *b, MlirValue x, plumb_type type) {
  MlirValue y = plumb_cast(b, plumb_cast(b, x, type), PLUMB_F32);
  if (type != PLUMB_F16) return y;
  MlirValue limit = plumb_like(b, x, largest_safe_f16);
  MlirValue overflows = plumb_binary(b, PLUMB_LESS, limit, plumb_unary(b, PLUMB_ABS, x));
  return plumb_select(b, overflows, plumb_like(b, x, INFINITY), y);
}

static MlirValue in_precision(plumb_builder *b, MlirOperation op, plumb_layer_precision precision,
                              bool emulates) {
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    operands[i] = plumb_operand(op, i);
    if (emulates && precision)
      operands[i] = rounded(b, operands[i], plumb_float_type_of(precision));
  }
  MlirOperation copy = plumb_clone(b, op, operands);
  plumb_set_layer_precision(copy, emulates ? PLUMB_LAYER_F32 : precision);
  return plumb_result(copy);
}

static MlirValue selected(plumb_builder *b, MlirOperation op, plumb_dim selection,
                          plumb_precision_set offered, bool emulates) {
  if (!offered) return in_precision(b, op, PLUMB_LAYER_F32, emulates);
  plumb_layer_precision precision = (plumb_layer_precision)__builtin_ctz(offered);
  plumb_region branch = plumb_if_begin(b, plumb_dim_equal(selection, plumb_dim_of(b, precision)));
  MlirValue y = in_precision(b, op, precision, emulates);
  plumb_if_else(b, &branch, 1, &y);
  y = selected(b, op, selection, offered & (offered - 1), emulates);
  plumb_if_end(b, &branch, &y);
  return branch.values[0];
}

static MlirValue add_selection(plumb_builder *b, MlirOperation function, size_t count) {
  MlirOperation after_inputs = mlirBlockGetFirstOperation(plumb_body(function, 0));
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_INPUT) after_inputs = mlirOperationGetNextInBlock(op);
  }
  plumb_insert_before(b, after_inputs);
  plumb_shape shape = {1, {plumb_dim_of(b, (int64_t)count)}};
  MlirOperation input = plumb_create_value(b, PLUMB_OP_INPUT, 0, NULL, PLUMB_I64, &shape);
  plumb_set_label(input, "(precisions)");
  return plumb_result(input);
}

// The function's own symbols are numbered in their order, so this one stands outside that.
static plumb_dim read_selection(plumb_builder *b, MlirValue all, size_t layer) {
  MlirValue x = plumb_narrow(b, all, 0, plumb_dim_of(b, (int64_t)layer), plumb_dim_of(b, 1));
  x = plumb_reshape(b, x, &(plumb_shape){0});
  plumb_range range = {0, PLUMB_LAYER_PRECISION_COUNT};
  plumb_dim symbol = plumb_dim_outer_symbol(&b->symbols, NULL, "precision", range);
  plumb_set_symbol(b, plumb_create_statement(b, PLUMB_OP_BIND, 1, &x), symbol);
  return symbol;
}

MlirModule plumb_make_probe(plumb_builder *b, MlirModule module, const plumb_precision_set *offered,
                            bool emulates) {
  MlirModule probe = plumb_copy_module(b, module);
  plumb_layers layers = plumb_find_layers(b, probe);
  plumb_table selections = {.arena = b->arena};
  PLUMB_EACH_OP(function, mlirModuleGetBody(probe)) {
    *PLUMB_RECORD_FOR(&selections, MlirValue, function.ptr) =
        add_selection(b, function, layers.count);
  }
  for (size_t i = 0; i < layers.count; i++) {
    for (size_t version = 0; offered[i] && version < layers.items[i].ops.count; version++) {
      MlirOperation op = layers.items[i].ops.items[version], function = plumb_function_of(b, op);
      // A branch would hide the pattern of an attention, so that is raised first.
      if (!emulates) op = plumb_as_attention(b, op);
      plumb_insert_before(b, op);
      MlirValue all = *PLUMB_RECORD_FOR(&selections, MlirValue, function.ptr);
      plumb_dim selection = read_selection(b, all, i);
      plumb_replace(b, op, selected(b, op, selection, offered[i], emulates));
    }
  }
  return probe;
}
