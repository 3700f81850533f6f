// reduce.c: kernels that reduce, once or several times over the same axes.
//
// A team shares each *row*: the elements of one result. If a row's elements are adjacent, so are
// its team's threads: softmax, layer norm. Otherwise neighbouring threads take neighbouring rows:
// pooling, depthwise convolution. Each reduction is a pass over the row, and a last pass stores. If
// a member's share is small, it stays in registers from pass to pass.
#include "codegen/gpu/emitters.h"

enum { MOST_HELD = 9, HELD_COST = 400, LONGEST_RUN = 256 };
enum { SHORT_ROW = 256, SHORT_WINDOW = 16, LONG_ROW = 16384 };
enum { FEW_THREADS = 128, MANY_THREADS = 256, THREADS_PER_CORE = 256, LINE_THREADS = 8 };

typedef struct row {
  plumb_gpu_kernel *k;
  const plumb_team *team;
  const plumb_gpu_traversal *traversal;
  plumb_point start;
  MlirValue steps;
  bool is_long;  // A member's share may be more than one run.
  int held;      // The number of points that each member holds, or 0 if passes are loops.
  plumb_point points[MOST_HELD];
  MlirValue exists[MOST_HELD];
} row;

static plumb_scope member_loop(row *r, MlirValue begin, MlirValue end, int count, MlirValue *values,
                               plumb_point *p) {
  plumb_code *c = r->k->c;
  MlirValue first = plumb_code_add(c, begin, r->team->member);
  plumb_scope loop =
      plumb_code_for(c, first, end, plumb_code_index(c, r->team->size), count, values);
  *p = plumb_gpu_point_at(r->k, &r->start, r->traversal, loop.index);
  return loop;
}

static MlirValue sum_run(row *r, const plumb_step *step, MlirValue sum, MlirValue begin,
                         MlirValue end) {
  plumb_point p;
  plumb_scope loop = member_loop(r, begin, end, 1, &sum, &p);
  sum = plumb_accumulate(&r->k->e, step, &p, sum);
  plumb_code_end(r->k->c, &loop);
  return sum;
}

// The error of a chain of float additions grows with its length, so a long one is cut into runs.
static MlirValue sum_in_loops(row *r, const plumb_step *step, MlirValue identity) {
  plumb_code *c = r->k->c;
  MlirValue zero = plumb_code_index(c, 0), total = identity;
  if (!r->is_long || step->fn != PLUMB_ADD || !plumb_is_float(step->type))
    return sum_run(r, step, identity, zero, r->steps);
  MlirValue length = plumb_code_index(c, LONGEST_RUN * r->team->size);
  plumb_scope runs = plumb_code_for(c, zero, r->steps, length, 1, &total);
  MlirValue end = plumb_code_min(c, plumb_code_add(c, runs.index, length), r->steps);
  total = plumb_combine(&r->k->e, step, total, sum_run(r, step, identity, runs.index, end));
  plumb_code_end(c, &runs);
  return total;
}

static MlirValue across_lanes(const row *r, const plumb_step *step, MlirValue sums, int first,
                              int count) {
  if (count == 1) return plumb_code_extract(r->k->c, sums, first);
  MlirValue low = across_lanes(r, step, sums, first, count / 2);
  return plumb_combine(&r->k->e, step, low,
                       across_lanes(r, step, sums, first + count / 2, count / 2));
}

static void reduce(row *r, int index) {
  plumb_gpu_kernel *k = r->k;
  const plumb_step *step = &k->e.body.steps.items[index];
  MlirValue sum = plumb_identity_of(&k->e, step,
                                    r->traversal->lanes > 1 ? r->traversal->lanes : r->start.lanes);
  if (!r->held) {
    plumb_hoist(&k->e, &r->start, step->operands[0], k->e.body.reduced);
    sum = sum_in_loops(r, step, sum);
  }
  for (int n = 0; n < r->held; n++)
    sum = plumb_code_select(k->c, r->exists[n],
                            plumb_accumulate(&r->k->e, step, &r->points[n], sum), sum);
  if (r->traversal->lanes > 1) sum = across_lanes(r, step, sum, 0, r->traversal->lanes);
  r->start.values[index] = plumb_gpu_all_reduce(k, r->team, step, sum);
  for (int n = 0; n < r->held; n++) r->points[n].values[index] = r->start.values[index];
}

static MlirValue both(const row *r, MlirValue x, MlirValue y) {
  return plumb_code_binary(r->k->c, "arith.andi", x, y);
}

static void store_results(row *r) {
  plumb_gpu_kernel *k = r->k;
  const plumb_fused *body = &k->e.body;
  MlirValue zero = plumb_code_index(k->c, 0);
  if (!plumb_stores_whole_rows(body)) {
    MlirValue leads = plumb_code_equal(k->c, r->team->member, zero);
    plumb_gpu_store_if(k, &r->start, both(r, r->team->in_bounds, leads));
    return;
  }
  // A load cannot pass a store, so all values come first.
  for (int n = 0; n < r->held; n++) (void)plumb_value_at(&k->e, &r->points[n], body->result);
  if (r->held && k->band.words) plumb_gpu_statement(k, "barrier");  // A band changes in place.
  for (int n = 0; n < r->held; n++)
    plumb_gpu_store_if(k, &r->points[n], both(r, r->team->in_bounds, r->exists[n]));
  if (r->held) return;
  plumb_hoist(&k->e, &r->start, body->result, body->reduced);
  plumb_point p;
  plumb_scope loop = member_loop(r, zero, r->steps, 0, NULL, &p);
  plumb_gpu_store_if(k, &p, r->team->in_bounds);
  plumb_code_end(k->c, &loop);
}

// Whatever lies beyond the row's end repeats its last step, and counts for nothing.
static void hold_points(row *r, int64_t fewest_steps) {
  plumb_code *c = r->k->c;
  for (int n = 0; n < r->held; n++) {
    MlirValue step = plumb_code_plus(c, r->team->member, n * r->team->size);
    bool is_sure = (n + 1) * r->team->size <= fewest_steps;
    r->exists[n] = plumb_code_less(c, is_sure ? plumb_code_index(c, 0) : step, r->steps);
    if (!is_sure) step = plumb_code_min(c, step, plumb_code_plus(c, r->steps, -1));
    r->points[n] = plumb_gpu_point_at(r->k, &r->start, r->traversal, step);
  }
}

// Loads are slow, and none can pass a barrier or a shuffle, so they are all begun at once.
static void load_ahead(row *r, bool only_weights) {
  plumb_gpu_kernel *k = r->k;
  for (size_t i = 0; i < k->e.body.steps.count; i++) {
    const plumb_step *step = &k->e.body.steps.items[i];
    if (step->kind != PLUMB_DISPATCH_LOAD) continue;
    int pointer = k->e.body.accesses.items[step->access].pointer;
    if (only_weights && (pointer < 0 || !k->unit.pointers[pointer].is_weight)) continue;
    bool varies = step->varies & r->traversal->axes;
    if (!varies) (void)plumb_value_at(&k->e, &r->start, (int)i);
    for (int n = 0; n < r->held; n++)
      if (varies) (void)plumb_value_at(&k->e, &r->points[n], (int)i);
      else r->points[n].values[i] = r->start.values[i];
  }
}

static int cost_of_passes(const plumb_fused *body) {
  int cost = 0;
  for (size_t i = 0; i < body->steps.count; i++)
    if (body->steps.items[i].varies & body->reduced)
      cost +=
          body->steps.items[i].kind == PLUMB_OP_MAP ? plumb_fns[body->steps.items[i].fn].cost : 1;
  return cost;
}

void plumb_gpu_reduce_row(plumb_gpu_kernel *k, const plumb_team *team, const plumb_point *start,
                          const plumb_gpu_traversal *traversal, plumb_range length) {
  row r = {k, team, traversal, *start, plumb_gpu_dim(k, traversal->steps)};
  int64_t share = (length.high - 1) / traversal->lanes / team->size + 1;
  r.is_long = share > LONGEST_RUN;
  if (length.low > 0 && share <= MOST_HELD &&
      (share == 1 || share * cost_of_passes(&k->e.body) <= HELD_COST))
    r.held = (int)share;
  hold_points(&r, length.low / traversal->lanes);
  load_ahead(&r, true);
  plumb_gpu_wait_for_earlier_launches(k);
  load_ahead(&r, false);
  for (size_t i = 0; i < k->e.body.steps.count; i++)
    if (k->e.body.steps.items[i].kind == PLUMB_OP_REDUCE) reduce(&r, (int)i);
  store_results(&r);
}

// Each member should have a few steps, or more if the rows alone keep the device busy.
static int team_size(const plumb_gpu_kernel *k, int64_t rows, int64_t steps, int most) {
  int size = 1;
  for (; size < most; size *= 2) {
    bool is_busy = rows >= k->gpu.cores * THREADS_PER_CORE / size;
    if (steps <= size * (is_busy ? LONGEST_RUN : MOST_HELD)) break;
  }
  return size;
}

void plumb_gpu_emit_reduce(plumb_gpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  plumb_axes live = plumb_live_axes(body);
  int axis = plumb_gpu_contiguous_axis(k, live);
  bool is_adjacent = axis >= 0 && body->reduced & plumb_axis(axis);
  plumb_gpu_traversal kept = plumb_gpu_plan_traversal(k, live & ~body->reduced, !is_adjacent);
  plumb_gpu_traversal reduced = plumb_gpu_plan_traversal(k, live & body->reduced, is_adjacent);
  plumb_range length = plumb_gpu_split_sizes(k, plumb_count_along(&k->e.body, reduced.axes),
                                             is_adjacent ? SHORT_ROW : SHORT_WINDOW);
  int64_t steps = (length.high < LONG_ROW || length.low == length.high ? length.high : LONG_ROW) /
                  reduced.lanes;
  int most = k->gpu.max_threads < MANY_THREADS ? k->gpu.max_threads : MANY_THREADS;
  int width = 1, size = 1;
  while (!is_adjacent && width < LINE_THREADS && width < plumb_dim_range(kept.steps).high)
    width *= 2;
  if (!is_adjacent) size = team_size(k, plumb_dim_estimate(kept.steps), steps, most / width);
  while (is_adjacent && size < most && steps > (size < 32 ? 2 : 4) * size) size *= 2;
  int threads = size * width > FEW_THREADS ? size * width : FEW_THREADS;
  plumb_team team =
      plumb_gpu_launch_teams(k, threads, size, is_adjacent ? 1 : threads / size, kept.steps);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_point start = plumb_gpu_point_at(k, &origin, &kept, team.number);
  plumb_gpu_reduce_row(k, &team, &start, &reduced, length);
}
