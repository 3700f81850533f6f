// reduce.c: kernels with one or more reductions over the same axes.
//
//   for each row (the elements that reduce to one result)       one team of threads each
//     for each reduction
//       for (i = member; i < length; i += team size) acc = f(acc, x[i])
//       acc = all-reduce(acc) over the team
//     store the result, or one more pass that stores the whole row
//
// If a row is contiguous in memory, as in softmax and layer norm, so are the threads of its team.
// Otherwise neighbouring threads take neighbouring rows, as in pooling and depthwise convolution.
// If each member has only a few elements, the loops are unrolled and those stay in registers.
#include "codegen/gpu/emitters.h"

// A member keeps at most this many vectors in registers, which covers a 3 x 3 window, and only if
// the unrolled passes cost at most this many instructions.
enum { MAX_CACHED = 9, MAX_UNROLLED_COST = 400 };
enum { SUM_BLOCK = 256 };  // The most floats that a thread adds in one chain.
// A dynamic length gets an alternative for short rows, and is otherwise tuned as a long one.
enum { SHORT_ROW = 256, SHORT_WINDOW = 16, LONG_ROW = 16384 };
enum { MIN_THREADS = 128, MAX_THREADS = 256 };
enum { THREADS_PER_CORE = 256 };  // Enough to keep a multiprocessor busy.
enum { COALESCED_THREADS = 8 };   // Their vectors fill a cache line.

typedef struct row {
  plumb_gpu_kernel *k;
  const plumb_team *team;
  const plumb_gpu_traversal *traversal;
  plumb_point start;
  MlirValue steps;
  bool is_long;  // A member may have more than SUM_BLOCK vectors.
  int cached;    // The vectors that each member keeps in registers, or 0 if passes are loops.
  plumb_point points[MAX_CACHED];
  MlirValue in_bounds[MAX_CACHED];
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

static MlirValue reduce_block(row *r, const plumb_step *step, MlirValue accumulator,
                              MlirValue begin, MlirValue end) {
  plumb_point p;
  plumb_scope loop = member_loop(r, begin, end, 1, &accumulator, &p);
  accumulator = plumb_accumulate(&r->k->e, step, &p, accumulator);
  plumb_code_end(r->k->c, &loop);
  return accumulator;
}

// The error of a chain of float additions grows with its length, so a long one is summed in blocks.
static MlirValue reduce_in_loops(row *r, const plumb_step *step, MlirValue identity) {
  plumb_code *c = r->k->c;
  MlirValue zero = plumb_code_index(c, 0), total = identity;
  if (!r->is_long || step->fn != PLUMB_ADD || !plumb_is_float(step->type))
    return reduce_block(r, step, identity, zero, r->steps);
  MlirValue length = plumb_code_index(c, SUM_BLOCK * r->team->size);
  plumb_scope blocks = plumb_code_for(c, zero, r->steps, length, 1, &total);
  MlirValue end = plumb_code_min(c, plumb_code_add(c, blocks.index, length), r->steps);
  total = plumb_combine(&r->k->e, step, total, reduce_block(r, step, identity, blocks.index, end));
  plumb_code_end(c, &blocks);
  return total;
}

static MlirValue reduce_lanes(const row *r, const plumb_step *step, MlirValue vector, int first,
                              int count) {
  if (count == 1) return plumb_code_extract(r->k->c, vector, first);
  MlirValue low = reduce_lanes(r, step, vector, first, count / 2);
  return plumb_combine(&r->k->e, step, low,
                       reduce_lanes(r, step, vector, first + count / 2, count / 2));
}

static void reduce(row *r, int index) {
  plumb_gpu_kernel *k = r->k;
  const plumb_step *step = &k->e.body.steps.items[index];
  MlirValue accumulator = plumb_identity_of(
      &k->e, step, r->traversal->lanes > 1 ? r->traversal->lanes : r->start.lanes);
  if (!r->cached) {
    plumb_hoist(&k->e, &r->start, step->operands[0], k->e.body.reduced);
    accumulator = reduce_in_loops(r, step, accumulator);
  }
  for (int n = 0; n < r->cached; n++)
    accumulator = plumb_code_select(k->c, r->in_bounds[n],
                                    plumb_accumulate(&r->k->e, step, &r->points[n], accumulator),
                                    accumulator);
  if (r->traversal->lanes > 1)
    accumulator = reduce_lanes(r, step, accumulator, 0, r->traversal->lanes);
  r->start.values[index] = plumb_gpu_all_reduce(k, r->team, step, accumulator);
  for (int n = 0; n < r->cached; n++) r->points[n].values[index] = r->start.values[index];
}

static MlirValue and_of(const row *r, MlirValue x, MlirValue y) {
  return plumb_code_binary(r->k->c, "arith.andi", x, y);
}

static void store_results(row *r) {
  plumb_gpu_kernel *k = r->k;
  const plumb_fused *body = &k->e.body;
  MlirValue zero = plumb_code_index(k->c, 0);
  if (!plumb_stores_whole_rows(body)) {
    MlirValue is_first = plumb_code_equal(k->c, r->team->member, zero);
    plumb_gpu_store_if(k, &r->start, and_of(r, r->team->in_bounds, is_first));
    return;
  }
  // The back ends cannot move a load above a store, so all the values are computed first.
  for (int n = 0; n < r->cached; n++) (void)plumb_value_at(&k->e, &r->points[n], body->result);
  if (r->cached && k->query_tile.pitch)
    plumb_gpu_statement(k, "barrier");  // A query tile changes in place.
  for (int n = 0; n < r->cached; n++)
    plumb_gpu_store_if(k, &r->points[n], and_of(r, r->team->in_bounds, r->in_bounds[n]));
  if (r->cached) return;
  plumb_hoist(&k->e, &r->start, body->result, body->reduced);
  plumb_point p;
  plumb_scope loop = member_loop(r, zero, r->steps, 0, NULL, &p);
  plumb_gpu_store_if(k, &p, r->team->in_bounds);
  plumb_code_end(k->c, &loop);
}

// A point beyond the end of the row is clamped to its last step, and left out of the reductions.
static void cache_points(row *r, int64_t min_steps) {
  plumb_code *c = r->k->c;
  for (int n = 0; n < r->cached; n++) {
    MlirValue step = plumb_code_plus(c, r->team->member, n * r->team->size);
    bool is_always_inside = (n + 1) * r->team->size <= min_steps;
    r->in_bounds[n] =
        plumb_code_less(c, is_always_inside ? plumb_code_index(c, 0) : step, r->steps);
    if (!is_always_inside) step = plumb_code_min(c, step, plumb_code_plus(c, r->steps, -1));
    r->points[n] = plumb_gpu_point_at(r->k, &r->start, r->traversal, step);
  }
}

// The back ends cannot move a load above a barrier or a shuffle. So all loads are emitted first,
// where their latencies overlap.
static void hoist_loads(row *r, bool only_weights) {
  plumb_gpu_kernel *k = r->k;
  for (size_t i = 0; i < k->e.body.steps.count; i++) {
    const plumb_step *step = &k->e.body.steps.items[i];
    if (step->kind != PLUMB_DISPATCH_LOAD) continue;
    int pointer = k->e.body.accesses.items[step->access].pointer;
    if (only_weights && (pointer < 0 || !k->unit.pointers[pointer].is_weight)) continue;
    bool varies = step->varies & r->traversal->axes;
    if (!varies) (void)plumb_value_at(&k->e, &r->start, (int)i);
    for (int n = 0; n < r->cached; n++)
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
  int64_t per_member = (length.high - 1) / traversal->lanes / team->size + 1;
  r.is_long = per_member > SUM_BLOCK;
  if (length.low > 0 && per_member <= MAX_CACHED &&
      (per_member == 1 || per_member * cost_of_passes(&k->e.body) <= MAX_UNROLLED_COST))
    r.cached = (int)per_member;
  cache_points(&r, length.low / traversal->lanes);
  hoist_loads(&r, true);
  plumb_gpu_wait_for_earlier_launches(k);
  hoist_loads(&r, false);
  for (size_t i = 0; i < k->e.body.steps.count; i++)
    if (k->e.body.steps.items[i].kind == PLUMB_OP_REDUCE) reduce(&r, (int)i);
  store_results(&r);
}

// Grows the team until each member has only a few steps, or until the device has threads enough.
static int team_size(const plumb_gpu_kernel *k, int64_t rows, int64_t steps, int max_size) {
  int size = 1;
  for (; size < max_size; size *= 2) {
    bool is_busy = rows >= k->gpu.cores * THREADS_PER_CORE / size;
    if (steps <= size * (is_busy ? SUM_BLOCK : MAX_CACHED)) break;
  }
  return size;
}

void plumb_gpu_emit_reduce(plumb_gpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  plumb_axes live = plumb_live_axes(body);
  int axis = plumb_gpu_contiguous_axis(k, live);
  bool is_contiguous = axis >= 0 && body->reduced & plumb_axis(axis);
  plumb_gpu_traversal kept = plumb_gpu_plan_traversal(k, live & ~body->reduced, !is_contiguous);
  plumb_gpu_traversal reduced = plumb_gpu_plan_traversal(k, live & body->reduced, is_contiguous);
  plumb_dim row_length = plumb_count_along(&k->e.body, reduced.axes);
  int64_t short_length = is_contiguous ? SHORT_ROW : SHORT_WINDOW;
  plumb_range length = plumb_gpu_split_sizes(k, row_length, short_length);
  // Teams are sized for the longest row, or where that has no modest bound, for the typical one.
  int64_t tuned = plumb_dim_estimate_or(row_length, 0);
  if (length.high < LONG_ROW || length.low == length.high) tuned = length.high;
  else if (tuned <= short_length) tuned = LONG_ROW;
  int64_t steps = tuned / reduced.lanes;
  int max_size = k->gpu.max_threads < MAX_THREADS ? k->gpu.max_threads : MAX_THREADS;
  // Strided rows interleave their teams, so that loads coalesce across rows. A contiguous row gets
  // two vectors for each thread up to a warp, and four beyond, where reducing needs shared memory.
  int interleaved = 1, size = 1;
  while (!is_contiguous && interleaved < COALESCED_THREADS &&
         interleaved < plumb_dim_range(kept.steps).high)
    interleaved *= 2;
  if (!is_contiguous)
    size = team_size(k, plumb_dim_estimate(kept.steps), steps, max_size / interleaved);
  while (is_contiguous && size < max_size && steps > (size < 32 ? 2 : 4) * size) size *= 2;
  int threads = size * interleaved > MIN_THREADS ? size * interleaved : MIN_THREADS;
  plumb_team team =
      plumb_gpu_launch_teams(k, threads, size, is_contiguous ? 1 : threads / size, kept.steps);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_point start = plumb_gpu_point_at(k, &origin, &kept, team.number);
  plumb_gpu_reduce_row(k, &team, &start, &reduced, length);
}
