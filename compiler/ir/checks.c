#include "ir/checks.h"

#include "ir/ops.h"

// Fails the run when `margin` is negative. `claim` states the fact in symbols, and `complaint` has
// a "{}" for each of the two values.
static void emit_check(plumb_builder *b, plumb_dim margin, const char *claim, const char *complaint,
                       plumb_dim x, plumb_dim y) {
  const void *key[] = {b->block.ptr, margin};
  void **seen = plumb_table_at(&b->checks, (const void *)key, sizeof key);
  if (*seen) return;
  *seen = b;
  const char *node = plumb_describe_location(b, b->loc);
  MlirOperation op = plumb_create_statement(b, PLUMB_OP_CHECK, 0, NULL);
  plumb_set_dim(b, op, "margin", margin);
  plumb_set_string(op, "claim", claim);
  plumb_set_string(op, "message",
                   plumb_format(b->arena, "%s%s%s (the model needs %s)", node, *node ? ": " : "",
                                complaint, claim));
  plumb_set_dims(b, op, "values", 2, (plumb_dim[]){x, y});
}

static void check_relation(plumb_builder *b, plumb_dim margin, plumb_dim x, const char *sign,
                           plumb_dim y, const char *what) {
  const char *words = *sign == '<' ? "at most " : *sign == '>' ? "at least " : "";
  if (plumb_dim_at_most(margin, plumb_dim_of(b, -1)))
    plumb_refuse(b, "%s is %s, but must be %s%s", what, plumb_dim_text(x), words,
                 plumb_dim_text(y));
  emit_check(b, margin,
             plumb_format(b->arena, "%s %s %s", plumb_dim_text(x), sign, plumb_dim_text(y)),
             plumb_format(b->arena, "%s is {}, but must be %s{}", what, words), x, y);
}

void plumb_check_range(plumb_builder *b, plumb_dim symbol, plumb_range known) {
  const plumb_atom *atom = plumb_dim_as_atom(symbol);
  plumb_dim low = plumb_dim_of(b, atom->range.low), high = plumb_dim_of(b, atom->range.high);
  if (atom->range.low > known.low)
    check_relation(b, plumb_dim_sub(symbol, low), symbol, ">=", low, atom->name);
  if (atom->range.high < known.high)
    check_relation(b, plumb_dim_sub(high, symbol), symbol, "<=", high, atom->name);
}

plumb_assumption *plumb_assumption_for(plumb_builder *b, const char *name) {
  void **slot = plumb_table_at_string(&b->assumptions, name);
  plumb_assumption none = {{0, PLUMB_LARGEST_DIMENSION}};
  if (!*slot) *slot = plumb_arena_copy(b->arena, &none, sizeof none);
  return *slot;
}

static bool may_assume_of(plumb_builder *b, const plumb_atom *atom) {
  return b->restart && atom && atom->kind == PLUMB_ATOM_SYMBOL &&
         atom->number < (int)b->input_symbol_list.count &&
         plumb_kind_of(b, mlirBlockGetParentOperation(b->block)) == PLUMB_OP_FUNCTION;
}

static bool is_modest(plumb_dim x) {
  return plumb_dim_is_static(x) && plumb_dim_value(x) < INT32_MAX && plumb_dim_value(x) > INT32_MIN;
}

// If `margin` is linear in one input symbol, narrows that symbol to keep it from being negative.
static bool assume_not_negative(plumb_builder *b, plumb_dim margin) {
  plumb_dim varying = plumb_dim_plus(margin, -plumb_dim_value(margin));
  if (varying->count != 1 || varying->terms[0].degree != 1) return false;
  const plumb_atom *symbol = varying->terms[0].factors[0];
  int64_t slope = varying->terms[0].coefficient, constant = plumb_dim_value(margin);
  // floor(a / c) + k is not negative just if a + k * c is not: windows that must fit an image.
  if (symbol->kind == PLUMB_ATOM_QUOTIENT && slope == 1 && is_modest(symbol->right) &&
      plumb_dim_value(symbol->right) > 0 && is_modest(plumb_dim_of(b, constant)))
    return assume_not_negative(
        b, plumb_dim_add(symbol->left, plumb_dim_times(symbol->right, constant)));
  if (!may_assume_of(b, symbol)) return false;
  plumb_range *range = &plumb_assumption_for(b, symbol->name)->range, narrower = *range;
  if (slope > 0) narrower.low = -plumb_atom_apply(PLUMB_ATOM_QUOTIENT, constant, slope);
  else narrower.high = plumb_atom_apply(PLUMB_ATOM_QUOTIENT, constant, -slope);
  if (narrower.low > narrower.high || narrower.low < range->low || narrower.high > range->high)
    return false;
  *range = narrower;
  return true;
}

static void assume_equal(plumb_builder *b, plumb_dim x, plumb_dim y) {
  const plumb_atom *first = plumb_dim_as_atom(x), *second = plumb_dim_as_atom(y);
  if (!may_assume_of(b, first) || !may_assume_of(b, second)) return;
  if (first->number > second->number) {
    assume_equal(b, y, x);
    return;
  }
  plumb_range *range = &plumb_assumption_for(b, first->name)->range;
  if (second->range.low > range->high || second->range.high < range->low) return;
  if (second->range.low > range->low) range->low = second->range.low;
  if (second->range.high < range->high) range->high = second->range.high;
  plumb_assumption_for(b, second->name)->same_as = first->name;
  longjmp(*b->restart, 1);
}

// Broadcasts between symbols start exact. Once one stands in the way of a proof, its two sides are
// taken to be equal.
static void assume_no_broadcast(plumb_builder *b, plumb_dim x, plumb_table *seen) {
  for (int i = 0; i < x->count; i++)
    for (int k = 0; k < x->terms[i].degree; k++) {
      const plumb_atom *atom = x->terms[i].factors[k];
      if (atom->kind != PLUMB_ATOM_BROADCAST || *plumb_table_at_pointer(seen, atom)) continue;
      *plumb_table_at_pointer(seen, atom) = b;
      assume_no_broadcast(b, atom->left, seen);
      assume_no_broadcast(b, atom->right, seen);
      assume_equal(b, atom->left, atom->right);
    }
}

static void require_order(plumb_builder *b, plumb_dim x, const char *sign, plumb_dim bound,
                          const char *what) {
  plumb_dim low = *sign == '<' ? x : bound, high = *sign == '<' ? bound : x;
  if (plumb_dim_at_most(low, high)) return;
  plumb_dim margin = plumb_dim_sub(high, low);
  if (plumb_dim_is_static(margin))
    margin = plumb_dim_of(b, -1);  // The difference may have wrapped.
  if (assume_not_negative(b, margin)) longjmp(*b->restart, 1);
  check_relation(b, margin, x, sign, bound, what);
}

void plumb_require_at_most(plumb_builder *b, plumb_dim x, plumb_dim bound, const char *what) {
  require_order(b, x, "<=", bound, what);
}

void plumb_require_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what) {
  require_order(b, x, ">=", plumb_dim_of(b, bound), what);
}

// The c of min(x, c), if that is what `clamped` is.
static plumb_dim cap_on(plumb_dim x, plumb_dim clamped) {
  const plumb_atom *atom = plumb_dim_as_atom(clamped);
  bool is_cap = atom && atom->kind == PLUMB_ATOM_MIN && atom->left == x;
  return is_cap && plumb_dim_is_static(atom->right) ? atom->right : NULL;
}

void plumb_require_equal(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what) {
  if (plumb_dim_at_most(x, y) && plumb_dim_at_most(y, x)) return;
  assume_equal(b, x, y);
  if (cap_on(x, y)) plumb_require_at_most(b, x, cap_on(x, y), what);
  if (cap_on(y, x)) plumb_require_at_most(b, y, cap_on(y, x), what);
  plumb_dim excess = plumb_dim_sub(x, y), lack = plumb_dim_sub(y, x);
  plumb_dim margin = plumb_dim_min(excess, lack);
  if (!plumb_dim_at_most(margin, plumb_dim_of(b, -1)) &&
      ((!plumb_dim_at_least(excess, 0) && assume_not_negative(b, excess)) ||
       (!plumb_dim_at_least(lack, 0) && assume_not_negative(b, lack))))
    longjmp(*b->restart, 1);
  check_relation(b, margin, x, "==", y, what);
}

plumb_dim plumb_require_quotient(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what) {
  plumb_dim remainder, quotient = plumb_dim_divide(x, y, &remainder);
  if (plumb_dim_is(y, 0)) plumb_refuse(b, "%s is divided by zero", what);
  if (plumb_dim_is(remainder, 0)) return quotient;
  if (plumb_dim_is_static(x) && plumb_dim_is_static(y))
    plumb_refuse(b, "%s is %s, which is no multiple of %s", what, plumb_dim_text(x),
                 plumb_dim_text(y));
  plumb_table seen = {.arena = b->arena};
  assume_no_broadcast(b, x, &seen);
  assume_no_broadcast(b, y, &seen);
  quotient = plumb_dim_floor_div(x, y);
  plumb_dim exact = plumb_dim_equal(plumb_dim_mul(quotient, y), x);
  emit_check(b, plumb_dim_plus(exact, -1),
             plumb_format(b->arena, "(%s) %% (%s) == 0", plumb_dim_text(x), plumb_dim_text(y)),
             plumb_format(b->arena, "%s is {}, but must be a multiple of {}", what), x, y);
  return quotient;
}

plumb_dim plumb_require_stretch(plumb_builder *b, plumb_dim from, plumb_dim to) {
  plumb_dim one = plumb_dim_of(b, 1);
  if (from == to) return one;
  plumb_dim is_one = plumb_dim_equal(from, one);
  if (plumb_dim_is(is_one, 0) || plumb_dim_is(to, 1)) {
    plumb_require_equal(b, from, to, "the size of a broadcast axis");
    return one;
  }
  plumb_dim fits = plumb_dim_max(is_one, plumb_dim_equal(from, to));
  const plumb_atom *joint = plumb_dim_as_atom(to);
  bool certain = joint && joint->kind == PLUMB_ATOM_BROADCAST && joint->left == from;
  if (!certain && !plumb_dim_is(fits, 1))
    emit_check(b, plumb_dim_plus(fits, -1),
               plumb_format(b->arena, "%s to be 1 or %s", plumb_dim_text(from), plumb_dim_text(to)),
               "an axis of size {} does not broadcast against one of size {}", from, to);
  return plumb_dim_sub(one, is_one);
}

plumb_dim plumb_require_broadcast(plumb_builder *b, plumb_dim x, plumb_dim y) {
  // A table that was sliced to a length matches that length only if it was long enough.
  plumb_dim cap = cap_on(x, y) ? cap_on(x, y) : cap_on(y, x);
  if (cap && plumb_dim_value(cap) > 1) plumb_require_equal(b, x, y, "the size of a broadcast axis");
  plumb_dim size = plumb_dim_broadcast(x, y);
  (void)plumb_require_stretch(b, x, size);
  (void)plumb_require_stretch(b, y, size);
  return size;
}
