// signatures.c: what a module's signatures need of functions that were parsed.
#include <mlir-c/BuiltinAttributes.h>

#include "import/plumb/plumb.h"
#include "ir/ops.h"
#include "ir/shape/versions.h"
#include "ir/tensor/state.h"

typedef PLUMB_LIST(MlirValue) value_list;

static value_list inputs_of(plumb_builder *b, MlirOperation function) {
  value_list inputs = {0};
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_OP_INPUT) PLUMB_PUSH(b->arena, inputs, plumb_result(op));
  }
  return inputs;
}

static value_list results_of(plumb_builder *b, MlirOperation function) {
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
  value_list results = {0};
  for (size_t i = 0; i < plumb_operand_count(yield); i++)
    PLUMB_PUSH(b->arena, results, plumb_operand(yield, i));
  return results;
}

static void supply_labels(plumb_builder *b, MlirOperation function) {
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
  if (plumb_has_labels(yield)) return;
  size_t count = plumb_operand_count(yield);
  MlirAttribute *labels = PLUMB_NEW(b->arena, MlirAttribute, count);
  for (size_t i = 0; i < count; i++)
    labels[i] = mlirStringAttrGet(b->context, plumb_ref(plumb_format(b->arena, "result%zu", i)));
  plumb_set(yield, "labels", mlirArrayAttrGet(b->context, (intptr_t)count, labels));
}

// For a function that states none: each dynamic axis is called as its size is.
static void supply_axis_symbols(plumb_builder *b, value_list inputs) {
  for (size_t k = 0; k < inputs.count; k++)
    if (plumb_has_axis_symbols(plumb_producer(inputs.items[k]))) return;
  plumb_symbols *axes = PLUMB_NEW(b->arena, plumb_symbols, 1);
  plumb_init_symbols(b, axes);
  for (size_t k = 0; k < inputs.count; k++) {
    plumb_shape shape = *plumb_shape_of(b, inputs.items[k]);
    if (plumb_shape_is_static(&shape)) continue;
    for (int i = 0; i < shape.rank; i++) {
      const plumb_atom *symbol = shape.dims[i]->latest;
      if (symbol)
        shape.dims[i] = plumb_dim_declared_symbol(axes, symbol->name, symbol->declared,
                                                  (plumb_range){0, PLUMB_MAX_DIMENSION});
    }
    plumb_set_axis_symbols(b, plumb_producer(inputs.items[k]), (size_t)shape.rank, shape.dims);
  }
}

static bool is_symbol(plumb_dim x) { return x->latest && x == x->latest->dim && !x->latest->left; }

static void admit_inputs(plumb_builder *b, MlirOperation function, value_list inputs) {
  plumb_dims symbols = plumb_get_symbols(function);
  bool *is_bound = PLUMB_NEW(b->arena, bool, symbols.count);
  int axis_count = 0;
  for (size_t k = 0; k < inputs.count; k++) {
    MlirOperation op = plumb_producer(inputs.items[k]);
    const plumb_shape *shape = plumb_shape_of(b, inputs.items[k]);
    plumb_dims axes = plumb_get_axis_symbols(op);
    b->loc = mlirOperationGetLocation(op);
    for (int i = 0; i < shape->rank; i++) {
      plumb_dim size = shape->dims[i], axis = axes.count ? axes.items[i] : NULL;
      bool is_dynamic = !plumb_dim_is_static(size);
      if (is_dynamic && (!is_symbol(size) || (size_t)size->latest->number >= symbols.count))
        plumb_refuse(b,
                     "each size of an input must be a constant or one of its function's symbols");
      if (is_dynamic) is_bound[size->latest->number] = true;
      else if (plumb_dim_value(size) > PLUMB_MAX_DIMENSION)
        plumb_unsupported(b, "a size of an input is larger than 2^40");
      bool fits = axis && !plumb_dim_is_static(axis)
                      ? is_symbol(axis) && axis->latest->number == axis_count++
                      : !is_dynamic && (!axis || plumb_dim_value(axis) == plumb_dim_value(size));
      if (!fits)
        plumb_refuse(b, "each dynamic axis of an input needs the next symbol of 'axes { ... }'");
    }
  }
  b->loc = mlirOperationGetLocation(function);
  for (size_t i = 0; i < symbols.count; i++)
    if (!is_bound[i])
      plumb_refuse(b, "the symbol '%s' is no size of an input", symbols.items[i]->latest->name);
}

static void admit_complex_ports(plumb_builder *b, plumb_dims ports, value_list values) {
  for (size_t i = 0; i < ports.count; i++) {
    size_t index = (size_t)plumb_dim_value(ports.items[i]);
    plumb_type type = index < values.count ? plumb_type_of(b, values.items[index]) : PLUMB_NO_TYPE;
    if ((type != PLUMB_F32 && type != PLUMB_F64) || !plumb_rank_of(b, values.items[index]) ||
        !plumb_dim_is(plumb_size_of(b, values.items[index], -1), 2))
      plumb_refuse(b, "a complex input or result must be of f32 or f64, with a last axis of 2");
  }
}

static bool are_alike(plumb_builder *b, value_list x, value_list y) {
  for (size_t i = 0; i < x.count && i < y.count; i++)
    if (plumb_type_of(b, x.items[i]) != plumb_type_of(b, y.items[i]) ||
        plumb_rank_of(b, x.items[i]) != plumb_rank_of(b, y.items[i]))
      return false;
  return x.count == y.count;
}

static bool have_same_axes(plumb_builder *b, MlirValue x, MlirValue y) {
  MlirAttribute axes = plumb_axis_symbols_attr(plumb_producer(x));
  return axes.ptr == plumb_axis_symbols_attr(plumb_producer(y)).ptr &&
         (axes.ptr || plumb_same_shape(plumb_shape_of(b, x), plumb_shape_of(b, y)));
}

static void admit_version(plumb_builder *b, MlirOperation version, MlirOperation first) {
  value_list inputs = inputs_of(b, version), firsts = first.ptr ? inputs_of(b, first) : inputs;
  bool fits = first.ptr && are_alike(b, inputs, firsts) &&
              are_alike(b, results_of(b, version), results_of(b, first));
  for (size_t i = 0; fits && i < inputs.count; i++)
    fits = have_same_axes(b, inputs.items[i], firsts.items[i]) &&
           plumb_variable_attr(plumb_producer(inputs.items[i])).ptr ==
               plumb_variable_attr(plumb_producer(firsts.items[i])).ptr;
  for (size_t i = 0, count = results_of(b, version).count; fits && i < count; i++)
    fits = plumb_variable_of_result(version, i) == plumb_variable_of_result(first, i);
  if (!fits)
    plumb_refuse(b, "a function with a guard must follow one with the same inputs and results");
  plumb_axis_sizes axes = plumb_axis_sizes_in(b, version);
  plumb_symbol_list used = plumb_dim_symbols_in(plumb_get_guard(version));
  for (size_t i = 0; i < used.count; i++)
    if ((size_t)used.items[i]->number >= axes.count ||
        axes.items[used.items[i]->number].symbol != used.items[i]->dim)
      plumb_refuse(b, "'%s', in the guard, is no axis of an input", used.items[i]->name);
}

void plumb_admit_signatures(plumb_builder *b, MlirModule module) {
  MlirOperation first = {0};
  plumb_table names = {.arena = b->arena};
  PLUMB_EACH_OP(function, mlirModuleGetBody(module)) {
    b->loc = mlirOperationGetLocation(function);
    if (plumb_kind_of(b, function) != PLUMB_OP_FUNCTION)
      plumb_unsupported(b,
                        "dispatches cannot be compiled from text; print the IR with "
                        "--emit=imported or --emit=tensor");
    value_list inputs = inputs_of(b, function);
    supply_labels(b, function);
    supply_axis_symbols(b, inputs);
    admit_inputs(b, function, inputs);
    admit_complex_ports(b, plumb_get_complex_inputs(function), inputs);
    admit_complex_ports(b, plumb_get_complex_results(function), results_of(b, function));
    if (!plumb_is_first_version(function)) {
      admit_version(b, function, first);
      continue;
    }
    void **taken = plumb_table_at_string(&names, plumb_get_label(function));
    if (*taken) plumb_refuse(b, "two functions are called '%s'", plumb_get_label(function));
    *taken = b;
    first = function;
  }
  b->loc = mlirLocationUnknownGet(b->context);
  if (!first.ptr) plumb_refuse(b, "the IR has no function");
}
