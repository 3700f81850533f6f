// simt.c: attention's loop over the keys by FMAs, for any types and any GPU.
//
// A workgroup is 8 by 16 threads. A thread has 4 rows, or 1 if the keys are split.
//
//   for each block of 64 keys
//     for each 16 elements of the head
//       stage Q and K in shared memory, transposed
//       dots[own rows][4 own keys] += Q * K
//     online softmax                         a row's 16 threads pool its maximum in shared memory
//     store the weights to shared memory
//     acc[own rows][every 16th column] += weights * V                     V is read where it lies
//   pool each row's sum
#include <math.h>

#include "codegen/element/apply.h"
#include "codegen/gpu/flash/flash.h"

// These fit the 16 KB of shared memory that every Vulkan device has.
enum { THREAD_COLUMNS = 16, THREAD_ROWS = PLUMB_FLASH_THREADS / THREAD_COLUMNS, OWN_KEYS = 4 };
enum { KEY_BLOCK = THREAD_COLUMNS * OWN_KEYS, DEPTH_STEP = THREAD_COLUMNS };
// Padding spreads a column over the banks, and keeps each row aligned for vector loads.
enum { ROW_PITCH = THREAD_ROWS * PLUMB_MAX_OWN_ROWS + 4, KEY_PITCH = KEY_BLOCK + 4 };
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
  const plumb_gpu_flash *flash;
  const plumb_flash *f;
  int own_rows, own_columns;
  MlirValue x, y;  // The thread's column and row in the workgroup.
} tile;

// The online softmax of a thread's rows. The three arrays are adjacent, so that a loop can carry
// them. Each thread sums the weights of its own keys only.
typedef struct softmax {
  int count;
  MlirValue *max, *sum, *acc;
} softmax;

static MlirValue first_own_row(tile *t) { return plumb_code_times(t->c, t->y, t->own_rows); }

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
static void stage(tile *t, plumb_attention_operand operand, MlirValue start, MlirValue depth,
                  MlirValue offset) {
  MlirValue size = plumb_gpu_dim(t->k, t->f->head_size);
  MlirValue x =
      plumb_gpu_flash_element(t->flash, operand, start, plumb_clamp_below(t->c, depth, size));
  MlirValue exists = plumb_code_less(t->c, depth, size);
  x = plumb_code_select(t->c, exists, x, plumb_flash_real(t->f, 0));
  store_shared(t, offset, 1, &x);
}

static void stage_operands(tile *t, MlirValue first_key, MlirValue end, MlirValue first_depth) {
  plumb_code *c = t->c;
  const plumb_access *query = &t->f->operands[PLUMB_QUERY], *key = &t->f->operands[PLUMB_KEY];
  MlirValue depth = plumb_code_add(c, first_depth, t->x);
  for (int i = 0; i < t->own_rows; i++) {
    MlirValue line = plumb_code_plus(c, t->y, (int64_t)i * THREAD_ROWS);
    plumb_gpu_flash_row r = plumb_gpu_flash_row_at(t->flash, line);
    MlirValue start = plumb_flash_row(t->f, query, t->flash->batch, r.head, r.query);
    stage(t, PLUMB_QUERY, start, depth, shared_offset(t, STAGED_QUERIES, t->x, ROW_PITCH, line));
  }
  MlirValue head = plumb_flash_head(t->f, key, t->flash->batch);
  for (int i = 0; i < KEY_BLOCK; i += THREAD_ROWS) {
    MlirValue line = plumb_code_plus(c, t->y, i);
    MlirValue position = plumb_clamp_below(c, plumb_code_add(c, first_key, line), end);
    MlirValue start = plumb_flash_move(t->f, key, head, -2, position);
    stage(t, PLUMB_KEY, start, depth, shared_offset(t, STAGED_KEYS, t->x, KEY_PITCH, line));
  }
}

// dots[i * OWN_KEYS + j] is the product of the thread's row i and its key j.
static void multiply_keys(tile *t, MlirValue first_key, MlirValue end, MlirValue *dots) {
  plumb_code *c = t->c;
  int count = t->own_rows * OWN_KEYS;
  for (int i = 0; i < count; i++) dots[i] = plumb_flash_real(t->f, 0);
  MlirValue own_row = first_own_row(t), own_key = plumb_code_times(c, t->x, OWN_KEYS);
  plumb_scope steps = loop(t, plumb_gpu_dim(t->k, t->f->head_size), DEPTH_STEP, count, dots);
  stage_operands(t, first_key, end, steps.index);
  plumb_gpu_statement(t->k, "barrier");
  plumb_scope depth = loop(t, plumb_code_index(c, DEPTH_STEP), 1, count, dots);
  MlirValue queries[PLUMB_MAX_OWN_ROWS], keys[OWN_KEYS];
  load_shared(t, shared_offset(t, STAGED_QUERIES, depth.index, ROW_PITCH, own_row), t->own_rows,
              queries);
  load_shared(t, shared_offset(t, STAGED_KEYS, depth.index, KEY_PITCH, own_key), OWN_KEYS, keys);
  for (int i = 0; i < count; i++)
    dots[i] = plumb_code_fma(c, queries[i / OWN_KEYS], keys[i % OWN_KEYS], dots[i]);
  plumb_code_end(c, &depth);
  plumb_gpu_statement(t->k, "barrier");
  plumb_code_end(c, &steps);
}

static MlirValue own_row_at(tile *t, int i) { return plumb_code_plus(t->c, first_own_row(t), i); }

static void apply_masks(tile *t, MlirValue first_key, MlirValue end, MlirValue *dots) {
  plumb_code *c = t->c;
  MlirValue own_key = plumb_code_add(c, first_key, plumb_code_times(c, t->x, OWN_KEYS));
  MlirValue keys[OWN_KEYS];
  for (int j = 0; j < OWN_KEYS; j++) keys[j] = plumb_code_plus(c, own_key, j);
  for (int i = 0; i < t->own_rows; i++, dots += OWN_KEYS)
    plumb_gpu_flash_logits(t->flash, own_row_at(t, i), OWN_KEYS, keys, end, dots);
}

// Gives the 16 threads of each row the sum or the maximum of their values, in one order. It ends
// with no barrier, so one must come before the next write to the pool.
static void pool(tile *t, plumb_fn fn, MlirValue *values) {
  plumb_code *c = t->c;
  MlirValue own_row = first_own_row(t), others[PLUMB_MAX_OWN_ROWS];
  store_shared(t, shared_offset(t, POOLED, t->x, ROW_PITCH, own_row), t->own_rows, values);
  plumb_gpu_statement(t->k, "barrier");
  for (int i = 0; i < t->own_rows; i++)
    values[i] = plumb_flash_real(t->f, fn == PLUMB_ADD ? 0 : -INFINITY);
  plumb_scope each = loop(t, plumb_code_index(c, THREAD_COLUMNS), 1, t->own_rows, values);
  load_shared(t, shared_offset(t, POOLED, each.index, ROW_PITCH, own_row), t->own_rows, others);
  for (int i = 0; i < t->own_rows; i++)
    values[i] = fn == PLUMB_ADD ? plumb_code_add(c, values[i], others[i])
                                : plumb_flash_max(t->f, values[i], others[i]);
  plumb_code_end(c, &each);
}

static void update_softmax(tile *t, const MlirValue *logits, softmax *s) {
  plumb_code *c = t->c;
  MlirValue max[PLUMB_MAX_OWN_ROWS] = {{0}}, weights[OWN_KEYS][PLUMB_MAX_OWN_ROWS] = {{{0}}};
  for (int i = 0; i < t->own_rows; i++) {
    max[i] = s->max[i];
    for (int j = 0; j < OWN_KEYS; j++)
      max[i] = plumb_flash_max(t->f, max[i], logits[i * OWN_KEYS + j]);
  }
  pool(t, PLUMB_MAX, max);
  for (int i = 0; i < t->own_rows; i++) {
    MlirValue shift = plumb_flash_shift(t->f, max[i]);
    MlirValue rescale = plumb_flash_exp(t->f, s->max[i], shift);
    s->max[i] = max[i];
    s->sum[i] = plumb_code_mul(c, s->sum[i], rescale);
    for (int j = i * t->own_columns; j < (i + 1) * t->own_columns; j++)
      s->acc[j] = plumb_code_mul(c, s->acc[j], rescale);
    for (int j = 0; j < OWN_KEYS; j++) {
      weights[j][i] = plumb_flash_exp(t->f, logits[i * OWN_KEYS + j], shift);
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
  const plumb_access *value = &t->f->operands[PLUMB_VALUE];
  MlirValue head = plumb_flash_head(t->f, value, t->flash->batch), own_row = first_own_row(t);
  MlirValue size = plumb_gpu_dim(t->k, t->f->value_size), count = plumb_code_sub(c, end, first_key);
  count = plumb_code_min(c, count, plumb_code_index(c, KEY_BLOCK));
  plumb_scope keys = loop(t, count, 1, t->own_rows * t->own_columns, acc);
  MlirValue weights[PLUMB_MAX_OWN_ROWS];
  load_shared(t, shared_offset(t, WEIGHTS, keys.index, ROW_PITCH, own_row), t->own_rows, weights);
  MlirValue start =
      plumb_flash_move(t->f, value, head, -2, plumb_code_add(c, first_key, keys.index));
  for (int j = 0; j < t->own_columns; j++) {
    MlirValue column = plumb_clamp_below(c, own_column(t, j), size);
    MlirValue x = plumb_gpu_flash_element(t->flash, PLUMB_VALUE, start, column);
    for (int i = 0; i < t->own_rows; i++) {
      MlirValue *sum = &acc[i * t->own_columns + j];
      *sum = plumb_code_fma(c, weights[i], x, *sum);
    }
  }
  plumb_code_end(c, &keys);
}

static plumb_gpu_flash_result key_loop(void *user, const MlirValue range[2]) {
  tile *t = user;
  plumb_code *c = t->c;
  softmax s = {.count = t->own_rows * (2 + t->own_columns)};
  s.max = PLUMB_NEW(t->k->b->arena, MlirValue, (size_t)s.count);
  s.sum = s.max + t->own_rows;
  s.acc = s.sum + t->own_rows;
  for (int i = 0; i < s.count; i++)
    s.max[i] = plumb_flash_real(t->f, i < t->own_rows ? -INFINITY : 0);
  plumb_scope blocks =
      plumb_code_for(c, range[0], range[1], plumb_code_index(c, KEY_BLOCK), s.count, s.max);
  MlirValue logits[PLUMB_MAX_OWN_ROWS * OWN_KEYS] = {{0}};
  multiply_keys(t, blocks.index, range[1], logits);
  apply_masks(t, blocks.index, range[1], logits);
  update_softmax(t, logits, &s);
  multiply_values(t, blocks.index, range[1], s.acc);
  plumb_code_end(c, &blocks);
  pool(t, PLUMB_ADD, s.sum);

  plumb_gpu_flash_result own = {
      .row_count = t->own_rows, .column_count = t->own_columns, .acc = s.acc};
  own.is_leader = plumb_code_equal(c, t->x, plumb_code_index(c, 0));
  own.columns = PLUMB_NEW(t->k->b->arena, MlirValue, (size_t)t->own_columns);
  for (int j = 0; j < t->own_columns; j++) own.columns[j] = own_column(t, j);
  for (int i = 0; i < t->own_rows; i++) {
    own.rows[i] = own_row_at(t, i);
    own.max[i] = s.max[i];
    own.sum[i] = s.sum[i];
  }
  return own;
}

void plumb_gpu_attend_by_fmas(plumb_gpu_flash *flash) {
  plumb_gpu_kernel *k = flash->k;
  tile t = {.k = k, .c = k->c, .flash = flash, .f = &flash->f, .y = k->thread};
  int64_t value_size = plumb_dim_range(t.f->value_size).high;
  t.own_rows = t.f->op.splits ? 1 : PLUMB_MAX_OWN_ROWS;
  t.own_columns = (int)((value_size + THREAD_COLUMNS - 1) / THREAD_COLUMNS);
  t.x = plumb_split_index(&k->e, &t.y, plumb_dim_of(k->b, THREAD_COLUMNS));
  flash->rows = THREAD_ROWS * t.own_rows;
  // Up to 168 registers serve 16 accumulators. Given more, ptxas unrolls until it spills.
  k->unit.resident_workgroups = t.own_rows * t.own_columns <= 16 ? 3 : 2;
  (void)plumb_gpu_reserve_shared(k, SHARED_WORDS);
  plumb_gpu_attend(flash, key_loop, &t);
}
