// fast_product.c: the matmul by Winograd's fast inner product, which ir/encoding/balanced_blocks.h
// explains. Its tasks and its epilogue are those of matmul.h.
//
//   for each task (MC rows by up to NC columns)            threads take these
//     for each balanced block of K
//       list the rows that passed their test, and then those that failed
//       for each NR columns
//         balance B[KC, NR] into scratch                   it stays in L1
//         for each MR rows that passed
//           acc[MR][NR] = the corrections
//           for k = 0, 3, 6, ...
//             acc += (A[k] + B[k + 1]) * (A[k + 1] + B[k])
//             acc += A[k + 2] * B[k + 2]
//           partial += acc * the row's scale * the column's scale
//         for each MR rows that failed, or of all rows if a column did
//           partial += A * B, as they are stored
//     C[MC, NC] = epilogue(partial)
//
// A tile takes whichever rows come next in the list. So a row's result does not depend on the other
// rows, and rows that fail cost no more than in the plain kernel.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"
#include "ir/encoding/balanced_blocks.h"

// Four rows by two vectors are the fewest accumulators that hide the latency of an FMA.
enum { SHORT_MR = 4 };
enum { FLOATS_PER_LINE = CACHE_LINE_BYTES / sizeof(float) };

// The state of the loop nest within one block of K.
typedef struct block_state {
  const matmul *m;
  int64_t length, pitch, nr;   // A balanced row has `length` elements, and the next is `pitch` on.
  MlirValue first_row, rows;   // The task's.
  MlirValue balanced_b, list;  // Pointers into scratch.
  // Each block sets these.
  row_panel panel;
  MlirValue balanced_a, reciprocals, columns;  // Pointers to the block's part of each operand.
  MlirValue passed;                            // How many rows passed their test.
  // This mask is false in the first block. It is null if there is only one block.
  MlirValue has_partials;
  // Each tile of columns sets these.
  MlirValue first_column;
  MlirValue b[PLUMB_MAX_NR_VECTORS], scales[PLUMB_MAX_NR_VECTORS];  // Pointers, for each vector.
} block_state;

static MlirValue load(const matmul *m, MlirValue base, MlirValue offset, int lanes) {
  return plumb_cpu_load(m->kernel, base, PLUMB_F32, plumb_cpu_contiguous(m->kernel, offset, lanes));
}

static void store(const matmul *m, MlirValue base, MlirValue offset, MlirValue x) {
  plumb_lanes run = plumb_cpu_contiguous(m->kernel, offset, m->tiling.lanes);
  plumb_cpu_store(m->kernel, base, PLUMB_F32, run, x);
}

static MlirValue zero_of(const matmul *m) {
  return plumb_code_real(m->c, plumb_stored_type(m->c, PLUMB_F32), 0);
}

static MlirValue is_positive(const matmul *m, MlirValue x) {
  return plumb_code_less(m->c, zero_of(m), x);
}

// An entry of a list gives the offsets of a row's elements, and of its partial sums.
enum { OF_A, OF_PARTIALS, ENTRY_FIELDS };

static plumb_lanes field_at(const matmul *m, MlirValue entry, int64_t shift, int field) {
  MlirValue at = plumb_code_times(m->c, entry, ENTRY_FIELDS);
  return plumb_cpu_contiguous(m->kernel, plumb_code_plus(m->c, at, shift * ENTRY_FIELDS + field),
                              0);
}

static void write_entry(const block_state *s, MlirValue entry, MlirValue of_a, MlirValue row) {
  const matmul *m = s->m;
  plumb_cpu_store(m->kernel, s->list, plumb_cpu_index_type(m->kernel), field_at(m, entry, 0, OF_A),
                  of_a);
  MlirValue of_partials = plumb_code_times(m->c, row, m->tiling.nc);
  plumb_cpu_store(m->kernel, s->list, plumb_cpu_index_type(m->kernel),
                  field_at(m, entry, 0, OF_PARTIALS), of_partials);
}

static MlirValue read_entry(const block_state *s, MlirValue entry, int shift, int field) {
  return plumb_cpu_load(s->m->kernel, s->list, plumb_cpu_index_type(s->m->kernel),
                        field_at(s->m, entry, shift, field));
}

// The entries of each list: the rows of a task, and the padding of its last tile.
static int64_t list_length(const matmul *m) { return (m->tiling.mc_panels + 1) * m->tiling.mr; }

// Lists the rows that passed, with their offsets in the balanced A. A second list has the same rows
// and then those that failed, with their offsets in A itself. Each is followed by entries that
// repeat a row of A, and whose partial sums are a spare row that nothing reads.
static void list_rows(block_state *s) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  MlirValue zero = index_of(m, 0), one = index_of(m, 1), second = index_of(m, list_length(m));
  s->passed = zero;
  plumb_scope rows = plumb_code_for(c, zero, s->rows, one, 1, &s->passed);
  MlirValue balanced = plumb_code_times(c, rows.index, s->pitch);
  MlirValue scale = plumb_code_plus(c, balanced, s->length + PLUMB_BALANCED_SCALE);
  MlirValue passes = is_positive(m, load(m, s->balanced_a, scale, 0));
  write_entry(s, s->passed, balanced, rows.index);
  MlirValue failed = plumb_code_sub(c, rows.index, s->passed);
  MlirValue from_end = plumb_code_sub(c, plumb_code_plus(c, s->rows, -1), failed);
  MlirValue stored = plumb_flat_offset(&m->kernel->e, &m->a, m->m_axes,
                                       plumb_code_add(c, s->first_row, rows.index));
  write_entry(s, plumb_code_add(c, second, plumb_code_select(c, passes, s->passed, from_end)),
              stored, rows.index);
  s->passed = plumb_code_select(c, passes, plumb_code_add(c, s->passed, one), s->passed);
  plumb_code_end(c, &rows);
  plumb_scope padding = plumb_code_for(c, zero, index_of(m, m->tiling.mr - 1), one, 0, NULL);
  write_entry(s, plumb_code_add(c, s->passed, padding.index), zero, s->rows);
  MlirValue after_rows = plumb_code_add(c, s->rows, padding.index);
  write_entry(s, plumb_code_add(c, second, after_rows), zero, s->rows);
  plumb_code_end(c, &padding);
}

// The address of the tile's partial sums in the row of a list's entry.
static MlirValue partials_of(const block_state *s, MlirValue entry, int shift) {
  MlirValue column = plumb_code_sub(s->m->c, s->first_column, s->panel.columns.begin);
  MlirValue first = acc_at(s->m, s->m->partials_base, column);
  return acc_at(s->m, first, read_entry(s, entry, shift, OF_PARTIALS));
}

// One vector of the partial sums of the blocks before this one.
static MlirValue earlier_sum(const block_state *s, MlirValue partials, MlirValue at) {
  const matmul *m = s->m;
  if (!s->has_partials.ptr) return plumb_code_splat(m->c, zero_of(m), m->tiling.lanes);
  plumb_lanes run = plumb_cpu_contiguous(m->kernel, at, m->tiling.lanes);
  run.mask = s->has_partials;
  return plumb_cpu_load(m->kernel, partials, PLUMB_F32, run);
}

// Finds the tile's columns in B and among the scales, and returns whether any of them failed. A
// tile that reaches beyond B's last panel repeats that one.
static MlirValue enter_columns(block_state *s, MlirValue first_column) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  plumb_dim n = m->kernel->e.body.space.dims[m->n_axis];
  MlirValue last = plumb_cpu_dim(m->kernel, plumb_dim_plus(plumb_dim_ceil_div(n, PLUMB_PANEL), -1));
  MlirValue first = plumb_code_quotient(c, first_column, index_of(m, PLUMB_PANEL)), fails = {0};
  s->first_column = first_column;
  for (int v = 0; v < m->tiling.nr_vectors; v++) {
    int column = v * m->tiling.lanes;
    MlirValue panel = plumb_code_min(c, plumb_code_plus(c, first, column / PLUMB_PANEL), last);
    MlirValue in_b = times_dim(m, panel, m->b_panel_stride);
    MlirValue in_scales = plumb_code_times(c, panel, PLUMB_PANEL);
    s->b[v] = b_at(m, s->panel.b, plumb_code_plus(c, in_b, column % PLUMB_PANEL));
    s->scales[v] = acc_at(m, s->columns, plumb_code_plus(c, in_scales, column % PLUMB_PANEL));
    MlirValue scale = load(m, s->scales[v], index_of(m, 0), m->tiling.lanes);
    MlirValue is_negative = plumb_code_less(c, scale, zero_of(m));
    fails = v ? plumb_code_binary(c, "arith.ori", fails, is_negative) : is_negative;
  }
  return plumb_code_any(c, fails);
}

// The offset of one vector of row `k + shift` of B in scratch.
static MlirValue in_scratch(const block_state *s, MlirValue k, int64_t shift, int vector) {
  const matmul *m = s->m;
  return plumb_code_plus(m->c, plumb_code_times(m->c, k, s->nr),
                         shift * s->nr + (int64_t)vector * m->tiling.lanes);
}

// Writes row `k + shift` of the block to scratch, times the reciprocals of its factor and of the
// columns' scales, and gives it in `b`. The padding beyond K repeats the last row, times 0.
static void balance_b_row(const block_state *s, MlirValue k, int shift, const MlirValue *by_column,
                          MlirValue *b) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  MlirValue row = plumb_code_plus(c, k, shift), by_row = load(m, s->reciprocals, row, 0);
  int64_t known;
  if (!plumb_code_is_constant(s->panel.kc, &known) || known < s->length)
    row = plumb_code_min(c, row, plumb_code_plus(c, s->panel.kc, -1));
  plumb_lanes run =
      plumb_cpu_contiguous(m->kernel, plumb_code_times(c, row, PLUMB_PANEL), m->tiling.lanes);
  for (int v = 0; v < m->tiling.nr_vectors; v++) {
    MlirValue x = plumb_cpu_load(m->kernel, s->b[v], m->b_lane_type, run);
    x = plumb_code_mul(c, plumb_to_working(c, m->b_type, x), by_row);
    b[v] = plumb_code_mul(c, x, by_column[v]);
    store(m, s->balanced_b, in_scratch(s, k, shift, v), b[v]);
  }
}

// Writes B[KC, NR] to scratch, and after it a row of the columns' corrections.
static void balance_b(const block_state *s) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  int vectors = m->tiling.nr_vectors, period = PLUMB_PAIR_PERIOD;
  MlirValue by_column[PLUMB_MAX_NR_VECTORS], sums[PLUMB_MAX_NR_VECTORS], start = index_of(m, 0);
  for (int v = 0; v < vectors; v++) {
    MlirValue scale = load(m, s->scales[v], start, m->tiling.lanes);
    MlirValue one = plumb_code_real(c, mlirValueGetType(scale), 1);
    scale = plumb_code_select(c, is_positive(m, scale), scale, one);
    by_column[v] = plumb_code_binary(c, "arith.divf", one, scale);
    sums[v] = plumb_code_splat(c, zero_of(m), m->tiling.lanes);
  }
  MlirValue b[2][PLUMB_MAX_NR_VECTORS], end = index_of(m, s->length / period * period);
  plumb_scope loop = plumb_code_for(c, start, end, index_of(m, period), vectors, sums);
  for (int i = 0; i < period; i++) {
    balance_b_row(s, loop.index, i, by_column, b[i % 2]);
    for (int v = 0; i == 1 && v < vectors; v++)
      sums[v] = plumb_code_fma(c, b[0][v], b[1][v], sums[v]);
  }
  plumb_code_end(c, &loop);
  for (int i = 0; i < s->length % period; i++) balance_b_row(s, end, i, by_column, b[0]);
  for (int v = 0; v < vectors; v++)
    store(m, s->balanced_b, in_scratch(s, start, s->length, v), sums[v]);
}

static void load_b_row(const block_state *s, const tile *t, MlirValue k, int64_t shift,
                       MlirValue *b) {
  const matmul *m = s->m;
  for (int v = 0; v < t->vectors; v++)
    b[v] = load(m, s->balanced_b, in_scratch(s, k, shift, v), m->tiling.lanes);
}

static MlirValue load_a(const block_state *s, MlirValue row, MlirValue k, int64_t shift) {
  return plumb_load_a(s->m, acc_at(s->m, row, plumb_code_plus(s->m->c, k, shift)), 0);
}

static void emit_plain_step(const block_state *s, tile *t, MlirValue k, int64_t shift) {
  MlirValue b[PLUMB_MAX_NR_VECTORS];
  load_b_row(s, t, k, shift, b);
  for (int r = 0; r < t->mr; r++) {
    MlirValue a = load_a(s, t->a[r], k, shift), *acc = &t->acc[(ptrdiff_t)r * t->vectors];
    for (int v = 0; v < t->vectors; v++) acc[v] = plumb_code_fma(s->m->c, a, b[v], acc[v]);
  }
}

static void emit_period(const block_state *s, tile *t, MlirValue k) {
  plumb_period period = {0};
  for (int i = 0; i < PLUMB_PAIR_PERIOD; i++) load_b_row(s, t, k, i, period.b[i]);
  plumb_emit_tile_period(s->m, t, k, &period);
}

// The next columns of B come from memory, so the tiles of rows take turns to prefetch them.
typedef struct b_prefetch {
  MlirValue offset, stride;  // From the current columns, and for each iteration of the pair loop.
} b_prefetch;

static void emit_fast_tile(const block_state *s, int mr, MlirValue first, b_prefetch *ahead) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  int lanes = m->tiling.lanes, step = PLUMB_PAIR_PERIOD;
  tile t = {.mr = mr, .vectors = m->tiling.nr_vectors};
  int count = mr * t.vectors;
  MlirValue start = index_of(m, 0), of_columns[PLUMB_MAX_NR_VECTORS];
  load_b_row(s, &t, start, s->length, of_columns);
  for (int r = 0; r < mr; r++) {
    t.a[r] = acc_at(m, s->balanced_a, read_entry(s, first, r, OF_A));
    MlirValue of_row = load_a(s, t.a[r], start, s->length + PLUMB_BALANCED_CORRECTION);
    for (int v = 0; v < t.vectors; v++)
      t.acc[r * t.vectors + v] = plumb_code_sub(c, of_row, of_columns[v]);
  }

  t.acc[count] = ahead->offset;
  MlirValue end = index_of(m, s->length / step * step);
  plumb_scope loop = plumb_code_for(c, start, end, index_of(m, step), count + 1, t.acc);
  // The next tile's rows of A follow these, unless some failed.
  MlirValue next_a = acc_at(m, t.a[mr - 1], plumb_code_times(c, loop.index, mr + 1));
  for (int i = 0; i < mr * step; i += FLOATS_PER_LINE)
    plumb_cpu_prefetch(m->kernel, acc_at(m, next_a, index_of(m, s->pitch + i)));
  for (int v = 0; v < t.vectors; v += PLUMB_PANEL / lanes)
    plumb_cpu_prefetch(m->kernel, b_at(m, s->b[v], t.acc[count]));
  t.acc[count] = plumb_code_add(c, t.acc[count], ahead->stride);
  emit_period(s, &t, loop.index);
  plumb_code_end(c, &loop);
  ahead->offset = t.acc[count];
  for (int i = 0; i < s->length % step; i++) emit_plain_step(s, &t, end, i);

  for (int r = 0; r < mr; r++) {
    MlirValue of_row = load_a(s, t.a[r], start, s->length + PLUMB_BALANCED_SCALE);
    MlirValue partials = partials_of(s, first, r);
    for (int v = 0; v < t.vectors; v++) {
      MlirValue at = index_of(m, (int64_t)v * lanes),
                of_column = load(m, s->scales[v], start, lanes);
      MlirValue sum = plumb_code_mul(c, t.acc[r * t.vectors + v], of_row);
      store(m, partials, at, plumb_code_fma(c, sum, of_column, earlier_sum(s, partials, at)));
    }
  }
}

// Loops over the rows that passed. A short tile takes the last few.
static void emit_fast_tiles(const block_state *s, MlirValue to_next_b) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  int mr = m->tiling.mr;
  MlirValue step = index_of(m, mr);
  MlirValue tiles = plumb_code_quotient(c, plumb_code_plus(c, s->passed, SHORT_MR - 1), step);
  MlirValue iterations = plumb_code_times(c, tiles, s->length / PLUMB_PAIR_PERIOD);
  iterations = plumb_code_max(c, iterations, index_of(m, 1));
  MlirValue stride = plumb_code_plus(c, iterations, s->length * PLUMB_PANEL - 1);
  stride = plumb_code_quotient(c, stride, iterations);
  int64_t line = CACHE_LINE_BYTES / (int64_t)plumb_type_size(m->b_type);
  b_prefetch ahead = {to_next_b, plumb_code_min(c, stride, index_of(m, line))};

  MlirValue end = plumb_code_mul(c, tiles, step);
  plumb_scope loop = plumb_code_for(c, index_of(m, 0), end, step, 1, &ahead.offset);
  emit_fast_tile(s, mr, loop.index, &ahead);
  plumb_code_end(c, &loop);
  plumb_scope rest = plumb_code_if(c, plumb_code_less(c, end, s->passed), 0, NULL);
  emit_fast_tile(s, SHORT_MR, end, &ahead);
  plumb_code_end(c, &rest);
}

// Multiplies MR rows from `first` in the list by the tile's columns, as both are stored.
static void emit_plain_tile(const block_state *s, MlirValue first, const row_panel *panel) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  int mr = m->tiling.mr;
  tile t = {.mr = mr, .vectors = m->tiling.nr_vectors};
  MlirValue entry = plumb_code_plus(c, first, list_length(m));
  for (int v = 0; v < t.vectors; v++) t.b[v] = s->b[v];
  for (int r = 0; r < mr; r++) t.a[r] = a_at(m, panel->a, read_entry(s, entry, r, OF_A));
  plumb_accumulate_tile(m, panel, &t);
  for (int r = 0; r < mr; r++) {
    MlirValue partials = partials_of(s, entry, r);
    for (int v = 0; v < t.vectors; v++) {
      MlirValue at = index_of(m, (int64_t)v * m->tiling.lanes);
      store(m, partials, at,
            plumb_code_add(c, earlier_sum(s, partials, at), t.acc[r * t.vectors + v]));
    }
  }
}

// Loops over the rows from `begin` in the list, whose padding fills the last tile.
static void emit_plain_tiles(const block_state *s, MlirValue begin, MlirValue to_next_b) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  row_panel panel = s->panel;
  MlirValue step = index_of(m, m->tiling.mr);
  MlirValue all_tiles = plumb_code_quotient(c, plumb_code_plus(c, s->rows, m->tiling.mr - 1), step);
  MlirValue share = plumb_divide_prefetches(m, &panel, all_tiles);
  plumb_scope loop = plumb_code_for(c, begin, s->rows, step, 0, NULL);
  MlirValue shares_before = plumb_code_mul(c, plumb_code_quotient(c, loop.index, step), share);
  panel.prefetch_offset = plumb_code_add(c, to_next_b, shares_before);
  emit_plain_tile(s, loop.index, &panel);
  plumb_code_end(c, &loop);
}

// A pointer to the part of an operand that belongs to block `number`. All three are dense.
static MlirValue block_of_operand(const matmul *m, size_t index, MlirValue number) {
  plumb_view view;
  MlirValue base = plumb_read_matmul_operand(m->kernel, index, &view);
  return acc_at(m, base, times_dim(m, number, view.strides[0]));
}

static void emit_block(block_state *s, const task *it, MlirValue number) {
  const matmul *m = s->m;
  plumb_code *c = m->c;
  MlirValue last = plumb_cpu_dim(m->kernel, plumb_dim_plus(m->tiling.kc_blocks, -1));
  s->panel = plumb_enter_kc_block(m, it, number, plumb_code_equal(c, number, last));
  s->balanced_a = block_of_operand(m, PLUMB_BALANCED_LHS, number);
  s->balanced_a = acc_at(m, s->balanced_a, plumb_code_times(c, s->first_row, s->pitch));
  s->reciprocals = block_of_operand(m, PLUMB_BALANCED_FACTORS, number);
  s->columns = block_of_operand(m, PLUMB_BALANCED_COLUMNS, number);
  if (s->panel.is_first.ptr)
    s->has_partials =
        plumb_code_splat(c, plumb_code_less(c, index_of(m, 0), number), m->tiling.lanes);
  list_rows(s);

  plumb_scope columns =
      plumb_code_for(c, it->columns.begin, it->columns.end, index_of(m, s->nr), 0, NULL);
  MlirValue fails = enter_columns(s, columns.index);
  // After the task's last columns come its first, in the next block.
  MlirValue done = plumb_code_sub(c, columns.index, it->columns.begin);
  done = times_dim(m, plumb_code_quotient(c, done, index_of(m, PLUMB_PANEL)), m->b_panel_stride);
  MlirValue to_next_block = plumb_code_sub(c, s->panel.prefetch_offset, done);
  MlirValue to_next_columns = times_dim(m, index_of(m, s->nr / PLUMB_PANEL), m->b_panel_stride);
  MlirValue has_more =
      plumb_code_less(c, plumb_code_plus(c, columns.index, s->nr), it->columns.end);
  MlirValue to_next_b = plumb_code_select(c, has_more, to_next_columns, to_next_block);
  MlirValue fast_rows = plumb_code_select(c, fails, index_of(m, 0), s->passed);
  plumb_scope fast = plumb_code_if(c, plumb_code_less(c, index_of(m, 0), fast_rows), 0, NULL);
  balance_b(s);
  emit_fast_tiles(s, to_next_b);
  plumb_code_end(c, &fast);
  emit_plain_tiles(s, fast_rows, to_next_b);
  plumb_code_end(c, &columns);
}

int64_t plumb_fast_product_scratch(const matmul *m) {
  const plumb_tiling *t = &m->tiling;
  return (t->kc + 1) * t->nr_vectors * t->lanes +
         2 * list_length(m) * ENTRY_FIELDS * (int64_t)(sizeof(int64_t) / sizeof(float));
}

void plumb_emit_fast_product(plumb_cpu_kernel *kernel) {
  const matmul plan = plumb_plan_matmul(kernel, true), *m = &plan;
  if (m->has_scaled_blocks) {  // Integers need no balancing, so only their tile differs.
    plumb_emit_matmul_loops(m);
    return;
  }
  const plumb_tiling *t = &m->tiling;
  plumb_code *c = m->c;
  block_state s = {.m = m,
                   .length = t->kc,
                   .pitch = t->kc + PLUMB_BALANCED_TRAILER,
                   .nr = (int64_t)t->nr_vectors * t->lanes,
                   .balanced_b = kernel->scratch};
  s.list = acc_at(m, kernel->scratch, index_of(m, (s.length + 1) * s.nr));

  MlirValue number = kernel->begin;
  plumb_scope tasks = plumb_code_while(c, 1, &number);
  plumb_code_do(c, &tasks, plumb_code_less(c, number, kernel->end));
  task it = plumb_locate_task(m, number);
  number =
      plumb_code_add(c, number, plumb_join_tasks(m, &it, plumb_code_sub(c, kernel->end, number)));
  s.first_row = plumb_first_row_of(m, it.first_panel);
  s.rows = plumb_code_sub(c, plumb_first_row_of(m, it.end_panel), s.first_row);

  plumb_scope blocks = plumb_cpu_loop(kernel, t->kc_blocks, 0, NULL);
  emit_block(&s, &it, blocks.index);
  plumb_code_end(c, &blocks);

  row_panel all = {.matrix = it.matrix,
                   .columns = it.columns,
                   .first_row = s.first_row,
                   .rows = s.rows,
                   .partials = m->partials_base};
  if (m->transposed.values.ptr) {
    plumb_transposed_block transposed = plumb_transposed_block_of(m, &it);
    plumb_copy_partials(m, &all, transposed.values);
    plumb_store_transposed(kernel, &transposed, &it.matrix);
  } else {
    plumb_emit_panel_epilogue(m, &all);
  }
  plumb_code_end(c, &tasks);
}
