// ties.c: the ways in which other implementations round to integers when they quantise.
#include <math.h>

#include "reference/evaluate.h"

// An f32 accumulator is typically off by about 2^-20 of the magnitude of its neighbours, which for
// 8-bit quantised values is about 32.
static bool is_near_tie(double x) {
  double distance = fabs(x - floor(x) - 0.5);
  return distance > 0 && distance < 0x1p-20 * fmax(fabs(x), 32);
}

static double flipped(const ref_arithmetic *arithmetic, double x, int64_t index, double nearest) {
  if (!is_near_tie(x)) return nearest;
  uint64_t key[] = {arithmetic->seed, (uint64_t)index};
  if (arithmetic->seed && plumb_hash(key, sizeof key) >> 40 & 1) return nearest;
  return 2 * floor(x) + 1 - nearest;
}

static double round_by_rule(ref_ties ties, double x) {
  bool is_tie = x - floor(x) == 0.5;
  switch (ties) {
    case REF_TIES_AWAY:
    case REF_ROUND_TWICE: return round(x);
    case REF_TIES_UP: return is_tie ? ceil(x) : round(x);
    case REF_TIES_TOWARD_ZERO: return is_tie ? trunc(x) : round(x);
    case REF_TRUNCATE: return trunc(x);
    default: return rint(x);
  }
}

// The value that a quantiser rounds, computed from x and the scale as the rule says.
static double scaled_value(ref_ties ties, const ref_format *format, double x, double scale) {
  if (ties == REF_RECIPROCAL) return x * plumb_round_to(format, 1 / scale);
  int exponent;
  double fraction = frexp(scale, &exponent);
  return ldexp(floor(x * fraction + 0.5), exponent);
}

static bool rule_applies(ref_run *r, MlirOperation op, plumb_fn fn) {
  ref_ties ties = r->request->arithmetic.ties;
  if (ties == REF_TIES_TO_EVEN) return false;
  if (fn == PLUMB_ROUND) return true;
  MlirOperation user = plumb_only_user(plumb_result(op));
  if (plumb_kind_of(r->b, user) != PLUMB_OP_MAP || plumb_get_fn(r->b, user) != PLUMB_ROUND)
    return false;
  return (ties == REF_RECIPROCAL && fn == PLUMB_DIV) ||
         (ties == REF_ROUND_TWICE && fn == PLUMB_MUL);
}

bool plumb_apply_tie_rule(ref_run *r, MlirOperation op, const ref_array *y) {
  plumb_fn fn = plumb_get_fn(r->b, op);
  if (!rule_applies(r, op, fn)) return false;
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  ref_function f = plumb_scalar_function(r, fn, y->store->type, y->store->type);
  ref_array first = plumb_operand_array(r, op, 0);
  ref_array last = plumb_operand_array(r, op, plumb_operand_count(op) - 1);
  ref_cursor cursors[] = {plumb_cursor_on(&first), plumb_cursor_on(&last)};
  for (int64_t i = 0, count = plumb_array_count(y); i < count; i++) {
    plumb_number x[3] = {{0}};
    for (int k = 0; k < (fn == PLUMB_ROUND ? 1 : 2); k++)
      plumb_read_next(&cursors[k], 1, &x[k], NULL);
    double unrounded = fn == PLUMB_ROUND ? x[0].real : plumb_call(&f, x).real;
    double specified = rint(plumb_round_to(f.to, unrounded)), rounded;
    if (arithmetic->spares_near_ties && is_near_tie(unrounded)) rounded = specified;
    else if (fn != PLUMB_ROUND)
      rounded = scaled_value(arithmetic->ties, f.to, x[0].real, x[1].real);
    else if (arithmetic->ties == REF_FLIP_NEAR_TIES)
      rounded = flipped(arithmetic, x[0].real, i, specified);
    else rounded = round_by_rule(arithmetic->ties, plumb_round_to(f.to, x[0].real));
    y->store->numbers[i].real = rounded = plumb_round_to(f.to, rounded);
    if (plumb_abs_diff(rint(rounded), specified) != 0 && r->outcome.changed++ == 0)
      r->outcome.first_changed = op;
  }
  return true;
}
