// block_tile.c: the loops over K of block_matmul.h, which unpack a panel of B and multiply a tile.
#include "codegen/cpu/matmul/block_matmul.h"
#include "codegen/element/apply.h"
#include "codegen/llvm.h"
#include "ir/encoding/int8_blocks.h"

enum { CACHE_LINE_BYTES = 64, ROW_BYTES = PLUMB_PANEL * PLUMB_LANE_BYTES };

static MlirValue bytes_after(const block_matmul *m, MlirValue base, int64_t bytes) {
  return byte_at(m, base, plumb_code_index(m->c, bytes));
}

// Loads `count` elements, or a scalar for a count of 0, from `offset` bytes beyond `base`.
static MlirValue load(const block_matmul *m, MlirValue base, int offset, plumb_type type,
                      int count) {
  plumb_lanes lanes = plumb_cpu_contiguous(m->kernel, plumb_code_index(m->c, 0), count);
  return plumb_cpu_load(m->kernel, bytes_after(m, base, offset), type, lanes);
}

static void store(const block_matmul *m, MlirValue base, int offset, plumb_type type, MlirValue x) {
  plumb_lanes lanes =
      plumb_cpu_contiguous(m->kernel, plumb_code_index(m->c, 0), plumb_code_lanes(x));
  plumb_cpu_store(m->kernel, bytes_after(m, base, offset), type, lanes, x);
}

// The type of a whole register of such elements.
static MlirType vector_of(const block_matmul *m, plumb_type type) {
  return plumb_code_type(plumb_stored_type(m->c, type),
                         m->lanes * PLUMB_LANE_BYTES / (int)plumb_type_size(type));
}

static MlirValue bitcast(const block_matmul *m, MlirValue x, plumb_type type) {
  return plumb_code_op(m->c, "llvm.bitcast", vector_of(m, type), 1, &x);
}

static MlirValue with_constant(plumb_code *c, const char *name, MlirValue x, int64_t y) {
  return plumb_code_binary(c, name, x, plumb_code_integer(c, mlirValueGetType(x), y));
}

// The part of a panel of B that meets one block of A.
typedef struct b_block {
  const plumb_encoding *encoding;
  MlirValue start, values;  // Pointers to the block of B that holds it, and to its own values.
} b_block;

static b_block find_b_block(const block_matmul *m, const plumb_encoding *e, MlirValue panel,
                            MlirValue number) {
  plumb_code *c = m->c;
  plumb_block_layout layout = plumb_layout_of(e);
  MlirValue parts = plumb_code_index(c, e->block / m->block);
  MlirValue offset = plumb_code_times(c, plumb_code_quotient(c, number, parts), layout.size);
  b_block b = {.encoding = e, .start = byte_at(m, panel, offset)};
  offset = plumb_code_times(c, plumb_code_remainder(c, number, parts),
                            m->block * e->bits / 8 * PLUMB_PANEL);
  b.values = byte_at(m, b.start, plumb_code_plus(c, offset, layout.values));
  return b;
}

// Gives k-group number `step` of a vector of columns, as the bytes that the microkernel takes.
static MlirValue load_values(const block_matmul *m, const b_block *b, int step, int column) {
  int bits = b->encoding->bits, bit = step * bits;
  MlirValue x = load(m, b->values, bit / 8 * ROW_BYTES + column * PLUMB_LANE_BYTES, PLUMB_I8,
                     m->lanes * PLUMB_LANE_BYTES);
  if (b->encoding == &m->unpacked) return x;
  if (bits == 8) return m->flips ? with_constant(m->c, "arith.xori", x, INT8_MIN) : x;
  x = with_constant(m->c, "arith.shrui", x, bit % 8);
  return with_constant(m->c, "arith.andi", x, (1 << bits) - 1);
}

// Gives a vector of columns from a row of parameters, as f32.
static MlirValue load_parameters(const block_matmul *m, const b_block *b, int row, plumb_type type,
                                 int column) {
  MlirValue x = load(m, b->start, row + column * (int)plumb_type_size(type), type, m->lanes);
  x = plumb_to_working(m->c, type, x);
  return type == PLUMB_U8 ? plumb_apply(m->c, PLUMB_CAST, PLUMB_F32, type, &x) : x;
}

static MlirValue load_scales(const block_matmul *m, const b_block *b, int column) {
  return load_parameters(m, b, plumb_layout_of(b->encoding).scales, b->encoding->scale, column);
}

// Gives the negated zero points of the bytes that load_values gives, or a null value if they are 0.
// That is also how they are unpacked.
static MlirValue load_corrections(const block_matmul *m, const b_block *b, int column) {
  const plumb_encoding *e = b->encoding;
  int correction = (m->flips ? -INT8_MIN : 0) - m->packed.shared_zero_point;
  if (!e->zero_point && !correction) return (MlirValue){0};
  MlirValue constant = plumb_code_real(m->c, vector_of(m, PLUMB_F32), correction);
  if (!e->zero_point) return constant;
  MlirValue x = load_parameters(m, b, plumb_layout_of(e).zero_points, e->zero_point, column);
  return e == &m->unpacked ? x : plumb_code_sub(m->c, constant, x);
}

void plumb_unpack_block_panel(const block_matmul *m, MlirValue from, MlirValue to) {
  plumb_block_layout layout = plumb_layout_of(&m->unpacked);
  plumb_scope blocks = plumb_cpu_loop(m->kernel, plumb_dim_of(m->kernel->b, m->blocks), 0, NULL);
  b_block packed = find_b_block(m, &m->packed, from, blocks.index);
  b_block unpacked = find_b_block(m, &m->unpacked, to, blocks.index);
  for (int column = 0; column < PLUMB_PANEL; column += m->lanes) {
    int at = column * PLUMB_LANE_BYTES;
    store(m, unpacked.start, layout.scales + at, PLUMB_F32, load_scales(m, &packed, column));
    if (m->unpacked.zero_point)
      store(m, unpacked.start, layout.zero_points + at, PLUMB_F32,
            load_corrections(m, &packed, column));
    for (int step = 0; step < m->block / PLUMB_LANE_BYTES; step++)
      store(m, unpacked.values, step * ROW_BYTES + at, PLUMB_I8,
            load_values(m, &packed, step, column));
  }
  plumb_code_end(m->c, &blocks);
}

// Sign-extends the low or the high half of each lane over the whole.
static MlirValue half_of_lanes(plumb_code *c, MlirValue x, bool is_high) {
  int half = (int)plumb_code_width(plumb_code_element(x)) / 2;
  if (!is_high) x = with_constant(c, "arith.shli", x, half);
  return with_constant(c, "arith.shrsi", x, half);
}

// Multiplies the bytes of v and q, and adds neighbouring products as i16. Those sums cannot
// overflow, since |v| <= 128 and |q| <= 127.
static MlirValue multiply_pairs(const block_matmul *m, MlirValue v, MlirValue q) {
  plumb_code *c = m->c;
  const plumb_byte_pairs *pairs = m->microkernel->pairs;
  if (!pairs->multiply) {
    v = bitcast(m, v, PLUMB_I16);
    q = bitcast(m, q, PLUMB_I16);
    MlirValue products[2];
    for (int is_high = 0; is_high < 2; is_high++) {
      MlirValue factor = half_of_lanes(c, v, is_high);
      products[is_high] = plumb_code_mul(c, factor, half_of_lanes(c, q, is_high));
    }
    return plumb_code_add(c, products[0], products[1]);
  }
  if (m->flips) plumb_move_signs(c, pairs, &v, &q);
  return plumb_llvm_intrinsic(c, pairs->multiply, vector_of(m, PLUMB_I16), 2, (MlirValue[]){v, q});
}

// Adds neighbouring i16 as i32.
static MlirValue widen_pairs(const block_matmul *m, MlirValue x) {
  plumb_code *c = m->c;
  const char *widen = m->microkernel->pairs->widen;
  if (widen) {
    MlirValue ones = plumb_code_integer(c, mlirValueGetType(x), 1);
    return plumb_llvm_intrinsic(c, widen, vector_of(m, PLUMB_I32), 2, (MlirValue[]){x, ones});
  }
  x = bitcast(m, x, PLUMB_I32);
  MlirValue low = half_of_lanes(c, x, false);
  return plumb_code_add(c, low, half_of_lanes(c, x, true));
}

// With at most 4 bits, the sums of a whole block fit i16: 16 * 15 * 127 = 30,480. So they are
// widened once for the block, and not at each step.
static bool sums_in_i16(const block_matmul *m) {
  return m->microkernel->pairs && m->packed.bits <= 4;
}

// Adds the dot products of one k-group in each lane to `dots`.
static MlirValue add_dots(const block_matmul *m, MlirValue dots, MlirValue v, MlirValue q) {
  const plumb_microkernel *row = m->microkernel;
  if (!row->pairs) return row->emit(m->c, row, dots, v, q);
  MlirValue pairs = multiply_pairs(m, v, q);
  return plumb_code_add(m->c, dots, sums_in_i16(m) ? pairs : widen_pairs(m, pairs));
}

enum { MAX_ACCUMULATORS = PLUMB_MAX_MR * PLUMB_MAX_NR_VECTORS };

// A vector's worth of a tile's columns.
typedef struct columns {
  const tile_panel *panel;
  int first;  // Within the panel.
} columns;

static columns columns_of(const block_matmul *m, const block_tile *t, int vector) {
  int column = vector * m->lanes;
  return (columns){.panel = &t->panels[column / PLUMB_PANEL], .first = column % PLUMB_PANEL};
}

static MlirValue address_of_result(const block_matmul *m, columns at, int row) {
  return bytes_after(m, at.panel->results, (row * PLUMB_PANEL + at.first) * (int64_t)sizeof(float));
}

// Whether the f32 accumulators stay in memory, because the integer ones leave them no registers.
// That costs a load and a store for each block, and LLVM's own spills would cost twice as many.
static bool accumulates_in_scratch(const block_matmul *m, const block_tile *t) {
  plumb_tile_class tiles = m->microkernel->tile_class;
  return t->mr > 1 && (tiles == PLUMB_TILES_AVX || tiles == PLUMB_TILES_SSE);
}

// Issues one step's share of a panel's prefetches for block `number`. Issuing them all in one
// burst makes decoding with 8-bit weights a fifth slower on Zen 3.
static void prefetch_share(const block_matmul *m, const block_tile *t, const tile_panel *panel,
                           MlirValue number, int step) {
  int bytes = plumb_layout_of(&m->packed).size * m->block / m->packed.block;
  int steps = m->block / PLUMB_LANE_BYTES;
  MlirValue ahead = byte_at(m, panel->prefetch, plumb_code_mul(m->c, number, t->prefetch_stride));
  for (int line = 0; line < bytes; line += CACHE_LINE_BYTES)
    if (line * steps / bytes == step) plumb_cpu_prefetch(m->kernel, bytes_after(m, ahead, line));
}

// Adds the products of block `number` to `vectors` vectors of each row of the tile, from vector
// `first` on. `acc` holds the tile vector by vector.
static void multiply_block(const block_matmul *m, const block_tile *t, MlirValue number, int first,
                           int vectors, MlirValue *acc) {
  plumb_code *c = m->c;
  MlirValue a[PLUMB_MAX_MR], dots[PLUMB_MAX_MR][PLUMB_MAX_NR_VECTORS] = {0};
  MlirValue a_offset = plumb_code_times(c, number, m->block + PLUMB_INT8_TRAILER_BYTES);
  MlirValue zero = plumb_code_integer(c, vector_of(m, sums_in_i16(m) ? PLUMB_I16 : PLUMB_I32), 0);
  for (int r = 0; r < t->mr; r++) a[r] = byte_at(m, t->a[r], a_offset);
  columns at[PLUMB_MAX_NR_VECTORS];
  b_block b[PLUMB_MAX_NR_VECTORS];
  for (int v = 0; v < vectors; v++) {
    at[v] = columns_of(m, t, first + v);
    b[v] = find_b_block(m, t->is_unpacked ? &m->unpacked : &m->packed, at[v].panel->b, number);
  }

  // The integer dot products, one k-group at a time.
  for (int step = 0; step < m->block / PLUMB_LANE_BYTES; step++) {
    MlirValue values[PLUMB_MAX_NR_VECTORS];
    for (int v = 0; v < vectors; v++) {
      if (at[v].first == 0) prefetch_share(m, t, at[v].panel, number, step);
      values[v] = load_values(m, &b[v], step, at[v].first);
    }
    for (int r = 0; r < t->mr; r++) {
      MlirValue q = load(m, a[r], step * PLUMB_LANE_BYTES, PLUMB_I32, 0);
      q = bitcast(m, plumb_code_splat(c, q, m->lanes), PLUMB_I8);
      for (int v = 0; v < vectors; v++)
        dots[r][v] =
            plumb_pinned(m->c, m->microkernel, add_dots(m, step ? dots[r][v] : zero, values[v], q));
    }
  }

  // acc += scale_b (scale_a dots - z scale_a Σ q).
  MlirValue scales[PLUMB_MAX_NR_VECTORS], corrections[PLUMB_MAX_NR_VECTORS] = {0};
  for (int v = 0; v < vectors; v++) {
    scales[v] = load_scales(m, &b[v], at[v].first);
    corrections[v] = load_corrections(m, &b[v], at[v].first);
  }
  bool is_in_scratch = accumulates_in_scratch(m, t);
  for (int r = 0; r < t->mr; r++) {
    MlirValue scale = load(m, a[r], m->block + PLUMB_INT8_SCALE_OFFSET, PLUMB_F32, 0);
    MlirValue sum = load(m, a[r], m->block + PLUMB_INT8_SUM_OFFSET, PLUMB_F32, 0);
    if (corrections[0].ptr)
      sum = plumb_pinned(m->c, m->microkernel, plumb_code_splat(c, sum, m->lanes));
    for (int v = 0; v < vectors; v++) {
      MlirValue x = sums_in_i16(m) ? widen_pairs(m, dots[r][v]) : dots[r][v];
      x = plumb_code_convert(c, "arith.sitofp", x, plumb_stored_type(c, PLUMB_F32));
      x = corrections[v].ptr ? plumb_code_fma(c, x, scale, plumb_code_mul(c, sum, corrections[v]))
                             : plumb_code_mul(c, x, scale);
      MlirValue *own = &acc[(first + v) * t->mr + r], address = address_of_result(m, at[v], r);
      if (is_in_scratch) *own = load(m, address, 0, PLUMB_F32, m->lanes);
      *own = plumb_pinned(m->c, m->microkernel, plumb_code_fma(c, x, scales[v], *own));
      if (is_in_scratch) store(m, address, 0, PLUMB_F32, *own);
    }
  }
}

static void store_results(const block_matmul *m, const block_tile *t, int count,
                          const MlirValue *acc) {
  for (int i = 0; i < count; i++)
    store(m, address_of_result(m, columns_of(m, t, i / t->mr), i % t->mr), 0, PLUMB_F32, acc[i]);
}

void plumb_multiply_block_tile(const block_matmul *m, const block_tile *t) {
  plumb_code *c = m->c;
  int vectors = t->panel_count * PLUMB_PANEL / m->lanes, count = t->mr * vectors;
  MlirValue acc[MAX_ACCUMULATORS] = {0}, zero = plumb_code_real(c, vector_of(m, PLUMB_F32), 0);
  for (int i = 0; i < count; i++) acc[i] = zero;
  if (accumulates_in_scratch(m, t)) {
    store_results(m, t, count, acc);
    count = 0;
  }

  plumb_scope blocks = plumb_cpu_loop(m->kernel, plumb_dim_of(m->kernel->b, m->blocks), count, acc);
  // The GEMV's two panels may be wider than NR, and then take turns at the registers.
  for (int first = 0; first < vectors; first += m->microkernel->nr_vectors)
    multiply_block(m, t, blocks.index, first, m->microkernel->nr_vectors, acc);
  plumb_code_end(c, &blocks);
  store_results(m, t, count, acc);
}
