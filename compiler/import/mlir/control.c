#include "import/mlir/control.h"

#include "ir/control.h"

static mlir_tensors tensors_like(plumb_builder *b, mlir_values values, size_t count) {
  mlir_tensors tensors = plumb_mlir_flatten(b, values);
  if (tensors.count != count)
    plumb_refuse(b, "a region gives %zu tensors, but needs to give %zu", tensors.count, count);
  return tensors;
}

mlir_values plumb_mlir_if(const mlir_node *node, MlirValue condition, mlir_values if_true,
                          mlir_values if_false) {
  plumb_builder *b = node->b;
  plumb_dim truth = plumb_bind(b, condition, "condition", (plumb_range){0, 1});
  if (plumb_dim_is(truth, 1)) return plumb_mlir_region(node, 0, if_true);
  if (plumb_dim_is(truth, 0)) return plumb_mlir_region(node, 1, if_false);
  plumb_region branch = plumb_if_begin(b, truth);
  mlir_values results = plumb_mlir_region(node, 0, if_true);
  mlir_tensors taken = plumb_mlir_flatten(b, results);
  plumb_if_else(b, &branch, taken.count, taken.items);
  plumb_if_end(b, &branch,
               tensors_like(b, plumb_mlir_region(node, 1, if_false), taken.count).items);
  return plumb_mlir_unflatten(b, results, branch.values);
}

// Whether to go on, and then the tensors of `values`.
static MlirValue *carried(const mlir_node *node, mlir_values values, size_t count) {
  plumb_builder *b = node->b;
  mlir_tensors tensors = tensors_like(b, values, count);
  MlirValue more = tensors_like(b, plumb_mlir_region(node, 0, values), 1).items[0];
  MlirValue *all = PLUMB_NEW(b->arena, MlirValue, count + 1);
  all[0] = plumb_reshape(b, plumb_cast(b, more, PLUMB_BOOL), &(plumb_shape){0});
  for (size_t i = 0; i < count; i++) all[i + 1] = tensors.items[i];
  return all;
}

mlir_values plumb_mlir_while(const mlir_node *node) {
  plumb_builder *b = node->b;
  mlir_values initial = plumb_mlir_operands(node, 0);
  size_t count = plumb_mlir_flatten(b, initial).count;
  plumb_region loop = plumb_loop_begin(b, plumb_dim_of(b, PLUMB_LARGEST_DIMENSION), true, count + 1,
                                       carried(node, initial, count));
  mlir_values next = plumb_mlir_region(node, 1, plumb_mlir_unflatten(b, initial, loop.values + 1));
  plumb_loop_end(b, &loop, 0, carried(node, next, count));
  return plumb_mlir_unflatten(b, initial, loop.values + 1);
}
