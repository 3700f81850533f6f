// cse.c: common subexpression elimination within each block. The operation that stays takes on the
// locations of its duplicates, so that every source node can still be traced.
#include "ir/ops.h"
#include "passes/passes.h"

typedef struct cse_state {
  plumb_table seen;
  plumb_text key;
} cse_state;

static void eliminate(plumb_builder *b, MlirOperation op, void *user) {
  cse_state *m = user;
  if (!plumb_is_pure(b, op)) return;
  m->key.length = 0;
  plumb_append(&m->key, &b->block, sizeof b->block);
  plumb_append_identity(&m->key, op);
  for (size_t i = 0; i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    plumb_append(&m->key, &x, sizeof x);
  }
  void **slot = plumb_table_at(&m->seen, m->key.data, m->key.length);
  MlirOperation first = {*slot ? *slot : op.ptr};
  *slot = first.ptr;
  if (first.ptr == op.ptr) return;
  if (plumb_operand_count(op) && plumb_kind_of(b, op) != PLUMB_OP_VIEW)
    mlirOperationSetLocation(first, plumb_join_locations(mlirOperationGetLocation(first), b->loc));
  plumb_replace(b, op, plumb_result(first));
}

void plumb_cse(plumb_builder *b, MlirOperation function) {
  plumb_erase_unused(b, function);  // So that a replacement erases nothing that the table holds.
  plumb_arena *scratch = plumb_arena_within(b->arena);
  plumb_walk(b, function, eliminate, &(cse_state){{.arena = scratch}, {.arena = scratch}});
  plumb_arena_free(scratch);
}
