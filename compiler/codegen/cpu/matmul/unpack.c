// unpack.c: the fallback for a processor that cannot multiply a whole k-group in one instruction.
//
// Each k-group is split into `unpack_factor` parts of wider elements: four int8 become two pairs of
// i16 or four i32, and two bf16 become two f32. The parts are written to scratch, once for each KC
// block of B and once for each row panel of A, which keeps that work out of the K loop. What is
// left is an ordinary matmul with a longer K: the first part of every k-group, then the second.
//
// B takes the same way through scratch for Arm's matrix instructions, which need it zipped,
// for x86's pmaddubsw, which needs it split, and in f16 where converting that takes many
// instructions.
#include "codegen/cpu/matmul/matmul.h"

// The rows are padded, because rows a power of two apart would compete for the same cache sets.
static int64_t a_row_pitch(const matmul *m) {
  return m->unpack_factor * block_steps(m) + PLUMB_PANEL;
}

// Of a panel of B in scratch.
static int64_t panel_rows(const matmul *m) {
  return m->microkernel->saturates ? plumb_split_panel_rows(m) : m->unpack_factor * block_steps(m);
}

int64_t plumb_unpacked_size(const matmul *m) {
  return panel_rows(m) * m->tiling.nc + m->tiling.mr * a_row_pitch(m);
}

matmul plumb_with_a_in_scratch(const matmul *m, int64_t steps, int64_t pitch) {
  plumb_builder *b = m->kernel->b;
  matmul dense = *m;
  dense.gather = (MlirOperation){0};
  dense.a.strides[dense.a.shape.rank - 1] = plumb_dim_of(b, 1);
  dense.a_row_pitch = pitch * m->kr;
  dense.tiling.kc_axis = 0;
  dense.tiling.k = (plumb_view){{1, {plumb_dim_of(b, steps)}}, {plumb_dim_of(b, m->kr)}};
  return dense;
}

// In scratch, both operands have the types of the microkernel.
matmul plumb_unpacked_matmul(const matmul *m) {
  plumb_builder *b = m->kernel->b;
  matmul unpacked = *m;
  unpacked.b_panel_stride = plumb_dim_of(b, panel_rows(m) * PLUMB_PANEL);
  if (m->widens_b) unpacked.b_type = unpacked.b_lane_type = m->acc_type;
  if (m->unpack_factor == 1) return unpacked;
  unpacked.kr = m->microkernel->kr;
  unpacked.unpack_factor = 1;
  unpacked.flips_a = false;
  unpacked.a_type = m->microkernel->a;
  unpacked.b_type = m->microkernel->b;
  unpacked.b_lane_type = m->acc_type;
  // The loop has no remainder, and the last block's length is known only to be even.
  unpacked.tiling.unroll = m->tiling.unroll > 1 ? 2 : 1;
  return plumb_with_a_in_scratch(&unpacked, m->unpack_factor * block_steps(m), a_row_pitch(m));
}

// Stores part n of the k-groups in x at `to + n * apart`.
static void store_parts(const matmul *m, MlirValue x, plumb_type type, MlirValue to,
                        MlirValue apart, int lanes) {
  for (int part = 0; part < m->unpack_factor; part++) {
    plumb_lanes run = plumb_cpu_contiguous(m->kernel, plumb_code_times(m->c, apart, part), lanes);
    plumb_cpu_store(m->kernel, to, m->acc_type, run, plumb_k_group_part(m, x, type, part));
  }
}

// Zips two steps of a panel of B, which begin at `offset`.
static void store_zipped(const matmul *m, MlirValue from, MlirValue to, MlirValue offset) {
  for (int column = 0; column < PLUMB_PANEL; column += m->tiling.lanes) {
    plumb_lanes runs[2];
    MlirValue steps[2];
    for (int i = 0; i < 2; i++) {
      MlirValue at = plumb_code_plus(m->c, offset, (int64_t)i * PLUMB_PANEL + column);
      runs[i] = plumb_cpu_contiguous(m->kernel, at, m->tiling.lanes);
      steps[i] = plumb_cpu_load(m->kernel, from, m->b_lane_type, runs[i]);
    }
    plumb_zip_k_groups(m, steps);
    for (int i = 0; i < 2; i++) plumb_cpu_store(m->kernel, to, m->b_lane_type, runs[i], steps[i]);
  }
}

static void unpack_panel(const matmul *m, MlirValue from, MlirValue to, MlirValue steps) {
  plumb_code *c = m->c;
  MlirValue zero = index_of(m, 0), length = plumb_code_times(c, steps, PLUMB_PANEL);
  int step = m->microkernel->is_mmla ? 2 * PLUMB_PANEL : m->tiling.lanes;
  plumb_scope loop = plumb_code_for(c, zero, length, index_of(m, step), 0, NULL);
  if (m->microkernel->is_mmla) {
    store_zipped(m, from, to, loop.index);
  } else {
    MlirValue y = plumb_cpu_load(m->kernel, from, m->b_lane_type,
                                 plumb_cpu_contiguous(m->kernel, loop.index, m->tiling.lanes));
    store_parts(m, y, m->b_type, acc_at(m, to, loop.index), length, m->tiling.lanes);
  }
  plumb_code_end(c, &loop);
}

MlirValue plumb_unpack_b_block(const matmul *m, const row_panel *panel) {
  plumb_code *c = m->c;
  int64_t column_size = panel_rows(m);
  MlirValue width = index_of(m, PLUMB_PANEL);
  // Tiles address B from column 0, so this is where that would lie if scratch held every column.
  MlirValue origin =
      acc_at(m, m->kernel->scratch, plumb_code_times(c, panel->columns.begin, -column_size));
  MlirValue steps = times_dim(m, panel->kc, m->tiling.inner_steps);
  plumb_scope columns = plumb_code_for(c, panel->columns.begin, panel->columns.end, width, 0, NULL);
  MlirValue b_panel = plumb_code_quotient(c, columns.index, width);
  MlirValue from = b_at(m, panel->b, times_dim(m, b_panel, m->b_panel_stride));
  MlirValue to = acc_at(m, origin, plumb_code_times(c, columns.index, column_size));
  if (m->microkernel->saturates) plumb_split_panel(m, from, to, steps);
  else unpack_panel(m, from, to, steps);
  plumb_code_end(c, &columns);
  return origin;
}

// Unpacks `count` k-groups along the last axis of K: in whole vectors if they are contiguous, and
// the rest one by one.
static void unpack_a_run(const matmul *m, MlirValue from, MlirValue to, MlirValue count,
                         MlirValue apart) {
  plumb_code *c = m->c;
  plumb_dim stride = m->tiling.k.strides[m->tiling.k.shape.rank - 1];
  bool is_dense = plumb_dim_is(stride, m->kr) && plumb_dim_is(m->a.strides[m->a.shape.rank - 1], 1);
  MlirValue begin = index_of(m, 0);
  const int widths[] = {m->tiling.lanes, 1};
  for (size_t i = is_dense ? 0 : 1; i < PLUMB_COUNT(widths); i++) {
    int lanes = widths[i];
    MlirValue by = index_of(m, lanes),
              end = plumb_code_mul(c, plumb_code_quotient(c, count, by), by);
    plumb_scope loop = plumb_code_for(c, begin, end, by, 0, NULL);
    MlirValue x = plumb_load_a(m, a_at(m, from, times_dim(m, loop.index, stride)), lanes);
    store_parts(m, x, m->a_type, acc_at(m, to, loop.index), apart, lanes);
    plumb_code_end(c, &loop);
    begin = end;
  }
}

// A row of the KC block is `count` runs along the last axis of K, each of `length` k-groups. The
// rows follow B's block in scratch.
row_panel plumb_unpack_a_panel(const matmul *m, const row_panel *panel) {
  plumb_code *c = m->c;
  const plumb_view *k = &m->tiling.k;
  int last = k->shape.rank - 1;
  MlirValue zero = index_of(m, 0), one = index_of(m, 1),
            steps = times_dim(m, panel->kc, m->tiling.inner_steps);
  MlirValue length =
      m->tiling.kc_axis == last ? steps : plumb_cpu_dim(m->kernel, k->shape.dims[last]);
  MlirValue count = m->tiling.kc_axis == last ? one : plumb_code_quotient(c, steps, length);
  row_panel unpacked = *panel;
  unpacked.a =
      acc_at(m, m->kernel->scratch, index_of(m, m->unpack_factor * block_steps(m) * m->tiling.nc));
  unpacked.kc = plumb_code_times(c, steps, m->unpack_factor);
  plumb_scope rows = plumb_code_for(c, zero, panel->rows, one, 0, NULL);
  MlirValue row = plumb_code_add(c, panel->first_row, rows.index);
  MlirValue from = a_at(m, panel->a, plumb_flat_offset(&m->kernel->e, &m->a, m->m_axes, row));
  MlirValue to = acc_at(m, unpacked.a, plumb_code_times(c, rows.index, a_row_pitch(m)));
  plumb_scope runs = plumb_code_for(c, zero, count, one, 0, NULL);
  plumb_axes outer = plumb_axis_range(m->tiling.kc_axis, last);
  from = a_at(m, from, plumb_flat_offset(&m->kernel->e, k, outer, runs.index));
  unpack_a_run(m, from, acc_at(m, to, plumb_code_mul(c, runs.index, length)), length, steps);
  plumb_code_end(c, &runs);
  plumb_code_end(c, &rows);
  return unpacked;
}
