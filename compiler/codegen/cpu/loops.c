// loops.c: how an iteration space is divided into tasks and vectors.
#include <math.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/emitters.h"
#include "ir/dispatch/stages.h"

// This is about three microseconds, which is ten times the cost of handing a task to another core.
enum { INSTRUCTIONS_PER_TASK = 16384 };
// Interleaving four vectors hides the latency of exp and erf, which was worth 3% on networks with
// SiLU or GELU after narrow layers. A body of hundreds of instructions is longer than a core can
// look ahead, and runs 1.2 to 2 times as fast. Its code takes a while to compile, so that is done
// only where it has many elements.
enum { MAX_INTERLEAVE = 4, MIN_DYNAMIC_STEPS = 8 };
enum { SHORT_BODY_COST = 60, LONG_BODY_COST = 500, MANY_ELEMENTS = 1 << 14 };
// Combining the lanes of a row's accumulator, and finishing one result alone, take about this long.
enum { LANE_REDUCTION_COST = 12 };

int plumb_cpu_lanes(const plumb_cpu_kernel *k) {
  size_t widest = 4;
  for (size_t i = 0; i < k->e.body.steps.count; i++) {
    const plumb_step *step = &k->e.body.steps.items[i];
    // Wide integers are mostly indices, and are seldom the bulk of the work.
    if (step->type == PLUMB_F64 || (int)i == k->e.body.result)
      if (plumb_type_size(step->type) > widest) widest = plumb_type_size(step->type);
  }
  return k->facts.vector_bytes / (int)widest;
}

int plumb_interleaved_lanes(const plumb_cpu_kernel *k, int lanes, int step, int axis) {
  const plumb_fused *body = &k->e.body;
  int cost = plumb_step_cost(body, step);
  plumb_dim elements = plumb_count_along(body, plumb_live_axes(body));
  if (k->e.row.ptr)
    elements = plumb_dim_mul(
        elements, plumb_row_count(k->b, mlirOperationGetParentOperation(body->store_op)));
  bool has_many = plumb_dim_estimate(elements) >= MANY_ELEMENTS;
  if (cost > (has_many ? LONG_BODY_COST : SHORT_BODY_COST) || !k->facts.has_fma) return lanes;
  for (size_t i = 0; i < body->steps.count; i++)
    if (body->steps.items[i].kind == PLUMB_OP_GATHER) return lanes;
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_dim stride = body->accesses.items[i].view.strides[axis];
    if (!plumb_is_unit_or_zero(stride)) return lanes;
  }
  // The tail of a dynamic axis costs a whole masked step, which only a long axis repays.
  plumb_dim size = body->space.dims[axis];
  int64_t min_steps = plumb_dim_is_static(size) ? 1 : MIN_DYNAMIC_STEPS;
  int factor = MAX_INTERLEAVE;
  while (factor > 1 && plumb_dim_estimate_or(size, 0) < min_steps * factor * lanes) factor /= 2;
  return factor * lanes;
}

// A gather moves its lanes one by one.
double plumb_cost_along(const plumb_cpu_kernel *k, int axis) {
  const plumb_fused *body = &k->e.body;
  double lanes = plumb_cpu_lanes(k), size = (double)plumb_dim_estimate(body->space.dims[axis]);
  if (plumb_dim_has_typical_size(body->space.dims[axis]) && size < lanes)
    lanes = size > 1 ? size : 1;
  double cost = (double)body->steps.count / lanes;
  if (body->reduced & plumb_axis(axis))
    cost += LANE_REDUCTION_COST / fmax(1, (double)plumb_dim_estimate_or(
                                              plumb_count_along(body, body->reduced), INT32_MAX));
  for (size_t i = 0; i < body->accesses.count; i++) {
    const plumb_access *access = &body->accesses.items[i];
    if (access->pointer == PLUMB_NO_POINTER) continue;
    cost += plumb_stride_cost(access->view.strides[axis], (int)lanes, (int)i == body->store);
  }
  for (size_t i = 0; i < body->steps.count; i++) {
    const plumb_step *step = &body->steps.items[i];
    for (int n = 0; step->kind == PLUMB_OP_GATHER && n < step->operand_count; n++)
      if (body->steps.items[step->operands[n]].varies & plumb_axis(axis)) cost += 3;
  }
  return cost;
}

int plumb_vector_axis(const plumb_cpu_kernel *k, plumb_axes axes) {
  int best = -1;
  for (int axis = 0; axis < k->e.body.space.rank; axis++)
    if (axes & plumb_axis(axis) &&
        (best < 0 || plumb_cost_along(k, axis) <= plumb_cost_along(k, best)))
      best = axis;
  return best;
}

plumb_scope plumb_cpu_loop(plumb_cpu_kernel *k, plumb_dim count, int carried, MlirValue *values) {
  MlirValue zero = plumb_code_index(k->c, 0), end = plumb_cpu_dim(k, count);
  return plumb_code_for(k->c, zero, end, plumb_code_index(k->c, 1), carried, values);
}

void plumb_set_task_count(plumb_cpu_kernel *k, plumb_dim work) {
  if (!k->query_tile && !k->e.row.ptr) {
    k->call.work = work;
    return;
  }
  k->begin = plumb_code_index(k->c, 0);
  k->end = plumb_cpu_dim(k, work);
}

plumb_scope plumb_parallel_loop(plumb_cpu_kernel *k, plumb_dim count, plumb_dim cost) {
  plumb_code *c = k->c;
  plumb_dim one = plumb_dim_of(k->b, 1);
  plumb_dim fitting =
      plumb_dim_floor_div(plumb_dim_of(k->b, INSTRUCTIONS_PER_TASK), plumb_dim_max(cost, one));
  plumb_dim per_task = plumb_dim_max(fitting, one);
  plumb_set_task_count(
      k, plumb_dim_floor_div(plumb_dim_add(count, plumb_dim_plus(per_task, -1)), per_task));
  MlirValue each = plumb_cpu_dim(k, per_task), first = plumb_code_mul(c, k->begin, each);
  MlirValue last = plumb_code_mul(c, k->end, each);
  last = plumb_code_min(c, last, plumb_cpu_dim(k, count));
  return plumb_code_for(c, first, last, plumb_code_index(c, 1), 0, NULL);
}

plumb_interval plumb_whole_axis(plumb_cpu_kernel *k, int axis) {
  MlirValue zero = plumb_code_index(k->c, 0);
  return (plumb_interval){axis, zero, plumb_cpu_dim(k, k->e.body.space.dims[axis])};
}

plumb_dim plumb_chunk_count(plumb_cpu_kernel *k, int axis, int64_t chunk) {
  return plumb_dim_ceil_div(k->e.body.space.dims[axis], chunk);
}

plumb_interval plumb_split_chunk(plumb_cpu_kernel *k, MlirValue *flat, int axis, int64_t chunk) {
  plumb_interval interval = plumb_whole_axis(k, axis);
  plumb_dim count = plumb_chunk_count(k, axis, chunk);
  if (plumb_dim_is(count, 1)) return interval;
  interval.begin = plumb_code_times(k->c, plumb_split_index(&k->e, flat, count), chunk);
  interval.end = plumb_code_min(k->c, plumb_code_plus(k->c, interval.begin, chunk), interval.end);
  return interval;
}

plumb_sweep plumb_sweep_over(const plumb_point *start, plumb_interval interval, int lanes,
                             int count, MlirValue *values) {
  return (plumb_sweep){start, interval, lanes, count, values};
}

static void enter(plumb_cpu_kernel *k, plumb_sweep *s, MlirValue index, int lanes, MlirValue mask) {
  s->index = index;
  s->point = plumb_advance(&k->e, s->start, s->interval.axis, index);
  s->point =
      plumb_vectorize(&k->e, &s->point, s->interval.axis, lanes > 1 || s->count ? lanes : 0, mask);
}

// Gives the number of elements after the last whole vector, or -1 if that is not static.
static int64_t known_remainder(plumb_cpu_kernel *k, const plumb_sweep *s) {
  plumb_dim rest, size = k->e.body.space.dims[s->interval.axis];
  (void)plumb_dim_divide(size, plumb_dim_of(k->b, s->lanes), &rest);
  return plumb_dim_is_static(rest) ? (plumb_dim_value(rest) + s->lanes) % s->lanes : -1;
}

static bool begin_vectors(plumb_cpu_kernel *k, plumb_sweep *s) {
  plumb_code *c = k->c;
  MlirValue step = plumb_code_index(c, s->lanes);
  s->tail = s->interval.end;
  plumb_dim size = k->e.body.space.dims[s->interval.axis];
  if (!known_remainder(k, s)) s->tail_kind = PLUMB_TAIL_APART;
  else if (s->tail_kind != PLUMB_TAIL_APART && plumb_dim_at_least(size, s->lanes))
    s->tail_kind = PLUMB_TAIL_OVERLAPS;

  if (s->tail_kind == PLUMB_TAIL_OVERLAPS_IF_IT_CAN) {
    MlirValue is_short = plumb_code_less(c, plumb_cpu_dim(k, size), step);
    s->tail = plumb_code_select(c, is_short, s->interval.begin, s->tail);
  } else if (s->tail_kind == PLUMB_TAIL_APART && known_remainder(k, s)) {
    s->tail = plumb_code_mul(c, plumb_code_quotient(c, s->tail, step), step);
  }
  if (plumb_dim_range(size).high < s->lanes) return false;
  s->scope = plumb_code_for(c, s->interval.begin, s->tail, step, s->count, s->values);
  MlirValue index = s->scope.index;
  if (s->tail_kind != PLUMB_TAIL_APART)
    index = plumb_code_min(c, index, plumb_cpu_dim(k, plumb_dim_plus(size, -s->lanes)));
  enter(k, s, index, s->lanes, (MlirValue){0});
  return true;
}

static bool begin_tail(plumb_cpu_kernel *k, plumb_sweep *s) {
  plumb_code *c = k->c;
  int64_t remainder = known_remainder(k, s);
  if (!remainder || s->tail_kind == PLUMB_TAIL_OVERLAPS) return false;
  s->scope = plumb_code_if(c, plumb_code_less(c, s->tail, s->interval.end), s->count, s->values);
  if (remainder > 0 && !s->count) {
    enter(k, s, s->tail, (int)remainder, (MlirValue){0});
    return true;
  }
  MlirType narrow = mlirIntegerTypeGet(c->context, 32);
  MlirValue left =
      remainder > 0 ? plumb_code_index(c, remainder) : plumb_code_sub(c, s->interval.end, s->tail);
  left = plumb_code_convert(c, "arith.trunci", left, narrow);
  enter(k, s, s->tail, s->lanes, plumb_code_less(c, plumb_code_iota(c, narrow, s->lanes, 1), left));
  return true;
}

bool plumb_sweep_next(plumb_cpu_kernel *k, plumb_sweep *s) {
  if (s->phase != PLUMB_SWEEP_START) plumb_code_end(k->c, &s->scope);
  if (s->phase == PLUMB_SWEEP_TAIL) return false;
  if (s->phase == PLUMB_SWEEP_START && begin_vectors(k, s)) {
    s->phase = PLUMB_SWEEP_VECTORS;
    return true;
  }
  s->phase = PLUMB_SWEEP_TAIL;
  return begin_tail(k, s);
}

int plumb_axis_stored_by(const plumb_fused *body, int64_t stride) {
  for (int axis = 0; axis < body->space.rank; axis++)
    if (plumb_live_axes(body) & plumb_axis(axis) &&
        plumb_dim_is(body->accesses.items[body->store].view.strides[axis], stride))
      return axis;
  return -1;
}
