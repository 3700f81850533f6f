// duplicates.c: common subexpressions, keeping every source node of those that are merged.
#include "ir/ops.h"
#include "tensor/passes.h"

static void merge(plumb_builder *b, MlirOperation op, void *seen) {
  if (!plumb_is_pure(b, op)) return;
  plumb_text key = {.arena = b->arena};
  plumb_append(&key, &b->block, sizeof b->block);
  plumb_append_identity(&key, op);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    plumb_append(&key, &x, sizeof x);
  }
  void **slot = plumb_table_at(seen, key.data, key.length);
  MlirOperation first = {*slot ? *slot : op.ptr};
  *slot = first.ptr;
  if (first.ptr == op.ptr) return;
  if (plumb_operand_count(op) && plumb_kind_of(b, op) != PLUMB_OP_VIEW)
    mlirOperationSetLocation(first, plumb_join_locations(mlirOperationGetLocation(first), b->loc));
  plumb_replace(b, op, plumb_result(first));
}

void plumb_merge_duplicates(plumb_builder *b, MlirOperation function) {
  plumb_erase_unused(b, function);  // So that a replacement erases nothing that the table holds.
  plumb_table seen = {.arena = b->arena};
  plumb_walk(b, function, merge, &seen);
}
