// parameters.c: lets layers share a kernel though each has symbols of its own, as the layers of a
// decoder do for the lengths of their KV caches. The kernel is written in terms of the first inputs
// whose axes have those names, and each launch says what these stand for.
#include <string.h>

#include "ir/encoding/panels.h"
#include "schedule/outliner.h"

// Replaces each size in the kernel's types and attributes by what `visit` makes of it.
static void map_sizes(plumb_builder *b, MlirOperation kernel,
                      plumb_dim (*visit)(void *user, plumb_dim size), void *user) {
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
      MlirNamedAttribute attribute = mlirOperationGetAttribute(op, i);
      plumb_dims old = plumb_dims_in(attribute.attribute);
      if (!old.count) continue;
      plumb_dim *sizes = PLUMB_NEW(b->arena, plumb_dim, old.count);
      for (size_t k = 0; k < old.count; k++) sizes[k] = visit(user, old.items[k]);
      plumb_set_dims(b, op, mlirIdentifierStr(attribute.name).data, old.count, sizes);
    }
    if (!mlirOperationGetNumResults(op)) continue;
    MlirValue x = plumb_result(op);
    plumb_shape shape = *plumb_shape_of(b, x);
    if (plumb_shape_is_static(&shape))
      continue;  // It may be a weight, which must keep its encoding.
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = visit(user, shape.dims[i]);
    mlirValueSetType(x, plumb_panels_type(b, plumb_type_of(b, x), &shape, plumb_panels_of(b, x)));
  }
}

typedef struct usage {
  plumb_table used;  // By symbol.
  bool has_counter;
} usage;

static plumb_dim note_symbols(void *user, plumb_dim size) {
  usage *u = user;
  plumb_symbol_list symbols = plumb_dim_symbols_in(size);
  for (size_t i = 0; i < symbols.count; i++) {
    *plumb_table_at_pointer(&u->used, symbols.items[i]) = u;
    u->has_counter |= symbols.items[i]->left != NULL;
  }
  return size;
}

static plumb_dim with_parameters(void *user, plumb_dim size) {
  const plumb_kernel_arguments *given = user;
  return plumb_dim_rename(size, given->arguments.count, given->arguments.items,
                          given->parameters.items);
}

// Proofs about a kernel use no more of a symbol than its range.
static bool may_stand_for(const plumb_atom *x, const plumb_atom *y) {
  return x->range.low == y->range.low && x->range.high == y->range.high &&
         strcmp(x->declared, y->declared) == 0;
}

static bool has_namesakes(plumb_dims symbols) {
  for (size_t i = 0; i < symbols.count; i++)
    if (strcmp(symbols.items[i]->latest->name, symbols.items[i]->latest->declared) != 0)
      return true;
  return false;
}

plumb_kernel_arguments plumb_generalize_kernel(plumb_outliner *o, MlirOperation kernel) {
  plumb_builder *b = o->b;
  plumb_kernel_arguments given = {0};
  if (!has_namesakes(o->symbols)) return given;
  usage u = {.used.arena = b->arena};
  map_sizes(b, kernel, note_symbols, &u);
  if (u.has_counter) return given;  // Its bound is in terms of the symbols as they are.
  bool *is_taken = PLUMB_NEW(b->arena, bool, o->symbols.count);
  for (size_t i = 0; i < o->symbols.count; i++) {
    const plumb_atom *symbol = o->symbols.items[i]->latest;
    if (!*plumb_table_at_pointer(&u.used, symbol)) continue;
    size_t first = 0;
    while (is_taken[first] || !may_stand_for(o->symbols.items[first]->latest, symbol)) first++;
    is_taken[first] = true;
    if (first == i) continue;
    PLUMB_PUSH(b->arena, given.parameters, o->symbols.items[first]);
    PLUMB_PUSH(b->arena, given.arguments, symbol->dim);
  }
  if (given.arguments.count) map_sizes(b, kernel, with_parameters, &given);
  return given;
}
