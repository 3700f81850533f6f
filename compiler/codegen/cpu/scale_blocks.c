// scale_blocks.c: quantises activations to the blocks of ir/encoding/scaled_blocks.h.
//
//   for each row                                   threads take these
//     for each block of the row                    in vector registers
//       find its scale, from its norm (int16) or its range (int8)
//       store round(x / scale), the scale and the correction
#include <math.h>

#include "codegen/cpu/emitters.h"
#include "codegen/cpu/pairs.h"
#include "codegen/element/apply.h"
#include "ir/encoding/scaled_blocks.h"

enum { LANES = 16, MAX_VECTORS = PLUMB_LONGEST_SCALED_BLOCK / LANES };
enum { INSTRUCTIONS_PER_VECTOR = 10, INSTRUCTIONS_PER_BLOCK = 60 };
// The zero point is rounded up, which may take one more of the 255 steps of a byte.
enum { INT8_STEPS = 254 };
// Below this, the sum of the squares may have lost its terms to underflow.
static const double least_squares = 0x1p-80;

// One block as vectors of f32. The lanes beyond its end are 0.
typedef struct block {
  plumb_cpu_kernel *k;
  plumb_code *c;
  int length, count;
  MlirValue x[MAX_VECTORS + 1];
  MlirValue to;  // A pointer to where it is stored.
} block;

static MlirValue real(plumb_code *c, double value) {
  return plumb_code_real(c, plumb_stored_type(c, PLUMB_F32), value);
}

static MlirValue bitcast(plumb_code *c, MlirValue x, plumb_type type) {
  return plumb_code_convert(c, "arith.bitcast", x, plumb_stored_type(c, type));
}

// Combines all the elements by an `arith` operation, as a tree.
static MlirValue reduce(const block *s, const char *name, MlirValue *terms) {
  for (int step = 1; step < s->count; step *= 2)
    for (int i = 0; i + step < s->count; i += 2 * step)
      terms[i] = plumb_code_binary(s->c, name, terms[i], terms[i + step]);
  return plumb_code_reduce_lanes(s->c, name, terms[0]);
}

// Floats of one sign are ordered as their bits are, and a NaN's are the largest, so it reaches the
// scale. This gives the largest of the elements' bits under `mask`, or `floor` if that is larger.
static MlirValue largest_bits(const block *s, const char *max, int32_t mask, double floor) {
  MlirValue terms[MAX_VECTORS] = {0};
  MlirValue kept = plumb_code_integer(s->c, plumb_stored_type(s->c, PLUMB_I32), mask);
  for (int i = 0; i < s->count; i++)
    terms[i] = plumb_code_binary(s->c, "arith.andi", bitcast(s->c, s->x[i], PLUMB_I32), kept);
  MlirValue least = bitcast(s->c, real(s->c, floor), PLUMB_I32);
  return bitcast(s->c, plumb_code_binary(s->c, max, reduce(s, max, terms), least), PLUMB_F32);
}

static void store_trailer(const block *s, plumb_type type, MlirValue scale, MlirValue correction) {
  int first = s->length / plumb_k_group_of(type);
  MlirValue fields[] = {[PLUMB_BLOCK_SCALE] = scale, [PLUMB_BLOCK_CORRECTION] = correction};
  for (int i = 0; i < PLUMB_TRAILER_LANES; i++) {
    plumb_lanes lane = plumb_cpu_contiguous(s->k, plumb_code_index(s->c, first + i), 0);
    plumb_cpu_store(s->k, s->to, PLUMB_F32, lane, fields[i]);
  }
}

// Stores round(x / scale + zero_point) for the vectors `first` and `first + 1`, and returns that.
static MlirValue store_two_vectors(const block *s, plumb_type type, int first, MlirValue reciprocal,
                                   MlirValue zero_point) {
  plumb_code *c = s->c;
  int64_t both[2 * LANES];
  for (int i = 0; i < 2 * LANES; i++) both[i] = i;
  MlirValue x = plumb_code_shuffle(c, s->x[first], s->x[first + 1], 2 * LANES, both);
  MlirValue q = plumb_code_round_to_bits(c, x, reciprocal, zero_point);
  q = plumb_code_convert(c, "arith.trunci", q, plumb_stored_type(c, type));
  int left = s->length - first * LANES;
  MlirValue stored = left < 2 * LANES ? plumb_code_slice(c, q, 0, left) : q;
  MlirValue at = plumb_code_index(c, (int64_t)first * LANES);
  plumb_cpu_store(s->k, s->to, type, plumb_cpu_contiguous(s->k, at, plumb_code_lanes(stored)),
                  stored);
  return q;
}

static MlirValue int16_scale(const block *s) {
  plumb_code *c = s->c;
  MlirValue largest = largest_bits(s, "arith.maxsi", INT32_MAX, PLUMB_SMALLEST_BLOCK_MAXIMUM);
  MlirValue terms[MAX_VECTORS] = {0};
  for (int i = 0; i < s->count; i++) terms[i] = plumb_code_mul(c, s->x[i], s->x[i]);
  MlirValue squares = reduce(s, "arith.addf", terms);
  MlirValue by_norm = plumb_apply(c, PLUMB_SQRT, PLUMB_F32, PLUMB_F32, &squares);
  by_norm = plumb_code_mul(c, by_norm, real(c, 1.0 / PLUMB_INT16_NORM));
  // Where the squares overflow or underflow, the norm of a block of its largest element serves.
  MlirValue bound = plumb_code_mul(c, largest, real(c, sqrt(s->length) / PLUMB_INT16_NORM));
  MlirValue is_sound = plumb_code_less(c, real(c, least_squares), squares);
  is_sound = plumb_code_binary(c, "arith.andi", is_sound, plumb_code_less(c, by_norm, bound));
  by_norm = plumb_code_select(c, is_sound, by_norm, bound);
  MlirValue by_largest = plumb_code_mul(c, largest, real(c, 1.0 / PLUMB_INT16_LIMIT));
  return plumb_code_select(c, plumb_code_less(c, by_largest, by_norm), by_norm, by_largest);
}

static void quantize_to_int16(const block *s) {
  plumb_code *c = s->c;
  MlirValue scale = int16_scale(s), zero = real(c, 0);
  MlirValue reciprocal = plumb_code_binary(c, "arith.divf", real(c, 1), scale);
  MlirType lanes = plumb_code_type(plumb_stored_type(c, PLUMB_I32), LANES);
  MlirValue zeros = plumb_code_integer(c, lanes, 0), sum = zeros, groups[MAX_VECTORS / 2 + 1];
  int count = (s->count + 1) / 2;
  for (int i = 0; i < count; i++) {
    MlirValue q = store_two_vectors(s, PLUMB_I16, 2 * i, reciprocal, zero);
    groups[i] = plumb_code_op(c, "llvm.bitcast", lanes, 1, &q);
  }
  groups[count] = zeros;
  for (int i = 0; i < count; i++) {
    MlirValue partners =
        plumb_pair_partners(c, groups[i], groups[i + 1], (int64_t)i * LANES, s->length / 2);
    sum = plumb_code_add(c, sum, plumb_code_dot_i16(c, groups[i], partners));
  }
  sum = plumb_code_reduce_lanes(c, "arith.addi", plumb_code_sub(c, zeros, sum));
  store_trailer(s, PLUMB_I16, scale, bitcast(c, sum, PLUMB_F32));
}

static void quantize_to_int8(const block *s) {
  plumb_code *c = s->c;
  MlirValue high = largest_bits(s, "arith.maxsi", -1, PLUMB_SMALLEST_BLOCK_MAXIMUM);
  MlirValue low = largest_bits(s, "arith.maxui", -1, -0.0);
  MlirValue scale = plumb_code_mul(c, high, real(c, 1.0 / INT8_STEPS));
  scale = plumb_code_fma(c, low, real(c, -1.0 / INT8_STEPS), scale);
  MlirValue reciprocal = plumb_code_binary(c, "arith.divf", real(c, 1), scale);
  // The zero point is a whole number, so that 0 is exact.
  MlirValue correction = plumb_code_mul(c, low, reciprocal);
  correction = plumb_apply(c, PLUMB_FLOOR, PLUMB_F32, PLUMB_F32, &correction);
  MlirValue zero_point = plumb_apply(c, PLUMB_NEG, PLUMB_F32, PLUMB_F32, &correction);
  for (int i = 0; i < s->count; i += 2)
    (void)store_two_vectors(s, PLUMB_U8, i, reciprocal, zero_point);
  store_trailer(s, PLUMB_U8, scale, correction);
}

void plumb_emit_scale_blocks(plumb_cpu_kernel *k) {
  plumb_emitter *e = &k->e;
  plumb_code *c = k->c;
  MlirValue result = plumb_result(plumb_root_of(&e->body)->op);
  block s = {.k = k, .c = c, .length = (int)plumb_scaled_block_of(k->b, result)};
  s.count = (s.length + LANES - 1) / LANES;
  int64_t cost = (int64_t)s.count * INSTRUCTIONS_PER_VECTOR + INSTRUCTIONS_PER_BLOCK;
  plumb_block_loops loops = plumb_begin_block_loops(k, s.length, cost);
  s.to = loops.result;

  MlirValue zeros = plumb_code_splat(c, real(c, 0), LANES);
  for (int i = 0; i < s.count; i++) {
    plumb_point at = plumb_shift(e, &loops.start, loops.axis, (int64_t)i * LANES);
    int left = s.length - i * LANES, lanes = left < LANES ? left : LANES;
    at = plumb_vectorize(e, &at, loops.axis, lanes, (MlirValue){0});
    s.x[i] = plumb_code_splat(c, plumb_value_at(e, &at, loops.step), lanes);
    if (lanes == LANES) continue;
    int64_t picks[LANES];
    for (int lane = 0; lane < LANES; lane++) picks[lane] = lane < lanes ? lane : lanes;
    s.x[i] = plumb_code_shuffle(c, s.x[i], plumb_code_slice(c, zeros, 0, lanes), LANES, picks);
  }
  s.x[s.count] = zeros;
  if (plumb_type_of(k->b, result) == PLUMB_I16) quantize_to_int16(&s);
  else quantize_to_int8(&s);
  plumb_end_block_loops(k, &loops);
}
