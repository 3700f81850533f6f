// transpose.c: a cheap map that reads along one axis and writes along another. It loads a square
// block as whole vectors, transposes it in registers, and stores whole vectors.
#include "codegen/cpu/emitters.h"

enum { MAX_LANES = 16, MAX_MAP_COST = 12 };

static bool fills_a_vector(const plumb_cpu_kernel *k, int axis) {
  return plumb_dim_at_least(k->e.body.space.dims[axis], plumb_cpu_lanes(k));
}

static bool is_read_along(const plumb_fused *body, int axis) {
  bool steps = false;
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_dim stride = body->accesses.items[i].view.strides[axis];
    if ((int)i == body->store || plumb_dim_is(stride, 0)) continue;
    if (!plumb_dim_is(stride, 1)) return false;
    steps = true;
  }
  return steps;
}

// Each round swaps the blocks that lie off the diagonal, and the next does so with blocks of half
// the size.
void plumb_transpose_vectors(plumb_code *c, MlirValue *rows, int lanes) {
  for (int half = lanes / 2; half; half /= 2) {
    int64_t upper[MAX_LANES], lower[MAX_LANES];
    for (int i = 0; i < lanes; i++) {
      upper[i] = i & half ? lanes + i - half : i;
      lower[i] = upper[i] + half;
    }
    for (int i = 0; i < lanes; i++) {
      if (i & half) continue;
      MlirValue x = rows[i], y = rows[i + half];
      rows[i] = plumb_code_shuffle(c, x, y, lanes, upper);
      rows[i + half] = plumb_code_shuffle(c, x, y, lanes, lower);
    }
  }
}

static plumb_point vector_at(plumb_cpu_kernel *k, const plumb_point *corner, int across, int i,
                             int along) {
  plumb_point start = plumb_shift(&k->e, corner, across, i);
  return plumb_vectorize(&k->e, &start, along, plumb_cpu_lanes(k), (MlirValue){0});
}

static void store_square(plumb_cpu_kernel *k, const plumb_point *corner, int read, int written) {
  int lanes = plumb_cpu_lanes(k), result = k->e.body.result;
  MlirValue rows[MAX_LANES] = {{0}};
  for (int i = 0; i < lanes; i++) {
    plumb_point p = vector_at(k, corner, written, i, read);
    rows[i] = plumb_code_splat(k->c, plumb_value_at(&k->e, &p, result), lanes);
  }
  plumb_transpose_vectors(k->c, rows, lanes);
  for (int i = 0; i < lanes; i++) {
    plumb_point p = vector_at(k, corner, read, i, written);
    p.values[result] = rows[i];
    plumb_store_at(&k->e, &p, result);
  }
}

// The last square of an axis steps back to end with it, and stores some elements again.
static plumb_point move_to_square(plumb_cpu_kernel *k, const plumb_point *p, int axis,
                                  MlirValue *flat) {
  int lanes = plumb_cpu_lanes(k);
  MlirValue first = plumb_code_times(
      k->c, plumb_split_index(&k->e, flat, plumb_chunk_count(k, axis, lanes)), lanes);
  MlirValue last = plumb_cpu_dim(k, plumb_dim_plus(k->e.body.space.dims[axis], -lanes));
  return plumb_advance(&k->e, p, axis, plumb_code_min(k->c, first, last));
}

static void emit_squares(plumb_cpu_kernel *k, int read, int written) {
  const plumb_fused *body = &k->e.body;
  int lanes = plumb_cpu_lanes(k);
  plumb_axes outer = plumb_live_axes(body) & ~plumb_axis(read) & ~plumb_axis(written);
  plumb_dim squares =
      plumb_dim_mul(plumb_chunk_count(k, read, lanes), plumb_chunk_count(k, written, lanes));
  plumb_dim count = plumb_dim_mul(plumb_count_along(body, outer), squares);
  plumb_point p = plumb_origin_point(&k->e);
  plumb_scope loop =
      plumb_parallel_loop(k, count, plumb_dim_of(k->b, (int64_t)lanes * MAX_MAP_COST));
  MlirValue flat = loop.index;
  p = move_to_square(k, &p, read, &flat);
  p = move_to_square(k, &p, written, &flat);
  p = plumb_advance_flat(&k->e, &p, outer, flat);
  store_square(k, &p, read, written);
  plumb_code_end(k->c, &loop);
}

bool plumb_emit_transposing_map(plumb_cpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  const plumb_access *store = &body->accesses.items[body->store];
  int read = -1, written = -1;
  for (int axis = 0; axis < body->space.rank; axis++) {
    if (!fills_a_vector(k, axis)) continue;
    if (plumb_dim_is(store->view.strides[axis], 1)) written = axis;
    else if (is_read_along(body, axis)) read = axis;
  }
  if (read < 0 || written < 0 || is_read_along(body, written) || store->type == PLUMB_BOOL ||
      plumb_step_cost(body, body->result) > MAX_MAP_COST)
    return false;
  emit_squares(k, read, written);
  return true;
}
