#include "ir/shape/checks.h"

#include <string.h>

#include "ir/ops.h"
#include "ir/shape/guards.h"
#include "ir/shape/inputs.h"
#include "ir/shape/namesakes.h"

static void **check_in(plumb_builder *b, MlirBlock block, plumb_dim margin) {
  const void *key[] = {block.ptr, margin};
  return plumb_table_at(&b->cache.checks, (const void *)key, sizeof key);
}

void plumb_note_check(plumb_builder *b, MlirOperation check) {
  *check_in(b, mlirOperationGetBlock(check), plumb_get_margin(check)) = b;
}

bool plumb_is_sure(plumb_builder *b, plumb_dim x, int64_t bound) {
  if (plumb_dim_at_least(x, bound)) return true;
  for (MlirBlock block = b->block; block.ptr; block = plumb_parent_block(block))
    if (*check_in(b, block, plumb_dim_plus(x, -bound))) return true;
  return false;
}

static plumb_dim equality_margin(plumb_dim x, plumb_dim y) {
  return plumb_dim_min(plumb_dim_sub(x, y), plumb_dim_sub(y, x));
}

bool plumb_is_sure_equal(plumb_builder *b, plumb_dim x, plumb_dim y) {
  return plumb_is_sure(b, equality_margin(x, y), 0);
}

void plumb_note_equal(plumb_builder *b, plumb_dim x, plumb_dim y) {
  *check_in(b, b->block, equality_margin(x, y)) = b;
}

static const char *without_holes(plumb_builder *b, const char *text) {
  plumb_text escaped = {.arena = b->arena};
  for (const char *hole; (hole = strstr(text, "{}")); text = hole + 2)
    plumb_print(&escaped, "%.*s{{}", (int)(hole - text), text);
  plumb_print(&escaped, "%s", text);
  return plumb_string(&escaped);
}

const char *plumb_message_prefix(plumb_builder *b) {
  const char *node = plumb_describe_location(b, b->loc);
  return *node ? plumb_format(b->arena, "%s: ", without_holes(b, node)) : "";
}

// Fails the run when `margin` is negative. `claim` states the fact in symbols, and `complaint` has
// a "{}" for each of the two values.
static void emit_check(plumb_builder *b, plumb_dim margin, const char *claim, const char *complaint,
                       plumb_dim x, plumb_dim y) {
  // A kernel repeats operations whose sizes its program has already checked.
  if (plumb_kind_of(b, mlirBlockGetParentOperation(b->block)) == PLUMB_DISPATCH_KERNEL) return;
  void **seen = check_in(b, b->block, margin);
  if (*seen) return;
  *seen = b;
  MlirOperation op = plumb_create_statement(b, PLUMB_OP_CHECK, 0, NULL);
  plumb_set_margin(b, op, margin);
  plumb_set_claim(op, claim);
  plumb_set_message(op, plumb_format(b->arena, "%s%s (the model needs %s)", plumb_message_prefix(b),
                                     complaint, without_holes(b, claim)));
  plumb_set_values(b, op, 2, (plumb_dim[]){x, y});
}

static void check_relation(plumb_builder *b, plumb_dim margin, plumb_dim x, const char *sign,
                           plumb_dim y, const char *what) {
  const char *words = *sign == '<' ? "at most " : *sign == '>' ? "at least " : "";
  if (plumb_dim_at_most(margin, plumb_dim_of(b, -1)))
    plumb_refuse(b, "%s is %s, but must be %s%s", what, plumb_dim_text(x), words,
                 plumb_dim_text(y));
  emit_check(
      b, margin, plumb_format(b->arena, "%s %s %s", plumb_dim_text(x), sign, plumb_dim_text(y)),
      plumb_format(b->arena, "%s is {}, but must be %s{}", without_holes(b, what), words), x, y);
}

void plumb_check_range(plumb_builder *b, plumb_dim symbol, plumb_range known) {
  const plumb_atom *atom = plumb_dim_as_atom(symbol);
  plumb_dim low = plumb_dim_of(b, atom->range.low), high = plumb_dim_of(b, atom->range.high);
  if (atom->range.low > known.low)
    check_relation(b, plumb_dim_sub(symbol, low), symbol, ">=", low, atom->name);
  if (atom->range.high < known.high)
    check_relation(b, plumb_dim_sub(high, symbol), symbol, "<=", high, atom->name);
}

void plumb_check_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what) {
  check_relation(b, plumb_dim_plus(x, -bound), x, ">=", plumb_dim_of(b, bound), what);
}

void plumb_check_equal(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what) {
  if (x == y) return;
  check_relation(b, equality_margin(x, y), x, "==", y, what);
}

void plumb_check_not_one(plumb_builder *b, plumb_dim x, const char *what) {
  plumb_dim one = plumb_dim_of(b, 1);
  emit_check(b, plumb_dim_times(plumb_dim_equal(x, one), -1),
             plumb_format(b->arena, "%s != 1", plumb_dim_text(x)),
             plumb_format(b->arena, "%s is {}, but must not be {}", what), x, one);
}

static bool may_assume(plumb_builder *b) {
  return b->inference.restart && plumb_is_top_level(b, b->block);
}

// If `margin` is linear in one axis of the inputs, narrows that to keep it from being negative.
static void assume_not_negative(plumb_builder *b, plumb_dim margin) {
  plumb_dim in_axes = may_assume(b) ? plumb_in_axis_symbols(b, margin) : NULL;
  plumb_range range;
  plumb_input_axis *axis = in_axes ? plumb_solve_for_axis(b, in_axes, &range) : NULL;
  if (axis && plumb_narrow_axis(b, axis, range)) plumb_import_again(b, axis);
}

static void assume_equal(plumb_builder *b, plumb_dim x, plumb_dim y) {
  plumb_input_axis *first = plumb_axis_of(b, plumb_dim_as_atom(x)),
                   *second = plumb_axis_of(b, plumb_dim_as_atom(y));
  if (first && second && may_assume(b) && plumb_unify_axes(b, first, second))
    plumb_import_again(b, first->has_namesakes ? first : second);
}

// Where to keep the side that a broadcast must equal, in the axes' own symbols, once that is known.
// There is no such place unless the size is a broadcast of sizes of the inputs.
static plumb_dim *winner_of(plumb_builder *b, plumb_dim size) {
  const plumb_atom *atom = plumb_dim_as_atom(size);
  if (!b->inference.restart || !atom || atom->kind != PLUMB_ATOM_BROADCAST) return NULL;
  plumb_dim key = plumb_in_axis_symbols(b, size);
  return key ? PLUMB_RECORD_FOR(&b->inference.region_facts, plumb_dim, key) : NULL;
}

// Scores over `past + length` keys plus a mask over `total` have broadcast(past + length, total)
// keys, which the values then require to be `past + length`. The next attempt writes that at once.
// Two plain axes are left to a guard, which makes them one symbol.
static void assume_side_of_broadcast(plumb_builder *b, plumb_dim size, plumb_dim side) {
  plumb_dim *winner = may_assume(b) ? winner_of(b, size) : NULL;
  const plumb_atom *atom = plumb_dim_as_atom(size);
  if (!winner || *winner || (side != atom->left && side != atom->right) ||
      (plumb_axis_of(b, plumb_dim_as_atom(atom->left)) &&
       plumb_axis_of(b, plumb_dim_as_atom(atom->right))))
    return;
  *winner = plumb_in_axis_symbols(b, side);
  b->inference.inputs->is_stale |= *winner != NULL;
}

static void require_order(plumb_builder *b, plumb_dim x, const char *sign, plumb_dim bound,
                          const char *what) {
  plumb_dim low = *sign == '<' ? x : bound, high = *sign == '<' ? bound : x;
  if (plumb_dim_at_most(low, high)) return;
  plumb_dim margin = plumb_dim_sub(high, low);
  if (plumb_dim_is_static(margin))
    margin = plumb_dim_of(b, -1);  // The difference may have wrapped.
  assume_not_negative(b, margin);
  check_relation(b, margin, x, sign, bound, what);
}

void plumb_require_at_most(plumb_builder *b, plumb_dim x, plumb_dim bound, const char *what) {
  require_order(b, x, "<=", bound, what);
}

void plumb_require_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what) {
  require_order(b, x, ">=", plumb_dim_of(b, bound), what);
}

void plumb_require_at_least_size(plumb_builder *b, plumb_dim x, plumb_dim bound, const char *what) {
  require_order(b, x, ">=", bound, what);
}

// Finds the atom min(n, c), for a constant c, such that x and y are equal when n <= c and differ
// when n > c. This arises from `table[:n]`, which has n rows only if the table has at least n.
static const plumb_atom *cap_between(plumb_dim x, plumb_dim y) {
  plumb_dim difference = plumb_dim_sub(x, y);
  for (int i = 0; i < difference->count; i++) {
    plumb_term term = difference->terms[i];
    const plumb_atom *cap = term.degree == 1 ? term.factors[0] : NULL;
    if (cap && cap->kind == PLUMB_ATOM_MIN && plumb_dim_is_static(cap->right) &&
        difference == plumb_dim_times(plumb_dim_sub(cap->dim, cap->left), term.coefficient))
      return cap;
  }
  return NULL;
}

void plumb_require_equal(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what) {
  if (plumb_dim_at_most(x, y) && plumb_dim_at_most(y, x)) return;
  if (plumb_relate_sizes(b, x, y)) return;
  assume_equal(b, x, y);
  assume_side_of_broadcast(b, x, y);
  assume_side_of_broadcast(b, y, x);
  const plumb_atom *cap = cap_between(x, y);
  if (cap) plumb_require_at_most(b, cap->left, cap->right, what);
  plumb_dim excess = plumb_dim_sub(x, y), lack = plumb_dim_sub(y, x);
  if (!plumb_dim_at_most(plumb_dim_min(excess, lack), plumb_dim_of(b, -1))) {
    assume_not_negative(b, excess);
    assume_not_negative(b, lack);
  }
  plumb_check_equal(b, x, y, what);
}

plumb_dim plumb_require_quotient(plumb_builder *b, plumb_dim x, plumb_dim y, const char *what) {
  plumb_dim remainder, quotient = plumb_dim_divide(x, y, &remainder);
  if (plumb_dim_is(y, 0)) plumb_refuse(b, "%s is divided by zero", what);
  if (plumb_dim_is(remainder, 0)) return quotient;
  if (plumb_dim_is_static(x) && plumb_dim_is_static(y))
    plumb_refuse(b, "%s is %s, which is no multiple of %s", what, plumb_dim_text(x),
                 plumb_dim_text(y));
  plumb_relate_factors(b, x, y);
  plumb_guard_no_broadcast(b, x);
  plumb_guard_no_broadcast(b, y);
  quotient = plumb_dim_floor_div(x, y);
  plumb_dim exact = plumb_dim_equal(plumb_dim_mul(quotient, y), x);
  emit_check(b, plumb_dim_plus(exact, -1),
             plumb_format(b->arena, "(%s) %% (%s) == 0", plumb_dim_text(x), plumb_dim_text(y)),
             plumb_format(b->arena, "%s is {}, but must be a multiple of {}", what), x, y);
  return quotient;
}

plumb_dim plumb_require_stretch(plumb_builder *b, plumb_dim from, plumb_dim to) {
  plumb_dim one = plumb_dim_of(b, 1);
  if (from == to || plumb_relate_sizes(b, from, to)) return one;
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

// Whether x is above 1, and so cannot broadcast, whenever n exceeds the cap.
static bool is_long_when_capped(plumb_dim x, const plumb_atom *cap) {
  plumb_dim at_cap = plumb_dim_replace(x, cap, cap->right);
  plumb_dim beyond = plumb_dim_add(plumb_dim_sub(x, cap->left), plumb_dim_plus(cap->right, 1));
  return plumb_dim_at_least(at_cap, 2) || plumb_dim_at_least(beyond, 2);
}

plumb_dim plumb_require_broadcast(plumb_builder *b, plumb_dim x, plumb_dim y) {
  if (plumb_relate_sizes(b, x, y)) return x;
  const plumb_atom *cap = cap_between(x, y);
  if (cap && is_long_when_capped(x, cap) && is_long_when_capped(y, cap))
    plumb_require_equal(b, x, y, "the size of a broadcast axis");
  plumb_dim size = plumb_dim_broadcast(x, y), *winner = winner_of(b, size);
  if (winner && *winner) {
    plumb_dim side = plumb_in_attempt(b, *winner);
    if (side == x || side == y) size = side;
  }
  (void)plumb_require_stretch(b, x, size);
  (void)plumb_require_stretch(b, y, size);
  return size;
}
