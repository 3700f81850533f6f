// store_widened.c: a CPU's matmul reads an f16 or bf16 activation as f32. If that activation has
// other users, as the input of a residual block has, it would be stored narrow and then widened by
// a kernel of its own. Here its producer stores it wide instead, and the others narrow it as they
// load.
#include "ir/ops.h"
#include "passes/passes.h"

static bool widens_half(plumb_builder *b, MlirOperation op) {
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST) return false;
  plumb_type from = plumb_type_of(b, plumb_operand(op, 0));
  return (from == PLUMB_F16 || from == PLUMB_BF16) &&
         plumb_type_of(b, plumb_result(op)) == PLUMB_F32;
}

// Whether every user of x is a map of the block that makes it.
static bool only_feeds_maps(plumb_builder *b, MlirValue x) {
  PLUMB_EACH_USE(use, x) {
    MlirOperation user = mlirOpOperandGetOwner(use);
    if (plumb_kind_of(b, user) != PLUMB_OP_MAP ||
        mlirOperationGetBlock(user).ptr != plumb_block_of(x).ptr)
      return false;
  }
  return true;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (!widens_half(b, op)) return;
  MlirValue narrow = plumb_operand(op, 0), wide = plumb_result(op);
  if (plumb_maker_of(b, narrow) != PLUMB_OP_MAP || plumb_only_user(narrow).ptr ||
      !only_feeds_maps(b, narrow) || only_feeds_maps(b, wide))
    return;
  PLUMB_LIST(MlirOpOperand) uses = {0};
  PLUMB_EACH_USE(use, narrow) {
    if (mlirOpOperandGetOwner(use).ptr != op.ptr) PLUMB_PUSH(b->arena, uses, use);
  }
  mlirOperationMoveAfter(op, plumb_producer(narrow));
  // Each user gets a cast of its own, since one that two kernels shared would be stored.
  for (size_t i = 0; i < uses.count; i++) {
    MlirOperation user = mlirOpOperandGetOwner(uses.items[i]);
    plumb_insert_before(b, user);
    MlirOperation cast =
        plumb_clone_as(b, op, &wide, plumb_type_of(b, narrow), plumb_shape_of(b, narrow));
    mlirOperationSetOperand(user, mlirOpOperandGetOperandNumber(uses.items[i]), plumb_result(cast));
  }
}

void plumb_store_widened(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
}
