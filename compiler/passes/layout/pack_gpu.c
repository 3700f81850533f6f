// pack_gpu.c: brings contractions into the one form that a GPU multiplies: rows on the left and
// columns on the right, each with its depth last. That is a packed contraction whose panels hold
// one column. Operands keep their types, and may be any view.
#include "ir/tensor/views.h"
#include "passes/layout/pack.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"

MlirOperation plumb_multiply_lines(plumb_builder *b, MlirOperation op, MlirValue lhs,
                                   MlirValue rhs) {
  rhs = plumb_move_axis(b, rhs, -1, (int)plumb_get_batch(op));
  rhs = plumb_unsqueeze(b, rhs, plumb_axis(plumb_rank_of(b, rhs)));
  MlirOperation product =
      plumb_clone_as(b, op, (MlirValue[]){lhs, rhs}, plumb_accumulator_for(plumb_type_of(b, lhs)),
                     plumb_shape_of(b, plumb_result(op)));
  plumb_set_panel(b, product, 1);
  return product;
}

static void line_up(plumb_builder *b, MlirOperation op, void *type_for_f32) {
  if (!plumb_is_unpacked_product(b, op)) return;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  MlirValue x[] = {plumb_operand(op, 0), plumb_operand(op, 1)};
  bool is_small = type == PLUMB_I32 && plumb_narrow_bound(b, x[0]) && plumb_narrow_bound(b, x[1]);
  for (int i = 0; i < 2; i++) {
    if (is_small) x[i] = plumb_narrowed(b, x[i], PLUMB_I16);
    if (type == PLUMB_F32) x[i] = plumb_cast_beneath(b, x[i], *(const plumb_type *)type_for_f32);
  }
  plumb_replace(b, op, plumb_cast(b, plumb_result(plumb_multiply_lines(b, op, x[0], x[1])), type));
}

static void line_up_all(plumb_builder *b, MlirOperation function, plumb_type type_for_f32) {
  plumb_walk(b, function, line_up, &type_for_f32);
  plumb_erase_unused(b, function);
}

void plumb_line_up_contractions(plumb_builder *b, MlirOperation function) {
  line_up_all(b, function, PLUMB_F32);
}

void plumb_line_up_in_f16(plumb_builder *b, MlirOperation function) {
  line_up_all(b, function, PLUMB_F16);
}

void plumb_line_up_in_bf16(plumb_builder *b, MlirOperation function) {
  line_up_all(b, function, PLUMB_BF16);
}
