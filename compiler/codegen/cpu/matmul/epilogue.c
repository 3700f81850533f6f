// epilogue.c: turns accumulators into results, by the elementwise operations fused with the matmul.
//
// Usually a loop sweeps a finished row panel in scratch, so that the epilogue's code exists once.
// After a short K loop that trip through memory would be a large share of the time, so a cheap
// epilogue is then repeated for each accumulator, while it is still in its register.
#include "codegen/cpu/matmul/matmul.h"

// The cost is in vector instructions, and K is in k-groups.
enum { MAX_REGISTER_EPILOGUE_COST = 8, MAX_REGISTER_EPILOGUE_K = 256 };

bool plumb_may_overrun(const matmul *m) {
  const plumb_fused *body = &m->kernel->e.body;
  return body->accesses.count == 1 && body->accesses.items[0].pointer <= PLUMB_FIRST_LOCAL;
}

// Vectors are stored without a mask, so the length of the last must be known or not matter.
bool plumb_suits_register_epilogue(const matmul *m) {
  const plumb_fused *body = &m->kernel->e.body;
  plumb_dim columns = body->space.dims[m->n_axis];
  if (!plumb_dim_is(m->tiling.kc_blocks, 1) ||
      (!plumb_may_overrun(m) && !plumb_dim_is_static(columns)))
    return false;
  // A microcontroller's lanes move one by one in any case, and a tile of one row is one vector.
  if (m->kernel->facts.is_microcontroller)
    return m->tiling.mr == 1 || plumb_step_cost(body, body->result) <= MAX_REGISTER_EPILOGUE_COST;
  for (size_t i = 0; i < body->accesses.count; i++) {
    plumb_dim stride = body->accesses.items[i].view.strides[m->n_axis];
    if (!plumb_dim_is(stride, 0) && !plumb_dim_is(stride, 1)) return false;
  }
  return plumb_step_cost(body, body->result) <= MAX_REGISTER_EPILOGUE_COST &&
         m->tiling.kc * plumb_dim_value(m->tiling.inner_steps) <= MAX_REGISTER_EPILOGUE_K;
}

void plumb_emit_tile_epilogue(const matmul *m, const tile *t) {
  plumb_emitter *e = &m->kernel->e;
  for (int r = 0; r < t->mr; r++) {
    plumb_point first = plumb_advance(e, &t->c_rows[r], m->n_axis, t->first_column);
    for (int v = 0; v < t->vectors; v++) {
      plumb_point at = plumb_shift(e, &first, m->n_axis, (int64_t)v * m->tiling.lanes);
      int lanes = v == t->vectors - 1 ? m->tiling.lanes - t->spare_lanes : m->tiling.lanes;
      MlirValue sums = t->acc[r * t->vectors + v];
      at = plumb_vectorize(e, &at, m->n_axis, lanes > 1 ? lanes : 0, (MlirValue){0});
      at.values[e->body.root] = lanes == m->tiling.lanes ? sums
                                : lanes > 1              ? plumb_code_slice(m->c, sums, 0, lanes)
                                                         : plumb_code_extract(m->c, sums, 0);
      plumb_store_at(e, &at, e->body.result);
    }
  }
}

void plumb_emit_panel_epilogue(const matmul *m, const row_panel *panel) {
  plumb_cpu_kernel *k = m->kernel;
  plumb_code *c = m->c;
  MlirValue zero = index_of(m, 0);
  plumb_point corner = plumb_shift(&k->e, &panel->matrix, m->n_axis, 0);
  plumb_hoist(&k->e, &corner, k->e.body.result, m->m_axes | plumb_axis(m->n_axis));
  plumb_scope rows = plumb_code_for(c, zero, panel->rows, index_of(m, 1), 0, NULL);
  plumb_point row = plumb_advance_flat(&k->e, &corner, m->m_axes,
                                       plumb_code_add(c, panel->first_row, rows.index));
  MlirValue start = plumb_code_times(c, rows.index, m->tiling.nc);
  MlirValue partials = acc_at(m, panel->partials, plumb_code_sub(c, start, panel->columns.begin));
  plumb_hoist(&k->e, &row, k->e.body.result, plumb_axis(m->n_axis));
  int lanes = plumb_interleaved_lanes(k, m->tiling.lanes, k->e.body.result, m->n_axis);
  // Vectors must divide a task, unless it is the only one along N and its tail has an exact length.
  bool is_exact =
      plumb_dim_is(m->tiling.n_blocks, 1) && plumb_dim_is_static(k->e.body.space.dims[m->n_axis]);
  while (!is_exact && m->tiling.task_columns % lanes) lanes /= 2;
  plumb_sweep sweep = plumb_sweep_over(&row, panel->columns, lanes, 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    plumb_lanes run = plumb_cpu_contiguous(k, sweep.index, sweep.point.lanes);
    sweep.point.values[k->e.body.root] = plumb_cpu_load(k, partials, m->acc_type, run);
    plumb_store_at(&k->e, &sweep.point, k->e.body.result);
  }
  plumb_code_end(c, &rows);
}

bool plumb_suits_transposed_epilogue(const matmul *m) {
  const plumb_cpu_kernel *k = m->kernel;
  const plumb_fused *body = &k->e.body;
  plumb_axes rows = m->m_axes & plumb_live_axes(body);
  int lanes = k->facts.vector_bytes / (int)plumb_type_size(m->acc_type);
  if (!rows || k->query_tile || k->facts.is_microcontroller ||
      plumb_dim_estimate(plumb_even_rows(body, rows)) < lanes)
    return false;
  int axis = plumb_last_axis(rows);
  return plumb_dim_is(body->accesses.items[body->store].view.strides[axis], 1) &&
         plumb_cost_along(k, axis) + 1 < plumb_cost_along(k, m->n_axis);
}

void plumb_copy_partials(const matmul *m, const row_panel *panel, MlirValue to) {
  plumb_cpu_kernel *k = m->kernel;
  MlirValue zero = index_of(m, 0), count = plumb_code_times(m->c, panel->rows, m->tiling.nc);
  plumb_scope loop = plumb_code_for(m->c, zero, count, index_of(m, m->tiling.lanes), 0, NULL);
  plumb_lanes run = plumb_cpu_contiguous(k, loop.index, m->tiling.lanes);
  plumb_cpu_store(k, to, m->acc_type, run, plumb_cpu_load(k, panel->partials, m->acc_type, run));
  plumb_code_end(m->c, &loop);
}
