#include "ir/tensor/entry.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "ir/ops.h"
#include "ir/shape/inputs.h"
#include "ir/tensor/constants.h"

static void check_signature_rank(plumb_builder *b, const char *name, int rank) {
  if (rank > PLUMB_MAX_RANK)
    plumb_unsupported(b, "'%s' has rank %d, above the limit of %d for inputs and results", name,
                      rank, PLUMB_MAX_RANK);
}

MlirValue plumb_function_input(plumb_builder *b, const char *name, plumb_type passed,
                               plumb_type type, const plumb_shape *declared) {
  check_signature_rank(b, name, declared->rank);
  b->cache.quantized = (plumb_table){.arena = b->arena};  // An earlier attempt's values are gone.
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

// NaN if x is not one known number.
static double only_number(plumb_builder *b, MlirValue x) {
  plumb_number number;
  if (!plumb_known_splat(b, x, &number)) return NAN;
  return plumb_is_float(plumb_type_of(b, x)) ? number.real : (double)number.integer;
}

// A tensor that is read with two different scales has none.
void plumb_note_quantization(plumb_builder *b, MlirValue x, MlirValue scale, MlirValue zero_point) {
  if (!(plumb_type_kind(plumb_type_of(b, x)) & PLUMB_INTEGERS)) return;
  plumb_quantization q = {.scale = only_number(b, scale)};
  if (zero_point.ptr) q.zero_point = only_number(b, zero_point);
  plumb_quantization *known =
      PLUMB_RECORD_FOR(&b->cache.quantized, plumb_quantization, plumb_strip_views(b, x).ptr);
  if (known->scale == 0) *known = q;
  if (known->scale != q.scale || known->zero_point != q.zero_point) known->scale = NAN;
}

static const char *port_key(plumb_builder *b, bool is_result, const char *name) {
  return plumb_format(b->arena, "%s %s", is_result ? "result" : "input", name);
}

typedef struct quantized_ports {
  PLUMB_LIST(MlirAttribute) keys;
  PLUMB_LIST(double) parameters;
} quantized_ports;

static void add_if_quantized(plumb_builder *b, quantized_ports *ports, MlirValue x, bool is_result,
                             const char *name) {
  const plumb_quantization *q =
      *plumb_table_at_pointer(&b->cache.quantized, plumb_strip_views(b, x).ptr);
  if (!q || !isfinite(q->scale) || !isfinite(q->zero_point)) return;
  MlirAttribute key = mlirStringAttrGet(b->context, plumb_ref(port_key(b, is_result, name)));
  PLUMB_PUSH(b->arena, ports->keys, key);
  PLUMB_PUSH(b->arena, ports->parameters, q->scale);
  PLUMB_PUSH(b->arena, ports->parameters, q->zero_point);
}

static void keep_quantizations(plumb_builder *b, size_t count, const MlirValue *results,
                               const char *const *names) {
  quantized_ports ports = {0};
  PLUMB_EACH_OP(op, b->block) {
    if (plumb_kind_of(b, op) == PLUMB_OP_INPUT)
      add_if_quantized(b, &ports, plumb_result(op), false, plumb_get_label(op));
  }
  for (size_t i = 0; i < count; i++) add_if_quantized(b, &ports, results[i], true, names[i]);
  if (!ports.keys.count) return;
  MlirOperation function = mlirBlockGetParentOperation(b->block);
  plumb_set(function, "quantized",
            mlirArrayAttrGet(b->context, (intptr_t)ports.keys.count, ports.keys.items));
  plumb_set_reals(b, function, "quantization", ports.parameters.count, ports.parameters.items);
}

const plumb_quantization *plumb_quantization_of(plumb_builder *b, MlirOperation function,
                                                bool is_result, const char *name) {
  if (!plumb_has_quantized(function) || !plumb_has_quantization(function)) return NULL;
  MlirAttribute keys = plumb_quantized_attr(function);
  const plumb_blob *parameters = plumb_blob_in(plumb_quantization_attr(function));
  const char *wanted = port_key(b, is_result, name);
  for (intptr_t i = 0; i < mlirArrayAttrGetNumElements(keys) && i < parameters->count / 2; i++)
    if (strcmp(plumb_string_in(mlirArrayAttrGetElement(keys, i)), wanted) == 0)
      return (const plumb_quantization *)parameters->data + i;
  return NULL;
}

void plumb_function_end(plumb_builder *b, size_t count, const MlirValue *results,
                        const char *const *names) {
  MlirAttribute *labels = PLUMB_NEW(b->arena, MlirAttribute, count);
  for (size_t i = 0; i < count; i++) {
    check_signature_rank(b, names[i], plumb_rank_of(b, results[i]));
    labels[i] = mlirStringAttrGet(b->context, plumb_ref(names[i]));
  }
  keep_quantizations(b, count, results, names);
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
