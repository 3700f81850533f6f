// interleave.c: a map whose result has a very short last axis, such as the colours of an image or
// the phases of a pixel shuffle. It computes one vector for each position of that axis, along the
// axis before, and shuffles them so that it can store whole vectors.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum {
  MAX_WAYS = 4,  // The shuffles grow with the square of the short axis.
  MAX_LANES = 16,
  MAX_COST = 200,  // Of all the copies of the body.
};

// Gives vector number `piece` of the interleaving of `ways` vectors.
static MlirValue interleaved(plumb_code *c, const MlirValue *vectors, int ways, int piece) {
  int lanes = plumb_code_lanes(vectors[0]);
  MlirValue result = vectors[0];
  for (int way = 0; way < ways; way++) {
    int64_t picks[MAX_LANES];
    for (int lane = 0; lane < lanes; lane++) {
      int at = piece * lanes + lane;
      picks[lane] = at % ways == way ? lanes + at / ways : lane;
    }
    result = plumb_code_shuffle(c, result, vectors[way], lanes, picks);
  }
  return result;
}

static void store_interleaved(plumb_cpu_kernel *k, plumb_point *first, int axis, int ways) {
  plumb_code *c = k->c;
  const plumb_fused *body = &k->e.body;
  const plumb_access *store = &body->accesses.items[body->store];
  MlirValue vectors[MAX_WAYS] = {{0}}, masks[MAX_WAYS] = {{0}};
  plumb_hoist(&k->e, first, body->result, plumb_axis(axis));
  for (int way = 0; way < ways; way++) {
    plumb_point p = plumb_shift(&k->e, first, axis, way);
    MlirValue x = plumb_to_stored(c, store->type, plumb_value_at(&k->e, &p, body->result));
    vectors[way] = plumb_code_splat(c, x, first->lanes);
    masks[way] = first->mask;
  }
  MlirValue start = plumb_lanes_at(&k->e, first, body->store).offset;
  for (int piece = 0; piece < ways; piece++) {
    MlirValue offset = plumb_code_plus(c, start, (int64_t)piece * first->lanes);
    plumb_lanes lanes = plumb_cpu_contiguous(k, offset, first->lanes);
    if (first->mask.ptr) lanes.mask = interleaved(c, masks, ways, piece);
    k->e.store(&k->e, store, lanes, interleaved(c, vectors, ways, piece));
  }
}

bool plumb_emit_interleaving_map(plumb_cpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  int lanes = plumb_cpu_lanes(k), inner = plumb_axis_stored_by(body, 1);
  if (inner < 0 || !plumb_dim_is_static(body->space.dims[inner])) return false;
  int64_t ways = plumb_dim_value(body->space.dims[inner]);
  if (ways < 2 || ways > MAX_WAYS) return false;
  int axis = plumb_axis_stored_by(body, ways);
  int64_t cost = ways * (plumb_step_cost(body, body->result) + ways);
  if (axis < 0 || cost > MAX_COST || plumb_dim_estimate(body->space.dims[axis]) < lanes ||
      plumb_cost_along(k, axis) - PLUMB_STRIDED_STORE_COST >= plumb_cost_along(k, inner))
    return false;

  plumb_interval interval;
  plumb_point row;
  plumb_scope loop = plumb_loop_over_rows(k, plumb_axis(inner), axis, cost, &row, &interval);
  plumb_hoist(&k->e, &row, body->result, plumb_axis(axis) | plumb_axis(inner));
  plumb_sweep s = plumb_sweep_over(&row, interval, lanes, 0, NULL);
  s.tail_kind = PLUMB_TAIL_OVERLAPS_IF_IT_CAN;
  while (plumb_sweep_next(k, &s)) store_interleaved(k, &s.point, inner, (int)ways);
  plumb_code_end(k->c, &loop);
  return true;
}
