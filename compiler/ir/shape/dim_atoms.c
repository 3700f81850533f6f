// dim_atoms.c: the operations on dimensions that are not polynomial. Each makes an atom only when
// the bounds of its operands cannot decide it.
#include "ir/shape/dim.h"

static int64_t smaller(int64_t x, int64_t y) { return x < y ? x : y; }
static int64_t larger(int64_t x, int64_t y) { return x > y ? x : y; }

static int64_t floor_div(int64_t x, int64_t y) {
  if (y == 0 || y == -1) return (int64_t)((uint64_t)x * (uint64_t)y);
  return x / y - (x % y != 0 && (x < 0) != (y < 0));
}

int64_t plumb_atom_apply(plumb_atom_kind kind, int64_t left, int64_t right) {
  if (kind == PLUMB_ATOM_QUOTIENT) return floor_div(left, right);
  if (kind == PLUMB_ATOM_BROADCAST) return left == 1 ? right : left;
  return kind == PLUMB_ATOM_MIN ? smaller(left, right) : larger(left, right);
}

int64_t plumb_gcd(int64_t x, int64_t y) { return y ? plumb_gcd(y, x % y) : x; }

// Each coefficient of x divided by y, rounding down.
static plumb_dim divide_coefficients(plumb_dim x, int64_t y) {
  plumb_dim quotient = plumb_dim_like(x, 0);
  for (int i = 0; i < x->count; i++) {
    plumb_term term = x->terms[i];
    term.coefficient = floor_div(term.coefficient, y);
    quotient = plumb_dim_add(quotient, plumb_dim_term(x->symbols, term));
  }
  return quotient;
}

// A term of x that is just a quotient by a small constant.
static const plumb_atom *nested_quotient(plumb_dim x) {
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    const plumb_atom *atom = term->degree == 1 && term->coefficient == 1 ? term->factors[0] : NULL;
    if (atom && atom->kind == PLUMB_ATOM_QUOTIENT && plumb_dim_is_static(atom->right) &&
        plumb_dim_value(atom->right) < INT32_MAX)
      return atom;
  }
  return NULL;
}

// The coefficients of x lie in [0, y).
static plumb_dim proper_quotient(plumb_dim x, int64_t y) {
  plumb_range range = plumb_dim_range(x);
  if (range.low != INT64_MIN) range.low = floor_div(range.low, y);
  if (range.high != INT64_MAX) range.high = floor_div(range.high, y);
  if (range.low == range.high) return plumb_dim_like(x, range.low);
  int64_t common = y;
  for (int i = 0; i < x->count && x->terms[i].degree; i++)
    common = plumb_gcd(common, x->terms[i].coefficient);
  if (common > 1)
    return plumb_dim_floor_div(divide_coefficients(x, common), plumb_dim_like(x, y / common));
  const plumb_atom *inner = y < INT32_MAX ? nested_quotient(x) : NULL;
  if (!inner) return plumb_dim_atom(PLUMB_ATOM_QUOTIENT, x, plumb_dim_like(x, y), range);
  // floor((floor(a / c) + rest) / y) is floor((a + c * rest) / (c * y)).
  plumb_dim rest = plumb_dim_mul(plumb_dim_sub(x, inner->dim), inner->right);
  return plumb_dim_floor_div(plumb_dim_add(inner->left, rest), plumb_dim_times(inner->right, y));
}

plumb_dim plumb_dim_floor_div(plumb_dim x, plumb_dim y) {
  int64_t divisor = plumb_dim_value(y);
  if (plumb_dim_is_static(y) && (plumb_dim_is_static(x) || !divisor))
    return plumb_dim_like(x, floor_div(plumb_dim_value(x), divisor));
  if (plumb_dim_is_static(y) && divisor > 0) {
    plumb_dim whole = divide_coefficients(x, divisor);
    plumb_dim rest = plumb_dim_sub(x, plumb_dim_mul(whole, y));
    return plumb_dim_add(whole, proper_quotient(rest, divisor));
  }
  plumb_dim remainder, quotient = plumb_dim_divide(x, y, &remainder);
  if (plumb_dim_is(remainder, 0)) return quotient;
  plumb_range range = {INT64_MIN, INT64_MAX};
  if (plumb_dim_at_least(x, 0) && plumb_dim_at_least(y, 0))
    range = (plumb_range){0, plumb_dim_range(x).high};
  return plumb_dim_atom(PLUMB_ATOM_QUOTIENT, x, y, range);
}

plumb_dim plumb_dim_ceil_div(plumb_dim x, int64_t y) {
  return plumb_dim_floor_div(plumb_dim_plus(x, y - 1), plumb_dim_like(x, y));
}

plumb_dim plumb_dim_extreme_atom(plumb_atom_kind kind, plumb_dim x, plumb_dim y) {
  plumb_range a = plumb_dim_range(x), b = plumb_dim_range(y);
  plumb_range range = {plumb_atom_apply(kind, a.low, b.low),
                       plumb_atom_apply(kind, a.high, b.high)};
  if (plumb_dim_is_static(x) && plumb_dim_is_static(y)) return plumb_dim_like(x, range.low);
  return plumb_dim_atom(kind, x, y, range);
}

static plumb_dim extreme(plumb_atom_kind kind, plumb_dim x, plumb_dim y) {
  if (plumb_dim_at_most(x, y)) return kind == PLUMB_ATOM_MIN ? x : y;
  if (plumb_dim_at_most(y, x)) return kind == PLUMB_ATOM_MIN ? y : x;
  bool swap = plumb_dim_is_static(x) || (!plumb_dim_is_static(y) && x->hash > y->hash);
  return plumb_dim_extreme_atom(kind, swap ? y : x, swap ? x : y);
}

plumb_dim plumb_dim_min(plumb_dim x, plumb_dim y) { return extreme(PLUMB_ATOM_MIN, x, y); }
plumb_dim plumb_dim_max(plumb_dim x, plumb_dim y) { return extreme(PLUMB_ATOM_MAX, x, y); }

static bool has_side(plumb_dim x, plumb_dim y, int *effort) {
  const plumb_atom *atom = plumb_dim_as_atom(x);
  return x == y || (atom && atom->kind == PLUMB_ATOM_BROADCAST && --*effort > 0 &&
                    (has_side(atom->left, y, effort) || has_side(atom->right, y, effort)));
}

// False may mean "not known".
static bool was_broadcast_with(plumb_dim x, plumb_dim y) {
  return has_side(x, y, &(int){PLUMB_MAX_ATOM_DEPTH});
}

// The caller checks that x and y are equal or that one is 1, which makes this symmetric.
plumb_dim plumb_dim_broadcast(plumb_dim x, plumb_dim y) {
  if (plumb_dim_is(x, 1) || was_broadcast_with(y, x)) return y;
  if (plumb_dim_is(y, 1) || was_broadcast_with(x, y) || plumb_dim_is_static(x)) return x;
  if (plumb_dim_is_static(y)) return y;
  plumb_range a = plumb_dim_range(x), b = plumb_dim_range(y);
  if (a.low > 1 || b.low > 1) return a.low > 1 ? x : y;
  plumb_range range = {smaller(a.low, b.low), larger(a.high, b.high)};
  bool swap = x->hash > y->hash;
  return plumb_dim_atom(PLUMB_ATOM_BROADCAST, swap ? y : x, swap ? x : y, range);
}

plumb_dim plumb_dim_less(plumb_dim x, plumb_dim y) {
  plumb_dim zero = plumb_dim_like(x, 0), one = plumb_dim_like(x, 1);
  if (plumb_dim_at_most(y, x)) return zero;
  if (plumb_dim_range(x).high < plumb_dim_range(y).low) return one;
  return plumb_dim_min(plumb_dim_max(plumb_dim_sub(y, x), zero), one);
}

plumb_dim plumb_dim_equal(plumb_dim x, plumb_dim y) {
  plumb_dim below = plumb_dim_less(x, y), above = plumb_dim_less(y, x);
  return plumb_dim_sub(plumb_dim_like(x, 1), plumb_dim_max(below, above));
}

plumb_dim plumb_dim_select(plumb_dim condition, plumb_dim if_one, plumb_dim if_zero) {
  return plumb_dim_add(if_zero, plumb_dim_mul(condition, plumb_dim_sub(if_one, if_zero)));
}
