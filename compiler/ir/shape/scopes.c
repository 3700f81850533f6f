#include "ir/shape/scopes.h"

#include <mlir-c/BuiltinAttributes.h>

#include "ir/ops.h"

typedef struct scope {
  plumb_builder *b;
  plumb_table has_value;                   // By symbol.
  PLUMB_LIST(const plumb_atom *) defined;  // In order. Leaving a region takes its own off the end.
  int last_number;
  plumb_table symbols_in;  // By polynomial.
} scope;

static void use(scope *s, plumb_dim x) {
  if (plumb_dim_is_static(x)) return;
  plumb_symbol_list *symbols = PLUMB_RECORD_FOR(&s->symbols_in, plumb_symbol_list, x);
  if (!symbols->count) *symbols = plumb_dim_symbols_in(x);
  for (size_t i = 0; i < symbols->count; i++)
    if (!*plumb_table_at_pointer(&s->has_value, symbols->items[i]))
      plumb_refuse(s->b, "the symbol '%s' has no value here", symbols->items[i]->name);
}

static void use_all(scope *s, plumb_dims dims) {
  for (size_t i = 0; i < dims.count; i++) use(s, dims.items[i]);
}

static void use_types_of(scope *s, MlirOperation op) {
  for (intptr_t i = 0; i < mlirOperationGetNumResults(op); i++) {
    const plumb_shape *shape = plumb_shape_of(s->b, mlirOperationGetResult(op, i));
    use_all(s, (plumb_dims){(size_t)shape->rank, shape->dims});
  }
}

static const plumb_atom *define(scope *s, plumb_dim x, bool is_counter) {
  const plumb_atom *symbol = plumb_dim_as_atom(x);
  if (!symbol || symbol->kind != PLUMB_ATOM_SYMBOL || (symbol->left != NULL) != is_counter)
    plumb_refuse(s->b, "%s cannot be given a value here", plumb_dim_text(x));
  if (symbol->number <= s->last_number)
    plumb_refuse(
        s->b, "the symbol '%s' is given a value twice, or before one that is declared ahead of it",
        symbol->name);
  s->last_number = symbol->number;
  *plumb_table_at_pointer(&s->has_value, symbol) = s;
  PLUMB_PUSH(s->b->arena, s->defined, symbol);
  return symbol;
}

// The sizes of a branch's or a loop's values are never checked, so nothing may be claimed of them.
static void define_sizes(scope *s, plumb_dims symbols) {
  for (size_t i = 0; i < symbols.count; i++) {
    const plumb_atom *symbol = define(s, symbols.items[i], false);
    if (symbol->range.low != 0 || symbol->range.high != PLUMB_MAX_DIMENSION)
      plumb_refuse(s->b, "the symbol '%s' cannot have a range", symbol->name);
  }
}

static void forget_since(scope *s, size_t count) {
  while (s->defined.count > count)
    *plumb_table_at_pointer(&s->has_value, s->defined.items[--s->defined.count]) = NULL;
}

static void visit_block(scope *s, MlirBlock block);

static void visit_regions(scope *s, MlirOperation op) {
  bool is_loop = plumb_kind_of(s->b, op) == PLUMB_OP_LOOP;
  size_t outer = s->defined.count;
  use(s, is_loop ? plumb_get_trips(op) : plumb_get_condition(op));
  if (is_loop) {
    define_sizes(s, plumb_get_between(op));
    forget_since(s, outer);  // Only the program's own copies use these.
    (void)define(s, plumb_get_counter(op), true);
    define_sizes(s, plumb_get_within(op));
  }
  for (int region = 0; region < plumb_region_count(op); region++) {
    visit_block(s, plumb_body(op, region));
    forget_since(s, outer);
  }
  s->b->loc = mlirOperationGetLocation(op);
  define_sizes(s, plumb_get_symbols(op));
}

static void visit_block(scope *s, MlirBlock block) {
  PLUMB_EACH_OP(op, block) {
    plumb_op_kind kind = plumb_kind_of(s->b, op);
    s->b->loc = mlirOperationGetLocation(op);
    if (kind == PLUMB_OP_BIND) (void)define(s, plumb_get_symbol(op), false);
    if (plumb_region_count(op)) visit_regions(s, op);
    else PLUMB_EACH_ATTRIBUTE(attribute, kind) {
        if (attribute->kind == PLUMB_ATTRIBUTE_DIM || attribute->kind == PLUMB_ATTRIBUTE_DIMS)
          use_all(s, plumb_get_dims(op, attribute->name));
      }
    MlirAttribute origin = plumb_origin_attr(op);
    for (intptr_t i = 1; origin.ptr && i < mlirArrayAttrGetNumElements(origin); i++)
      use_all(s, plumb_dims_in(mlirArrayAttrGetElement(origin, i)));
    use_types_of(s, op);
  }
}

void plumb_verify_scopes(plumb_builder *b, MlirModule module) {
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    if (plumb_kind_of(b, function) != PLUMB_OP_FUNCTION) continue;
    scope s = {
        .b = b, .has_value.arena = b->arena, .last_number = -1, .symbols_in.arena = b->arena};
    b->loc = mlirOperationGetLocation(function);
    plumb_dims symbols = plumb_get_symbols(function);
    for (size_t i = 0; i < symbols.count; i++)
      if (define(&s, symbols.items[i], false)->number != (int)i)
        plumb_refuse(b, "a function's symbols must be the first that are declared, in their order");
    visit_block(&s, plumb_body(function, 0));
  }
}
