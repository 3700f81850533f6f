#include "ir/shape/guards.h"

#include "ir/shape/checks.h"
#include "ir/shape/inputs.h"

plumb_dim plumb_negate_margin(plumb_dim margin) {
  return plumb_dim_plus(plumb_dim_times(margin, -1), -1);
}

static bool is_given(plumb_builder *b, plumb_dim margin) {
  for (size_t i = 0; i < b->inference.guards->given.count; i++)
    if (b->inference.guards->given.items[i] == margin) return true;
  return false;
}

static void add_guard(plumb_builder *b, plumb_guard guard) {
  plumb_guards *guards = b->inference.guards;
  for (size_t i = 0; i < guards->made.count; i++)
    if (guards->made.items[i].margin == guard.margin) return;
  if (!is_given(b, guard.margin)) PLUMB_PUSH(b->arena, guards->made, guard);
}

static bool may_guard(plumb_builder *b, plumb_guard_kind kind) {
  return b->inference.restart && kind <= b->inference.guards->strongest;
}

static void guard_lower_bound(plumb_builder *b, plumb_input_axis *axis, int64_t low) {
  if (!plumb_narrow_axis(b, axis, (plumb_range){low, PLUMB_MAX_DIMENSION})) return;
  add_guard(b, (plumb_guard){.kind = PLUMB_GUARD_RANGE,
                             .margin = plumb_dim_plus(axis->symbol, -low),
                             .persists = true});
  plumb_import_again(b, axis);
}

static plumb_dim counted_from_one(void *nonempty, const plumb_atom *symbol) {
  return plumb_dim_plus(symbol->dim, *plumb_table_at_pointer(nonempty, symbol) != NULL);
}

static bool holds_if_nonempty(plumb_dim x, plumb_table *nonempty) {
  return plumb_dim_at_least(plumb_dim_substitute(x->symbols, x, counted_from_one, nonempty), 0);
}

bool plumb_guard_nonempty(plumb_builder *b, plumb_dim x) {
  if (plumb_is_sure(b, x, 0)) return true;
  if (plumb_dim_is_static(x) || !may_guard(b, PLUMB_GUARD_RANGE)) return false;
  plumb_symbol_list symbols = plumb_dim_symbols_in(x);
  plumb_table nonempty = {.arena = b->arena};
  for (size_t i = 0; i < symbols.count; i++)
    if (!symbols.items[i]->range.low)
      *plumb_table_at_pointer(&nonempty, symbols.items[i]) = plumb_axis_of(b, symbols.items[i]);
  if (!holds_if_nonempty(x, &nonempty)) return false;
  // Keep as few guards as will do, and prefer early inputs: a KV cache comes after the tokens, and
  // is empty on the first call.
  for (size_t i = symbols.count; i--;) {
    void **slot = plumb_table_at_pointer(&nonempty, symbols.items[i]), *axis = *slot;
    *slot = NULL;
    if (axis && !holds_if_nonempty(x, &nonempty)) *slot = axis;
  }
  for (size_t i = 0; i < symbols.count; i++) {
    plumb_input_axis *axis = *plumb_table_at_pointer(&nonempty, symbols.items[i]);
    if (axis) guard_lower_bound(b, axis, 1);
  }
  // If plumb_import_again has returned, either this attempt will be discarded, and may assume the
  // fact, or nothing was learnt.
  return b->inference.inputs->is_stale;
}

bool plumb_guard_at_least(plumb_builder *b, plumb_dim x, int64_t bound, const char *what) {
  plumb_dim excess = plumb_dim_plus(x, -bound);
  if (plumb_guard_nonempty(b, excess)) return true;
  if (!may_guard(b, PLUMB_GUARD_RANGE) || plumb_dim_at_least(plumb_negate_margin(excess), 0))
    return false;
  plumb_dim margin = plumb_in_axis_symbols(b, excess);
  if (!margin || is_given(b, plumb_negate_margin(margin))) return false;
  plumb_range range;
  plumb_input_axis *axis = plumb_solve_for_axis(b, margin, &range);
  if (axis && range.low > 0) {
    guard_lower_bound(b, axis, range.low);
    return b->inference.inputs->is_stale;
  }
  if (!may_guard(b, PLUMB_GUARD_OTHER)) return false;
  add_guard(b, (plumb_guard){.kind = PLUMB_GUARD_OTHER, .margin = margin});
  plumb_check_at_least(b, x, bound, what);
  return true;
}

static void guard_equal(plumb_builder *b, plumb_dim x, plumb_dim y) {
  plumb_input_axis *first = plumb_axis_of(b, plumb_dim_as_atom(x)),
                   *second = plumb_axis_of(b, plumb_dim_as_atom(y));
  if (!first || !second || !plumb_unify_axes(b, first, second)) return;
  plumb_dim margin = plumb_dim_plus(plumb_dim_equal(first->symbol, second->symbol), -1);
  add_guard(b, (plumb_guard){.kind = PLUMB_GUARD_OTHER, .margin = margin, .persists = true});
  plumb_import_again(b, second);
}

static void guard_sides_equal(plumb_builder *b, plumb_dim x, plumb_table *seen) {
  for (int i = 0; i < x->count; i++)
    for (int k = 0; k < x->terms[i].degree; k++) {
      const plumb_atom *atom = x->terms[i].factors[k];
      if (atom->kind != PLUMB_ATOM_BROADCAST || *plumb_table_at_pointer(seen, atom)) continue;
      *plumb_table_at_pointer(seen, atom) = b;
      guard_sides_equal(b, atom->left, seen);
      guard_sides_equal(b, atom->right, seen);
      guard_equal(b, atom->left, atom->right);
    }
}

void plumb_guard_no_broadcast(plumb_builder *b, plumb_dim x) {
  if (may_guard(b, PLUMB_GUARD_OTHER)) guard_sides_equal(b, x, &(plumb_table){.arena = b->arena});
}

static plumb_dim equals_one(plumb_dim size) {
  return plumb_dim_equal(size, plumb_dim_like(size, 1));
}

bool plumb_only_data_tells_one(plumb_builder *b, plumb_dim size) {
  return !plumb_is_sure(b, equals_one(size), 1) &&
         !plumb_is_sure(b, plumb_dim_times(equals_one(size), -1), 0) &&
         !plumb_in_axis_symbols(b, size);
}

bool plumb_guard_is_one(plumb_builder *b, plumb_dim size, const char *what) {
  if (plumb_is_sure(b, equals_one(size), 1)) return true;
  if (plumb_dim_is(equals_one(size), 0)) return false;
  plumb_dim own = plumb_in_axis_symbols(b, size);
  if (own) {
    plumb_dim margin = plumb_dim_times(equals_one(own), -1);
    if (is_given(b, plumb_negate_margin(margin))) return true;
    add_guard(b, (plumb_guard){.kind = PLUMB_GUARD_RANK, .margin = margin, .persists = true});
  }
  plumb_check_not_one(b, size, what);
  return false;
}
