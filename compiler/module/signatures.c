// signatures.c: what a module says about its functions.
#include <mlir-c/BuiltinAttributes.h>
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

// Whether x, a size in the first version, depends on no more than the shapes of the inputs.
static bool is_known_at_entry(const plumb_entry_point *entry, plumb_dim x) {
  size_t count = plumb_get_symbols(entry->versions.items[0]).count;
  return !x->latest || (size_t)x->latest->number < count;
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

plumb_entry_point plumb_read_entry_point(plumb_builder *b, MlirOperation first_version) {
  plumb_entry_point entry = {.versions = plumb_versions_of(b, first_version)};
  entry.axes = PLUMB_NEW(b->arena, plumb_axis_sizes, entry.versions.count);
  for (size_t i = 0; i < entry.versions.count; i++)
    entry.axes[i] = plumb_axis_sizes_in(b, entry.versions.items[i]);
  entry.symbol_of_axis = PLUMB_NEW(b->arena, int32_t, entry.axes[0].count);
  for (size_t axis = 0; axis < entry.axes[0].count; axis++) {
    entry.symbol_of_axis[axis] = -1;
    if (is_always_constant(&entry, axis)) continue;
    size_t symbol = 0;
    while (symbol < entry.symbols.count &&
           !are_always_equal(&entry, (size_t)entry.symbols.items[symbol]->latest->number, axis))
      symbol++;
    if (symbol == entry.symbols.count)
      PLUMB_PUSH(b->arena, entry.symbols, entry.axes[0].items[axis].symbol);
    entry.symbol_of_axis[axis] = (int32_t)symbol;
  }
  return entry;
}

static plumb_module_dimension describe_size(const plumb_entry_point *entry, plumb_dim size) {
  if (plumb_dim_is_static(size)) return (plumb_module_dimension){plumb_dim_value(size), -1};
  plumb_module_dimension dimension = {-1, -1, plumb_dim_declared_text(size)};
  if (size == size->latest->dim && is_known_at_entry(entry, size))
    dimension.symbol =
        entry->symbol_of_axis[first_axis_with(&entry->axes[0], size->latest)->latest->number];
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

static plumb_module_tensor describe_input(plumb_builder *b, const plumb_entry_point *entry,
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
  MlirAttribute label = mlirArrayAttrGetElement(plumb_labels_attr(yield), (intptr_t)index);
  MlirValue x = plumb_operand(yield, index);
  plumb_module_dimension *dimensions;
  plumb_module_tensor result =
      describe_tensor(b, entry, plumb_copy_ref(b, mlirStringAttrGetValue(label)), x,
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

static void fold_complex_pairs(MlirOperation function, bool are_results, size_t count,
                               plumb_module_tensor *tensors) {
  for (size_t i = 0; i < count; i++) {
    if (!plumb_is_complex_port(function, are_results, i)) continue;
    tensors[i].type = tensors[i].type == PLUMB_F32 ? PLUMB_CF32 : PLUMB_CF64;
    tensors[i].source_type = tensors[i].type;
    tensors[i].rank--;
  }
}

plumb_module_function plumb_describe_function(plumb_builder *b, MlirOperation function) {
  plumb_entry_point entry = plumb_read_entry_point(b, function);
  PLUMB_LIST(plumb_module_tensor) inputs = {0}, results = {0};
  PLUMB_LIST(const char *) names = {0}, conditions = {0};
  for (size_t i = 0; i < entry.symbols.count; i++)
    PLUMB_PUSH(b->arena, names, entry.symbols.items[i]->latest->declared);
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind == PLUMB_OP_INPUT) PLUMB_PUSH(b->arena, inputs, describe_input(b, &entry, op));
    if (kind == PLUMB_OP_CHECK && is_condition(b, &entry, op))
      PLUMB_PUSH(b->arena, conditions, plumb_get_claim(op));
  }
  for (size_t i = 0; i < plumb_operand_count(yield_of(&entry, 0)); i++)
    PLUMB_PUSH(b->arena, results, describe_result(b, &entry, i));
  fold_complex_pairs(function, false, inputs.count, inputs.items);
  fold_complex_pairs(function, true, results.count, results.items);
  return (plumb_module_function){plumb_get_label(function),
                                 inputs.items,
                                 results.items,
                                 inputs.count,
                                 results.count,
                                 names.items,
                                 names.count,
                                 conditions.items,
                                 conditions.count};
}
