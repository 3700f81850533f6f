#include "codegen/cpu/microkernels.h"

#include <assert.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

#include "codegen/llvm.h"
#include "ir/ops.h"
#include "ir/tensor/functions.h"
#include "support/arena.h"

MlirValue plumb_pinned(plumb_code *c, const plumb_microkernel *row, MlirValue x) {
  if (!row->feature) return x;
  MlirOperation op = plumb_code_append(c, "llvm.inline_asm", mlirValueGetType(x), 1, &x);
  plumb_set_string(op, "asm_string", "");
  plumb_set_string(op, "constraints", c->vector_constraints);
  plumb_set(op, "has_side_effects", mlirUnitAttrGet(c->context));
  return plumb_result(op);
}

static MlirValue emit_fma(plumb_code *c, const plumb_microkernel *row, MlirValue acc, MlirValue a,
                          MlirValue b) {
  (void)row;
  return plumb_code_fma(c, a, b, acc);
}

// WebAssembly's relaxed instructions take the accumulator last.
static MlirValue emit_relaxed(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                              MlirValue a, MlirValue b) {
  return plumb_llvm_intrinsic(c, row->intrinsic, mlirValueGetType(acc), 3,
                              (MlirValue[]){a, b, acc});
}

// The instruction takes the accumulator and adds a dot product to each lane.
static MlirValue emit_dot(plumb_code *c, const plumb_microkernel *row, MlirValue acc, MlirValue a,
                          MlirValue b) {
  return plumb_llvm_intrinsic(c, row->intrinsic, mlirValueGetType(acc), 3,
                              (MlirValue[]){acc, a, b});
}

// The instruction gives only the dot products. With VNNI, LLVM fuses it and the add into vpdpwssd.
static MlirValue emit_dot_and_add(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                  MlirValue a, MlirValue b) {
  MlirValue dots =
      plumb_llvm_intrinsic(c, row->intrinsic, mlirValueGetType(acc), 2, (MlirValue[]){a, b});
  acc = plumb_code_add(c, acc, dots);
  return row->forbids_unroll ? acc : plumb_pinned(c, row, acc);
}

// Pairs of products in 16 bits, and then pairs of those in 32. The first step may saturate.
static MlirValue emit_dot_by_pairs(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                   MlirValue u8, MlirValue i8) {
  MlirType type = plumb_code_type(mlirIntegerTypeGet(c->context, 16), 2 * plumb_code_lanes(acc));
  MlirValue pairs = plumb_llvm_intrinsic(c, row->pairs->multiply, type, 2, (MlirValue[]){u8, i8});
  MlirValue ones = plumb_code_integer(c, type, 1);
  MlirValue dots = plumb_llvm_intrinsic(c, row->pairs->widen, mlirValueGetType(acc), 2,
                                        (MlirValue[]){pairs, ones});
  return plumb_pinned(c, row, plumb_code_add(c, acc, dots));
}

void plumb_move_signs(plumb_code *c, const plumb_byte_pairs *pairs, MlirValue *from,
                      MlirValue *to) {
  MlirType bytes = mlirValueGetType(*from);
  MlirValue zero = plumb_code_integer(c, bytes, 0), is_negative = plumb_code_less(c, *from, zero);
  *to = pairs->sign ? plumb_llvm_intrinsic(c, pairs->sign, bytes, 2, (MlirValue[]){*to, *from})
                    : plumb_code_select(c, is_negative, plumb_code_sub(c, zero, *to), *to);
  *from = plumb_code_select(c, is_negative, plumb_code_sub(c, zero, *from), *from);
}

// With |a| <= 128 and |b| <= 127, no pair saturates.
static MlirValue emit_signed_pairs(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                   MlirValue a, MlirValue b) {
  plumb_move_signs(c, row->pairs, &a, &b);
  return emit_dot_by_pairs(c, row, acc, a, b);
}

// 32-bit Arm multiplies eight pairs of bytes into i16, and the intrinsic adds neighbours of those
// to the accumulator. So the first half of every k-group is multiplied, and then the second.
static MlirValue emit_vpadal(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                             MlirValue a, MlirValue b) {
  MlirType i16 = mlirIntegerTypeGet(c->context, 16);
  MlirType bytes = plumb_code_type(mlirIntegerTypeGet(c->context, 8), 8);
  for (int64_t half = 0; half < 2; half++) {
    MlirValue factors[] = {a, b};
    for (int i = 0; i < 2; i++) {
      MlirValue x = plumb_code_op(c, "llvm.bitcast", plumb_code_type(i16, 8), 1, &factors[i]);
      x = plumb_code_shuffle(c, x, x, 4, (int64_t[]){half, half + 2, half + 4, half + 6});
      x = plumb_code_op(c, "llvm.bitcast", bytes, 1, &x);
      factors[i] = plumb_code_convert(c, "arith.extsi", x, i16);
    }
    MlirValue products = plumb_code_mul(c, factors[0], factors[1]);
    acc = plumb_llvm_intrinsic(c, row->intrinsic, mlirValueGetType(acc), 2,
                               (MlirValue[]){acc, products});
  }
  return acc;
}

// What vpdpbusd computes, by portable operations. With it, --tile-class=avx512 runs all the rest of
// the VNNI kernel on any processor. In a row of two signed types, both operands are signed.
static MlirValue emit_portable_dot(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                   MlirValue u8, MlirValue i8) {
  MlirType type = mlirValueGetType(acc);
  bool is_signed[] = {row->a == row->b, true};
  MlirValue lanes[] = {u8, i8}, top = plumb_code_integer(c, type, 24);
  for (int i = 0; i < 2; i++) lanes[i] = plumb_code_op(c, "llvm.bitcast", type, 1, &lanes[i]);
  for (int64_t k = 0; k < row->kr; k++) {
    MlirValue bytes[2], up = plumb_code_integer(c, type, 8 * k);
    for (int i = 0; i < 2; i++) {
      bytes[i] = plumb_code_binary(c, "arith.shli", lanes[i], up);
      bytes[i] = plumb_code_binary(c, is_signed[i] ? "arith.shrsi" : "arith.shrui", bytes[i], top);
    }
    acc = plumb_code_add(c, acc, plumb_code_mul(c, bytes[0], bytes[1]));
  }
  return acc;
}

// What vpdpbusd computes, from the dot products of the even bytes and of the odd ones as i16.
static MlirValue emit_dot_by_halves(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                    MlirValue u8, MlirValue i8) {
  MlirType type = plumb_code_type(mlirIntegerTypeGet(c->context, 16), 2 * plumb_code_lanes(acc));
  MlirValue top = plumb_code_integer(c, type, 8);
  for (int is_odd = 0; is_odd < 2; is_odd++) {
    MlirValue halves[] = {u8, i8};
    for (int i = 0; i < 2; i++) {
      halves[i] = plumb_code_op(c, "llvm.bitcast", type, 1, &halves[i]);
      if (!is_odd) halves[i] = plumb_code_binary(c, "arith.shli", halves[i], top);
      halves[i] = plumb_code_binary(c, i ? "arith.shrsi" : "arith.shrui", halves[i], top);
    }
    acc = plumb_code_add(c, acc,
                         plumb_llvm_intrinsic(c, row->intrinsic, mlirValueGetType(acc), 2, halves));
  }
  return acc;
}

// The dot product of bytes takes the signed ones first. Engines agree only if the others have 7
// bits.
static MlirValue emit_relaxed_dot(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                  MlirValue u7, MlirValue i8) {
  return emit_relaxed(c, row, acc, i8, u7);
}

// The same for vpdpwssd.
static MlirValue emit_portable_pairs(plumb_code *c, const plumb_microkernel *row, MlirValue acc,
                                     MlirValue a, MlirValue b) {
  (void)row;
  a = plumb_code_op(c, "llvm.bitcast", mlirValueGetType(acc), 1, &a);
  b = plumb_code_op(c, "llvm.bitcast", mlirValueGetType(acc), 1, &b);
  return plumb_code_add(c, acc, plumb_code_dot_i16(c, a, b));
}

// Gives a word as pairs of i16: itself, or its even and its odd bytes. The rotation is a free part
// of SXTB16.
static MlirValue dsp_pair(plumb_code *c, const plumb_microkernel *row, MlirValue word, int part) {
  MlirType i32 = mlirValueGetType(word);
  if (row->a == PLUMB_I16) return word;
  if (part) {
    MlirValue operands[] = {word, word, plumb_code_integer(c, i32, 8)};
    word = plumb_llvm_intrinsic(c, "llvm.fshr", i32, 3, operands);
  }
  return plumb_llvm_intrinsic(c, "llvm.arm.sxtb16", i32, 1, &word);
}

// Arm's SMLAD adds the dot product of two pairs of i16 to an integer register.
static MlirValue emit_smlad(plumb_code *c, const plumb_microkernel *row, MlirValue acc, MlirValue a,
                            MlirValue b) {
  enum { LANES = 4 };
  a = plumb_code_op(c, "llvm.bitcast", mlirValueGetType(acc), 1, &a);
  b = plumb_code_op(c, "llvm.bitcast", mlirValueGetType(acc), 1, &b);
  MlirValue sums[LANES];
  for (int lane = 0; lane < LANES; lane++) {
    sums[lane] = plumb_code_extract(c, acc, lane);
    for (int part = 0; part < row->kr / 2; part++) {
      MlirValue operands[3] = {[2] = sums[lane]};
      operands[0] = dsp_pair(c, row, plumb_code_extract(c, a, 0), part);
      operands[1] = dsp_pair(c, row, plumb_code_extract(c, b, lane), part);
      sums[lane] = plumb_llvm_intrinsic(c, "llvm.arm.smlad", plumb_code_element(acc), 3, operands);
    }
  }
  return plumb_code_from_elements(c, LANES, sums);
}

static const plumb_byte_pairs portable_pairs = {0};
static const plumb_byte_pairs avx512_pairs = {.multiply = "llvm.x86.avx512.pmaddubs.w.512",
                                              .widen = "llvm.x86.avx512.pmaddw.d.512"};
static const plumb_byte_pairs avx2_pairs = {.multiply = "llvm.x86.avx2.pmadd.ub.sw",
                                            .widen = "llvm.x86.avx2.pmadd.wd",
                                            .sign = "llvm.x86.avx2.psign.b"};
static const plumb_byte_pairs ssse3_pairs = {.multiply = "llvm.x86.ssse3.pmadd.ub.sw.128",
                                             .widen = "llvm.x86.sse2.pmadd.wd",
                                             .sign = "llvm.x86.ssse3.psign.b.128"};

// The NR column counts vectors, so 6 by 4 is 6 x 64 f32 with AVX-512. MR is the most for which the
// MR x NR accumulators fit in registers, beside NR vectors of B and the temporaries: one for the
// broadcast of A, and two or four more where a multiply-accumulate is several instructions.
//
// x86's pmaddubsw saturates at 16 bits, so it serves only the row that gets its weights split, and
// the rows that take blocks, whose operands are known to be small enough. Those have a second set
// of accumulators, in f32, which with only 16 registers stay in memory.
//
// The fast inner product has no row for AVX2. The tile that fits 16 registers takes more
// instructions than Zen 3 can dispatch: it gained 5% on large matmuls, and nothing on whole models.
// clang-format off
const plumb_microkernel plumb_microkernels[] = {
  // class             feature       A           B           MR NR KR emit              intrinsic
  {PLUMB_TILES_AVX512, "avx512vnni", PLUMB_U8,   PLUMB_I8,   6, 4, 4, emit_dot,         "llvm.x86.avx512.vpdpbusd.512"},
  {PLUMB_TILES_AVX512, "avx512vnni", PLUMB_I16,  PLUMB_I16,  6, 4, 2, emit_dot_and_add, "llvm.x86.avx512.pmaddw.d.512", .forbids_unroll = true},
  {PLUMB_TILES_AVX512, "avx512bw",   PLUMB_I16,  PLUMB_I16,  6, 4, 2, emit_dot_and_add, "llvm.x86.avx512.pmaddw.d.512", .forbids_unroll = true},
  {PLUMB_TILES_AVX512, "avx512bf16", PLUMB_BF16, PLUMB_BF16, 6, 4, 2, emit_dot,         "llvm.x86.avx512bf16.dpbf16ps.512"},
  {PLUMB_TILES_AVX512, NULL,         PLUMB_F32,  PLUMB_F32,  6, 4, 1, emit_fma},
  {PLUMB_TILES_AVX512, NULL,         PLUMB_I32,  PLUMB_I32,  6, 4, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_AVX,    "avxvnni",    PLUMB_U8,   PLUMB_I8,   6, 2, 4, emit_dot,         "llvm.x86.avx512.vpdpbusd.256"},
  {PLUMB_TILES_AVX,    "avxvnni",    PLUMB_I16,  PLUMB_I16,  5, 2, 2, emit_dot_and_add, "llvm.x86.avx2.pmadd.wd", .forbids_unroll = true},
  {PLUMB_TILES_AVX,    "avx2",       PLUMB_U8,   PLUMB_I8,   5, 2, 4, emit_dot_by_pairs, .pairs = &avx2_pairs, .saturates = true},
  {PLUMB_TILES_AVX,    "avx2",       PLUMB_I16,  PLUMB_I16,  6, 2, 2, emit_dot_and_add, "llvm.x86.avx2.pmadd.wd"},
  {PLUMB_TILES_AVX,    "fma",        PLUMB_F32,  PLUMB_F32,  6, 2, 1, emit_fma},
  {PLUMB_TILES_AVX,    "avx2",       PLUMB_I32,  PLUMB_I32,  5, 2, 1, emit_fma, .forbids_unroll = true},
  {PLUMB_TILES_AVX,    NULL,         PLUMB_F32,  PLUMB_F32,  4, 2, 1, emit_fma},
  {PLUMB_TILES_AVX,    NULL,         PLUMB_I32,  PLUMB_I32,  4, 2, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_SSE,    "sse2",       PLUMB_I16,  PLUMB_I16,  4, 2, 2, emit_dot_and_add, "llvm.x86.sse2.pmadd.wd", .forbids_unroll = true},
  {PLUMB_TILES_SSE,    "simd128",    PLUMB_I16,  PLUMB_I16,  4, 2, 2, emit_dot_and_add, "llvm.wasm.dot", .forbids_unroll = true},
  {PLUMB_TILES_SSE,  "relaxed-simd", PLUMB_F32,  PLUMB_F32,  4, 2, 1, emit_relaxed,     "llvm.wasm.relaxed.madd", .forbids_unroll = true},
  {PLUMB_TILES_SSE,    "simd128",    PLUMB_F32,  PLUMB_F32,  4, 2, 1, emit_fma, .forbids_unroll = true},
  {PLUMB_TILES_SSE,    "vfp3",       PLUMB_I8,   PLUMB_I8,   4, 2, 4, emit_vpadal,      "llvm.arm.neon.vpadals", .forbids_unroll = true},
  {PLUMB_TILES_SSE,    "vfp3",       PLUMB_F32,  PLUMB_F32,  4, 2, 1, emit_fma, .forbids_unroll = true},
  {PLUMB_TILES_SSE,    NULL,         PLUMB_F32,  PLUMB_F32,  4, 2, 1, emit_fma},
  {PLUMB_TILES_SSE,    NULL,         PLUMB_I32,  PLUMB_I32,  4, 2, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_NEON,   "i8mm",       PLUMB_I8,   PLUMB_I8,   6, 4, 4, emit_dot,         "llvm.aarch64.neon.smmla", .is_mmla = true},
  {PLUMB_TILES_NEON,   "dotprod",    PLUMB_I8,   PLUMB_I8,   6, 4, 4, emit_dot,         "llvm.aarch64.neon.sdot"},
  {PLUMB_TILES_NEON,   "bf16",       PLUMB_BF16, PLUMB_BF16, 6, 4, 2, emit_dot,         "llvm.aarch64.neon.bfmmla", .is_mmla = true},
  {PLUMB_TILES_NEON,   "bf16",       PLUMB_BF16, PLUMB_BF16, 6, 4, 2, emit_dot,         "llvm.aarch64.neon.bfdot"},
  {PLUMB_TILES_NEON,   NULL,         PLUMB_F32,  PLUMB_F32,  6, 4, 1, emit_fma},
  {PLUMB_TILES_NEON,   NULL,         PLUMB_I32,  PLUMB_I32,  6, 4, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_RVV256, NULL,         PLUMB_F32,  PLUMB_F32,  6, 4, 1, emit_fma},
  {PLUMB_TILES_RVV256, NULL,         PLUMB_I32,  PLUMB_I32,  6, 4, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_RV64,   NULL,         PLUMB_F32,  PLUMB_F32,  6, 1, 1, emit_fma, .forbids_unroll = true},
  {PLUMB_TILES_RV64,   NULL,         PLUMB_I32,  PLUMB_I32,  3, 1, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_MICRO,  "dsp",        PLUMB_I8,   PLUMB_I8,   1, 1, 4, emit_smlad},
  {PLUMB_TILES_MICRO,  NULL,         PLUMB_I8,   PLUMB_I8,   1, 1, 4, emit_portable_dot, .forbids_unroll = true},
  {PLUMB_TILES_MICRO,  "dsp",        PLUMB_I16,  PLUMB_I16,  1, 1, 2, emit_smlad},
  {PLUMB_TILES_MICRO,  NULL,         PLUMB_I16,  PLUMB_I16,  1, 1, 2, emit_portable_pairs, .forbids_unroll = true},
  {PLUMB_TILES_MICRO,  NULL,         PLUMB_F32,  PLUMB_F32,  4, 1, 1, emit_fma},
  {PLUMB_TILES_MICRO,  NULL,         PLUMB_I32,  PLUMB_I32,  1, 1, 1, emit_fma, .forbids_unroll = true},

  {PLUMB_TILES_AVX512, "avx512vnni", PLUMB_I8,   PLUMB_U8,   6, 2, 4, emit_dot,         "llvm.x86.avx512.vpdpbusd.512", .takes_blocks = true},
  {PLUMB_TILES_AVX512, "avx512bw",   PLUMB_I8,   PLUMB_I8,   4, 2, 4, .takes_blocks = true, .pairs = &avx512_pairs},
  {PLUMB_TILES_AVX512, NULL,         PLUMB_I8,   PLUMB_U8,   6, 2, 4, emit_portable_dot, .takes_blocks = true},
  {PLUMB_TILES_AVX,    "avxvnni",    PLUMB_I8,   PLUMB_U8,   5, 2, 4, emit_dot,         "llvm.x86.avx512.vpdpbusd.256", .takes_blocks = true},
  {PLUMB_TILES_AVX,    "avx2",       PLUMB_I8,   PLUMB_I8,   5, 2, 4, .takes_blocks = true, .pairs = &avx2_pairs},
  {PLUMB_TILES_AVX,    NULL,         PLUMB_I8,   PLUMB_I8,   2, 2, 4, .takes_blocks = true, .pairs = &portable_pairs},
  {PLUMB_TILES_SSE,    "ssse3",      PLUMB_I8,   PLUMB_I8,   2, 4, 4, .takes_blocks = true, .pairs = &ssse3_pairs},
  {PLUMB_TILES_SSE,  "relaxed-simd", PLUMB_I8,   PLUMB_U8,   2, 4, 4, emit_relaxed_dot, "llvm.wasm.relaxed.dot.i8x16.i7x16.add.signed", .takes_blocks = true, .needs_narrow_weights = true},
  {PLUMB_TILES_SSE,    "simd128",    PLUMB_I8,   PLUMB_U8,   2, 4, 4, emit_dot_by_halves, "llvm.wasm.dot", .takes_blocks = true},
  {PLUMB_TILES_SSE,    NULL,         PLUMB_I8,   PLUMB_I8,   2, 4, 4, .takes_blocks = true, .pairs = &portable_pairs},
  {PLUMB_TILES_NEON,   "dotprod",    PLUMB_I8,   PLUMB_I8,   3, 4, 4, emit_dot,         "llvm.aarch64.neon.sdot", .takes_blocks = true},
  {PLUMB_TILES_NEON,   NULL,         PLUMB_I8,   PLUMB_I8,   3, 4, 4, .takes_blocks = true, .pairs = &portable_pairs},
  {PLUMB_TILES_RVV256, NULL,         PLUMB_I8,   PLUMB_I8,   4, 2, 4, .takes_blocks = true, .pairs = &portable_pairs},
  {PLUMB_TILES_RV64,   NULL,         PLUMB_I8,   PLUMB_I8,   1, 4, 4, .takes_blocks = true, .pairs = &portable_pairs},
  {PLUMB_TILES_MICRO,  NULL,         PLUMB_I8,   PLUMB_I8,   1, 4, 4, .takes_blocks = true, .pairs = &portable_pairs},

  {PLUMB_TILES_AVX512, "avx512bw",   PLUMB_I8,   PLUMB_I8,   5, 4, 4, emit_signed_pairs, .pairs = &avx512_pairs, .is_only_scaled = true},
  {PLUMB_TILES_AVX,    "avx2",       PLUMB_I8,   PLUMB_I8,   4, 2, 4, emit_signed_pairs, .pairs = &avx2_pairs, .is_only_scaled = true},
  {PLUMB_TILES_SSE,    "ssse3",      PLUMB_I8,   PLUMB_I8,   4, 2, 4, emit_signed_pairs, .pairs = &ssse3_pairs, .is_only_scaled = true},

  {PLUMB_TILES_AVX512, NULL,         PLUMB_F32,  PLUMB_F32,  8, 2, 1, emit_fma, .is_fast_product = true},
  {PLUMB_TILES_AVX512, "avx512vnni", PLUMB_I16,  PLUMB_I16,  8, 2, 2, emit_dot,         "llvm.x86.avx512.vpdpwssd.512", .is_fast_product = true},
  {PLUMB_TILES_AVX512, NULL,         PLUMB_I16,  PLUMB_I16,  8, 2, 2, emit_portable_pairs, .is_fast_product = true},
};
// clang-format on
const size_t plumb_microkernel_count = PLUMB_COUNT(plumb_microkernels);
static_assert(PLUMB_COUNT(plumb_microkernels) <= 8 * sizeof(plumb_microkernel_set),
              "each row needs a bit");

static bool can_multiply(const plumb_microkernel *row, plumb_type a, plumb_type b) {
  if (row->takes_blocks || row->is_fast_product || row->is_only_scaled ||
      plumb_is_float(a) != plumb_is_float(row->a))
    return false;
  bool widens = row->kr == 1 || plumb_type_size(a) < plumb_type_size(row->a);
  return widens || (a == row->a && b == row->b);
}

const plumb_microkernel *plumb_choose_microkernel(plumb_microkernel_set available, plumb_type a,
                                                  plumb_type b) {
  size_t i = 0;
  while (i < plumb_microkernel_count &&
         !(available >> i & 1 && can_multiply(&plumb_microkernels[i], a, b)))
    i++;
  assert(i < plumb_microkernel_count);
  return &plumb_microkernels[i];
}

static bool takes_blocks_of(const plumb_microkernel *row, int bits) {
  return row->takes_blocks && (bits < 8 || !row->needs_narrow_weights);
}

const plumb_microkernel *plumb_choose_block_microkernel(plumb_microkernel_set available, int bits) {
  size_t i = 0;
  while (i < plumb_microkernel_count &&
         !(available >> i & 1 && takes_blocks_of(&plumb_microkernels[i], bits)))
    i++;
  assert(i < plumb_microkernel_count);
  return &plumb_microkernels[i];
}

const plumb_microkernel *plumb_choose_scaled_microkernel(plumb_microkernel_set available,
                                                         plumb_type type) {
  for (size_t i = 0; i < plumb_microkernel_count; i++) {
    const plumb_microkernel *row = &plumb_microkernels[i];
    if (row->is_mmla || row->saturates) available &= ~plumb_microkernel_bit(row);
    bool takes_bytes = row->kr == PLUMB_LANE_BYTES && !row->takes_blocks;
    if (type == PLUMB_U8 && available >> i & 1 && takes_bytes) return row;
  }
  return plumb_choose_microkernel(available, type, type == PLUMB_U8 ? PLUMB_I8 : type);
}

const plumb_microkernel *plumb_choose_fast_microkernel(plumb_microkernel_set available,
                                                       plumb_type type) {
  for (size_t i = 0; i < plumb_microkernel_count; i++) {
    const plumb_microkernel *row = &plumb_microkernels[i];
    if (available >> i & 1 && row->is_fast_product && row->a == type) return row;
  }
  return NULL;
}
