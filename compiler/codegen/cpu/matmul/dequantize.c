// dequantize.c: dequantises one KC block of weights into scratch, once for all the rows of a task.
//
// Each panel of B is a sequence of quantisation blocks (ir/encoding/encoding.h), and only whole
// ones are dequantised. A matmul's KC blocks begin where one does. Those of a convolution also end
// with each run of adjacent elements of A, so they may begin and end anywhere.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

static MlirValue byte_at(const matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, PLUMB_U8, offset);
}

// Loads one element for each column of the panel, from `byte_offset` beyond `base`.
static MlirValue load_row(const matmul *m, MlirValue base, plumb_type type, int64_t byte_offset) {
  MlirValue address = byte_at(m, base, index_of(m, byte_offset));
  return plumb_cpu_load(m->kernel, address, type,
                        plumb_cpu_contiguous(m->kernel, index_of(m, 0), PLUMB_PANEL));
}

// Loads a row of numbers as f32.
static MlirValue load_floats(const matmul *m, MlirValue base, plumb_type type,
                             int64_t byte_offset) {
  MlirValue x = plumb_to_working(m->c, type, load_row(m, base, type, byte_offset));
  return type == PLUMB_F32 ? x : plumb_apply(m->c, PLUMB_CAST, PLUMB_F32, type, &x);
}

static MlirValue load_values(const matmul *m, MlirValue rows, int row) {
  plumb_code *c = m->c;
  int bits = m->encoding->bits;
  int64_t byte_offset = (int64_t)(row * bits / 8) * PLUMB_PANEL;
  if (bits == 16) return load_floats(m, rows, m->encoding->values, byte_offset);
  MlirValue q = load_row(m, rows, PLUMB_U8, byte_offset);
  q = plumb_code_convert(c, "arith.extui", q, plumb_stored_type(c, PLUMB_I32));
  MlirType type = mlirValueGetType(q);
  q = plumb_code_binary(c, "arith.shrui", q, plumb_code_integer(c, type, row * bits % 8));
  q = plumb_code_binary(c, "arith.andi", q, plumb_code_integer(c, type, (1 << bits) - 1));
  return plumb_code_convert(c, "arith.sitofp", q, plumb_stored_type(c, PLUMB_F32));
}

// Writes (value - zero_point) * scale + offset for each value of one quantisation block.
static void dequantize_block(const matmul *m, MlirValue block, MlirValue to) {
  plumb_code *c = m->c;
  const plumb_encoding *e = m->encoding;
  plumb_block_layout layout = plumb_layout_of(e);
  MlirValue scales = {0}, zero_points = {0}, offsets = {0};
  if (e->scale) scales = load_floats(m, block, e->scale, layout.scales);
  if (e->zero_point) zero_points = load_floats(m, block, e->zero_point, layout.zero_points);
  if (e->shared_zero_point)
    zero_points = plumb_code_real(c, mlirValueGetType(scales), e->shared_zero_point);
  if (e->has_offset) offsets = load_floats(m, block, PLUMB_F32, layout.offsets);
  MlirValue zero = index_of(m, 0), end = index_of(m, e->block);
  plumb_scope loop = plumb_code_for(c, zero, end, index_of(m, PLUMB_SHORTEST_BLOCK), 0, NULL);
  MlirValue skipped = plumb_code_times(c, loop.index, PLUMB_PANEL * e->bits / 8);
  MlirValue rows = byte_at(m, block, plumb_code_plus(c, skipped, layout.values));
  for (int row = 0; row < PLUMB_SHORTEST_BLOCK; row++) {
    MlirValue w = load_values(m, rows, row);
    if (zero_points.ptr) w = plumb_code_sub(c, w, zero_points);
    if (scales.ptr && offsets.ptr) w = plumb_code_fma(c, w, scales, offsets);
    else if (scales.ptr) w = plumb_code_mul(c, w, scales);
    else if (offsets.ptr) w = plumb_code_add(c, w, offsets);
    MlirValue at = plumb_code_times(c, plumb_code_plus(c, loop.index, row), PLUMB_PANEL);
    plumb_cpu_store(m->kernel, to, PLUMB_F32, plumb_cpu_contiguous(m->kernel, at, PLUMB_PANEL), w);
  }
  plumb_code_end(c, &loop);
}

static bool begins_on_blocks(const matmul *m) { return m->tiling.k.shape.rank == 1; }

int64_t plumb_dequantized_rows(const matmul *m) {
  return PLUMB_LONGEST_BLOCK + (begins_on_blocks(m) ? 0 : m->encoding->block);
}

MlirValue plumb_dequantize_b_block(const matmul *m, const row_panel *panel, MlirValue b,
                                   MlirValue first_k) {
  plumb_code *c = m->c;
  int64_t height = plumb_dequantized_rows(m), block_bytes = plumb_layout_of(m->encoding).size;
  MlirValue zero = index_of(m, 0), width = index_of(m, PLUMB_PANEL);
  MlirValue block_rows = index_of(m, m->encoding->block);
  // The first quantisation block has so many rows before the KC block.
  MlirValue lead = begins_on_blocks(m) ? zero : plumb_code_remainder(c, first_k, block_rows);
  MlirValue end = plumb_code_add(c, lead, times_dim(m, panel->kc, m->tiling.inner_steps));
  // Tiles address B from column 0, so this is where that would lie if scratch held every column.
  MlirValue origin =
      acc_at(m, m->kernel->scratch, plumb_code_times(c, panel->columns.begin, -height));

  plumb_scope columns = plumb_code_for(c, panel->columns.begin, panel->columns.end, width, 0, NULL);
  MlirValue b_panel = plumb_code_quotient(c, columns.index, width);
  MlirValue from = byte_at(m, b, times_dim(m, b_panel, m->b.strides[m->b.shape.rank - 3]));
  MlirValue to = acc_at(m, origin, plumb_code_times(c, columns.index, height));

  plumb_scope rows = plumb_code_for(c, zero, end, block_rows, 0, NULL);
  MlirValue number = plumb_code_quotient(c, plumb_code_add(c, first_k, rows.index), block_rows);
  MlirValue block = byte_at(m, from, plumb_code_times(c, number, block_bytes));
  // Each quantisation block prefetches its counterpart in the next KC block.
  int64_t ahead = PLUMB_LONGEST_BLOCK / m->encoding->block * block_bytes;
  for (int64_t line = 0; line < block_bytes; line += CACHE_LINE_BYTES)
    plumb_cpu_prefetch(m->kernel, byte_at(m, block, index_of(m, ahead + line)));
  dequantize_block(m, block, acc_at(m, to, plumb_code_times(c, rows.index, PLUMB_PANEL)));
  plumb_code_end(c, &rows);

  plumb_code_end(c, &columns);
  return acc_at(m, origin, plumb_code_times(c, lead, PLUMB_PANEL));
}
