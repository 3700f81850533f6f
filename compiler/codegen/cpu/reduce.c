// reduce.c: kernels that reduce, once or several times over the same axes.
//
// If vectors run along a reduced axis, it is a *row* kernel: softmax, layer norm. Each reduction is
// a pass over the row, and a last pass stores. If they run along a kept axis, it is a *window*
// kernel: depthwise convolution, pooling. Several neighbouring outputs are then summed at once, so
// that they hide each other's latency and share their loads.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { MOST_NEIGHBOURS = 8, MOST_UNROLLED_TAPS = 7, WINDOW_CHUNK = 512, WORTH_KEEPING = 10 };
enum { LONGEST_RUN = 512, BEYOND_CACHES = 8 << 20 /* Bytes. */ };

typedef struct reduction {
  plumb_cpu_kernel *k;
  plumb_fused *body;
  plumb_axes kept, reduced;
  int axis, lanes;  // Of vectors.
  int kept_step;    // A costly value that the result's own memory keeps between passes, or -1.
} reduction;

// The error of a chain of float additions grows with its length, so a loop that may be long is cut
// into runs, which are summed apart. The C code between begin and end covers one run.
typedef struct runs {
  MlirValue begin, end;
  plumb_scope scope;
  MlirValue totals[MOST_NEIGHBOURS];
} runs;

static void begin_runs(const reduction *r, const plumb_step *step, runs *run, plumb_dim size,
                       int64_t length, int count, MlirValue *sums) {
  plumb_code *c = r->k->c;
  *run = (runs){plumb_code_index(c, 0)};
  run->end = plumb_cpu_dim(r->k, size);
  if (step->fn != PLUMB_ADD || !plumb_is_float(step->type) || plumb_dim_range(size).high <= length)
    return;
  for (int n = 0; n < count; n++) {
    run->totals[n] = sums[n];
    sums[n] = plumb_identity_of(&r->k->e, step, plumb_code_lanes(sums[n]));
  }
  MlirValue by = plumb_code_index(c, length);
  run->scope = plumb_code_for(c, run->begin, run->end, by, count, run->totals);
  run->begin = run->scope.index;
  run->end = plumb_code_min(c, plumb_code_add(c, run->begin, by), run->end);
}

static void end_runs(const reduction *r, const plumb_step *step, runs *run, MlirValue *sums) {
  if (!run->scope.op.ptr) return;
  for (int n = 0; n < run->scope.count; n++)
    run->totals[n] = plumb_combine(&r->k->e, step, run->totals[n], sums[n]);
  plumb_code_end(r->k->c, &run->scope);
  for (int n = 0; n < run->scope.count; n++) sums[n] = run->totals[n];
}

// Each step of the loop adds `terms` to the chain, or just their total if they had runs themselves.
static plumb_scope loop_in_runs(const reduction *r, const plumb_step *step, runs *run,
                                plumb_dim size, plumb_dim terms, int count, MlirValue *sums) {
  plumb_code *c = r->k->c;
  int64_t most = plumb_dim_range(terms).high;
  int64_t length = most > 1 && most <= LONGEST_RUN ? LONGEST_RUN / most : LONGEST_RUN;
  begin_runs(r, step, run, size, length, count, sums);
  return plumb_code_for(c, run->begin, run->end, plumb_code_index(c, 1), count, sums);
}

static MlirValue across_lanes(const reduction *r, const plumb_step *step, MlirValue sums) {
  plumb_code *c = r->k->c;
  for (int half = plumb_code_lanes(sums) / 2; half; half /= 2) {
    MlirValue low = plumb_code_slice(c, sums, 0, half);
    sums = plumb_combine(&r->k->e, step, low, plumb_code_slice(c, sums, half, half));
  }
  return plumb_code_extract(c, sums, 0);
}

static int cost_of_passes(const reduction *r) {
  int cost = plumb_stores_whole_rows(r->body) ? plumb_step_cost(r->body, r->body->result) + 2 : 0;
  for (size_t i = 0; i < r->body->steps.count; i++)
    if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE)
      cost += plumb_step_cost(r->body, r->body->steps.items[i].operands[0]) + 1;
  return cost;
}

static int choose_kept_step(const reduction *r) {
  int best = -1, most = WORTH_KEEPING;
  plumb_type stored = r->body->accesses.items[r->body->store].type;
  for (size_t i = 0; plumb_stores_whole_rows(r->body) && i < r->body->steps.count; i++) {
    const plumb_step *step = &r->body->steps.items[i];
    if (step->kind != PLUMB_OP_REDUCE || step->type != stored || plumb_type_size(stored) < 4)
      continue;
    int cost = plumb_step_cost(r->body, step->operands[0]);
    bool shared = !plumb_only_user(plumb_operand(step->op, 0)).ptr;
    if (!shared || cost <= most) continue;
    best = step->operands[0];
    most = cost;
  }
  return best;
}

static void reload_kept_step(reduction *r, plumb_point *row) {
  plumb_step *step = &r->body->steps.items[r->kept_step];
  *step = (plumb_step){PLUMB_DISPATCH_LOAD, .type = step->type, .access = r->body->store,
                       .varies = r->kept | r->reduced};
  for (size_t i = (size_t)r->kept_step; i < r->body->steps.count; i++) {
    plumb_step *later = &r->body->steps.items[i];
    for (int n = 0; later->kind != PLUMB_OP_REDUCE && n < later->operand_count; n++)
      later->varies |= r->body->steps.items[later->operands[n]].varies;
  }
  row->values[r->kept_step] = (MlirValue){0};
  r->kept_step = -1;
}

// A chain of dependent additions would be bound by their latency, so a cheap pass over a long row
// takes several vectors at a time.
static int lanes_for_pass(const reduction *r, const plumb_step *step) {
  plumb_dim size = r->body->space.dims[r->axis];
  int lanes = plumb_interleaved_lanes(r->k, r->lanes, step->operands[0], r->axis);
  if (!plumb_dim_is_static(size)) return lanes;
  while (lanes > 1 && lanes / 2 >= plumb_dim_value(size)) lanes /= 2;
  while (lanes < 4 * r->lanes && plumb_dim_value(size) >= 8 * (int64_t)lanes &&
         plumb_step_cost(r->body, step->operands[0]) <= WORTH_KEEPING)
    lanes *= 2;
  return lanes;
}

// A minimum or a maximum in which NaN wins is a long chain, so NaNs are collected apart: `found`
// has the extreme of the numbers, and then a NaN if there was one.
static void accumulate_extreme(const reduction *r, const plumb_step *step, plumb_point *p,
                               MlirValue *found) {
  plumb_code *c = r->k->c;
  MlirValue x = plumb_value_at(&r->k->e, p, step->operands[0]);
  if (p->mask.ptr) x = plumb_code_select(c, p->mask, x, found[0]);
  MlirValue wins =
      step->fn == PLUMB_MAX ? plumb_code_less(c, found[0], x) : plumb_code_less(c, x, found[0]);
  found[0] = plumb_code_select(c, wins, x, found[0]);
  found[1] = plumb_code_select(c, plumb_code_equal(c, x, x), found[1], x);
}

static void accumulate_lanes(const reduction *r, const plumb_step *step, plumb_point *p,
                             MlirValue *sums) {
  MlirValue next = plumb_accumulate(&r->k->e, step, p, *sums);
  *sums = p->mask.ptr ? plumb_code_select(r->k->c, p->mask, next, *sums) : next;
}

static MlirValue reduce_row(reduction *r, plumb_point *row, const plumb_step *step) {
  plumb_cpu_kernel *k = r->k;
  plumb_axes outer = r->reduced & ~plumb_axis(r->axis);
  int lanes = lanes_for_pass(r, step), term = step->operands[0];
  plumb_hoist(&k->e, row, term, r->reduced);
  bool is_extreme = plumb_is_float(step->type) && (step->fn == PLUMB_MIN || step->fn == PLUMB_MAX);
  MlirValue identity = plumb_identity_of(&r->k->e, step, lanes), sums[] = {identity, identity};
  int count = 1 + is_extreme;
  plumb_dim size = r->body->space.dims[r->axis], vectors = plumb_dim_ceil_div(size, lanes);
  runs across, along;
  plumb_scope loop =
      loop_in_runs(r, step, &across, plumb_count_along(r->body, outer), vectors, count, sums);
  plumb_point start = plumb_advance_flat(&k->e, row, outer, loop.index);
  begin_runs(r, step, &along, size, (int64_t)LONGEST_RUN * lanes, count, sums);
  plumb_interval stretch = {r->axis, along.begin, along.end};
  plumb_sweep s = plumb_sweep_over(&start, stretch, lanes, count, sums);
  while (plumb_sweep_next(k, &s)) {
    (is_extreme ? accumulate_extreme : accumulate_lanes)(r, step, &s.point, sums);
    if (term == r->kept_step) plumb_store_at(&k->e, &s.point, term);
  }
  end_runs(r, step, &along, sums);
  plumb_code_end(k->c, &loop);
  end_runs(r, step, &across, sums);
  if (term == r->kept_step) reload_kept_step(r, row);
  return across_lanes(r, step,
                      is_extreme ? plumb_combine(&r->k->e, step, sums[0], sums[1]) : sums[0]);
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
  r->kept_step = choose_kept_step(r);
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

// The taps along the last reduced axis are unrolled if they are few.
static void reduce_windows(reduction *r, plumb_point *points, int count, int index) {
  plumb_cpu_kernel *k = r->k;
  const plumb_step *step = &r->body->steps.items[index];
  int inner = plumb_last_axis(r->reduced);
  plumb_dim taps = r->body->space.dims[inner];
  bool unrolls = plumb_dim_is_static(taps) && plumb_dim_value(taps) <= MOST_UNROLLED_TAPS;
  plumb_axes outer = r->reduced ^ plumb_axis(inner);
  MlirValue sums[MOST_NEIGHBOURS];
  for (int n = 0; n < count; n++) {
    plumb_hoist(&k->e, &points[n], step->operands[0], r->reduced);
    sums[n] = plumb_identity_of(&r->k->e, step, points[n].lanes);
  }
  plumb_dim one = plumb_dim_of(k->b, 1);
  runs across, along;
  plumb_scope rows =
      loop_in_runs(r, step, &across, plumb_count_along(r->body, outer), taps, count, sums);
  plumb_scope columns = loop_in_runs(r, step, &along, unrolls ? one : taps, one, count, sums);
  for (int n = 0; n < count; n++) {
    plumb_point row = plumb_advance_flat(&k->e, &points[n], outer, rows.index);
    for (int64_t tap = 0; tap < (unrolls ? plumb_dim_value(taps) : 1); tap++) {
      MlirValue at = unrolls ? plumb_code_index(k->c, tap) : columns.index;
      plumb_point p = plumb_advance(&k->e, &row, inner, at);
      sums[n] = plumb_accumulate(&r->k->e, step, &p, sums[n]);
    }
  }
  plumb_code_end(k->c, &columns);
  end_runs(r, step, &along, sums);
  plumb_code_end(k->c, &rows);
  end_runs(r, step, &across, sums);
  for (int n = 0; n < count; n++) points[n].values[index] = sums[n];
}

// As many neighbours as registers and code size allow, and of those the count that wastes least.
static int neighbours_along(const reduction *r, int axis) {
  if (axis < 0 || plumb_stores_whole_rows(r->body)) return 1;
  int cost = cost_of_passes(r) + plumb_step_cost(r->body, r->body->result);
  int most = cost > 60 ? 2 : cost > 30 || !r->k->facts.has_fma ? 4 : MOST_NEIGHBOURS - 1;
  plumb_dim size = r->body->space.dims[axis];
  if (!plumb_dim_has_typical_size(size)) return most > 4 ? 4 : most;
  int64_t width = plumb_dim_estimate(size) > 1 ? plumb_dim_estimate(size) : 1;
  int64_t groups = (width + most - 1) / most;
  return (int)((width + groups - 1) / groups);
}

// The last group of neighbours steps back to end with the axis, or if its length is not known,
// repeats its last point. Either way some results are stored twice, with the same bits.
static plumb_point neighbour(reduction *r, const plumb_point *p, int axis, MlirValue first, int n) {
  plumb_cpu_kernel *k = r->k;
  if (axis < 0) return *p;
  plumb_dim size = r->body->space.dims[axis];
  if (plumb_dim_is_static(size)) return plumb_shift(&k->e, p, axis, n);
  MlirValue room = plumb_code_sub(k->c, plumb_cpu_dim(k, plumb_dim_plus(size, -1)), first);
  return plumb_advance(&k->e, p, axis, plumb_code_min(k->c, plumb_code_index(k->c, n), room));
}

// How many taps a window moves by in one step along `axis`, if that is 1 or 2; else 0.
static int taps_in_a_step(const plumb_view *view, int axis, int taps) {
  if (plumb_dim_is(view->strides[taps], 0)) return 0;
  if (view->strides[axis] == view->strides[taps]) return 1;
  return view->strides[axis] == plumb_dim_times(view->strides[taps], 2) ? 2 : 0;
}

// Windows read an image in an order that the hardware does not foresee. If it is too large for the
// caches, these neighbours fetch what the ones below them will be the first to need.
static void prefetch_windows(const reduction *r, const plumb_point *p, int beside, int count) {
  plumb_cpu_kernel *k = r->k;
  plumb_axes above = r->kept & plumb_axis_range(0, beside);
  if (!above || __builtin_popcount(r->reduced) != 2) return;
  int below = plumb_last_axis(above), columns = plumb_last_axis(r->reduced),
      rows = __builtin_ctz(r->reduced);
  for (size_t i = 0; i < r->body->accesses.count; i++) {
    const plumb_access *access = &r->body->accesses.items[i];
    const plumb_view *view = &access->view;
    int down = taps_in_a_step(view, below, rows), across = taps_in_a_step(view, beside, columns);
    double bytes = (double)plumb_dim_estimate(plumb_count_along(r->body, r->kept)) * down * across *
                   (double)plumb_type_size(access->type);
    if (access->pointer < 0 || bytes < BEYOND_CACHES) continue;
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
  int beside = outer ? plumb_last_axis(outer) : -1, count = neighbours_along(r, beside);
  if (count == 1) beside = -1;
  else outer ^= plumb_axis(beside);
  plumb_dim width = beside < 0 ? plumb_dim_of(k->b, 1) : r->body->space.dims[beside];
  plumb_dim groups = plumb_dim_ceil_div(width, count);
  plumb_dim pieces = plumb_dim_mul(plumb_count_along(r->body, outer), groups);
  plumb_dim length = plumb_dim_min(r->body->space.dims[r->axis], plumb_dim_of(k->b, WINDOW_CHUNK));
  plumb_dim terms =
      plumb_dim_mul(plumb_dim_ceil_div(length, r->lanes), plumb_count_along(r->body, r->reduced));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop =
      plumb_parallel_loop(k, plumb_dim_mul(pieces, plumb_chunk_count(k, r->axis, WINDOW_CHUNK)),
                          plumb_dim_times(terms, (int64_t)count * cost_of_passes(r)));
  MlirValue flat = loop.index;
  plumb_interval stretch = plumb_split_chunk(k, &flat, r->axis, WINDOW_CHUNK);
  MlirValue first = plumb_code_times(c, plumb_split_index(&k->e, &flat, groups), count);
  if (plumb_dim_is_static(width))
    first = plumb_code_min(c, first, plumb_code_index(c, plumb_dim_value(width) - count));
  plumb_point start = plumb_advance_flat(&k->e, &origin, outer, flat);
  if (beside >= 0) start = plumb_advance(&k->e, &start, beside, first);
  for (plumb_sweep s = plumb_sweep_over(&start, stretch, r->lanes, 0, NULL);
       plumb_sweep_next(k, &s);) {
    plumb_point points[MOST_NEIGHBOURS];
    if (beside >= 0) prefetch_windows(r, &s.point, beside, count);
    for (int n = 0; n < count; n++) points[n] = neighbour(r, &s.point, beside, first, n);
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
