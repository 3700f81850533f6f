// parse_symbols.c: declarations of symbols, and the polynomials over them.
#include <ctype.h>

#include "ir/text/parser.h"

static const char *parse_name(plumb_parser *p) {
  return plumb_peek(p) == '"' ? plumb_parse_string(p) : plumb_parse_word(p, "a symbol");
}

static plumb_dim *named_atom(plumb_parser *p, plumb_symbol_scope *scope) {
  uint64_t number = plumb_parse_unsigned(p);
  return (plumb_dim *)plumb_table_at(&scope->named_atoms, &number, sizeof number);
}

static plumb_dim parse_call(plumb_parser *p, plumb_symbol_scope *scope, plumb_atom_kind kind) {
  if (++p->depth > PLUMB_MAX_BRACKET_DEPTH)
    plumb_parse_error(p, "brackets go beyond the limit of %d levels", PLUMB_MAX_BRACKET_DEPTH);
  plumb_expect(p, '(');
  plumb_dim x = plumb_parse_dim(p, scope);
  plumb_expect(p, ',');
  plumb_dim y = plumb_parse_dim(p, scope);
  plumb_expect(p, ')');
  p->depth--;
  if (kind == PLUMB_ATOM_QUOTIENT) return plumb_dim_floor_div(x, y);
  if (kind == PLUMB_ATOM_BROADCAST) return plumb_dim_broadcast(x, y);
  // The memory plan makes maxima that are not canonical, and that must keep their form.
  return plumb_dim_extreme_atom(kind, x, y);
}

static plumb_dim parse_factor(plumb_parser *p, plumb_symbol_scope *scope) {
  if (isdigit((unsigned char)plumb_peek(p))) {
    uint64_t value = plumb_parse_unsigned(p);
    if (value > (uint64_t)INT64_MAX + 1) plumb_parse_error(p, "a number does not fit 64 bits");
    return plumb_dim_constant(scope->symbols, (int64_t)value);
  }
  if (plumb_accept(p, '$')) {
    plumb_dim x = *named_atom(p, scope);
    if (!x) plumb_parse_error(p, "this '$' name has not been declared");
    return x;
  }
  for (plumb_atom_kind kind = PLUMB_ATOM_QUOTIENT; kind <= PLUMB_ATOM_BROADCAST; kind++)
    if (plumb_accept_word(p, plumb_atom_names[kind])) return parse_call(p, scope, kind);
  plumb_parser start = *p;
  const char *name = parse_name(p);
  const plumb_atom *symbol = *plumb_table_at_string(&scope->symbols->names, name);
  if (!symbol)
    plumb_parse_error(&start, "'%s' is not declared in '%s { ... }'", name,
                      scope == &p->axes ? "axes" : "symbols");
  return symbol->dim;
}

plumb_dim plumb_parse_dim(plumb_parser *p, plumb_symbol_scope *scope) {
  plumb_dim sum = plumb_dim_constant(scope->symbols, 0);
  for (bool is_negative = plumb_accept(p, '-');;) {
    plumb_dim term = parse_factor(p, scope);
    while (plumb_accept(p, '*')) term = plumb_dim_mul(term, parse_factor(p, scope));
    sum = (is_negative ? plumb_dim_sub : plumb_dim_add)(sum, term);
    plumb_require_memory(p->b, 0, 1);
    is_negative = plumb_accept(p, '-');
    if (!is_negative && !plumb_accept(p, '+')) return sum;
  }
}

// NAME [as NAME] [in [LOW, HIGH]], or NAME below END for the counter of a loop.
static void parse_symbol(plumb_parser *p, plumb_symbol_scope *scope) {
  const char *name = parse_name(p);
  if (*plumb_table_at_string(&scope->symbols->names, name))
    plumb_parse_error(p, "the symbol '%s' is declared twice", name);
  if (plumb_accept_word(p, "below")) {
    (void)plumb_dim_counter(plumb_parse_dim(p, scope), name);
    return;
  }
  const char *declared = plumb_accept_word(p, "as") ? parse_name(p) : name;
  plumb_range range = {0, PLUMB_MAX_DIMENSION};
  if (plumb_accept_word(p, "in")) {
    plumb_expect(p, '[');
    range.low = plumb_parse_signed(p);
    plumb_expect(p, ',');
    range.high = plumb_parse_signed(p);
    if (range.low > range.high) plumb_parse_error(p, "the range of '%s' is empty", name);
    plumb_expect(p, ']');
  }
  (void)plumb_dim_declared_symbol(scope->symbols, name, declared, range);
}

void plumb_parse_declarations(plumb_parser *p, plumb_symbol_scope *scope) {
  plumb_symbols_forget(scope->symbols);
  scope->named_atoms = (plumb_table){.arena = p->b->arena};
  plumb_expect(p, '{');
  while (!plumb_accept(p, '}')) {
    if (plumb_accept(p, '$')) {
      plumb_dim *atom = named_atom(p, scope);
      plumb_expect(p, '=');
      *atom = plumb_parse_dim(p, scope);
    } else {
      parse_symbol(p, scope);
    }
  }
}
