// dim_proofs.c: bounds on dimensions. Intervals settle most questions; the rest are split into
// cases over the atoms, within a fixed effort.
#include "ir/shape/dim.h"

enum { EFFORT = 100 };

static int64_t saturating_mul(int64_t x, int64_t y) {
  int64_t product;
  bool endless = x && y && (x == INT64_MAX || y == INT64_MAX || x == INT64_MIN || y == INT64_MIN);
  if (!endless && !__builtin_mul_overflow(x, y, &product)) return product;
  return (x < 0) == (y < 0) ? INT64_MAX : INT64_MIN;
}

// `none` is the value that stands for no bound on this side.
static int64_t add_bounds(int64_t x, int64_t y, int64_t none) {
  int64_t sum;
  if (x == none || y == none) return none;
  return __builtin_add_overflow(x, y, &sum) ? (x < 0 ? INT64_MIN : INT64_MAX) : sum;
}

static plumb_range multiply_ranges(plumb_range x, plumb_range y) {
  plumb_range range = {INT64_MAX, INT64_MIN};
  for (int corner = 0; corner < 4; corner++) {
    int64_t product = saturating_mul(corner & 1 ? x.low : x.high, corner & 2 ? y.low : y.high);
    if (product < range.low) range.low = product;
    if (product > range.high) range.high = product;
  }
  return range;
}

plumb_range plumb_dim_range(plumb_dim x) {
  plumb_range sum = {0, 0};
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    plumb_range product = {term->coefficient, term->coefficient};
    for (int k = 0; k < term->degree; k++)
      product = multiply_ranges(product, term->factors[k]->range);
    sum.low = add_bounds(sum.low, product.low, INT64_MIN);
    sum.high = add_bounds(sum.high, product.high, INT64_MAX);
  }
  return sum;
}

static bool is_not_negative(plumb_dim x, int *effort);

// x is slope * atom + rest. Replaces the atom by whatever is known to bound it on the right side.
static bool holds_by_slope(plumb_dim x, const plumb_atom *atom, int *effort) {
  plumb_dim rest, slope = plumb_dim_divide(x, atom->dim, &rest);
  bool rises = is_not_negative(slope, effort);
  if (!rises && !is_not_negative(plumb_dim_times(slope, -1), effort)) return false;
  if (atom->kind == PLUMB_ATOM_QUOTIENT && plumb_dim_is_static(atom->right) &&
      plumb_dim_value(atom->right) > 0) {
    // c * floor(a / c) lies in [a - c + 1, a], and an integer above -1 is not negative.
    int64_t c = plumb_dim_value(atom->right);
    plumb_dim scaled = plumb_dim_mul(slope, plumb_dim_plus(atom->left, rises ? 1 - c : 0));
    plumb_dim bound = plumb_dim_add(scaled, plumb_dim_times(rest, c));
    if (c < INT32_MAX && is_not_negative(plumb_dim_plus(bound, c - 1), effort)) return true;
  }
  int64_t end = rises ? atom->range.low : atom->range.high;
  plumb_dim bounds[3] = {end > INT32_MIN && end < INT32_MAX ? plumb_dim_like(x, end) : NULL};
  if (atom->kind == (rises ? PLUMB_ATOM_MAX : PLUMB_ATOM_MIN)) {
    bounds[1] = atom->left;
    bounds[2] = atom->right;
  }
  if (atom->kind == PLUMB_ATOM_SYMBOL && atom->left && !rises)
    bounds[0] = plumb_dim_plus(atom->left, -1);
  for (int i = 2; i >= 0; i--)
    if (bounds[i] && is_not_negative(plumb_dim_add(plumb_dim_mul(slope, bounds[i]), rest), effort))
      return true;
  return false;
}

// The atom to eliminate first: the most deeply nested, and among symbols the newest.
static const plumb_atom *outermost_atom(plumb_dim x) {
  const plumb_atom *best = x->terms[0].factors[0];
  for (int i = 0; i < x->count; i++)
    for (int k = 0; k < x->terms[i].degree; k++) {
      const plumb_atom *atom = x->terms[i].factors[k];
      if (atom->depth > best->depth || (atom->depth == best->depth && atom->number > best->number))
        best = atom;
    }
  return best;
}

// Huge coefficients could wrap as the proof goes on.
static bool has_small_coefficients(plumb_dim x) {
  for (int i = 0; i < x->count; i++)
    if (x->terms[i].coefficient > INT32_MAX || x->terms[i].coefficient < INT32_MIN) return false;
  return x->count < 32;
}

static bool is_not_negative(plumb_dim x, int *effort) {
  plumb_range range = plumb_dim_range(x);
  if (range.low >= 0) return true;
  if (range.high < 0 || !has_small_coefficients(x) || plumb_dim_sample(x) < 0 || --*effort < 0)
    return false;
  const plumb_atom *atom = outermost_atom(x);
  if (holds_by_slope(x, atom, effort)) return true;
  if (atom->kind == PLUMB_ATOM_SYMBOL || atom->kind == PLUMB_ATOM_QUOTIENT) return false;
  return is_not_negative(plumb_dim_replace(x, atom, atom->left), effort) &&
         is_not_negative(plumb_dim_replace(x, atom, atom->right), effort);
}

bool plumb_dim_at_most(plumb_dim x, plumb_dim bound) {
  if (x == bound) return true;
  plumb_range a = plumb_dim_range(x), b = plumb_dim_range(bound);
  if (a.high <= b.low) return true;
  if (a.low > b.high) return false;
  int64_t constant;
  if (__builtin_sub_overflow(plumb_dim_value(bound), plumb_dim_value(x), &constant)) return false;
  int effort = EFFORT;
  return is_not_negative(plumb_dim_sub(bound, x), &effort);
}

bool plumb_dim_at_least(plumb_dim x, int64_t bound) {
  return plumb_dim_at_most(plumb_dim_like(x, bound), x);
}
