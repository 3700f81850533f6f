#include "codegen/element/point.h"

#include <assert.h>

#include "codegen/element/apply.h"
#include "ir/tensor/windows.h"

MlirValue plumb_origin_of(plumb_emitter *e, const plumb_access *access) {
  MlirValue origin = access->start.ptr ? access->start : plumb_code_index(&e->code, 0);
  if (access->pointer <= PLUMB_FIRST_LOCAL)
    origin = plumb_code_plus(&e->code, origin, plumb_dim_value(access->view.offset));
  if (!access->rows) return origin;
  plumb_axes axes = plumb_axis_range(0, access->rows->shape.rank);
  return plumb_code_add(&e->code, origin, plumb_flat_offset(e, access->rows, axes, e->row));
}

plumb_point plumb_origin_point(plumb_emitter *e) {
  plumb_arena *arena = e->body.b->arena;
  plumb_point p = {PLUMB_NEW(arena, MlirValue, e->body.accesses.count),
                   PLUMB_NEW(arena, int64_t, e->body.accesses.count),
                   PLUMB_NEW(arena, MlirValue, e->body.steps.count)};
  for (size_t i = 0; i < e->body.accesses.count; i++)
    p.offsets[i] = plumb_origin_of(e, &e->body.accesses.items[i]);
  return p;
}

// Copies the point, without the cached values that change along `axes`.
static plumb_point copy_for_move(plumb_emitter *e, const plumb_point *p, plumb_axes axes) {
  plumb_arena *arena = e->body.b->arena;
  plumb_point q = *p;
  q.offsets = plumb_arena_copy(arena, p->offsets, e->body.accesses.count * sizeof *p->offsets);
  q.shifts = plumb_arena_copy(arena, p->shifts, e->body.accesses.count * sizeof *p->shifts);
  q.values = PLUMB_NEW(arena, MlirValue, e->body.steps.count);
  for (size_t i = 0; i < e->body.steps.count; i++)
    if (!(e->body.steps.items[i].varies & axes)) q.values[i] = p->values[i];
  return q;
}

plumb_point plumb_advance(plumb_emitter *e, const plumb_point *p, int axis, MlirValue distance) {
  plumb_point q = copy_for_move(e, p, plumb_axis(axis));
  int64_t constant;
  bool known = plumb_code_is_constant(distance, &constant);
  for (size_t i = 0; i < e->body.accesses.count; i++) {
    plumb_dim stride = e->body.accesses.items[i].view.strides[axis];
    if (plumb_dim_is(stride, 0)) continue;
    if (known && plumb_dim_is_static(stride)) q.shifts[i] += constant * plumb_dim_value(stride);
    else
      q.offsets[i] = plumb_code_add(&e->code, q.offsets[i],
                                    plumb_code_mul(&e->code, distance, e->dim(e, stride)));
  }
  return q;
}

plumb_point plumb_shift(plumb_emitter *e, const plumb_point *p, int axis, int64_t distance) {
  return plumb_advance(e, p, axis, plumb_code_index(&e->code, distance));
}

MlirValue plumb_split_index(plumb_emitter *e, MlirValue *flat, plumb_dim size) {
  plumb_code *c = &e->code;
  if (plumb_dim_is(size, 1)) return plumb_code_index(c, 0);
  MlirValue whole = *flat, length = e->dim(e, size);
  *flat = plumb_code_quotient(c, whole, length);
  if (plumb_dim_is_static(size)) return plumb_code_remainder(c, whole, length);
  return plumb_code_sub(c, whole, plumb_code_mul(c, *flat, length));
}

MlirValue plumb_flat_offset(plumb_emitter *e, const plumb_view *view, plumb_axes axes,
                            MlirValue flat) {
  plumb_code *c = &e->code;
  for (int i = 0; i < view->shape.rank; i++)
    if (plumb_dim_is(view->shape.dims[i], 1)) axes &= ~plumb_axis(i);
  MlirValue offset = plumb_code_index(c, 0);
  // Each round takes the innermost axes whose strides let them merge into one, and so needs one
  // division.
  while (axes & plumb_axes_stepped_by(view)) {
    int inner = plumb_last_axis(axes), first = inner;
    plumb_dim size = view->shape.dims[inner];
    for (axes ^= plumb_axis(inner); axes; axes ^= plumb_axis(first)) {
      int next = plumb_last_axis(axes);
      if (!plumb_view_merges(view, next, first)) break;
      size = plumb_dim_mul(size, view->shape.dims[first = next]);
    }
    MlirValue position = flat;
    if (axes) {
      MlirValue length = e->dim(e, size);
      flat = plumb_code_quotient(c, flat, length);
      position = plumb_code_sub(c, position, plumb_code_mul(c, flat, length));
    }
    offset =
        plumb_code_add(c, offset, plumb_code_mul(c, position, e->dim(e, view->strides[inner])));
  }
  return offset;
}

plumb_point plumb_advance_flat(plumb_emitter *e, const plumb_point *p, plumb_axes axes,
                               MlirValue flat) {
  plumb_point q = copy_for_move(e, p, axes);
  for (size_t i = 0; i < e->body.accesses.count; i++)
    q.offsets[i] = plumb_code_add(
        &e->code, q.offsets[i], plumb_flat_offset(e, &e->body.accesses.items[i].view, axes, flat));
  return q;
}

plumb_point plumb_vectorize(plumb_emitter *e, const plumb_point *p, int axis, int lanes,
                            MlirValue mask) {
  plumb_point q = copy_for_move(e, p, plumb_axis(axis));
  q.axis = axis;
  q.lanes = lanes;
  q.mask = mask;
  return q;
}

plumb_lanes plumb_lanes_at(plumb_emitter *e, const plumb_point *p, int access) {
  plumb_lanes lanes = {plumb_code_plus(&e->code, p->offsets[access], p->shifts[access]),
                       plumb_dim_of(e->body.b, 0)};
  if (p->lanes) lanes.stride = e->body.accesses.items[access].view.strides[p->axis];
  if (plumb_dim_is(lanes.stride, 0)) return lanes;
  lanes.count = p->lanes;
  lanes.mask = p->mask;
  return lanes;
}

MlirValue plumb_offset_of_lane(plumb_emitter *e, plumb_lanes lanes, int lane) {
  if (!lanes.stride) return plumb_code_extract(&e->code, lanes.offset, lane);
  return plumb_code_add(&e->code, lanes.offset,
                        plumb_code_times(&e->code, e->dim(e, lanes.stride), lane));
}

static MlirValue lane_offsets(plumb_emitter *e, plumb_lanes lanes) {
  if (!lanes.count) return lanes.offset;
  MlirValue steps = plumb_code_iota(&e->code, mlirValueGetType(lanes.offset), lanes.count, 1);
  MlirValue stride = e->dim(e, lanes.stride);
  return plumb_code_add(&e->code, lanes.offset, plumb_code_mul(&e->code, steps, stride));
}

static MlirValue load(plumb_emitter *e, const plumb_step *step, plumb_lanes lanes) {
  return plumb_to_working(&e->code, step->type,
                          e->load(e, &e->body.accesses.items[step->access], lanes));
}

// Evaluates an `index`. Its first value comes from the model and may exceed 32-bit indices,
// so the sum has 64 bits.
static MlirValue position(plumb_emitter *e, const plumb_point *p, int access) {
  MlirValue first = e->number(e, e->body.accesses.items[access].view.offset);
  MlirValue distance = lane_offsets(e, plumb_lanes_at(e, p, access));
  distance = plumb_code_convert(&e->code, "arith.extsi", distance, mlirValueGetType(first));
  return plumb_code_add(&e->code, distance, first);
}

// Indices are clamped to the table. If they are the same in every lane, the load stays contiguous.
static MlirValue gather(plumb_emitter *e, plumb_point *p, const plumb_step *step) {
  plumb_code *c = &e->code;
  plumb_view source = plumb_get_view(e->body.b, plumb_producer(plumb_operand(step->op, 0)));
  plumb_lanes lanes = plumb_lanes_at(e, p, step->access);
  MlirValue distance = plumb_code_index(c, 0);  // What differs from lane to lane.
  int vectors = 0, axis = 0;
  for (int k = 0; k < step->operand_count; k++) {
    MlirValue index = plumb_value_at(e, p, step->operands[k]);
    index = plumb_code_min(c, index, e->number(e, plumb_dim_plus(source.shape.dims[k], -1)));
    index = plumb_code_max(c, index, plumb_code_integer(c, plumb_code_element(index), 0));
    index = plumb_code_convert(c, "arith.trunci", index, plumb_code_index_type(c));
    MlirValue *sum = plumb_code_lanes(index) ? &distance : &lanes.offset;
    *sum = plumb_code_add(c, *sum, plumb_code_mul(c, index, e->dim(e, source.strides[k])));
    if (!plumb_code_lanes(index)) continue;
    vectors++;
    axis = k;
  }
  if (e->look_up && !lanes.count && vectors == 1 && plumb_dim_is(source.strides[axis], 1)) {
    MlirValue entries = e->look_up(e, &e->body.accesses.items[step->access], lanes.offset,
                                   source.shape.dims[axis], distance);
    return plumb_to_working(c, step->type, entries);
  }
  if (vectors) lanes = (plumb_lanes){lane_offsets(e, lanes), NULL, p->lanes, p->mask};
  lanes.offset = plumb_code_add(c, lanes.offset, distance);
  return load(e, step, lanes);
}

// Its indices are small. If they are the same in every lane, one branch skips the whole load.
static MlirValue gather_or_fill(plumb_emitter *e, plumb_point *p, const plumb_step *step) {
  plumb_code *c = &e->code;
  plumb_view source = plumb_get_view(e->body.b, plumb_producer(plumb_operand(step->op, 0)));
  plumb_lanes lanes = plumb_lanes_at(e, p, step->access);
  MlirValue zero = plumb_code_index(c, 0), distance = zero, inside = {0};
  for (int k = 0; k < step->operand_count; k++) {
    MlirValue index = plumb_value_at(e, p, step->operands[k]);
    index = plumb_code_convert(c, "arith.trunci", index, plumb_code_index_type(c));
    MlirValue fits = plumb_code_compare(c, PLUMB_IS_BELOW, index, e->dim(e, source.shape.dims[k]));
    inside = k ? plumb_code_binary(c, "arith.andi", inside, fits) : fits;
    distance = plumb_code_add(c, distance, plumb_code_mul(c, index, e->dim(e, source.strides[k])));
  }
  MlirValue x = plumb_working_constant(c, step->type, plumb_get_fill(e->body.b, step->op));
  if (plumb_code_lanes(inside)) {
    MlirValue offsets = plumb_code_add(c, lane_offsets(e, lanes), distance);
    lanes = (plumb_lanes){plumb_code_select(c, inside, offsets, zero), NULL, p->lanes, p->mask};
    return plumb_code_select(c, inside, load(e, step, lanes), x);
  }
  x = plumb_code_splat(c, x, lanes.count);
  lanes.offset = plumb_code_add(c, lanes.offset, distance);
  plumb_scope branch = plumb_code_if(c, inside, 1, &x);
  x = load(e, step, lanes);
  plumb_code_end(c, &branch);
  return x;
}

static MlirValue times_reciprocal(plumb_code *c, MlirValue x, MlirValue y) {
  MlirValue one = plumb_code_real(c, mlirValueGetType(y), 1);
  return plumb_code_mul(c, x, plumb_code_binary(c, "arith.divf", one, y));
}

static MlirValue apply(plumb_emitter *e, plumb_point *p, const plumb_step *step) {
  MlirValue operands[3] = {{0}};
  for (int k = 0; k < step->operand_count; k++)
    operands[k] = plumb_value_at(e, p, step->operands[k]);
  const plumb_step *last = &e->body.steps.items[step->operands[step->operand_count - 1]];
  if (step->in_softmax)
    return step->fn == PLUMB_EXP ? plumb_apply_exp_of_nonpositive(&e->code, operands[0])
                                 : times_reciprocal(&e->code, operands[0], operands[1]);
  return plumb_apply(&e->code, step->fn, step->type, last->type, operands);
}

static MlirValue evaluate(plumb_emitter *e, plumb_point *p, const plumb_step *step) {
  switch (step->kind) {
    case PLUMB_OP_CONSTANT: return plumb_working_constant(&e->code, step->type, step->number);
    case PLUMB_DISPATCH_INDEX: return position(e, p, step->access);
    case PLUMB_DISPATCH_LOAD: return load(e, step, plumb_lanes_at(e, p, step->access));
    case PLUMB_OP_GATHER: return (plumb_has_fill(step->op) ? gather_or_fill : gather)(e, p, step);
    default: assert(step->kind == PLUMB_OP_MAP); return apply(e, p, step);
  }
}

MlirValue plumb_value_at(plumb_emitter *e, plumb_point *p, int step) {
  if (!p->values[step].ptr) p->values[step] = evaluate(e, p, &e->body.steps.items[step]);
  return p->values[step];
}

void plumb_hoist(plumb_emitter *e, plumb_point *p, int step, plumb_axes axes) {
  bool *needed = PLUMB_NEW(e->body.b->arena, bool, e->body.steps.count);
  needed[step] = true;
  for (int i = step; i >= 0; i--) {
    const plumb_step *each = &e->body.steps.items[i];
    if (!needed[i] || p->values[i].ptr) continue;
    if (!(each->varies & axes) && each->kind != PLUMB_OP_CONSTANT) (void)plumb_value_at(e, p, i);
    for (int k = 0; k < each->operand_count; k++) needed[each->operands[k]] = true;
  }
}

void plumb_store_at(plumb_emitter *e, plumb_point *p, int step) {
  const plumb_access *access = &e->body.accesses.items[e->body.store];
  MlirValue value = plumb_to_stored(&e->code, access->type, plumb_value_at(e, p, step));
  plumb_lanes lanes = plumb_lanes_at(e, p, e->body.store);
  e->store(e, access, lanes, plumb_code_splat(&e->code, value, lanes.count));
}
