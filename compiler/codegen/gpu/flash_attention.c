// flash_attention.c: the `attention` op on a GPU. codegen/element/attention.h has the algorithm.
//
// A workgroup is 8 by 16 threads. Its rows are the queries of all the heads of a group, so those
// share each block of K and V. A thread has 4 rows, or 1 if the keys are split.
//
//   for each workgroup (a tile of 32 or 8 rows, and a split of the keys)
//     for each block of 64 keys within the tile's bounds
//       for each 16 elements of the head
//         stage Q and K in shared memory, transposed
//         dots[own rows][4 own keys] += Q * K
//       logits, with the mask and the bias evaluated in place
//       online softmax: the 16 threads of a row pool its maximum, and store weights to shared
//       memory acc[own rows][every 16th column] += weights * V, which is read where it lies
//     pool each row's sum, and store acc / sum
#include <math.h>

#include "codegen/element/apply.h"
#include "codegen/element/attention.h"
#include "codegen/gpu/emitters.h"

// These fit the 128 threads and the 16 KB of shared memory that every Vulkan device has.
enum { THREAD_ROWS = 8, THREAD_COLUMNS = 16, MAX_OWN_ROWS = 4, OWN_KEYS = 4 };
enum { KEY_BLOCK = THREAD_COLUMNS * OWN_KEYS, DEPTH_STEP = THREAD_COLUMNS };
// Padding spreads a column over the banks, and keeps each row aligned for vector loads.
enum { ROW_PITCH = THREAD_ROWS * MAX_OWN_ROWS + 4, KEY_PITCH = KEY_BLOCK + 4 };
// Offsets in shared memory. What the threads of a row pool takes turns with the staged Q and K.
enum {
  STAGED_QUERIES = 0,                                     // [DEPTH_STEP][ROW_PITCH].
  POOLED = 0,                                             // [THREAD_COLUMNS][ROW_PITCH].
  STAGED_KEYS = STAGED_QUERIES + DEPTH_STEP * ROW_PITCH,  // [DEPTH_STEP][KEY_PITCH].
  WEIGHTS = STAGED_KEYS + DEPTH_STEP * KEY_PITCH,         // [KEY_BLOCK][ROW_PITCH].
  SHARED_WORDS = WEIGHTS + KEY_BLOCK * ROW_PITCH
};

typedef struct tile {
  plumb_gpu_kernel *k;
  plumb_code *c;
  plumb_flash f;
  int own_rows, own_columns;
  MlirValue x, y;  // The thread's column and row in the workgroup.
  MlirValue batch, split, first_row, row_count;
} tile;

// Rows beyond the last repeat it, and store nothing.
typedef struct row {
  MlirValue head, query, exists;
} row;

// The online softmax of a thread's rows. The three arrays are adjacent, so that a loop can carry
// them. Each thread sums the weights of its own keys only.
typedef struct softmax {
  int count;
  MlirValue *max, *sum, *acc;
} softmax;

static MlirValue below(plumb_code *c, MlirValue index, MlirValue end) {
  return plumb_code_min(c, index, plumb_code_plus(c, end, -1));
}

static row row_at(tile *t, MlirValue number) {
  number = plumb_code_add(t->c, t->first_row, number);
  row r = {.exists = plumb_code_less(t->c, number, t->row_count)};
  r.query = below(t->c, number, t->row_count);
  r.head = plumb_split_index(&t->k->e, &r.query, t->f.group);
  return r;
}

static MlirValue first_own_row(tile *t) { return plumb_code_times(t->c, t->y, t->own_rows); }

static plumb_lanes element(tile *t, const plumb_access *access, MlirValue start, MlirValue column) {
  return (plumb_lanes){plumb_flash_move(&t->f, access, start, -1, column),
                       plumb_dim_of(t->k->b, 0)};
}

static MlirValue shared_offset(tile *t, int base, MlirValue line, int pitch, MlirValue column) {
  MlirValue offset = plumb_code_add(t->c, plumb_code_times(t->c, line, pitch), column);
  return plumb_code_plus(t->c, offset, base);
}

static void load_shared(tile *t, MlirValue offset, int count, MlirValue *elements) {
  MlirType f32 = plumb_working_type(t->c, PLUMB_F32);
  MlirValue x = plumb_gpu_load_shared(t->k, f32, count > 1 ? count : 0, offset, 0);
  for (int i = 0; i < count; i++) elements[i] = count > 1 ? plumb_code_extract(t->c, x, i) : x;
}

static void store_shared(tile *t, MlirValue offset, int count, const MlirValue *elements) {
  MlirValue x = count > 1 ? plumb_code_from_elements(t->c, count, elements) : elements[0];
  plumb_gpu_store_shared(t->k, offset, 0, x);
}

static plumb_scope loop(tile *t, MlirValue end, int step, int count, MlirValue *values) {
  MlirValue zero = plumb_code_index(t->c, 0);
  return plumb_code_for(t->c, zero, end, plumb_code_index(t->c, step), count, values);
}

// Copies this thread's element of one line of Q or K to shared memory, or 0 beyond the head's end.
static void stage(tile *t, const plumb_access *access, MlirValue start, MlirValue depth,
                  MlirValue offset) {
  MlirValue size = plumb_gpu_dim(t->k, t->f.head_size);
  MlirValue x =
      plumb_flash_load(&t->f, access, element(t, access, start, below(t->c, depth, size)));
  MlirValue exists = plumb_code_less(t->c, depth, size);
  x = plumb_code_select(t->c, exists, x, plumb_flash_real(&t->f, 0));
  store_shared(t, offset, 1, &x);
}

static void stage_operands(tile *t, MlirValue first_key, MlirValue end, MlirValue first_depth) {
  plumb_code *c = t->c;
  const plumb_access *query = &t->f.operands[PLUMB_QUERY], *key = &t->f.operands[PLUMB_KEY];
  MlirValue depth = plumb_code_add(c, first_depth, t->x);
  for (int i = 0; i < t->own_rows; i++) {
    MlirValue line = plumb_code_plus(c, t->y, (int64_t)i * THREAD_ROWS);
    row r = row_at(t, line);
    MlirValue start = plumb_flash_row(&t->f, query, t->batch, r.head, r.query);
    stage(t, query, start, depth, shared_offset(t, STAGED_QUERIES, t->x, ROW_PITCH, line));
  }
  MlirValue head = plumb_flash_head(&t->f, key, t->batch);
  for (int i = 0; i < KEY_BLOCK; i += THREAD_ROWS) {
    MlirValue line = plumb_code_plus(c, t->y, i);
    MlirValue position = below(c, plumb_code_add(c, first_key, line), end);
    MlirValue start = plumb_flash_move(&t->f, key, head, -2, position);
    stage(t, key, start, depth, shared_offset(t, STAGED_KEYS, t->x, KEY_PITCH, line));
  }
}

// dots[i * OWN_KEYS + j] is the product of the thread's row i and its key j.
static void multiply_keys(tile *t, MlirValue first_key, MlirValue end, MlirValue *dots) {
  plumb_code *c = t->c;
  int count = t->own_rows * OWN_KEYS;
  for (int i = 0; i < count; i++) dots[i] = plumb_flash_real(&t->f, 0);
  MlirValue own_row = first_own_row(t), own_key = plumb_code_times(c, t->x, OWN_KEYS);
  plumb_scope steps = loop(t, plumb_gpu_dim(t->k, t->f.head_size), DEPTH_STEP, count, dots);
  stage_operands(t, first_key, end, steps.index);
  plumb_gpu_statement(t->k, "barrier");
  plumb_scope depth = loop(t, plumb_code_index(c, DEPTH_STEP), 1, count, dots);
  MlirValue queries[MAX_OWN_ROWS], keys[OWN_KEYS];
  load_shared(t, shared_offset(t, STAGED_QUERIES, depth.index, ROW_PITCH, own_row), t->own_rows,
              queries);
  load_shared(t, shared_offset(t, STAGED_KEYS, depth.index, KEY_PITCH, own_key), OWN_KEYS, keys);
  for (int i = 0; i < count; i++)
    dots[i] = plumb_code_fma(c, queries[i / OWN_KEYS], keys[i % OWN_KEYS], dots[i]);
  plumb_code_end(c, &depth);
  plumb_gpu_statement(t->k, "barrier");
  plumb_code_end(c, &steps);
}

// Turns the dot products into logits. A key beyond the end gets -inf.
static void apply_masks(tile *t, MlirValue first_key, MlirValue end, MlirValue *dots) {
  plumb_code *c = t->c;
  const plumb_flash *f = &t->f;
  MlirValue own_key = plumb_code_add(c, first_key, plumb_code_times(c, t->x, OWN_KEYS));
  for (int i = 0; i < t->own_rows; i++) {
    row r = row_at(t, plumb_code_plus(c, first_own_row(t), i));
    plumb_point start = plumb_flash_point(f, t->batch, r.head, r.query);
    for (int j = 0; j < OWN_KEYS; j++) {
      MlirValue key = plumb_code_plus(c, own_key, j), mask = {0}, bias = {0};
      plumb_point p = plumb_advance(f->e, &start, f->key_axis, below(c, key, end));
      if (f->mask_step >= 0) mask = plumb_value_at(f->e, &p, f->mask_step);
      if (f->bias_step >= 0) bias = plumb_value_at(f->e, &p, f->bias_step);
      MlirValue *x = &dots[i * OWN_KEYS + j], exists = plumb_code_less(c, key, end);
      *x = plumb_flash_logit(f, plumb_flash_score(f, *x), mask, bias);
      *x = plumb_code_select(c, exists, *x, plumb_flash_real(f, -INFINITY));
    }
  }
}

// Gives the 16 threads of each row the sum or the maximum of their values, in one order. It ends
// with no barrier, so one must come before the next write to the pool.
static void pool(tile *t, plumb_fn fn, MlirValue *values) {
  plumb_code *c = t->c;
  MlirValue own_row = first_own_row(t), others[MAX_OWN_ROWS];
  store_shared(t, shared_offset(t, POOLED, t->x, ROW_PITCH, own_row), t->own_rows, values);
  plumb_gpu_statement(t->k, "barrier");
  for (int i = 0; i < t->own_rows; i++)
    values[i] = plumb_flash_real(&t->f, fn == PLUMB_ADD ? 0 : -INFINITY);
  plumb_scope each = loop(t, plumb_code_index(c, THREAD_COLUMNS), 1, t->own_rows, values);
  load_shared(t, shared_offset(t, POOLED, each.index, ROW_PITCH, own_row), t->own_rows, others);
  for (int i = 0; i < t->own_rows; i++)
    values[i] = fn == PLUMB_ADD ? plumb_code_add(c, values[i], others[i])
                                : plumb_flash_max(&t->f, values[i], others[i]);
  plumb_code_end(c, &each);
}

static void update_softmax(tile *t, const MlirValue *logits, softmax *s) {
  plumb_code *c = t->c;
  MlirValue max[MAX_OWN_ROWS] = {{0}}, weights[OWN_KEYS][MAX_OWN_ROWS] = {{{0}}};
  for (int i = 0; i < t->own_rows; i++) {
    max[i] = s->max[i];
    for (int j = 0; j < OWN_KEYS; j++)
      max[i] = plumb_flash_max(&t->f, max[i], logits[i * OWN_KEYS + j]);
  }
  pool(t, PLUMB_MAX, max);
  for (int i = 0; i < t->own_rows; i++) {
    MlirValue shift = plumb_flash_shift(&t->f, max[i]);
    MlirValue rescale = plumb_flash_exp(&t->f, s->max[i], shift);
    s->max[i] = max[i];
    s->sum[i] = plumb_code_mul(c, s->sum[i], rescale);
    for (int j = i * t->own_columns; j < (i + 1) * t->own_columns; j++)
      s->acc[j] = plumb_code_mul(c, s->acc[j], rescale);
    for (int j = 0; j < OWN_KEYS; j++) {
      weights[j][i] = plumb_flash_exp(&t->f, logits[i * OWN_KEYS + j], shift);
      s->sum[i] = plumb_code_add(c, s->sum[i], weights[j][i]);
    }
  }
  MlirValue own_row = first_own_row(t), own_key = plumb_code_times(c, t->x, OWN_KEYS);
  for (int j = 0; j < OWN_KEYS; j++)
    store_shared(t, shared_offset(t, WEIGHTS + j * ROW_PITCH, own_key, ROW_PITCH, own_row),
                 t->own_rows, weights[j]);
  plumb_gpu_statement(t->k, "barrier");
}

static MlirValue own_column(tile *t, int j) {
  return plumb_code_plus(t->c, t->x, (int64_t)j * THREAD_COLUMNS);
}

static void multiply_values(tile *t, MlirValue first_key, MlirValue end, MlirValue *acc) {
  plumb_code *c = t->c;
  const plumb_access *value = &t->f.operands[PLUMB_VALUE];
  MlirValue head = plumb_flash_head(&t->f, value, t->batch), own_row = first_own_row(t);
  MlirValue size = plumb_gpu_dim(t->k, t->f.value_size), count = plumb_code_sub(c, end, first_key);
  count = plumb_code_min(c, count, plumb_code_index(c, KEY_BLOCK));
  plumb_scope keys = loop(t, count, 1, t->own_rows * t->own_columns, acc);
  MlirValue weights[MAX_OWN_ROWS];
  load_shared(t, shared_offset(t, WEIGHTS, keys.index, ROW_PITCH, own_row), t->own_rows, weights);
  MlirValue start =
      plumb_flash_move(&t->f, value, head, -2, plumb_code_add(c, first_key, keys.index));
  for (int j = 0; j < t->own_columns; j++) {
    MlirValue column = below(c, own_column(t, j), size);
    MlirValue x = plumb_flash_load(&t->f, value, element(t, value, start, column));
    for (int i = 0; i < t->own_rows; i++) {
      MlirValue *sum = &acc[i * t->own_columns + j];
      *sum = plumb_code_fma(c, weights[i], x, *sum);
    }
  }
  plumb_code_end(c, &keys);
}

static void store_if(tile *t, MlirValue condition, MlirValue start, MlirValue column, MlirValue x) {
  plumb_scope wanted = plumb_code_if(t->c, condition, 0, NULL);
  plumb_flash_store(&t->f, element(t, &t->f.result, start, column), x);
  plumb_code_end(t->c, &wanted);
}

static void store_result(tile *t, const softmax *s) {
  plumb_code *c = t->c;
  const plumb_flash *f = &t->f;
  MlirValue size = plumb_gpu_dim(t->k, f->value_size);
  for (int i = 0; i < t->own_rows; i++) {
    row r = row_at(t, plumb_code_plus(c, first_own_row(t), i));
    MlirValue start = plumb_flash_row(f, &f->result, t->batch, r.head, r.query);
    if (f->op.splits) {
      start = plumb_flash_move(f, &f->result, start, -2, t->split);
      MlirValue is_first = plumb_code_equal(c, t->x, plumb_code_index(c, 0));
      is_first = plumb_code_binary(c, "arith.andi", is_first, r.exists);
      store_if(t, is_first, start, plumb_code_plus(c, size, PLUMB_PARTIAL_MAX), s->max[i]);
      store_if(t, is_first, start, plumb_code_plus(c, size, PLUMB_PARTIAL_SUM), s->sum[i]);
    }
    for (int j = 0; j < t->own_columns; j++) {
      MlirValue x = s->acc[i * t->own_columns + j], column = own_column(t, j);
      if (!f->op.splits) x = plumb_flash_normalize(f, x, s->sum[i]);
      MlirValue exists = plumb_code_less(c, column, size);
      store_if(t, plumb_code_binary(c, "arith.andi", exists, r.exists), start, column, x);
    }
  }
}

// Stores the tile's result for the keys from range[0] to range[1].
static softmax attend_to_range(tile *t, const MlirValue range[2]) {
  plumb_code *c = t->c;
  softmax s = {.count = t->own_rows * (2 + t->own_columns)};
  s.max = PLUMB_NEW(t->k->b->arena, MlirValue, (size_t)s.count);
  s.sum = s.max + t->own_rows;
  s.acc = s.sum + t->own_rows;
  for (int i = 0; i < s.count; i++)
    s.max[i] = plumb_flash_real(&t->f, i < t->own_rows ? -INFINITY : 0);
  plumb_scope blocks =
      plumb_code_for(c, range[0], range[1], plumb_code_index(c, KEY_BLOCK), s.count, s.max);
  MlirValue logits[MAX_OWN_ROWS * OWN_KEYS] = {{0}};
  multiply_keys(t, blocks.index, range[1], logits);
  apply_masks(t, blocks.index, range[1], logits);
  update_softmax(t, logits, &s);
  multiply_values(t, blocks.index, range[1], s.acc);
  plumb_code_end(c, &blocks);
  pool(t, PLUMB_ADD, s.sum);
  store_result(t, &s);
  return s;
}

// Whether every row of the tile saw a key. All threads get the same answer.
static MlirValue all_rows_see_keys(tile *t, const softmax *s) {
  plumb_code *c = t->c;
  plumb_gpu_statement(t->k, "barrier");
  store_shared(t, shared_offset(t, POOLED, t->x, ROW_PITCH, first_own_row(t)), t->own_rows, s->max);
  plumb_gpu_statement(t->k, "barrier");
  MlirValue all = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1), max;
  plumb_scope rows = loop(t, plumb_code_index(c, (int64_t)THREAD_ROWS * t->own_rows), 1, 1, &all);
  load_shared(t, plumb_code_plus(c, rows.index, POOLED), 1, &max);
  all = plumb_code_binary(c, "arith.andi", all, plumb_flash_may_skip(&t->f, max));
  plumb_code_end(c, &rows);
  plumb_gpu_statement(t->k, "barrier");
  return all;
}

static void attend_within_bounds(tile *t, const MlirValue all[2]) {
  plumb_code *c = t->c;
  MlirValue state[PLUMB_ATTEMPT_VALUES] = {all[1], all[0]};
  plumb_scope rows = loop(t, plumb_code_index(c, (int64_t)THREAD_ROWS * t->own_rows), 1, 2, state);
  row r = row_at(t, rows.index);
  plumb_flash_widen_range(&t->f, t->batch, r.head, r.query, state);
  plumb_code_end(c, &rows);
  plumb_scope attempts = plumb_flash_begin_attempts(&t->f, state);
  softmax s = attend_to_range(t, state);
  plumb_flash_end_attempts(&t->f, &attempts, all_rows_see_keys(t, &s));
}

void plumb_gpu_emit_flash_attention(plumb_gpu_kernel *k) {
  tile t = {.k = k, .c = k->c, .f = plumb_read_flash(&k->e)};
  const plumb_flash *f = &t.f;
  int64_t value_size = plumb_dim_range(f->value_size).high;
  t.own_rows = f->op.splits ? 1 : MAX_OWN_ROWS;
  t.own_columns = (int)((value_size + THREAD_COLUMNS - 1) / THREAD_COLUMNS);
  int tile_rows = THREAD_ROWS * t.own_rows;
  plumb_dim rows = plumb_dim_mul(f->group, f->queries), tiles = plumb_dim_ceil_div(rows, tile_rows);
  plumb_dim splits = f->op.splits ? f->op.splits : plumb_dim_of(k->b, 1);
  k->unit.threads = THREAD_ROWS * THREAD_COLUMNS;
  k->call.work = plumb_dim_mul(plumb_dim_mul(f->batch, splits), tiles);
  // Loads are clamped to the last element of a value, so it must have one.
  k->condition = plumb_dim_less(plumb_dim_of(k->b, 0), f->value_size);
  (void)plumb_gpu_reserve_shared(k, SHARED_WORDS);

  t.y = k->thread;
  t.x = plumb_split_index(&k->e, &t.y, plumb_dim_of(k->b, THREAD_COLUMNS));
  t.batch = k->workgroup;
  t.first_row = plumb_code_times(t.c, plumb_split_index(&k->e, &t.batch, tiles), tile_rows);
  t.split = plumb_split_index(&k->e, &t.batch, splits);
  t.row_count = plumb_gpu_dim(k, rows);
  MlirValue range[2];
  plumb_flash_split_range(f, t.split, range);
  plumb_gpu_wait_for_earlier_launches(k);
  if (f->has_bounds && f->op.splits) plumb_flash_narrow_range(f, t.batch, range);
  if (f->has_bounds && !f->op.splits) attend_within_bounds(&t, range);
  else (void)attend_to_range(&t, range);
}
