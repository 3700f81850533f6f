#include "import/stablehlo/node.h"

#include <inttypes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

#include "ir/ops.h"

bool plumb_hlo_is_op(MlirOperation op, const char *name, size_t operands) {
  const char *dot = op.ptr ? strchr(plumb_op_name(op), '.') : NULL;
  return dot && !strcmp(dot + 1, name) && plumb_operand_count(op) == operands;
}

plumb_complex plumb_hlo_operand(const mlir_node *node, size_t index) {
  return (plumb_complex){node->operands[index].tensor, node->operands[index].imaginary};
}

plumb_complex plumb_hlo_move_axis(plumb_builder *b, plumb_complex z, int from, int to) {
  z.real = plumb_move_axis(b, z.real, from, to);
  if (z.imaginary.ptr) z.imaginary = plumb_move_axis(b, z.imaginary, from, to);
  return z;
}

mlir_tensors plumb_hlo_tensors(const mlir_node *node, size_t first, size_t count) {
  return plumb_mlir_flatten(node->b, (mlir_values){count, node->operands + first});
}

MlirValue plumb_hlo_give(const mlir_node *node, plumb_complex result) {
  node->out[0].imaginary = result.imaginary;
  return result.real;
}

static MlirValue take_tensor(plumb_builder *b, mlir_tensors *rest) {
  if (!rest->count) plumb_refuse(b, "it declares more results than it gives");
  rest->count--;
  return *rest->items++;
}

static mlir_value take_value(plumb_builder *b, MlirType declared, mlir_tensors *rest) {
  mlir_value value = {0};
  if (!mlirTypeIsATuple(declared)) {
    value.tensor = take_tensor(b, rest);
    if (plumb_read_type(b, declared).is_complex) value.imaginary = take_tensor(b, rest);
    return value;
  }
  size_t count = (size_t)mlirTupleTypeGetNumTypes(declared);
  mlir_value *items = PLUMB_NEW(b->arena, mlir_value, count);
  for (size_t i = 0; i < count; i++)
    items[i] = take_value(b, mlirTupleTypeGetType(declared, (intptr_t)i), rest);
  return (mlir_value){.count = count, .items = items};
}

MlirValue plumb_hlo_give_tensors(const mlir_node *node, size_t count, const MlirValue *tensors) {
  mlir_tensors rest = {(MlirValue *)tensors, count};
  for (size_t i = 0; i < node->output_count; i++) {
    MlirType declared = mlirValueGetType(mlirOperationGetResult(node->source, (intptr_t)i));
    node->out[i] = take_value(node->b, declared, &rest);
  }
  if (rest.count) plumb_refuse(node->b, "it declares fewer results than it gives");
  return node->out[0].tensor;
}

hlo_axes plumb_hlo_checked_axes(plumb_builder *b, mlir_ints given, int rank, const char *what) {
  hlo_axes axes = {0};
  for (size_t i = 0; i < given.count; i++) {
    int64_t axis = given.items[i];
    if (axis < 0 || axis >= rank)
      plumb_refuse(b, "'%s' has axis %" PRId64 ", but the rank is %d", what, axis, rank);
    if (axes.set & plumb_axis((int)axis))
      plumb_refuse(b, "'%s' has axis %" PRId64 " twice", what, axis);
    axes.set |= plumb_axis((int)axis);
    axes.items[axes.count++] = (int)axis;
  }
  return axes;
}

hlo_axes plumb_hlo_axes(const mlir_node *node, const char *name, int rank) {
  return plumb_hlo_checked_axes(node->b, plumb_mlir_ints(node, name), rank, name);
}

hlo_axes plumb_hlo_field_axes(const mlir_node *node, const char *name, const char *field,
                              int rank) {
  return plumb_hlo_checked_axes(node->b, plumb_mlir_field(node, name, field), rank, field);
}

hlo_axes plumb_hlo_other_axes(plumb_axes set, int rank) {
  hlo_axes others = {.set = plumb_axis_range(0, rank) & ~set};
  for (int axis = 0; axis < rank; axis++)
    if (others.set & plumb_axis(axis)) others.items[others.count++] = axis;
  return others;
}

hlo_axes plumb_hlo_joined_axes(plumb_builder *b, int count, const hlo_axes *lists) {
  hlo_axes order = {0};
  for (const hlo_axes *list = lists; list < lists + count; list++) {
    if (order.set & list->set) plumb_refuse(b, "an axis is given two roles");
    order.set |= list->set;
    for (int i = 0; i < list->count; i++) order.items[order.count++] = list->items[i];
  }
  return order;
}

MlirValue plumb_hlo_arrange(plumb_builder *b, MlirValue x, int count, const hlo_axes *lists) {
  hlo_axes order = plumb_hlo_joined_axes(b, count, lists);
  if (order.set != plumb_all_axes(b, x))
    plumb_refuse(b, "%d axes are listed for an operand of rank %d", order.count,
                 plumb_rank_of(b, x));
  return plumb_transpose(b, x, order.items);
}

MlirValue plumb_hlo_place_axes(plumb_builder *b, MlirValue x, const hlo_axes *axes, int rank) {
  hlo_axes order = {axes->count, .set = plumb_axis_range(0, axes->count)};
  for (int i = 0; i < axes->count; i++)
    order.items[__builtin_popcount(axes->set & plumb_axis_range(0, axes->items[i]))] = i;
  return plumb_unsqueeze(b, plumb_hlo_arrange(b, x, 1, &order),
                         plumb_axis_range(0, rank) & ~axes->set);
}

void plumb_hlo_expect_shapes(plumb_builder *b, mlir_tensors tensors, const plumb_shape *shape,
                             const char *what) {
  for (size_t i = 0; i < tensors.count; i++)
    tensors.items[i] = plumb_expect_shape(b, tensors.items[i], shape, what);
}

const plumb_dim *plumb_hlo_list(const mlir_node *node, size_t operand, const char *name, int count,
                                int64_t fallback) {
  plumb_builder *b = node->b;
  if (operand < node->input_count) return plumb_mlir_list_dims(b, node->in[operand], name, count);
  const int64_t *given = plumb_mlir_exact_ints(node, name, count, INT64_MIN, fallback);
  plumb_dim *dims = PLUMB_NEW(b->arena, plumb_dim, (size_t)count);
  for (int i = 0; i < count; i++) dims[i] = plumb_dim_of(b, given[i]);
  return dims;
}

int64_t plumb_hlo_static(plumb_builder *b, plumb_dim x, int64_t min, const char *what) {
  if (!plumb_dim_is_static(x)) plumb_unsupported(b, "%s must be known at compile time", what);
  plumb_require_at_least(b, x, min, what);
  plumb_require_at_most(b, x, plumb_dim_of(b, INT32_MAX), what);
  return plumb_dim_value(x);
}

plumb_shape plumb_hlo_shape(const mlir_node *node, size_t operand, size_t result) {
  if (operand >= node->input_count) return plumb_mlir_result_shape(node, result);
  return plumb_list_shape(node->b, node->in[operand], "size");
}

bool plumb_hlo_gives_nothing(const mlir_node *node) {
  mlir_type type = plumb_mlir_result_type(node, 0);
  bool is_empty = false;
  for (int axis = 0; axis < type.rank; axis++) {
    if (type.sizes[axis] == PLUMB_UNKNOWN) return false;
    is_empty |= !type.sizes[axis];
  }
  return is_empty;
}
