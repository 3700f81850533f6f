// prefetch.c: while a tile is accumulated, it prefetches the next KC block of B, and the cache
// lines that its own epilogue will read and write. None of this changes a result.
#include "codegen/cpu/matmul/matmul.h"

// A core drops prefetches that come in a burst. So a K loop of at least this length issues those
// for the epilogue one at a time, and only a shorter one issues them all before it starts.
enum { MIN_INTERLEAVED_KC = 64 };

static bool interleaves(const matmul *m) {
  return m->tiling.kc >= MIN_INTERLEAVED_KC && m->tiling.kc_axis == m->tiling.k.shape.rank - 1;
}

// The address of the tile's first element in the epilogue's access number `i`, or null if that
// access is not worth prefetching.
static MlirValue tile_address(const matmul *m, const row_panel *panel, const tile *t, size_t i) {
  const plumb_access *access = &m->kernel->e.body.accesses.items[i];
  if (!m->tiling.prefetches_c || access->pointer < 0 ||
      !plumb_dim_is(access->view.strides[m->n_axis], 1))
    return (MlirValue){0};
  MlirValue offset = plumb_code_add(m->c, panel->corner.offsets[i], t->first_column);
  return plumb_cpu_address(m->kernel, plumb_cpu_pointer(m->kernel, access->pointer), access->type,
                           offset);
}

static int cache_lines_per_row(const matmul *m, const tile *t, plumb_type type) {
  int bytes = t->vectors * m->tiling.lanes * (int)plumb_type_size(type);
  return (bytes + CACHE_LINE_BYTES - 1) / CACHE_LINE_BYTES;
}

// This takes the rows to be evenly spaced. Where M has several axes, it may fetch a line in vain.
static void prefetch_line(const matmul *m, MlirValue first, const plumb_access *access,
                          MlirValue row, MlirValue line) {
  plumb_axes rows = plumb_axes_stepped_by(&access->view) & m->m_axes;
  if (!rows) return;
  MlirValue down = times_dim(m, row, access->view.strides[plumb_last_axis(rows)]);
  MlirValue along =
      plumb_code_times(m->c, line, CACHE_LINE_BYTES / (int64_t)plumb_type_size(access->type));
  MlirValue offset = plumb_code_add(m->c, down, along);
  plumb_cpu_prefetch(m->kernel, plumb_cpu_address(m->kernel, first, access->type, offset));
}

MlirValue plumb_divide_prefetches(const matmul *m, row_panel *panel, MlirValue panel_count) {
  plumb_code *c = m->c;
  // One iteration of the K loop reads `unroll` rows of a panel of B. To cover the next block
  // between them, the task's row panels must each prefetch `unroll / panel_count` rows in an
  // iteration. An iteration has only one prefetch for each panel of B, so the stride is capped at
  // one row.
  int unroll = m->tiling.unroll;
  MlirValue stride = plumb_code_plus(c, panel_count, (int64_t)unroll * PLUMB_PANEL - 1);
  stride = plumb_code_quotient(c, stride, panel_count);
  panel->prefetch_stride = plumb_code_min(c, stride, index_of(m, PLUMB_PANEL));
  MlirValue share = plumb_code_mul(c, panel->prefetch_stride, panel->kc);
  share = times_dim(m, share, m->tiling.inner_steps);
  return plumb_code_quotient(c, share, index_of(m, unroll));
}

void plumb_prefetch_before_k_loop(const matmul *m, const row_panel *panel, const tile *t) {
  if (interleaves(m) || !plumb_dim_is(m->tiling.kc_blocks, 1)) return;
  const plumb_fused *body = &m->kernel->e.body;
  for (size_t i = 0; i < body->accesses.count; i++) {
    const plumb_access *access = &body->accesses.items[i];
    MlirValue first = tile_address(m, panel, t, i);
    if (!first.ptr) continue;
    int lines = cache_lines_per_row(m, t, access->type);
    for (int n = 0; n < t->mr * lines; n++) {
      MlirValue row = index_of(m, n / lines);
      prefetch_line(m, first, access, row, index_of(m, n % lines));
    }
  }
}

void plumb_prefetch_in_k_loop(const matmul *m, const row_panel *panel, tile *t, MlirValue k) {
  plumb_code *c = m->c;
  const plumb_fused *body = &m->kernel->e.body;
  if (interleaves(m)) {
    // Successive iterations go down the tile's rows, and then on to the next cache line of each.
    MlirValue iteration = plumb_code_quotient(c, k, index_of(m, m->tiling.unroll));
    MlirValue rows = index_of(m, PLUMB_MAX_MR), row = plumb_code_remainder(c, iteration, rows);
    MlirValue line = plumb_code_quotient(c, iteration, rows);
    for (size_t i = 0; i < body->accesses.count; i++) {
      const plumb_access *access = &body->accesses.items[i];
      MlirValue first = tile_address(m, panel, t, i);
      if (!first.ptr) continue;
      // Three lines count as four, so that the remainder is a mask and not a division.
      int count = cache_lines_per_row(m, t, access->type);
      MlirValue lines = index_of(m, count == 3 ? 4 : count);
      prefetch_line(m, first, access, row, plumb_code_remainder(c, line, lines));
    }
  }
  if (!m->tiling.prefetches_b) return;
  MlirValue *offset = &t->acc[(ptrdiff_t)t->mr * t->vectors];
  for (int v = 0; v < t->vectors; v++) {
    bool starts_panel = v * m->tiling.lanes % PLUMB_PANEL == 0;
    if (starts_panel) plumb_cpu_prefetch(m->kernel, b_at(m, t->b[v], *offset));
  }
  *offset = plumb_code_add(c, *offset, panel->prefetch_stride);
}
