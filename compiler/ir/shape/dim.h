// dim.h: symbolic sizes. A dimension is an integer polynomial over atoms: symbols, and the floor
// quotient, minimum, maximum or broadcast of two polynomials. Dimensions are canonical and
// interned, so `==` compares them; unequal ones may still be equal at run time.
#ifndef PLUMB_IR_SHAPE_DIM_H
#define PLUMB_IR_SHAPE_DIM_H

#include <stdbool.h>
#include <stdint.h>

#include "ir/limits.h"
#include "support/table.h"
#include "support/text.h"

typedef const struct plumb_dim_polynomial *plumb_dim;

// Owns every dimension of a compilation.
typedef struct plumb_symbols {
  plumb_table polynomials, monomials, atoms, names;
  plumb_table estimates;  // By atom. It is empty unless a symbol has a typical size.
  plumb_arena *arena;
  int count, generation;  // Each call of plumb_symbols_forget begins a generation.
  // Called for a polynomial that exceeds the limits. It does not return.
  void (*too_complex)(void *user);
  void *user;
} plumb_symbols;

void plumb_symbols_init(plumb_symbols *symbols, plumb_arena *arena);
// Frees the names of all symbols for use by new ones.
void plumb_symbols_forget(plumb_symbols *symbols);

// A bound of INT64_MIN or INT64_MAX means that there is none.
typedef struct plumb_range {
  int64_t low, high;
} plumb_range;

typedef enum plumb_atom_kind {
  PLUMB_ATOM_SYMBOL,
  PLUMB_ATOM_QUOTIENT,  // floor(left / right). Dividing by 0 gives any value, but is safe.
  PLUMB_ATOM_MIN,
  PLUMB_ATOM_MAX,
  PLUMB_ATOM_BROADCAST,  // left == 1 ? right : left.
} plumb_atom_kind;

typedef struct plumb_atom {
  plumb_atom_kind kind;
  const char *name;       // Of a symbol. No two have the same.
  const char *declared;   // Of a symbol: what signatures call it, which others may share.
  int number;             // Of a symbol: its position in order of creation.
  int generation;         // Of a symbol. Its name and its number are unique within that.
  plumb_dim left, right;  // The operands. A symbol with a `left` is a loop counter below it.
  plumb_range range;
  int depth;       // Of the atoms nested in it.
  int64_t sample;  // See plumb_dim_sample.
  uint64_t hash;   // Of its structure. It orders atoms the same way in every run.
  plumb_dim dim;   // The polynomial that is just this atom.
} plumb_atom;

typedef struct plumb_term {
  int64_t coefficient;
  int degree;
  const plumb_atom *const *factors;
} plumb_term;

// Terms fall in degree, so a constant term is the last. Zero has none.
struct plumb_dim_polynomial {
  plumb_symbols *symbols;
  int count;
  const plumb_term *terms;
  uint64_t hash;
  const plumb_atom *latest;  // The newest symbol that it depends on, or NULL.
};

int64_t plumb_gcd(int64_t x, int64_t y);

plumb_dim plumb_dim_constant(plumb_symbols *symbols, int64_t value);
// A new symbol. If the name is taken, a number is appended to it.
plumb_dim plumb_dim_symbol(plumb_symbols *symbols, const char *name, plumb_range range);
plumb_dim plumb_dim_declared_symbol(plumb_symbols *symbols, const char *name, const char *declared,
                                    plumb_range range);
// A new symbol that has its value before any other of a function whose import has ended, and so is
// numbered -1. `sibling` is one of that function's symbols, or NULL if it has none.
plumb_dim plumb_dim_outer_symbol(plumb_symbols *symbols, const plumb_atom *sibling,
                                 const char *name, plumb_range range);
// A new symbol that counts from 0 to end - 1.
plumb_dim plumb_dim_counter(plumb_dim end, const char *name);

plumb_dim plumb_dim_add(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_sub(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_mul(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_plus(plumb_dim x, int64_t y);
plumb_dim plumb_dim_times(plumb_dim x, int64_t y);
plumb_dim plumb_dim_like(plumb_dim x, int64_t value);  // A constant with the same owner as x.

plumb_dim plumb_dim_floor_div(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_ceil_div(plumb_dim x, int64_t y);  // y > 0.
plumb_dim plumb_dim_min(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_max(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_broadcast(plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_less(plumb_dim x, plumb_dim y);   // 1 if x < y, else 0.
plumb_dim plumb_dim_equal(plumb_dim x, plumb_dim y);  // 1 if x == y, else 0.
plumb_dim plumb_dim_select(plumb_dim condition, plumb_dim if_one, plumb_dim if_zero);

// Long division as polynomials: x == quotient * y + *remainder, whatever the symbols hold.
plumb_dim plumb_dim_divide(plumb_dim x, plumb_dim y, plumb_dim *remainder);
// x with `value` wherever `atom` is one of its own factors.
plumb_dim plumb_dim_replace(plumb_dim x, const plumb_atom *atom, plumb_dim value);
// x with each symbol, however deeply nested, replaced by its `value`, which belongs to `symbols`.
plumb_dim plumb_dim_substitute(plumb_symbols *symbols, plumb_dim x,
                               plumb_dim (*value)(void *user, const plumb_atom *symbol),
                               void *user);
// x with each of the symbols `from` replaced by its counterpart in `to`, all at once.
plumb_dim plumb_dim_rename(plumb_dim x, size_t count, const plumb_dim *from, const plumb_dim *to);
bool plumb_dim_depends_on(plumb_dim x, plumb_dim symbol);
typedef PLUMB_LIST(const plumb_atom *) plumb_symbol_list;
// The distinct symbols that x depends on, in order of creation.
plumb_symbol_list plumb_dim_symbols_in(plumb_dim x);

bool plumb_dim_is_static(plumb_dim x);
bool plumb_dim_is(plumb_dim x, int64_t value);
int64_t plumb_dim_value(plumb_dim x);              // Of a static one; else its constant term.
const plumb_atom *plumb_dim_as_atom(plumb_dim x);  // NULL unless x is exactly one atom.
// The value of x, given each symbol's.
int64_t plumb_dim_evaluate(plumb_dim x, int64_t (*value)(void *user, const plumb_atom *symbol),
                           void *user);
// The value of x at one possible point, where most symbols are 32. No option changes it, so a proof
// may use it as a counterexample.
int64_t plumb_dim_sample(plumb_dim x);

// Estimates, for choices that affect only speed. Set every typical size before asking for any.
void plumb_set_typical_size(const plumb_atom *symbol, int64_t size);
// Whether x is static, or depends on a symbol that has a typical size.
bool plumb_dim_has_typical_size(plumb_dim x);
// The value of x at the typical sizes. Symbols that have none count as in plumb_dim_sample.
int64_t plumb_dim_estimate(plumb_dim x);
// The same, but it is `guess` unless x has a typical size.
int64_t plumb_dim_estimate_or(plumb_dim x, int64_t guess);

// Proofs return true only if the fact holds for all values of the symbols, and false may mean "not
// known". They assume that nothing overflows, so a symbol whose value comes from data needs a
// bounded range.
plumb_range plumb_dim_range(plumb_dim x);
bool plumb_dim_at_least(plumb_dim x, int64_t bound);
bool plumb_dim_at_most(plumb_dim x, plumb_dim bound);

void plumb_dim_print(plumb_text *text, plumb_dim x);
// Prints the terms of x, and has `print_atom` print each of their factors.
void plumb_dim_print_with(plumb_text *text, plumb_dim x,
                          void (*print_atom)(plumb_text *text, const plumb_atom *atom, void *user),
                          void *user);
extern const char *const plumb_atom_names[PLUMB_ATOM_BROADCAST + 1];  // "min". NULL for a symbol.
const char *plumb_dim_text(plumb_dim x);
const char *plumb_dim_declared_text(plumb_dim x);  // With the names that signatures use.

// The raw parts. An atom is interned with no simplification.
int64_t plumb_atom_apply(plumb_atom_kind kind, int64_t left, int64_t right);
plumb_dim plumb_dim_atom(plumb_atom_kind kind, plumb_dim left, plumb_dim right, plumb_range range);
// The minimum or the maximum of x and y, with the range that follows from theirs.
plumb_dim plumb_dim_extreme_atom(plumb_atom_kind kind, plumb_dim x, plumb_dim y);
plumb_dim plumb_dim_term(plumb_symbols *symbols, plumb_term term);  // With sorted factors.

#endif
