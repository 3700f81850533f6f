// prefill_int16.c: the two matmuls of prefill.c in block-scaled int16
// (ir/encoding/scaled_blocks.h).
//
// Q, K and V arrive quantised. The attention weights of each block of keys are quantised here, by
// their norm, so that their product with a block of V cannot overflow either. The softmax is in
// f32.
#include "codegen/cpu/flash/prefill.h"
#include "codegen/element/apply.h"
#include "ir/encoding/scaled_blocks.h"

void plumb_view_as_k_groups(plumb_cpu_flash *a) {
  int group = plumb_k_group_of(PLUMB_I16);
  for (int i = PLUMB_QUERY; i <= PLUMB_VALUE; i++) {
    plumb_view *view = &a->f.operands[i].view;
    int k_axis = view->shape.rank - (i == PLUMB_VALUE ? 2 : 1);
    for (int axis = 0; axis < view->shape.rank; axis++) {
      plumb_dim *halved = axis == k_axis ? &view->shape.dims[axis] : &view->strides[axis];
      *halved = plumb_dim_ceil_div(*halved, group);
    }
    a->f.operands[i].type = PLUMB_F32;
  }
  a->f.head_size = plumb_dim_ceil_div(a->f.head_size, group);
}

static MlirValue load_groups(plumb_cpu_flash *a, MlirValue base, MlirValue offset, int lanes) {
  MlirValue x = plumb_cpu_load(a->k, base, PLUMB_I32, plumb_cpu_contiguous(a->k, offset, lanes));
  return plumb_code_splat(a->c, x, a->lanes);
}

static MlirValue as_int16(plumb_cpu_flash *a, MlirValue groups) {
  MlirType halves = plumb_code_type(plumb_stored_type(a->c, PLUMB_I16), 2 * a->lanes);
  return plumb_code_op(a->c, "llvm.bitcast", halves, 1, &groups);
}

static MlirValue multiply_add(plumb_cpu_flash *a, MlirValue acc, MlirValue x, MlirValue y) {
  const plumb_microkernel *row = a->microkernel;
  if (row->kr == 1) return plumb_code_add(a->c, acc, plumb_code_dot_i16(a->c, x, y));
  x = as_int16(a, x);
  return row->emit(a->c, row, acc, x, as_int16(a, y));
}

// One step of K in a tile.
typedef struct tile_step {
  plumb_cpu_flash *a;
  const tile_product *x;
  MlirValue k;
} tile_step;

static MlirValue load_left(const tile_step *at, int row, int shift) {
  return load_groups(at->a, at->x->rows[row], plumb_code_plus(at->a->c, at->k, shift), 0);
}

static MlirValue load_left_as_int16(const void *at, int row, int shift) {
  return as_int16(((const tile_step *)at)->a, load_left(at, row, shift));
}

static MlirValue load_right(const tile_step *at, int vector, int shift) {
  plumb_cpu_flash *a = at->a;
  MlirValue offset = offset_in(a->c, at->k, at->x->p.first);
  offset = plumb_code_plus(a->c, offset, (int64_t)shift * ROW_TILE + (int64_t)vector * a->lanes);
  return load_groups(a, at->x->right, offset, a->lanes);
}

static void multiply_plainly(plumb_cpu_flash *a, const tile_product *x, MlirValue begin,
                             MlirValue *dots) {
  int vectors = x->p.lanes / a->lanes;
  MlirValue one = plumb_code_index(a->c, 1), right[PLUMB_MAX_NR_VECTORS];
  plumb_scope depth = plumb_code_for(a->c, begin, x->depth, one, a->mr * vectors, dots);
  tile_step at = {a, x, depth.index};
  for (int v = 0; v < vectors; v++) right[v] = load_right(&at, v, 0);
  for (int r = 0; r < a->mr; r++) {
    MlirValue left = load_left(&at, r, 0), *sums = &dots[(ptrdiff_t)r * vectors];
    for (int v = 0; v < vectors; v++) sums[v] = multiply_add(a, sums[v], left, right[v]);
  }
  plumb_code_end(a->c, &depth);
}

// Takes the whole periods of a whole block, and returns the first step that is left.
static MlirValue multiply_in_pairs(plumb_cpu_flash *a, const tile_product *x, MlirValue *dots) {
  plumb_code *c = a->c;
  int vectors = x->p.lanes / a->lanes, count = a->mr * vectors;
  tile_step at = {a, x, plumb_code_index(c, x->trailer)};
  for (int i = 0; i < count; i++) {
    MlirValue of_row = load_left(&at, i / vectors, PLUMB_BLOCK_CORRECTION);
    dots[i] = plumb_code_add(c, of_row, load_right(&at, i % vectors, PLUMB_BLOCK_CORRECTION));
  }
  MlirValue end = plumb_code_index(c, x->trailer - x->trailer % PLUMB_PAIR_PERIOD);
  plumb_scope depth = plumb_flash_loop(a, end, PLUMB_PAIR_PERIOD, count, dots);
  at.k = depth.index;
  plumb_period period = {a->microkernel, a->mr, vectors, .load_a = load_left_as_int16, .user = &at};
  for (int i = 0; i < PLUMB_PAIR_PERIOD; i++)
    for (int v = 0; v < vectors; v++) period.b[i][v] = as_int16(a, load_right(&at, v, i));
  plumb_emit_period(c, &period, dots);
  plumb_code_end(c, &depth);
  return end;
}

// `count` is a power of two.
static MlirValue concatenated(plumb_code *c, const MlirValue *vectors, int count) {
  if (count == 1) return vectors[0];
  MlirValue low = concatenated(c, vectors, count / 2);
  MlirValue high = concatenated(c, vectors + count / 2, count / 2);
  int64_t picks[ROW_TILE];
  for (int i = 0; i < 2 * plumb_code_lanes(low); i++) picks[i] = i;
  return plumb_code_shuffle(c, low, high, 2 * plumb_code_lanes(low), picks);
}

void plumb_multiply_int16_tile(plumb_cpu_flash *a, const tile_product *x, MlirValue *acc) {
  plumb_code *c = a->c;
  int vectors = x->p.lanes / a->lanes, count = a->mr * vectors;
  MlirValue dots[PLUMB_MAX_MR * PLUMB_MAX_NR_VECTORS];
  MlirType type = plumb_code_type(plumb_stored_type(c, PLUMB_I32), a->lanes);
  for (int i = 0; i < count; i++) dots[i] = plumb_code_integer(c, type, 0);
  MlirValue zero = plumb_code_index(c, 0), trailer = plumb_code_index(c, x->trailer);
  if (a->microkernel->is_fast_product) {  // The corrections are those of a whole block.
    plumb_scope whole = plumb_code_if(c, plumb_code_equal(c, x->depth, trailer), count, dots);
    multiply_plainly(a, x, multiply_in_pairs(a, x, dots), dots);
    plumb_code_else(c, &whole);
    multiply_plainly(a, x, zero, dots);
    plumb_code_end(c, &whole);
  } else {
    multiply_plainly(a, x, zero, dots);
  }

  MlirValue scale = plumb_code_plus(c, trailer, PLUMB_BLOCK_SCALE);
  MlirValue of_panel = plumb_load_scratch(a, x->right, offset_in(c, scale, x->p.first), x->p.lanes);
  for (int r = 0; r < a->mr; r++) {
    acc[r] = concatenated(c, &dots[(ptrdiff_t)r * vectors], vectors);
    acc[r] = plumb_code_convert(c, "arith.sitofp", acc[r], plumb_stored_type(c, PLUMB_F32));
    acc[r] = plumb_code_mul(c, acc[r], of_panel);
    acc[r] = plumb_code_mul(c, acc[r], plumb_load_scratch(a, x->rows[r], scale, 0));
  }
}

static void store_groups(plumb_cpu_flash *a, MlirValue base, MlirValue row, panel p, MlirValue x) {
  plumb_lanes lanes = plumb_cpu_contiguous(a->k, offset_in(a->c, row, p.first), p.lanes);
  plumb_cpu_store(a->k, base, PLUMB_I32, lanes, x);
}

// Stores the correction of a whole block of weights. That of a shorter one is never read.
static void sum_pairs(plumb_cpu_flash *a, MlirValue weights, panel p, MlirValue trailer) {
  plumb_code *c = a->c;
  int vectors = p.lanes / a->lanes;
  MlirType type = plumb_code_type(plumb_stored_type(c, PLUMB_I32), a->lanes);
  MlirValue zeros = plumb_code_integer(c, type, 0), sums[PLUMB_MAX_NR_VECTORS];
  for (int v = 0; v < vectors; v++) sums[v] = zeros;
  plumb_scope steps = plumb_flash_loop(a, trailer, PLUMB_PAIR_PERIOD, vectors, sums);
  tile_step at = {a, &(tile_product){.right = weights, .p = p}, steps.index};
  for (int v = 0; v < vectors; v++) {
    MlirValue first = load_right(&at, v, 0);
    sums[v] = multiply_add(a, sums[v], first, load_right(&at, v, 1));
  }
  plumb_code_end(c, &steps);
  for (int v = 0; v < vectors; v++) sums[v] = plumb_code_sub(c, zeros, sums[v]);
  MlirValue row = plumb_code_plus(c, trailer, PLUMB_BLOCK_CORRECTION);
  store_groups(a, weights, row, p, concatenated(c, sums, vectors));
}

void plumb_quantize_attention_weights(plumb_cpu_flash *a, MlirValue weights, MlirValue count,
                                      panel p, MlirValue squares) {
  plumb_code *c = a->c;
  MlirType i32 = plumb_stored_type(c, PLUMB_I32);
  MlirValue zero = plumb_flash_real(&a->f, 0);
  MlirValue scales = plumb_apply(c, PLUMB_SQRT, PLUMB_F32, PLUMB_F32, &squares);
  scales = plumb_code_mul(c, scales, plumb_flash_real(&a->f, 1.0 / PLUMB_INT16_LIMIT));
  MlirValue reciprocals = plumb_code_binary(c, "arith.divf", plumb_flash_real(&a->f, 1), scales);

  // An odd count leaves half of the last k-group, which must be 0.
  MlirValue after_last = offset_in(c, count, p.first);
  plumb_store_scratch(a, weights, after_last, plumb_code_splat(c, zero, p.lanes));
  MlirValue groups = plumb_code_plus(c, count, 1);
  groups = plumb_code_quotient(c, groups, plumb_code_index(c, 2));
  plumb_scope each = plumb_flash_loop(a, groups, 1, 0, NULL);
  MlirValue q[2], key = plumb_code_times(c, each.index, 2);
  for (int i = 0; i < 2; i++) {
    MlirValue offset = offset_in(c, plumb_code_plus(c, key, i), p.first);
    q[i] = plumb_code_round_to_bits(c, plumb_load_scratch(a, weights, offset, p.lanes), reciprocals,
                                    zero);
  }
  q[0] = plumb_code_binary(c, "arith.andi", q[0], plumb_code_integer(c, i32, UINT16_MAX));
  q[1] = plumb_code_binary(c, "arith.shli", q[1], plumb_code_integer(c, i32, 16));
  store_groups(a, weights, each.index, p, plumb_code_binary(c, "arith.ori", q[0], q[1]));
  plumb_code_end(c, &each);

  MlirValue trailer = plumb_code_index(c, PLUMB_KEY_BLOCK / 2);
  MlirValue row = plumb_code_plus(c, trailer, PLUMB_BLOCK_SCALE);
  plumb_store_scratch(a, weights, offset_in(c, row, p.first), scales);
  if (a->microkernel->is_fast_product) sum_pairs(a, weights, p, trailer);
}
