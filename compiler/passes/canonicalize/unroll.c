// unroll.c: writes out a loop of a few trips whose body is elementwise, such as the rounds of a
// hash or a few steps of Newton's method. The trips then fuse into one kernel, where each would
// have passed its values through memory.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { MAX_TRIPS = 8, MAX_UNROLLED_OPS = 1000 };

static bool suits_copying(plumb_builder *b, MlirOperation op, plumb_dim counter) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_YIELD || kind == PLUMB_OP_CONSTANT) return true;
  if (kind != PLUMB_OP_MAP && kind != PLUMB_OP_VIEW && kind != PLUMB_OP_CONCAT) return false;
  plumb_view view;
  (void)plumb_split_view(b, plumb_result(op), &view);
  return !plumb_view_depends_on(&view, counter);
}

static bool suits_unrolling(plumb_builder *b, MlirOperation loop) {
  plumb_dim trips = plumb_get_trips(loop);
  if (!plumb_dim_is_static(trips) || plumb_dim_value(trips) > MAX_TRIPS ||
      plumb_has_between(loop) ||
      (size_t)mlirOperationGetNumResults(loop) != plumb_operand_count(loop))
    return false;
  int64_t count = 0;
  PLUMB_EACH_OP(op, plumb_body(loop, 0)) {
    count += plumb_dim_value(trips);
    if (count > MAX_UNROLLED_OPS || !suits_copying(b, op, plumb_get_counter(loop))) return false;
  }
  return true;
}

// The copy of x in the current trip, or x itself if the trips share it.
static MlirValue current(plumb_table *copies, MlirValue x) {
  void *copy = *plumb_table_at_pointer(copies, x.ptr);
  return copy ? (MlirValue){copy} : x;
}

// Writes one trip before the loop, and replaces the carried values by its own.
static void write_trip(plumb_builder *b, MlirOperation loop, MlirValue *carried) {
  MlirBlock body = plumb_body(loop, 0);
  plumb_table copies = {.arena = b->arena};
  for (size_t i = 0; i < plumb_operand_count(loop); i++)
    *plumb_table_at_pointer(&copies, mlirBlockGetArgument(body, (intptr_t)i).ptr) =
        (void *)carried[i].ptr;
  PLUMB_EACH_OP(op, body) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    if (kind == PLUMB_OP_CONSTANT) {
      mlirOperationMoveBefore(op, loop);
      continue;
    }
    size_t count = plumb_operand_count(op);
    MlirValue *operands = kind == PLUMB_OP_YIELD ? carried : PLUMB_NEW(b->arena, MlirValue, count);
    for (size_t i = 0; i < count; i++) operands[i] = current(&copies, plumb_operand(op, i));
    if (kind == PLUMB_OP_YIELD) return;
    b->loc = mlirOperationGetLocation(op);
    MlirValue copy;
    if (kind == PLUMB_OP_VIEW) {
      plumb_view view = plumb_get_view(b, op);
      copy = plumb_apply_view(b, operands[0], &view);
    } else {
      copy = plumb_fold_small(b, plumb_clone(b, op, operands));
    }
    *plumb_table_at_pointer(&copies, plumb_result(op).ptr) = (void *)copy.ptr;
  }
}

static void unroll(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_LOOP || !suits_unrolling(b, op)) return;
  size_t count = plumb_operand_count(op);
  MlirValue *carried = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) carried[i] = plumb_operand(op, i);
  for (int64_t trip = 0; trip < plumb_dim_value(plumb_get_trips(op)); trip++)
    write_trip(b, op, carried);
  for (size_t i = 0; i < count; i++)
    mlirValueReplaceAllUsesOfWith(mlirOperationGetResult(op, (intptr_t)i), carried[i]);
  mlirOperationDestroy(op);
}

void plumb_unroll_loops(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, unroll, NULL);
  plumb_erase_unused(b, function);
}
