#include "import/mlir/control.h"

#include "bridge/reading.h"
#include "import/mlir/globals.h"
#include "ir/ops.h"
#include "ir/tensor/control.h"

static mlir_tensors tensors_like(plumb_builder *b, mlir_values values, size_t count) {
  mlir_tensors tensors = plumb_mlir_flatten(b, values);
  if (tensors.count != count)
    plumb_refuse(b, "a region gives %zu tensors, but needs to give %zu", tensors.count, count);
  return tensors;
}

// Selects among the regions from `first` to `end` - 1 by binary search, so that the branches nest
// only logarithmically.
static mlir_values branch_among(const mlir_node *node, int first, int end, plumb_dim index,
                                const mlir_values *arguments) {
  plumb_builder *b = node->b;
  if (first + 1 >= end) return plumb_mlir_region(node, first, arguments[first]);
  int middle = (first + end) / 2;
  plumb_dim nearest =
      plumb_dim_max(plumb_dim_min(index, plumb_dim_of(b, middle - 1)), plumb_dim_of(b, first));
  plumb_dim taken = plumb_dim_equal(index, nearest);
  if (plumb_dim_is(taken, 1)) return branch_among(node, first, middle, index, arguments);
  if (plumb_dim_is(taken, 0)) return branch_among(node, middle, end, index, arguments);
  mlir_globals globals = plumb_globals_stored_in(node->scope->lowering, node->source);
  mlir_tensors earlier = plumb_with_globals(b, (mlir_tensors){0}, globals);
  plumb_region branch = plumb_if_begin(b, taken);
  mlir_values results = branch_among(node, first, middle, index, arguments);
  mlir_tensors tensors = plumb_with_globals(b, plumb_mlir_flatten(b, results), globals);
  plumb_if_else(b, &branch, tensors.count, tensors.items);
  plumb_set_globals(globals, earlier.count, earlier.items);
  mlir_values others = branch_among(node, middle, end, index, arguments);
  mlir_tensors other = tensors_like(b, others, tensors.count - globals.count);
  plumb_if_end(b, &branch, plumb_with_globals(b, other, globals).items);
  plumb_set_globals(globals, tensors.count, branch.values);
  return plumb_mlir_unflatten(b, results, branch.values);
}

mlir_values plumb_mlir_case(const mlir_node *node, plumb_dim index, const mlir_values *arguments) {
  return branch_among(node, 0, plumb_region_count(node->source), index, arguments);
}

mlir_values plumb_mlir_if(const mlir_node *node, MlirValue condition, mlir_values if_true,
                          mlir_values if_false) {
  plumb_builder *b = node->b;
  if (plumb_region_count(node->source) != 2) plumb_refuse(b, "it must have two regions");
  plumb_dim truth = plumb_bind(b, condition, "condition", (plumb_range){0, 1});
  return branch_among(node, 0, 2, plumb_dim_sub(plumb_dim_of(b, 1), truth),
                      (mlir_values[]){if_true, if_false});
}

MlirValue plumb_mlir_argument(const mlir_node *node, int region, size_t index) {
  MlirBlock block = plumb_mlir_block(node, region);
  return index < (size_t)mlirBlockGetNumArguments(block)
             ? mlirBlockGetArgument(block, (intptr_t)index)
             : (MlirValue){0};
}

MlirValue plumb_mlir_yielded(const mlir_node *node, int region, size_t index) {
  MlirOperation last = plumb_last_operation(plumb_mlir_block(node, region));
  if (last.ptr && mlirOperationGetNumSuccessors(last)) return (MlirValue){0};
  return last.ptr && index < plumb_operand_count(last) ? plumb_operand(last, index)
                                                       : (MlirValue){0};
}

bool plumb_mlir_is_invariant(const mlir_node *node, size_t index) {
  return plumb_mlir_yielded(node, MLIR_BODY, index).ptr ==
         plumb_mlir_argument(node, MLIR_BODY, index).ptr;
}

static bool is_carried(const mlir_node *node, mlir_counter counter, size_t index) {
  return !(counter.trips && counter.operand == index) && !plumb_mlir_is_invariant(node, index);
}

// The loop's carried values: the condition, unless there is a counter, and then the tensors.
static mlir_tensors pack(const mlir_node *node, mlir_counter counter, mlir_values state) {
  plumb_builder *b = node->b;
  PLUMB_LIST(mlir_value) carried = {0};
  (void)tensors_like(b, state, plumb_mlir_flatten(b, plumb_mlir_operands(node, 0)).count);
  if (!counter.trips) {
    MlirValue more = tensors_like(b, plumb_mlir_region(node, MLIR_CONDITION, state), 1).items[0];
    more = plumb_reshape(b, plumb_cast(b, more, PLUMB_BOOL), &(plumb_shape){0});
    PLUMB_PUSH(b->arena, carried, (mlir_value){more});
  }
  for (size_t i = 0; i < state.count; i++)
    if (is_carried(node, counter, i)) PLUMB_PUSH(b->arena, carried, state.items[i]);
  return plumb_mlir_flatten(b, (mlir_values){carried.count, carried.items});
}

static mlir_values unpack(const mlir_node *node, mlir_counter counter, const MlirValue *tensors,
                          plumb_dim steps) {
  plumb_builder *b = node->b;
  mlir_value *state = plumb_arena_copy(b->arena, node->operands, node->input_count * sizeof *state);
  if (counter.trips) {
    MlirValue count = plumb_size(b, PLUMB_I64, plumb_dim_add(counter.first, steps));
    state[counter.operand].tensor = plumb_cast_like(b, count, node->in[counter.operand]);
  }
  for (size_t i = 0, next = !counter.trips; i < node->input_count; i++) {
    if (!is_carried(node, counter, i)) continue;
    mlir_values like = {1, &node->operands[i]};
    state[i] = plumb_mlir_unflatten(b, like, tensors + next).items[0];
    next += plumb_mlir_flatten(b, like).count;
  }
  return (mlir_values){node->input_count, state};
}

mlir_values plumb_mlir_while(const mlir_node *node, mlir_counter counter) {
  plumb_builder *b = node->b;
  mlir_globals globals = plumb_globals_stored_in(node->scope->lowering, node->source);
  if (globals.count) counter = (mlir_counter){0};  // The condition may store too, so it must run.
  plumb_dim max_trips = counter.trips ? counter.trips : plumb_dim_of(b, PLUMB_MAX_DIMENSION);
  if (plumb_dim_is(max_trips, 0)) return plumb_mlir_operands(node, 0);
  mlir_tensors initial =
      plumb_with_globals(b, pack(node, counter, plumb_mlir_operands(node, 0)), globals);
  plumb_region loop = plumb_loop_begin(b, max_trips, !counter.trips, initial.count, initial.items);
  plumb_set_globals(globals, initial.count, loop.values);
  mlir_values state = unpack(node, counter, loop.values, loop.counter);
  mlir_tensors next = plumb_with_globals(
      b, pack(node, counter, plumb_mlir_region(node, MLIR_BODY, state)), globals);
  if (next.count != initial.count) plumb_refuse(b, "its body changes the types of its values");
  plumb_loop_end(b, &loop, 0, next.items);
  plumb_set_globals(globals, initial.count, loop.values);
  return unpack(node, counter, loop.values, max_trips);
}
