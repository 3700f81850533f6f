#include "ir/tensor/entry.h"

#include <mlir-c/BuiltinAttributes.h>

#include "ir/ops.h"
#include "ir/shape/inputs.h"

static void check_signature_rank(plumb_builder *b, const char *name, int rank) {
  if (rank > PLUMB_MAX_RANK)
    plumb_unsupported(b, "'%s' has rank %d, above the limit of %d for inputs and results", name,
                      rank, PLUMB_MAX_RANK);
}

MlirValue plumb_function_input(plumb_builder *b, const char *name, plumb_type passed,
                               plumb_type type, const plumb_shape *declared) {
  check_signature_rank(b, name, declared->rank);
  plumb_shape shape = *declared;
  for (int i = 0; i < shape.rank; i++) shape.dims[i] = plumb_in_attempt(b, declared->dims[i]);
  MlirOperation op = plumb_create_value(b, PLUMB_OP_INPUT, 0, NULL, passed, &shape);
  if (!plumb_shape_is_static(declared))
    plumb_set_axis_symbols(b, op, (size_t)declared->rank, declared->dims);
  plumb_set_label(op, name);
  plumb_set_declared(op, plumb_type_name(type));
  plumb_name_value(b, plumb_result(op), name);
  return plumb_cast(b, plumb_result(op), type);
}

void plumb_function_end(plumb_builder *b, size_t count, const MlirValue *results,
                        const char *const *names) {
  MlirAttribute *labels = PLUMB_NEW(b->arena, MlirAttribute, count);
  for (size_t i = 0; i < count; i++) {
    check_signature_rank(b, names[i], plumb_rank_of(b, results[i]));
    labels[i] = mlirStringAttrGet(b->context, plumb_ref(names[i]));
  }
  MlirOperation yield = plumb_create_statement(b, PLUMB_OP_YIELD, count, results);
  plumb_set(yield, "labels", mlirArrayAttrGet(b->context, (intptr_t)count, labels));
}

size_t plumb_result_count_of(MlirOperation function) {
  return plumb_operand_count(mlirBlockGetTerminator(plumb_body(function, 0)));
}

const char *plumb_label_of_result(MlirOperation function, size_t index) {
  MlirAttribute labels = plumb_labels_attr(mlirBlockGetTerminator(plumb_body(function, 0)));
  return plumb_string_in(mlirArrayAttrGetElement(labels, (intptr_t)index));
}

static plumb_dims complex_ports(MlirOperation function, bool are_results) {
  return are_results ? plumb_get_complex_results(function) : plumb_get_complex_inputs(function);
}

void plumb_mark_complex_port(plumb_builder *b, bool is_result, size_t index) {
  MlirOperation function = mlirBlockGetParentOperation(b->block);
  plumb_dims old = complex_ports(function, is_result);
  plumb_dim *ports = PLUMB_NEW(b->arena, plumb_dim, old.count + 1);
  for (size_t i = 0; i < old.count; i++) ports[i] = old.items[i];
  ports[old.count] = plumb_dim_of(b, (int64_t)index);
  (is_result ? plumb_set_complex_results : plumb_set_complex_inputs)(b, function, old.count + 1,
                                                                     ports);
}

bool plumb_is_complex_port(MlirOperation function, bool is_result, size_t index) {
  plumb_dims ports = complex_ports(function, is_result);
  for (size_t i = 0; i < ports.count; i++)
    if (plumb_dim_is(ports.items[i], (int64_t)index)) return true;
  return false;
}

void plumb_mark_signless_input(plumb_builder *b, MlirValue argument) {
  MlirOperation op = plumb_producer(argument);
  if (plumb_kind_of(b, op) == PLUMB_OP_INPUT) plumb_set_signless(b, op, 1);
}

void plumb_mark_signless_results(plumb_builder *b) {
  plumb_set_signless(b, mlirBlockGetParentOperation(b->block), 1);
}

bool plumb_is_signless(MlirOperation input_or_function) {
  return plumb_get_signless(input_or_function);
}
