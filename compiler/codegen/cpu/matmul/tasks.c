// tasks.c: finds a task's part of the matrices, and each of its KC blocks.
#include "codegen/cpu/matmul/matmul.h"

// Spreads the row panels evenly over the M blocks. The product may be too large for an i32 index.
static MlirValue first_panel_of(const matmul *m, MlirValue m_block) {
  plumb_code *c = m->c;
  const plumb_tiling *t = &m->tiling;
  if (t->panels == t->m_blocks) return m_block;
  MlirValue blocks = plumb_cpu_number(m->kernel, t->m_blocks);
  MlirValue x = plumb_code_convert(c, "arith.extui", m_block, mlirValueGetType(blocks));
  x = plumb_code_mul(c, x, plumb_cpu_number(m->kernel, t->panels));
  return plumb_code_convert(c, "arith.trunci", plumb_code_quotient(c, x, blocks),
                            plumb_code_index_type(c));
}

// A task's number is a row-major index into [batch][M block][N block] if `is_m_outer` is set, and
// else into [batch][N block][M block].
task plumb_locate_task(const matmul *m, MlirValue number) {
  plumb_cpu_kernel *kernel = m->kernel;
  plumb_emitter *e = &kernel->e;
  plumb_code *c = m->c;
  const plumb_tiling *t = &m->tiling;
  task it = {0};
  MlirValue m_block = {0};
  if (!t->is_m_outer) m_block = plumb_split_index(e, &number, t->m_blocks);
  it.columns = plumb_split_chunk(kernel, &number, m->n_axis, t->task_columns);
  if (t->is_m_outer) m_block = plumb_split_index(e, &number, t->m_blocks);
  MlirValue batch = number;

  MlirValue m_blocks = plumb_cpu_dim(kernel, t->m_blocks), next = plumb_code_plus(c, m_block, 1);
  it.first_panel = first_panel_of(m, m_block);
  it.end_panel = first_panel_of(m, next);
  it.to_next_b =
      plumb_cpu_dim(kernel, plumb_dim_times(m->b_panel_stride, t->task_columns / PLUMB_PANEL));
  if (!t->is_m_outer) {
    MlirValue keeps_columns = plumb_code_less(c, next, m_blocks);
    it.to_next_b = plumb_code_select(c, keeps_columns, index_of(m, 0), it.to_next_b);
  }
  plumb_point origin = plumb_origin_point(e);
  it.matrix = plumb_advance_flat(e, &origin, m->batch_axes, batch);
  it.a = a_at(m, m->a_base, plumb_flat_offset(e, &m->a, m->batch_axes, batch));
  it.b = b_at(m, m->b_base, plumb_flat_offset(e, &m->b, m->batch_axes, batch));
  return it;
}

MlirValue plumb_join_tasks(const matmul *m, task *it, MlirValue available) {
  plumb_code *c = m->c;
  const plumb_tiling *t = &m->tiling;
  MlirValue width = plumb_code_times(c, available, t->task_columns);
  MlirValue end =
      plumb_code_add(c, it->columns.begin, plumb_code_min(c, width, index_of(m, t->nc)));
  it->columns.end = plumb_code_min(c, end, plumb_whole_axis(m->kernel, m->n_axis).end);
  width = plumb_code_sub(c, it->columns.end, it->columns.begin);
  width = plumb_code_plus(c, width, t->task_columns - 1);
  MlirValue count = plumb_code_quotient(c, width, index_of(m, t->task_columns));
  it->to_next_b = plumb_code_mul(c, it->to_next_b, count);
  return count;
}

row_panel plumb_enter_kc_block(const matmul *m, const task *it, MlirValue number,
                               MlirValue is_last) {
  plumb_emitter *e = &m->kernel->e;
  plumb_code *c = m->c;
  const plumb_tiling *t = &m->tiling;
  plumb_dim axis_size = t->k.shape.dims[t->kc_axis];
  MlirValue axis_end = plumb_cpu_dim(m->kernel, axis_size);
  row_panel panel = {.matrix = it->matrix, .columns = it->columns};
  if (!plumb_dim_is(t->kc_blocks, 1)) panel.is_first = plumb_code_equal(c, number, index_of(m, 0));

  // The number gives a position among the axes of K before `kc_axis`, and a range of that axis.
  MlirValue outer = number;
  MlirValue first = plumb_code_times(c, plumb_split_index(e, &outer, t->kc_blocks_per_axis), t->kc);
  panel.kc = index_of(m, t->kc);
  if (!plumb_dim_is_static(axis_size) || plumb_dim_value(axis_size) % t->kc)
    panel.kc = plumb_code_min(c, plumb_code_sub(c, axis_end, first), panel.kc);

  MlirValue a_offset = plumb_flat_offset(e, &t->k, plumb_axis_range(0, t->kc_axis), outer);
  a_offset = plumb_code_add(c, a_offset, times_dim(m, first, t->k.strides[t->kc_axis]));
  panel.a = a_at(m, it->a, a_offset);
  plumb_dim b_stride = plumb_dim_times(t->inner_steps, PLUMB_PANEL);
  MlirValue position = plumb_code_add(c, times_dim(m, outer, axis_size), first);
  MlirValue b_offset = times_dim(m, position, b_stride);
  panel.b = m->encoding
                ? plumb_dequantize_b_block(m, &panel, it->b, times_dim(m, position, t->inner_steps))
                : b_at(m, it->b, b_offset);
  if (unpacks_b(m)) panel.b = plumb_unpack_b_block(m, &panel);

  // The block of B to prefetch is this task's next, or after its last the next task's first.
  MlirValue to_next_task = plumb_code_sub(c, it->to_next_b, b_offset);
  panel.prefetch_offset =
      plumb_code_select(c, is_last, to_next_task, times_dim(m, panel.kc, b_stride));
  return panel;
}

MlirValue plumb_first_row_of(const matmul *m, MlirValue panel) {
  MlirValue row = times_dim(m, panel, m->tiling.panel_rows);
  MlirValue taller = plumb_cpu_dim(m->kernel, m->tiling.taller_panels);
  return plumb_code_add(m->c, row, plumb_code_min(m->c, panel, taller));
}

plumb_transposed_block plumb_transposed_block_of(const matmul *m, const task *it) {
  plumb_transposed_block block = m->transposed;
  block.columns = it->columns;
  block.first_row = plumb_first_row_of(m, it->first_panel);
  block.rows = plumb_code_sub(m->c, plumb_first_row_of(m, it->end_panel), block.first_row);
  return block;
}
