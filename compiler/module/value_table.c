// value_table.c: what a module says about the values that each launch reads and writes.
#include <string.h>

#include "module/describe.h"
#include "program/planning.h"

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
  row.operations = plumb_register_of(r, plumb_in_launch(launch, cost.operations));
  row.bytes = plumb_register_of(r, plumb_in_launch(launch, cost.bytes));
  return row;
}
