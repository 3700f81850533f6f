#include "ir/shape/inputs.h"

#include "ir/shape/checks.h"

static const plumb_range any_size = {0, PLUMB_MAX_DIMENSION};

static void add_axis(plumb_builder *b, const char *input, const char *name) {
  plumb_inputs *inputs = b->inference.inputs;
  size_t index = inputs->axes.count;
  plumb_dim *first = (plumb_dim *)plumb_table_at_string(&inputs->first_named, name);
  const char *distinct = *first ? plumb_format(b->arena, "%s.%s", input, name) : name;
  plumb_input_axis axis = {
      .symbol = plumb_dim_declared_symbol(&inputs->axis_symbols, distinct, name, any_size),
      .namesake = *first ? (size_t)(*first)->latest->number : index,
      .has_namesakes = *first != NULL,
      .bound_to = index,
      .same_as = index,
      .range = any_size};
  if (*first) inputs->axes.items[axis.namesake].has_namesakes = true;
  else *first = axis.symbol;
  PLUMB_PUSH(b->arena, inputs->axes, axis);
}

static plumb_dim new_size(plumb_builder *b, const plumb_input_axis *axis) {
  const plumb_atom *own = axis->symbol->latest;
  if (axis->same_as != (size_t)own->number)
    return b->inference.inputs->axes.items[axis->same_as].size;
  if (axis->range.low == axis->range.high) return plumb_dim_of(b, axis->range.low);
  plumb_dim symbol = plumb_dim_declared_symbol(&b->symbols, own->name, own->declared, axis->range);
  PLUMB_PUSH(b->arena, b->inference.inputs->symbols, symbol);
  MlirLocation here = b->loc;
  if (axis->range.low > any_size.low) {
    b->loc = axis->low_cause;
    plumb_check_range(b, symbol, (plumb_range){any_size.low, axis->range.high});
  }
  if (axis->range.high < any_size.high) {
    b->loc = axis->high_cause;
    plumb_check_range(b, symbol, (plumb_range){axis->range.low, any_size.high});
  }
  b->loc = here;
  return symbol;
}

plumb_dim plumb_declare_axis(plumb_builder *b, const char *input, const char *name) {
  size_t index = b->inference.inputs->declared++;
  if (index == b->inference.inputs->axes.count) add_axis(b, input, name);
  plumb_input_axis *axis = &b->inference.inputs->axes.items[index];
  axis->size = new_size(b, axis);
  return axis->symbol;
}

static plumb_dim size_of_axis(void *inputs, const plumb_atom *symbol) {
  return ((plumb_inputs *)inputs)->axes.items[symbol->number].size;
}

plumb_dim plumb_in_attempt(plumb_builder *b, plumb_dim x) {
  return plumb_dim_substitute(&b->symbols, x, size_of_axis, b->inference.inputs);
}

plumb_input_axis *plumb_axis_of(plumb_builder *b, const plumb_atom *atom) {
  if (!b->inference.inputs || !atom || atom->kind != PLUMB_ATOM_SYMBOL ||
      (size_t)atom->number >= b->inference.inputs->symbols.count)
    return NULL;
  const plumb_atom *own =
      *plumb_table_at_string(&b->inference.inputs->axis_symbols.names, atom->name);
  return &b->inference.inputs->axes.items[own->number];
}

static plumb_dim axis_symbol(void *b, const plumb_atom *symbol) {
  return plumb_axis_of(b, symbol)->symbol;
}

plumb_dim plumb_in_axis_symbols(plumb_builder *b, plumb_dim x) {
  return plumb_axis_of(b, x->latest) ? plumb_lasting_size(b, x) : NULL;
}

plumb_dim plumb_lasting_size(plumb_builder *b, plumb_dim x) {
  if (x->latest && !plumb_axis_of(b, x->latest)) return NULL;
  return plumb_dim_substitute(&b->inference.inputs->axis_symbols, x, axis_symbol, b);
}

static bool fits_i32(int64_t x) { return x < INT32_MAX && x > INT32_MIN; }

plumb_input_axis *plumb_solve_for_axis(plumb_builder *b, plumb_dim margin, plumb_range *range) {
  int64_t constant = plumb_dim_value(margin);
  plumb_dim varying = plumb_dim_plus(margin, -constant);
  if (varying->count != 1 || varying->terms[0].degree != 1) return NULL;
  const plumb_atom *atom = varying->terms[0].factors[0];
  int64_t slope = varying->terms[0].coefficient;
  if (atom->kind == PLUMB_ATOM_QUOTIENT) {
    int64_t divisor = plumb_dim_is_static(atom->right) ? plumb_dim_value(atom->right) : 0;
    if (slope != 1 || divisor < 1 || !fits_i32(divisor) || !fits_i32(constant)) return NULL;
    // floor(a / c) + k >= 0 exactly if a + k * c >= 0. This is the condition that a window fits an
    // image.
    return plumb_solve_for_axis(b, plumb_dim_plus(atom->left, constant * divisor), range);
  }
  if (atom->kind != PLUMB_ATOM_SYMBOL) return NULL;
  *range = any_size;
  if (slope > 0) range->low = -plumb_atom_apply(PLUMB_ATOM_QUOTIENT, constant, slope);
  else range->high = plumb_atom_apply(PLUMB_ATOM_QUOTIENT, constant, -slope);
  return &b->inference.inputs->axes.items[atom->number];
}

// The axis that holds the range of all that are known to equal this one.
static plumb_input_axis *representative(plumb_builder *b, plumb_input_axis *axis) {
  while (axis != &b->inference.inputs->axes.items[axis->same_as])
    axis = &b->inference.inputs->axes.items[axis->same_as];
  return axis;
}

static plumb_range intersection(plumb_range x, plumb_range y) {
  return (plumb_range){x.low > y.low ? x.low : y.low, x.high < y.high ? x.high : y.high};
}

bool plumb_narrow_axis(plumb_builder *b, plumb_input_axis *axis, plumb_range range) {
  axis = representative(b, axis);
  plumb_range *known = &axis->range;
  range = intersection(range, *known);
  if (range.low > range.high || (range.low == known->low && range.high == known->high))
    return false;
  if (range.low > known->low) axis->low_cause = b->loc;
  if (range.high < known->high) axis->high_cause = b->loc;
  *known = range;
  return true;
}

bool plumb_unify_axes(plumb_builder *b, plumb_input_axis *first, plumb_input_axis *second) {
  first = representative(b, first);
  second = representative(b, second);
  if (first > second) return plumb_unify_axes(b, second, first);
  plumb_range both = intersection(first->range, second->range);
  if (first == second || both.low > both.high) return false;
  if (both.low > first->range.low) first->low_cause = second->low_cause;
  if (both.high < first->range.high) first->high_cause = second->high_cause;
  first->range = both;
  second->same_as = first->same_as;
  return true;
}

void plumb_import_again(plumb_builder *b, const plumb_input_axis *axis) {
  if (!axis->has_namesakes && !b->inference.inputs->is_stale) longjmp(*b->inference.restart, 1);
  b->inference.inputs->is_stale = true;
}
