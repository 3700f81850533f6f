// matmul.c: emits the loop nest that matmul.h shows. This is the call tree, and the file defines
// its functions from the innermost loop outwards:
//
//   plumb_emit_matmul_loops          tasks, KC blocks and row panels
//     emit_row_panel                 the choice of MR
//       emit_tiles                   NR columns at a time
//         emit_tile                  the accumulators, and where they go
//           emit_k_loop              K, unrolled
//             plumb_emit_k_steps     the microkernel
#include "codegen/cpu/matmul/matmul.h"

#include <string.h>

#include "codegen/element/apply.h"

// A K loop of known length up to this, such as a row of a 7x7 window, is unrolled completely.
enum { MAX_FULL_UNROLL = 7 };

// Each step loads NR columns of B, and multiplies them by one broadcast k-group from each row of A.
void plumb_emit_k_steps(const matmul *m, tile *t, MlirValue a_offset, MlirValue b_offset,
                        int count) {
  const plumb_view *k = &m->tiling.k;
  for (int step = 0; step < count; step++) {
    MlirValue a_step = times_dim(m, index_of(m, step), k->strides[k->shape.rank - 1]);
    a_step = plumb_code_add(m->c, a_offset, a_step);
    MlirValue b_step = plumb_code_plus(m->c, b_offset, (int64_t)step * PLUMB_PANEL);
    if (m->microkernel->tile_class == PLUMB_TILES_NEON && m->microkernel->kr > 1 &&
        step + 1 < count) {
      plumb_emit_neon_steps(m, t, a_step, b_step);
      step++;
      continue;
    }

    // Only scaled blocks have several parts here, since they are not unpacked in scratch.
    for (int part = 0; part < m->unpack_factor; part++) {
      MlirValue b[PLUMB_MAX_NR_VECTORS];
      plumb_load_b(m, t, b_step, part, b);
      for (int r = 0; r < t->mr; r++) {
        MlirValue a = plumb_load_a(m, a_at(m, t->a[r], a_step), 0);
        a = plumb_k_group_part(m, a, m->a_type, part);
        MlirValue *acc = &t->acc[(ptrdiff_t)r * t->vectors];
        for (int v = 0; v < t->vectors; v++)
          acc[v] = m->microkernel->emit(m->c, m->microkernel, acc[v], a, b[v]);
      }
    }
  }
}

static void emit_k_axis(const matmul *m, const row_panel *panel, tile *t, int axis, MlirValue count,
                        MlirValue a_offset, MlirValue b_offset);

// Loops over `count` positions of one axis of K, and over all of the axes after it. A plain matmul
// has one such axis, and a convolution has those of its window too.
static void emit_k_loop(const matmul *m, const row_panel *panel, tile *t, int axis, MlirValue count,
                        MlirValue a_offset, MlirValue b_offset) {
  plumb_code *c = m->c;
  plumb_builder *builder = m->kernel->b;
  const plumb_view *k = &m->tiling.k;
  bool is_innermost = axis == k->shape.rank - 1;
  int unroll = is_innermost ? m->tiling.unroll : 1;
  int64_t known;
  if (is_innermost && plumb_code_is_constant(count, &known) &&
      known <= (unroll > 1 ? MAX_FULL_UNROLL : 1)) {
    plumb_prefetch_in_k_loop(m, panel, t, index_of(m, 0));
    plumb_emit_k_steps(m, t, a_offset, b_offset, (int)known);
    return;
  }

  plumb_dim inner_steps =
      plumb_shape_product(&builder->symbols, &k->shape, ~plumb_axis_range(0, axis + 1));
  plumb_dim b_stride = plumb_dim_times(inner_steps, PLUMB_PANEL), remainder;
  (void)plumb_dim_divide(k->shape.dims[axis], plumb_dim_of(builder, unroll), &remainder);
  bool has_remainder = !plumb_dim_is(remainder, 0);
  int carried = t->mr * t->vectors + m->tiling.prefetches_b;

  // The unrolled loop comes first, and then one that takes the remainder a step at a time.
  int loops = unroll > 1 && has_remainder ? 2 : 1;
  MlirValue begin = index_of(m, 0);
  for (int i = 0; i < loops; i++) {
    int steps = i == 0 ? unroll : 1;
    MlirValue by = index_of(m, steps), end = count;
    if (has_remainder) end = plumb_code_mul(c, plumb_code_quotient(c, count, by), by);
    plumb_scope loop = plumb_code_for(c, begin, end, by, carried, t->acc);
    MlirValue a = plumb_code_add(c, a_offset, times_dim(m, loop.index, k->strides[axis]));
    MlirValue b = plumb_code_add(c, b_offset, times_dim(m, loop.index, b_stride));
    if (is_innermost) {
      if (i == 0) plumb_prefetch_in_k_loop(m, panel, t, loop.index);
      plumb_emit_k_steps(m, t, a, b, steps);
    } else {
      t->taps[axis] = loop.index;
      emit_k_axis(m, panel, t, axis + 1, plumb_cpu_dim(m->kernel, k->shape.dims[axis + 1]), a, b);
    }
    plumb_code_end(c, &loop);
    begin = end;
  }
}

// Calls emit_k_loop. If the padding is not stored, the innermost loop first points each row at its
// pixel, which is in the image or is the pixel of padding in scratch.
static void emit_k_axis(const matmul *m, const row_panel *panel, tile *t, int axis, MlirValue count,
                        MlirValue a_offset, MlirValue b_offset) {
  if (!m->gather.ptr || axis < m->tiling.k.shape.rank - 1) {
    emit_k_loop(m, panel, t, axis, count, a_offset, b_offset);
    return;
  }
  tile pixels = *t;
  plumb_select_pixels(m, &pixels, a_offset);
  emit_k_loop(m, panel, &pixels, axis, count, index_of(m, 0), b_offset);
  memcpy(t->acc, pixels.acc, sizeof t->acc);
}

void plumb_accumulate_tile(const matmul *m, const row_panel *panel, tile *t) {
  plumb_code *c = m->c;
  int rows = t->mr;
  if (m->microkernel->is_mmla && rows % 2) t->a[t->mr++] = t->a[rows - 1];
  int lanes = m->tiling.lanes, count = t->mr * t->vectors;
  MlirType vector = plumb_code_type(plumb_working_type(c, m->acc_type), lanes);
  MlirValue zero = plumb_code_integer(c, vector, 0), start = index_of(m, 0);
  for (int i = 0; i < count; i++) t->acc[i] = zero;
  t->acc[count] = panel->prefetch_offset;
  emit_k_axis(m, panel, t, m->tiling.kc_axis, panel->kc, start, start);
  if (m->microkernel->saturates) plumb_emit_extra_steps(m, t);
  if (m->microkernel->is_mmla) plumb_unzip_accumulators(m, t);
  t->mr = rows;
}

// Where accumulator number `i` of a tile lies among the partial sums, whose rows are NC apart.
static plumb_lanes partial_lanes(const matmul *m, const tile *t, int i) {
  int64_t offset = i / t->vectors * m->tiling.nc + (int64_t)(i % t->vectors) * m->tiling.lanes;
  return plumb_cpu_contiguous(m->kernel, index_of(m, offset), m->tiling.lanes);
}

// Accumulates one tile over one KC block, and then finishes it or adds it to the partial sums.
static void emit_tile(const matmul *m, const row_panel *panel, tile *t, MlirValue first_column,
                      int vectors) {
  plumb_code *c = m->c;
  int lanes = m->tiling.lanes, count = t->mr * vectors;
  t->vectors = vectors;
  t->first_column = first_column;

  // A tile may be a part of one of B's panels, or span several.
  MlirValue b_panel = plumb_code_quotient(c, first_column, index_of(m, PLUMB_PANEL));
  MlirValue b_offset = times_dim(m, b_panel, m->b_panel_stride);
  if (lanes * m->tiling.nr_vectors < PLUMB_PANEL)
    b_offset = plumb_code_add(c, b_offset,
                              plumb_code_remainder(c, first_column, index_of(m, PLUMB_PANEL)));
  MlirValue b = b_at(m, panel->b, b_offset);
  plumb_prefetch_before_k_loop(m, panel, t);
  for (int v = 0; v < vectors; v++) {
    plumb_dim panels = plumb_dim_times(m->b_panel_stride, v * lanes / PLUMB_PANEL);
    t->b[v] = b_at(m, b, plumb_cpu_dim(m->kernel, plumb_dim_plus(panels, v * lanes % PLUMB_PANEL)));
  }

  if (m->has_scaled_blocks) plumb_accumulate_scaled_tile(m, panel, t);
  else plumb_accumulate_tile(m, panel, t);

  if (m->has_register_epilogue) {
    plumb_emit_tile_epilogue(m, t);
    return;
  }
  MlirValue partials =
      acc_at(m, panel->partials, plumb_code_sub(c, first_column, panel->columns.begin));
  if (panel->is_first.ptr) {  // The first KC block has nothing to add to.
    plumb_scope branch = plumb_code_if(c, panel->is_first, count, t->acc);
    plumb_code_else(c, &branch);
    for (int i = 0; i < count; i++) {
      MlirValue earlier = plumb_cpu_load(m->kernel, partials, m->acc_type, partial_lanes(m, t, i));
      t->acc[i] = plumb_code_add(c, t->acc[i], earlier);
    }
    plumb_code_end(c, &branch);
  }
  for (int i = 0; i < count; i++)
    plumb_cpu_store(m->kernel, partials, m->acc_type, partial_lanes(m, t, i), t->acc[i]);
}

// Loops over the task's columns in tiles of `mr` rows.
static void emit_tiles(const matmul *m, const row_panel *panel, int mr) {
  plumb_code *c = m->c;
  plumb_emitter *e = &m->kernel->e;
  tile t = {.mr = mr};
  for (int r = 0; r < mr; r++) {
    MlirValue row = index_of(m, r);
    // With a dynamic M the panel may have one row fewer than the tile, which then repeats its last.
    if (!plumb_dim_is_static(m->tiling.panel_rows) && r == mr - 1)
      row = plumb_code_min(c, row, plumb_code_plus(c, panel->rows, -1));
    MlirValue offset = plumb_code_times(c, row, m->a_row_pitch);
    t.rows[r] = row = plumb_code_add(c, panel->first_row, row);
    if (!m->a_row_pitch) offset = plumb_flat_offset(e, &m->a, m->m_axes, row);
    t.a[r] = a_at(m, panel->a, offset);
    if (m->has_register_epilogue)
      t.c_rows[r] = plumb_advance_flat(e, &panel->matrix, m->m_axes, row);
  }

  // Full tiles are followed by narrower ones: a single one that fits a static N, or one for each of
  // B's remaining panels. B is padded to whole panels, so no load needs a mask.
  plumb_dim n = e->body.space.dims[m->n_axis];
  int lanes = m->tiling.lanes, nr = lanes * m->tiling.nr_vectors;
  int narrow_nr = nr > PLUMB_PANEL ? PLUMB_PANEL : 0;
  int spare_lanes = 0, padding = PLUMB_PANEL - 1;
  if (plumb_dim_is_static(n)) {
    // A register epilogue stores a short last vector, so that vector's tile counts as narrow.
    int rest = (int)(plumb_dim_value(n) % nr), whole = (rest + lanes - 1) / lanes * lanes;
    if (m->has_register_epilogue && !plumb_may_overrun(m)) spare_lanes = whole - rest;
    narrow_nr = spare_lanes ? whole : whole % nr;
    padding = spare_lanes ? 0 : lanes - 1;
  }
  MlirValue step = index_of(m, nr), full_end = panel->columns.end;
  if (narrow_nr) {
    full_end = plumb_code_plus(c, full_end, padding);
    full_end = plumb_code_mul(c, plumb_code_quotient(c, full_end, step), step);
  }
  if (!narrow_nr || plumb_dim_range(n).high > narrow_nr) {
    plumb_scope full = plumb_code_for(c, panel->columns.begin, full_end, step, 0, NULL);
    emit_tile(m, panel, &t, full.index, m->tiling.nr_vectors);
    plumb_code_end(c, &full);
  }
  if (narrow_nr) {
    plumb_scope narrow =
        plumb_code_for(c, full_end, panel->columns.end, index_of(m, narrow_nr), 0, NULL);
    t.spare_lanes = spare_lanes;
    emit_tile(m, panel, &t, narrow.index, narrow_nr / lanes);
    plumb_code_end(c, &narrow);
  }
}

// Registers cannot be indexed, so each MR that the tiling lists has its own copy of the inner
// loops. A chain of branches picks the smallest that holds the panel's rows.
static void emit_row_panel(const matmul *m, const row_panel *panel) {
  const int *mrs = m->tiling.mrs;
  int last = m->tiling.mr_count - 1;
  plumb_scope branches[PLUMB_MAX_MR];
  for (int i = 0; i < last; i++) {
    MlirValue exceeds_next = plumb_code_less(m->c, index_of(m, mrs[i + 1]), panel->rows);
    branches[i] = plumb_code_if(m->c, exceeds_next, 0, NULL);
    emit_tiles(m, panel, mrs[i]);
    plumb_code_else(m->c, &branches[i]);
  }
  emit_tiles(m, panel, mrs[last]);
  for (int i = last - 1; i >= 0; i--) plumb_code_end(m->c, &branches[i]);
}

// Moves to row panel `number` of the matrix, which is at position `in_task` among its task's.
static void enter_row_panel(const matmul *m, row_panel *panel, MlirValue number,
                            MlirValue in_task) {
  plumb_code *c = m->c;
  const plumb_tiling *t = &m->tiling;
  MlirValue taller = plumb_cpu_dim(m->kernel, t->taller_panels);
  MlirValue rows = plumb_cpu_dim(m->kernel, t->panel_rows);
  MlirValue is_taller = plumb_code_less(c, number, taller);
  panel->rows = plumb_code_select(c, is_taller, plumb_code_plus(c, rows, 1), rows);
  panel->first_row = plumb_first_row_of(m, number);
  panel->corner = plumb_advance_flat(&m->kernel->e, &panel->matrix, m->m_axes, panel->first_row);
  // With a single KC block no partial sums outlive their panel, so all panels use the same scratch.
  panel->partials = m->partials_base;
  if (panel->is_first.ptr)
    panel->partials = acc_at(m, panel->partials, plumb_code_times(c, in_task, t->mr * t->nc));
}

void plumb_emit_matmul_loops(const matmul *m) {
  plumb_cpu_kernel *kernel = m->kernel;
  const plumb_tiling *t = &m->tiling;
  plumb_code *c = m->c;

  // For each task:
  plumb_scope tasks = plumb_code_for(c, kernel->begin, kernel->end, index_of(m, 1), 0, NULL);
  task it = plumb_locate_task(m, tasks.index);
  plumb_transposed_block transposed = {0};
  if (m->transposed.values.ptr) transposed = plumb_transposed_block_of(m, &it);

  // For each KC block:
  plumb_dim block_count = plumb_dim_max(t->kc_blocks, plumb_dim_of(kernel->b, 1));
  plumb_scope blocks = plumb_cpu_loop(kernel, block_count, 0, NULL);
  MlirValue block = plumb_dim_is(block_count, 1) ? index_of(m, 0) : blocks.index;
  MlirValue is_last_block =
      plumb_code_equal(c, block, plumb_cpu_dim(kernel, plumb_dim_plus(block_count, -1)));
  row_panel panel = plumb_enter_kc_block(m, &it, block, is_last_block);
  MlirValue next_block = panel.prefetch_offset;
  MlirValue panel_count = plumb_code_sub(c, it.end_panel, it.first_panel);
  MlirValue prefetch_share = plumb_divide_prefetches(m, &panel, panel_count);

  // For each row panel:
  plumb_scope panels = plumb_code_for(c, it.first_panel, it.end_panel, index_of(m, 1), 0, NULL);
  MlirValue in_task = plumb_code_sub(c, panels.index, it.first_panel);
  enter_row_panel(m, &panel, panels.index, in_task);
  panel.prefetch_offset = plumb_code_add(c, next_block, plumb_code_mul(c, in_task, prefetch_share));
  MlirValue collected = {0};  // Where the transposed block takes this panel's sums.
  if (transposed.values.ptr) {
    MlirValue row = plumb_code_sub(c, panel.first_row, transposed.first_row);
    collected = acc_at(m, transposed.values, plumb_code_times(c, row, t->nc));
    if (!panel.is_first.ptr) panel.partials = collected;
  }

  // For each tile, and for each step of K:
  if (unpacks_b(m)) {
    matmul unpacked = plumb_unpacked_matmul(m);
    row_panel unpacked_panel = m->unpack_factor > 1 ? plumb_unpack_a_panel(m, &panel) : panel;
    emit_row_panel(&unpacked, &unpacked_panel);
  } else if (m->copies_windows) {
    matmul copied = plumb_with_a_in_scratch(m, plumb_window_steps(m), plumb_window_steps(m));
    row_panel copied_panel = plumb_copy_windows(m, &panel);
    emit_row_panel(&copied, &copied_panel);
  } else {
    emit_row_panel(m, &panel);
  }

  // After the last KC block:
  plumb_scope last = plumb_code_if(c, is_last_block, 0, NULL);
  if (collected.ptr && panel.is_first.ptr) plumb_copy_partials(m, &panel, collected);
  if (!collected.ptr && !m->has_register_epilogue) plumb_emit_panel_epilogue(m, &panel);
  plumb_code_end(c, &last);

  plumb_code_end(c, &panels);
  plumb_code_end(c, &blocks);
  if (transposed.values.ptr) plumb_store_transposed(kernel, &transposed, &it.matrix);
  plumb_code_end(c, &tasks);
}

void plumb_emit_matmul(plumb_cpu_kernel *kernel) {
  if (plumb_multiplies_int8_blocks(kernel->b, plumb_root_of(&kernel->e.body)->op)) {
    plumb_emit_block_matmul(kernel);
    return;
  }
  const matmul plan = plumb_plan_matmul(kernel, false);
  if (plan.gather.ptr) plumb_fill_padding_pixel(&plan);
  plumb_emit_matmul_loops(&plan);
}
