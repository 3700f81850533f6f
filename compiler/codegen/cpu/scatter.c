// scatter.c: applies updates in order. It is a single task, because any two may have one position.
//
//   for each row of updates
//     if its positions are known to count up, and both ends are inside the target: update them all
//     else for each vector of the row
//       if its positions are adjacent and inside the target: update them all at once
//       else: update them one by one
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

static MlirValue target_of(plumb_cpu_kernel *k) {
  return plumb_cpu_pointer(k, k->e.body.accesses.items[k->e.body.store].pointer);
}

static MlirValue is_inside(plumb_cpu_kernel *k, MlirValue position) {
  MlirValue result = plumb_result(plumb_root_of(&k->e.body)->op);
  return plumb_code_compare(k->c, PLUMB_IS_BELOW, position,
                            plumb_cpu_number(k, plumb_count_of(k->b, result)));
}

// Positions come from the model, and so are i64 even where indices are narrower.
static MlirValue advanced(plumb_code *c, MlirValue position, MlirValue index) {
  return plumb_code_add(c, position,
                        plumb_code_convert(c, "arith.extsi", index, mlirValueGetType(position)));
}

// Applies the updates at `p` to the adjacent elements that begin at `address`.
static void update(plumb_cpu_kernel *k, plumb_point *p, MlirValue address) {
  plumb_code *c = k->c;
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  plumb_lanes elements = plumb_cpu_contiguous(k, plumb_code_index(c, 0), p->lanes);
  elements.mask = p->mask;
  MlirValue value = plumb_value_at(&k->e, p, scatter->operands[1]);
  if (scatter->fn != PLUMB_SELECT) {
    MlirValue old = plumb_cpu_load(k, address, scatter->type, elements);
    value = plumb_combine(&k->e, scatter, plumb_to_working(c, scatter->type, old), value);
  }
  value = plumb_code_splat(c, plumb_to_stored(c, scatter->type, value), p->lanes);
  plumb_cpu_store(k, address, scatter->type, elements, value);
}

// An update that lies outside goes to scratch. A branch would be mispredicted wherever a mask
// chooses which updates to drop, as in NonZero.
static void update_one(plumb_cpu_kernel *k, plumb_point *p) {
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  MlirValue position = plumb_value_at(&k->e, p, scatter->operands[0]);
  MlirValue address = plumb_cpu_address(k, target_of(k), scatter->type, position);
  update(k, p, plumb_code_select(k->c, is_inside(k, position), address, k->scratch));
}

static void update_each(plumb_cpu_kernel *k, const plumb_point *row, plumb_interval interval) {
  plumb_scope loop =
      plumb_code_for(k->c, interval.begin, interval.end, plumb_code_index(k->c, 1), 0, NULL);
  plumb_point p = plumb_advance(&k->e, row, interval.axis, loop.index);
  update_one(k, &p);
  plumb_code_end(k->c, &loop);
}

static const plumb_step *positions_of(const plumb_cpu_kernel *k) {
  return &k->e.body.steps.items[plumb_root_of(&k->e.body)->operands[0]];
}

// Whether the step is sure to rise by one along the axis, unless it is negative all along it. A
// slice of an iota does, and so does the position of a row's start plus an iota.
static bool counts_up(const plumb_fused *body, const plumb_step *step, int axis,
                      bool may_be_dropped) {
  if (step->kind == PLUMB_DISPATCH_INDEX)
    return plumb_dim_is(body->accesses.items[step->access].view.strides[axis], 1);
  if (step->kind != PLUMB_OP_MAP || (step->fn != PLUMB_ADD && step->fn != PLUMB_SELECT))
    return false;
  const plumb_step *x = &body->steps.items[step->operands[0]],
                   *y = &body->steps.items[step->operands[1]];
  if (step->fn == PLUMB_SELECT) {
    const plumb_step *otherwise = &body->steps.items[step->operands[2]];
    return may_be_dropped && !(x->varies & plumb_axis(axis)) &&
           otherwise->kind == PLUMB_OP_CONSTANT && otherwise->number.integer < 0 &&
           counts_up(body, y, axis, true);
  }
  if (x->varies & y->varies & plumb_axis(axis)) return false;
  return counts_up(body, x->varies & plumb_axis(axis) ? x : y, axis, false);
}

// Updates a row whose positions count up, if it lies inside the target. Returns the position from
// which updates are left to do.
static MlirValue update_run(plumb_cpu_kernel *k, plumb_point *row, plumb_interval whole) {
  plumb_code *c = k->c;
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  MlirValue last = plumb_code_plus(c, whole.end, -1), left = whole.begin;
  plumb_scope is_not_empty = plumb_code_if(c, plumb_code_less(c, whole.begin, whole.end), 1, &left);
  plumb_point start = plumb_shift(&k->e, row, whole.axis, 0);
  MlirValue first = plumb_value_at(&k->e, &start, scatter->operands[0]), fits = is_inside(k, first);
  fits = plumb_code_binary(c, "arith.andi", fits, is_inside(k, advanced(c, first, last)));
  plumb_scope is_run = plumb_code_if(c, fits, 1, &left);
  int lanes = plumb_interleaved_lanes(k, plumb_cpu_lanes(k), scatter->operands[1], whole.axis);
  for (plumb_sweep s = plumb_sweep_over(row, whole, lanes, 0, NULL); plumb_sweep_next(k, &s);) {
    MlirValue position = advanced(c, first, s.index);
    update(k, &s.point, plumb_cpu_address(k, target_of(k), scatter->type, position));
  }
  left = whole.end;
  plumb_code_end(c, &is_run);
  plumb_code_end(c, &is_not_empty);
  return left;
}

// Updates the whole vectors of a row, and returns the position at which they end.
static MlirValue update_vectors(plumb_cpu_kernel *k, const plumb_point *row, plumb_interval whole) {
  plumb_code *c = k->c;
  const plumb_step *scatter = plumb_root_of(&k->e.body);
  int lanes = plumb_cpu_lanes(k);
  MlirValue step = plumb_code_index(c, lanes);
  MlirValue end = plumb_code_mul(c, plumb_code_quotient(c, whole.end, step), step);
  plumb_scope vectors = plumb_code_for(c, whole.begin, end, step, 0, NULL);
  plumb_point p = plumb_advance(&k->e, row, whole.axis, vectors.index);
  p = plumb_vectorize(&k->e, &p, whole.axis, lanes, (MlirValue){0});
  MlirValue positions = plumb_code_splat(c, plumb_value_at(&k->e, &p, scatter->operands[0]), lanes);
  MlirValue first = plumb_code_extract(c, positions, 0);
  MlirValue run = plumb_code_add(c, first, plumb_code_iota(c, mlirValueGetType(first), lanes, 1));
  MlirValue never = plumb_code_integer(c, mlirIntegerTypeGet(c->context, 1), 0);
  MlirValue has_gap = plumb_code_any(c, plumb_code_compare(c, PLUMB_IS_NOT_EQUAL, positions, run));
  MlirValue fits = is_inside(k, first);
  fits =
      plumb_code_binary(c, "arith.andi", fits, is_inside(k, plumb_code_plus(c, first, lanes - 1)));
  plumb_scope is_run = plumb_code_if(c, plumb_code_select(c, has_gap, never, fits), 0, NULL);
  update(k, &p, plumb_cpu_address(k, target_of(k), scatter->type, first));
  plumb_code_else(c, &is_run);
  update_each(k, row,
              (plumb_interval){.axis = whole.axis,
                               .begin = vectors.index,
                               .end = plumb_code_plus(c, vectors.index, lanes)});
  plumb_code_end(c, &is_run);
  plumb_code_end(c, &vectors);
  return end;
}

// Positions are likely to be adjacent along the last axis of a window or a row, and not in a list
// of single points.
static bool may_be_adjacent(const plumb_cpu_kernel *k, int axis) {
  return positions_of(k)->kind != PLUMB_DISPATCH_INDEX &&
         plumb_live_axes(&k->e.body) != plumb_axis(axis);
}

void plumb_emit_scatter(plumb_cpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  k->call.scratch = plumb_dim_of(k->b, sizeof(plumb_number));
  plumb_point p = plumb_origin_point(&k->e);
  if (!plumb_live_axes(body)) {
    update_one(k, &p);
    return;
  }
  int last = plumb_last_axis(plumb_live_axes(body));
  plumb_scope loops[PLUMB_RANK_LIMIT];
  for (int axis = 0; axis < last; axis++) {
    loops[axis] = plumb_cpu_loop(k, body->space.dims[axis], 0, NULL);
    p = plumb_advance(&k->e, &p, axis, loops[axis].index);
  }
  plumb_interval row = plumb_whole_axis(k, last);
  if (counts_up(body, positions_of(k), last, true)) row.begin = update_run(k, &p, row);
  else if (may_be_adjacent(k, last)) row.begin = update_vectors(k, &p, row);
  update_each(k, &p, row);
  for (int axis = last - 1; axis >= 0; axis--) plumb_code_end(k->c, &loops[axis]);
}
