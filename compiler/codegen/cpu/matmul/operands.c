// operands.c: loads k-groups, and brings them into the form that the microkernel multiplies.
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

static MlirValue bitcast(plumb_code *c, MlirValue x, MlirType element, int count) {
  return plumb_code_op(c, "llvm.bitcast", plumb_code_type(element, count), 1, &x);
}

static MlirType integers(plumb_code *c, int bits) {
  return mlirIntegerTypeGet(c->context, (unsigned)bits);
}

// The elements of a k-group are adjacent, unless another user of A has chosen its layout.
MlirValue plumb_load_a(const matmul *m, MlirValue address, int count) {
  plumb_code *c = m->c;
  plumb_lanes run = plumb_cpu_contiguous(m->kernel, index_of(m, 0), 0);
  if (m->kr == 1)
    return plumb_code_splat(c, plumb_cpu_load(m->kernel, address, m->acc_type, run),
                            m->tiling.lanes);
  run.count = m->kr * (count ? count : 1);
  run.stride = m->a.strides[m->a.shape.rank - 1];
  MlirValue x =
      bitcast(c, plumb_cpu_load(m->kernel, address, m->a_type, run), integers(c, 32), count);
  bool flips_word = m->flips_a && m->kernel->facts.is_microcontroller;
  if (flips_word) {
    const int32_t top_bits = INT32_MIN | 0x808080;
    x = plumb_code_binary(c, "arith.xori", x, plumb_code_integer(c, integers(c, 32), top_bits));
  }
  x = plumb_code_splat(c, x, m->tiling.lanes);
  if (!m->flips_a || flips_word) return x;
  // The xor works on bytes. On i32, LLVM would move it before the broadcast, at the cost of a move
  // and a shuffle.
  MlirValue bytes = bitcast(c, x, integers(c, 8), PLUMB_LANE_BYTES * plumb_code_lanes(x));
  MlirValue top = plumb_code_integer(c, mlirValueGetType(bytes), INT8_MIN);
  return bitcast(c, plumb_code_binary(c, "arith.xori", bytes, top), integers(c, 32),
                 plumb_code_lanes(x));
}

MlirValue plumb_k_group_part(const matmul *m, MlirValue x, plumb_type type, int part) {
  plumb_code *c = m->c;
  if (m->kr == 1) return plumb_to_working(c, type, x);
  // Two shifts extend the chosen element over its neighbours.
  int bits = 8 * (int)plumb_type_size(type), wide_bits = bits * m->unpack_factor;
  x = bitcast(c, x, integers(c, wide_bits), plumb_code_lanes(x) * m->kr / m->unpack_factor);
  MlirType vector = mlirValueGetType(x);
  x = plumb_code_binary(c, "arith.shli", x,
                        plumb_code_integer(c, vector, wide_bits - bits * (part + 1)));
  MlirValue down = plumb_code_integer(c, vector, wide_bits - bits);
  x = plumb_code_binary(c, type == PLUMB_U8 ? "arith.shrui" : "arith.shrsi", x, down);
  if (type != PLUMB_BF16) return x;
  MlirType real = m->unpack_factor == 1 ? mlirBF16TypeGet(c->context) : mlirF32TypeGet(c->context);
  return bitcast(c, plumb_code_binary(c, "arith.shli", x, down), real, plumb_code_lanes(x));
}

void plumb_load_b(const matmul *m, const tile *t, MlirValue offset, int part, MlirValue *b) {
  plumb_lanes lanes = plumb_cpu_contiguous(m->kernel, offset, m->tiling.lanes);
  for (int v = 0; v < t->vectors; v++) {
    b[v] = plumb_cpu_load(m->kernel, t->b[v], m->b_lane_type, lanes);
    b[v] = plumb_k_group_part(m, b[v], m->b_type, part);
  }
}

typedef struct rows_at_step {
  const matmul *m;
  const tile *t;
  MlirValue k;
} rows_at_step;

static MlirValue load_step(const void *user, int row, int step) {
  const rows_at_step *at = user;
  const matmul *m = at->m;
  MlirValue offset = plumb_code_times(m->c, plumb_code_plus(m->c, at->k, step), m->kr);
  return plumb_k_group_part(m, plumb_load_a(m, a_at(m, at->t->a[row], offset), 0), m->a_type, 0);
}

void plumb_emit_tile_period(const matmul *m, tile *t, MlirValue k, plumb_period *period) {
  rows_at_step at = {m, t, k};
  period->microkernel = m->microkernel;
  period->mr = t->mr;
  period->vectors = t->vectors;
  period->load_a = load_step;
  period->user = &at;
  plumb_emit_period(m->c, period, t->acc);
  period->user = NULL;
}
