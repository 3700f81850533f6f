// decode.c: attention for a few queries, with the keys split among tasks.
//
// Its time should be that of reading K and V. So a vector of either is loaded and widened once for
// a tile of MR *rows*, which are the queries of all the heads of a group. Vectors run along the
// head. While one of K and V is multiplied, the next block of the other is prefetched.
//
//   for each task (one split of the keys of one K and V head)      threads take these
//     copy the queries to scratch, as f32
//     for each block of 96 keys within the bounds
//       for each MR rows
//         for each 4 keys: dots[MR][4] = Q[rows, :] * K[keys, :]   in registers, one vector each
//         for each row: sum the lanes of its dots, mask them, and update its online softmax
//         acc[rows, :] = acc * rescale + weights[rows, keys] * V[keys, :]
//     store each row's accumulator, maximum and sum
#include <math.h>

#include "codegen/cpu/flash/flash.h"

// Four keys fill the 128 bits within which shuffles are cheapest.
enum { KEY_TILE = 4, MAX_ACCUMULATORS = 24, MAX_LANES = 16, CACHE_LINE = 64 };
// Beyond this many elements, a row is long enough for the hardware's prefetcher.
enum { MAX_PREFETCH = 256 };

typedef struct decode {
  plumb_cpu_flash *a;
  int mr, value_vectors;  // The register tile of weights * V.
  plumb_dim rows;         // Rounded up to whole tiles. Those beyond the last repeat it.
  plumb_dim query_pitch, acc_pitch;
  // In scratch, for each row. Its sum is a vector, whose lanes are added at the end.
  MlirValue queries, acc, max, sum;
  // In scratch, for each row of the current tile: a vector for each KEY_TILE keys of the block, a
  // weight for each key, and one factor.
  MlirValue dots, weights, rescale;
  MlirValue batch;
} decode;

static plumb_query_row row_at(decode *t, MlirValue number) {
  plumb_cpu_flash *a = t->a;
  plumb_dim last = plumb_dim_plus(plumb_dim_mul(a->f.group, a->f.queries), -1);
  plumb_query_row r = {.query = plumb_code_min(a->c, number, plumb_cpu_dim(a->k, last))};
  r.head = plumb_split_index(&a->k->e, &r.query, a->f.group);
  return r;
}

static MlirValue offset_in(decode *t, MlirValue line, plumb_dim pitch, MlirValue column) {
  plumb_code *c = t->a->c;
  return plumb_code_add(c, plumb_code_mul(c, line, plumb_cpu_dim(t->a->k, pitch)), column);
}

static MlirValue zeros(plumb_cpu_flash *a) {
  return plumb_code_splat(a->c, plumb_flash_real(&a->f, 0), a->lanes);
}

// A vector of a row of an operand, with zeros beyond the row's end.
static MlirValue load_row(plumb_cpu_flash *a, const plumb_access *access, MlirValue start,
                          MlirValue first) {
  plumb_lanes lanes = plumb_row_lanes(a, access, start, first, a->lanes);
  MlirValue x = plumb_flash_load(&a->f, access, lanes);
  return lanes.mask.ptr ? plumb_code_select(a->c, lanes.mask, x, plumb_flash_real(&a->f, 0)) : x;
}

static void copy_queries(decode *t) {
  plumb_cpu_flash *a = t->a;
  const plumb_access *query = &a->f.operands[PLUMB_QUERY];
  plumb_scope rows = plumb_cpu_loop(a->k, t->rows, 0, NULL);
  plumb_query_row r = row_at(t, rows.index);
  MlirValue start = plumb_flash_row(&a->f, query, t->batch, r.head, r.query);
  plumb_scope columns = plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.head_size), a->lanes, 0, NULL);
  MlirValue x = load_row(a, query, start, columns.index);
  plumb_store_scratch(a, t->queries, offset_in(t, rows.index, t->query_pitch, columns.index), x);
  plumb_code_end(a->c, &columns);
  plumb_code_end(a->c, &rows);
}

// Where a key's row of K or of V begins.
static MlirValue row_of_key(decode *t, const plumb_access *access, MlirValue head, MlirValue key) {
  return plumb_flash_move(&t->a->f, access, head, -2, key);
}

// Prefetches `count` elements of K or V, if its rows are contiguous. They need not exist.
static void prefetch(decode *t, const plumb_access *access, MlirValue offset, int64_t count) {
  plumb_cpu_kernel *k = t->a->k;
  if (!plumb_dim_is(access->view.strides[access->view.shape.rank - 1], 1)) return;
  MlirValue memory = plumb_cpu_pointer(k, access->pointer);
  for (int64_t i = 0; i < count && i < MAX_PREFETCH;
       i += CACHE_LINE / (int64_t)plumb_type_size(access->type))
    plumb_cpu_prefetch(
        k, plumb_cpu_address(k, memory, access->type, plumb_code_plus(k->c, offset, i)));
}

// Sums each group of `group` lanes in each of group / unit vectors down to `unit` lanes, and
// returns a vector whose groups hold those sums in order. Each round halves a group by adding its
// halves, and interleaves two vectors. That is x86's unpack, and not its horizontal add, which is
// slow.
static MlirValue add_within_groups(plumb_cpu_flash *a, MlirValue *vectors, int unit, int group) {
  for (int count = group / unit / 2, run = unit; count; count /= 2, run *= 2) {
    int64_t low[MAX_LANES], high[MAX_LANES];
    for (int lane = 0; lane < a->lanes; lane++) {
      int number = lane % group / run;  // Of its run of lanes. The odd ones come from the second.
      low[lane] = number % 2 * a->lanes + lane / group * group + number / 2 * run + lane % run;
      high[lane] = low[lane] + group / 2;
    }
    for (int i = 0, from = 0; i < count; i++, from += 2) {
      MlirValue x = vectors[from], y = vectors[from + 1];
      MlirValue half = plumb_code_shuffle(a->c, x, y, a->lanes, low);
      vectors[i] = plumb_code_add(a->c, half, plumb_code_shuffle(a->c, x, y, a->lanes, high));
    }
  }
  return vectors[0];
}

static MlirValue dots_offset(decode *t, MlirValue tile_row, MlirValue key) {
  plumb_code *c = t->a->c;
  MlirValue offset = plumb_code_add(c, plumb_code_times(c, tile_row, PLUMB_KEY_BLOCK), key);
  return plumb_code_times(c, offset, t->a->lanes / KEY_TILE);
}

// Leaves a vector for each row and each KEY_TILE keys. Lane i has a part of the dot product with
// key i % KEY_TILE. Keys beyond the last repeat it.
static void multiply_keys(decode *t, plumb_key_block block, MlirValue first_row) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  const plumb_access *key = &a->f.operands[PLUMB_KEY], *value = &a->f.operands[PLUMB_VALUE];
  MlirValue key_head = plumb_flash_head(&a->f, key, t->batch);
  MlirValue value_head = plumb_flash_head(&a->f, value, t->batch);
  MlirValue last = plumb_code_plus(c, plumb_code_add(c, block.first, block.count), -1);
  plumb_scope keys = plumb_flash_loop(a, block.count, KEY_TILE, 0, NULL);
  MlirValue first = plumb_code_add(c, block.first, keys.index);
  MlirValue starts[KEY_TILE], dots[MAX_ACCUMULATORS] = {{0}}, queries[MAX_ACCUMULATORS] = {{0}};
  for (int j = 0; j < KEY_TILE; j++) {
    MlirValue position = plumb_code_min(c, plumb_code_plus(c, first, j), last);
    starts[j] = row_of_key(t, key, key_head, position);
    prefetch(t, value, row_of_key(t, value, value_head, position),
             plumb_dim_range(a->f.value_size).low);
  }
  for (int i = 0; i < t->mr * KEY_TILE; i++) dots[i] = zeros(a);
  plumb_scope depth =
      plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.head_size), a->lanes, t->mr * KEY_TILE, dots);
  for (int i = 0; i < t->mr; i++) {
    MlirValue offset = offset_in(t, plumb_code_plus(c, first_row, i), t->query_pitch, depth.index);
    queries[i] = plumb_load_scratch(a, t->queries, offset, a->lanes);
  }
  for (int j = 0; j < KEY_TILE; j++) {
    MlirValue x = load_row(a, key, starts[j], depth.index);
    for (int i = 0; i < t->mr; i++)
      dots[i * KEY_TILE + j] = plumb_code_fma(c, queries[i], x, dots[i * KEY_TILE + j]);
  }
  plumb_code_end(c, &depth);
  for (int i = 0; i < t->mr; i++) {
    MlirValue sums = add_within_groups(a, &dots[(size_t)i * KEY_TILE], 1, KEY_TILE);
    plumb_store_scratch(a, t->dots, dots_offset(t, plumb_code_index(c, i), keys.index), sums);
  }
  plumb_code_end(c, &keys);
}

// The sum or the maximum of a vector's lanes.
static MlirValue across_lanes(plumb_cpu_flash *a, plumb_fn fn, MlirValue x) {
  for (int half = a->lanes / 2; half; half /= 2) {
    MlirValue low = plumb_code_slice(a->c, x, 0, half);
    MlirValue high = plumb_code_slice(a->c, x, half, half);
    x = fn == PLUMB_ADD ? plumb_code_add(a->c, low, high) : plumb_flash_max(&a->f, low, high);
  }
  return plumb_code_extract(a->c, x, 0);
}

// The heads of one query are neighbouring rows, and usually share what the first of them staged.
static void stage_masks(decode *t, plumb_key_block block, plumb_query_row r) {
  plumb_cpu_flash *a = t->a;
  const plumb_flash *f = &a->f;
  MlirValue zero = plumb_code_index(a->c, 0);
  plumb_scope needed =
      plumb_code_if(a->c, plumb_code_equal(a->c, a->shares_masks ? r.head : zero, zero), 0, NULL);
  plumb_point start = plumb_flash_point(f, t->batch, r.head, r.query);
  (void)plumb_stage_masks(a, &start, plumb_code_index(a->c, 1), block);
  plumb_code_end(a->c, &needed);
}

// Stores a row's logits for the block, and returns the maximum of those and of `old_max`.
static MlirValue compute_logits(decode *t, plumb_key_block block, MlirValue tile_row,
                                MlirValue logits, MlirValue old_max) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  MlirValue max = plumb_code_splat(c, old_max, a->lanes);
  plumb_scope keys = plumb_flash_loop(a, block.count, a->lanes, 1, &max);
  MlirValue parts[MAX_LANES / KEY_TILE] = {{0}}, first = dots_offset(t, tile_row, keys.index);
  for (int i = 0; i < a->lanes / KEY_TILE; i++)
    parts[i] =
        plumb_load_scratch(a, t->dots, plumb_code_plus(c, first, (int64_t)i * a->lanes), a->lanes);
  MlirValue scores = plumb_flash_score(&a->f, add_within_groups(a, parts, KEY_TILE, a->lanes));
  MlirValue mask = plumb_load_scratch(a, a->masks, keys.index, a->lanes);
  MlirValue bias = plumb_load_scratch(a, a->biases, keys.index, a->lanes);
  MlirValue x = plumb_staged_logit(a, scores, mask, bias);
  MlirValue exists = plumb_lanes_before(a, keys.index, block.count, a->lanes);
  x = plumb_code_select(c, exists, x, plumb_flash_real(&a->f, -INFINITY));
  plumb_store_scratch(a, logits, keys.index, x);
  max = plumb_flash_max(&a->f, max, x);
  plumb_code_end(c, &keys);
  return across_lanes(a, PLUMB_MAX, max);
}

static void update_softmax(decode *t, plumb_key_block block, MlirValue first_row) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_scope rows = plumb_flash_loop(a, plumb_code_index(c, t->mr), 1, 0, NULL);
  MlirValue number = plumb_code_add(c, first_row, rows.index);
  stage_masks(t, block, row_at(t, number));
  MlirValue weights = plumb_cpu_address(a->k, t->weights, PLUMB_F32,
                                        plumb_code_times(c, rows.index, PLUMB_KEY_BLOCK));
  MlirValue old_max = plumb_load_scratch(a, t->max, number, 0);
  MlirValue max = compute_logits(t, block, rows.index, weights, old_max);
  plumb_store_scratch(a, t->max, number, max);

  MlirValue shift = plumb_flash_shift(&a->f, max), sum = zeros(a);
  MlirValue rescale = plumb_flash_exp(&a->f, old_max, shift);
  plumb_store_scratch(a, t->rescale, rows.index, rescale);
  plumb_scope keys = plumb_flash_loop(a, block.count, a->lanes, 1, &sum);
  MlirValue x = plumb_flash_exp(&a->f, plumb_load_scratch(a, weights, keys.index, a->lanes), shift);
  plumb_store_scratch(a, weights, keys.index, x);
  sum = plumb_code_add(c, sum, x);
  plumb_code_end(c, &keys);
  MlirValue offset = plumb_code_times(c, number, a->lanes);
  sum = plumb_code_fma(c, plumb_load_scratch(a, t->sum, offset, a->lanes), rescale, sum);
  plumb_store_scratch(a, t->sum, offset, sum);
  plumb_code_end(c, &rows);
}

static void multiply_values(decode *t, plumb_key_block block, MlirValue first_row) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  const plumb_access *key = &a->f.operands[PLUMB_KEY], *value = &a->f.operands[PLUMB_VALUE];
  int vectors = t->value_vectors, width = vectors * a->lanes;
  MlirValue values = row_of_key(t, value, plumb_flash_head(&a->f, value, t->batch), block.first);
  MlirValue next_keys = plumb_flash_head(&a->f, key, t->batch);
  next_keys = row_of_key(t, key, next_keys, plumb_code_add(c, block.first, block.count));
  plumb_scope columns = plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.value_size), width, 0, NULL);
  MlirValue acc[MAX_ACCUMULATORS] = {{0}}, weights[MAX_ACCUMULATORS] = {{0}};
  for (int i = 0; i < t->mr * vectors; i++) acc[i] = zeros(a);

  plumb_scope keys = plumb_flash_loop(a, block.count, 1, t->mr * vectors, acc);
  prefetch(t, key, plumb_code_add(c, row_of_key(t, key, next_keys, keys.index), columns.index),
           width);
  MlirValue start = row_of_key(t, value, values, keys.index);
  for (int i = 0; i < t->mr; i++) {
    MlirValue offset = plumb_code_plus(c, keys.index, (int64_t)i * PLUMB_KEY_BLOCK);
    weights[i] = plumb_load_scratch(a, t->weights, offset, 0);
  }
  for (int j = 0; j < vectors; j++) {
    MlirValue column = plumb_code_plus(c, columns.index, (int64_t)j * a->lanes);
    MlirValue x =
        plumb_flash_load(&a->f, value, plumb_row_lanes(a, value, start, column, a->lanes));
    for (int i = 0; i < t->mr; i++)
      acc[i * vectors + j] = plumb_code_fma(c, weights[i], x, acc[i * vectors + j]);
  }
  plumb_code_end(c, &keys);

  for (int i = 0; i < t->mr; i++) {
    MlirValue rescale = plumb_load_scratch(a, t->rescale, plumb_code_index(c, i), 0);
    MlirValue first = offset_in(t, plumb_code_plus(c, first_row, i), t->acc_pitch, columns.index);
    for (int j = 0; j < vectors; j++) {
      MlirValue offset = plumb_code_plus(c, first, (int64_t)j * a->lanes);
      MlirValue old = plumb_load_scratch(a, t->acc, offset, a->lanes);
      plumb_store_scratch(a, t->acc, offset, plumb_code_fma(c, old, rescale, acc[i * vectors + j]));
    }
  }
  plumb_code_end(c, &columns);
}

static void store_partials(decode *t, MlirValue split) {
  plumb_cpu_flash *a = t->a;
  const plumb_flash *f = &a->f;
  plumb_scope rows = plumb_cpu_loop(a->k, plumb_dim_mul(f->group, f->queries), 0, NULL);
  plumb_query_row r = row_at(t, rows.index);
  MlirValue start = plumb_flash_row(f, &f->result, t->batch, r.head, r.query);
  start = plumb_flash_move(f, &f->result, start, -2, split);

  plumb_access values = f->result;  // Its rows stop short of the statistics.
  values.view.shape.dims[values.view.shape.rank - 1] = f->value_size;
  MlirValue size = plumb_cpu_dim(a->k, f->value_size);
  plumb_scope columns = plumb_flash_loop(a, size, a->lanes, 0, NULL);
  MlirValue x = plumb_load_scratch(a, t->acc, offset_in(t, rows.index, t->acc_pitch, columns.index),
                                   a->lanes);
  plumb_flash_store(f, plumb_row_lanes(a, &values, start, columns.index, a->lanes), x);
  plumb_code_end(a->c, &columns);

  MlirValue statistics[PLUMB_PARTIAL_STATISTICS];
  statistics[PLUMB_PARTIAL_MAX] = plumb_load_scratch(a, t->max, rows.index, 0);
  x = plumb_load_scratch(a, t->sum, plumb_code_times(a->c, rows.index, a->lanes), a->lanes);
  statistics[PLUMB_PARTIAL_SUM] = across_lanes(a, PLUMB_ADD, x);
  for (int i = 0; i < PLUMB_PARTIAL_STATISTICS; i++) {
    MlirValue column = plumb_code_plus(a->c, size, i);
    plumb_flash_store(f, plumb_row_lanes(a, &f->result, start, column, 0), statistics[i]);
  }
  plumb_code_end(a->c, &rows);
}

// Both matmuls have as many accumulators as the f32 microkernel. The tiles divide a group as evenly
// as they can, and the vectors of a value exactly.
static void choose_tiles(decode *t) {
  const plumb_cpu_flash *a = t->a;
  const plumb_microkernel *f32 =
      plumb_choose_microkernel(a->k->facts.microkernels, PLUMB_F32, PLUMB_F32);
  int accumulators = f32->mr * f32->nr_vectors, max_rows = accumulators / KEY_TILE;
  plumb_dim rows = a->f.group;
  if (plumb_dim_is_static(a->f.queries)) rows = plumb_dim_mul(rows, a->f.queries);
  int64_t count = plumb_dim_is_static(rows) && plumb_dim_value(rows) ? plumb_dim_value(rows) : 1;
  int64_t tiles = (count + max_rows - 1) / max_rows;
  t->mr = (int)((count + tiles - 1) / tiles);

  plumb_dim vectors = plumb_dim_ceil_div(a->f.value_size, a->lanes);
  bool is_known = plumb_dim_is_static(vectors) && plumb_dim_value(vectors);
  t->value_vectors = is_known ? accumulators / t->mr : 1;
  while (is_known && plumb_dim_value(vectors) % t->value_vectors) t->value_vectors--;
}

void plumb_emit_decode(plumb_cpu_flash *a) {
  plumb_cpu_kernel *k = a->k;
  plumb_code *c = a->c;
  const plumb_flash *f = &a->f;
  decode t = {.a = a};
  choose_tiles(&t);
  t.rows = plumb_dim_times(plumb_dim_ceil_div(plumb_dim_mul(f->group, f->queries), t.mr), t.mr);
  t.query_pitch = plumb_padded_size(a, f->head_size);
  t.acc_pitch = plumb_padded_size(a, f->value_size);
  plumb_dim block_size = plumb_dim_of(k->b, PLUMB_KEY_BLOCK);
  plumb_dim acc_size = plumb_dim_mul(t.rows, t.acc_pitch);
  plumb_dim sum_size = plumb_dim_times(t.rows, a->lanes);
  t.queries = plumb_flash_scratch(a, plumb_dim_mul(t.rows, t.query_pitch));
  t.acc = plumb_flash_scratch(a, acc_size);
  t.max = plumb_flash_scratch(a, t.rows);
  t.sum = plumb_flash_scratch(a, sum_size);
  t.dots = plumb_flash_scratch(a, plumb_dim_times(block_size, t.mr * a->lanes / KEY_TILE));
  t.weights = plumb_flash_scratch(a, plumb_dim_times(block_size, t.mr));
  t.rescale = plumb_flash_scratch(a, plumb_dim_of(k->b, t.mr));
  a->masks = plumb_flash_scratch(a, block_size);
  a->biases = plumb_flash_scratch(a, block_size);

  plumb_dim has_rows = plumb_dim_less(plumb_dim_of(k->b, 0), t.rows);
  plumb_set_task_count(k, plumb_dim_mul(plumb_dim_mul(f->batch, f->op.splits), has_rows));
  plumb_scope tasks = plumb_code_for(c, k->begin, k->end, plumb_code_index(c, 1), 0, NULL);
  t.batch = tasks.index;
  MlirValue split = plumb_split_index(&k->e, &t.batch, f->op.splits), range[2];
  copy_queries(&t);
  plumb_fill_scratch(a, t.acc, acc_size, 0);
  plumb_fill_scratch(a, t.max, t.rows, -INFINITY);
  plumb_fill_scratch(a, t.sum, sum_size, 0);
  plumb_flash_split_range(f, split, range);
  if (f->has_bounds) plumb_flash_narrow_range(f, t.batch, range);
  plumb_key_block block;
  plumb_scope blocks = plumb_block_loop(a, range, &block);
  plumb_scope tiles = plumb_flash_loop(a, plumb_cpu_dim(k, t.rows), t.mr, 0, NULL);
  multiply_keys(&t, block, tiles.index);
  update_softmax(&t, block, tiles.index);
  multiply_values(&t, block, tiles.index);
  plumb_code_end(c, &tiles);
  plumb_code_end(c, &blocks);
  store_partials(&t, split);
  plumb_code_end(c, &tasks);
}
