// scaled_tile.c: one tile of a matmul of scaled blocks (ir/encoding/scaled_blocks.h). The loop nest
// around it is that of matmul.h, and each KC block is one scaled block.
//
//   dots[MR][NR] = A[MR, block] * B[block, NR]                     in i32
//   acc = (dots - zero point * Σ B) * A's scale * B's scale        in f32
//
// With add pipes to spare, int16 takes three steps of K in the time of two:
//
//   dots = the corrections of the rows and the columns
//   for k = 0, 3, 6, ...
//     dots += (A[k] + B[k + 1]) * (A[k + 1] + B[k])
//     dots += A[k + 2] * B[k + 2]
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"
#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/scaled_blocks.h"

enum { TOP_BIT = 128 };

static MlirValue in_a(const matmul *m, MlirValue k, int64_t shift) {
  return plumb_code_times(m->c, plumb_code_plus(m->c, k, shift), m->kr);
}

static MlirValue in_b(const matmul *m, MlirValue k, int64_t shift) {
  return plumb_code_times(m->c, plumb_code_plus(m->c, k, shift), PLUMB_PANEL);
}

static void emit_int16_period(const matmul *m, tile *t, MlirValue k) {
  plumb_period period = {0};
  for (int i = 0; i < PLUMB_PAIR_PERIOD; i++) plumb_load_b(m, t, in_b(m, k, i), 0, period.b[i]);
  plumb_emit_tile_period(m, t, k, &period);
}

// One field of the trailers, for each row as a scalar and for each vector of columns.
typedef struct trailer_field {
  MlirValue rows[PLUMB_MAX_MR], columns[PLUMB_MAX_NR_VECTORS];
} trailer_field;

static trailer_field load_field(const matmul *m, const tile *t, int field, plumb_type type) {
  plumb_cpu_kernel *k = m->kernel;
  MlirValue lane = index_of(m, m->tiling.kc - PLUMB_TRAILER_LANES + field);
  trailer_field x = {0};
  for (int r = 0; r < t->mr; r++)
    x.rows[r] = plumb_cpu_load(k, t->a[r], type, plumb_cpu_contiguous(k, lane, 0));
  plumb_lanes columns = plumb_cpu_contiguous(k, in_b(m, lane, 0), m->tiling.lanes);
  for (int v = 0; v < t->vectors; v++) x.columns[v] = plumb_cpu_load(k, t->b[v], type, columns);
  return x;
}

static void start_dots(const matmul *m, tile *t) {
  MlirType vector = plumb_code_type(plumb_working_type(m->c, PLUMB_I32), m->tiling.lanes);
  MlirValue zero = plumb_code_integer(m->c, vector, 0);
  for (int i = 0; i < t->mr * t->vectors; i++) t->acc[i] = zero;
  if (!m->microkernel->is_fast_product) return;
  trailer_field pairs = load_field(m, t, PLUMB_BLOCK_CORRECTION, PLUMB_I32);
  for (int i = 0; i < t->mr * t->vectors; i++)
    t->acc[i] = plumb_code_add(m->c, pairs.rows[i / t->vectors], pairs.columns[i % t->vectors]);
}

static void scale_dots(const matmul *m, tile *t) {
  plumb_code *c = m->c;
  MlirType f32 = plumb_working_type(c, PLUMB_F32);
  bool has_zero_point = m->a_type != PLUMB_I16;
  trailer_field scales = load_field(m, t, PLUMB_BLOCK_SCALE, PLUMB_F32), zero = {0};
  if (has_zero_point) zero = load_field(m, t, PLUMB_BLOCK_CORRECTION, PLUMB_F32);
  for (int r = 0; r < t->mr; r++) {
    if (m->flips_a)
      zero.rows[r] = plumb_code_add(c, zero.rows[r], plumb_code_real(c, f32, TOP_BIT));
    for (int v = 0; v < t->vectors; v++) {
      MlirValue *acc = &t->acc[r * t->vectors + v];
      *acc = plumb_code_convert(c, "arith.sitofp", *acc, f32);
      if (has_zero_point) *acc = plumb_code_fma(c, zero.rows[r], zero.columns[v], *acc);
      // The weights' scale is small, so it goes first: the product then overflows only if it must.
      *acc = plumb_code_mul(c, plumb_code_mul(c, *acc, scales.columns[v]), scales.rows[r]);
    }
  }
}

void plumb_accumulate_scaled_tile(const matmul *m, const row_panel *panel, tile *t) {
  plumb_code *c = m->c;
  int count = t->mr * t->vectors, unroll = m->tiling.unroll;
  int64_t steps = m->tiling.kc - PLUMB_TRAILER_LANES;
  start_dots(m, t);
  t->acc[count] = panel->prefetch_offset;
  MlirValue zero = index_of(m, 0), end = index_of(m, steps / unroll * unroll);
  plumb_scope loop =
      plumb_code_for(c, zero, end, index_of(m, unroll), count + m->tiling.prefetches_b, t->acc);
  plumb_prefetch_in_k_loop(m, panel, t, loop.index);
  if (m->microkernel->is_fast_product) {
    emit_int16_period(m, t, loop.index);
  } else {
    MlirValue a = in_a(m, loop.index, 0);
    plumb_emit_k_steps(m, t, a, in_b(m, loop.index, 0), unroll);
  }
  plumb_code_end(c, &loop);
  MlirValue a = in_a(m, end, 0);
  plumb_emit_k_steps(m, t, a, in_b(m, end, 0), (int)(steps % unroll));
  scale_dots(m, t);
}
