// stager.c: what the passes that join launches into staged kernels share.
#include "schedule/stager.h"

plumb_stager plumb_begin_staging(plumb_builder *b, MlirOperation dispatches) {
  plumb_stager s = {.b = b, .kernels.arena = b->arena, .labels.arena = b->arena};
  PLUMB_EACH_OP(op, plumb_body(dispatches, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL) {
      *plumb_table_at_string(&s.kernels, plumb_get_label(op)) = op.ptr;
      s.kernel_count++;
    } else if (!s.first_program.ptr) {
      s.first_program = op;
    }
  }
  return s;
}

MlirOperation plumb_kernel_launched_by(plumb_stager *s, MlirOperation launch) {
  return (MlirOperation){*plumb_table_at_string(&s->kernels, plumb_get_kernel(launch))};
}

MlirOperation plumb_begin_staged_kernel(plumb_stager *s, const char *root) {
  plumb_builder *b = s->b;
  b->block = mlirOperationGetBlock(s->first_program);
  b->before = s->first_program;
  MlirOperation kernel = plumb_create_statement(b, PLUMB_DISPATCH_KERNEL, 0, NULL);
  plumb_set_root(kernel, root);
  plumb_insert_at_end(b, plumb_body(kernel, 0));
  return kernel;
}

MlirOperation plumb_clone_into_stage(plumb_builder *b, MlirOperation old, plumb_table *values) {
  MlirOperation op = mlirOperationClone(old);
  mlirBlockAppendOwnedOperation(b->block, op);
  for (size_t i = 0; i < plumb_operand_count(old); i++) {
    MlirValue operand = {*plumb_table_at_pointer(values, plumb_operand(old, i).ptr)};
    mlirOperationSetOperand(op, (intptr_t)i, operand);
  }
  if (mlirOperationGetNumResults(op))
    *plumb_table_at_pointer(values, plumb_result(old).ptr) = (void *)plumb_result(op).ptr;
  return op;
}

// Gives the label of the kernel, or of an equal one that replaces it.
static const char *label_for(plumb_stager *s, MlirOperation kernel) {
  plumb_text key = {.arena = s->b->arena};
  plumb_append_identity(&key, kernel);
  plumb_append_body_identity(&key, kernel);
  void **label = plumb_table_at(&s->labels, key.data, key.length);
  if (*label) {
    mlirOperationDestroy(kernel);
  } else {
    // An earlier pass has erased kernels, so the next number may be in use.
    do *label = plumb_format(s->b->arena, "%s_%zu", plumb_get_root(kernel), s->kernel_count++);
    while (*plumb_table_at_string(&s->kernels, *label));
    plumb_set_label(kernel, *label);
    *plumb_table_at_string(&s->kernels, *label) = kernel.ptr;
  }
  return *label;
}

MlirOperation plumb_launch_staged_kernel(plumb_stager *s, MlirOperation kernel,
                                         const plumb_stage_bindings *bindings) {
  plumb_builder *b = s->b;
  size_t reads = bindings->reads.count, count = reads + bindings->writes.count;
  MlirValue *buffers = PLUMB_NEW(b->arena, MlirValue, count);
  plumb_dim *offsets = PLUMB_NEW(b->arena, plumb_dim, count);
  for (size_t i = 0; i < count; i++) {
    plumb_stage_binding bound =
        i < reads ? bindings->reads.items[i] : bindings->writes.items[i - reads];
    plumb_set_pointer(b, bound.op, (int64_t)i);
    buffers[i] = bound.buffer;
    offsets[i] = bound.offset;
  }
  MlirOperation launch = plumb_create_statement(b, PLUMB_DISPATCH_LAUNCH, count, buffers);
  plumb_set_kernel(launch, label_for(s, kernel));
  plumb_set_offsets(b, launch, count, offsets);
  if (count - reads > 1) plumb_set_writes(b, launch, (int64_t)(count - reads));
  return launch;
}

static void note_launch(plumb_builder *b, MlirOperation op, void *launched) {
  if (plumb_kind_of(b, op) == PLUMB_DISPATCH_LAUNCH)
    *plumb_table_at_string(launched, plumb_get_kernel(op)) = op.ptr;
}

void plumb_end_staging(plumb_builder *b, MlirOperation dispatches) {
  plumb_table launched = {.arena = b->arena};
  plumb_walk(b, dispatches, note_launch, &launched);
  PLUMB_EACH_OP(op, plumb_body(dispatches, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_KERNEL &&
        !*plumb_table_at_string(&launched, plumb_get_label(op)))
      mlirOperationDestroy(op);
  }
}

static void stage_block(plumb_stager *s, MlirBlock block, plumb_joiner *join_from) {
  for (MlirOperation op = mlirBlockGetFirstOperation(block); op.ptr; op = join_from(s, op))
    for (int region = 0; region < plumb_region_count(op); region++)
      stage_block(s, plumb_body(op, region), join_from);
}

void plumb_stage_launches(plumb_builder *b, MlirOperation dispatches, plumb_joiner *join_from) {
  plumb_stager s = plumb_begin_staging(b, dispatches);
  PLUMB_EACH_OP(op, plumb_body(dispatches, 0)) {
    if (plumb_kind_of(b, op) == PLUMB_DISPATCH_PROGRAM)
      stage_block(&s, plumb_body(op, 0), join_from);
  }
  plumb_end_staging(b, dispatches);
}
