// transpose.c: a map that reads along one axis and writes along another. A cheap one loads a square
// as whole vectors, transposes it in registers, and stores whole vectors. That repeats the body for
// each vector and needs sizes that fill a square, so any other goes through a block of scratch.
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"

enum { MAX_LANES = 16, MAX_MAP_COST = 12 };
enum { BLOCK = 64 };  // The rows and the columns of a block, which then takes half of L1.
// The trip through scratch takes about this many instructions for each element.
enum { BLOCK_COST = 1 };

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

// Transposes each 4x4 block of four vectors, by two rounds of the zips that every processor has.
static void transpose_quads(plumb_code *c, MlirValue *rows, int lanes) {
  int64_t picks[2][MAX_LANES];
  for (int i = 0; i < lanes; i++) {
    picks[0][i] = i / 4 * 4 + i % 4 / 2 + i % 2 * lanes;
    picks[1][i] = picks[0][i] + 2;
  }
  for (int round = 0; round < 2; round++) {
    MlirValue old[] = {rows[0], rows[1], rows[2], rows[3]};
    for (int i = 0; i < 4; i++)
      rows[i] = plumb_code_shuffle(c, old[i / 2], old[i / 2 + 2], lanes, picks[i % 2]);
  }
}

// Each round swaps the blocks that lie off the diagonal, and the next does so with blocks of half
// the size. x86 would take two instructions to swap single 32-bit lanes, so those are zipped.
void plumb_transpose_vectors(plumb_code *c, MlirValue *rows, int lanes) {
  bool zips = lanes >= 4 && plumb_code_width(plumb_code_element(rows[0])) == 32;
  for (int half = lanes / 2; half >= (zips ? 4 : 1); half /= 2) {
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
  for (int i = 0; zips && i < lanes; i += 4) transpose_quads(c, rows + i, lanes);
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

// Gives the largest stride that any access has along the axis.
static int64_t longest_stride(const plumb_fused *body, int axis) {
  int64_t longest = 0;
  for (size_t i = 0; i < body->accesses.count; i++) {
    int64_t stride = plumb_dim_estimate(body->accesses.items[i].view.strides[axis]);
    if (stride > longest) longest = stride;
  }
  return longest;
}

// A square touches one cache line for each position of an axis. Lines that lie far apart, as the
// planes of an image do, are prefetched only if each is walked in order. So the axis with the
// longer stride moves slowest, and moves after the rows of the image too if those are short.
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
  int slow = longest_stride(body, read) > longest_stride(body, written) ? read : written;
  int fast = read + written - slow;
  p = move_to_square(k, &p, fast, &flat);
  int rows = outer ? plumb_last_axis(outer) : -1;
  if (outer && plumb_dim_estimate(body->space.dims[fast]) < BLOCK &&
      longest_stride(body, rows) < longest_stride(body, fast) * BLOCK * 2) {
    p = plumb_advance(&k->e, &p, rows, plumb_split_index(&k->e, &flat, body->space.dims[rows]));
    outer ^= plumb_axis(rows);
  }
  p = move_to_square(k, &p, slow, &flat);
  p = plumb_advance_flat(&k->e, &p, outer, flat);
  store_square(k, &p, read, written);
  plumb_code_end(k->c, &loop);
}

static bool transpose_in_registers(plumb_cpu_kernel *k) {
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

static void fill_block(plumb_cpu_kernel *k, const plumb_transposed_block *block,
                       const plumb_point *origin) {
  plumb_code *c = k->c;
  MlirValue zero = plumb_code_index(c, 0);
  plumb_scope rows = plumb_code_for(c, zero, block->rows, plumb_code_index(c, 1), 0, NULL);
  plumb_point row = plumb_advance_flat(&k->e, origin, block->row_axes,
                                       plumb_code_add(c, block->first_row, rows.index));
  plumb_hoist(&k->e, &row, block->step, plumb_axis(block->columns.axis));
  MlirValue start = plumb_code_times(c, rows.index, block->pitch);
  start = plumb_code_sub(c, start, block->columns.begin);
  plumb_sweep s = plumb_sweep_over(&row, block->columns, block->lanes, 0, NULL);
  while (plumb_sweep_next(k, &s)) {
    MlirValue x = plumb_to_stored(c, block->type, plumb_value_at(&k->e, &s.point, block->step));
    plumb_lanes lanes = plumb_cpu_contiguous(k, plumb_code_add(c, start, s.index), s.point.lanes);
    plumb_cpu_store(k, block->values, block->type, lanes, plumb_code_splat(c, x, lanes.count));
  }
  plumb_code_end(c, &rows);
}

static void emit_blocks(plumb_cpu_kernel *k, int read, int written) {
  const plumb_fused *body = &k->e.body;
  plumb_transposed_block block = {.step = body->result,
                                  .lanes = plumb_cpu_lanes(k),
                                  .type = body->accesses.items[body->store].type,
                                  .values = k->scratch,
                                  .max_rows = BLOCK,
                                  .pitch = BLOCK,
                                  .row_axes = plumb_axis(written)};
  int64_t bytes = plumb_transposed_block_size(&block) * (int64_t)plumb_type_size(block.type);
  k->call.scratch = plumb_dim_of(k->b, bytes);
  plumb_axes outer = plumb_live_axes(body) & ~plumb_axis(read) & ~plumb_axis(written);
  plumb_dim blocks =
      plumb_dim_mul(plumb_chunk_count(k, read, BLOCK), plumb_chunk_count(k, written, BLOCK));
  plumb_dim width = plumb_dim_min(body->space.dims[read], plumb_dim_of(k->b, BLOCK));
  int64_t cost = (int64_t)(plumb_step_cost(body, body->result) + block.lanes) * BLOCK / block.lanes;
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_dim_mul(plumb_count_along(body, outer), blocks),
                                         plumb_dim_times(width, cost));
  MlirValue flat = loop.index;
  plumb_interval rows = plumb_split_chunk(k, &flat, written, BLOCK);
  block.columns = plumb_split_chunk(k, &flat, read, BLOCK);
  block.first_row = rows.begin;
  block.rows = plumb_code_sub(k->c, rows.end, rows.begin);
  origin = plumb_advance_flat(&k->e, &origin, outer, flat);
  fill_block(k, &block, &origin);
  plumb_store_transposed(k, &block, &origin);
  plumb_code_end(k->c, &loop);
}

static bool transpose_through_scratch(plumb_cpu_kernel *k) {
  const plumb_fused *body = &k->e.body;
  const plumb_view *store = &body->accesses.items[body->store].view;
  int written = -1;
  plumb_axes others = 0;
  for (int axis = 0; axis < body->space.rank; axis++) {
    if (plumb_dim_estimate(body->space.dims[axis]) < plumb_cpu_lanes(k)) continue;
    if (plumb_dim_is(store->strides[axis], 1)) written = axis;
    else others |= plumb_axis(axis);
  }
  int read = plumb_vector_axis(k, others);
  if (read < 0 || written < 0 ||
      plumb_cost_along(k, read) - PLUMB_STRIDED_STORE_COST + BLOCK_COST >=
          plumb_cost_along(k, written))
    return false;
  emit_blocks(k, read, written);
  return true;
}

bool plumb_emit_transposing_map(plumb_cpu_kernel *k) {
  return transpose_in_registers(k) || transpose_through_scratch(k);
}
