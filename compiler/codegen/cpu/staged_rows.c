// staged_rows.c: the kernels that schedule/stage_rows.c and stage_loops.c make. The ordinary
// emitters write the stages, each of which is the work on one row, or one trip of a loop.
//
//   for each row                     threads take these, but one thread takes all trips
//     for each stage                 the locals between them lie in scratch
#include <string.h>

#include "codegen/cpu/emitters.h"
#include "ir/dispatch/stages.h"

// Estimates the instructions for one row.
static plumb_dim cost_of_row(plumb_cpu_kernel *k, MlirBlock stages) {
  plumb_dim cost = plumb_dim_of(k->b, 0);
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE) continue;
    plumb_fused body = plumb_read_body(k->b, op);
    int64_t each = 1;
    for (const plumb_step *step = body.steps.items; step < body.steps.items + body.steps.count;
         step++)
      each +=
          step->kind == PLUMB_OP_MAP ? plumb_fns[step->fn].cost : step->kind != PLUMB_OP_CONSTANT;
    plumb_dim vectors = plumb_dim_ceil_div(plumb_count_along(&body, plumb_live_axes(&body)),
                                           k->facts.vector_bytes / (int)sizeof(float));
    cost = plumb_dim_add(cost, plumb_dim_times(vectors, each));
  }
  return cost;
}

void plumb_emit_staged_rows(plumb_cpu_kernel *k) {
  plumb_builder *b = k->b;
  MlirBlock stages = mlirOperationGetBlock(k->e.body.store_op);
  MlirOperation kernel = mlirBlockGetParentOperation(stages);
  size_t count = plumb_get_locals(kernel).count;
  k->locals = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i <= count; i++) {
    MlirValue start = plumb_code_index(k->c, plumb_local_offset(kernel, i));
    *(i < count ? &k->locals[i] : &k->scratch) = plumb_cpu_address(k, k->scratch, PLUMB_F32, start);
  }

  plumb_dim scratch = plumb_dim_of(b, 0), row_count = plumb_row_count(b, kernel);
  plumb_scope rows = strcmp(plumb_get_root(kernel), "staged_loop") == 0
                         ? plumb_cpu_loop(k, row_count, 0, NULL)
                         : plumb_parallel_loop(k, row_count, cost_of_row(k, stages));
  k->e.row = rows.index;
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(b, op) != PLUMB_DISPATCH_STORE) continue;
    k->e.body = plumb_read_body(b, op);
    k->call.scratch = plumb_dim_of(b, 0);
    if (plumb_has_inside(op)) plumb_emit_halo(k);
    else if (k->e.body.root < 0) plumb_emit_map(k);
    else if (plumb_root_of(&k->e.body)->kind == PLUMB_OP_REDUCE) plumb_emit_reduce(k);
    else if (plumb_root_of(&k->e.body)->kind == PLUMB_OP_SCATTER) plumb_emit_scatter(k);
    else plumb_emit_quantize(k);
    scratch = plumb_dim_max(scratch, k->call.scratch);
  }
  plumb_code_end(k->c, &rows);
  k->call.scratch =
      plumb_dim_plus(scratch, plumb_local_offset(kernel, count) * (int64_t)sizeof(float));
}
