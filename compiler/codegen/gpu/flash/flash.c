// flash.c: all of the attention kernel but its loop over the keys.
#include "codegen/gpu/flash/flash.h"

#include <math.h>

#include "codegen/element/apply.h"

plumb_gpu_flash_row plumb_gpu_flash_row_at(const plumb_gpu_flash *t, MlirValue row_in_tile) {
  MlirValue number = plumb_code_add(t->c, t->first_row, row_in_tile);
  plumb_gpu_flash_row r = {.exists = plumb_code_less(t->c, number, t->row_count)};
  r.query = plumb_clamp_below(t->c, number, t->row_count);
  r.head = plumb_split_index(&t->k->e, &r.query, t->f.group);
  return r;
}

static plumb_lanes lanes_at(const plumb_gpu_flash *t, const plumb_access *access, MlirValue start,
                            MlirValue column, int count) {
  return (plumb_lanes){.offset = plumb_flash_move(&t->f, access, start, -1, column),
                       .stride = access->view.strides[access->view.shape.rank - 1],
                       .count = count};
}

MlirValue plumb_gpu_flash_element(const plumb_gpu_flash *t, plumb_attention_operand operand,
                                  MlirValue start, MlirValue column) {
  const plumb_access *access = &t->f.operands[operand];
  return plumb_flash_load(&t->f, access, lanes_at(t, access, start, column, 0));
}

void plumb_gpu_flash_logits(const plumb_gpu_flash *t, MlirValue row_in_tile, int count,
                            const MlirValue *keys, MlirValue end, MlirValue *dots) {
  plumb_code *c = t->c;
  const plumb_flash *f = &t->f;
  plumb_gpu_flash_row r = plumb_gpu_flash_row_at(t, row_in_tile);
  plumb_point start = plumb_flash_point(f, t->batch, r.head, r.query);
  for (int i = 0; i < count; i++) {
    MlirValue key = end.ptr ? plumb_clamp_below(c, keys[i], end) : keys[i], mask = {0}, bias = {0};
    plumb_point p = plumb_advance(f->e, &start, f->key_axis, key);
    if (f->mask_step >= 0) mask = plumb_value_at(f->e, &p, f->mask_step);
    if (f->bias_step >= 0) bias = plumb_value_at(f->e, &p, f->bias_step);
    dots[i] = plumb_flash_logit(f, plumb_flash_score(f, dots[i]), mask, bias);
    if (!end.ptr) continue;
    MlirValue exists = plumb_code_less(c, keys[i], end);
    dots[i] = plumb_code_select(c, exists, dots[i], plumb_flash_real(f, -INFINITY));
  }
}

static void store_if(const plumb_gpu_flash *t, MlirValue condition, MlirValue start,
                     MlirValue column, MlirValue x) {
  plumb_scope wanted = plumb_code_if(t->c, condition, 0, NULL);
  plumb_flash_store(&t->f, lanes_at(t, &t->f.result, start, column, plumb_code_lanes(x)), x);
  plumb_code_end(t->c, &wanted);
}

static void store_result(const plumb_gpu_flash *t, const plumb_gpu_flash_result *own) {
  plumb_code *c = t->c;
  const plumb_flash *f = &t->f;
  MlirValue size = plumb_gpu_dim(t->k, f->value_size);
  for (int i = 0; i < own->row_count; i++) {
    plumb_gpu_flash_row r = plumb_gpu_flash_row_at(t, own->rows[i]);
    MlirValue start = plumb_flash_row(f, &f->result, t->batch, r.head, r.query);
    if (f->op.splits) {
      start = plumb_flash_move(f, &f->result, start, -2, t->split);
      MlirValue leads = plumb_code_binary(c, "arith.andi", own->is_leader, r.exists);
      store_if(t, leads, start, plumb_code_plus(c, size, PLUMB_PARTIAL_MAX), own->max[i]);
      store_if(t, leads, start, plumb_code_plus(c, size, PLUMB_PARTIAL_SUM), own->sum[i]);
    }
    for (int j = 0; j < own->column_count; j++) {
      MlirValue x = own->acc[i * own->column_count + j], column = own->columns[j];
      if (!f->op.splits) x = plumb_flash_normalize(f, x, own->sum[i]);
      MlirValue exists = plumb_code_less(c, column, size);
      store_if(t, plumb_code_binary(c, "arith.andi", exists, r.exists), start, column, x);
    }
  }
}

static plumb_scope each_row(const plumb_gpu_flash *t, int count, MlirValue *values) {
  MlirValue zero = plumb_code_index(t->c, 0), end = plumb_code_index(t->c, t->rows);
  return plumb_code_for(t->c, zero, end, plumb_code_index(t->c, 1), count, values);
}

// Whether every row of the tile saw a key. All threads get the same answer.
static MlirValue all_rows_see_keys(const plumb_gpu_flash *t, const plumb_gpu_flash_result *own) {
  plumb_code *c = t->c;
  plumb_gpu_statement(t->k, "barrier");
  plumb_scope leading = plumb_code_if(c, own->is_leader, 0, NULL);
  for (int i = 0; i < own->row_count; i++)
    plumb_gpu_store_shared(t->k, own->rows[i], 0, own->max[i]);
  plumb_code_end(c, &leading);
  plumb_gpu_statement(t->k, "barrier");
  MlirValue all = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 1);
  plumb_scope rows = each_row(t, 1, &all);
  MlirValue max = plumb_gpu_load_shared(t->k, plumb_working_type(c, PLUMB_F32), 0, rows.index, 0);
  all = plumb_code_binary(c, "arith.andi", all, plumb_flash_may_skip(&t->f, max));
  plumb_code_end(c, &rows);
  plumb_gpu_statement(t->k, "barrier");
  return all;
}

void plumb_gpu_attend(plumb_gpu_flash *t, plumb_gpu_key_loop *key_loop, void *emitter) {
  plumb_gpu_kernel *k = t->k;
  const plumb_flash *f = &t->f;
  plumb_dim rows = plumb_dim_mul(f->group, f->queries), tiles = plumb_dim_ceil_div(rows, t->rows);
  plumb_dim splits = f->op.splits ? f->op.splits : plumb_dim_of(k->b, 1);
  k->unit.threads = PLUMB_FLASH_THREADS;
  k->call.work = plumb_dim_mul(plumb_dim_mul(f->batch, splits), tiles);
  // Loads are clamped to the last element of a value, so it must have one.
  k->condition = plumb_dim_mul(k->condition, plumb_dim_less(plumb_dim_of(k->b, 0), f->value_size));

  t->batch = k->workgroup;
  t->first_row = plumb_code_times(t->c, plumb_split_index(&k->e, &t->batch, tiles), t->rows);
  t->split = plumb_split_index(&k->e, &t->batch, splits);
  t->row_count = plumb_gpu_dim(k, rows);
  MlirValue range[2];
  plumb_flash_split_range(f, t->split, range);
  plumb_gpu_wait_for_earlier_launches(k);
  if (!f->has_bounds || f->op.splits) {
    if (f->has_bounds) plumb_flash_narrow_range(f, t->batch, range);
    plumb_gpu_flash_result own = key_loop(emitter, range);
    store_result(t, &own);
    return;
  }
  MlirValue seen[PLUMB_ATTEMPT_VALUES] = {range[1], range[0]};
  plumb_scope widening = each_row(t, 2, seen);
  plumb_gpu_flash_row r = plumb_gpu_flash_row_at(t, widening.index);
  plumb_flash_widen_range(f, t->batch, r.head, r.query, seen);
  plumb_code_end(t->c, &widening);
  plumb_scope attempts = plumb_flash_begin_attempts(f, seen);
  plumb_gpu_flash_result own = key_loop(emitter, seen);
  store_result(t, &own);
  plumb_flash_end_attempts(f, &attempts, all_rows_see_keys(t, &own));
}

void plumb_gpu_emit_flash_attention(plumb_gpu_kernel *k) {
  plumb_gpu_flash t = {.k = k, .c = k->c, .f = plumb_read_flash(&k->e)};
  if (!plumb_gpu_attend_on_tensor_cores(&t)) plumb_gpu_attend_by_fmas(&t);
}
