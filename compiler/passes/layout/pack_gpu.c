// pack_gpu.c: brings matmuls into the one form that a GPU multiplies: both operands have K as their
// last axis. That is a packed matmul whose panels hold one column. Operands keep their types, and
// may be any view.
#include "ir/tensor/layer_precision.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/ranges.h"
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

static void pack_all(plumb_builder *b, MlirOperation function, plumb_type type_for_f32) {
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
