#include "codegen/element/roots.h"

#include "codegen/element/apply.h"

MlirValue plumb_combine(plumb_emitter *e, const plumb_step *step, MlirValue x, MlirValue y) {
  return plumb_apply(&e->code, step->fn, step->type, step->type, (MlirValue[]){x, y});
}

MlirValue plumb_identity_of(plumb_emitter *e, const plumb_step *step, int lanes) {
  plumb_number identity = plumb_identity(step->fn, step->type);
  return plumb_code_splat(&e->code, plumb_working_constant(&e->code, step->type, identity), lanes);
}

MlirValue plumb_accumulate(plumb_emitter *e, const plumb_step *step, plumb_point *p,
                           MlirValue acc) {
  const plumb_step *term = &e->body.steps.items[step->operands[0]];
  if (step->fn != PLUMB_ADD || term->kind != PLUMB_OP_MAP || term->fn != PLUMB_MUL ||
      !plumb_is_float(step->type))
    return plumb_combine(e, step, acc, plumb_value_at(e, p, step->operands[0]));
  MlirValue x = plumb_value_at(e, p, term->operands[0]);
  MlirValue y = plumb_value_at(e, p, term->operands[1]);
  return plumb_code_fma(&e->code, x, y, acc);
}

MlirValue plumb_sorts_before(plumb_emitter *e, const plumb_step *sort, MlirValue x, MlirValue y) {
  plumb_code *c = &e->code;
  bool descending = plumb_get_descending(sort->op);
  plumb_type type = e->body.steps.items[sort->operands[0]].type;
  MlirValue keys[] = {descending ? y : x, descending ? x : y};
  MlirValue less = plumb_apply(c, PLUMB_LESS, PLUMB_BOOL, type, keys);
  if (!plumb_is_float(type)) return less;
  MlirValue is_number = plumb_code_equal(c, keys[0], keys[0]);
  MlirValue is_nan = plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, keys[1], keys[1]);
  return plumb_code_binary(c, "arith.ori", less,
                           plumb_code_binary(c, "arith.andi", is_number, is_nan));
}

MlirValue plumb_is_in_halo(plumb_emitter *e, MlirValue flat, int count) {
  plumb_code *c = &e->code;
  plumb_dims low = plumb_get_low(e->body.store_op);
  plumb_dims inside = plumb_get_inside(e->body.store_op);
  MlirValue outside = plumb_code_less(c, flat, flat);
  for (int i = count - 1; i >= 0; i--) {
    MlirValue at = plumb_split_index(e, &flat, e->body.space.dims[i]);
    at = plumb_code_sub(c, at, e->dim(e, low.items[i]));
    MlirValue beyond = plumb_code_compare(c, PLUMB_IS_BELOW_EQUAL, e->dim(e, inside.items[i]), at);
    outside = plumb_code_binary(c, "arith.ori", outside, beyond);
  }
  return outside;
}
