#include "ir/tensor/rescale.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"

MlirValue plumb_rescale(plumb_builder *b, plumb_rescaling r) {
  if (plumb_type_of(b, r.source) != PLUMB_I32 || plumb_is_constant(b, r.source) ||
      plumb_dim_is(plumb_count_of(b, r.source), 0))
    return plumb_rescale_as_maps(b, r);
  MlirOperation op = plumb_create_elementwise(
      b, PLUMB_OP_RESCALE, 3, (MlirValue[]){r.source, r.multiplier, r.shift}, PLUMB_I32);
  if (r.double_round) plumb_set_double_round(b, op, 1);
  return plumb_result(op);
}

plumb_rescaling plumb_rescaling_of(MlirOperation rescale) {
  return (plumb_rescaling){.source = plumb_operand(rescale, 0),
                           .multiplier = plumb_operand(rescale, 1),
                           .shift = plumb_operand(rescale, 2),
                           .double_round = plumb_get_double_round(rescale) != 0};
}

// The first of two roundings adds 2^30, and the second takes 2^31 from what is negative. So the two
// are one addition, whose term depends on the sign.
plumb_rounding_term plumb_rounding_term_of(plumb_builder *b, plumb_rescaling r) {
  MlirValue last_bit = plumb_binary_with(b, PLUMB_ADD, r.shift, -1);
  MlirValue half = plumb_binary(b, PLUMB_SHIFT_LEFT, plumb_like(b, r.shift, 1), last_bit);
  plumb_rounding_term term = {.if_negative = half, .otherwise = half};
  if (!r.double_round) return term;
  MlirValue applies = plumb_binary(b, PLUMB_LESS, plumb_like(b, r.shift, 31), r.shift);
  MlirValue nudge = plumb_binary_with(b, PLUMB_MUL, plumb_cast(b, applies, PLUMB_I64), 1 << 30);
  plumb_number uniform;
  if (plumb_known_splat(b, nudge, &uniform) && !uniform.integer) return term;
  term.if_negative = plumb_sub(b, half, nudge);
  term.otherwise = plumb_add(b, half, nudge);
  return term;
}

// reference/fixed_point.c looks for this select, to emulate a single rounding.
MlirValue plumb_select_term(plumb_builder *b, MlirValue source, plumb_rounding_term term) {
  if (term.if_negative.ptr == term.otherwise.ptr) return term.otherwise;
  return plumb_select(b, plumb_binary_with(b, PLUMB_LESS, source, 0), term.if_negative,
                      term.otherwise);
}

MlirValue plumb_rescale_as_maps(plumb_builder *b, plumb_rescaling r) {
  MlirValue term = plumb_select_term(b, r.source, plumb_rounding_term_of(b, r));
  MlirValue product = plumb_mul(b, plumb_cast(b, r.source, PLUMB_I64), r.multiplier);
  MlirValue scaled = plumb_binary(b, PLUMB_SHIFT_RIGHT, plumb_add(b, product, term), r.shift);
  return plumb_cast(b, scaled, PLUMB_I32);
}
