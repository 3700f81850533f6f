// decode.c: attention for a few queries, with the keys split among tasks.
//
// Its time is that of reading K and V, so all the query heads of a group use a block while it is in
// the cache. The state of each row's online softmax is the op's result, and is updated there.
//
//   for each task (one split of the keys of one K and V head)      threads take these
//     for each block of 96 keys
//       for each query of each head of the group
//         logits = K[keys, :] * query      a vector of keys at a time, each summed along the head
//         online softmax of the logits
//         acc = acc * rescale + weights * V[keys, :]
#include <math.h>

#include "codegen/cpu/flash/flash.h"

// Weighted values are summed in this many vectors at once, which hides the latency of the adds.
enum { VALUE_VECTORS = 4, MAX_LANES = 16 };

typedef struct decode {
  plumb_cpu_flash *a;
  MlirValue logits;  // In scratch, for one row and one block.
  MlirValue batch, split;
  MlirValue head, query, partial;  // Of the current row. The last is its offset in the result.
} decode;

static plumb_scope row_loop(decode *t) {
  plumb_cpu_flash *a = t->a;
  const plumb_flash *f = &a->f;
  plumb_scope rows = plumb_cpu_loop(a->k, plumb_dim_mul(f->group, f->queries), 0, NULL);
  t->query = rows.index;
  t->head = plumb_split_index(&a->k->e, &t->query, f->group);
  t->partial = plumb_flash_row(f, &f->result, t->batch, t->head, t->query);
  t->partial = plumb_flash_move(f, &f->result, t->partial, -2, t->split);
  return rows;
}

static plumb_lanes statistic(decode *t, int which) {
  const plumb_flash *f = &t->a->f;
  MlirValue column = plumb_cpu_dim(t->a->k, plumb_dim_plus(f->value_size, which));
  return plumb_cpu_contiguous(t->a->k, plumb_flash_move(f, &f->result, t->partial, -1, column), 0);
}

// The lanes of the row's accumulator from `first` on, which stop short of the statistics.
static plumb_lanes accumulator(decode *t, MlirValue first, int lanes) {
  plumb_access values = t->a->f.result;
  values.view.shape.dims[values.view.shape.rank - 1] = t->a->f.value_size;
  return plumb_row_lanes(t->a, &values, t->partial, first, lanes);
}

static void clear_partials(decode *t) {
  plumb_cpu_flash *a = t->a;
  plumb_emitter *e = &a->k->e;
  MlirValue zero = plumb_flash_real(&a->f, 0), lowest = plumb_flash_real(&a->f, -INFINITY);
  plumb_scope rows = row_loop(t);
  e->store(e, &a->f.result, statistic(t, PLUMB_PARTIAL_MAX), lowest);
  e->store(e, &a->f.result, statistic(t, PLUMB_PARTIAL_SUM), zero);
  plumb_scope columns = plumb_cpu_loop(a->k, a->f.value_size, 0, NULL);
  e->store(e, &a->f.result, accumulator(t, columns.index, 0), zero);
  plumb_code_end(a->c, &columns);
  plumb_code_end(a->c, &rows);
}

// A vector of a row of an operand, with zeros beyond the row's end.
static MlirValue load_row(plumb_cpu_flash *a, const plumb_access *access, MlirValue row,
                          MlirValue first, int count) {
  plumb_lanes lanes = plumb_row_lanes(a, access, row, first, count);
  MlirValue x = a->k->e.load(&a->k->e, access, lanes);
  return lanes.mask.ptr ? plumb_code_select(a->c, lanes.mask, x, plumb_flash_real(&a->f, 0)) : x;
}

// The dot products of the query with a vector's worth of keys. Keys beyond `last` repeat it.
static MlirValue multiply_keys(decode *t, MlirValue first, MlirValue last) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  const plumb_access *query = &a->f.operands[PLUMB_QUERY], *key = &a->f.operands[PLUMB_KEY];
  MlirValue query_row = plumb_flash_row(&a->f, query, t->batch, t->head, t->query);
  MlirValue head = plumb_flash_head(&a->f, key, t->batch), rows[MAX_LANES] = {{0}};
  MlirValue dots[MAX_LANES] = {{0}};
  for (int i = 0; i < a->lanes; i++) {
    MlirValue position = plumb_code_min(c, plumb_code_plus(c, first, i), last);
    rows[i] = plumb_flash_move(&a->f, key, head, -2, position);
    dots[i] = plumb_code_splat(c, plumb_flash_real(&a->f, 0), a->lanes);
  }
  plumb_scope depth =
      plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.head_size), a->lanes, a->lanes, dots);
  MlirValue x = load_row(a, query, query_row, depth.index, a->lanes);
  for (int i = 0; i < a->lanes; i++)
    dots[i] = plumb_code_fma(c, x, load_row(a, key, rows[i], depth.index, a->lanes), dots[i]);
  plumb_code_end(c, &depth);
  plumb_transpose_vectors(c, dots, a->lanes);
  for (int half = a->lanes / 2; half; half /= 2)
    for (int i = 0; i < half; i++) dots[i] = plumb_code_add(c, dots[i], dots[i + half]);
  return dots[0];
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

// Stores the row's logits for the block, and returns the maximum of those and of `old_max`.
static MlirValue compute_logits(decode *t, plumb_key_block block, MlirValue old_max) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_point start = plumb_flash_point(&a->f, t->batch, t->head, t->query);
  (void)plumb_stage_masks(a, &start, plumb_code_index(c, 1), block);
  MlirValue last = plumb_code_plus(c, plumb_code_add(c, block.first, block.count), -1);
  MlirValue max = plumb_code_splat(c, old_max, a->lanes);
  plumb_scope keys = plumb_flash_loop(a, block.count, a->lanes, 1, &max);
  MlirValue dots = multiply_keys(t, plumb_code_add(c, block.first, keys.index), last);
  MlirValue mask = plumb_load_scratch(a, a->masks, keys.index, a->lanes);
  MlirValue bias = plumb_load_scratch(a, a->biases, keys.index, a->lanes);
  MlirValue logits = plumb_staged_logit(a, plumb_flash_score(&a->f, dots), mask, bias);
  MlirValue exists = plumb_lanes_before(a, keys.index, block.count, a->lanes);
  logits = plumb_code_select(c, exists, logits, plumb_flash_real(&a->f, -INFINITY));
  plumb_store_scratch(a, t->logits, keys.index, logits);
  max = plumb_flash_max(&a->f, max, logits);
  plumb_code_end(c, &keys);
  return across_lanes(a, PLUMB_MAX, max);
}

static void multiply_values(decode *t, plumb_key_block block, MlirValue rescale) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_emitter *e = &a->k->e;
  const plumb_access *value = &a->f.operands[PLUMB_VALUE];
  int lanes = VALUE_VECTORS * a->lanes;
  MlirValue start = plumb_flash_head(&a->f, value, t->batch);
  start = plumb_flash_move(&a->f, value, start, -2, block.first);
  plumb_scope columns = plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.value_size), lanes, 0, NULL);
  MlirValue acc = plumb_code_splat(c, plumb_flash_real(&a->f, 0), lanes);
  plumb_scope keys = plumb_flash_loop(a, block.count, 1, 1, &acc);
  MlirValue row = plumb_flash_move(&a->f, value, start, -2, keys.index);
  MlirValue values = e->load(e, value, plumb_row_lanes(a, value, row, columns.index, lanes));
  acc = plumb_code_fma(c, plumb_load_scratch(a, t->logits, keys.index, 0), values, acc);
  plumb_code_end(c, &keys);
  plumb_lanes place = accumulator(t, columns.index, lanes);
  acc = plumb_code_fma(c, e->load(e, &a->f.result, place), rescale, acc);
  e->store(e, &a->f.result, place, acc);
  plumb_code_end(c, &columns);
}

static void attend_to_block(decode *t, plumb_key_block block) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_emitter *e = &a->k->e;
  plumb_lanes max_place = statistic(t, PLUMB_PARTIAL_MAX);
  MlirValue old_max = e->load(e, &a->f.result, max_place);
  MlirValue max = compute_logits(t, block, old_max);
  e->store(e, &a->f.result, max_place, max);

  MlirValue shift = plumb_flash_shift(&a->f, max);
  MlirValue sum = plumb_code_splat(c, plumb_flash_real(&a->f, 0), a->lanes);
  plumb_scope keys = plumb_flash_loop(a, block.count, a->lanes, 1, &sum);
  MlirValue weights =
      plumb_flash_exp(&a->f, plumb_load_scratch(a, t->logits, keys.index, a->lanes), shift);
  plumb_store_scratch(a, t->logits, keys.index, weights);
  sum = plumb_code_add(c, sum, weights);
  plumb_code_end(c, &keys);
  sum = across_lanes(a, PLUMB_ADD, sum);

  MlirValue rescale = plumb_flash_exp(&a->f, old_max, shift);
  plumb_lanes sum_place = statistic(t, PLUMB_PARTIAL_SUM);
  sum = plumb_code_fma(c, e->load(e, &a->f.result, sum_place), rescale, sum);
  e->store(e, &a->f.result, sum_place, sum);
  multiply_values(t, block, rescale);
}

void plumb_emit_decode(plumb_cpu_flash *a) {
  plumb_cpu_kernel *k = a->k;
  plumb_code *c = a->c;
  plumb_dim size = plumb_dim_of(k->b, PLUMB_KEY_BLOCK);
  decode t = {.a = a};
  t.logits = plumb_flash_scratch(a, size);
  a->masks = plumb_flash_scratch(a, size);
  a->biases = plumb_flash_scratch(a, size);

  plumb_dim has_queries = plumb_dim_less(plumb_dim_of(k->b, 0), a->f.queries);
  plumb_set_task_count(k, plumb_dim_mul(plumb_dim_mul(a->f.batch, a->f.op.splits), has_queries));
  plumb_scope tasks = plumb_code_for(c, k->begin, k->end, plumb_code_index(c, 1), 0, NULL);
  t.batch = tasks.index;
  t.split = plumb_split_index(&k->e, &t.batch, a->f.op.splits);
  clear_partials(&t);
  MlirValue range[2];
  plumb_flash_split_range(&a->f, t.split, range);
  plumb_key_block block;
  plumb_scope blocks = plumb_block_loop(a, range, &block);
  plumb_scope rows = row_loop(&t);
  attend_to_block(&t, block);
  plumb_code_end(c, &rows);
  plumb_code_end(c, &blocks);
  plumb_code_end(c, &tasks);
}
