// block_matmul.c: emits the loop nest that block_matmul.h shows, down to its tiles.
#include "codegen/cpu/matmul/block_matmul.h"

// A task has at most this many tiles, which makes unpacking B about 1% of its time.
enum { MAX_TILES_PER_TASK = 32 };
// How far ahead of itself the GEMV prefetches, in bytes.
enum { PREFETCH_DISTANCE = 1024 };
// Reading a byte of weights from memory takes about as long as this many instructions. It makes a
// task at least 4 KiB of weights.
enum { COST_OF_BYTE = 4 };

// What the loops around the tiles need to know.
typedef struct loop_nest {
  block_matmul m;
  PLUMB_LIST(int) matmuls;  // Their steps. All have the same A, and weights of the same type.
  plumb_view a;
  MlirValue a_base;
  plumb_axes m_axes;
  int n_axis;
  int64_t mc;
  int64_t panels, panel_bytes, unpacked_panel_bytes;  // Of B.
  bool has_tiles;                                     // M may be large enough for one.
} loop_nest;

typedef struct task {
  MlirValue first_row, rows;
  plumb_interval columns;
  MlirValue first_panel, end_panel;
} task;

static int panels_in_task(const loop_nest *n) { return n->m.nr / PLUMB_PANEL; }

// Scratch holds the unpacked panels of B, and then each matmul's results as f32 [MC, NR].
static int64_t results_offset(const loop_nest *n, size_t matmul) {
  int64_t unpacked = n->has_tiles ? panels_in_task(n) * n->unpacked_panel_bytes : 0;
  return unpacked + (int64_t)matmul * n->mc * n->m.nr * (int64_t)sizeof(float);
}

static MlirValue pointer_of(plumb_cpu_kernel *k, MlirOperation matmul, size_t operand) {
  MlirOperation load = plumb_producer(plumb_operand(matmul, operand));
  return plumb_cpu_pointer(k, (int)plumb_get_pointer(load));
}

static loop_nest plan(plumb_cpu_kernel *k) {
  plumb_builder *b = k->b;
  const plumb_fused *body = &k->e.body;
  MlirOperation op = plumb_root_of(body)->op;
  MlirValue a = plumb_operand(op, 0), weights = plumb_operand(op, 1);
  block_matmul m = {.kernel = k,
                    .c = k->c,
                    .microkernel = plumb_microkernel_for(b, op, k->facts),
                    .lanes = k->facts.vector_bytes / PLUMB_LANE_BYTES,
                    .block = (int)plumb_get_int8_block(op),
                    .blocks = plumb_dim_value(plumb_size_of(b, a, -2)),
                    .packed = *plumb_encoding_of(b, weights)};
  m.nr = m.microkernel->nr_vectors * m.lanes;
  m.flips = m.packed.bits == 8 && m.microkernel->b == PLUMB_I8;
  m.unpacked = m.packed;
  m.unpacked.bits = 8;
  m.unpacked.block = m.block;
  m.unpacked.scale = PLUMB_F32;
  if (m.packed.zero_point) m.unpacked.zero_point = PLUMB_F32;

  loop_nest n = {.m = m,
                 .a = plumb_get_view(b, plumb_producer(a)),
                 .a_base = pointer_of(k, op, 0),
                 .n_axis = body->space.rank - 1,
                 .panels = plumb_dim_value(plumb_size_of(b, weights, 0))};
  n.m_axes = plumb_axis_range(0, n.n_axis);
  n.panel_bytes = plumb_dim_value(plumb_count_of(b, weights)) / n.panels;
  n.unpacked_panel_bytes = m.blocks * plumb_layout_of(&m.unpacked).size;
  n.has_tiles = plumb_dim_range(plumb_count_along(body, n.m_axes)).high > m.microkernel->mr / 2;
  n.mc = (int64_t)m.microkernel->mr * (n.has_tiles ? MAX_TILES_PER_TASK : 1);
  for (size_t i = 0; i < body->steps.count; i++)
    if (body->steps.items[i].kind == PLUMB_OP_CONTRACT) PLUMB_PUSH(b->arena, n.matmuls, (int)i);
  k->call.scratch = plumb_dim_of(b, results_offset(&n, n.matmuls.count));
  return n;
}

static MlirValue row_of_a(const loop_nest *n, const task *it, MlirValue row) {
  row = plumb_code_add(n->m.c, it->first_row, row);
  return byte_at(&n->m, n->a_base, plumb_flat_offset(&n->m.kernel->e, &n->a, n->m_axes, row));
}

// Where column 0 of a row lies among `results`.
static MlirValue row_of_results(const loop_nest *n, MlirValue results, MlirValue row) {
  return plumb_cpu_address(n->m.kernel, results, PLUMB_F32, plumb_code_times(n->m.c, row, n->m.nr));
}

// The GEMM, for the task's rows up to `end`. The last tile may repeat its last row.
static void emit_gemm(const loop_nest *n, const task *it, MlirValue b, MlirValue results,
                      MlirValue end) {
  const block_matmul *m = &n->m;
  plumb_code *c = m->c;
  MlirValue zero = plumb_code_index(c, 0), one = plumb_code_index(c, 1);
  block_tile t = {.mr = m->microkernel->mr, .panels = panels_in_task(n), .is_unpacked = true};

  // A last task that lacks a panel unpacks the one before it again.
  plumb_scope panels = plumb_code_for(c, zero, plumb_code_index(c, t.panels), one, 0, NULL);
  MlirValue panel = plumb_code_add(c, it->first_panel, panels.index);
  panel = plumb_code_min(c, panel, plumb_code_index(c, n->panels - 1));
  MlirValue from = byte_at(m, b, plumb_code_times(c, panel, n->panel_bytes));
  MlirValue to = plumb_code_times(c, panels.index, n->unpacked_panel_bytes);
  plumb_unpack_block_panel(m, from, byte_at(m, m->kernel->scratch, to));
  plumb_code_end(c, &panels);
  for (int p = 0; p < t.panels; p++)
    t.b[p] = byte_at(m, m->kernel->scratch, plumb_code_index(c, p * n->unpacked_panel_bytes));

  // Each tile prefetches an eighth of the next task's weights, and any further ones what follows.
  t.prefetch_bytes = t.panels * n->panel_bytes / m->blocks / 8;
  MlirValue next = byte_at(m, b, plumb_code_times(c, it->end_panel, n->panel_bytes));
  MlirValue mr = plumb_code_index(c, t.mr), last_row = plumb_code_plus(c, it->rows, -1);
  plumb_scope tiles = plumb_code_for(c, zero, end, mr, 0, NULL);
  for (int r = 0; r < t.mr; r++)
    t.a[r] = row_of_a(n, it, plumb_code_min(c, plumb_code_plus(c, tiles.index, r), last_row));
  t.results = row_of_results(n, results, tiles.index);
  MlirValue number = plumb_code_quotient(c, tiles.index, mr);
  t.prefetch = byte_at(m, next, plumb_code_times(c, number, t.prefetch_bytes * m->blocks));
  plumb_multiply_block_tile(m, &t);
  plumb_code_end(c, &tiles);
}

// The GEMV, for each of the task's rows from `begin` on.
static void emit_gemv(const loop_nest *n, const task *it, MlirValue b, MlirValue results,
                      MlirValue begin) {
  const block_matmul *m = &n->m;
  plumb_code *c = m->c;
  MlirValue one = plumb_code_index(c, 1);
  block_tile t = {.mr = 1, .panels = 1, .prefetch_bytes = n->panel_bytes / m->blocks};
  plumb_scope panels = plumb_code_for(c, it->first_panel, it->end_panel, one, 0, NULL);
  t.b[0] = byte_at(m, b, plumb_code_times(c, panels.index, n->panel_bytes));
  t.prefetch = byte_at(m, t.b[0], plumb_code_index(c, PREFETCH_DISTANCE));
  MlirValue column =
      plumb_code_times(c, plumb_code_sub(c, panels.index, it->first_panel), PLUMB_PANEL);
  results = plumb_cpu_address(m->kernel, results, PLUMB_F32, column);
  plumb_scope rows = plumb_code_for(c, begin, it->rows, one, 0, NULL);
  t.a[0] = row_of_a(n, it, rows.index);
  t.results = row_of_results(n, results, rows.index);
  plumb_multiply_block_tile(m, &t);
  plumb_code_end(c, &rows);
  plumb_code_end(c, &panels);
}

// All the kernel's matmuls share one copy of the loops.
static void emit_matmuls(const loop_nest *n, const task *it) {
  plumb_cpu_kernel *k = n->m.kernel;
  plumb_code *c = k->c;
  plumb_scope matmuls = plumb_cpu_loop(k, plumb_dim_of(k->b, (int64_t)n->matmuls.count), 0, NULL);
  MlirValue b = {0};
  for (size_t i = 0; i < n->matmuls.count; i++) {
    MlirValue own = pointer_of(k, k->e.body.steps.items[n->matmuls.items[i]].op, 1);
    MlirValue is_own = plumb_code_equal(c, matmuls.index, plumb_code_index(c, (int64_t)i));
    b = i ? plumb_code_select(c, is_own, own, b) : own;
  }
  int64_t first = results_offset(n, 0);
  MlirValue offset = plumb_code_times(c, matmuls.index, results_offset(n, 1) - first);
  MlirValue results = byte_at(&n->m, k->scratch, plumb_code_plus(c, offset, first));

  // A tile costs about as much as the GEMV does for half its rows.
  MlirValue tiled = plumb_code_index(c, 0);
  if (n->has_tiles) {
    int mr = n->m.microkernel->mr;
    MlirValue zero = tiled, rows = plumb_code_plus(c, it->rows, (mr - 1) / 2);
    tiled = plumb_code_times(c, plumb_code_quotient(c, rows, plumb_code_index(c, mr)), mr);
    plumb_scope gemm = plumb_code_if(c, plumb_code_less(c, zero, tiled), 0, NULL);
    emit_gemm(n, it, b, results, tiled);
    plumb_code_end(c, &gemm);
  }
  emit_gemv(n, it, b, results, tiled);
  plumb_code_end(c, &matmuls);
}

static void emit_epilogue(const loop_nest *n, const task *it) {
  plumb_cpu_kernel *k = n->m.kernel;
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  plumb_point origin = plumb_origin_point(e);
  plumb_hoist(e, &origin, e->body.result, n->m_axes | plumb_axis(n->n_axis));
  MlirValue zero = plumb_code_index(c, 0);
  plumb_scope rows = plumb_code_for(c, zero, it->rows, plumb_code_index(c, 1), 0, NULL);
  plumb_point row =
      plumb_advance_flat(e, &origin, n->m_axes, plumb_code_add(c, it->first_row, rows.index));
  plumb_hoist(e, &row, e->body.result, plumb_axis(n->n_axis));
  MlirValue start = plumb_code_sub(c, plumb_code_times(c, rows.index, n->m.nr), it->columns.begin);
  plumb_sweep sweep = plumb_sweep_over(&row, it->columns, PLUMB_PANEL, 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    plumb_lanes run =
        plumb_cpu_contiguous(k, plumb_code_add(c, start, sweep.index), sweep.point.lanes);
    for (size_t i = 0; i < n->matmuls.count; i++) {
      MlirValue results = byte_at(&n->m, k->scratch, plumb_code_index(c, results_offset(n, i)));
      sweep.point.values[n->matmuls.items[i]] = plumb_cpu_load(k, results, PLUMB_F32, run);
    }
    plumb_store_at(e, &sweep.point, e->body.result);
  }
  plumb_code_end(c, &rows);
}

void plumb_emit_block_matmul(plumb_cpu_kernel *k) {
  const loop_nest n = plan(k);
  plumb_code *c = k->c;

  // M is divided evenly into blocks of whole tiles. Consecutive tasks share one such block.
  int mr = n.m.microkernel->mr;
  plumb_dim m = plumb_count_along(&k->e.body, n.m_axes), m_blocks = plumb_dim_ceil_div(m, n.mc);
  plumb_dim divisor = plumb_dim_times(plumb_dim_max(m_blocks, plumb_dim_of(k->b, 1)), mr);
  plumb_dim tiles = plumb_dim_floor_div(plumb_dim_add(m, plumb_dim_plus(divisor, -1)), divisor);
  plumb_dim count = plumb_dim_mul(m_blocks, plumb_chunk_count(k, n.n_axis, n.m.nr));
  int64_t task_bytes = (int64_t)n.matmuls.count * panels_in_task(&n) * n.panel_bytes;

  plumb_scope tasks = plumb_parallel_loop(k, count, plumb_dim_of(k->b, COST_OF_BYTE * task_bytes));
  MlirValue m_block = tasks.index, height = plumb_cpu_dim(k, plumb_dim_times(tiles, mr));
  task it = {.columns = plumb_split_chunk(k, &m_block, n.n_axis, n.m.nr)};
  it.first_row = plumb_code_mul(c, m_block, height);
  it.rows = plumb_code_min(c, plumb_code_sub(c, plumb_cpu_dim(k, m), it.first_row), height);
  MlirValue width = plumb_code_index(c, PLUMB_PANEL);
  it.first_panel = plumb_code_quotient(c, it.columns.begin, width);
  it.end_panel = plumb_code_quotient(c, plumb_code_plus(c, it.columns.end, PLUMB_PANEL - 1), width);
  emit_matmuls(&n, &it);
  emit_epilogue(&n, &it);
  plumb_code_end(c, &tasks);
}
