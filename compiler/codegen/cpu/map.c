// map.c: elementwise kernels, and the kernel that fills the margin of a padded buffer.
#include "codegen/cpu/emitters.h"

enum { CHUNK = 4096, LOOP_COST = 8 };

static void store_stretch(plumb_cpu_kernel *k, plumb_point *row, plumb_interval stretch) {
  int result = k->e.body.result;
  plumb_hoist(&k->e, row, result, plumb_axis(stretch.axis));
  int lanes = plumb_interleaved_lanes(k, plumb_cpu_lanes(k), result, stretch.axis);
  plumb_sweep s = plumb_sweep_over(row, stretch, lanes, 0, NULL);
  while (plumb_sweep_next(k, &s)) plumb_store_at(&k->e, &s.point, result);
}

void plumb_emit_map(plumb_cpu_kernel *k) {
  plumb_fused *body = &k->e.body;
  plumb_coalesce_axes(body);
  if (plumb_emit_transposing_map(k)) return;
  plumb_point origin = plumb_origin_point(&k->e);
  int axis = plumb_vector_axis(k, plumb_live_axes(body));
  if (axis < 0) {
    plumb_store_at(&k->e, &origin, body->result);
    return;
  }
  plumb_axes rows = plumb_live_axes(body) & ~plumb_axis(axis);
  plumb_dim pieces =
      plumb_dim_mul(plumb_count_along(body, rows), plumb_chunk_count(k, axis, CHUNK));
  plumb_dim length = plumb_dim_min(body->space.dims[axis], plumb_dim_of(k->b, CHUNK));
  plumb_dim vectors = plumb_dim_ceil_div(length, plumb_cpu_lanes(k));
  plumb_dim cost = plumb_dim_times(vectors, plumb_step_cost(body, body->result) + 3);
  plumb_scope loop = plumb_parallel_loop(k, pieces, plumb_dim_plus(cost, LOOP_COST));
  MlirValue flat = loop.index;
  plumb_interval stretch = plumb_split_chunk(k, &flat, axis, CHUNK);
  plumb_point row = plumb_advance_flat(&k->e, &origin, rows, flat);
  store_stretch(k, &row, stretch);
  plumb_code_end(k->c, &loop);
}

// Fills everything at one position of the axes up to `last`.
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
  store_stretch(k, &row, plumb_whole_axis(k, axis));
  plumb_code_end(k->c, &loop);
}

// Along the last padded axis, each row has a margin at either end, or is all margin.
void plumb_emit_margin(plumb_cpu_kernel *k) {
  plumb_code *c = k->c;
  const plumb_shape *space = &k->e.body.space;
  plumb_dims low = plumb_get_low(k->e.body.store_op);
  plumb_dims inside = plumb_get_inside(k->e.body.store_op);
  int last = plumb_last_padded_axis(&k->e.body);
  plumb_axes rows = plumb_axis_range(0, last);
  plumb_dim cell = plumb_shape_product(&k->b->symbols, space, ~plumb_axis_range(0, last + 1));
  plumb_dim margin = plumb_dim_sub(space->dims[last], inside.items[last]);
  plumb_dim cost = plumb_dim_plus(plumb_dim_mul(cell, margin), LOOP_COST);
  plumb_point origin = plumb_origin_point(&k->e);
  plumb_scope loop = plumb_parallel_loop(k, plumb_shape_product(&k->b->symbols, space, rows), cost);
  plumb_point row = plumb_advance_flat(&k->e, &origin, rows, loop.index);
  MlirValue outside = plumb_is_in_margin(&k->e, loop.index, last);
  MlirValue zero = plumb_code_index(c, 0), gap = plumb_cpu_dim(k, inside.items[last]);
  gap = plumb_code_select(c, outside, zero, gap);
  MlirValue count = plumb_code_sub(c, plumb_cpu_dim(k, space->dims[last]), gap);
  plumb_scope cells = plumb_code_for(c, zero, count, plumb_code_index(c, 1), 0, NULL);
  MlirValue before = plumb_code_less(c, cells.index, plumb_cpu_dim(k, low.items[last]));
  MlirValue at = plumb_code_add(c, cells.index, plumb_code_select(c, before, zero, gap));
  plumb_point here = plumb_advance(&k->e, &row, last, at);
  fill_cell(k, &here, last);
  plumb_code_end(c, &cells);
  plumb_code_end(c, &loop);
}
