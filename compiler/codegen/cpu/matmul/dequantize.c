// dequantize.c: dequantises one KC block of weights into scratch, once for all the rows of a task.
//
// Each panel of B is a sequence of quantisation blocks. A block has a row of f32 scales, a row of
// i16 zero points, and then `weight_block` rows of unsigned values of 4 or 8 bits.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

enum { UNROLLED_ROWS = 8 };

static MlirValue byte_at(const matmul *m, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(m->kernel, base, PLUMB_U8, offset);
}

// Loads one element for each column of the panel, from `byte_offset` beyond `base`.
static MlirValue load_row(const matmul *m, MlirValue base, plumb_type type, int64_t byte_offset) {
  MlirValue address = byte_at(m, base, index_of(m, byte_offset));
  return plumb_cpu_load(m->kernel, address, type,
                        plumb_cpu_contiguous(m->kernel, index_of(m, 0), PLUMB_PANEL));
}

static MlirValue to_f32(const matmul *m, MlirValue x) {
  return plumb_code_convert(m->c, "arith.sitofp", x, plumb_stored_type(m->c, PLUMB_F32));
}

// Writes (q - zero_point) * scale for each value q of one quantisation block.
static void dequantize_block(const matmul *m, MlirValue block, MlirValue to) {
  plumb_code *c = m->c;
  int bits = m->weight_bits;
  MlirValue scales = load_row(m, block, PLUMB_F32, 0);
  MlirValue zero_points = to_f32(m, load_row(m, block, PLUMB_I16, PLUMB_PANEL * sizeof(float)));
  MlirValue zero = index_of(m, 0), end = index_of(m, m->weight_block);
  plumb_scope loop = plumb_code_for(c, zero, end, index_of(m, UNROLLED_ROWS), 0, NULL);
  MlirValue offset = plumb_code_times(c, loop.index, PLUMB_PANEL * bits / 8);
  MlirValue rows = byte_at(m, block, plumb_code_plus(c, offset, PLUMB_BLOCK_HEADER));
  for (int row = 0; row < UNROLLED_ROWS; row++) {
    // With four bits, two rows share each byte, and the first has its low half.
    MlirValue q = load_row(m, rows, PLUMB_U8, (int64_t)(row * bits / 8) * PLUMB_PANEL);
    q = plumb_code_convert(c, "arith.extui", q, plumb_stored_type(c, PLUMB_I32));
    MlirType type = mlirValueGetType(q);
    q = plumb_code_binary(c, "arith.shrui", q, plumb_code_integer(c, type, row * bits % 8));
    q = plumb_code_binary(c, "arith.andi", q, plumb_code_integer(c, type, (1 << bits) - 1));
    MlirValue weights = plumb_code_mul(c, plumb_code_sub(c, to_f32(m, q), zero_points), scales);
    MlirValue at = plumb_code_times(c, plumb_code_plus(c, loop.index, row), PLUMB_PANEL);
    plumb_cpu_store(m->kernel, to, PLUMB_F32, plumb_cpu_contiguous(m->kernel, at, PLUMB_PANEL),
                    weights);
  }
  plumb_code_end(c, &loop);
}

MlirValue plumb_dequantize_b_block(const matmul *m, const row_panel *panel, MlirValue first_k) {
  plumb_code *c = m->c;
  int64_t kc = m->tiling.kc, block_bytes = plumb_dim_value(m->b.shape.dims[2]);
  MlirValue zero = index_of(m, 0), width = index_of(m, PLUMB_PANEL);
  MlirValue block_rows = index_of(m, m->weight_block);
  // Tiles address B from column 0, so this is where that would lie if scratch held every column.
  MlirValue origin = acc_at(m, m->kernel->scratch, plumb_code_times(c, panel->columns.begin, -kc));

  plumb_scope columns = plumb_code_for(c, panel->columns.begin, panel->columns.end, width, 0, NULL);
  MlirValue b_panel = plumb_code_quotient(c, columns.index, width);
  MlirValue from = byte_at(m, m->b_base, times_dim(m, b_panel, m->b.strides[0]));
  MlirValue to = acc_at(m, origin, plumb_code_times(c, columns.index, kc));

  plumb_scope rows = plumb_code_for(c, zero, panel->kc, block_rows, 0, NULL);
  MlirValue number = plumb_code_quotient(c, plumb_code_add(c, first_k, rows.index), block_rows);
  MlirValue block = byte_at(m, from, times_dim(m, number, m->b.shape.dims[2]));
  // Each quantisation block prefetches its counterpart in the next KC block.
  int64_t ahead = kc / m->weight_block * block_bytes;
  for (int64_t line = 0; line < block_bytes; line += CACHE_LINE_BYTES)
    plumb_cpu_prefetch(m->kernel, byte_at(m, block, index_of(m, ahead + line)));
  dequantize_block(m, block, acc_at(m, to, plumb_code_times(c, rows.index, PLUMB_PANEL)));
  plumb_code_end(c, &rows);

  plumb_code_end(c, &columns);
  return origin;
}
