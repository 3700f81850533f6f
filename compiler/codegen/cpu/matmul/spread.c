// spread.c: where a lane takes several multiplications, its parts are first spread out in scratch:
// a slab of the right operand once for an item, and the rows of a strip once for all its tiles.
// What is left is a plain product, whose depth has the first part of each step, then the second.
#include "codegen/cpu/matmul/matmul.h"

static int64_t most_steps(const product *p) {
  return p->t.slab_steps * plumb_dim_value(p->t.step_depth);
}

// Rows a power of two apart would share the sets of the cache.
static int64_t pitch_of(const product *p) { return p->parts * most_steps(p) + PLUMB_PANEL; }

int64_t plumb_spread_lanes(const product *p) {
  return p->parts * most_steps(p) * p->t.block_columns + p->t.rows * pitch_of(p);
}

product plumb_product_of_parts(const product *p) {
  plumb_builder *b = p->k->b;
  product q = *p;
  q.group = p->group / p->parts;
  q.parts = 1;
  q.flips = false;
  q.left_type = q.right_type = q.group == 1 ? p->type : PLUMB_I16;
  q.lane_type = p->type;
  q.left.strides[q.left.shape.rank - 1] = plumb_dim_of(b, 1);
  q.left_pitch = pitch_of(p) * q.group;
  q.panel_stride = plumb_dim_of(b, p->parts * most_steps(p) * PLUMB_PANEL);
  q.t.slab_axis = 0;
  q.t.unroll = p->t.unroll > 1 ? 2 : 1;
  q.t.depth =
      (plumb_view){{1, {plumb_dim_of(b, p->parts * most_steps(p))}}, {plumb_dim_of(b, q.group)}};
  return q;
}

// Part n goes `n * apart` lanes after the first.
static void store_parts(const product *p, MlirValue x, plumb_type type, MlirValue to,
                        MlirValue apart, int lanes) {
  for (int part = 0; part < p->parts; part++) {
    plumb_lanes run = plumb_cpu_run(p->k, plumb_code_times(p->c, apart, part), lanes);
    plumb_cpu_store(p->k, to, p->type, run, plumb_part_of_lanes(p, x, type, part));
  }
}

MlirValue plumb_spread_slab(const product *p, const strip *s) {
  plumb_code *c = p->c;
  int64_t column_lanes = p->parts * most_steps(p);
  MlirValue width = index_of(p, PLUMB_PANEL), zero = index_of(p, 0);
  MlirValue origin = at(p, p->k->scratch, plumb_code_times(c, s->columns.begin, -column_lanes));
  MlirValue length = scaled(p, s->steps, plumb_dim_times(p->t.step_depth, PLUMB_PANEL));
  plumb_scope columns = plumb_code_for(c, s->columns.begin, s->columns.end, width, 0, NULL);
  MlirValue panel = plumb_code_quotient(c, columns.index, width);
  MlirValue from = right_at(p, s->right, scaled(p, panel, p->panel_stride));
  MlirValue to = at(p, origin, plumb_code_times(c, columns.index, column_lanes));
  plumb_scope loop = plumb_code_for(c, zero, length, index_of(p, p->t.lanes), 0, NULL);
  MlirValue y =
      plumb_cpu_load(p->k, from, p->lane_type, plumb_cpu_run(p->k, loop.index, p->t.lanes));
  store_parts(p, y, p->right_type, at(p, to, loop.index), length, p->t.lanes);
  plumb_code_end(c, &loop);
  plumb_code_end(c, &columns);
  return origin;
}

// `count` steps along the last axis of the depth: whole vectors, and then one lane at a time.
static void spread_run(const product *p, MlirValue from, MlirValue to, MlirValue count,
                       MlirValue apart) {
  plumb_code *c = p->c;
  plumb_dim stride = p->t.depth.strides[p->t.depth.shape.rank - 1];
  bool is_dense =
      plumb_dim_is(stride, p->group) && plumb_dim_is(p->left.strides[p->left.shape.rank - 1], 1);
  MlirValue begin = index_of(p, 0);
  for (int lanes = is_dense ? p->t.lanes : 1; lanes; lanes = lanes > 1) {
    MlirValue by = index_of(p, lanes),
              end = plumb_code_mul(c, plumb_code_quotient(c, count, by), by);
    plumb_scope loop = plumb_code_for(c, begin, end, by, 0, NULL);
    MlirValue x = plumb_load_left(p, left_at(p, from, scaled(p, loop.index, stride)), lanes);
    store_parts(p, x, p->left_type, at(p, to, loop.index), apart, lanes);
    plumb_code_end(c, &loop);
    begin = end;
  }
}

strip plumb_spread_strip(const product *p, const strip *s) {
  plumb_code *c = p->c;
  const plumb_view *depth = &p->t.depth;
  int last = depth->shape.rank - 1;
  MlirValue zero = index_of(p, 0), one = index_of(p, 1),
            steps = scaled(p, s->steps, p->t.step_depth);
  MlirValue length = p->t.slab_axis == last ? steps : plumb_cpu_dim(p->k, depth->shape.dims[last]);
  MlirValue count = p->t.slab_axis == last ? one : plumb_code_quotient(c, steps, length);
  strip spread = *s;
  spread.left = at(p, p->k->scratch, index_of(p, p->parts * most_steps(p) * p->t.block_columns));
  spread.steps = plumb_code_times(c, steps, p->parts);
  plumb_scope rows = plumb_code_for(c, zero, s->height, one, 0, NULL);
  MlirValue row = plumb_code_add(c, s->first_row, rows.index);
  MlirValue from = left_at(p, s->left, plumb_flat_offset(&p->k->e, &p->left, p->row_axes, row));
  MlirValue to = at(p, spread.left, plumb_code_times(c, rows.index, pitch_of(p)));
  plumb_scope runs = plumb_code_for(c, zero, count, one, 0, NULL);
  plumb_axes outer = plumb_axis_range(p->t.slab_axis, last);
  from = left_at(p, from, plumb_flat_offset(&p->k->e, depth, outer, runs.index));
  spread_run(p, from, at(p, to, plumb_code_mul(c, runs.index, length)), length, steps);
  plumb_code_end(c, &runs);
  plumb_code_end(c, &rows);
  return spread;
}
