// margins.c: two launches that write one buffer are parted by a barrier. The margin of a padded
// buffer depends on nothing, so it is filled beside the launch before the one that fills the rest.
#include <string.h>

#include "dispatch/dispatch.h"

static MlirValue written_by(MlirOperation launch) {
  return plumb_operand(launch, plumb_operand_count(launch) - 1);
}

static bool uses(MlirOperation launch, MlirValue buffer, size_t operands) {
  for (size_t i = 0; i < operands; i++)
    if (plumb_operand(launch, i).ptr == buffer.ptr) return true;
  return false;
}

typedef struct mover {
  plumb_table margins;            // By the label of a kernel.
  PLUMB_LIST(MlirOperation) run;  // The launches since the last operation of another kind.
} mover;

static void visit(plumb_builder *b, MlirOperation op, void *user) {
  mover *m = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_DISPATCH_KERNEL && strcmp(plumb_get_string(op, "root"), "margin") == 0)
    *plumb_table_at_pointer(&m->margins, plumb_get(op, "label").ptr) = m;
  if (kind != PLUMB_DISPATCH_LAUNCH ||
      (m->run.count && mlirOperationGetBlock(m->run.items[0]).ptr != b->block.ptr))
    m->run.count = 0;
  if (kind != PLUMB_DISPATCH_LAUNCH) return;
  size_t count = m->run.count;
  if (!*plumb_table_at_pointer(&m->margins, plumb_get(op, "kernel").ptr) ||
      plumb_operand_count(op) > 1 || count < 2) {
    PLUMB_PUSH(b->arena, m->run, op);
    return;
  }
  MlirOperation inside = m->run.items[count - 1], before = m->run.items[count - 2];
  MlirValue buffer = written_by(op);
  if (written_by(inside).ptr == buffer.ptr &&
      !uses(inside, buffer, plumb_operand_count(inside) - 1) &&
      !uses(before, buffer, plumb_operand_count(before)))
    mlirOperationMoveBefore(op, before);
}

void plumb_fill_margins_early(plumb_builder *b, MlirModule dispatches) {
  mover m = {{.arena = b->arena}};
  plumb_walk(b, mlirModuleGetOperation(dispatches), visit, &m);
}
