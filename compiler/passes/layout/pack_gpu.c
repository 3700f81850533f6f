// pack_gpu.c: brings matmuls into the one form that a GPU multiplies: both operands have K as their
// last axis. That is a packed matmul whose panels hold one column. Operands keep their types, and
// may be any view. An attention is narrowed here too, since it is two matmuls.
#include "ir/tensor/attention.h"
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"

MlirOperation plumb_gpu_matmul(plumb_builder *b, MlirOperation op, MlirValue lhs, MlirValue rhs) {
  rhs = plumb_pack(b, rhs, (int)plumb_get_batch(op), (plumb_panels){.columns = 1});
  return plumb_clone_as(b, op, (MlirValue[]){lhs, rhs},
                        plumb_accumulator_for(plumb_type_of(b, lhs)),
                        plumb_shape_of(b, plumb_result(op)));
}

static void pack(plumb_builder *b, MlirOperation op, void *type_for_f32) {
  if (!plumb_needs_packing(b, op)) return;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  MlirValue x[] = {plumb_operand(op, 0), plumb_operand(op, 1)};
  bool is_small =
      type == PLUMB_I32 && plumb_fits_in(b, x[0], PLUMB_I16) && plumb_fits_in(b, x[1], PLUMB_I16);
  plumb_type narrow = plumb_float_type_of(plumb_layer_precision_of(op));
  if (narrow == PLUMB_F32) narrow = *(const plumb_type *)type_for_f32;
  for (int i = 0; i < 2; i++) {
    if (is_small) x[i] = plumb_narrowed(b, x[i], PLUMB_I16);
    if (type == PLUMB_F32) x[i] = plumb_cast_beneath(b, x[i], narrow);
  }
  plumb_replace(b, op, plumb_cast(b, plumb_result(plumb_gpu_matmul(b, op, x[0], x[1])), type));
}

static bool only_feeds(plumb_builder *b, MlirValue x, MlirOperation op) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (user.ptr != op.ptr &&
        (plumb_kind_of(b, user) != PLUMB_OP_VIEW || !only_feeds(b, plumb_result(user), op)))
      return false;
  }
  return true;
}

// The kernel can round Q, K and V as it loads them, which suits a KV cache. But it loads faster
// what is narrow already, so an operand is cast here if its producer can do that at no cost.
static void narrow_attention(plumb_builder *b, MlirOperation op, void *type_for_f32) {
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  plumb_type narrow = plumb_float_type_of(plumb_layer_precision_of(op));
  if (narrow == PLUMB_F32) narrow = *(const plumb_type *)type_for_f32;
  if (narrow == PLUMB_F32) return;
  plumb_set_layer_precision(op, plumb_precision_of_float(narrow));
  for (size_t i = PLUMB_QUERY; i <= PLUMB_VALUE; i++) {
    MlirValue x = plumb_operand(op, i), source = plumb_strip_views(b, x);
    plumb_op_kind kind = plumb_maker_of(b, source);
    if (plumb_type_of(b, x) != PLUMB_F32 || (kind != PLUMB_OP_MAP && kind != PLUMB_OP_CONTRACT) ||
        !only_feeds(b, source, op))
      continue;
    // Q, K and V may be parts of one matmul's result, and are then all cast at once.
    MlirValue rounded = plumb_cast(b, source, narrow);
    for (size_t j = i; j <= PLUMB_VALUE; j++) {
      MlirValue part = plumb_operand(op, j);
      if (plumb_strip_views(b, part).ptr == source.ptr)
        mlirOperationSetOperand(op, (intptr_t)j, plumb_under_same_views(b, part, rounded));
    }
  }
}

static void pack_all(plumb_builder *b, MlirOperation function, plumb_type type_for_f32) {
  plumb_walk(b, function, narrow_attention, &type_for_f32);
  plumb_pack_in_blocks(b, function, 1, type_for_f32);
  plumb_walk(b, function, pack, &type_for_f32);
  plumb_erase_unused(b, function);
}

void plumb_pack_gpu_matmuls(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, PLUMB_F32);
}

void plumb_pack_gpu_matmuls_f16(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, PLUMB_F16);
}

void plumb_pack_gpu_matmuls_bf16(plumb_builder *b, MlirOperation function) {
  pack_all(b, function, PLUMB_BF16);
}
