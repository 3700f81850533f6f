// epilogue.c: from sums to results. A long epilogue sweeps the rows of a strip in scratch, so that
// its code stands once. A short one after a short sum is applied to each tile in its registers.
#include "codegen/cpu/matmul/matmul.h"

enum { SHORT_EPILOGUE = 8, SHORT_SUM = 256 };

bool plumb_finishes_in_registers(const product *p) {
  const plumb_fused *body = &p->k->e.body;
  plumb_dim columns = body->space.dims[p->column_axis];
  bool is_whole = plumb_dim_is_static(columns) && plumb_dim_value(columns) % p->t.lanes == 0;
  // The rows of a band have room for whole vectors.
  bool may_overrun =
      body->accesses.count == 1 && body->accesses.items[0].pointer <= PLUMB_BAND_POINTER;
  if (!plumb_dim_is(p->t.slabs, 1) || (!may_overrun && !is_whole)) return false;
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_dim stride = body->accesses.items[i].view.strides[p->column_axis];
    if (!plumb_dim_is(stride, 0) && !plumb_dim_is(stride, 1)) return false;
  }
  return plumb_step_cost(body, body->result) <= SHORT_EPILOGUE &&
         p->t.slab_steps * plumb_dim_value(p->t.step_depth) <= SHORT_SUM;
}

void plumb_finish_tile(const product *p, const tile *t) {
  plumb_emitter *e = &p->k->e;
  for (int r = 0; r < t->rows; r++) {
    plumb_point first = plumb_advance(e, &t->starts[r], p->column_axis, t->column);
    for (int v = 0; v < t->vectors; v++) {
      plumb_point at = plumb_shift(e, &first, p->column_axis, (int64_t)v * p->t.lanes);
      at = plumb_spread(e, &at, p->column_axis, p->t.lanes, (MlirValue){0});
      at.values[e->body.root] = t->sums[r * t->vectors + v];
      plumb_store_at(e, &at, e->body.result);
    }
  }
}

void plumb_finish_strip(const product *p, const strip *s) {
  plumb_cpu_kernel *k = p->k;
  plumb_code *c = p->c;
  MlirValue zero = index_of(p, 0);
  plumb_point corner = plumb_shift(&k->e, &s->matrix, p->column_axis, 0);
  plumb_hoist(&k->e, &corner, k->e.body.result, p->row_axes | plumb_axis(p->column_axis));
  plumb_scope rows = plumb_code_for(c, zero, s->height, index_of(p, 1), 0, NULL);
  plumb_point row =
      plumb_advance_flat(&k->e, &corner, p->row_axes, plumb_code_add(c, s->first_row, rows.index));
  MlirValue start = plumb_code_times(c, rows.index, p->t.block_columns);
  MlirValue sums = at(p, s->sums, plumb_code_sub(c, start, s->columns.begin));
  plumb_hoist(&k->e, &row, k->e.body.result, plumb_axis(p->column_axis));
  int lanes = plumb_interleaved_lanes(k, p->t.lanes, k->e.body.result, p->column_axis);
  while (!plumb_dim_is(p->t.column_blocks, 1) && p->t.block_columns % lanes) lanes /= 2;
  plumb_sweep sweep = plumb_sweep_over(&row, s->columns, lanes, 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    plumb_lanes run = plumb_cpu_run(k, sweep.index, sweep.point.lanes);
    sweep.point.values[k->e.body.root] = plumb_cpu_load(k, sums, p->type, run);
    plumb_store_at(&k->e, &sweep.point, k->e.body.result);
  }
  plumb_code_end(c, &rows);
}
