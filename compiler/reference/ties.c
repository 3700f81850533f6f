// ties.c: the ways in which other implementations round to integers when they quantise.
#include <math.h>

#include "reference/evaluate.h"

// An f32 accumulator is typically off by about 2^-20 of the magnitude of its neighbours, which for
// 8-bit quantised values is about 32.
enum { TYPICAL_MAGNITUDE = 32 };

static bool is_near_tie(double x) {
  double distance = fabs(x - floor(x) - 0.5);
  return distance > 0 && distance < 0x1p-20 * fmax(fabs(x), TYPICAL_MAGNITUDE);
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

typedef struct rounding {
  const ref_arithmetic *arithmetic;
  ref_function f;
  ref_array x, scale;  // A `round` has no scale, and then this is x again.
  plumb_number *y;
  int64_t changed[REF_MAX_PIECES];
} rounding;

// What the rule makes of element `index`, whose value is `specified` once it is rounded.
static double rounded_by_rule(const rounding *p, int64_t index, double x, double scale,
                              double unrounded, double specified) {
  const ref_arithmetic *arithmetic = p->arithmetic;
  if (arithmetic->spares_near_ties && is_near_tie(unrounded)) return specified;
  if (p->f.fn != PLUMB_ROUND) return scaled_value(arithmetic->ties, p->f.to, x, scale);
  if (arithmetic->ties == REF_FLIP_NEAR_TIES) return flipped(arithmetic, x, index, specified);
  return round_by_rule(arithmetic->ties, plumb_round_to(p->f.to, x));
}

static void round_piece(void *shared, ref_range piece) {
  rounding *p = shared;
  ref_function nearest = {.fn = PLUMB_ROUND, .from = p->f.to, .to = p->f.to, .before = p->f.to};
  ref_cursor cursors[] = {plumb_cursor_at(&p->x, piece.first),
                          plumb_cursor_at(&p->scale, piece.first)};
  plumb_number x[2][REF_CHUNK], scaled[REF_CHUNK], specified[REF_CHUNK];
  bool is_round = p->f.fn == PLUMB_ROUND;
  const plumb_number *unrounded = is_round ? x[0] : scaled;
  // Every rule but truncation rounds a value that is not close to a tie as the specification does.
  double reach =
      is_round && p->arithmetic->ties != REF_TRUNCATE ? 2 * p->f.to->roundoff + 0x1p-20 : INFINITY;
  int64_t changed = 0;
  for (int64_t first = piece.first; first < piece.end; first += REF_CHUNK) {
    int64_t count = plumb_min_i64(piece.end - first, REF_CHUNK);
    for (int k = 0; k < 2; k++) plumb_read_next(&cursors[k], count, x[k], NULL);
    if (!is_round) plumb_call_all(&p->f, &(ref_operands){count, {x[0], x[1]}}, scaled);
    plumb_call_all(&nearest, &(ref_operands){count, {unrounded}}, specified);
    for (int64_t i = 0; i < count; i++) {
      double value = unrounded[i].real, whole = specified[i].real;
      p->y[first + i].real = whole;
      if (0.5 - fabs(value - whole) > reach * (fabs(value) + TYPICAL_MAGNITUDE)) continue;
      double rounded = p->y[first + i].real = plumb_round_to(
          p->f.to, rounded_by_rule(p, first + i, x[0][i].real, x[1][i].real, value, whole));
      changed += fabs(rounded - whole) >= 0.5 && rint(rounded) != whole;
    }
  }
  p->changed[piece.index] = changed;
}

bool plumb_apply_tie_rule(ref_run *r, MlirOperation op, const ref_array *y) {
  plumb_fn fn = plumb_get_fn(r->b, op);
  if (!rule_applies(r, op, fn)) return false;
  rounding p = {.arithmetic = &r->request->arithmetic,
                .f = plumb_scalar_function(r, fn, y->store->type, y->store->type),
                .x = plumb_operand_array(r, op, 0),
                .scale = plumb_operand_array(r, op, plumb_operand_count(op) - 1),
                .y = y->store->numbers};
  int pieces = plumb_parallel_for(plumb_array_count(y), 2, round_piece, &p);
  for (int i = 0; i < pieces; i++) {
    if (p.changed[i] && !r->outcome.changed) r->outcome.first_changed = op;
    r->outcome.changed += p.changed[i];
  }
  return true;
}
