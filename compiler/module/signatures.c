// signatures.c: what a module says about its functions and its values.
#include <mlir-c/BuiltinAttributes.h>
#include <string.h>

#include "dispatch/dispatch.h"
#include "ir/entry.h"
#include "module/describe.h"

static bool is_known_at_entry(plumb_dim x, plumb_dims symbols) {
  return !x->latest || (size_t)x->latest->number < symbols.count;
}

static plumb_module_tensor describe_tensor(plumb_builder *b, const char *name, MlirValue x,
                                           plumb_dims symbols, bool is_signless) {
  const plumb_shape *shape = plumb_shape_of(b, x);
  plumb_module_dimension *dimensions =
      PLUMB_NEW(b->arena, plumb_module_dimension, (size_t)shape->rank);
  for (int i = 0; i < shape->rank; i++) {
    plumb_dim size = shape->dims[i];
    if (plumb_dim_is_static(size)) {
      dimensions[i] = (plumb_module_dimension){plumb_dim_value(size), -1};
      continue;
    }
    bool is_symbol = size == size->latest->dim && is_known_at_entry(size, symbols);
    dimensions[i] =
        (plumb_module_dimension){-1, is_symbol ? size->latest->number : -1, plumb_dim_text(size)};
  }
  plumb_type type = plumb_type_of(b, x);
  return (plumb_module_tensor){name,
                               type,
                               type,
                               dimensions,
                               (size_t)shape->rank,
                               .is_signed = plumb_type_kind(type) == PLUMB_SIGNED && !is_signless};
}

static plumb_module_tensor describe_input(plumb_builder *b, MlirOperation op, plumb_dims symbols) {
  plumb_module_tensor input = describe_tensor(b, plumb_get_string(op, "label"), plumb_result(op),
                                              symbols, plumb_is_signless(op));
  for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
    if (strcmp(plumb_type_name(type), plumb_get_string(op, "declared")) == 0)
      input.source_type = type;
  return input;
}

static void fold_complex_pairs(plumb_builder *b, MlirOperation function, bool are_results,
                               size_t count, plumb_module_tensor *tensors) {
  for (size_t i = 0; i < count; i++) {
    if (!plumb_is_complex_port(b, function, are_results, i)) continue;
    tensors[i].type = tensors[i].type == PLUMB_F32 ? PLUMB_CF32 : PLUMB_CF64;
    tensors[i].source_type = tensors[i].type;
    tensors[i].rank--;
  }
}

plumb_module_function plumb_describe_function(plumb_builder *b, MlirOperation function) {
  plumb_dims symbols = plumb_get_dims(function, "symbols");
  PLUMB_LIST(plumb_module_tensor) inputs = {0}, results = {0};
  PLUMB_LIST(const char *) names = {0}, conditions = {0};
  for (size_t i = 0; i < symbols.count; i++)
    PLUMB_PUSH(b->arena, names, symbols.items[i]->latest->name);
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind == PLUMB_OP_INPUT) PLUMB_PUSH(b->arena, inputs, describe_input(b, op, symbols));
    if (kind == PLUMB_OP_CHECK && is_known_at_entry(plumb_get_dim(op, "margin"), symbols))
      PLUMB_PUSH(b->arena, conditions, plumb_get_string(op, "claim"));
  }
  MlirOperation yield = mlirBlockGetTerminator(plumb_body(function, 0));
  for (size_t i = 0; i < plumb_operand_count(yield); i++) {
    MlirAttribute label = mlirArrayAttrGetElement(plumb_get(yield, "labels"), (intptr_t)i);
    const char *name = plumb_copy_ref(b, mlirStringAttrGetValue(label));
    PLUMB_PUSH(
        b->arena, results,
        describe_tensor(b, name, plumb_operand(yield, i), symbols, plumb_is_signless(function)));
  }
  fold_complex_pairs(b, function, false, inputs.count, inputs.items);
  fold_complex_pairs(b, function, true, results.count, results.items);
  return (plumb_module_function){plumb_get_string(function, "label"),
                                 inputs.items,
                                 results.items,
                                 inputs.count,
                                 results.count,
                                 names.items,
                                 names.count,
                                 conditions.items,
                                 conditions.count};
}

static const char *layout_text(plumb_builder *b, const plumb_view *view) {
  plumb_shape strides = view->shape;
  memcpy((void *)strides.dims, (const void *)view->strides, sizeof strides.dims);
  return plumb_format(b->arena, "%s at strides %s from %s",
                      plumb_shape_text(b->arena, &view->shape),
                      plumb_shape_text(b->arena, &strides), plumb_dim_text(view->offset));
}

static plumb_module_value describe_value(plumb_registers *r, MlirValue buffer) {
  plumb_builder *b = r->b;
  const plumb_shape *shape = plumb_shape_of(b, buffer);
  plumb_origin origin = plumb_get_origin(b, buffer);
  plumb_module_value value = {origin.name ? origin.name : "", "", plumb_type_of(b, buffer)};
  value.rank = (size_t)shape->rank;
  value.shape = plumb_registers_of(r, value.rank, shape->dims);
  value.shape_text = plumb_shape_text(b->arena, shape);
  value.scratch = !origin.name && plumb_is_temporary(buffer);
  plumb_view plain = plumb_view_dense(&b->symbols, shape);
  if (!origin.name || plumb_same_view(&origin.view, &plain)) return value;
  value.layout = layout_text(b, &origin.view);
  PLUMB_LIST(plumb_dim) view = {0};
  PLUMB_PUSH(b->arena, view, origin.view.offset);
  for (int i = 0; i < origin.view.shape.rank; i++) {
    PLUMB_PUSH(b->arena, view, origin.view.shape.dims[i]);
    PLUMB_PUSH(b->arena, view, origin.view.strides[i]);
  }
  value.view = plumb_registers_of(r, view.count, view.items);
  value.view_length = view.count;
  return value;
}

plumb_module_provenance plumb_describe_launch(plumb_registers *r, MlirOperation launch,
                                              plumb_kernel_cost cost) {
  plumb_builder *b = r->b;
  plumb_module_value *values = PLUMB_NEW(b->arena, plumb_module_value, plumb_operand_count(launch));
  for (size_t i = 0; i < plumb_operand_count(launch); i++)
    values[i] = describe_value(r, plumb_operand(launch, i));
  plumb_module_provenance row = {.values = values};
  row.nodes = plumb_nodes_in(b, mlirOperationGetLocation(launch), &row.node_count);
  row.operations = plumb_register_of(r, cost.operations);
  row.bytes = plumb_register_of(r, cost.bytes);
  return row;
}
