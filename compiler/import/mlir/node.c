#include "import/mlir/node.h"

#include "import/formulas/axes.h"
#include "import/formulas/sizes.h"
#include "import/mlir/scope.h"
#include "ir/ops.h"

mlir_type plumb_mlir_type_of(const mlir_node *node, MlirValue source) {
  mlir_type type = plumb_read_type(node->b, mlirValueGetType(source));
  type.element = plumb_computed_type(node->scope->lowering->options, type.element);
  if (type.narrow_float && !node->scope->lowering->dialect->lower) type.element = PLUMB_NO_TYPE;
  return type;
}

mlir_type plumb_mlir_operand_type(const mlir_node *node, size_t index) {
  if (index >= node->input_count) plumb_refuse(node->b, "it lacks operand %zu", index);
  return plumb_mlir_type_of(node, plumb_operand(node->source, index));
}

mlir_type plumb_mlir_result_type(const mlir_node *node, size_t index) {
  if (index >= node->output_count) plumb_refuse(node->b, "it lacks result %zu", index);
  if (node->result_types) return node->result_types[index];
  return plumb_mlir_type_of(node, mlirOperationGetResult(node->source, (intptr_t)index));
}

plumb_type plumb_mlir_result_element(const mlir_node *node, size_t index) {
  mlir_type type = plumb_mlir_result_type(node, index);
  return plumb_held_element(node->b, &type);
}

plumb_shape plumb_mlir_result_shape(const mlir_node *node, size_t index) {
  mlir_type type = plumb_mlir_result_type(node, index);
  bool known = type.rank != PLUMB_UNKNOWN;
  for (int axis = 0; axis < type.rank; axis++) known &= type.sizes[axis] != PLUMB_UNKNOWN;
  if (!known) plumb_refuse(node->b, "its result must have a static shape");
  return plumb_static_shape(node->b, type.rank, type.sizes);
}

MlirValue plumb_mlir_input_of_rank(const mlir_node *node, size_t index, int rank) {
  int found = plumb_rank_of(node->b, node->in[index]);
  if (found != rank)
    plumb_refuse(node->b, "operand %zu has rank %d, but needs %d", index, found, rank);
  return node->in[index];
}

const plumb_dim *plumb_mlir_list_dims(plumb_builder *b, MlirValue list, const char *name,
                                      int count) {
  list = plumb_flatten(b, list);
  int length = plumb_list_length(b, list, name);
  if (length != count) plumb_refuse(b, "'%s' has %d entries, but needs %d", name, length, count);
  const plumb_dim *dims = plumb_list_dims(b, list, name);
  for (int i = 0; i < count; i++) {
    plumb_range range = plumb_dim_range(dims[i]);
    if (range.low > PLUMB_MAX_ELEMENTS || range.high < -PLUMB_MAX_ELEMENTS)
      plumb_refuse(b, "'%s' holds %s, which is beyond 2^48", name, plumb_dim_text(dims[i]));
  }
  return dims;
}

MlirBlock plumb_mlir_block(const mlir_node *node, int region) {
  return plumb_first_block(node->b, node->source, region);
}

mlir_values plumb_mlir_region(const mlir_node *node, int region, mlir_values arguments) {
  mlir_scope inner = *node->scope;
  inner.outer = node->scope;
  return plumb_lower_block(inner, plumb_mlir_block(node, region), arguments);
}

MlirOperation plumb_mlir_symbol(const mlir_node *node, const char *name) {
  return (MlirOperation){*plumb_table_at_string(&node->scope->lowering->symbols, name)};
}

MlirOperation plumb_mlir_function(const mlir_node *node, MlirAttribute symbol) {
  const char *callee = plumb_string_of(symbol);
  MlirOperation function = plumb_mlir_symbol(node, callee);
  if (!function.ptr || !plumb_op_is(function, "func.func"))
    plumb_refuse(node->b, "function '%s' is not defined", callee);
  return function;
}

mlir_values plumb_mlir_inline(const mlir_node *node, MlirOperation function,
                              mlir_values arguments) {
  mlir_scope inner = *node->scope;
  inner.outer = NULL;
  inner.prefix = plumb_format(node->b->arena, "%s/", node->name);
  return plumb_lower_block(inner, plumb_first_block(node->b, function, 0), arguments);
}

mlir_values plumb_mlir_call(const mlir_node *node, const char *name, mlir_values arguments) {
  return plumb_mlir_inline(node, plumb_mlir_function(node, plumb_mlir_attribute(node, name)),
                           arguments);
}

MlirValue plumb_mlir_give(const mlir_node *node, mlir_values results) {
  if (results.count != node->output_count)
    plumb_refuse(node->b, "it declares %zu results, but gives %zu", node->output_count,
                 results.count);
  for (size_t i = 0; i < results.count; i++) node->out[i] = results.items[i];
  return node->out[0].tensor;
}

static void flatten(plumb_builder *b, size_t count, const mlir_value *values, mlir_tensors *all) {
  for (size_t i = 0; i < count; i++) {
    if (values[i].tensor.ptr) PLUMB_PUSH(b->arena, *all, values[i].tensor);
    if (values[i].imaginary.ptr) PLUMB_PUSH(b->arena, *all, values[i].imaginary);
    flatten(b, values[i].count, values[i].items, all);
  }
}

mlir_tensors plumb_mlir_flatten(plumb_builder *b, mlir_values values) {
  mlir_tensors all = {0};
  flatten(b, values.count, values.items, &all);
  return all;
}

static mlir_value *unflatten(plumb_builder *b, size_t count, const mlir_value *like,
                             const MlirValue **next) {
  mlir_value *values = PLUMB_NEW(b->arena, mlir_value, count);
  for (size_t i = 0; i < count; i++) {
    if (like[i].tensor.ptr) values[i].tensor = *(*next)++;
    if (like[i].imaginary.ptr) values[i].imaginary = *(*next)++;
    values[i].count = like[i].count;
    values[i].items = unflatten(b, like[i].count, like[i].items, next);
  }
  return values;
}

mlir_values plumb_mlir_unflatten(plumb_builder *b, mlir_values like, const MlirValue *tensors) {
  return (mlir_values){like.count, unflatten(b, like.count, like.items, &tensors)};
}
