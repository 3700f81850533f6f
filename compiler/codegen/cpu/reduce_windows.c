// reduce_windows.c: reductions whose vectors run along a kept axis, such as a depthwise convolution
// or pooling. That axis is the channels if they come last, and else the width of the image.
//
//   for each group of neighbouring outputs          threads take these
//     for each vector
//       for each tap, for each neighbour n: acc[n] = combine(acc[n], term)
//       store the result of each neighbour
//
// The neighbours hide each other's latency, and share the loads where their windows overlap.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/reduce.h"

enum {
  MAX_UNROLLED_TAPS = 7,        // A row of a 7x7 window.
  MAX_UNROLLED_WINDOW = 9,      // On a microcontroller, where each tap is about 50 bytes of code.
  MAX_UNROLLED_TERM_COST = 24,  // A bounds test and a dequantisation come to less.
  WINDOW_CHUNK = 512,           // Tasks divide the axis of the vectors in chunks of this size.
  UNCACHED_BYTES = 8 << 20,     // An image of this size is taken not to fit in any cache.
  LARGE_WINDOW = 25,            // From so many taps on, the latency of the accumulators dominates.
};

// The outputs that are computed at once: `count` consecutive ones along `axis`.
typedef struct neighbours {
  int axis, count;
  int tap_axis;  // The reduced axis whose taps are unrolled.
  // The access whose window slides from one neighbour to the next along those taps, and by how
  // many. The stride is 0 if there is none.
  int sliding_access, stride;
} neighbours;

// x86 takes six instructions for a min or a max that orders the zeros too, and three for this one.
MlirValue plumb_accumulate_across(const reduction *r, const plumb_step *step, plumb_point *p,
                                  MlirValue acc) {
  plumb_code *c = r->k->c;
  if (r->k->facts.has_nan_min_max || !plumb_is_float_min_max(step))
    return plumb_accumulate(&r->k->e, step, p, acc);
  MlirValue x = plumb_value_at(&r->k->e, p, step->operands[0]);
  MlirValue best = plumb_min_max_ignoring_nan(c, step->fn, acc, x);
  // A select of the NaN whose bits are all set is an `or`.
  MlirType element = plumb_code_element(best);
  MlirValue nan =
      plumb_code_integer(c, mlirIntegerTypeGet(c->context, plumb_code_width(element)), -1);
  nan = plumb_code_convert(c, "arith.bitcast", nan, element);
  return plumb_code_select(c, plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, x, x), nan, best);
}

int plumb_window_stride(const plumb_view *view, int axis, int taps) {
  if (plumb_dim_is(view->strides[taps], 0)) return 0;
  if (view->strides[axis] == view->strides[taps]) return 1;
  return view->strides[axis] == plumb_dim_times(view->strides[taps], 2) ? 2 : 0;
}

// Accumulates `taps` consecutive taps into each neighbour, from tap number `first` on.
static void accumulate_taps(const reduction *r, const neighbours *group, const plumb_step *step,
                            const plumb_point *rows, MlirValue first, int taps, MlirValue *acc) {
  plumb_emitter *e = &r->k->e;
  // LLVM shares a load only if its address is the same expression. With a dynamic stride it is not,
  // so the neighbours that read one element are all given the offset of the first.
  int access = group->sliding_access;
  bool shares_offsets =
      group->stride &&
      !plumb_dim_is_static(r->body->accesses.items[access].view.strides[group->tap_axis]);
  MlirValue offsets[2 * MAX_NEIGHBOURS + MAX_UNROLLED_TAPS] = {{0}};
  for (int n = 0; n < group->count; n++) {
    plumb_point start = plumb_advance(e, &rows[n], group->tap_axis, first);
    for (int tap = 0; tap < taps; tap++) {
      plumb_point p = plumb_shift(e, &start, group->tap_axis, tap);
      MlirValue *offset = &offsets[n * group->stride + tap];
      if (shares_offsets && offset->ptr) p.offsets[access] = *offset;
      else if (shares_offsets) *offset = p.offsets[access];
      acc[n] = plumb_accumulate_across(r, step, &p, acc[n]);
    }
  }
}

// Divides the taps of one axis as evenly as it can into runs that are unrolled.
static int unrolled_taps(const reduction *r, plumb_dim taps) {
  if (!plumb_dim_is_static(taps) || !plumb_dim_value(taps)) return 1;
  int64_t runs = (plumb_dim_value(taps) + MAX_UNROLLED_TAPS - 1) / MAX_UNROLLED_TAPS;
  if (runs > 1 && plumb_cost_of_passes(r) > CHEAP_TERM_COST) return 1;
  return (int)((plumb_dim_value(taps) + runs - 1) / runs);
}

// Whether every vector in the step's value is loaded with a stride of 2. Its lanes may then be in
// any order, so long as all have the same.
static bool has_only_even_lanes(const reduction *r, const plumb_step *step, int depth) {
  if (!(step->varies & plumb_axis(r->axis))) return true;
  if (step->kind == PLUMB_DISPATCH_LOAD)
    return step->type == PLUMB_F32 && step->varies & r->reduced &&
           plumb_dim_is(r->body->accesses.items[step->access].view.strides[r->axis], 2);
  bool suits = step->kind == PLUMB_OP_MAP && depth > 0;
  for (int i = 0; suits && i < step->operand_count; i++)
    suits = has_only_even_lanes(r, &r->body->steps.items[step->operands[i]], depth - 1);
  return suits;
}

// A microcontroller writes out all the taps of a small window. What they test and where they lie is
// then worked out once for all the channels, and no loop takes a register.
static bool unrolls_window(const reduction *r) {
  return r->k->facts.is_microcontroller && plumb_cost_of_passes(r) <= MAX_UNROLLED_TERM_COST &&
         plumb_shape_is_static(&r->body->space) &&
         plumb_dim_value(plumb_count_along(r->body, r->reduced)) <= MAX_UNROLLED_WINDOW;
}

static void reduce_unrolled(const reduction *r, plumb_point *point, int index) {
  plumb_emitter *e = &r->k->e;
  const plumb_step *step = &r->body->steps.items[index];
  plumb_hoist(e, point, step->operands[0], r->reduced);
  MlirValue acc = plumb_identity_of(e, step, point->lanes);
  for (int64_t tap = 0; tap < plumb_dim_value(plumb_count_along(r->body, r->reduced)); tap++) {
    plumb_point p = plumb_advance_flat(e, point, r->reduced, plumb_code_index(&e->code, tap));
    acc = plumb_accumulate_across(r, step, &p, acc);
  }
  point->values[index] = acc;
}

// Evaluates the reduction that is step number `index`, at each neighbour.
static void reduce_windows(const reduction *r, const neighbours *group, plumb_point *points,
                           int index) {
  if (unrolls_window(r)) {
    reduce_unrolled(r, points, index);
    return;
  }
  plumb_cpu_kernel *k = r->k;
  const plumb_step *step = &r->body->steps.items[index];
  plumb_axes outer = r->reduced ^ plumb_axis(group->tap_axis);
  plumb_dim taps = r->body->space.dims[group->tap_axis];
  int count = group->count, unroll = unrolled_taps(r, taps);
  plumb_dim run = plumb_dim_of(k->b, unroll), runs = plumb_dim_floor_div(taps, run);
  int rest = (int)(plumb_dim_value(taps) % unroll);

  MlirValue acc[MAX_NEIGHBOURS];
  for (int n = 0; n < count; n++) {
    plumb_hoist(&k->e, &points[n], step->operands[0], r->reduced);
    acc[n] = plumb_identity_of(&k->e, step, points[n].lanes);
  }
  enum { AVX_LANES = 8, MAX_TERM_DEPTH = 3 };
  k->swizzles_lanes =
      k->facts.has_permute && points->lanes == AVX_LANES && !points->mask.ptr &&
      has_only_even_lanes(r, &r->body->steps.items[step->operands[0]], MAX_TERM_DEPTH);
  blocked_sum across, along;
  plumb_scope outer_loop =
      plumb_blocked_loop(r, step, &across, plumb_count_along(r->body, outer), taps, count, acc);
  plumb_point rows[MAX_NEIGHBOURS];
  for (int n = 0; n < count; n++)
    rows[n] = plumb_advance_flat(&k->e, &points[n], outer, outer_loop.index);
  plumb_scope run_loop = plumb_blocked_loop(r, step, &along, runs, run, count, acc);
  MlirValue first = plumb_dim_is(runs, 1) ? plumb_code_index(k->c, 0)
                                          : plumb_code_times(k->c, run_loop.index, unroll);
  accumulate_taps(r, group, step, rows, first, unroll, acc);
  plumb_code_end(k->c, &run_loop);
  plumb_end_blocked_sum(r, step, &along, acc);
  if (rest) {
    first = plumb_code_index(k->c, plumb_dim_value(taps) - rest);
    accumulate_taps(r, group, step, rows, first, rest, acc);
  }
  plumb_code_end(k->c, &outer_loop);
  plumb_end_blocked_sum(r, step, &across, acc);
  int64_t order[AVX_LANES];
  for (int i = 0; i < AVX_LANES; i++) order[i] = plumb_swizzled_lane(i);
  for (int n = 0; n < count; n++)
    points[n].values[index] =
        k->swizzles_lanes ? plumb_code_shuffle(k->c, acc[n], acc[n], AVX_LANES, order) : acc[n];
  k->swizzles_lanes = false;
}

// Chooses how many neighbours along `axis` are computed at once. A costly body gets fewer, to limit
// registers and code. Within that limit, the groups divide the axis as evenly as they can.
static int choose_neighbours(const reduction *r, int axis) {
  if (axis < 0 || plumb_stores_whole_rows(r->body) || r->k->facts.is_microcontroller) return 1;
  int cost = plumb_cost_of_passes(r) + plumb_step_cost(r->body, r->body->result);
  int limit = cost > 60 ? 2 : cost > 30 || !r->k->facts.has_fma ? 4 : MAX_NEIGHBOURS;
  plumb_dim size = r->body->space.dims[axis];
  if (!plumb_dim_has_typical_size(size)) {
    bool is_large = plumb_dim_estimate(plumb_count_along(r->body, r->reduced)) >= LARGE_WINDOW;
    return limit > 4 && !is_large ? 4 : limit;
  }
  int64_t width = plumb_dim_estimate(size) > 1 ? plumb_dim_estimate(size) : 1;
  int64_t groups = (width + limit - 1) / limit;
  return (int)((width + groups - 1) / groups);
}

// The neighbours lie along the innermost kept axis that the vectors leave. The taps that are
// unrolled are those that their windows overlap on.
static neighbours plan_neighbours(const reduction *r) {
  plumb_axes outer = r->kept ^ plumb_axis(r->axis);
  neighbours group = {.axis = outer ? plumb_last_axis(outer) : -1,
                      .tap_axis = plumb_last_axis(r->reduced)};
  group.count = choose_neighbours(r, group.axis);
  if (group.count == 1) group.axis = -1;
  for (int taps = 0; group.axis >= 0 && taps < r->body->space.rank; taps++)
    for (size_t i = 0; r->reduced & plumb_axis(taps) && i < r->body->accesses.count; i++) {
      int stride = plumb_window_stride(&r->body->accesses.items[i].view, group.axis, taps);
      if (!stride) continue;
      group.tap_axis = taps;
      group.sliding_access = (int)i;
      group.stride = stride;
    }
  return group;
}

// The hardware prefetcher cannot follow the order in which windows read an image. So if the image
// is too large for the caches, each group prefetches the new input rows of the group below it.
static void prefetch_windows(const reduction *r, const plumb_point *p, int x_axis, int count) {
  plumb_cpu_kernel *k = r->k;
  plumb_axes above = r->kept & plumb_axis_range(0, x_axis);
  if (!above || r->axis < x_axis || __builtin_popcount(r->reduced) != 2) return;
  int y_axis = plumb_last_axis(above), columns = plumb_last_axis(r->reduced),
      rows = __builtin_ctz(r->reduced);
  for (size_t i = 0; i < r->body->accesses.count; i++) {
    const plumb_access *access = &r->body->accesses.items[i];
    const plumb_view *view = &access->view;
    int down = plumb_window_stride(view, y_axis, rows),
        across = plumb_window_stride(view, x_axis, columns);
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

// With the channels first the neighbours are rows, and the hardware prefetcher is lost among so
// many short streams in one page. So each group prefetches the new rows of the next.
static void prefetch_rows(const reduction *r, const neighbours *group, const plumb_point *p) {
  plumb_cpu_kernel *k = r->k;
  plumb_dim taps = r->body->space.dims[group->tap_axis];
  int rows = group->stride * group->count;
  if (!group->stride || !plumb_dim_is_static(taps) ||
      r->body->accesses.items[group->sliding_access].pointer < 0)
    return;
  for (int row = 0; row < rows; row++) {
    int64_t distance = rows + plumb_dim_value(taps) - group->stride + row;
    plumb_point below = plumb_shift(&k->e, p, group->tap_axis, distance);
    plumb_prefetch_at(k, &below, group->sliding_access);
  }
}

// Computes and stores one vector of each neighbour.
static void emit_group(reduction *r, const neighbours *group, const plumb_point *first) {
  plumb_emitter *e = &r->k->e;
  plumb_point points[MAX_NEIGHBOURS] = {*first};
  bool is_channels_last = r->axis > plumb_last_axis(r->reduced);
  if (!is_channels_last) prefetch_rows(r, group, first);
  else if (group->count > 1) prefetch_windows(r, first, group->axis, group->count);
  for (int n = 1; n < group->count; n++) points[n] = plumb_shift(e, first, group->axis, n);
  for (size_t i = 0; i < r->body->steps.count; i++)
    if (r->body->steps.items[i].kind == PLUMB_OP_REDUCE) reduce_windows(r, group, points, (int)i);
  // Every value is computed before any is stored, so that the neighbours can share their loads.
  for (int n = 0; n < group->count; n++) plumb_hoist(e, &points[n], r->body->result, r->reduced);
  for (int n = 0; n < group->count; n++) plumb_store_reduced(r, &points[n]);
}

static void sweep_group(reduction *r, const neighbours *group, const plumb_point *start,
                        plumb_interval interval, plumb_tail tail) {
  plumb_sweep s = plumb_sweep_over(start, interval, r->lanes, 0, NULL);
  s.tail_kind = tail;
  while (plumb_sweep_next(r->k, &s)) emit_group(r, group, &s.point);
}

// The last group of an axis steps back to end with it, as the last vector does, and stores some
// results again with the same bits. If a dynamic axis is too short for that, the outputs are
// computed one at a time.
static void emit_neighbours(reduction *r, const neighbours *group, const plumb_point *start,
                            MlirValue first, plumb_interval interval) {
  plumb_cpu_kernel *k = r->k;
  plumb_code *c = k->c;
  plumb_dim width = r->body->space.dims[group->axis], length = r->body->space.dims[r->axis];
  plumb_dim spare = plumb_dim_plus(width, -group->count), last = spare;
  if (!plumb_dim_is_static(length)) spare = plumb_dim_min(spare, plumb_dim_plus(length, -r->lanes));
  bool may_be_short = !plumb_dim_at_least(spare, 0);
  plumb_scope branch = {0};
  if (may_be_short) {
    MlirValue below = plumb_code_index(c, -1);
    branch = plumb_code_if(c, plumb_code_less(c, below, plumb_cpu_dim(k, spare)), 0, NULL);
  }
  MlirValue stepped_back = plumb_code_min(c, first, plumb_cpu_dim(k, last));
  plumb_point p = plumb_advance(&k->e, start, group->axis, stepped_back);
  sweep_group(r, group, &p, interval,
              plumb_dim_is_static(length) ? PLUMB_TAIL_OVERLAPS_IF_IT_CAN : PLUMB_TAIL_OVERLAPS);
  if (!may_be_short) return;
  plumb_code_else(c, &branch);
  MlirValue end = plumb_code_plus(c, first, group->count);
  end = plumb_code_min(c, end, plumb_cpu_dim(k, width));
  plumb_scope loop = plumb_code_for(c, first, end, plumb_code_index(c, 1), 0, NULL);
  p = plumb_advance(&k->e, start, group->axis, loop.index);
  neighbours single = {.axis = -1, .count = 1, .tap_axis = group->tap_axis};
  sweep_group(r, &single, &p, interval, PLUMB_TAIL_OVERLAPS_IF_IT_CAN);
  plumb_code_end(c, &loop);
  plumb_code_end(c, &branch);
}

void plumb_emit_window_reduction(reduction *r) {
  plumb_cpu_kernel *k = r->k;
  neighbours group = plan_neighbours(r);
  plumb_axes outer = r->kept ^ plumb_axis(r->axis);
  plumb_dim groups = plumb_dim_of(k->b, 1);
  if (group.count > 1) {
    outer ^= plumb_axis(group.axis);
    groups = plumb_chunk_count(k, group.axis, group.count);
  }
  plumb_dim group_count = plumb_dim_mul(plumb_count_along(r->body, outer), groups);
  plumb_dim length = plumb_dim_min(r->body->space.dims[r->axis], plumb_dim_of(k->b, WINDOW_CHUNK));
  plumb_dim terms =
      plumb_dim_mul(plumb_dim_ceil_div(length, r->lanes), plumb_count_along(r->body, r->reduced));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(
      k, plumb_dim_mul(group_count, plumb_chunk_count(k, r->axis, WINDOW_CHUNK)),
      plumb_dim_times(terms, (int64_t)group.count * plumb_cost_of_passes(r)));
  MlirValue flat = loop.index;
  plumb_interval interval = plumb_split_chunk(k, &flat, r->axis, WINDOW_CHUNK);
  MlirValue first = plumb_code_times(k->c, plumb_split_index(&k->e, &flat, groups), group.count);
  plumb_point start = plumb_advance_flat(&k->e, &origin, outer, flat);
  if (group.count > 1) emit_neighbours(r, &group, &start, first, interval);
  else sweep_group(r, &group, &start, interval, PLUMB_TAIL_OVERLAPS_IF_IT_CAN);
  plumb_code_end(k->c, &loop);
}
