// fold_sizes.c: the scalar functions on symbolic sizes. A size stands for an integer in any element
// type, so a result folds only if its type is sure to hold it exactly.
#include "ir/shape/checks.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/constants.h"

static plumb_dim negate(plumb_dim x) { return plumb_dim_times(x, -1); }
static plumb_dim opposite(plumb_dim truth) { return plumb_dim_plus(negate(truth), 1); }

static plumb_dim divide(plumb_type type, plumb_dim x, plumb_dim y) {
  if (!plumb_dim_at_least(y, 1)) return NULL;
  plumb_dim remainder, quotient = plumb_dim_divide(x, y, &remainder);
  if (plumb_dim_is(remainder, 0)) return quotient;
  if (plumb_is_float(type)) return NULL;
  // Toward zero: one of the two parts is always zero.
  plumb_dim zero = plumb_dim_like(x, 0), above = plumb_dim_max(x, zero);
  plumb_dim below = plumb_dim_max(negate(x), zero);
  return plumb_dim_sub(plumb_dim_floor_div(above, y), plumb_dim_floor_div(below, y));
}

static plumb_dim apply(plumb_fn fn, plumb_type result, plumb_type type, const plumb_dim *x) {
  bool truth = type == PLUMB_BOOL;
  plumb_dim quotient;
  switch (fn) {
    case PLUMB_NEG: return negate(x[0]);
    case PLUMB_ABS: return plumb_dim_max(x[0], negate(x[0]));
    case PLUMB_NOT: return truth ? opposite(x[0]) : NULL;
    case PLUMB_FLOOR:
    case PLUMB_CEIL:
    case PLUMB_ROUND: return x[0];
    case PLUMB_ADD: return plumb_dim_add(x[0], x[1]);
    case PLUMB_SUB: return plumb_dim_sub(x[0], x[1]);
    case PLUMB_MUL: return plumb_dim_mul(x[0], x[1]);
    case PLUMB_DIV: return divide(type, x[0], x[1]);
    case PLUMB_REM:
      quotient = divide(PLUMB_I64, x[0], x[1]);
      return quotient ? plumb_dim_sub(x[0], plumb_dim_mul(quotient, x[1])) : NULL;
    case PLUMB_MIN: return plumb_dim_min(x[0], x[1]);
    case PLUMB_MAX: return plumb_dim_max(x[0], x[1]);
    case PLUMB_AND: return truth ? plumb_dim_min(x[0], x[1]) : NULL;
    case PLUMB_OR: return truth ? plumb_dim_max(x[0], x[1]) : NULL;
    case PLUMB_XOR: return truth ? opposite(plumb_dim_equal(x[0], x[1])) : NULL;
    case PLUMB_EQUAL: return plumb_dim_equal(x[0], x[1]);
    case PLUMB_NOT_EQUAL: return opposite(plumb_dim_equal(x[0], x[1]));
    case PLUMB_LESS: return plumb_dim_less(x[0], x[1]);
    case PLUMB_LESS_EQUAL: return opposite(plumb_dim_less(x[1], x[0]));
    case PLUMB_SELECT: return plumb_dim_select(x[0], x[1], x[2]);
    case PLUMB_CAST:
      return result == PLUMB_BOOL ? opposite(plumb_dim_equal(x[0], plumb_dim_like(x[0], 0))) : x[0];
    default: return NULL;
  }
}

// A size times a huge number is a hash or a seed, and is meant to wrap. It must not fold, since
// proofs assume that nothing does.
static bool is_meant_to_wrap(plumb_dim x) {
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++)
    if (term->degree &&
        (term->coefficient > UINT32_MAX || term->coefficient < -(int64_t)UINT32_MAX))
      return true;
  return false;
}

plumb_dim plumb_fold_sizes(plumb_builder *b, plumb_fn fn, plumb_type result, plumb_type type,
                           const plumb_dim *operands) {
  if (fn == PLUMB_DIV || fn == PLUMB_REM) plumb_relate_factors(b, operands[0], operands[1]);
  plumb_dim y = apply(fn, result, type, operands);
  if (y && fn == PLUMB_MUL && is_meant_to_wrap(y)) return NULL;
  if (!y || result == PLUMB_I64 || result == PLUMB_BOOL) return y;
  // Exporters compute sizes in f32, f64 and i32, and ignore rounding and overflow. So a float is
  // taken as exact, and an i32 gets a run-time check.
  if (result == PLUMB_F32 || result == PLUMB_F64) return y;
  plumb_range range = plumb_dim_range(y);
  if (result != PLUMB_I32 || range.low > INT32_MAX || range.high < INT32_MIN) return NULL;
  // What is computed from a loop's counter may be a hash, and meant to wrap.
  bool counts = y->latest && y->latest->left;
  if (counts &&
      !(plumb_dim_at_most(y, plumb_dim_of(b, INT32_MAX)) && plumb_dim_at_least(y, INT32_MIN)))
    return NULL;
  plumb_require_at_most(b, y, plumb_dim_of(b, INT32_MAX), "a size that is held in 32 bits");
  plumb_require_at_least(b, y, INT32_MIN, "a size that is held in 32 bits");
  return y;
}
