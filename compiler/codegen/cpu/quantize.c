// quantize.c: quantises activations to the int8 blocks of ir/encoding/int8_blocks.h.
//
//   for each row                                   threads take these
//     for each block of the row                    in a few vector registers
//       scale = max |x| / 127
//       store round(x / scale), the scale, and the scale times the sum of what was stored
#include "codegen/cpu/emitters.h"
#include "codegen/element/apply.h"
#include "ir/encoding/int8_blocks.h"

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

  MlirValue q = plumb_code_round_to_bits(c, x, reciprocal, plumb_code_real(c, f32, 0));
  MlirValue sum = plumb_code_reduce_lanes(c, "arith.addi", q);
  sum = plumb_code_sub(
      c, sum, plumb_code_integer(c, i32, (int32_t)((uint32_t)length * PLUMB_ROUNDER_BITS)));
  sum = plumb_code_convert(c, "arith.sitofp", sum, f32);

  store(k, block, 0, PLUMB_I8,
        plumb_code_convert(c, "arith.trunci", q, plumb_stored_type(c, PLUMB_I8)));
  store(k, block, length + PLUMB_INT8_SCALE_OFFSET, PLUMB_F32, scale);
  store(k, block, length + PLUMB_INT8_SUM_OFFSET, PLUMB_F32, plumb_code_mul(c, sum, scale));
}

plumb_block_loops plumb_begin_block_loops(plumb_cpu_kernel *k, int length, int64_t cost) {
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  plumb_access result = e->body.accesses.items[e->body.store];
  // The loops run over the source, whose shape is not the result's.
  MlirValue source = plumb_operand(plumb_root_of(&e->body)->op, 0);
  plumb_block_loops loops = {.axis = plumb_rank_of(k->b, source) - 1};
  e->body = plumb_read_values(k->b, 1, &source, &loops.step);
  plumb_axes m_axes = plumb_axis_range(0, loops.axis);
  plumb_dim block_count = result.view.shape.dims[loops.axis];

  plumb_point origin = plumb_origin_point(e);
  loops.rows = plumb_parallel_loop(k, plumb_count_along(&e->body, m_axes),
                                   plumb_dim_times(block_count, cost));
  plumb_point row = plumb_advance_flat(e, &origin, m_axes, loops.rows.index);
  plumb_hoist(e, &row, loops.step, plumb_axis(loops.axis));
  MlirValue to = plumb_flat_offset(e, &result.view, m_axes, loops.rows.index);
  to = plumb_code_add(c, to, plumb_origin_of(e, &result));

  loops.blocks = plumb_cpu_loop(k, block_count, 0, NULL);
  MlirValue block = loops.blocks.index;
  loops.start = plumb_advance(e, &row, loops.axis, plumb_code_times(c, block, length));
  int64_t pitch = plumb_dim_value(result.view.shape.dims[loops.axis + 1]);
  to = plumb_code_add(c, to, plumb_code_times(c, block, pitch));
  loops.result = plumb_cpu_address(k, plumb_cpu_pointer(k, result.pointer), result.type, to);
  return loops;
}

void plumb_end_block_loops(plumb_cpu_kernel *k, plumb_block_loops *loops) {
  plumb_code_end(k->c, &loops->blocks);
  plumb_code_end(k->c, &loops->rows);
}

void plumb_emit_quantize(plumb_cpu_kernel *k) {
  int length = (int)plumb_get_int8_block(plumb_root_of(&k->e.body)->op);
  plumb_block_loops loops = plumb_begin_block_loops(k, length, BLOCK_COST);
  plumb_point at = plumb_vectorize(&k->e, &loops.start, loops.axis, length, (MlirValue){0});
  MlirValue x = plumb_code_splat(k->c, plumb_value_at(&k->e, &at, loops.step), length);
  quantize_block(k, x, loops.result);
  plumb_end_block_loops(k, &loops);
}
