// grid.c: maps an iteration space onto teams of threads, and reduces across a team.
#include "codegen/element/apply.h"
#include "codegen/gpu/emitters.h"
#include "ir/tensor/state.h"

plumb_range plumb_gpu_split_sizes(plumb_gpu_kernel *k, plumb_dim size, int64_t limit) {
  plumb_range range = plumb_dim_range(size);
  if (range.low > limit || plumb_dim_is_static(size) || (range.high <= limit && range.low > 0))
    return range;
  // To change kernels as a KV cache grows, the runtime would have to record the run again.
  if (plumb_grows_with(size, k->growing)) return range;
  plumb_dim fits = plumb_dim_less(size, plumb_dim_of(k->b, limit + 1));
  fits = plumb_dim_mul(fits, plumb_dim_less(plumb_dim_of(k->b, 0), size));
  k->has_alternative = !k->alternative;
  k->condition = k->alternative ? plumb_dim_sub(plumb_dim_of(k->b, 1), fits) : fits;
  return k->alternative ? range : (plumb_range){1, range.high < limit ? range.high : limit};
}

int plumb_gpu_contiguous_axis(const plumb_gpu_kernel *k, plumb_axes axes) {
  const plumb_fused *body = &k->e.body;
  int best = -1;
  double best_traffic = 0;
  for (int axis = 0; axis < body->space.rank; axis++) {
    double traffic = 0;
    for (size_t i = 0; i < body->accesses.count; i++) {
      const plumb_access *access = &body->accesses.items[i];
      if (access->pointer == PLUMB_NO_POINTER || !plumb_dim_is(access->view.strides[axis], 1))
        continue;
      // An uncoalesced store costs more than an uncoalesced load.
      plumb_dim elements = plumb_count_along(&k->e.body, plumb_axes_stepped_by(&access->view));
      traffic += (double)plumb_dim_estimate(elements) * ((int)i == body->store ? 1.5 : 1);
    }
    if (!(axes & plumb_axis(axis)) || (best >= 0 && traffic < best_traffic)) continue;
    best = axis;
    best_traffic = traffic;
  }
  return best;
}

plumb_gpu_traversal plumb_gpu_plan_traversal(const plumb_gpu_kernel *k, plumb_axes axes,
                                             bool vectorize) {
  plumb_gpu_traversal traversal = {axes, plumb_gpu_contiguous_axis(k, axes), 1,
                                   plumb_count_along(&k->e.body, axes)};
  if (traversal.axis < 0 || !vectorize) return traversal;
  traversal.lanes =
      plumb_power_of_two_factor(k->e.body.space.dims[traversal.axis], PLUMB_GPU_MAX_LANES);
  traversal.steps = plumb_dim_ceil_div(traversal.steps, traversal.lanes);
  return traversal;
}

plumb_point plumb_gpu_point_at(plumb_gpu_kernel *k, const plumb_point *p,
                               const plumb_gpu_traversal *traversal, MlirValue step) {
  plumb_axes outer = traversal->axis < 0 ? 0 : traversal->axes ^ plumb_axis(traversal->axis);
  plumb_point q = plumb_advance_flat(&k->e, p, 0, step);
  if (traversal->axis < 0) return q;
  MlirValue along = step;
  if (outer) {
    plumb_dim vectors = plumb_dim_ceil_div(k->e.body.space.dims[traversal->axis], traversal->lanes);
    along = plumb_split_index(&k->e, &step, vectors);
    q = plumb_advance_flat(&k->e, &q, outer, step);
  }
  q = plumb_advance(&k->e, &q, traversal->axis, plumb_code_times(k->c, along, traversal->lanes));
  return traversal->lanes > 1
             ? plumb_vectorize(&k->e, &q, traversal->axis, traversal->lanes, (MlirValue){0})
             : q;
}

void plumb_gpu_store_if(plumb_gpu_kernel *k, plumb_point *p, MlirValue condition) {
  (void)plumb_value_at(&k->e, p, k->e.body.result);
  plumb_scope guard = plumb_code_if(k->c, condition, 0, NULL);
  plumb_store_at(&k->e, p, k->e.body.result);
  plumb_code_end(k->c, &guard);
}

plumb_team plumb_gpu_launch_teams(plumb_gpu_kernel *k, int threads, int size, int stride,
                                  plumb_dim count) {
  plumb_code *c = k->c;
  k->unit.threads = threads;
  k->call.work = plumb_dim_ceil_div(count, threads / size);
  plumb_team team = {size, stride};
  MlirValue rest = k->thread,
            interleaved = plumb_split_index(&k->e, &rest, plumb_dim_of(k->b, stride));
  team.member = plumb_split_index(&k->e, &rest, plumb_dim_of(k->b, size));
  MlirValue local = plumb_code_add(c, plumb_code_times(c, rest, stride), interleaved);
  team.number = plumb_code_add(c, plumb_code_times(c, k->workgroup, threads / size), local);
  if (plumb_power_of_two_factor(count, threads / size) == threads / size) {
    team.in_bounds = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
    return team;
  }
  MlirValue end = plumb_gpu_dim(k, count);
  team.in_bounds = plumb_code_less(c, team.number, end);
  team.number = plumb_code_min(c, team.number, plumb_code_plus(c, end, -1));
  return team;
}

MlirValue plumb_gpu_shuffle_xor(plumb_gpu_kernel *k, MlirValue x, MlirValue mask) {
  int lanes = plumb_code_lanes(x);
  MlirValue parts[PLUMB_GPU_MAX_LANES] = {{0}};
  for (int lane = 0; lane < lanes; lane++)
    parts[lane] = plumb_gpu_shuffle_xor(k, plumb_code_extract(k->c, x, lane), mask);
  if (lanes) return plumb_code_from_elements(k->c, lanes, parts);
  for (int i = 0; i < plumb_gpu_words_in(plumb_code_element(x)); i++) {
    MlirValue operands[] = {plumb_gpu_word_of(k, x, i), mask};
    parts[i] = plumb_gpu_op(k, "shuffle", plumb_gpu_words_type(k, 1), 2, operands, NULL, 0);
  }
  return plumb_gpu_from_words(k, plumb_code_element(x), parts);
}

// Finishes a reduction whose partial results lie `distance` threads apart. Every member reads them
// all in the same order, so all get the same bits.
static MlirValue reduce_in_shared_memory(plumb_gpu_kernel *k, const plumb_team *team,
                                         const plumb_step *step, MlirValue x, MlirValue distance) {
  plumb_code *c = k->c;
  MlirType element = plumb_code_element(x);
  int lanes = plumb_code_lanes(x), words = lanes ? lanes : 1, high_offset = k->unit.threads * words;
  int start = plumb_gpu_reserve_shared(k, high_offset * plumb_gpu_words_in(element));
  MlirValue own = plumb_code_plus(c, plumb_code_times(c, k->thread, words), start);
  plumb_gpu_store_shared(k, own, high_offset, x);
  plumb_gpu_statement(k, "barrier");
  MlirValue first = plumb_code_sub(c, own, plumb_code_times(c, team->member, team->stride * words));
  x = plumb_gpu_load_shared(k, element, lanes, first, high_offset);
  MlirValue end = plumb_code_index(c, team->size * team->stride);
  plumb_scope others = plumb_code_for(c, distance, end, distance, 1, &x);
  MlirValue offset = plumb_code_add(c, first, plumb_code_times(c, others.index, words));
  x = plumb_combine(&k->e, step, x, plumb_gpu_load_shared(k, element, lanes, offset, high_offset));
  plumb_code_end(c, &others);
  plumb_gpu_statement(k, "barrier");
  return x;
}

// Butterfly shuffles reduce within a subgroup, and shared memory between subgroups. Where the
// subgroup size is known only at run time, the kernel has both, under branches.
MlirValue plumb_gpu_all_reduce(plumb_gpu_kernel *k, const plumb_team *team, const plumb_step *step,
                               MlirValue x) {
  plumb_code *c = k->c;
  int span = team->size * team->stride, fixed_size = k->gpu.subgroup_size;
  if (team->size == 1) return x;
  MlirValue subgroup =
      fixed_size ? plumb_code_index(c, fixed_size)
                 : plumb_gpu_op(k, "subgroup_size", plumb_code_index_type(c), 0, NULL, NULL, 0);
  for (int distance = team->stride; distance < span && (!fixed_size || distance < fixed_size);
       distance *= 2) {
    MlirValue mask = plumb_code_index(c, distance);
    plumb_scope within_subgroup = plumb_code_if(c, plumb_code_less(c, mask, subgroup), 1, &x);
    x = plumb_combine(&k->e, step, x, plumb_gpu_shuffle_xor(k, x, mask));
    plumb_code_end(c, &within_subgroup);
  }
  if (span <= fixed_size) return x;
  plumb_scope across_subgroups =
      plumb_code_if(c, plumb_code_less(c, subgroup, plumb_code_index(c, span)), 1, &x);
  x = reduce_in_shared_memory(k, team, step, x,
                              plumb_code_max(c, subgroup, plumb_code_index(c, team->stride)));
  plumb_code_end(c, &across_subgroups);
  return x;
}
