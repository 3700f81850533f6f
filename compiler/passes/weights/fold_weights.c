// fold_weights.c: computation on weights at compile time.
#include "passes/weights/fold_weights.h"

#include <stdlib.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "support/fatal.h"

enum { LONGEST_DEQUANTIZATION = 8, LONGEST_EVALUATION = 10 };  // In maps and views.
// Four bits that are dequantised, transformed for Winograd and then packed grow 64 times.
enum { FREE_BYTES = 16 << 20, MAX_GROWTH = 128 };

bool plumb_can_afford(plumb_builder *b, double bytes) {
  return (double)b->budget.constant_bytes + bytes <=
         FREE_BYTES + MAX_GROWTH * (double)b->budget.source_bytes;
}

double plumb_bytes_in(plumb_builder *b, MlirValue x) {
  return (double)plumb_dim_value(plumb_count_of(b, x)) *
         (double)plumb_type_size(plumb_type_of(b, x));
}

static MlirValue fold_if_affordable(plumb_builder *b, MlirOperation op, int64_t max_count) {
  double bytes = plumb_bytes_in(b, plumb_result(op));
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    bytes += (double)plumb_bytes_to_read(b, plumb_operand(op, i));
  return plumb_can_afford(b, bytes) ? plumb_fold(b, op, max_count) : (MlirValue){0};
}

static bool is_evaluable(plumb_builder *b, MlirValue x, int depth) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (plumb_is_constant(b, x)) return true;
  if (!depth || (kind != PLUMB_OP_MAP && kind != PLUMB_OP_VIEW) ||
      !plumb_shape_is_static(plumb_shape_of(b, x)) || !plumb_has_static_attributes(op))
    return false;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!is_evaluable(b, plumb_operand(op, i), depth - 1)) return false;
  return true;
}

bool plumb_depends_only_on_weights(plumb_builder *b, MlirValue x) {
  return is_evaluable(b, x, LONGEST_EVALUATION);
}

MlirValue plumb_evaluated(plumb_builder *b, MlirValue x) {
  if (plumb_is_constant(b, x)) return x;
  MlirOperation op = plumb_producer(x);
  MlirValue operands[3];
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    operands[i] = plumb_evaluated(b, plumb_operand(op, i));
    if (!operands[i].ptr) return operands[i];
  }
  op = plumb_clone(b, op, operands);
  if (plumb_kind_of(b, op) == PLUMB_OP_VIEW) return plumb_result(op);
  MlirValue y = fold_if_affordable(b, op, INT64_MAX);
  plumb_erase_if_dead(b, op);
  return y;
}

static int64_t stored_count(plumb_builder *b, MlirValue x) {
  MlirValue leaf = plumb_strip_views(b, x);
  bool stored = plumb_maker_of(b, leaf) == PLUMB_OP_CONSTANT;
  return stored ? plumb_dim_value(plumb_count_of(b, leaf)) : 0;
}

static void fold(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!plumb_is_pure(b, op)) return;
  int64_t max_count = PLUMB_SMALL_CONSTANT;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    max_count += stored_count(b, plumb_operand(op, i));
  // Padding a single column to a panel multiplies its size.
  if (plumb_kind_of(b, op) == PLUMB_OP_PAD) max_count *= PLUMB_PANEL;
  MlirValue folded = fold_if_affordable(b, op, max_count);
  if (folded.ptr) plumb_replace(b, op, folded);
}

void plumb_fold_constants(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold, NULL);
}

static bool leads_to_right_operand(plumb_builder *b, MlirValue x) {
  for (int step = 0; step < LONGEST_DEQUANTIZATION; step++) {
    MlirOpOperand use = mlirValueGetFirstUse(x);
    plumb_op_kind kind = use.ptr ? plumb_kind_of(b, mlirOpOperandGetOwner(use)) : PLUMB_OP_NONE;
    if (kind == PLUMB_OP_CONTRACT) return mlirOpOperandGetOperandNumber(use) == 1;
    if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_VIEW) break;
    x = plumb_result(mlirOpOperandGetOwner(use));
  }
  return false;
}

static bool widens_weights(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST) return false;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  size_t bytes = plumb_type_size(plumb_type_of(b, plumb_operand(op, 0)));
  return bytes < plumb_type_size(type) &&
         ((bytes == 1 && type == PLUMB_I32) || leads_to_right_operand(b, plumb_result(op)));
}

static void fold_unless_widening(plumb_builder *b, MlirOperation op, void *unused) {
  if (!widens_weights(b, op)) fold(b, op, unused);
}

void plumb_fold_without_widening(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold_unless_widening, NULL);
}

static MlirValue materialize(plumb_builder *b, MlirValue x) {
  plumb_elements elements = plumb_read_constant(b, x);
  plumb_type type = plumb_type_of(b, x);
  size_t size = (size_t)plumb_dim_value(plumb_count_of(b, x)) * plumb_type_size(type);
  // A part of another constant cannot be borrowed, since that one may be freed.
  void *data = elements.owned;
  if (data != elements.data) {
    data = memcpy(plumb_need(malloc(size + 1)), elements.data, size);
    free(elements.owned);
  }
  return plumb_owned_constant(b, type, plumb_shape_of(b, x), data);
}

static bool only_feeds_views(plumb_builder *b, MlirValue x) {
  PLUMB_EACH_USE(use, x) {
    if (plumb_kind_of(b, mlirOpOperandGetOwner(use)) != PLUMB_OP_VIEW) return false;
  }
  return true;
}

static void arrange(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_VIEW || only_feeds_views(b, plumb_result(op))) return;
  int64_t stored = stored_count(b, plumb_result(op));
  if (stored < 2) return;
  plumb_view view = plumb_get_view(b, op), once = view;
  for (int i = 0; i < view.shape.rank; i++)
    if (plumb_dim_is(view.strides[i], 0)) once.shape.dims[i] = plumb_dim_of(b, 1);
  MlirValue source = plumb_operand(op, 0);
  int64_t count = plumb_dim_value(plumb_shape_count(&b->symbols, &once.shape));
  bool in_order = plumb_view_is_dense(&once) && plumb_maker_of(b, source) == PLUMB_OP_CONSTANT;
  if (count > stored + PLUMB_SMALL_CONSTANT || (in_order && count > stored / 2)) return;
  MlirValue part = plumb_apply_view(b, source, &once);
  if (plumb_is_constant(b, part) && plumb_can_afford(b, (double)plumb_bytes_to_read(b, part)))
    plumb_replace(b, op, plumb_broadcast(b, materialize(b, part), &view.shape));
  if (part.ptr != source.ptr) plumb_erase_if_dead(b, plumb_producer(part));
}

void plumb_arrange_weights(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, arrange, NULL);
  plumb_erase_unused(b, function);
}
