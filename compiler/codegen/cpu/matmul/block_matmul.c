// block_matmul.c: emits the loop nest that block_matmul.h shows, down to its tiles.
#include "codegen/cpu/matmul/block_matmul.h"

// A task has at most this many tiles along M, which makes unpacking B about 1% of its time.
enum { MAX_TILES_PER_TASK = 32 };
// How far ahead of itself the GEMV prefetches, in bytes. On Zen 3, half or twice the shorter
// distance is 5 to 10% slower. The longer is for cores with 512-bit vectors, which draw about twice
// the bandwidth at the same latency.
enum { PREFETCH_DISTANCE = 1024, WIDE_PREFETCH_DISTANCE = 2048 };
// Reading a byte of weights from memory takes about as long as this many instructions.
enum { COST_OF_BYTE = 4 };

// What the loops around the tiles need to know.
typedef struct loop_nest {
  block_matmul m;
  PLUMB_LIST(int) matmuls;  // Their steps. All have the same A, and weights of the same type.
  plumb_view a;
  MlirValue a_base;
  plumb_axes m_axes;
  int n_axis;
  bool has_tiles;  // M may be large enough for the GEMM.
  int64_t mc;
  // B's panels are cut into one or two *ranges*. A task takes one panel from each range of each
  // matmul, and numbers them range by range.
  int64_t panels, ranges, panels_in_range, panels_in_task;
  int panels_in_tile;
  int64_t panel_bytes, unpacked_panel_bytes;
} loop_nest;

typedef struct task {
  MlirValue first_row, rows;
  MlirValue panel;  // Its position in each range.
} task;

// Scratch holds a tile's unpacked panels, and then f32 [MC, PLUMB_PANEL] for each of the task's.
static int64_t unpacked_bytes(const loop_nest *n) {
  return n->has_tiles ? n->panels_in_tile * n->unpacked_panel_bytes : 0;
}

static MlirValue results_of(const loop_nest *n, MlirValue panel, MlirValue row) {
  plumb_cpu_kernel *k = n->m.kernel;
  MlirValue results = byte_at(&n->m, k->scratch, plumb_code_index(k->c, unpacked_bytes(n)));
  row = plumb_code_add(k->c, plumb_code_times(k->c, panel, n->mc), row);
  return plumb_cpu_address(k, results, PLUMB_F32, plumb_code_times(k->c, row, PLUMB_PANEL));
}

static MlirValue pointer_of(plumb_cpu_kernel *k, MlirOperation matmul, size_t operand) {
  MlirOperation load = plumb_producer(plumb_operand(matmul, operand));
  return plumb_cpu_pointer(k, (int)plumb_get_pointer(load));
}

static block_matmul read_matmul(plumb_cpu_kernel *k, MlirOperation op) {
  block_matmul m = {.kernel = k,
                    .c = k->c,
                    .microkernel = plumb_microkernel_for(k->b, op, k->facts),
                    .lanes = k->facts.vector_bytes / PLUMB_LANE_BYTES,
                    .block = (int)plumb_get_int8_block(op),
                    .blocks = plumb_dim_value(plumb_size_of(k->b, plumb_operand(op, 0), -2)),
                    .packed = *plumb_encoding_of(k->b, plumb_operand(op, 1))};
  m.flips = m.packed.bits == 8 && m.microkernel->b == PLUMB_I8;
  m.unpacked = m.packed;
  m.unpacked.bits = 8;
  m.unpacked.block = m.block;
  m.unpacked.scale = PLUMB_F32;
  if (m.packed.zero_point) m.unpacked.zero_point = PLUMB_F32;
  return m;
}

static loop_nest plan(plumb_cpu_kernel *k) {
  plumb_builder *b = k->b;
  const plumb_fused *body = &k->e.body;
  MlirOperation op = plumb_root_of(body)->op;
  MlirValue weights = plumb_operand(op, 1);
  loop_nest n = {.m = read_matmul(k, op),
                 .a = plumb_get_view(b, plumb_producer(plumb_operand(op, 0))),
                 .a_base = pointer_of(k, op, 0),
                 .m_axes = plumb_axis_range(0, body->space.rank - 1),
                 .n_axis = body->space.rank - 1,
                 .panels = plumb_dim_value(plumb_size_of(b, weights, 0))};
  for (size_t i = 0; i < body->steps.count; i++)
    if (body->steps.items[i].kind == PLUMB_OP_CONTRACT) PLUMB_PUSH(b->arena, n.matmuls, (int)i);

  int mr = n.m.microkernel->mr;
  n.has_tiles = plumb_dim_range(plumb_count_along(body, n.m_axes)).high > mr / 2;
  n.mc = (int64_t)mr * (n.has_tiles ? MAX_TILES_PER_TASK : 1);
  n.ranges = n.matmuls.count % 2 ? 2 : 1;
  n.panels_in_range = (n.panels + n.ranges - 1) / n.ranges;
  n.panels_in_task = n.ranges * (int64_t)n.matmuls.count;
  n.panels_in_tile = n.m.microkernel->nr_vectors * n.m.lanes / PLUMB_PANEL;
  n.panel_bytes = plumb_dim_value(plumb_count_of(b, weights)) / n.panels;
  n.unpacked_panel_bytes = n.m.blocks * plumb_layout_of(&n.m.unpacked).size;
  int64_t results = n.panels_in_task * n.mc * PLUMB_PANEL * (int64_t)sizeof(float);
  k->call.scratch = plumb_dim_of(b, unpacked_bytes(&n) + results);
  return n;
}

static MlirValue panel_in_range(const loop_nest *n, const task *it, MlirValue range) {
  return plumb_code_add(n->m.c, plumb_code_times(n->m.c, range, n->panels_in_range), it->panel);
}

// The weights of the task's panel number `number`. The second range may be one panel short, and the
// last task then multiplies the one before it again.
static MlirValue weights_of(const loop_nest *n, const task *it, MlirValue number) {
  plumb_cpu_kernel *k = n->m.kernel;
  plumb_code *c = k->c;
  MlirValue range = number, base = {0};
  MlirValue matmul =
      plumb_split_index(&k->e, &range, plumb_dim_of(k->b, (int64_t)n->matmuls.count));
  for (size_t i = 0; i < n->matmuls.count; i++) {
    MlirValue own = pointer_of(k, k->e.body.steps.items[n->matmuls.items[i]].op, 1);
    MlirValue is_own = plumb_code_equal(c, matmul, plumb_code_index(c, (int64_t)i));
    base = i ? plumb_code_select(c, is_own, own, base) : own;
  }
  MlirValue panel = panel_in_range(n, it, range);
  panel = plumb_code_min(c, panel, plumb_code_index(c, n->panels - 1));
  return byte_at(&n->m, base, plumb_code_times(c, panel, n->panel_bytes));
}

static MlirValue row_of_a(const loop_nest *n, const task *it, MlirValue row) {
  row = plumb_code_add(n->m.c, it->first_row, row);
  return byte_at(&n->m, n->a_base, plumb_flat_offset(&n->m.kernel->e, &n->a, n->m_axes, row));
}

static plumb_scope loop_over_panels(const loop_nest *n, int step) {
  plumb_code *c = n->m.c;
  MlirValue zero = plumb_code_index(c, 0), end = plumb_code_index(c, n->panels_in_task);
  return plumb_code_for(c, zero, end, plumb_code_index(c, step), 0, NULL);
}

// The GEMM, for the task's rows up to `end`. The last tile may repeat its last row.
static void emit_gemm(const loop_nest *n, const task *it, MlirValue end) {
  const block_matmul *m = &n->m;
  plumb_code *c = m->c;
  block_tile t = {.mr = m->microkernel->mr, .panel_count = n->panels_in_tile, .is_unpacked = true};
  plumb_scope panels = loop_over_panels(n, t.panel_count);
  MlirValue next[MAX_TILE_PANELS] = {0};
  for (int p = 0; p < t.panel_count; p++) {
    MlirValue weights = weights_of(n, it, plumb_code_plus(c, panels.index, p));
    t.panels[p].b =
        byte_at(m, m->kernel->scratch, plumb_code_index(c, p * n->unpacked_panel_bytes));
    plumb_unpack_block_panel(m, weights, t.panels[p].b);
    next[p] = byte_at(m, weights, plumb_code_index(c, n->panel_bytes));
  }

  MlirValue mr = plumb_code_index(c, t.mr), last_row = plumb_code_plus(c, it->rows, -1);
  // Between them, the tiles prefetch the weights that the next task will unpack.
  MlirValue bytes = plumb_code_index(c, n->panel_bytes / m->blocks);
  t.prefetch_stride = plumb_code_quotient(c, bytes, plumb_code_quotient(c, end, mr));
  plumb_scope tiles = plumb_code_for(c, plumb_code_index(c, 0), end, mr, 0, NULL);
  for (int r = 0; r < t.mr; r++)
    t.a[r] = row_of_a(n, it, plumb_code_min(c, plumb_code_plus(c, tiles.index, r), last_row));
  MlirValue prefetched = plumb_code_times(c, plumb_code_quotient(c, tiles.index, mr), m->blocks);
  prefetched = plumb_code_mul(c, prefetched, t.prefetch_stride);
  for (int p = 0; p < t.panel_count; p++) {
    t.panels[p].results = results_of(n, plumb_code_plus(c, panels.index, p), tiles.index);
    t.panels[p].prefetch = byte_at(m, next[p], prefetched);
  }
  plumb_multiply_block_tile(m, &t);
  plumb_code_end(c, &tiles);
  plumb_code_end(c, &panels);
}

// The GEMV, for each of the task's rows from `begin` on.
static void emit_gemv(const loop_nest *n, const task *it, MlirValue begin) {
  const block_matmul *m = &n->m;
  plumb_code *c = m->c;
  block_tile t = {.mr = 1, .panel_count = 2};
  t.prefetch_stride = plumb_code_index(c, n->panel_bytes / m->blocks);
  bool is_wide = m->microkernel->tile_class == PLUMB_TILES_AVX512;
  MlirValue distance = plumb_code_index(c, is_wide ? WIDE_PREFETCH_DISTANCE : PREFETCH_DISTANCE);
  plumb_scope panels = loop_over_panels(n, t.panel_count);
  plumb_scope rows = plumb_code_for(c, begin, it->rows, plumb_code_index(c, 1), 0, NULL);
  t.a[0] = row_of_a(n, it, rows.index);
  for (int p = 0; p < t.panel_count; p++) {
    MlirValue number = plumb_code_plus(c, panels.index, p);
    t.panels[p].b = weights_of(n, it, number);
    t.panels[p].results = results_of(n, number, rows.index);
    t.panels[p].prefetch = byte_at(m, t.panels[p].b, distance);
  }
  plumb_multiply_block_tile(m, &t);
  plumb_code_end(c, &rows);
  plumb_code_end(c, &panels);
}

static void emit_epilogue(const loop_nest *n, const task *it) {
  plumb_cpu_kernel *k = n->m.kernel;
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  plumb_point origin = plumb_origin_point(e);
  plumb_hoist(e, &origin, e->body.result, n->m_axes | plumb_axis(n->n_axis));

  plumb_scope ranges = plumb_cpu_loop(k, plumb_dim_of(k->b, n->ranges), 0, NULL);
  MlirValue panel = panel_in_range(n, it, ranges.index);
  MlirValue exists = plumb_code_less(c, panel, plumb_code_index(c, n->panels));
  plumb_interval columns = plumb_whole_axis(k, n->n_axis);
  columns.begin = plumb_code_times(c, panel, PLUMB_PANEL);
  columns.end = plumb_code_min(c, plumb_code_plus(c, columns.begin, PLUMB_PANEL), columns.end);
  MlirValue first = plumb_code_times(c, ranges.index, (int64_t)n->matmuls.count);

  MlirValue zero = plumb_code_index(c, 0), count = plumb_code_select(c, exists, it->rows, zero);
  plumb_scope rows = plumb_code_for(c, zero, count, plumb_code_index(c, 1), 0, NULL);
  plumb_point row =
      plumb_advance_flat(e, &origin, n->m_axes, plumb_code_add(c, it->first_row, rows.index));
  plumb_sweep sweep = plumb_sweep_over(&row, columns, PLUMB_PANEL, 0, NULL);
  while (plumb_sweep_next(k, &sweep)) {
    plumb_lanes run = plumb_cpu_contiguous(k, zero, sweep.point.lanes);
    for (size_t i = 0; i < n->matmuls.count; i++) {
      MlirValue results = results_of(n, plumb_code_plus(c, first, (int64_t)i), rows.index);
      sweep.point.values[n->matmuls.items[i]] = plumb_cpu_load(k, results, PLUMB_F32, run);
    }
    plumb_store_at(e, &sweep.point, e->body.result);
  }
  plumb_code_end(c, &rows);
  plumb_code_end(c, &ranges);
}

void plumb_emit_block_matmul(plumb_cpu_kernel *k) {
  const loop_nest n = plan(k);
  plumb_code *c = k->c;

  // M is divided evenly into blocks of whole tiles. Consecutive tasks share one such block.
  int mr = n.m.microkernel->mr;
  plumb_dim m = plumb_count_along(&k->e.body, n.m_axes), m_blocks = plumb_dim_ceil_div(m, n.mc);
  plumb_dim divisor = plumb_dim_times(plumb_dim_max(m_blocks, plumb_dim_of(k->b, 1)), mr);
  plumb_dim tiles = plumb_dim_floor_div(plumb_dim_add(m, plumb_dim_plus(divisor, -1)), divisor);
  plumb_dim cost = plumb_dim_of(k->b, COST_OF_BYTE * n.panels_in_task * n.panel_bytes);

  plumb_scope tasks = plumb_parallel_loop(k, plumb_dim_times(m_blocks, n.panels_in_range), cost);
  MlirValue m_block = tasks.index, height = plumb_cpu_dim(k, plumb_dim_times(tiles, mr));
  task it = {.panel = plumb_split_index(&k->e, &m_block, plumb_dim_of(k->b, n.panels_in_range))};
  it.first_row = plumb_code_mul(c, m_block, height);
  it.rows = plumb_code_min(c, plumb_code_sub(c, plumb_cpu_dim(k, m), it.first_row), height);

  // A tile costs about as much as the GEMV does for half its rows, so the rows are rounded to
  // tiles.
  MlirValue tiled = plumb_code_index(c, 0);
  if (n.has_tiles) {
    MlirValue zero = tiled, rows = plumb_code_plus(c, it.rows, (mr - 1) / 2);
    tiled = plumb_code_times(c, plumb_code_quotient(c, rows, plumb_code_index(c, mr)), mr);
    plumb_scope gemm = plumb_code_if(c, plumb_code_less(c, zero, tiled), 0, NULL);
    emit_gemm(&n, &it, tiled);
    plumb_code_end(c, &gemm);
  }
  emit_gemv(&n, &it, tiled);
  emit_epilogue(&n, &it);
  plumb_code_end(c, &tasks);
}
