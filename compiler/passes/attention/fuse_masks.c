// fuse_masks.c: gives each attention op its own copy of the maps that compute its mask and bias.
//
// A model computes one [queries, keys] mask and broadcasts it to every head of every layer. Fusion
// would store it, since it has several users and lies behind a view. A copy fuses into the
// attention kernel. No CSE may follow, since it would merge the copies.
#include "passes/attention/viewed.h"
#include "passes/passes.h"

static void fuse_masks(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_ATTENTION) return;
  MlirValue masks[] = {plumb_operand(op, PLUMB_MASK), plumb_operand(op, PLUMB_BIAS)};
  plumb_clone_masks(b, PLUMB_COUNT(masks), masks);
  mlirOperationSetOperand(op, PLUMB_MASK, masks[0]);
  mlirOperationSetOperand(op, PLUMB_BIAS, masks[1]);
}

void plumb_fuse_attention_masks(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fuse_masks, NULL);
  plumb_erase_unused(b, function);
}
