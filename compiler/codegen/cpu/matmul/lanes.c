// lanes.c: multiplies lanes that hold four bytes, two i16 or two bf16, and adds up each lane.
//
// A dot product does it in one instruction. Without one, both lanes are first spread into parts:
// pairs of i16, which x86 multiplies at every width, or else single elements. Nothing saturates.
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/cpu/matmul/matmul.h"
#include "codegen/element/apply.h"

static MlirValue reinterpreted(plumb_code *c, MlirValue x, MlirType element, int count) {
  return plumb_code_op(c, "llvm.bitcast", plumb_code_type(element, count), 1, &x);
}

static MlirType integers(plumb_code *c, int bits) {
  return mlirIntegerTypeGet(c->context, (unsigned)bits);
}

int plumb_parts_of_lane(plumb_type type, plumb_machine_facts facts) {
  int group = plumb_lane_group(type);
  if (type == PLUMB_BF16) return facts.vector_bytes <= facts.bf16_bytes ? 1 : group;
  if (group == 1 || (group == 4 && facts.vector_bytes <= facts.dot_bytes)) return 1;
  return facts.vector_bytes <= facts.pair_bytes ? group / 2 : group;
}

// A lane's elements are adjacent, unless another user of the left operand has chosen its layout.
MlirValue plumb_load_left(const product *p, MlirValue address, int lanes) {
  plumb_code *c = p->c;
  plumb_lanes run = plumb_cpu_run(p->k, index_of(p, 0), 0);
  if (p->group == 1)
    return plumb_code_splat(c, plumb_cpu_load(p->k, address, p->type, run), p->t.lanes);
  run.count = p->group * (lanes ? lanes : 1);
  run.stride = p->left.strides[p->left.shape.rank - 1];
  MlirValue x =
      reinterpreted(c, plumb_cpu_load(p->k, address, p->left_type, run), integers(c, 32), lanes);
  x = plumb_code_splat(c, x, p->t.lanes);
  if (!p->flips) return x;
  // As bytes, or LLVM would flip before it broadcasts, which takes a move and a shuffle more.
  MlirValue bytes = reinterpreted(c, x, integers(c, 8), PLUMB_LANE_BYTES * plumb_code_lanes(x));
  MlirValue top = plumb_code_integer(c, mlirValueGetType(bytes), INT8_MIN);
  return reinterpreted(c, plumb_code_binary(c, "arith.xori", bytes, top), integers(c, 32),
                       plumb_code_lanes(x));
}

MlirValue plumb_part_of_lanes(const product *p, MlirValue x, plumb_type type, int part) {
  plumb_code *c = p->c;
  if (p->group == 1) return plumb_to_working(c, type, x);
  int bits = 8 * (int)plumb_type_size(type), room = bits * p->parts;
  x = reinterpreted(c, x, integers(c, room), plumb_code_lanes(x) * p->group / p->parts);
  MlirType vector = mlirValueGetType(x);
  x = plumb_code_binary(c, "arith.shli", x,
                        plumb_code_integer(c, vector, room - bits * (part + 1)));
  MlirValue down = plumb_code_integer(c, vector, room - bits);
  x = plumb_code_binary(c, type == PLUMB_U8 ? "arith.shrui" : "arith.shrsi", x, down);
  if (type != PLUMB_BF16) return x;
  MlirType real = p->parts == 1 ? mlirBF16TypeGet(c->context) : mlirF32TypeGet(c->context);
  return reinterpreted(c, plumb_code_binary(c, "arith.shli", x, down), real, plumb_code_lanes(x));
}

MlirValue plumb_add_products(const product *p, MlirValue sum, MlirValue x, MlirValue y) {
  static const char *const pairs[] = {"llvm.x86.sse2.pmadd.wd", "llvm.x86.avx2.pmadd.wd",
                                      "llvm.x86.avx512.pmaddw.d.512"};
  plumb_code *c = p->c;
  MlirType type = mlirValueGetType(sum);
  int terms = p->group, bits = 8 * p->k->facts.vector_bytes;
  if (terms == 1) return plumb_code_fma(c, x, y, sum);
  // LLVM joins the product of pairs and its addition into one instruction where it has one.
  if (terms == 2 && p->type == PLUMB_I32)
    return plumb_code_add(c, sum,
                          plumb_llvm_intrinsic(c, pairs[bits / 256], type, 2, (MlirValue[]){x, y}));
  plumb_arena *arena = p->k->b->arena;
  const char *name = terms == 2 ? plumb_format(arena, "llvm.x86.avx512bf16.dpbf16ps.%d", bits)
                     : p->left_type == PLUMB_U8
                         ? plumb_format(arena, "llvm.x86.avx512.vpdpbusd.%d", bits)
                         : "llvm.aarch64.neon.sdot";
  return plumb_llvm_intrinsic(c, name, type, 3, (MlirValue[]){sum, x, y});
}
