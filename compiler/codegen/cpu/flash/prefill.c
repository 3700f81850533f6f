// prefill.c: attention for many queries.
//
// A *row* is a query of one head. The heads of a group are neighbouring rows, so that they share
// the work on K, V and the mask, and a tile spans few positions of a causal mask. Everything in
// scratch is transposed, so that a row is a SIMD lane. The softmax then needs no reduction across
// lanes, and both matmuls broadcast their left operand, K or V, from where it lies.
//
//   for each task (a tile of 64 rows)                       threads take these
//     Qt = transpose(the tile's queries)
//     for each block of 96 keys within the tile's bounds
//       evaluate the mask and the bias, and widen the block of K and of V if they are 16-bit
//       for each panel of the tile (4, 2 or 1 vectors)
//         St[keys, panel] = K[keys, :] * Qt[:, panel]       6 keys at a time, in registers
//         apply the mask and the bias, unless they change nothing in this block
//         online softmax of St, in place
//         acc[:, panel] = acc * rescale + Vt[:, keys] * St  6 columns of V at a time
//     result = transpose(acc / sum)
//
// If Q, K and V are in int16, the loops are the same, and each step of a matmul takes a k-group.
#include "codegen/cpu/flash/prefill.h"

#include <math.h>

#include "codegen/element/apply.h"
#include "ir/encoding/scaled_blocks.h"

enum { MAX_LANES = 16 };
// The k-groups in a block of a column of V, without its trailer.
enum { VALUE_GROUPS = PLUMB_KEY_BLOCK / 2 };

typedef struct prefill {
  plumb_cpu_flash *a;
  bool is_int16;
  MlirValue queries, scores, acc;      // In scratch, as [head size, keys or value size][ROW_TILE].
  MlirValue max, sum;                  // In scratch, as [ROW_TILE].
  MlirValue widened[PLUMB_VALUE + 1];  // In scratch, for a K or V that is not f32: one block.
  // The heads whose rows are interleaved: those of a group, or 1 if their masks differ.
  plumb_dim heads;
  // Of the current task. The lanes beyond its last row compute values that nothing keeps.
  MlirValue batch, first_head, first_row, row_count;
} prefill;

static MlirValue clamped(plumb_code *c, MlirValue first, int distance, MlirValue count) {
  MlirValue last = plumb_code_plus(c, count, -1);
  return plumb_code_min(c, plumb_code_plus(c, first, distance), last);
}

// Row `first` + `distance` of the tile, or its last.
static plumb_query_row row_at(prefill *t, MlirValue first, int distance) {
  plumb_code *c = t->a->c;
  plumb_query_row r = {
      .query = plumb_code_add(c, t->first_row, clamped(c, first, distance, t->row_count))};
  r.head = plumb_code_add(c, t->first_head, plumb_split_index(&t->a->k->e, &r.query, t->heads));
  return r;
}

// Where a row of the tile begins in Q or in the result.
static MlirValue row_of(prefill *t, const plumb_access *access, MlirValue first, int distance) {
  plumb_query_row r = row_at(t, first, distance);
  return plumb_flash_row(&t->a->f, access, t->batch, r.head, r.query);
}

static void pack_queries(prefill *t) {
  plumb_cpu_flash *a = t->a;
  const plumb_access *query = &a->f.operands[PLUMB_QUERY];
  plumb_scope rows = plumb_flash_loop(a, t->row_count, a->lanes, 0, NULL);
  plumb_scope columns = plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.head_size), a->lanes, 0, NULL);
  MlirValue square[MAX_LANES];
  for (int i = 0; i < a->lanes; i++) {
    MlirValue row = row_of(t, query, rows.index, i);
    square[i] =
        plumb_flash_load(&a->f, query, plumb_row_lanes(a, query, row, columns.index, a->lanes));
  }
  plumb_transpose_vectors(a->c, square, a->lanes);
  MlirValue corner = offset_in(a->c, columns.index, rows.index);
  for (int i = 0; i < a->lanes; i++)
    plumb_store_scratch(a, t->queries, plumb_code_plus(a->c, corner, (int64_t)i * ROW_TILE),
                        square[i]);
  plumb_code_end(a->c, &columns);
  plumb_code_end(a->c, &rows);
}

static void store_result(prefill *t) {
  plumb_cpu_flash *a = t->a;
  const plumb_access *result = &a->f.result;
  plumb_scope rows = plumb_flash_loop(a, t->row_count, a->lanes, 0, NULL);
  MlirValue sum = plumb_load_scratch(a, t->sum, rows.index, a->lanes);
  plumb_scope columns =
      plumb_flash_loop(a, plumb_cpu_dim(a->k, a->f.value_size), a->lanes, 0, NULL);
  MlirValue square[MAX_LANES], corner = offset_in(a->c, columns.index, rows.index);
  for (int i = 0; i < a->lanes; i++) {
    MlirValue offset = plumb_code_plus(a->c, corner, (int64_t)i * ROW_TILE);
    square[i] = plumb_flash_normalize(&a->f, plumb_load_scratch(a, t->acc, offset, a->lanes), sum);
  }
  plumb_transpose_vectors(a->c, square, a->lanes);
  // The last row is stored last, over what the lanes beyond it left there.
  for (int i = a->lanes - 1; i >= 0; i--) {
    MlirValue row = row_of(t, result, rows.index, i);
    plumb_flash_store(&a->f, plumb_row_lanes(a, result, row, columns.index, a->lanes), square[i]);
  }
  plumb_code_end(a->c, &columns);
  plumb_code_end(a->c, &rows);
}

// A block of K or V, as the left operand of a matmul.
typedef struct left_operand {
  MlirValue start;  // A pointer.
  MlirValue rows;
  plumb_dim row_stride;
  tile_product product;  // All but its rows.
} left_operand;

// acc[r] = Σ left[row + r, k] * right[k, panel]. Rows beyond the last repeat it.
static void microkernel(prefill *t, const left_operand *left, MlirValue row, MlirValue *acc) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  tile_product x = left->product;
  MlirValue row_stride = plumb_cpu_dim(a->k, left->row_stride);
  for (int r = 0; r < a->mr; r++) {
    MlirValue offset = plumb_code_mul(c, clamped(c, row, r, left->rows), row_stride);
    x.rows[r] = plumb_cpu_address(a->k, left->start, PLUMB_F32, offset);
  }
  if (t->is_int16) {
    plumb_multiply_int16_tile(a, &x, acc);
    return;
  }
  for (int r = 0; r < a->mr; r++)
    acc[r] = plumb_code_splat(c, plumb_flash_real(&a->f, 0), x.p.lanes);
  plumb_scope depth = plumb_flash_loop(a, x.depth, 1, a->mr, acc);
  MlirValue y = plumb_load_scratch(a, x.right, offset_in(c, depth.index, x.p.first), x.p.lanes);
  MlirValue step = plumb_code_mul(c, depth.index, plumb_cpu_dim(a->k, x.depth_stride));
  for (int r = 0; r < a->mr; r++)
    acc[r] = plumb_code_fma(c, plumb_load_scratch(a, x.rows[r], step, 0), y, acc[r]);
  plumb_code_end(c, &depth);
}

static plumb_dim row_size(const plumb_access *access) {
  return access->view.shape.dims[access->view.shape.rank - 1];
}

static MlirValue first_row_of(prefill *t, const plumb_access *access, plumb_key_block block) {
  MlirValue head = plumb_flash_head(&t->a->f, access, t->batch);
  return plumb_flash_move(&t->a->f, access, head, -2, block.first);
}

// Each element of K and V is broadcast once for each panel, so a narrow one is widened beforehand.
static void widen_block(prefill *t, plumb_attention_operand operand, plumb_key_block block) {
  plumb_cpu_flash *a = t->a;
  const plumb_access *access = &a->f.operands[operand];
  MlirValue start = first_row_of(t, access, block);
  MlirValue pitch = plumb_cpu_dim(a->k, plumb_padded_size(a, row_size(access)));
  plumb_scope keys = plumb_flash_loop(a, block.count, 1, 0, NULL);
  MlirValue from = plumb_flash_move(&a->f, access, start, -2, keys.index);
  MlirValue to = plumb_code_mul(a->c, keys.index, pitch);
  plumb_scope columns = plumb_flash_loop(a, pitch, a->lanes, 0, NULL);
  MlirValue x =
      plumb_flash_load(&a->f, access, plumb_row_lanes(a, access, from, columns.index, a->lanes));
  plumb_store_scratch(a, t->widened[operand], plumb_code_add(a->c, to, columns.index), x);
  plumb_code_end(a->c, &columns);
  plumb_code_end(a->c, &keys);
}

// The block of K or of V, with a row for each key.
static left_operand block_of(prefill *t, plumb_attention_operand operand, plumb_key_block block) {
  plumb_cpu_kernel *k = t->a->k;
  const plumb_access *access = &t->a->f.operands[operand];
  left_operand x = {.start = t->widened[operand], .rows = block.count};
  x.product.depth = plumb_cpu_dim(k, row_size(access));
  if (x.start.ptr) {
    x.row_stride = plumb_padded_size(t->a, row_size(access));
    x.product.depth_stride = plumb_dim_of(k->b, 1);
  } else {
    MlirValue memory = plumb_cpu_pointer(k, access->pointer);
    x.start = plumb_cpu_address(k, memory, PLUMB_F32, first_row_of(t, access, block));
    x.row_stride = access->view.strides[access->view.shape.rank - 2];
    x.product.depth_stride = access->view.strides[access->view.shape.rank - 1];
  }
  return x;
}

// K[keys, :] * Qt[:, panel]
static left_operand keys_by_queries(prefill *t, plumb_key_block block, panel p) {
  plumb_code *c = t->a->c;
  left_operand x = block_of(t, PLUMB_KEY, block);
  x.product.right = t->queries;
  x.product.p = p;
  if (!t->is_int16) return x;
  x.product.trailer = plumb_dim_value(t->a->f.head_size) - PLUMB_TRAILER_LANES;
  x.product.depth = plumb_code_index(c, x.product.trailer);
  return x;
}

// Vt[:, keys] * St
static left_operand values_by_weights(prefill *t, plumb_key_block block, panel p) {
  plumb_code *c = t->a->c;
  if (t->is_int16) {
    MlirValue number = plumb_code_quotient(c, block.first, plumb_code_index(c, PLUMB_KEY_BLOCK));
    MlirValue even = plumb_code_plus(c, block.count, 1);
    block.first = plumb_code_times(c, number, VALUE_GROUPS + PLUMB_TRAILER_LANES);
    block.count = plumb_code_quotient(c, even, plumb_code_index(c, 2));
  }
  left_operand x = block_of(t, PLUMB_VALUE, block);
  return (left_operand){.start = x.start,
                        .rows = x.product.depth,
                        .row_stride = x.product.depth_stride,
                        .product = {.depth = x.rows,
                                    .depth_stride = x.row_stride,
                                    .right = t->scores,
                                    .p = p,
                                    .trailer = VALUE_GROUPS}};
}

// Stores the scores, and returns the maximum of those and of `max`.
static MlirValue multiply_keys(prefill *t, plumb_key_block block, panel p, MlirValue max) {
  plumb_cpu_flash *a = t->a;
  left_operand keys = keys_by_queries(t, block, p);
  plumb_scope rows = plumb_flash_loop(a, keys.rows, a->mr, 1, &max);
  MlirValue acc[PLUMB_MAX_MR], corner = offset_in(a->c, rows.index, p.first);
  microkernel(t, &keys, rows.index, acc);
  for (int r = 0; r < a->mr; r++) {
    MlirValue score = plumb_flash_score(&a->f, acc[r]);
    plumb_store_scratch(a, t->scores, plumb_code_plus(a->c, corner, (int64_t)r * ROW_TILE), score);
    max = plumb_flash_max(&a->f, max, score);
  }
  plumb_code_end(a->c, &rows);
  return max;
}

static void multiply_values(prefill *t, plumb_key_block block, panel p, MlirValue rescale) {
  plumb_cpu_flash *a = t->a;
  left_operand values = values_by_weights(t, block, p);
  plumb_scope rows = plumb_flash_loop(a, values.rows, a->mr, 0, NULL);
  MlirValue acc[PLUMB_MAX_MR], corner = offset_in(a->c, rows.index, p.first);
  microkernel(t, &values, rows.index, acc);
  for (int r = 0; r < a->mr; r++) {
    MlirValue offset = plumb_code_plus(a->c, corner, (int64_t)r * ROW_TILE);
    MlirValue old = plumb_load_scratch(a, t->acc, offset, p.lanes);
    plumb_store_scratch(a, t->acc, offset, plumb_code_fma(a->c, old, rescale, acc[r]));
  }
  plumb_code_end(a->c, &rows);
}

// A square of the staged masks or biases, transposed to have a row in each lane. `starts` are the
// offsets of the rows' queries.
static void load_staged(plumb_cpu_flash *a, MlirValue staged, const MlirValue *starts,
                        MlirValue key, MlirValue *square) {
  for (int i = 0; i < a->lanes; i++)
    square[i] = plumb_load_scratch(a, staged, plumb_code_add(a->c, starts[i], key), a->lanes);
  plumb_transpose_vectors(a->c, square, a->lanes);
}

// Turns the scores into logits, and returns the maximum of those and of `max`.
static MlirValue apply_masks(prefill *t, plumb_key_block block, panel p, MlirValue max) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_scope vectors = plumb_flash_loop(a, plumb_code_index(c, p.lanes), a->lanes, 0, NULL);
  MlirValue row = plumb_code_add(c, p.first, vectors.index), starts[MAX_LANES] = {{0}};
  MlirValue first_query = row_at(t, plumb_code_index(c, 0), 0).query;
  for (int i = 0; i < a->lanes; i++) {
    MlirValue staged_row = plumb_code_sub(c, row_at(t, row, i).query, first_query);
    starts[i] = plumb_code_times(c, staged_row, PLUMB_KEY_BLOCK);
  }
  plumb_scope keys = plumb_flash_loop(a, block.count, a->lanes, 0, NULL);
  MlirValue masks[MAX_LANES] = {{0}}, biases[MAX_LANES] = {{0}};
  if (a->f.mask_step >= 0) load_staged(a, a->masks, starts, keys.index, masks);
  if (a->f.bias_step >= 0) load_staged(a, a->biases, starts, keys.index, biases);
  MlirValue corner = offset_in(c, keys.index, row);
  for (int i = 0; i < a->lanes; i++) {
    MlirValue offset = plumb_code_plus(c, corner, (int64_t)i * ROW_TILE);
    MlirValue score = plumb_load_scratch(a, t->scores, offset, a->lanes);
    plumb_store_scratch(a, t->scores, offset, plumb_staged_logit(a, score, masks[i], biases[i]));
  }
  plumb_code_end(c, &keys);
  plumb_code_end(c, &vectors);
  keys = plumb_flash_loop(a, block.count, 1, 1, &max);
  MlirValue logit = plumb_load_scratch(a, t->scores, offset_in(c, keys.index, p.first), p.lanes);
  max = plumb_flash_max(&a->f, max, logit);
  plumb_code_end(c, &keys);
  return max;
}

static void attend_to_block(prefill *t, plumb_key_block block, panel p, MlirValue is_masked) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  MlirValue old_max = plumb_load_scratch(a, t->max, p.first, p.lanes);
  MlirValue max = multiply_keys(t, block, p, old_max);
  if (a->f.mask_step >= 0 || a->f.bias_step >= 0) {
    plumb_scope masked = plumb_code_if(c, is_masked, 1, &max);
    max = apply_masks(t, block, p, old_max);
    plumb_code_end(c, &masked);
  }
  plumb_store_scratch(a, t->max, p.first, max);

  MlirValue shift = plumb_flash_shift(&a->f, max);
  MlirValue sums[2];  // Of the weights, and in int16 of their squares.
  sums[0] = plumb_code_splat(c, plumb_flash_real(&a->f, 0), p.lanes);
  sums[1] = plumb_code_splat(c, plumb_flash_real(&a->f, PLUMB_LEAST_SQUARED_WEIGHTS), p.lanes);
  plumb_scope keys = plumb_flash_loop(a, block.count, 1, t->is_int16 ? 2 : 1, sums);
  MlirValue offset = offset_in(c, keys.index, p.first);
  MlirValue logit = plumb_load_scratch(a, t->scores, offset, p.lanes);
  MlirValue weight = t->is_int16 ? plumb_apply_rough_exp(c, plumb_code_sub(c, logit, shift))
                                 : plumb_flash_exp(&a->f, logit, shift);
  plumb_store_scratch(a, t->scores, offset, weight);
  sums[0] = plumb_code_add(c, sums[0], weight);
  if (t->is_int16) sums[1] = plumb_code_fma(c, weight, weight, sums[1]);
  plumb_code_end(c, &keys);
  if (t->is_int16) plumb_quantize_attention_weights(a, t->scores, block.count, p, sums[1]);

  MlirValue rescale = plumb_flash_exp(&a->f, old_max, shift);
  MlirValue old_sum = plumb_load_scratch(a, t->sum, p.first, p.lanes);
  plumb_store_scratch(a, t->sum, p.first, plumb_code_fma(c, old_sum, rescale, sums[0]));
  multiply_values(t, block, p, rescale);
}

// A matrix in scratch has spare rows for the microkernel's and the transposition's last steps.
static plumb_dim matrix_size(plumb_dim rows) {
  return plumb_dim_times(plumb_dim_plus(rows, MAX_LANES), ROW_TILE);
}

static void attend_to_range(prefill *t, const MlirValue range[2]) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  plumb_dim tile = plumb_dim_of(a->k->b, ROW_TILE);
  plumb_fill_scratch(a, t->max, tile, -INFINITY);
  plumb_fill_scratch(a, t->sum, tile, 0);
  plumb_fill_scratch(a, t->acc, matrix_size(a->f.value_size), 0);
  int wide = a->lanes * a->microkernel->nr_vectors;
  MlirValue in_wide_panels = plumb_code_plus(c, t->row_count, a->lanes - 1);
  in_wide_panels = plumb_code_quotient(c, in_wide_panels, plumb_code_index(c, wide));
  in_wide_panels = plumb_code_times(c, in_wide_panels, wide);
  plumb_query_row first = row_at(t, plumb_code_index(c, 0), 0);
  MlirValue last_query = row_at(t, t->row_count, 0).query;
  MlirValue queries = plumb_code_plus(c, plumb_code_sub(c, last_query, first.query), 1);
  plumb_point start = plumb_flash_point(&a->f, t->batch, first.head, first.query);

  plumb_key_block block;
  plumb_scope blocks = plumb_block_loop(a, range, &block);
  MlirValue is_masked = plumb_stage_masks(a, &start, queries, block);
  for (plumb_attention_operand i = PLUMB_KEY; i <= PLUMB_VALUE; i++)
    if (t->widened[i].ptr) widen_block(t, i, block);
  plumb_scope panels = plumb_flash_loop(a, in_wide_panels, wide, 0, NULL);
  attend_to_block(t, block, (panel){panels.index, wide}, is_masked);
  plumb_code_end(c, &panels);
  panels = plumb_code_for(c, in_wide_panels, t->row_count, plumb_code_index(c, a->lanes), 0, NULL);
  attend_to_block(t, block, (panel){panels.index, a->lanes}, is_masked);
  plumb_code_end(c, &panels);
  plumb_code_end(c, &blocks);
}

static void attend_within_bounds(prefill *t, const MlirValue all[2]) {
  plumb_cpu_flash *a = t->a;
  plumb_code *c = a->c;
  MlirValue state[PLUMB_ATTEMPT_VALUES] = {all[1], all[0]};
  plumb_scope rows = plumb_flash_loop(a, t->row_count, 1, 2, state);
  plumb_query_row r = row_at(t, rows.index, 0);
  plumb_flash_widen_range(&a->f, t->batch, r.head, r.query, state);
  plumb_code_end(c, &rows);

  if (t->is_int16) {  // V's blocks begin at multiples of their length.
    MlirValue rest = plumb_code_remainder(c, state[0], plumb_code_index(c, PLUMB_KEY_BLOCK));
    state[0] = plumb_code_sub(c, state[0], rest);
  }
  plumb_scope attempts = plumb_flash_begin_attempts(&a->f, state);
  attend_to_range(t, state);
  MlirValue may_skip = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
  rows = plumb_flash_loop(a, t->row_count, 1, 1, &may_skip);
  MlirValue max = plumb_load_scratch(a, t->max, rows.index, 0);
  may_skip = plumb_code_binary(c, "arith.andi", may_skip, plumb_flash_may_skip(&a->f, max));
  plumb_code_end(c, &rows);
  plumb_flash_end_attempts(&a->f, &attempts, may_skip);
}

void plumb_emit_prefill(plumb_cpu_flash *a) {
  plumb_cpu_kernel *k = a->k;
  plumb_code *c = a->c;
  const plumb_flash *f = &a->f;
  plumb_dim tile = plumb_dim_of(k->b, ROW_TILE), block = plumb_dim_times(tile, PLUMB_KEY_BLOCK);
  prefill t = {.a = a, .is_int16 = plumb_has_scaled_operands(k->b, &f->op)};
  if (t.is_int16) plumb_view_as_k_groups(a);
  t.queries = plumb_flash_scratch(a, matrix_size(f->head_size));
  t.scores = plumb_flash_scratch(a, t.is_int16 ? plumb_dim_add(block, tile) : block);
  t.acc = plumb_flash_scratch(a, matrix_size(f->value_size));
  t.max = plumb_flash_scratch(a, tile);
  t.sum = plumb_flash_scratch(a, tile);
  for (int i = PLUMB_KEY; i <= PLUMB_VALUE; i++) {
    if (f->operands[i].type == PLUMB_F32) continue;
    plumb_dim pitch = plumb_padded_size(a, row_size(&f->operands[i]));
    t.widened[i] = plumb_flash_scratch(a, plumb_dim_times(pitch, PLUMB_KEY_BLOCK));
  }
  if (f->mask_step >= 0) a->masks = plumb_flash_scratch(a, block);
  if (f->bias_step >= 0) a->biases = plumb_flash_scratch(a, block);

  plumb_dim one = plumb_dim_of(k->b, 1), separate_heads = a->shares_masks ? one : f->group;
  t.heads = a->shares_masks ? f->group : one;
  plumb_dim rows = plumb_dim_mul(f->queries, t.heads), tiles = plumb_dim_ceil_div(rows, ROW_TILE);
  plumb_set_task_count(k, plumb_dim_mul(plumb_dim_mul(f->batch, separate_heads), tiles));
  plumb_scope tasks = plumb_code_for(c, k->begin, k->end, plumb_code_index(c, 1), 0, NULL);
  t.batch = tasks.index;
  t.first_row = plumb_code_times(c, plumb_split_index(&k->e, &t.batch, tiles), ROW_TILE);
  t.first_head = plumb_split_index(&k->e, &t.batch, separate_heads);
  t.row_count = plumb_code_sub(c, plumb_cpu_dim(k, rows), t.first_row);
  t.row_count = plumb_code_min(c, t.row_count, plumb_code_index(c, ROW_TILE));
  pack_queries(&t);
  MlirValue all[2] = {plumb_code_index(c, 0)};
  all[1] = plumb_cpu_dim(k, f->keys);
  if (f->has_bounds) attend_within_bounds(&t, all);
  else attend_to_range(&t, all);
  store_result(&t);
  plumb_code_end(c, &tasks);
}
