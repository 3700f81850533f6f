// signatures.c: what a module says about its functions.
#include <string.h>

#include "ir/tensor/entry.h"
#include "module/describe.h"

static plumb_dim size_in_version(void *axes, const plumb_atom *axis) {
  return ((const plumb_axis_sizes *)axes)->items[axis->number].size;
}

static plumb_dim first_axis_with(void *user, const plumb_atom *symbol) {
  const plumb_axis_size *axis = ((const plumb_axis_sizes *)user)->items;
  while (axis->size != symbol->dim) axis++;
  return axis->symbol;
}

static bool is_known_at_entry(const plumb_entry_point *entry, plumb_dim x) {
  return plumb_is_known_at_entry(entry->versions.items[0], x);
}

// What x, a size in the first version that is known at entry, would be in another.
static plumb_dim in_version(const plumb_entry_point *entry, plumb_dim x, size_t version) {
  if (plumb_dim_is_static(x)) return x;
  plumb_symbols *axis_symbols = entry->axes[0].items[0].symbol->symbols;
  plumb_dim in_axes = plumb_dim_substitute(axis_symbols, x, first_axis_with, &entry->axes[0]);
  return plumb_dim_substitute(x->symbols, in_axes, size_in_version, &entry->axes[version]);
}

static bool are_always_equal(const plumb_entry_point *entry, size_t first, size_t second) {
  for (size_t i = 0; i < entry->versions.count; i++)
    if (entry->axes[i].items[first].size != entry->axes[i].items[second].size) return false;
  return true;
}

static bool is_always_constant(const plumb_entry_point *entry, size_t axis) {
  plumb_dim size = entry->axes[0].items[axis].size;
  for (size_t i = 1; i < entry->versions.count; i++)
    if (entry->axes[i].items[axis].size != size) return false;
  return plumb_dim_is_static(size);
}

static void assign_symbol(plumb_builder *b, plumb_entry_point *entry, size_t axis) {
  entry->symbol_of_axis[axis] = -1;
  if (is_always_constant(entry, axis)) return;
  size_t symbol = 0;
  while (symbol < entry->symbols.count &&
         !are_always_equal(entry, (size_t)entry->symbols.items[symbol]->latest->number, axis))
    symbol++;
  if (symbol == entry->symbols.count)
    PLUMB_PUSH(b->arena, entry->symbols, entry->axes[0].items[axis].symbol);
  entry->symbol_of_axis[axis] = (int32_t)symbol;
}

// Gives symbols to the axes of the caller's inputs, or else to those of the variables.
static void assign_symbols(plumb_builder *b, plumb_entry_point *entry, bool of_variables) {
  PLUMB_EACH_OP(op, plumb_body(entry->versions.items[0], 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT || plumb_has_variable(op) != of_variables) continue;
    plumb_dims axes = plumb_get_axis_symbols(op);
    for (size_t i = 0; i < axes.count; i++)
      if (axes.items[i]->latest) assign_symbol(b, entry, (size_t)axes.items[i]->latest->number);
  }
}

plumb_entry_point plumb_read_entry_point(plumb_builder *b, MlirOperation first_version) {
  plumb_entry_point entry = {.versions = plumb_versions_of(b, first_version)};
  entry.axes = PLUMB_NEW(b->arena, plumb_axis_sizes, entry.versions.count);
  for (size_t i = 0; i < entry.versions.count; i++)
    entry.axes[i] = plumb_axis_sizes_in(b, entry.versions.items[i]);
  entry.symbol_of_axis = PLUMB_NEW(b->arena, int32_t, entry.axes[0].count);
  assign_symbols(b, &entry, false);
  entry.input_symbol_count = entry.symbols.count;
  assign_symbols(b, &entry, true);
  entry.state = plumb_state_accesses_of(b, first_version);
  return entry;
}

static plumb_module_dimension describe_size(const plumb_entry_point *entry, plumb_dim size) {
  if (plumb_dim_is_static(size)) return (plumb_module_dimension){plumb_dim_value(size), -1};
  plumb_module_dimension dimension = {-1, -1, plumb_dim_declared_text(size)};
  if (size == size->latest->dim && is_known_at_entry(entry, size))
    dimension.symbol =
        entry->symbol_of_axis[first_axis_with(&entry->axes[0], size->latest)->latest->number];
  if (dimension.symbol >= (int32_t)entry->input_symbol_count) dimension.symbol = -1;
  return dimension;
}

static plumb_module_tensor describe_tensor(plumb_builder *b, const plumb_entry_point *entry,
                                           const char *name, MlirValue x, bool is_signless,
                                           plumb_module_dimension **dimensions) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  *dimensions = PLUMB_NEW(b->arena, plumb_module_dimension, (size_t)shape->rank);
  for (int i = 0; i < shape->rank; i++) (*dimensions)[i] = describe_size(entry, shape->dims[i]);
  plumb_type type = plumb_type_of(b, x);
  return (plumb_module_tensor){name,
                               type,
                               type,
                               *dimensions,
                               (size_t)shape->rank,
                               .is_signed = plumb_type_kind(type) == PLUMB_SIGNED && !is_signless};
}

plumb_module_tensor plumb_describe_input(plumb_builder *b, const plumb_entry_point *entry,
                                         MlirOperation op) {
  plumb_module_dimension *dimensions;
  plumb_module_tensor input = describe_tensor(b, entry, plumb_get_label(op), plumb_result(op),
                                              plumb_is_signless(op), &dimensions);
  plumb_dims declared = plumb_get_axis_symbols(op);
  for (size_t i = 0; i < declared.count; i++) {
    const plumb_atom *axis = declared.items[i]->latest;
    int32_t symbol = axis ? entry->symbol_of_axis[axis->number] : -1;
    if (symbol >= 0) dimensions[i] = (plumb_module_dimension){-1, symbol, axis->declared};
  }
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
    if (strcmp(plumb_type_name(type), plumb_get_declared(op)) == 0) input.source_type = type;
  return input;
}

static MlirOperation yield_of(const plumb_entry_point *entry, size_t version) {
  return mlirBlockGetTerminator(plumb_body(entry->versions.items[version], 0));
}

// A result has the dimensions that the first version gives it, if the other versions agree. A
// version in which it is empty does not count, since a Reshape of an empty tensor can have a
// strange shape.
static plumb_module_tensor describe_result(plumb_builder *b, const plumb_entry_point *entry,
                                           size_t index) {
  MlirOperation yield = yield_of(entry, 0);
  MlirValue x = plumb_operand(yield, index);
  plumb_module_dimension *dimensions;
  plumb_module_tensor result =
      describe_tensor(b, entry, plumb_label_of_result(entry->versions.items[0], index), x,
                      plumb_is_signless(entry->versions.items[0]), &dimensions);
  for (size_t version = 1; version < entry->versions.count; version++) {
    MlirValue other = plumb_operand(yield_of(entry, version), index);
    if (plumb_dim_is(plumb_count_of(b, other), 0)) continue;
    for (int i = 0; i < (int)result.rank; i++) {
      plumb_dim size = plumb_size_of(b, x, i);
      if (is_known_at_entry(entry, size) &&
          in_version(entry, size, version) != plumb_size_of(b, other, i))
        dimensions[i] =
            (plumb_module_dimension){-1, -1, plumb_format(b->arena, "%s_%d", result.name, i)};
    }
  }
  return result;
}

static bool makes_claim(plumb_builder *b, MlirOperation function, const char *claim) {
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_CHECK && !strcmp(plumb_get_claim(op), claim)) return true;
  }
  return false;
}

// Whether a check of the first version is a condition on the inputs' shapes in every version.
static bool is_condition(plumb_builder *b, const plumb_entry_point *entry, MlirOperation check) {
  plumb_dim margin = plumb_get_margin(check);
  if (!is_known_at_entry(entry, margin)) return false;
  for (size_t i = 1; i < entry->versions.count; i++)
    if (!makes_claim(b, entry->versions.items[i], plumb_get_claim(check)) &&
        !plumb_dim_at_least(in_version(entry, margin, i), 0))
      return false;
  return true;
}

static plumb_module_tensor as_passed(plumb_module_tensor tensor, bool is_complex) {
  if (!is_complex) return tensor;
  tensor.source_type = tensor.type = tensor.type == PLUMB_F32 ? PLUMB_CF32 : PLUMB_CF64;
  tensor.rank--;
  return tensor;
}

plumb_module_function plumb_describe_function(plumb_builder *b, MlirOperation function) {
  plumb_entry_point entry = plumb_read_entry_point(b, function);
  PLUMB_LIST(plumb_module_tensor) inputs = {0}, results = {0};
  PLUMB_LIST(const char *) names = {0}, conditions = {0};
  for (size_t i = 0; i < entry.input_symbol_count; i++)
    PLUMB_PUSH(b->arena, names, entry.symbols.items[i]->latest->declared);
  size_t port = 0;
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind == PLUMB_OP_CHECK && is_condition(b, &entry, op))
      PLUMB_PUSH(b->arena, conditions, plumb_get_claim(op));
    if (kind != PLUMB_OP_INPUT) continue;
    bool is_complex = plumb_is_complex_port(function, false, port++);
    if (!plumb_has_variable(op))
      PLUMB_PUSH(b->arena, inputs, as_passed(plumb_describe_input(b, &entry, op), is_complex));
  }
  for (size_t i = 0; i < plumb_operand_count(yield_of(&entry, 0)); i++)
    if (!plumb_variable_of_result(function, i))
      PLUMB_PUSH(
          b->arena, results,
          as_passed(describe_result(b, &entry, i), plumb_is_complex_port(function, true, i)));
  return (plumb_module_function){.name = plumb_get_label(function),
                                 .inputs = inputs.items,
                                 .results = results.items,
                                 .input_count = inputs.count,
                                 .result_count = results.count,
                                 .symbols = names.items,
                                 .symbol_count = names.count,
                                 .conditions = conditions.items,
                                 .condition_count = conditions.count};
}
