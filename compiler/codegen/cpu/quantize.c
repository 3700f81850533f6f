// quantize.c: quantises activations to the int8 blocks of ir/encoding/int8_blocks.h.
//
//   for each row                                   threads take these
//     for each block of the row                    in a few vector registers
//       scale = max |x| / 127
//       store round(x / scale), the scale, and the scale times the sum of what was stored
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"
#include "ir/encoding/int8_blocks.h"

// Adding 1.5 * 2^23 to a small f32 rounds it to the nearest integer, and leaves that in the low
// bits of the sum. Unlike a conversion, that is defined for a NaN. These are the constant and its
// bits.
static const double rounder = 0x1.8p23;
enum { ROUNDER_BITS = 0x4b400000 };
// The bits of 2^-119. A block is scaled as if it held that, so that the scale and its reciprocal
// are normal numbers.
enum { SMALLEST_MAXIMUM_BITS = 0x04000000 };
enum { BLOCK_COST = 48 };  // In instructions.

static MlirValue bitcast(plumb_code *c, MlirValue x, plumb_type type) {
  return plumb_code_convert(c, "arith.bitcast", x, plumb_stored_type(c, type));
}

static void store(plumb_cpu_kernel *k, MlirValue block, int offset, plumb_type type, MlirValue x) {
  MlirValue address = plumb_cpu_address(k, block, PLUMB_U8, plumb_code_index(k->c, offset));
  plumb_lanes lanes = plumb_cpu_contiguous(k, plumb_code_index(k->c, 0), plumb_code_lanes(x));
  plumb_cpu_store(k, address, type, lanes, x);
}

static void quantize_block(plumb_cpu_kernel *k, MlirValue x, MlirValue block) {
  plumb_code *c = k->c;
  MlirType i32 = plumb_stored_type(c, PLUMB_I32), f32 = plumb_stored_type(c, PLUMB_F32);
  int length = plumb_code_lanes(x);

  // Magnitudes are ordered as their bits are, and a NaN's are the largest, so it becomes the scale.
  MlirValue bits = bitcast(c, x, PLUMB_I32);
  bits = plumb_code_binary(c, "arith.andi", bits, plumb_code_integer(c, i32, INT32_MAX));
  bits = plumb_code_reduce_lanes(c, "arith.maxsi", bits);
  bits = plumb_code_max(c, bits, plumb_code_integer(c, i32, SMALLEST_MAXIMUM_BITS));
  MlirValue largest = bitcast(c, bits, PLUMB_F32);
  MlirValue scale =
      plumb_code_mul(c, largest, plumb_code_real(c, f32, 1.0 / PLUMB_INT8_BLOCK_LIMIT));
  MlirValue reciprocal =
      plumb_code_binary(c, "arith.divf", plumb_code_real(c, f32, PLUMB_INT8_BLOCK_LIMIT), largest);

  MlirValue q = plumb_code_fma(c, x, reciprocal, plumb_code_real(c, f32, rounder));
  q = bitcast(c, q, PLUMB_I32);
  MlirValue sum = plumb_code_reduce_lanes(c, "arith.addi", q);
  sum = plumb_code_sub(c, sum,
                       plumb_code_integer(c, i32, (int32_t)((uint32_t)length * ROUNDER_BITS)));
  sum = plumb_code_convert(c, "arith.sitofp", sum, f32);

  store(k, block, 0, PLUMB_I8,
        plumb_code_convert(c, "arith.trunci", q, plumb_stored_type(c, PLUMB_I8)));
  store(k, block, length + PLUMB_INT8_SCALE_OFFSET, PLUMB_F32, scale);
  store(k, block, length + PLUMB_INT8_SUM_OFFSET, PLUMB_F32, plumb_code_mul(c, sum, scale));
}

void plumb_emit_quantize(plumb_cpu_kernel *k) {
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  MlirOperation op = plumb_root_of(&e->body)->op;
  plumb_access result = e->body.accesses.items[e->body.store];
  // The loops run over the source, whose shape is not the result's.
  MlirValue source = plumb_operand(op, 0);
  int step;
  e->body = plumb_read_values(k->b, 1, &source, &step);
  int k_axis = e->body.space.rank - 1, length = (int)plumb_get_int8_block(op);
  plumb_axes m_axes = plumb_axis_range(0, k_axis);
  plumb_dim block_count = result.view.shape.dims[k_axis];
  plumb_dim cost = plumb_dim_times(block_count, BLOCK_COST);

  plumb_point origin = plumb_origin_point(e);
  plumb_scope rows = plumb_parallel_loop(k, plumb_count_along(&e->body, m_axes), cost);
  plumb_point row = plumb_advance_flat(e, &origin, m_axes, rows.index);
  plumb_hoist(e, &row, step, plumb_axis(k_axis));
  MlirValue to = plumb_flat_offset(e, &result.view, m_axes, rows.index);
  to = plumb_code_add(c, to, plumb_origin_of(e, &result));
  to = plumb_cpu_address(k, plumb_cpu_pointer(k, result.pointer), PLUMB_U8, to);

  plumb_scope blocks = plumb_cpu_loop(k, block_count, 0, NULL);
  plumb_point at = plumb_advance(e, &row, k_axis, plumb_code_times(c, blocks.index, length));
  at = plumb_vectorize(e, &at, k_axis, length, (MlirValue){0});
  MlirValue x = plumb_code_splat(c, plumb_value_at(e, &at, step), length);
  MlirValue offset = plumb_code_times(c, blocks.index, length + PLUMB_INT8_TRAILER_BYTES);
  quantize_block(k, x, plumb_cpu_address(k, to, PLUMB_U8, offset));
  plumb_code_end(c, &blocks);
  plumb_code_end(c, &rows);
}
