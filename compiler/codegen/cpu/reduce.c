// reduce.c: kernels that reduce, once or several times over the same axes.
//
// If vectors run along a reduced axis, it is a *row* kernel, such as softmax or layer norm:
//
//   for each row                                    threads take these
//     for each reduction                            each is one pass over the row
//       for each vector of the row: acc = combine(acc, term)
//       combine the lanes of acc
//     for each vector of the row: store the result
//
// If they run along a kept axis, it is a *window* kernel, such as a depthwise convolution or
// pooling:
//
//   for each group of neighbouring outputs          threads take these
//     for each vector of channels
//       for each tap, for each neighbour n: acc[n] = combine(acc[n], term)
//       store the result of each neighbour
//
// The neighbours hide each other's latency, and share the loads where their windows overlap.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum {
  MAX_NEIGHBOURS = 7,     // Their accumulators and one input each fit sixteen vector registers.
  MAX_UNROLLED_TAPS = 7,  // A row of a 7x7 window.
  WINDOW_CHUNK = 512,    // A window kernel divides the channels among tasks in chunks of this size.
  CHEAP_TERM_COST = 10,  // Up to so many instructions, recomputing a term beats caching it.
  SUM_BLOCK = 512,       // The most additions in one chain of roundings.
  UNCACHED_BYTES = 8 << 20,  // An image of this size is taken not to fit in any cache.
};

typedef struct reduction {
  plumb_cpu_kernel *k;
  plumb_fused *body;
  plumb_axes kept, reduced;
  int axis, lanes;  // The axis that vectors run along, and their length.
  int cached_step;  // A costly term that one pass leaves in the result's memory for the next, or
                    // -1.
} reduction;

// The rounding error of a chain of float additions grows with its length. So a sum that may be long
// is cut into blocks, whose totals are then added. What is emitted between begin_blocked_sum and
// end_blocked_sum covers one block, from `begin` to `end`.
typedef struct blocked_sum {
  MlirValue begin, end;
  plumb_scope scope;
  MlirValue totals[MAX_NEIGHBOURS];
} blocked_sum;

static void begin_blocked_sum(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                              plumb_dim size, int64_t length, int count, MlirValue *acc) {
  plumb_code *c = r->k->c;
  *blocks = (blocked_sum){plumb_code_index(c, 0)};
  blocks->end = plumb_cpu_dim(r->k, size);
  if (step->fn != PLUMB_ADD || !plumb_is_float(step->type) || plumb_dim_range(size).high <= length)
    return;
  for (int n = 0; n < count; n++) {
    blocks->totals[n] = acc[n];
    acc[n] = plumb_identity_of(&r->k->e, step, plumb_code_lanes(acc[n]));
  }
  MlirValue by = plumb_code_index(c, length);
  blocks->scope = plumb_code_for(c, blocks->begin, blocks->end, by, count, blocks->totals);
  blocks->begin = blocks->scope.index;
  blocks->end = plumb_code_min(c, plumb_code_add(c, blocks->begin, by), blocks->end);
}

static void end_blocked_sum(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                            MlirValue *acc) {
  if (!blocks->scope.op.ptr) return;
  for (int n = 0; n < blocks->scope.count; n++)
    blocks->totals[n] = plumb_combine(&r->k->e, step, blocks->totals[n], acc[n]);
  plumb_code_end(r->k->c, &blocks->scope);
  for (int n = 0; n < blocks->scope.count; n++) acc[n] = blocks->totals[n];
}

// Begins a loop over `size` positions, in blocks. Each iteration adds `terms` terms to the chain,
// or just one if there are so many that they are a blocked sum themselves.
static plumb_scope blocked_loop(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                                plumb_dim size, plumb_dim terms, int count, MlirValue *acc) {
  plumb_code *c = r->k->c;
  int64_t max_terms = plumb_dim_range(terms).high;
  int64_t length = max_terms > 1 && max_terms <= SUM_BLOCK ? SUM_BLOCK / max_terms : SUM_BLOCK;
  begin_blocked_sum(r, step, blocks, size, length, count, acc);
  return plumb_code_for(c, blocks->begin, blocks->end, plumb_code_index(c, 1), count, acc);
}

static MlirValue reduce_lanes(const reduction *r, const plumb_step *step, MlirValue acc) {
  plumb_code *c = r->k->c;
  for (int half = plumb_code_lanes(acc) / 2; half; half /= 2) {
    MlirValue low = plumb_code_slice(c, acc, 0, half);
    acc = plumb_combine(&r->k->e, step, low, plumb_code_slice(c, acc, half, half));
  }
  return plumb_code_extract(c, acc, 0);
}

static int cost_of_passes(const reduction *r) {
  int cost = plumb_stores_whole_rows(r->body) ? plumb_step_cost(r->body, r->body->result) + 2 : 0;
  for (size_t i = 0; i < r->body->steps.count; i++)
    if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE)
      cost += plumb_step_cost(r->body, r->body->steps.items[i].operands[0]) + 1;
  return cost;
}

// Softmax needs exp(x - max) both for its sum and for its result. The pass that sums it stores it
// in the result's memory, and the last pass loads it from there. This finds the costliest such
// term.
static int choose_cached_step(const reduction *r) {
  int best = -1, best_cost = CHEAP_TERM_COST;
  plumb_type stored = r->body->accesses.items[r->body->store].type;
  for (size_t i = 0; plumb_stores_whole_rows(r->body) && i < r->body->steps.count; i++) {
    const plumb_step *step = &r->body->steps.items[i];
    if (step->kind != PLUMB_OP_REDUCE || step->type != stored || plumb_type_size(stored) < 4)
      continue;
    int cost = plumb_step_cost(r->body, step->operands[0]);
    bool shared = !plumb_only_user(plumb_operand(step->op, 0)).ptr;
    if (!shared || cost <= best_cost) continue;
    best = step->operands[0];
    best_cost = cost;
  }
  return best;
}

// Turns the cached term into a load of the result, for all later passes.
static void reload_cached_step(reduction *r, plumb_point *row) {
  plumb_step *step = &r->body->steps.items[r->cached_step];
  *step = (plumb_step){PLUMB_DISPATCH_LOAD, .type = step->type, .access = r->body->store,
                       .varies = r->kept | r->reduced};
  for (size_t i = (size_t)r->cached_step; i < r->body->steps.count; i++) {
    plumb_step *later = &r->body->steps.items[i];
    for (int n = 0; later->kind != PLUMB_OP_REDUCE && n < later->operand_count; n++)
      later->varies |= r->body->steps.items[later->operands[n]].varies;
  }
  row->values[r->cached_step] = (MlirValue){0};
  r->cached_step = -1;
}

// A chain of dependent additions would be bound by their latency, so a cheap pass over a long row
// takes several vectors at a time.
static int lanes_for_pass(const reduction *r, const plumb_step *step) {
  plumb_dim size = r->body->space.dims[r->axis];
  int lanes = plumb_interleaved_lanes(r->k, r->lanes, step->operands[0], r->axis);
  if (!plumb_dim_is_static(size)) return lanes;
  while (lanes > 1 && lanes / 2 >= plumb_dim_value(size)) lanes /= 2;
  while (lanes < 4 * r->lanes && plumb_dim_value(size) >= 8 * (int64_t)lanes &&
         plumb_step_cost(r->body, step->operands[0]) <= CHEAP_TERM_COST)
    lanes *= 2;
  return lanes;
}

// A min or max that propagates NaN has a long latency, so NaNs are collected apart. acc[0] holds
// the min or max of the numbers, and acc[1] becomes NaN if there is one.
static void accumulate_min_max(const reduction *r, const plumb_step *step, plumb_point *p,
                               MlirValue *acc) {
  plumb_code *c = r->k->c;
  MlirValue x = plumb_value_at(&r->k->e, p, step->operands[0]);
  if (p->mask.ptr) x = plumb_code_select(c, p->mask, x, acc[0]);
  MlirValue wins =
      step->fn == PLUMB_MAX ? plumb_code_less(c, acc[0], x) : plumb_code_less(c, x, acc[0]);
  acc[0] = plumb_code_select(c, wins, x, acc[0]);
  acc[1] = plumb_code_select(c, plumb_code_equal(c, x, x), acc[1], x);
}

static void accumulate_lanes(const reduction *r, const plumb_step *step, plumb_point *p,
                             MlirValue *acc) {
  MlirValue next = plumb_accumulate(&r->k->e, step, p, *acc);
  *acc = p->mask.ptr ? plumb_code_select(r->k->c, p->mask, next, *acc) : next;
}

static MlirValue reduce_row(reduction *r, plumb_point *row, const plumb_step *step) {
  plumb_cpu_kernel *k = r->k;
  plumb_axes outer = r->reduced & ~plumb_axis(r->axis);
  int lanes = lanes_for_pass(r, step), term = step->operands[0];
  plumb_hoist(&k->e, row, term, r->reduced);
  bool is_min_max = plumb_is_float(step->type) && (step->fn == PLUMB_MIN || step->fn == PLUMB_MAX);
  MlirValue identity = plumb_identity_of(&r->k->e, step, lanes), acc[] = {identity, identity};
  int count = 1 + is_min_max;
  plumb_dim size = r->body->space.dims[r->axis], vectors = plumb_dim_ceil_div(size, lanes);
  blocked_sum across, along;
  plumb_scope loop =
      blocked_loop(r, step, &across, plumb_count_along(r->body, outer), vectors, count, acc);
  plumb_point start = plumb_advance_flat(&k->e, row, outer, loop.index);
  begin_blocked_sum(r, step, &along, size, (int64_t)SUM_BLOCK * lanes, count, acc);
  plumb_interval interval = {r->axis, along.begin, along.end};
  plumb_sweep s = plumb_sweep_over(&start, interval, lanes, count, acc);
  while (plumb_sweep_next(k, &s)) {
    (is_min_max ? accumulate_min_max : accumulate_lanes)(r, step, &s.point, acc);
    if (term == r->cached_step) plumb_store_at(&k->e, &s.point, term);
  }
  end_blocked_sum(r, step, &along, acc);
  plumb_code_end(k->c, &loop);
  end_blocked_sum(r, step, &across, acc);
  if (term == r->cached_step) reload_cached_step(r, row);
  return reduce_lanes(r, step, is_min_max ? plumb_combine(&r->k->e, step, acc[0], acc[1]) : acc[0]);
}

// Stores the result at `p`, along the reduced axes too if it has them.
static void store_results(reduction *r, plumb_point *p) {
  plumb_cpu_kernel *k = r->k;
  int result = r->body->result;
  if (!plumb_stores_whole_rows(r->body)) {
    plumb_store_at(&k->e, p, result);
    return;
  }
  plumb_axes outer = r->reduced & ~plumb_axis(r->axis);
  plumb_hoist(&k->e, p, result, r->reduced);
  plumb_scope loop = plumb_cpu_loop(k, plumb_count_along(r->body, outer), 0, NULL);
  plumb_point start = plumb_advance_flat(&k->e, p, outer, loop.index);
  if (outer == r->reduced) {
    plumb_store_at(&k->e, &start, result);
  } else {
    int lanes = plumb_interleaved_lanes(k, r->lanes, result, r->axis);
    plumb_sweep s = plumb_sweep_over(&start, plumb_whole_axis(k, r->axis), lanes, 0, NULL);
    while (plumb_sweep_next(k, &s)) plumb_store_at(&k->e, &s.point, result);
  }
  plumb_code_end(k->c, &loop);
}

static void emit_rows(reduction *r) {
  plumb_cpu_kernel *k = r->k;
  r->cached_step = choose_cached_step(r);
  plumb_dim vectors = plumb_dim_ceil_div(plumb_count_along(r->body, r->reduced), r->lanes);
  plumb_dim cost = plumb_dim_times(plumb_dim_plus(vectors, 4), cost_of_passes(r));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_count_along(r->body, r->kept), cost);
  plumb_point row = plumb_advance_flat(&k->e, &origin, r->kept, loop.index);
  for (size_t i = 0; i < r->body->steps.count; i++)
    if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE)
      row.values[i] = reduce_row(r, &row, &r->body->steps.items[i]);
  store_results(r, &row);
  plumb_code_end(k->c, &loop);
}

// Evaluates the reduction that is step number `index`, at each of `count` neighbours. The taps
// along the last reduced axis are unrolled if they are few.
static void reduce_windows(reduction *r, plumb_point *points, int count, int index) {
  plumb_cpu_kernel *k = r->k;
  const plumb_step *step = &r->body->steps.items[index];
  int inner = plumb_last_axis(r->reduced);
  plumb_dim taps = r->body->space.dims[inner];
  bool unrolls = plumb_dim_is_static(taps) && plumb_dim_value(taps) <= MAX_UNROLLED_TAPS;
  plumb_axes outer = r->reduced ^ plumb_axis(inner);
  MlirValue acc[MAX_NEIGHBOURS];
  for (int n = 0; n < count; n++) {
    plumb_hoist(&k->e, &points[n], step->operands[0], r->reduced);
    acc[n] = plumb_identity_of(&r->k->e, step, points[n].lanes);
  }
  plumb_dim one = plumb_dim_of(k->b, 1);
  blocked_sum across, along;
  plumb_scope rows =
      blocked_loop(r, step, &across, plumb_count_along(r->body, outer), taps, count, acc);
  plumb_scope columns = blocked_loop(r, step, &along, unrolls ? one : taps, one, count, acc);
  for (int n = 0; n < count; n++) {
    plumb_point row = plumb_advance_flat(&k->e, &points[n], outer, rows.index);
    for (int64_t tap = 0; tap < (unrolls ? plumb_dim_value(taps) : 1); tap++) {
      MlirValue at = unrolls ? plumb_code_index(k->c, tap) : columns.index;
      plumb_point p = plumb_advance(&k->e, &row, inner, at);
      acc[n] = plumb_accumulate(&r->k->e, step, &p, acc[n]);
    }
  }
  plumb_code_end(k->c, &columns);
  end_blocked_sum(r, step, &along, acc);
  plumb_code_end(k->c, &rows);
  end_blocked_sum(r, step, &across, acc);
  for (int n = 0; n < count; n++) points[n].values[index] = acc[n];
}

// Chooses how many neighbours along `axis` are computed at once. A costly body gets fewer, to limit
// registers and code. Within that limit, the groups divide the axis as evenly as they can.
static int choose_neighbours(const reduction *r, int axis) {
  if (axis < 0 || plumb_stores_whole_rows(r->body)) return 1;
  int cost = cost_of_passes(r) + plumb_step_cost(r->body, r->body->result);
  int limit = cost > 60 ? 2 : cost > 30 || !r->k->facts.has_fma ? 4 : MAX_NEIGHBOURS;
  plumb_dim size = r->body->space.dims[axis];
  if (!plumb_dim_has_typical_size(size)) return limit > 4 ? 4 : limit;
  int64_t width = plumb_dim_estimate(size) > 1 ? plumb_dim_estimate(size) : 1;
  int64_t groups = (width + limit - 1) / limit;
  return (int)((width + groups - 1) / groups);
}

// Gives the point of neighbour n. The last group steps back to end with the axis, or on a dynamic
// axis repeats its last point. Either way some results are stored twice, with the same bits.
static plumb_point neighbour(reduction *r, const plumb_point *p, int axis, MlirValue first, int n) {
  plumb_cpu_kernel *k = r->k;
  if (axis < 0) return *p;
  plumb_dim size = r->body->space.dims[axis];
  if (plumb_dim_is_static(size)) return plumb_shift(&k->e, p, axis, n);
  MlirValue to_end = plumb_code_sub(k->c, plumb_cpu_dim(k, plumb_dim_plus(size, -1)), first);
  return plumb_advance(&k->e, p, axis, plumb_code_min(k->c, plumb_code_index(k->c, n), to_end));
}

// Gives the stride of the window along `axis`, in taps, if that is 1 or 2. Otherwise it gives 0.
static int window_stride(const plumb_view *view, int axis, int taps) {
  if (plumb_dim_is(view->strides[taps], 0)) return 0;
  if (view->strides[axis] == view->strides[taps]) return 1;
  return view->strides[axis] == plumb_dim_times(view->strides[taps], 2) ? 2 : 0;
}

// The hardware prefetcher cannot follow the order in which windows read an image. So if the image
// is too large for the caches, each group prefetches the new input rows of the group below it.
static void prefetch_windows(const reduction *r, const plumb_point *p, int x_axis, int count) {
  plumb_cpu_kernel *k = r->k;
  plumb_axes above = r->kept & plumb_axis_range(0, x_axis);
  if (!above || __builtin_popcount(r->reduced) != 2) return;
  int y_axis = plumb_last_axis(above), columns = plumb_last_axis(r->reduced),
      rows = __builtin_ctz(r->reduced);
  for (size_t i = 0; i < r->body->accesses.count; i++) {
    const plumb_access *access = &r->body->accesses.items[i];
    const plumb_view *view = &access->view;
    int down = window_stride(view, y_axis, rows), across = window_stride(view, x_axis, columns);
    double bytes = (double)plumb_dim_estimate(plumb_count_along(r->body, r->kept)) * down * across *
                   (double)plumb_type_size(access->type);
    if (access->pointer < 0 || bytes < UNCACHED_BYTES) continue;
    MlirValue base = plumb_cpu_pointer(k, access->pointer);
    base = plumb_cpu_address(k, base, access->type, plumb_lanes_at(&k->e, p, (int)i).offset);
    for (int row = 0; row < down; row++) {
      plumb_dim start =
          plumb_dim_mul(view->strides[rows], plumb_dim_plus(view->shape.dims[rows], row));
      for (int column = 0; column < across * count; column++) {
        plumb_dim offset = plumb_dim_add(start, plumb_dim_times(view->strides[columns], column));
        plumb_cpu_prefetch(k, plumb_cpu_address(k, base, access->type, plumb_cpu_dim(k, offset)));
      }
    }
  }
}

static void emit_windows(reduction *r) {
  plumb_cpu_kernel *k = r->k;
  plumb_code *c = k->c;
  plumb_axes outer = r->kept ^ plumb_axis(r->axis);
  int x_axis = outer ? plumb_last_axis(outer) : -1, count = choose_neighbours(r, x_axis);
  if (count == 1) x_axis = -1;
  else outer ^= plumb_axis(x_axis);
  plumb_dim width = x_axis < 0 ? plumb_dim_of(k->b, 1) : r->body->space.dims[x_axis];
  plumb_dim groups = plumb_dim_ceil_div(width, count);
  plumb_dim group_count = plumb_dim_mul(plumb_count_along(r->body, outer), groups);
  plumb_dim length = plumb_dim_min(r->body->space.dims[r->axis], plumb_dim_of(k->b, WINDOW_CHUNK));
  plumb_dim terms =
      plumb_dim_mul(plumb_dim_ceil_div(length, r->lanes), plumb_count_along(r->body, r->reduced));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(
      k, plumb_dim_mul(group_count, plumb_chunk_count(k, r->axis, WINDOW_CHUNK)),
      plumb_dim_times(terms, (int64_t)count * cost_of_passes(r)));
  MlirValue flat = loop.index;
  plumb_interval interval = plumb_split_chunk(k, &flat, r->axis, WINDOW_CHUNK);
  MlirValue first = plumb_code_times(c, plumb_split_index(&k->e, &flat, groups), count);
  if (plumb_dim_is_static(width))
    first = plumb_code_min(c, first, plumb_code_index(c, plumb_dim_value(width) - count));
  plumb_point start = plumb_advance_flat(&k->e, &origin, outer, flat);
  if (x_axis >= 0) start = plumb_advance(&k->e, &start, x_axis, first);
  for (plumb_sweep s = plumb_sweep_over(&start, interval, r->lanes, 0, NULL);
       plumb_sweep_next(k, &s);) {
    plumb_point points[MAX_NEIGHBOURS];
    if (x_axis >= 0) prefetch_windows(r, &s.point, x_axis, count);
    for (int n = 0; n < count; n++) points[n] = neighbour(r, &s.point, x_axis, first, n);
    for (size_t i = 0; i < r->body->steps.count; i++)
      if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE) reduce_windows(r, points, count, (int)i);
    // Every value is computed before any is stored, so that the neighbours can share their loads.
    for (int n = 0; n < count; n++) plumb_hoist(&k->e, &points[n], r->body->result, r->reduced);
    for (int n = 0; n < count; n++) store_results(r, &points[n]);
  }
  plumb_code_end(c, &loop);
}

void plumb_emit_reduce(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  plumb_axes live = plumb_live_axes(body);
  reduction r = {k, body, live & ~body->reduced, live & body->reduced};
  r.axis = plumb_vector_axis(k, live);
  r.lanes = plumb_cpu_lanes(k);
  if (r.reduced & plumb_axis(r.axis)) emit_rows(&r);
  else emit_windows(&r);
}
