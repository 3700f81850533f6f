// print_symbols.c: symbols and the polynomials over them.
//
// The symbols of one version of a function are declared together, before the first operation that
// uses one. Atoms are shared, so a deep one could be exponentially long if it were written out. A
// long one is therefore named where the symbols are declared.
#include <ctype.h>
#include <inttypes.h>
#include <mlir-c/BuiltinAttributes.h>
#include <stdlib.h>
#include <string.h>

#include "ir/text/printer.h"

enum { LONGEST_INLINE_ATOM = 12 };  // In the atoms that it has, its own included.

typedef struct atom_note {
  size_t length;  // Written out, where a named atom counts as one. It is 0 until the atom is seen.
  bool is_named;
  size_t name;  // Counts from 1 within its group, once it has been declared.
} atom_note;

typedef struct symbol_group {
  PLUMB_LIST(const plumb_atom *) symbols, named;
  size_t names;
  bool is_declared;
} symbol_group;

static atom_note *note_of(plumb_printer *p, const plumb_atom *atom) {
  return PLUMB_RECORD_FOR(&p->atoms, atom_note, atom);
}

static symbol_group *group_of(plumb_printer *p, plumb_dim x) {
  uintptr_t key[] = {(uintptr_t)x->symbols, (uintptr_t)x->latest->generation};
  return plumb_table_record(&p->groups, key, sizeof key, sizeof(symbol_group));
}

static void each_in_list(plumb_printer *p, plumb_dims dims,
                         void (*visit)(plumb_printer *p, plumb_dim x)) {
  for (size_t i = 0; i < dims.count; i++)
    if (!plumb_dim_is_static(dims.items[i])) visit(p, dims.items[i]);
}

static void each_in_type(plumb_printer *p, MlirValue x,
                         void (*visit)(plumb_printer *p, plumb_dim x)) {
  const plumb_shape *shape = plumb_shape_of(p->b, x);
  each_in_list(p, (plumb_dims){(size_t)shape->rank, shape->dims}, visit);
}

// Calls `visit` on each polynomial that is not constant, in `op` and in all that it holds.
static void each_dim(plumb_printer *p, MlirOperation op,
                     void (*visit)(plumb_printer *p, plumb_dim x)) {
  PLUMB_EACH_ATTRIBUTE(attribute, plumb_kind_of(p->b, op)) {
    each_in_list(p, plumb_dims_in(plumb_get(op, attribute->name)), visit);
  }
  MlirAttribute origin = plumb_origin_attr(op);
  for (intptr_t i = 1; origin.ptr && i < mlirArrayAttrGetNumElements(origin); i++)
    each_in_list(p, plumb_dims_in(mlirArrayAttrGetElement(origin, i)), visit);
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++)
    each_in_type(p, mlirOperationGetResult(op, i), visit);
  for (int region = 0; region < plumb_region_count(op); region++) {
    MlirBlock block = plumb_body(op, region);
    for (intptr_t i = 0; i < mlirBlockGetNumArguments(block); i++)
      each_in_type(p, mlirBlockGetArgument(block, i), visit);
    PLUMB_EACH_OP(inner, block) { each_dim(p, inner, visit); }
  }
}

// Notes the atoms of x, and returns how many of them its text has.
static size_t collect_atoms(plumb_printer *p, plumb_dim x) {
  size_t length = 0;
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++)
    for (int k = 0; k < term->degree; k++) {
      const plumb_atom *atom = term->factors[k];
      atom_note *note = note_of(p, atom);
      if (!note->length) {
        note->length = 1 + (atom->left ? collect_atoms(p, atom->left) : 0);
        symbol_group *group = group_of(p, atom->dim);
        if (atom->kind == PLUMB_ATOM_SYMBOL) {
          note->length = 1;
          PLUMB_PUSH(p->b->arena, group->symbols, atom);
        } else {
          note->length += collect_atoms(p, atom->right);
          note->is_named = note->length > LONGEST_INLINE_ATOM;
          if (note->is_named) PLUMB_PUSH(p->b->arena, group->named, atom);
        }
      }
      length += note->is_named ? 1 : note->length;
    }
  return length;
}

static void collect(plumb_printer *p, plumb_dim x) { (void)collect_atoms(p, x); }

void plumb_collect_symbols(plumb_printer *p, MlirModule module) {
  PLUMB_EACH_OP(op, mlirModuleGetBody(module)) { each_dim(p, op, collect); }
}

// A name that could be taken for anything else is quoted.
static void print_name(plumb_text *text, const char *name) {
  bool is_plain = isalpha((unsigned char)*name) || *name == '_';
  for (const char *c = name; *c; c++) is_plain &= isalnum((unsigned char)*c) || strchr("_.", *c);
  if (is_plain && plumb_word_position("as in below floordiv min max broadcast", name) < 0)
    plumb_print(text, "%s", name);
  else plumb_print_quoted(text, name);
}

static void print_call(plumb_printer *p, const plumb_atom *atom) {
  plumb_print(&p->text, "%s(", plumb_atom_names[atom->kind]);
  plumb_print_dim(p, atom->left);
  plumb_print(&p->text, ", ");
  plumb_print_dim(p, atom->right);
  plumb_print(&p->text, ")");
}

static void print_atom(plumb_text *text, const plumb_atom *atom, void *p) {
  if (atom->kind == PLUMB_ATOM_SYMBOL) print_name(text, atom->name);
  else if (note_of(p, atom)->is_named) plumb_print(text, "$%zu", note_of(p, atom)->name);
  else print_call(p, atom);
}

void plumb_print_dim(plumb_printer *p, plumb_dim x) {
  plumb_dim_print_with(&p->text, x, print_atom, p);
}

static void declare_symbol(plumb_printer *p, const plumb_atom *symbol) {
  plumb_print(&p->text, "  ");
  print_name(&p->text, symbol->name);
  if (strcmp(symbol->declared, symbol->name) != 0) {
    plumb_print(&p->text, " as ");
    print_name(&p->text, symbol->declared);
  }
  if (symbol->left) {
    plumb_print(&p->text, " below ");
    plumb_print_dim(p, symbol->left);
  } else if (symbol->range.low != 0 || symbol->range.high != PLUMB_MAX_DIMENSION) {
    plumb_print(&p->text, " in [%" PRId64 ", %" PRId64 "]", symbol->range.low, symbol->range.high);
  }
  plumb_print(&p->text, "\n");
}

// Declares the named atoms within x, each after those within it.
static void declare_named_atoms(plumb_printer *p, symbol_group *group, plumb_dim x) {
  for (const plumb_term *term = x->terms; term < x->terms + x->count; term++)
    for (int k = 0; k < term->degree; k++) {
      const plumb_atom *atom = term->factors[k];
      atom_note *note = note_of(p, atom);
      if (atom->kind == PLUMB_ATOM_SYMBOL || note->name) continue;
      declare_named_atoms(p, group, atom->left);
      declare_named_atoms(p, group, atom->right);
      if (!note->is_named) continue;
      note->name = ++group->names;
      plumb_print(&p->text, "  $%zu = ", note->name);
      print_call(p, atom);
      plumb_print(&p->text, "\n");
    }
}

static int by_number(const void *first, const void *second) {
  const plumb_atom *x = *(const plumb_atom *const *)first, *y = *(const plumb_atom *const *)second;
  return (x->number > y->number) - (x->number < y->number);
}

static void declare_group_of(plumb_printer *p, plumb_dim x) {
  symbol_group *group = group_of(p, x);
  if (group->is_declared) return;
  group->is_declared = true;
  qsort((void *)group->symbols.items, group->symbols.count, sizeof(plumb_atom *), by_number);
  plumb_print(&p->text, x->symbols == &p->b->symbols ? "symbols {\n" : "axes {\n");
  for (size_t i = 0; i < group->symbols.count; i++) {
    const plumb_atom *symbol = group->symbols.items[i];
    if (symbol->left) declare_named_atoms(p, group, symbol->left);
    declare_symbol(p, symbol);
  }
  for (size_t i = 0; i < group->named.count; i++)
    declare_named_atoms(p, group, group->named.items[i]->dim);
  plumb_print(&p->text, "}\n");
}

void plumb_declare_symbols(plumb_printer *p, MlirOperation op) {
  each_dim(p, op, declare_group_of);
}
