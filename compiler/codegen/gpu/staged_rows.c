// staged_rows.c: the kernels that schedule/stage_rows.c makes.
//
//   for each row                     one workgroup each
//     for each stage                 the locals between them lie in shared memory
//       the threads share the row's vectors, or the terms of its reductions
//       a barrier, if the stage wrote a local
#include "codegen/gpu/emitters.h"
#include "ir/dispatch/stages.h"

enum { MIN_THREADS = 32, MAX_THREADS = 256 };

// A thread for each vector of the longest stage.
static int choose_threads(plumb_gpu_kernel *k, MlirBlock stages) {
  int threads = MIN_THREADS;
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE) continue;
    plumb_fused body = plumb_read_body(k->b, op);
    int64_t size = plumb_dim_range(plumb_count_along(&body, plumb_live_axes(&body))).high;
    while ((int64_t)threads * PLUMB_GPU_MAX_LANES < size && threads < MAX_THREADS &&
           threads < k->gpu.max_threads)
      threads *= 2;
  }
  return threads;
}

// A row is only as well aligned as the strides between rows.
static void align_pointers_to_rows(plumb_gpu_kernel *k) {
  plumb_gpu_pointer *pointers = plumb_arena_copy(k->b->arena, k->unit.pointers,
                                                 (k->unit.pointer_count + 1) * sizeof *pointers);
  for (size_t i = 0; i < k->e.body.accesses.count; i++) {
    plumb_access *access = &k->e.body.accesses.items[i];
    for (int axis = 0; access->pointer >= 0 && access->rows && axis < access->rows->shape.rank;
         axis++) {
      int *alignment = &pointers[access->pointer].alignment;
      plumb_dim bytes =
          plumb_dim_times(access->rows->strides[axis], (int64_t)plumb_type_size(access->type));
      *alignment = plumb_power_of_two_factor(bytes, *alignment);
    }
  }
  k->unit.pointers = pointers;
}

static void read_stage(plumb_gpu_kernel *k, MlirOperation kernel, MlirOperation store) {
  k->e.body = plumb_read_body(k->b, store);
  plumb_coalesce_axes(&k->e.body);
  align_pointers_to_rows(k);
  for (size_t i = 0; i < k->e.body.accesses.count; i++) {
    plumb_access *access = &k->e.body.accesses.items[i];
    if (access->pointer > PLUMB_FIRST_LOCAL) continue;
    size_t local = (size_t)(PLUMB_FIRST_LOCAL - access->pointer);
    access->start = plumb_code_index(k->c, plumb_local_offset(kernel, local));
  }
}

static void emit_map(plumb_gpu_kernel *k) {
  plumb_gpu_traversal traversal = plumb_gpu_plan_map(k);
  plumb_point origin = plumb_origin_point(&k->e);
  MlirValue end = plumb_gpu_dim(k, traversal.steps);
  plumb_scope steps =
      plumb_code_for(k->c, k->thread, end, plumb_code_index(k->c, k->unit.threads), 0, NULL);
  plumb_point p = plumb_gpu_point_at(k, &origin, &traversal, steps.index);
  plumb_store_at(&k->e, &p, k->e.body.result);
  plumb_code_end(k->c, &steps);
}

// Any axes that are kept come after the first that is reduced, so neighbouring threads take
// neighbouring results, and the teams interleave. All threads make the same trips, since a team
// may meet at a barrier.
static void emit_reduce(plumb_gpu_kernel *k) {
  plumb_code *c = k->c;
  const plumb_fused *body = &k->e.body;
  plumb_axes live = plumb_live_axes(body);
  plumb_gpu_traversal kept = plumb_gpu_plan_traversal(k, live & ~body->reduced, true);
  plumb_gpu_traversal reduced = plumb_gpu_plan_traversal(k, live & body->reduced, !kept.axes);
  plumb_team team = {.stride = 1};
  while (team.stride < k->unit.threads && team.stride < plumb_dim_range(kept.steps).high)
    team.stride *= 2;
  team.size = k->unit.threads / team.stride;
  team.member = k->thread;
  MlirValue own = plumb_split_index(&k->e, &team.member, plumb_dim_of(k->b, team.stride));

  MlirValue zero = plumb_code_index(c, 0), end = plumb_gpu_dim(k, kept.steps);
  plumb_scope results = plumb_code_for(c, zero, end, plumb_code_index(c, team.stride), 0, NULL);
  team.number = plumb_code_add(c, results.index, own);
  team.in_bounds = plumb_code_less(c, team.number, end);
  team.number = plumb_code_min(c, team.number, plumb_code_plus(c, end, -1));
  plumb_point start = plumb_origin_point(&k->e);
  start = plumb_gpu_point_at(k, &start, &kept, team.number);
  plumb_gpu_reduce_row(k, &team, &start, &reduced,
                       plumb_dim_range(plumb_count_along(body, reduced.axes)));
  plumb_code_end(c, &results);
}

void plumb_gpu_emit_staged_rows(plumb_gpu_kernel *k) {
  MlirBlock stages = mlirOperationGetBlock(k->e.body.store_op);
  MlirOperation kernel = mlirBlockGetParentOperation(stages);
  k->unit.threads = choose_threads(k, stages);
  k->call.work = plumb_row_count(k->b, kernel);
  k->local_words = (int)plumb_local_offset(kernel, plumb_get_locals(kernel).count);
  (void)plumb_gpu_reserve_shared(k, 0);
  k->e.row = k->workgroup;
  plumb_gpu_wait_for_earlier_launches(k);
  PLUMB_EACH_OP(op, stages) {
    if (plumb_kind_of(k->b, op) != PLUMB_DISPATCH_STORE) continue;
    read_stage(k, kernel, op);
    if (k->e.body.reduced) emit_reduce(k);
    else emit_map(k);
    if (plumb_has_local(op)) plumb_gpu_statement(k, "barrier");
  }
}
