// map.c: elementwise kernels, and the kernel that fills the halo of a padded buffer. Each thread
// computes one vector.
#include "codegen/gpu/emitters.h"

enum { THREADS = 128 };
// In instructions. Vectors save only memory operations, which a costlier body does not notice.
enum { MAX_VECTORIZED_COST = 200 };

plumb_gpu_traversal plumb_gpu_plan_map(const plumb_gpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  bool vectorize = plumb_step_cost(body, body->result) <= MAX_VECTORIZED_COST;
  return plumb_gpu_plan_traversal(k, plumb_live_axes(body), vectorize);
}

void plumb_gpu_emit_map(plumb_gpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  plumb_gpu_traversal traversal = plumb_gpu_plan_map(k);
  plumb_team team = plumb_gpu_launch_teams(k, THREADS, 1, 1, traversal.steps);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_point p = plumb_gpu_point_at(k, &origin, &traversal, team.number);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_scope guard = plumb_code_if(k->c, team.in_bounds, 0, NULL);
  plumb_store_at(&k->e, &p, body->result);
  plumb_code_end(k->c, &guard);
}

// Threads cover the whole padded buffer, and those in its interior store nothing. Only the axes
// after the last padded one are vectorised, so a vector is either all halo or all interior.
void plumb_gpu_emit_margin(plumb_gpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  int last = plumb_last_padded_axis(body);
  plumb_axes padded_axes = plumb_axis_range(0, last + 1);
  plumb_gpu_traversal inner =
      plumb_gpu_plan_traversal(k, plumb_live_axes(body) & ~padded_axes, true);
  plumb_dim count = plumb_dim_mul(plumb_count_along(&k->e.body, padded_axes), inner.steps);
  plumb_team team = plumb_gpu_launch_teams(k, THREADS, 1, 1, count);
  MlirValue position = team.number, step = plumb_split_index(&k->e, &position, inner.steps);
  MlirValue in_halo = plumb_code_binary(
      k->c, "arith.andi", plumb_is_in_halo(&k->e, position, last + 1), team.in_bounds);
  plumb_point p = plumb_origin_point(&k->e);
  p = plumb_advance_flat(&k->e, &p, padded_axes, position);
  p = plumb_gpu_point_at(k, &p, &inner, step);
  plumb_gpu_wait_for_earlier_launches(k);
  plumb_gpu_store_if(k, &p, in_halo);
}
