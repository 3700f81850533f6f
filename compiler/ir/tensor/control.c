#include "ir/tensor/control.h"

#include <string.h>

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/shape/inputs.h"
#include "ir/shape/namesakes.h"
#include "ir/tensor/views.h"

plumb_dim plumb_bind(plumb_builder *b, MlirValue x, const char *name, plumb_range range) {
  x = plumb_cast(b, plumb_reshape(b, x, &(plumb_shape){0}), PLUMB_I64);
  const plumb_dim *known = plumb_known_dims(b, x);
  if (known) {
    plumb_require_at_least(b, known[0], range.low, name);
    plumb_require_at_most(b, known[0], plumb_dim_of(b, range.high), name);
    return known[0];
  }
  plumb_dim symbol = plumb_dim_symbol(&b->symbols, name, range);
  plumb_set_symbol(b, plumb_create_statement(b, PLUMB_OP_BIND, 1, &x), symbol);
  plumb_check_range(b, symbol, (plumb_range){INT64_MIN, INT64_MAX});
  return symbol;
}

// The types of the results are known only at the end, so the region is first written in a
// placeholder operation.
static plumb_region begin_region(plumb_builder *b, plumb_op_kind kind, size_t count,
                                 const MlirValue *operands) {
  plumb_region region = {plumb_create_statement(b, kind, count, operands), b->before};
  plumb_insert_at_end(b, plumb_body(region.op, 0));
  return region;
}

static void end_region(plumb_builder *b, plumb_region *region, size_t count,
                       const MlirType *results) {
  MlirOperation old = region->op;
  MlirValue *operands = PLUMB_NEW(b->arena, MlirValue, plumb_operand_count(old));
  for (size_t i = 0; i < plumb_operand_count(old); i++) operands[i] = plumb_operand(old, i);
  plumb_insert_before(b, old);
  region->op =
      plumb_create_op(b, plumb_kind_of(b, old), plumb_operand_count(old), operands, count, results);
  for (int i = 0; i < plumb_region_count(old); i++)
    mlirRegionTakeBody(mlirOperationGetRegion(region->op, i), mlirOperationGetRegion(old, i));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(old); i++) {
    MlirNamedAttribute attribute = mlirOperationGetAttribute(old, i);
    plumb_set(region->op, mlirIdentifierStr(attribute.name).data, attribute.attribute);
  }
  mlirOperationDestroy(old);
  b->before = region->before;
  region->values = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++)
    region->values[i] = mlirOperationGetResult(region->op, (intptr_t)i);
}

static plumb_dim new_size(plumb_builder *b, const char *name) {
  return plumb_dim_symbol(&b->symbols, name, (plumb_range){0, PLUMB_MAX_DIMENSION});
}

// Emits checks, at the start of a branch, that the namesakes which it binds are equal.
static void check_namesakes(plumb_builder *b) {
  for (size_t i = 0; i < b->inference.inputs->symbols.count; i++) {
    plumb_dim symbol = b->inference.inputs->symbols.items[i];
    plumb_check_equal(b, symbol, plumb_size_within(b, b->block, symbol), symbol->latest->name);
  }
}

// x with another shape, which the checks at the start of a branch have shown to be the same.
static MlirValue with_equal_shape(plumb_builder *b, MlirValue x, const plumb_shape *shape) {
  plumb_view view = plumb_view_dense(&b->symbols, shape);
  return plumb_apply_view(b, x, &view);
}

MlirValue plumb_capture(plumb_builder *b, MlirValue x) {
  if (!b->inference.namesakes->in_branches.count) return x;
  plumb_shape shape = *plumb_shape_of(b, x);
  if (plumb_maker_of(b, plumb_strip_views(b, x)) == PLUMB_OP_SIZES && plumb_known_dims(b, x)) {
    size_t count = (size_t)plumb_dim_value(plumb_count_of(b, x));
    const plumb_dim *known = plumb_known_dims(b, x);
    plumb_dim *sizes = PLUMB_NEW(b->arena, plumb_dim, count);
    for (size_t i = 0; i < count; i++) sizes[i] = plumb_size_within(b, b->block, known[i]);
    return plumb_sizes(b, plumb_type_of(b, x), &shape, sizes);
  }
  for (int i = 0; i < shape.rank; i++)
    shape.dims[i] = plumb_size_within(b, b->block, shape.dims[i]);
  return with_equal_shape(b, x, &shape);
}

plumb_region plumb_if_begin(plumb_builder *b, plumb_dim condition) {
  plumb_region branch = begin_region(b, PLUMB_OP_IF, 0, NULL);
  plumb_dim zero = plumb_dim_of(b, 0);
  plumb_set_condition(
      b, branch.op,
      plumb_dim_max(plumb_dim_less(zero, condition), plumb_dim_less(condition, zero)));
  check_namesakes(b);
  return branch;
}

void plumb_if_enter(plumb_builder *b, const plumb_region *branch, int side) {
  plumb_insert_at_end(b, plumb_body(branch->op, side));
  b->loc = mlirOperationGetLocation(branch->op);
  check_namesakes(b);
}

void plumb_if_else(plumb_builder *b, plumb_region *branch, size_t count, const MlirValue *results) {
  (void)plumb_create_statement(b, PLUMB_OP_YIELD, count, results);
  branch->count = count;
  plumb_if_enter(b, branch, 1);
}

// A size that stands for x after the first branch and for y after the second, given the namesakes
// that each binds. NULL if neither will do.
static plumb_dim common_size(plumb_builder *b, MlirOperation op, plumb_dim x, plumb_dim y) {
  if (plumb_size_within(b, plumb_body(op, 1), x) == y) return x;
  return plumb_size_within(b, plumb_body(op, 0), y) == x ? y : NULL;
}

static void retype_yielded(plumb_builder *b, MlirOperation yield, size_t k,
                           const plumb_shape *shape) {
  plumb_insert_before(b, yield);
  mlirOperationSetOperand(yield, (intptr_t)k, with_equal_shape(b, plumb_operand(yield, k), shape));
}

// A symbol for a size that is x or y. If those have one name in signatures, so has it.
static plumb_dim branch_size(plumb_builder *b, plumb_dim x, plumb_dim y) {
  const char *declared = plumb_dim_declared_text(x);
  if (strcmp(declared, plumb_dim_declared_text(y)) != 0) return new_size(b, "branch_size");
  return plumb_dim_declared_symbol(&b->symbols, "branch_size", declared,
                                   (plumb_range){0, PLUMB_MAX_DIMENSION});
}

void plumb_if_end(plumb_builder *b, plumb_region *branch, const MlirValue *results) {
  MlirOperation first = mlirBlockGetTerminator(plumb_body(branch->op, 0));
  MlirOperation second = plumb_create_statement(b, PLUMB_OP_YIELD, branch->count, results);
  MlirType *types = PLUMB_NEW(b->arena, MlirType, branch->count);
  PLUMB_LIST(plumb_dim) symbols = {0}, taken = {0}, otherwise = {0};
  for (size_t k = 0; k < branch->count; k++) {
    MlirValue x = plumb_operand(first, k), y = results[k];
    plumb_shape shape = *plumb_shape_of(b, x);
    if (plumb_type_of(b, x) != plumb_type_of(b, y) || shape.rank != plumb_rank_of(b, y))
      plumb_unsupported(b, "result %zu differs in type or rank between the two branches", k);
    plumb_shape of_x = shape, of_y = *plumb_shape_of(b, y);
    for (int i = 0; i < shape.rank; i++) {
      shape.dims[i] = common_size(b, branch->op, of_x.dims[i], of_y.dims[i]);
      if (shape.dims[i]) {
        of_x.dims[i] = of_y.dims[i] = shape.dims[i];
        continue;
      }
      PLUMB_PUSH(b->arena, taken, of_x.dims[i]);
      PLUMB_PUSH(b->arena, otherwise, of_y.dims[i]);
      shape.dims[i] = branch_size(b, of_x.dims[i], of_y.dims[i]);
      PLUMB_PUSH(b->arena, symbols, shape.dims[i]);
    }
    retype_yielded(b, first, k, &of_x);
    retype_yielded(b, second, k, &of_y);
    types[k] = plumb_tensor_type(b, plumb_type_of(b, x), &shape);
  }
  plumb_set_symbols(b, branch->op, symbols.count, symbols.items);
  plumb_set_sizes(b, first, taken.count, taken.items);
  plumb_set_sizes(b, second, otherwise.count, otherwise.items);
  end_region(b, branch, branch->count, types);
}

// Set once an attempt has seen this axis of this carried value change, in the loop at b->loc.
static void **changing_axis(plumb_builder *b, size_t value, int axis) {
  uintptr_t key[] = {(uintptr_t)b->loc.ptr, value, (uintptr_t)axis};
  return plumb_table_at(&b->inference.region_facts, key, sizeof key);
}

// The types of the carried values, with a new symbol for each axis that changes. The symbols are
// listed in the attribute `name`.
static MlirType *carried_types(plumb_builder *b, MlirOperation loop, size_t spare,
                               const char *name) {
  MlirType *types = PLUMB_NEW(b->arena, MlirType, plumb_operand_count(loop) + spare);
  PLUMB_LIST(plumb_dim) symbols = {0};
  for (size_t i = 0; i < plumb_operand_count(loop); i++) {
    plumb_shape shape = *plumb_shape_of(b, plumb_operand(loop, i));
    for (int axis = 0; axis < shape.rank; axis++) {
      if (!*changing_axis(b, i, axis)) continue;
      shape.dims[axis] = new_size(b, "carried_size");
      PLUMB_PUSH(b->arena, symbols, shape.dims[axis]);
    }
    types[i] = plumb_tensor_type(b, plumb_type_of(b, plumb_operand(loop, i)), &shape);
  }
  if (symbols.count) plumb_set_dims(b, loop, name, symbols.count, symbols.items);
  return types;
}

plumb_region plumb_loop_begin(plumb_builder *b, plumb_dim trips, bool conditional, size_t count,
                              const MlirValue *initial) {
  plumb_region loop = begin_region(b, PLUMB_OP_LOOP, count, initial);
  trips = plumb_dim_max(trips, plumb_dim_of(b, 0));
  (void)carried_types(b, loop.op, 0, "between");
  loop.counter = plumb_dim_counter(trips, "step");
  loop.count = count;
  loop.values = PLUMB_NEW(b->arena, MlirValue, count);
  plumb_set_counter(b, loop.op, loop.counter);
  plumb_set_trips(b, loop.op, trips);
  const MlirType *types = carried_types(b, loop.op, 0, "within");
  for (size_t i = 0; i < count; i++)
    loop.values[i] = mlirBlockAddArgument(b->block, types[i], b->loc);
  if (conditional)
    plumb_loop_while(b, plumb_bind(b, loop.values[0], "more", (plumb_range){INT64_MIN, INT64_MAX}));
  return loop;
}

void plumb_loop_while(plumb_builder *b, plumb_dim condition) {
  plumb_set_condition(b, plumb_create_statement(b, PLUMB_OP_WHILE, 0, NULL), condition);
}

// A loop is first assumed to keep every shape. If an axis turns out to change, the import restarts.
static MlirValue next_carried(plumb_builder *b, MlirOperation loop, size_t index, MlirValue next) {
  MlirValue initial = plumb_operand(loop, index);
  plumb_shape shape = *plumb_shape_of(b, initial);
  if (plumb_type_of(b, next) != plumb_type_of(b, initial))
    plumb_refuse(b, "carried value %zu changes its type in the loop", index);
  if (plumb_rank_of(b, next) != shape.rank)
    plumb_unsupported(b, "carried value %zu changes its rank in the loop", index);
  for (int axis = 0; axis < shape.rank; axis++) {
    plumb_dim size = plumb_size_of(b, next, axis);
    void **changes = changing_axis(b, index, axis);
    if (*changes) shape.dims[axis] = size;
    if (size == shape.dims[axis] || !b->inference.restart) continue;
    *changes = b;
    longjmp(*b->inference.restart, 1);
  }
  return plumb_expect_shape(b, next, &shape, "a carried value");
}

static MlirType stacked_type(plumb_builder *b, const plumb_region *loop, MlirValue x) {
  plumb_shape shape = {1, {plumb_get_trips(loop->op)}};
  for (int i = 0; i < plumb_rank_of(b, x); i++) {
    plumb_dim size = plumb_size_of(b, x, i);
    if (size->latest && size->latest->number >= loop->counter->latest->number)
      plumb_unsupported(b, "a loop cannot stack values whose shape is found inside it");
    plumb_add_axis(b, &shape, size);
  }
  return plumb_tensor_type(b, plumb_type_of(b, x), &shape);
}

void plumb_loop_end(plumb_builder *b, plumb_region *loop, size_t stacked, const MlirValue *values) {
  size_t count = loop->count + stacked;
  MlirValue *next = plumb_arena_copy(b->arena, values, count * sizeof *values);
  b->loc = mlirOperationGetLocation(loop->op);
  for (size_t i = 0; i < loop->count; i++) next[i] = next_carried(b, loop->op, i, next[i]);
  MlirType *types = carried_types(b, loop->op, stacked, "symbols");
  for (size_t i = loop->count; i < count; i++) types[i] = stacked_type(b, loop, next[i]);
  (void)plumb_create_statement(b, PLUMB_OP_YIELD, count, next);
  end_region(b, loop, count, types);
}
