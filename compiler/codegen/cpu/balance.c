// balance.c: writes the balanced blocks of ir/encoding/balanced_blocks.h.
//
//   for each row                                   threads take these
//     for each block of the row
//       store its elements x, and sum |x| and x²
//       scale = the power of two nearest to their RMS
//       divide the stored elements by it, and sum the products of the pairs
#include "codegen/cpu/emitters.h"
#include "codegen/cpu/pairs.h"
#include "codegen/element/apply.h"
#include "ir/encoding/balanced_blocks.h"

// (Σ |x|)² / Σ x² is the number of equal elements that a block counts for. With fewer than this,
// its terms may be too small beside its norm. Normal data counts for 0.64 of its length.
enum { MIN_EFFECTIVE_COUNT = 32 };
// Within these bounds on Σ x², nothing that matters overflows or underflows. A NaN is outside.
static const double least_squares = 0x1p-80, most_squares = 0x1p80;
enum { F32_EXPONENT_BITS = 0x7f800000 };
enum { INSTRUCTIONS_PER_ELEMENT = 2 };

static MlirValue real(plumb_code *c, double value) {
  return plumb_code_real(c, plumb_stored_type(c, PLUMB_F32), value);
}

static MlirValue unary(plumb_code *c, plumb_fn fn, MlirValue x) {
  return plumb_apply(c, fn, PLUMB_F32, PLUMB_F32, &x);
}

static MlirValue both(plumb_code *c, MlirValue x, MlirValue y) {
  return plumb_code_binary(c, "arith.andi", x, y);
}

static void store(plumb_cpu_kernel *k, MlirValue block, MlirValue offset, MlirValue x) {
  plumb_cpu_store(k, block, PLUMB_F32, plumb_cpu_contiguous(k, offset, plumb_code_lanes(x)), x);
}

// Multiplies the block in place, and returns the sum of its pairs' products.
static MlirValue rescale(plumb_cpu_kernel *k, MlirValue block, int64_t length, MlirValue factor) {
  enum { LANES = PLUMB_BALANCED_UNIT };
  plumb_code *c = k->c;
  MlirValue zeros = plumb_code_splat(c, real(c, 0), LANES), sum = zeros, x = zeros;
  for (int64_t next = 0; next <= length; next += LANES) {
    MlirValue at = plumb_code_index(c, next), y = zeros;
    if (next < length) {
      y = plumb_cpu_load(k, block, PLUMB_F32, plumb_cpu_contiguous(k, at, LANES));
      y = plumb_code_mul(c, y, factor);
      store(k, block, at, y);
    }
    if (next) sum = plumb_code_fma(c, x, plumb_pair_partners(c, x, y, next - LANES, length), sum);
    x = y;
  }
  return plumb_code_reduce_lanes(c, "arith.addf", sum);
}

// Balances the `length` elements of `step` from the point `row` along `interval`.
static void balance_block(plumb_cpu_kernel *k, const plumb_point *row, int step,
                          plumb_interval interval, MlirValue block, int64_t length) {
  plumb_code *c = k->c;
  MlirValue zeros = plumb_code_splat(c, real(c, 0), PLUMB_BALANCED_UNIT);
  MlirValue unit = plumb_code_index(c, PLUMB_BALANCED_UNIT);
  MlirValue end = plumb_code_index(c, length);
  if (plumb_dim_value(k->e.body.space.dims[interval.axis]) % length) {
    MlirValue whole = plumb_code_quotient(c, plumb_code_sub(c, interval.end, interval.begin), unit);
    plumb_scope padding = plumb_code_for(c, plumb_code_mul(c, whole, unit), end, unit, 0, NULL);
    store(k, block, padding.index, zeros);
    plumb_code_end(c, &padding);
  }

  MlirValue sums[] = {zeros, zeros};
  plumb_sweep sweep = plumb_sweep_over(row, interval, PLUMB_BALANCED_UNIT, 2, sums);
  while (plumb_sweep_next(k, &sweep)) {
    MlirValue x = plumb_value_at(&k->e, &sweep.point, step);
    x = plumb_code_splat(c, x, PLUMB_BALANCED_UNIT);
    if (sweep.point.mask.ptr) x = plumb_code_select(c, sweep.point.mask, x, zeros);
    store(k, block, plumb_code_sub(c, sweep.index, interval.begin), x);
    sums[0] = plumb_code_add(c, sums[0], unary(c, PLUMB_ABS, x));
    sums[1] = plumb_code_fma(c, x, x, sums[1]);
  }
  MlirValue magnitudes = plumb_code_reduce_lanes(c, "arith.addf", sums[0]);
  MlirValue squares = plumb_code_reduce_lanes(c, "arith.addf", sums[1]);
  MlirValue passes = plumb_code_less(c, real(c, least_squares), squares);
  passes = both(c, passes, plumb_code_less(c, squares, real(c, most_squares)));
  MlirValue needed = plumb_code_mul(c, squares, real(c, MIN_EFFECTIVE_COUNT));
  passes = both(c, passes, plumb_code_less(c, needed, plumb_code_mul(c, magnitudes, magnitudes)));

  // The exponent of √2 times the RMS is the nearest power of two.
  MlirType i32 = plumb_stored_type(c, PLUMB_I32);
  MlirValue scale = unary(c, PLUMB_SQRT, plumb_code_mul(c, squares, real(c, 2.0 / (double)length)));
  scale = plumb_code_convert(c, "arith.bitcast", scale, i32);
  scale = both(c, scale, plumb_code_integer(c, i32, F32_EXPONENT_BITS));
  scale = plumb_code_convert(c, "arith.bitcast", scale, plumb_stored_type(c, PLUMB_F32));
  MlirValue products =
      rescale(k, block, length, plumb_code_binary(c, "arith.divf", real(c, 1), scale));
  MlirValue verdict = plumb_code_select(c, passes, scale, real(c, -1));
  MlirValue correction = unary(c, PLUMB_NEG, products);
  store(k, block, plumb_code_plus(c, end, PLUMB_BALANCED_SCALE), verdict);
  store(k, block, plumb_code_plus(c, end, PLUMB_BALANCED_CORRECTION), correction);
}

void plumb_emit_balance(plumb_cpu_kernel *k) {
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  MlirOperation op = plumb_root_of(&e->body)->op;
  plumb_access result = e->body.accesses.items[e->body.store];
  int64_t length = plumb_balanced_block(k->b, plumb_result(op));
  // The loops run over the source, whose shape is not the result's.
  MlirValue source = plumb_operand(op, 0);
  int step;
  e->body = plumb_read_values(k->b, 1, &source, &step);
  int last = e->body.space.rank - 1, first_k = e->body.space.rank - (int)plumb_get_depth(op);
  plumb_dim block_count = result.view.shape.dims[0];
  plumb_dim cost = plumb_dim_times(block_count, length * INSTRUCTIONS_PER_ELEMENT);

  plumb_point origin = plumb_origin_point(e);
  plumb_dim row_count = result.view.shape.dims[1];
  plumb_scope rows = plumb_parallel_loop(k, row_count, cost);
  k->call.work = plumb_dim_mul(k->call.work, plumb_fast_product_pays(row_count));
  plumb_point row = plumb_advance_flat(e, &origin, plumb_axis_range(0, first_k), rows.index);
  plumb_scope blocks = plumb_cpu_loop(k, block_count, 0, NULL);
  MlirValue run = blocks.index;
  plumb_interval interval = plumb_split_chunk(k, &run, last, length);
  row = plumb_advance_flat(e, &row, plumb_axis_range(first_k, last), run);
  MlirValue to = plumb_origin_of(e, &result);
  to = plumb_code_add(c, to, plumb_flat_offset(e, &result.view, plumb_axis(0), blocks.index));
  to = plumb_code_add(c, to, plumb_flat_offset(e, &result.view, plumb_axis(1), rows.index));
  to = plumb_cpu_address(k, plumb_cpu_pointer(k, result.pointer), PLUMB_F32, to);
  balance_block(k, &row, step, interval, to, length);
  plumb_code_end(c, &blocks);
  plumb_code_end(c, &rows);
}
