// reduce.c: chooses among the three kinds of reducing kernel (see reduce.h), and emits those whose
// vectors run along a reduced axis. That is a *row* kernel, such as softmax or layer norm:
//
//   for each row                                    threads take these
//     for each reduction                            each is one pass over the row
//       for each vector of the row: acc = combine(acc, term)
//       combine the lanes of acc
//     for each vector of the row: store the result
#include "codegen/cpu/reduce.h"

#include <math.h>

#include "codegen/element/apply.h"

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

void plumb_end_blocked_sum(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                           MlirValue *acc) {
  if (!blocks->scope.op.ptr) return;
  for (int n = 0; n < blocks->scope.count; n++)
    blocks->totals[n] = plumb_combine(&r->k->e, step, blocks->totals[n], acc[n]);
  plumb_code_end(r->k->c, &blocks->scope);
  for (int n = 0; n < blocks->scope.count; n++) acc[n] = blocks->totals[n];
}

plumb_scope plumb_blocked_loop(const reduction *r, const plumb_step *step, blocked_sum *blocks,
                               plumb_dim size, plumb_dim terms, int count, MlirValue *acc) {
  plumb_code *c = r->k->c;
  int64_t max_terms = plumb_dim_range(terms).high;
  int64_t length = max_terms > 1 && max_terms <= SUM_BLOCK ? SUM_BLOCK / max_terms : SUM_BLOCK;
  begin_blocked_sum(r, step, blocks, size, length, count, acc);
  return plumb_code_for(c, blocks->begin, blocks->end, plumb_code_index(c, 1), count, acc);
}

bool plumb_is_float_min_max(const plumb_step *step) {
  return plumb_is_float(step->type) && (step->fn == PLUMB_MIN || step->fn == PLUMB_MAX);
}

MlirValue plumb_min_max_ignoring_nan(plumb_code *c, plumb_fn fn, MlirValue number, MlirValue x) {
  MlirValue wins = fn == PLUMB_MAX ? plumb_code_less(c, number, x) : plumb_code_less(c, x, number);
  return plumb_code_select(c, wins, x, number);
}

// The accumulator of a min or a max holds no NaN, since accumulate_min_max collects those apart.
static MlirValue reduce_lanes(const reduction *r, const plumb_step *step, MlirValue acc) {
  plumb_code *c = r->k->c;
  for (int half = plumb_code_lanes(acc) / 2; half; half /= 2) {
    MlirValue low = plumb_code_slice(c, acc, 0, half), high = plumb_code_slice(c, acc, half, half);
    acc = plumb_is_float_min_max(step) ? plumb_min_max_ignoring_nan(c, step->fn, low, high)
                                       : plumb_combine(&r->k->e, step, low, high);
  }
  return plumb_code_extract(c, acc, 0);
}

int plumb_cost_of_passes(const reduction *r) {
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
  acc[0] = plumb_min_max_ignoring_nan(c, step->fn, acc[0], x);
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
  bool is_min_max = plumb_is_float_min_max(step);
  MlirValue identity = plumb_identity_of(&r->k->e, step, lanes), acc[] = {identity, identity};
  int count = 1 + is_min_max;
  plumb_dim size = r->body->space.dims[r->axis], vectors = plumb_dim_ceil_div(size, lanes);
  blocked_sum across, along;
  plumb_scope loop =
      plumb_blocked_loop(r, step, &across, plumb_count_along(r->body, outer), vectors, count, acc);
  plumb_point start = plumb_advance_flat(&k->e, row, outer, loop.index);
  begin_blocked_sum(r, step, &along, size, (int64_t)SUM_BLOCK * lanes, count, acc);
  plumb_interval interval = {r->axis, along.begin, along.end};
  plumb_sweep s = plumb_sweep_over(&start, interval, lanes, count, acc);
  while (plumb_sweep_next(k, &s)) {
    (is_min_max ? accumulate_min_max : accumulate_lanes)(r, step, &s.point, acc);
    if (term == r->cached_step) plumb_store_at(&k->e, &s.point, term);
  }
  plumb_end_blocked_sum(r, step, &along, acc);
  plumb_code_end(k->c, &loop);
  plumb_end_blocked_sum(r, step, &across, acc);
  if (term == r->cached_step) reload_cached_step(r, row);
  MlirValue result = reduce_lanes(r, step, acc[0]);
  if (!is_min_max) return result;
  plumb_code *c = k->c;
  MlirValue is_nan = plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, acc[1], acc[1]);
  MlirValue nan = plumb_code_real(c, mlirValueGetType(result), NAN);
  return plumb_code_select(c, plumb_code_any(c, is_nan), nan, result);
}

void plumb_store_reduced(reduction *r, plumb_point *p) {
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
  plumb_dim cost = plumb_dim_times(plumb_dim_plus(vectors, 4), plumb_cost_of_passes(r));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_count_along(r->body, r->kept), cost);
  plumb_point row = plumb_advance_flat(&k->e, &origin, r->kept, loop.index);
  for (size_t i = 0; i < r->body->steps.count; i++)
    if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE)
      row.values[i] = reduce_row(r, &row, &r->body->steps.items[i]);
  plumb_store_reduced(r, &row);
  plumb_code_end(k->c, &loop);
}

void plumb_emit_reduce(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  plumb_axes live = plumb_live_axes(body);
  reduction r = {k, body, live & ~body->reduced, live & body->reduced};
  r.axis = plumb_vector_axis(k, live);
  r.lanes = plumb_cpu_lanes(k);
  if (r.reduced & plumb_axis(r.axis)) emit_rows(&r);
  else if (!plumb_emit_column_reduction(&r)) plumb_emit_window_reduction(&r);
}
