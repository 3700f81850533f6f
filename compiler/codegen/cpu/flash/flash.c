// flash.c: what the two attention kernels share: scratch memory, loops, and evaluating the masks.
#include "codegen/cpu/flash/flash.h"

#include <mlir-c/BuiltinTypes.h>

#include "codegen/element/apply.h"

enum { LINE_ELEMENTS = 16, PLAIN_MR = 6 };

MlirValue plumb_flash_scratch(plumb_cpu_flash *a, plumb_dim count) {
  plumb_cpu_kernel *k = a->k;
  MlirValue start = plumb_cpu_address(k, k->scratch, PLUMB_U8, plumb_cpu_dim(k, k->call.scratch));
  plumb_dim lines = plumb_dim_ceil_div(count, LINE_ELEMENTS);
  k->call.scratch =
      plumb_dim_add(k->call.scratch, plumb_dim_times(lines, LINE_ELEMENTS * sizeof(float)));
  return start;
}

MlirValue plumb_load_scratch(plumb_cpu_flash *a, MlirValue base, MlirValue offset, int lanes) {
  return plumb_cpu_load(a->k, base, PLUMB_F32, plumb_cpu_contiguous(a->k, offset, lanes));
}

void plumb_store_scratch(plumb_cpu_flash *a, MlirValue base, MlirValue offset, MlirValue x) {
  plumb_cpu_store(a->k, base, PLUMB_F32, plumb_cpu_contiguous(a->k, offset, plumb_code_lanes(x)),
                  x);
}

void plumb_fill_scratch(plumb_cpu_flash *a, MlirValue base, plumb_dim count, double value) {
  MlirValue vector = plumb_code_splat(a->c, plumb_flash_real(&a->f, value), a->lanes);
  plumb_scope each = plumb_flash_loop(a, plumb_cpu_dim(a->k, count), a->lanes, 0, NULL);
  plumb_store_scratch(a, base, each.index, vector);
  plumb_code_end(a->c, &each);
}

plumb_dim plumb_padded_size(const plumb_cpu_flash *a, plumb_dim size) {
  return plumb_dim_times(plumb_dim_ceil_div(size, a->lanes), a->lanes);
}

plumb_scope plumb_flash_loop(plumb_cpu_flash *a, MlirValue end, int step, int count,
                             MlirValue *values) {
  MlirValue zero = plumb_code_index(a->c, 0);
  return plumb_code_for(a->c, zero, end, plumb_code_index(a->c, step), count, values);
}

plumb_scope plumb_block_loop(plumb_cpu_flash *a, const MlirValue range[2], plumb_key_block *block) {
  MlirValue size = plumb_code_index(a->c, PLUMB_KEY_BLOCK);
  plumb_scope loop = plumb_code_for(a->c, range[0], range[1], size, 0, NULL);
  block->first = loop.index;
  block->count = plumb_code_min(a->c, plumb_code_sub(a->c, range[1], loop.index), size);
  return loop;
}

MlirValue plumb_lanes_before(plumb_cpu_flash *a, MlirValue first, MlirValue end, int lanes) {
  plumb_code *c = a->c;
  MlirType narrow = mlirIntegerTypeGet(c->context, 32);
  MlirValue left = plumb_code_sub(c, end, first);
  left = plumb_code_min(c, left, plumb_code_index(c, lanes));
  left = plumb_code_convert(c, "arith.trunci", left, narrow);
  return plumb_code_less(c, plumb_code_iota(c, narrow, lanes, 1), left);
}

plumb_lanes plumb_row_lanes(plumb_cpu_flash *a, const plumb_access *access, MlirValue row,
                            MlirValue first, int lanes) {
  int last = access->view.shape.rank - 1;
  plumb_dim size = access->view.shape.dims[last];
  plumb_lanes result = {.offset = plumb_flash_move(&a->f, access, row, last, first),
                        .stride = access->view.strides[last],
                        .count = lanes};
  if (lanes && (!plumb_dim_is_static(size) || plumb_dim_value(size) % lanes))
    result.mask = plumb_lanes_before(a, first, plumb_cpu_dim(a->k, size), lanes);
  return result;
}

// One vector of keys for all the rows. What depends on the key alone is evaluated once.
static MlirValue stage_vector(plumb_cpu_flash *a, const plumb_point *keys, MlirValue column,
                              MlirValue rows, MlirValue active) {
  plumb_code *c = a->c;
  plumb_emitter *e = &a->k->e;
  const plumb_flash *f = &a->f;
  plumb_point top = plumb_vectorize(e, keys, f->key_axis, a->lanes, active);
  if (f->mask_step >= 0) plumb_hoist(e, &top, f->mask_step, plumb_axis(f->query_axis));
  if (f->bias_step >= 0) plumb_hoist(e, &top, f->bias_step, plumb_axis(f->query_axis));
  MlirValue zero = plumb_flash_real(f, 0), one = plumb_flash_real(f, 1);
  MlirType booleans = plumb_code_type(plumb_working_type(c, PLUMB_BOOL), a->lanes);
  MlirValue yes = plumb_code_integer(c, booleans, 1), is_clear = yes;
  plumb_scope each = plumb_flash_loop(a, rows, 1, 1, &is_clear);
  plumb_point p = plumb_advance(e, &top, f->query_axis, each.index);
  MlirValue offset = plumb_code_add(c, plumb_code_times(c, each.index, PLUMB_KEY_BLOCK), column);
  if (f->mask_step >= 0) {
    MlirValue mask = plumb_code_splat(c, plumb_value_at(e, &p, f->mask_step), a->lanes);
    plumb_store_scratch(a, a->masks, offset, plumb_code_select(c, mask, one, zero));
    is_clear = plumb_code_binary(c, "arith.andi", is_clear, mask);
  }
  if (f->bias_step >= 0) {
    MlirValue bias = plumb_code_splat(c, plumb_value_at(e, &p, f->bias_step), a->lanes);
    plumb_store_scratch(a, a->biases, offset, bias);
    is_clear = plumb_code_binary(c, "arith.andi", is_clear, plumb_code_equal(c, bias, zero));
  }
  plumb_code_end(c, &each);
  MlirValue changes = plumb_code_binary(c, "arith.xori", is_clear, yes);
  return plumb_code_any(c,
                        active.ptr ? plumb_code_binary(c, "arith.andi", changes, active) : changes);
}

MlirValue plumb_stage_masks(plumb_cpu_flash *a, const plumb_point *start, MlirValue rows,
                            plumb_key_block block) {
  plumb_code *c = a->c;
  MlirValue changes = plumb_code_integer(c, plumb_working_type(c, PLUMB_BOOL), 0);
  if (a->f.mask_step < 0 && a->f.bias_step < 0) return changes;
  plumb_scope columns = plumb_flash_loop(a, block.count, a->lanes, 1, &changes);
  plumb_point keys =
      plumb_advance(&a->k->e, start, a->f.key_axis, plumb_code_add(c, block.first, columns.index));
  // Masked loads are slow on some processors, so only the last vector has them.
  MlirValue here = changes, last_lane = plumb_code_plus(c, columns.index, a->lanes - 1);
  plumb_scope whole = plumb_code_if(c, plumb_code_less(c, last_lane, block.count), 1, &here);
  here = stage_vector(a, &keys, columns.index, rows, (MlirValue){0});
  plumb_code_else(c, &whole);
  MlirValue active = plumb_lanes_before(a, columns.index, block.count, a->lanes);
  here = stage_vector(a, &keys, columns.index, rows, active);
  plumb_code_end(c, &whole);
  changes = plumb_code_binary(c, "arith.ori", changes, here);
  plumb_code_end(c, &columns);
  return changes;
}

MlirValue plumb_staged_logit(plumb_cpu_flash *a, MlirValue score, MlirValue mask, MlirValue bias) {
  MlirValue none = {0};
  mask = a->f.mask_step < 0 ? none : plumb_code_equal(a->c, mask, plumb_flash_real(&a->f, 1));
  return plumb_flash_logit(&a->f, score, mask, a->f.bias_step < 0 ? none : bias);
}

static bool varies_by_head(const plumb_flash *f, int step) {
  return step >= 0 && f->e->body.steps.items[step].varies & plumb_axis(f->group_axis);
}

static void emit(plumb_cpu_kernel *k, bool is_fast_product) {
  plumb_cpu_flash a = {.k = k,
                       .c = k->c,
                       .f = plumb_read_flash(&k->e),
                       .lanes = k->facts.vector_bytes / (int)sizeof(float)};
  a.shares_masks = !varies_by_head(&a.f, a.f.mask_step) && !varies_by_head(&a.f, a.f.bias_step);
  plumb_microkernel_set rows = k->facts.microkernels;
  if (is_fast_product) a.microkernel = plumb_choose_fast_microkernel(rows, PLUMB_I16);
  else if (plumb_has_scaled_operands(k->b, &a.f.op))
    a.microkernel = plumb_choose_scaled_microkernel(rows, PLUMB_I16);
  else a.microkernel = plumb_choose_microkernel(rows, PLUMB_F32, PLUMB_F32);
  a.mr = is_fast_product ? a.microkernel->mr : PLAIN_MR;
  if (a.f.op.splits) plumb_emit_decode(&a);
  else plumb_emit_prefill(&a);
}

void plumb_emit_flash_attention(plumb_cpu_kernel *k) { emit(k, false); }
void plumb_emit_fast_flash_attention(plumb_cpu_kernel *k) { emit(k, true); }
