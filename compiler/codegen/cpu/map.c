// map.c: elementwise kernels, and the kernel that fills the halo of a padded buffer. A map is:
//
//   for each row, and each chunk of a long one      threads take these
//     evaluate what is constant along the row
//     for each vector of the chunk: store the result
#include "codegen/cpu/emitters.h"

// A chunk is in elements, and the overhead of a row in instructions.
enum { CHUNK = 4096, ROW_COST = 8 };

static void store_interval(plumb_cpu_kernel *k, plumb_point *row, plumb_interval interval) {
  int result = k->e.body.result;
  plumb_hoist(&k->e, row, result, plumb_axis(interval.axis));
  int lanes = plumb_interleaved_lanes(k, plumb_cpu_lanes(k), result, interval.axis);
  plumb_sweep s = plumb_sweep_over(row, interval, lanes, 0, NULL);
  while (plumb_sweep_next(k, &s)) plumb_store_at(&k->e, &s.point, result);
}

plumb_scope plumb_loop_over_rows(plumb_cpu_kernel *k, plumb_axes skipped, int axis, int64_t cost,
                                 plumb_point *row, plumb_interval *interval) {
  const plumb_fused *body = &k->e.body;
  plumb_axes rows = plumb_live_axes(body) & ~plumb_axis(axis) & ~skipped;
  plumb_dim chunks =
      plumb_dim_mul(plumb_count_along(body, rows), plumb_chunk_count(k, axis, CHUNK));
  plumb_dim length = plumb_dim_min(body->space.dims[axis], plumb_dim_of(k->b, CHUNK));
  plumb_dim vectors = plumb_dim_ceil_div(length, plumb_cpu_lanes(k));
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop =
      plumb_parallel_loop(k, chunks, plumb_dim_plus(plumb_dim_times(vectors, cost), ROW_COST));
  MlirValue flat = loop.index;
  *interval = plumb_split_chunk(k, &flat, axis, CHUNK);
  *row = plumb_advance_flat(&k->e, &origin, rows, flat);
  return loop;
}

void plumb_emit_map(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  bool has_shuffles = !k->facts.is_microcontroller;
  if (has_shuffles && (plumb_emit_resampling_map(k) || plumb_emit_transposing_map(k) ||
                       plumb_emit_interleaving_map(k)))
    return;
  int axis = plumb_vector_axis(k, plumb_live_axes(body));
  if (axis < 0) {
    plumb_point origin = plumb_origin_point(&k->e);
    plumb_store_at(&k->e, &origin, body->result);
    return;
  }
  plumb_interval interval;
  plumb_point row;
  plumb_scope loop =
      plumb_loop_over_rows(k, 0, axis, plumb_step_cost(body, body->result) + 3, &row, &interval);
  store_interval(k, &row, interval);
  plumb_code_end(k->c, &loop);
}

// Fills all the elements at one position of the axes up to `last`.
static void fill_cell(plumb_cpu_kernel *k, plumb_point *cell, int last) {
  const plumb_fused *body = &k->e.body;
  plumb_axes inner = plumb_live_axes(body) & ~plumb_axis_range(0, last + 1);
  int axis = plumb_vector_axis(k, inner);
  if (axis < 0) {
    plumb_store_at(&k->e, cell, body->result);
    return;
  }
  inner ^= plumb_axis(axis);
  plumb_scope loop = plumb_cpu_loop(k, plumb_count_along(body, inner), 0, NULL);
  plumb_point row = plumb_advance_flat(&k->e, cell, inner, loop.index);
  store_interval(k, &row, plumb_whole_axis(k, axis));
  plumb_code_end(k->c, &loop);
}

// A row along the last padded axis either lies wholly in the halo, or has a part of it at each end.
// The loop visits only those positions, and skips the `gap` that holds the data.
void plumb_emit_halo(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  const plumb_shape *space = &k->e.body.space;
  plumb_dims low = plumb_get_low(k->e.body.store_op);
  plumb_dims inside = plumb_get_inside(k->e.body.store_op);
  int last = plumb_last_padded_axis(&k->e.body);
  plumb_axes rows = plumb_axis_range(0, last);
  plumb_dim cell = plumb_shape_product(&k->b->symbols, space, ~plumb_axis_range(0, last + 1));
  plumb_dim halo = plumb_dim_sub(space->dims[last], inside.items[last]);
  plumb_dim cost = plumb_dim_plus(plumb_dim_mul(cell, halo), ROW_COST);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_shape_product(&k->b->symbols, space, rows), cost);
  plumb_point row = plumb_advance_flat(&k->e, &origin, rows, loop.index);
  MlirValue outside = plumb_is_in_halo(&k->e, loop.index, last);
  MlirValue zero = plumb_code_index(c, 0), gap = plumb_cpu_dim(k, inside.items[last]);
  // Where a cell is one element, as with the channels first, a whole row is filled by vectors.
  bool fills_rows = plumb_dim_is(cell, 1) && last > 0;
  plumb_scope branch = {0};
  if (fills_rows) {
    branch = plumb_code_if(c, outside, 0, NULL);
    store_interval(k, &row, plumb_whole_axis(k, last));
    plumb_code_else(c, &branch);
    row = plumb_advance_flat(&k->e, &origin, rows, loop.index);
  } else {
    gap = plumb_code_select(c, outside, zero, gap);
  }
  MlirValue count = plumb_code_sub(c, plumb_cpu_dim(k, space->dims[last]), gap);
  plumb_scope cells = plumb_code_for(c, zero, count, plumb_code_index(c, 1), 0, NULL);
  MlirValue before = plumb_code_less(c, cells.index, plumb_cpu_dim(k, low.items[last]));
  MlirValue at = plumb_code_add(c, cells.index, plumb_code_select(c, before, zero, gap));
  plumb_point here = plumb_advance(&k->e, &row, last, at);
  fill_cell(k, &here, last);
  plumb_code_end(c, &cells);
  if (fills_rows) plumb_code_end(c, &branch);
  plumb_code_end(c, &loop);
}
