// halos.c: two launches that write one buffer need a barrier between them. The halo of a padded
// buffer depends on nothing, so its fill moves up beside the launch before the one that writes the
// interior. The barrier that is already there then serves both.
#include <string.h>

#include "program/planning.h"

static MlirValue written_by(MlirOperation launch) {
  return plumb_operand(launch, plumb_operand_count(launch) - 1);
}

static bool uses(MlirOperation launch, MlirValue buffer, size_t operands) {
  for (size_t i = 0; i < operands; i++)
    if (plumb_operand(launch, i).ptr == buffer.ptr) return true;
  return false;
}

typedef struct mover {
  plumb_table halo_kernels;  // By the label of a kernel.
  // The last two launches, or null where another operation or the start of a block came since.
  MlirOperation before, interior;
} mover;

static bool fills_halo(mover *m, MlirOperation launch) {
  return *plumb_table_at_pointer(&m->halo_kernels, plumb_kernel_attr(launch).ptr) &&
         plumb_operand_count(launch) == 1;
}

static bool can_precede(const mover *m, MlirValue buffer) {
  return written_by(m->interior).ptr == buffer.ptr &&
         !uses(m->interior, buffer, plumb_operand_count(m->interior) - 1) &&
         !uses(m->before, buffer, plumb_operand_count(m->before));
}

static void visit(plumb_builder *b, MlirOperation op, void *user) {
  mover *m = user;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_DISPATCH_KERNEL && strcmp(plumb_get_root(op), "halo") == 0)
    *plumb_table_at_pointer(&m->halo_kernels, plumb_label_attr(op).ptr) = m;
  if (kind != PLUMB_DISPATCH_LAUNCH || mlirBlockGetFirstOperation(b->block).ptr == op.ptr)
    m->before = m->interior = (MlirOperation){0};
  if (kind != PLUMB_DISPATCH_LAUNCH) return;
  if (m->before.ptr && fills_halo(m, op)) {
    if (can_precede(m, written_by(op))) mlirOperationMoveBefore(op, m->before);
    return;
  }
  m->before = m->interior;
  m->interior = op;
}

void plumb_hoist_halo_fills(plumb_builder *b, MlirOperation dispatches) {
  mover m = {{.arena = b->arena}};
  plumb_walk(b, dispatches, visit, &m);
}
