// prefill_int16.c: the two matmuls of prefill.c in block-scaled int16 (ir/encoding/scaled_blocks.h).
//
// Q, K and V arrive quantised. The attention weights of each block of keys are quantised here, by
// their norm, so that their product with a block of V cannot overflow either. The softmax is in f32.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/flash/prefill.h"
#include "codegen/cpu/matmul/tiling.h"
#include "codegen/element/apply.h"
#include "ir/encoding/scaled_blocks.h"

// Weights this small are nothing beside their sum, which is at least 1.
static const double least_squares = 0x1p-100;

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

static MlirValue multiply_add(plumb_cpu_flash *a, MlirValue acc, MlirValue x, MlirValue y) {
  plumb_code *c = a->c;
  const plumb_microkernel *row = plumb_choose_scaled_microkernel(a->k->facts.microkernels, PLUMB_I16);
  if (row->kr == 1) return plumb_code_add(c, acc, plumb_code_dot_i16(c, x, y));
  MlirType halves = plumb_code_type(plumb_stored_type(c, PLUMB_I16), 2 * a->lanes);
  x = plumb_code_op(c, "llvm.bitcast", halves, 1, &x);
  return row->emit(c, row, acc, x, plumb_code_op(c, "llvm.bitcast", halves, 1, &y));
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

void plumb_multiply_int16_tile(plumb_cpu_flash *a, const tile_product *x, MlirValue acc[MR]) {
  plumb_code *c = a->c;
  int vectors = x->p.lanes / a->lanes;
  MlirValue dots[MR * PLUMB_MAX_NR_VECTORS], right[PLUMB_MAX_NR_VECTORS];
  MlirType type = plumb_code_type(plumb_stored_type(c, PLUMB_I32), a->lanes);
  for (int i = 0; i < MR * vectors; i++) dots[i] = plumb_code_integer(c, type, 0);
  plumb_scope depth = plumb_flash_loop(a, x->depth, 1, MR * vectors, dots);
  MlirValue offset = offset_in(c, depth.index, x->p.first);
  for (int v = 0; v < vectors; v++)
    right[v] = load_groups(a, x->right, plumb_code_plus(c, offset, (int64_t)v * a->lanes), a->lanes);
  for (int r = 0; r < MR; r++) {
    MlirValue left = load_groups(a, x->rows[r], depth.index, 0);
    for (int v = 0; v < vectors; v++)
      dots[r * vectors + v] = multiply_add(a, dots[r * vectors + v], left, right[v]);
  }
  plumb_code_end(c, &depth);

  MlirValue at_scale = plumb_code_index(c, x->trailer + PLUMB_BLOCK_SCALE);
  for (int r = 0; r < MR; r++) {
    acc[r] = concatenated(c, &dots[(ptrdiff_t)r * vectors], vectors);
    acc[r] = plumb_code_convert(c, "arith.sitofp", acc[r], plumb_stored_type(c, PLUMB_F32));
    acc[r] = plumb_code_mul(c, acc[r], x->right_scales);
    acc[r] = plumb_code_mul(c, acc[r], plumb_load_scratch(a, x->rows[r], at_scale, 0));
  }
}

MlirValue plumb_quantize_attention_weights(plumb_cpu_flash *a, MlirValue weights, MlirValue count,
                                           panel p, MlirValue squares) {
  plumb_code *c = a->c;
  MlirType i32 = plumb_stored_type(c, PLUMB_I32);
  MlirValue zero = plumb_flash_real(&a->f, 0);
  MlirValue norm = plumb_code_add(c, squares, plumb_flash_real(&a->f, least_squares));
  norm = plumb_apply(c, PLUMB_SQRT, PLUMB_F32, PLUMB_F32, &norm);
  MlirValue scales = plumb_code_mul(c, norm, plumb_flash_real(&a->f, 1.0 / (INT16_MAX - 1)));
  MlirValue reciprocals = plumb_code_binary(c, "arith.divf", plumb_flash_real(&a->f, 1), scales);

  // An odd count leaves half of the last k-group, which must be 0.
  MlirValue after_last = offset_in(c, count, p.first);
  plumb_store_scratch(a, weights, after_last, plumb_code_splat(c, zero, p.lanes));
  plumb_scope keys = plumb_flash_loop(a, count, 2, 0, NULL);
  MlirValue q[2];
  for (int i = 0; i < 2; i++) {
    MlirValue offset = offset_in(c, plumb_code_plus(c, keys.index, i), p.first);
    q[i] = plumb_code_round_to_bits(c, plumb_load_scratch(a, weights, offset, p.lanes), reciprocals,
                                    zero);
  }
  q[0] = plumb_code_binary(c, "arith.andi", q[0], plumb_code_integer(c, i32, UINT16_MAX));
  q[1] = plumb_code_binary(c, "arith.shli", q[1], plumb_code_integer(c, i32, 16));
  MlirValue to = plumb_code_add(c, plumb_code_times(c, keys.index, ROW_TILE / 2), p.first);
  MlirValue groups = plumb_code_binary(c, "arith.ori", q[0], q[1]);
  plumb_cpu_store(a->k, weights, PLUMB_I32, plumb_cpu_contiguous(a->k, to, p.lanes), groups);
  plumb_code_end(c, &keys);
  return scales;
}
