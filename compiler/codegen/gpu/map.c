// map.c: elementwise kernels, and the kernel that fills the margin of a padded buffer. Each thread
// takes one vector.
#include "codegen/gpu/emitters.h"

enum { THREADS = 128, LONGEST_IN_VECTORS = 200 };

void plumb_gpu_emit_map(plumb_gpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  bool in_vectors = plumb_step_cost(body, body->result) <= LONGEST_IN_VECTORS;
  plumb_gpu_traversal order = plumb_gpu_plan_traversal(k, plumb_live_axes(body), in_vectors);
  plumb_team team = plumb_gpu_launch_teams(k, THREADS, 1, 1, order.steps);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_point p = plumb_gpu_point_at(k, &origin, &order, team.number);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_scope wanted = plumb_code_if(k->c, team.in_bounds, 0, NULL);
  plumb_store_at(&k->e, &p, body->result);
  plumb_code_end(k->c, &wanted);
}

// A *cell* is one position of the axes up to the last padded one. Threads in the box end at once.
void plumb_gpu_emit_margin(plumb_gpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  int last = plumb_last_padded_axis(body);
  plumb_axes cells = plumb_axis_range(0, last + 1);
  plumb_gpu_traversal within = plumb_gpu_plan_traversal(k, plumb_live_axes(body) & ~cells, true);
  plumb_dim count = plumb_dim_mul(plumb_count_along(&k->e.body, cells), within.steps);
  plumb_team team = plumb_gpu_launch_teams(k, THREADS, 1, 1, count);
  MlirValue cell = team.number, step = plumb_split_index(&k->e, &cell, within.steps);
  MlirValue outside = plumb_code_binary(k->c, "arith.andi",
                                        plumb_is_in_margin(&k->e, cell, last + 1), team.in_bounds);
  plumb_point p = plumb_origin_point(&k->e);
  p = plumb_advance_flat(&k->e, &p, cells, cell);
  p = plumb_gpu_point_at(k, &p, &within, step);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_gpu_store_if(k, &p, outside);
}
