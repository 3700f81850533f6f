// dim.c: canonical polynomials. Coefficients wrap like the i64 arithmetic that they stand for.
#include "ir/shape/dim.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLE_SIZE = 32, SHALLOW_ATOM = 4 };

static int64_t wrapping_add(int64_t x, int64_t y) { return (int64_t)((uint64_t)x + (uint64_t)y); }
static int64_t wrapping_mul(int64_t x, int64_t y) { return (int64_t)((uint64_t)x * (uint64_t)y); }

static uint64_t mix(uint64_t x, uint64_t y) { return plumb_hash((uint64_t[]){x, y}, 16); }

void plumb_symbols_init(plumb_symbols *symbols, plumb_arena *arena) {
  plumb_table empty = {.arena = arena};
  *symbols = (plumb_symbols){empty, empty, empty, empty, empty, arena};
}

void plumb_symbols_forget(plumb_symbols *symbols) {
  symbols->names = (plumb_table){.arena = symbols->arena};
  symbols->count = 0;
  symbols->generation++;
}

// Symbols come first, in order of creation.
static int compare_atoms(const plumb_atom *x, const plumb_atom *y) {
  if (x->kind != y->kind) return x->kind < y->kind ? -1 : 1;
  if (x->number != y->number) return x->number < y->number ? -1 : 1;
  return (x->hash > y->hash) - (x->hash < y->hash);
}

// Graded lexicographic order, which multiplication preserves, as long division needs.
static int compare_terms(const void *first, const void *second) {
  const plumb_term *x = first, *y = second;
  int order = y->degree - x->degree;
  for (int i = 0; !order && i < x->degree; i++) order = compare_atoms(x->factors[i], y->factors[i]);
  return order;
}

static const plumb_atom *later(const plumb_atom *x, const plumb_atom *y) {
  return !x || (y && y->number > x->number) ? y : x;
}

static const plumb_atom *latest_in(const plumb_atom *atom) {
  return atom->kind == PLUMB_ATOM_SYMBOL ? atom : later(atom->left->latest, atom->right->latest);
}

// `terms` are sorted and distinct, and their factors are interned.
static plumb_dim intern(plumb_symbols *symbols, const plumb_term *terms, int count) {
  int64_t key[2 * count + 1];
  for (size_t i = 0; i < (size_t)count; i++) {
    key[2 * i] = terms[i].coefficient;
    key[2 * i + 1] = (intptr_t)terms[i].factors;
  }
  void **slot = plumb_table_at(&symbols->polynomials, key, 2 * sizeof *key * (size_t)count);
  if (*slot) return *slot;
  struct plumb_dim_polynomial *x = *slot =
      PLUMB_NEW(symbols->arena, struct plumb_dim_polynomial, 1);
  x->symbols = symbols;
  x->count = count;
  x->terms = plumb_arena_copy(symbols->arena, terms, (size_t)count * sizeof *terms);
  for (int i = 0; i < count; i++) {
    x->hash = mix(x->hash, (uint64_t)terms[i].coefficient);
    for (int k = 0; k < terms[i].degree; k++) {
      x->hash = mix(x->hash, terms[i].factors[k]->hash);
      x->latest = later(x->latest, latest_in(terms[i].factors[k]));
    }
  }
  return x;
}

static plumb_dim collect(plumb_symbols *symbols, plumb_term *terms, int count) {
  qsort(terms, (size_t)count, sizeof *terms, compare_terms);
  int kept = 0;
  for (int i = 0; i < count; i++) {
    plumb_term sum = terms[i];
    for (; i + 1 < count && terms[i + 1].factors == sum.factors; i++)
      sum.coefficient = wrapping_add(sum.coefficient, terms[i + 1].coefficient);
    if (sum.coefficient) terms[kept++] = sum;
  }
  return intern(symbols, terms, kept);
}

static plumb_term intern_factors(plumb_symbols *symbols, plumb_term term) {
  plumb_term kept = {term.coefficient, term.degree};
  if (!term.degree) return kept;
  size_t size = (size_t)term.degree * sizeof(plumb_atom *);
  void **slot = plumb_table_at(&symbols->monomials, (const void *)term.factors, size);
  if (!*slot) *slot = plumb_arena_copy(symbols->arena, (const void *)term.factors, size);
  kept.factors = (const plumb_atom *const *)*slot;
  return kept;
}

plumb_dim plumb_dim_term(plumb_symbols *symbols, plumb_term term) {
  term = intern_factors(symbols, term);
  return intern(symbols, &term, term.coefficient != 0);
}

plumb_dim plumb_dim_constant(plumb_symbols *symbols, int64_t value) {
  return plumb_dim_term(symbols, (plumb_term){value});
}

plumb_dim plumb_dim_like(plumb_dim x, int64_t value) {
  return plumb_dim_constant(x->symbols, value);
}

static plumb_atom *keep_atom(plumb_symbols *symbols, plumb_atom value) {
  if (value.depth > PLUMB_MAX_ATOM_DEPTH) symbols->too_complex(symbols->user);
  plumb_atom *atom = plumb_arena_copy(symbols->arena, &value, sizeof value);
  atom->dim = plumb_dim_term(symbols, (plumb_term){1, 1, (const plumb_atom *[]){atom}});
  return atom;
}

static plumb_atom *make_symbol(plumb_symbols *symbols, const char *name, plumb_range range) {
  const char *unique = plumb_format(symbols->arena, "%s", name);
  for (int n = symbols->count; *plumb_table_at_string(&symbols->names, unique); n++)
    unique = plumb_format(symbols->arena, "%s_%d", name, n);
  plumb_atom symbol = {.name = unique,
                       .declared = unique,
                       .number = symbols->count++,
                       .generation = symbols->generation,
                       .range = range};
  symbol.hash = plumb_hash(unique, strlen(unique));
  symbol.sample = range.low > SAMPLE_SIZE ? range.low : SAMPLE_SIZE;
  if (symbol.sample > range.high) symbol.sample = range.high;
  return *plumb_table_at_string(&symbols->names, unique) = keep_atom(symbols, symbol);
}

plumb_dim plumb_dim_symbol(plumb_symbols *symbols, const char *name, plumb_range range) {
  return make_symbol(symbols, name, range)->dim;
}

plumb_dim plumb_dim_declared_symbol(plumb_symbols *symbols, const char *name, const char *declared,
                                    plumb_range range) {
  plumb_atom *symbol = make_symbol(symbols, name, range);
  symbol->declared = declared;
  return symbol->dim;
}

plumb_dim plumb_dim_outer_symbol(plumb_symbols *symbols, const plumb_atom *sibling,
                                 const char *name, plumb_range range) {
  plumb_atom *symbol = make_symbol(symbols, name, range);
  symbol->number = -1;
  if (sibling) symbol->generation = sibling->generation;
  return symbol->dim;
}

plumb_dim plumb_dim_counter(plumb_dim end, const char *name) {
  int64_t max_end = plumb_dim_range(end).high;
  plumb_atom *counter =
      make_symbol(end->symbols, name, (plumb_range){0, max_end > 0 ? max_end - 1 : 0});
  counter->left = end;
  // A proof gives up early on anything that is false of the samples. So the samples must be
  // consistent: a counter's lies below its end's.
  if (counter->sample >= plumb_dim_sample(end)) counter->sample = plumb_dim_sample(end) / 2;
  return counter->dim;
}

static int depth_of(plumb_dim x, int depth) {
  for (int i = 0; i < x->count; i++)
    for (int k = 0; k < x->terms[i].degree; k++)
      if (x->terms[i].factors[k]->depth > depth) depth = x->terms[i].factors[k]->depth;
  return depth;
}

plumb_dim plumb_dim_atom(plumb_atom_kind kind, plumb_dim left, plumb_dim right, plumb_range range) {
  intptr_t key[] = {kind, (intptr_t)left, (intptr_t)right};
  void **slot = plumb_table_at(&left->symbols->atoms, key, sizeof key);
  if (*slot) return ((plumb_atom *)*slot)->dim;
  plumb_atom atom = {.kind = kind, .left = left, .right = right, .range = range};
  atom.hash = mix(mix(kind, left->hash), right->hash);
  atom.depth = depth_of(left, depth_of(right, 0)) + 1;
  atom.sample = plumb_atom_apply(kind, plumb_dim_sample(left), plumb_dim_sample(right));
  *slot = keep_atom(left->symbols, atom);
  return ((plumb_atom *)*slot)->dim;
}

plumb_dim plumb_dim_add(plumb_dim x, plumb_dim y) {
  if (!x->count || !y->count) return x->count ? x : y;
  if (x->count + y->count > PLUMB_MAX_TERMS) x->symbols->too_complex(x->symbols->user);
  plumb_term terms[x->count + y->count];
  memcpy(terms, x->terms, (size_t)x->count * sizeof *terms);
  memcpy(terms + x->count, y->terms, (size_t)y->count * sizeof *terms);
  return collect(x->symbols, terms, x->count + y->count);
}

static plumb_term multiply_terms(plumb_symbols *symbols, plumb_term x, plumb_term y) {
  const plumb_atom *factors[PLUMB_MAX_FACTORS];
  plumb_term product = {wrapping_mul(x.coefficient, y.coefficient), x.degree + y.degree, factors};
  if (product.degree > PLUMB_MAX_FACTORS) symbols->too_complex(symbols->user);
  for (int i = 0, k = 0; i + k < product.degree;) {
    bool from_x = k == y.degree || (i < x.degree && compare_atoms(x.factors[i], y.factors[k]) < 0);
    int at = i + k;
    factors[at] = from_x ? x.factors[i++] : y.factors[k++];
  }
  return intern_factors(symbols, product);
}

plumb_dim plumb_dim_mul(plumb_dim x, plumb_dim y) {
  if (!x->count || plumb_dim_is(y, 1)) return x;
  if (!y->count || plumb_dim_is(x, 1)) return y;
  if (x->count * y->count > PLUMB_MAX_TERMS) x->symbols->too_complex(x->symbols->user);
  plumb_term terms[x->count * y->count];
  for (int i = 0; i < x->count; i++)
    for (int k = 0; k < y->count; k++)
      terms[i * y->count + k] = multiply_terms(x->symbols, x->terms[i], y->terms[k]);
  return collect(x->symbols, terms, x->count * y->count);
}

plumb_dim plumb_dim_plus(plumb_dim x, int64_t y) { return plumb_dim_add(x, plumb_dim_like(x, y)); }
plumb_dim plumb_dim_times(plumb_dim x, int64_t y) { return plumb_dim_mul(x, plumb_dim_like(x, y)); }
plumb_dim plumb_dim_sub(plumb_dim x, plumb_dim y) {
  return plumb_dim_add(x, plumb_dim_times(y, -1));
}

// x / y with the coefficient truncated, or zero if y has a factor that x lacks.
static plumb_dim divide_terms(plumb_symbols *symbols, plumb_term x, plumb_term y) {
  const plumb_atom *factors[PLUMB_MAX_FACTORS];
  plumb_term quotient = {.factors = factors};
  int matched = 0;
  for (int i = 0; i < x.degree; i++) {
    if (matched < y.degree && x.factors[i] == y.factors[matched]) matched++;
    else factors[quotient.degree++] = x.factors[i];
  }
  if (matched == y.degree)
    quotient.coefficient =
        y.coefficient == -1 ? wrapping_mul(x.coefficient, -1) : x.coefficient / y.coefficient;
  return plumb_dim_term(symbols, quotient);
}

plumb_dim plumb_dim_divide(plumb_dim x, plumb_dim y, plumb_dim *remainder) {
  plumb_dim quotient = plumb_dim_like(x, 0);
  // Subtracting a multiple of y changes only term i and those after it.
  for (int i = 0; y->count && i < x->count;) {
    plumb_dim part = divide_terms(x->symbols, x->terms[i], y->terms[0]);
    if (!part->count) i++;
    quotient = plumb_dim_add(quotient, part);
    x = plumb_dim_sub(x, plumb_dim_mul(part, y));
  }
  *remainder = x;
  return quotient;
}

plumb_dim plumb_dim_replace(plumb_dim x, const plumb_atom *atom, plumb_dim value) {
  plumb_dim sum = plumb_dim_like(x, 0);
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    plumb_dim product = plumb_dim_like(x, term->coefficient);
    for (int k = 0; k < term->degree; k++)
      product = plumb_dim_mul(product, term->factors[k] == atom ? value : term->factors[k]->dim);
    sum = plumb_dim_add(sum, product);
  }
  return sum;
}

bool plumb_dim_is_static(plumb_dim x) { return !x->latest; }

int64_t plumb_dim_value(plumb_dim x) {
  return x->count && !x->terms[x->count - 1].degree ? x->terms[x->count - 1].coefficient : 0;
}

bool plumb_dim_is(plumb_dim x, int64_t value) { return !x->latest && plumb_dim_value(x) == value; }

const plumb_atom *plumb_dim_as_atom(plumb_dim x) {
  bool lone = x->count == 1 && x->terms[0].degree == 1 && x->terms[0].coefficient == 1;
  return lone ? x->terms[0].factors[0] : NULL;
}

typedef struct evaluation {
  int64_t (*value)(void *user, const plumb_atom *symbol);  // NULL for each atom's sample.
  void *user;
  plumb_table known;  // Atoms are shared, so that a deep one has exponentially many paths.
} evaluation;

static int64_t evaluate(evaluation *e, plumb_dim x);

static int64_t evaluate_atom(evaluation *e, const plumb_atom *atom) {
  if (!e->value) return atom->sample;
  if (atom->kind == PLUMB_ATOM_SYMBOL) return e->value(e->user, atom);
  void **known = atom->depth > SHALLOW_ATOM ? plumb_table_at_pointer(&e->known, atom) : NULL;
  if (known && *known) return *(const int64_t *)*known;
  int64_t value = plumb_atom_apply(atom->kind, evaluate(e, atom->left), evaluate(e, atom->right));
  if (known) *known = plumb_arena_copy(e->known.arena, &value, sizeof value);
  return value;
}

static int64_t evaluate(evaluation *e, plumb_dim x) {
  int64_t sum = 0;
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++) {
    int64_t product = term->coefficient;
    for (int k = 0; k < term->degree; k++)
      product = wrapping_mul(product, evaluate_atom(e, term->factors[k]));
    sum = wrapping_add(sum, product);
  }
  return sum;
}

int64_t plumb_dim_evaluate(plumb_dim x, int64_t (*value)(void *user, const plumb_atom *symbol),
                           void *user) {
  plumb_arena scratch = {0};
  int64_t result = evaluate(&(evaluation){value, user, {&scratch}}, x);
  plumb_arena_free(&scratch);
  return result;
}

int64_t plumb_dim_sample(plumb_dim x) { return evaluate(&(evaluation){0}, x); }
