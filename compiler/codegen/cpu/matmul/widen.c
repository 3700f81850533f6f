// widen.c: dequantises a slab of weights into scratch, once for all the tiles of an item.
#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

enum { ROWS_AT_ONCE = 8 };

static MlirValue bytes_on(const product *p, MlirValue base, MlirValue offset) {
  return plumb_cpu_address(p->k, base, PLUMB_U8, offset);
}

static MlirValue load_row(const product *p, MlirValue base, plumb_type type, int64_t bytes) {
  MlirValue address = bytes_on(p, base, index_of(p, bytes));
  return plumb_cpu_load(p->k, address, type, plumb_cpu_run(p->k, index_of(p, 0), PLUMB_PANEL));
}

static MlirValue as_floats(const product *p, MlirValue x) {
  return plumb_code_convert(p->c, "arith.sitofp", x, plumb_stored_type(p->c, PLUMB_F32));
}

static MlirValue codes_of_row(const product *p, MlirValue rows, int row) {
  plumb_code *c = p->c;
  MlirValue x = load_row(p, rows, PLUMB_U8, (int64_t)(row * p->bits / 8) * PLUMB_PANEL);
  x = plumb_code_convert(c, "arith.extui", x, plumb_stored_type(c, PLUMB_I32));
  MlirType type = mlirValueGetType(x);
  x = plumb_code_binary(c, "arith.shrui", x, plumb_code_integer(c, type, row * p->bits % 8));
  return plumb_code_binary(c, "arith.andi", x, plumb_code_integer(c, type, (1 << p->bits) - 1));
}

// The same block of the next slab.
static void prefetch_block(const product *p, MlirValue block) {
  int64_t size = plumb_dim_value(p->right.shape.dims[2]),
          ahead = p->t.slab_steps / p->block_rows * size;
  for (int64_t at = 0; at < size; at += LINE_BYTES)
    plumb_cpu_prefetch(p->k, bytes_on(p, block, index_of(p, ahead + at)));
}

static void widen_block(const product *p, MlirValue block, MlirValue to) {
  plumb_code *c = p->c;
  MlirValue scales = load_row(p, block, PLUMB_F32, 0);
  MlirValue zeros = as_floats(p, load_row(p, block, PLUMB_I16, PLUMB_PANEL * sizeof(float)));
  MlirValue zero = index_of(p, 0), end = index_of(p, p->block_rows);
  plumb_scope loop = plumb_code_for(c, zero, end, index_of(p, ROWS_AT_ONCE), 0, NULL);
  MlirValue offset = plumb_code_times(c, loop.index, PLUMB_PANEL * p->bits / 8);
  MlirValue rows = bytes_on(p, block, plumb_code_plus(c, offset, PLUMB_BLOCK_HEADER));
  for (int row = 0; row < ROWS_AT_ONCE; row++) {
    MlirValue steps = plumb_code_sub(c, as_floats(p, codes_of_row(p, rows, row)), zeros);
    MlirValue weights = plumb_code_mul(c, steps, scales);
    MlirValue place = plumb_code_times(c, plumb_code_plus(c, loop.index, row), PLUMB_PANEL);
    plumb_cpu_store(p->k, to, PLUMB_F32, plumb_cpu_run(p->k, place, PLUMB_PANEL), weights);
  }
  plumb_code_end(c, &loop);
}

MlirValue plumb_widen_slab(const product *p, const strip *s, MlirValue first) {
  plumb_code *c = p->c;
  MlirValue zero = index_of(p, 0), width = index_of(p, PLUMB_PANEL),
            height = index_of(p, p->block_rows);
  MlirValue start = plumb_code_times(c, s->columns.begin, -p->t.slab_steps);
  MlirValue origin = at(p, p->k->scratch, start);  // Where the first column of all would lie.
  plumb_scope columns = plumb_code_for(c, s->columns.begin, s->columns.end, width, 0, NULL);
  MlirValue panel = plumb_code_quotient(c, columns.index, width);
  MlirValue from = bytes_on(p, p->right_base, scaled(p, panel, p->right.strides[0]));
  MlirValue to = at(p, origin, plumb_code_times(c, columns.index, p->t.slab_steps));
  plumb_scope rows = plumb_code_for(c, zero, s->steps, height, 0, NULL);
  MlirValue block = plumb_code_quotient(c, plumb_code_add(c, first, rows.index), height);
  from = bytes_on(p, from, scaled(p, block, p->right.shape.dims[2]));
  prefetch_block(p, from);
  widen_block(p, from, at(p, to, plumb_code_times(c, rows.index, PLUMB_PANEL)));
  plumb_code_end(c, &rows);
  plumb_code_end(c, &columns);
  return origin;
}
