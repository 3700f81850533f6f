// dim_text.c: dimensions as people write them: "384*batch*length + min(n, 4) - 1".
#include <inttypes.h>

#include "ir/shape/dim.h"

// Atoms are shared, so the full text of a deep one can be exponentially long.
enum { MAX_TEXT_LENGTH = 400 };

typedef struct print_style {
  size_t end;  // The length of the text beyond which atoms are left out.
  bool as_declared;
} print_style;

const char *const plumb_atom_names[] = {[PLUMB_ATOM_QUOTIENT] = "floordiv",
                                        [PLUMB_ATOM_MIN] = "min",
                                        [PLUMB_ATOM_MAX] = "max",
                                        [PLUMB_ATOM_BROADCAST] = "broadcast"};

static void print_abridged(plumb_text *text, const plumb_atom *atom, void *user) {
  const print_style *style = user;
  if (atom->kind == PLUMB_ATOM_SYMBOL || text->length > style->end) {
    const char *name = style->as_declared ? atom->declared : atom->name;
    plumb_print(text, "%s", name ? name : "...");
    return;
  }
  plumb_print(text, "%s(", plumb_atom_names[atom->kind]);
  plumb_dim_print_with(text, atom->left, print_abridged, user);
  plumb_print(text, ", ");
  plumb_dim_print_with(text, atom->right, print_abridged, user);
  plumb_print(text, ")");
}

void plumb_dim_print_with(plumb_text *text, plumb_dim x,
                          void (*print_atom)(plumb_text *text, const plumb_atom *atom, void *user),
                          void *user) {
  if (!x->count) plumb_print(text, "0");
  for (int i = 0; i < x->count; i++) {
    plumb_term term = x->terms[i];
    bool negative = term.coefficient < 0;
    uint64_t size = negative ? -(uint64_t)term.coefficient : (uint64_t)term.coefficient;
    if (i) plumb_print(text, negative ? " - " : " + ");
    else if (negative) plumb_print(text, "-");
    if (size != 1 || !term.degree) plumb_print(text, "%" PRIu64, size);
    for (int k = 0; k < term.degree; k++) {
      if (k || size != 1) plumb_print(text, "*");
      print_atom(text, term.factors[k], user);
    }
  }
}

void plumb_dim_print(plumb_text *text, plumb_dim x) {
  plumb_dim_print_with(text, x, print_abridged,
                       &(print_style){.end = text->length + MAX_TEXT_LENGTH});
}

const char *plumb_dim_text(plumb_dim x) {
  plumb_text text = {.arena = x->symbols->arena};
  plumb_dim_print(&text, x);
  return plumb_string(&text);
}

const char *plumb_dim_declared_text(plumb_dim x) {
  plumb_text text = {.arena = x->symbols->arena};
  plumb_dim_print_with(&text, x, print_abridged,
                       &(print_style){.end = MAX_TEXT_LENGTH, .as_declared = true});
  return plumb_string(&text);
}
