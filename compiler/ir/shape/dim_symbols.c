// dim_symbols.c: finding and replacing the symbols of a dimension. Atoms are shared, so a deep one
// has exponentially many paths, and each walk visits it once.
#include <stdlib.h>

#include "ir/shape/dim.h"

typedef struct substitution {
  plumb_symbols *symbols;
  plumb_dim (*value)(void *user, const plumb_atom *symbol);
  void *user;
  plumb_table done;
} substitution;

static plumb_dim substitute(substitution *s, plumb_dim x);

static plumb_dim substitute_in_atom(substitution *s, const plumb_atom *atom) {
  static plumb_dim (*const operations[])(plumb_dim, plumb_dim) = {
      [PLUMB_ATOM_QUOTIENT] = plumb_dim_floor_div,
      [PLUMB_ATOM_MIN] = plumb_dim_min,
      [PLUMB_ATOM_MAX] = plumb_dim_max,
      [PLUMB_ATOM_BROADCAST] = plumb_dim_broadcast};
  if (atom->kind == PLUMB_ATOM_SYMBOL) return s->value(s->user, atom);
  plumb_dim *done = (plumb_dim *)plumb_table_at_pointer(&s->done, atom);
  if (*done) return *done;
  plumb_dim left = substitute(s, atom->left), right = substitute(s, atom->right);
  bool is_unchanged = left == atom->left && right == atom->right;
  return *done = is_unchanged ? atom->dim : operations[atom->kind](left, right);
}

static plumb_dim substitute(substitution *s, plumb_dim x) {
  plumb_dim sum = plumb_dim_constant(s->symbols, 0);
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    plumb_dim product = plumb_dim_constant(s->symbols, term->coefficient);
    for (int k = 0; k < term->degree; k++)
      product = plumb_dim_mul(product, substitute_in_atom(s, term->factors[k]));
    sum = plumb_dim_add(sum, product);
  }
  return sum;
}

plumb_dim plumb_dim_substitute(plumb_symbols *symbols, plumb_dim x,
                               plumb_dim (*value)(void *user, const plumb_atom *symbol),
                               void *user) {
  return substitute(&(substitution){symbols, value, user, {.arena = symbols->arena}}, x);
}

typedef struct renaming {
  size_t count;
  const plumb_dim *from, *to;
} renaming;

static plumb_dim renamed_symbol(void *user, const plumb_atom *symbol) {
  const renaming *r = user;
  for (size_t i = 0; i < r->count; i++)
    if (r->from[i] == symbol->dim) return r->to[i];
  return symbol->dim;
}

plumb_dim plumb_dim_rename(plumb_dim x, size_t count, const plumb_dim *from, const plumb_dim *to) {
  if (!count || plumb_dim_is_static(x)) return x;
  return plumb_dim_substitute(x->symbols, x, renamed_symbol, &(renaming){count, from, to});
}

static void collect_symbols(plumb_dim x, plumb_table *seen, plumb_symbol_list *symbols) {
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++)
    for (int k = 0; k < term->degree; k++) {
      const plumb_atom *atom = term->factors[k];
      void **was_seen = plumb_table_at_pointer(seen, atom);
      if (*was_seen) continue;
      *was_seen = seen;
      if (atom->kind == PLUMB_ATOM_SYMBOL) {
        PLUMB_PUSH(seen->arena, *symbols, atom);
      } else {
        collect_symbols(atom->left, seen, symbols);
        collect_symbols(atom->right, seen, symbols);
      }
    }
}

static int by_number(const void *first, const void *second) {
  return (*(const plumb_atom *const *)first)->number - (*(const plumb_atom *const *)second)->number;
}

plumb_symbol_list plumb_dim_symbols_in(plumb_dim x) {
  plumb_symbol_list symbols = {0};
  collect_symbols(x, &(plumb_table){.arena = x->symbols->arena}, &symbols);
  if (symbols.count) qsort((void *)symbols.items, symbols.count, sizeof(plumb_atom *), by_number);
  return symbols;
}

bool plumb_dim_depends_on(plumb_dim x, plumb_dim symbol) {
  plumb_dim zero = plumb_dim_like(x, 0);
  return plumb_dim_rename(x, 1, &symbol, &zero) != x;
}
