// fixed_point.c: rescales that round twice, and what they give if they round once.
//
// Such a rescale is (x * multiplier + (x < 0 ? if_negative : if_positive)) >> shift. A single
// rounding adds the mean of the two terms.
#include "reference/evaluate.h"

// If `op` is the select of such a rescale, returns its x. Otherwise it returns a null value.
static MlirValue twice_rounded(plumb_builder *b, MlirOperation op) {
  MlirValue none = {0};
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_SELECT) return none;
  MlirValue sign = plumb_operand(op, 0);
  MlirOperation sum = plumb_only_user(plumb_result(op));
  if (!plumb_is_map(b, sign, PLUMB_LESS) || plumb_kind_of(b, sum) != PLUMB_OP_MAP ||
      plumb_type_of(b, plumb_result(op)) != PLUMB_I64)
    return none;
  MlirOperation shift = plumb_only_user(plumb_result(sum));
  if (plumb_kind_of(b, shift) != PLUMB_OP_MAP || plumb_get_fn(b, shift) != PLUMB_SHIFT_RIGHT)
    return none;
  return plumb_operand(plumb_producer(sign), 0);
}

plumb_rescales plumb_class_of_rescale(plumb_builder *b, MlirOperation op) {
  MlirValue x = twice_rounded(b, op);
  return x.ptr ? plumb_class_of_rescaled(b, x) : PLUMB_NO_RESCALES;
}

bool plumb_round_once(ref_run *r, MlirOperation op, const ref_array *y) {
  plumb_rescales wanted = r->request->arithmetic.round_once;
  if (!wanted || !(plumb_class_of_rescale(r->b, op) & wanted)) return false;
  ref_array if_negative = plumb_operand_array(r, op, 1),
            if_positive = plumb_operand_array(r, op, 2);
  ref_cursor cursors[] = {plumb_cursor_on(&if_negative), plumb_cursor_on(&if_positive)};
  plumb_number terms[2][REF_CHUNK], *out = y->store->numbers;
  for (int64_t left = plumb_array_count(y); left > 0; left -= REF_CHUNK) {
    int64_t count = plumb_min_i64(left, REF_CHUNK);
    for (int k = 0; k < 2; k++) plumb_read_next(&cursors[k], count, terms[k], NULL);
    for (int64_t i = 0; i < count; i++)
      (out++)->integer = terms[0][i].integer / 2 + terms[1][i].integer / 2;
  }
  if (r->outcome.changed++ == 0) r->outcome.first_changed = op;
  return true;
}
