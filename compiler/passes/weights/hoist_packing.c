// hoist_packing.c: packs a matmul's operand once, before a loop that does not change it.
#include "ir/ops.h"
#include "ir/tensor/pack.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { LONGEST_PACKING = 6 };

static bool is_in(MlirValue x, MlirBlock block) { return plumb_block_of(x).ptr == block.ptr; }

// Nothing symbolic may move, since the loop may define a symbol or check it.
static bool is_invariant(plumb_builder *b, MlirValue x, MlirBlock body, int depth) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (!plumb_shape_is_static(plumb_shape_of(b, x))) return false;
  if (!is_in(x, body) || kind == PLUMB_OP_CONSTANT) return true;
  bool may_move = kind == PLUMB_OP_PACK || kind == PLUMB_OP_VIEW || kind == PLUMB_OP_PAD ||
                  kind == PLUMB_OP_MAP;
  if (!depth || !may_move || !plumb_has_static_attributes(op)) return false;
  for (size_t i = 0; i < plumb_operand_count(op); i++)
    if (!is_invariant(b, plumb_operand(op, i), body, depth - 1)) return false;
  return true;
}

static void move_out(MlirValue x, MlirOperation loop) {
  if (!is_in(x, plumb_body(loop, 0))) return;
  MlirOperation op = plumb_producer(x);
  for (size_t i = 0; i < plumb_operand_count(op); i++) move_out(plumb_operand(op, i), loop);
  mlirOperationMoveBefore(op, loop);
}

static void hoist(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  MlirOperation loop = mlirOperationGetParentOperation(op);
  if (plumb_kind_of(b, op) != PLUMB_OP_PACK || plumb_kind_of(b, loop) != PLUMB_OP_LOOP ||
      !is_invariant(b, plumb_result(op), plumb_body(loop, 0), LONGEST_PACKING))
    return;
  move_out(plumb_result(op), loop);
  // The decomposition alone is a view, which would be copied where it is used, in each iteration.
  plumb_insert_before(b, op);
  plumb_panels panels = plumb_panels_of(b, plumb_result(op));
  MlirValue view = plumb_in_panels(b, plumb_operand(op, 0), (int)plumb_get_batch(op), panels);
  plumb_replace(b, op, plumb_as_panels(b, plumb_copy_of(b, view), panels));
}

void plumb_hoist_packing(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, hoist, NULL);
}
