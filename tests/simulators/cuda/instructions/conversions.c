// cvt. Its first type is the result's and its second the source's. It runs in its rounding mode.
#include "forms.h"
#include "numbers.h"

static uint64_t largest_of(type t) { return UINT64_MAX >> (64 - bits_of(t) + is_signed(t)); }
static int64_t smallest_of(type t) { return is_signed(t) ? (int64_t)~largest_of(t) : 0; }

INLINE void read_integers(uint64_t n[LANES], const warp *w, const instruction *in) {
  const row *source = operand(w, in, 1);
  type from = in->types[1];
  EVERY_LANE(lane) n[lane] = extend(lane_bits(source, lane, true), from);
}

// .ftz touches only f32 here.
static unsigned flags_for(const instruction *in, type t) {
  return t == F32 ? in->flags : in->flags & ~FTZ;
}

static void read_floats(double x[LANES], const warp *w, const instruction *in, unsigned i) {
  widen(x, operand(w, in, i), 0, in->types[1], flags_for(in, in->types[1]));
  if (in->flags & INTEGRAL)
    EVERY_LANE(lane) x[lane] = nearbyint(x[lane]);
}

static void integer_to_integer(warp *w, const instruction *in, uint32_t mask) {
  type to = in->types[0];
  uint64_t n[LANES];
  read_integers(n, w, in);
  if (in->flags & SATURATE)
    EVERY_LANE(lane) {
      bool negative = is_signed(in->types[1]) && (int64_t)n[lane] < 0;
      n[lane] = negative ? (uint64_t)MAX((int64_t)n[lane], smallest_of(to))
                         : MIN(n[lane], largest_of(to));
    }
  row out[2];
  EVERY_LANE(lane) set_lane(out, lane, extend(n[lane], to));
  set_result(w, in, 0, mask, out);
}

// Folds the bits that a double would lose into a sticky bit, so that it rounds only once.
INLINE uint64_t with_sticky_bit(uint64_t n, bool is_signed) {
  bool fits = !((is_signed && (int64_t)n < 0 ? ~n : n) >> 53);
  return fits || !(n & 0x7FF) ? n : (n & ~0x7FFull) | 0x800;
}

static void integer_to_float(warp *w, const instruction *in, uint32_t mask) {
  bool sign = is_signed(in->types[1]);
  uint64_t n[LANES];
  read_integers(n, w, in);
  if (in->types[0] != F64)
    EVERY_LANE(lane) n[lane] = with_sticky_bit(n[lane], sign);
  double x[LANES];
  if (sign || in->types[1] != U64)
    EVERY_LANE(lane) x[lane] = (double)(int64_t)n[lane];
  else
    EVERY_LANE(lane) x[lane] = fabs((double)n[lane]);  // Rounding down may have made -0.
  row out[2];
  narrow(out, x, in->types[0], flags_for(in, in->types[0]));
  set_result(w, in, 0, mask, out);
}

static void float_to_integer(warp *w, const instruction *in, uint32_t mask) {
  type to = in->types[0];
  bool nan_is_top_bit = in->types[1] == F64 || bits_of(to) == 64;
  uint64_t for_nan = nan_is_top_bit ? extend(1ull << (bits_of(to) - 1), to) : 0;
  uint64_t largest = largest_of(to);
  double x[LANES], least = (double)smallest_of(to),
                   beyond = power_of_two(bits_of(to) - is_signed(to));
  read_floats(x, w, in, 1);
  row out[2];
  EVERY_LANE(lane) {
    double inside = x[lane] < beyond ? MAX(x[lane], least) : 0;
    uint64_t n = inside < 0 ? (uint64_t)(int64_t)inside : (uint64_t)inside;
    set_lane(out, lane, isnan(x[lane]) ? for_nan : x[lane] < beyond ? n : largest);
  }
  set_result(w, in, 0, mask, out);
}

// With two sources, the first becomes the upper half of a pair.
static void float_to_float(warp *w, const instruction *in, uint32_t mask) {
  type to = element_of(in->types[0]);
  double x[LANES];
  row out[2], upper[2];
  read_floats(x, w, in, in->operands - 1);
  narrow(out, x, to, flags_for(in, to));
  if (in->operands == 3) {
    read_floats(x, w, in, 1);
    narrow(upper, x, to, flags_for(in, to));
    EVERY_LANE(lane) out[0][lane] |= upper[0][lane] << 16;
  }
  set_result(w, in, 0, mask, out);
}

// clang-format off
INTEGER_OP(from_bf16, uint32_t, 4, a << 16)
INTEGER_OP(to_tf32, uint32_t, 4, (isnan(as_f32(a)) ? a : a + 0x1000) & ~0x1FFFu)
INTEGER_OP(from_u32, uint32_t, 8, a)
INTEGER_OP(from_s32, int32_t, 8, a)
INTEGER_OP(low_word, uint32_t, 4, a)
// clang-format on

#define WHOLE "u8|s8|" INTEGER
#define FLOAT "f16|bf16|f32|f64"
#define TO_WHOLE "rni|rzi|rmi|rpi"

const form conversion_forms[] = {
    // These three are in nearly every address, so they have functions of their own.
    {"cvt.u64.u32", "dS", {from_u32}},
    {"cvt.s64.s32", "dS", {from_s32}},
    {"cvt.u32.u64", "dS", {low_word}},
    {"cvt.f32.bf16", "dS", {from_bf16}},
    {"cvt.rna.tf32.f32", "dS", {to_tf32}, .architecture = 80},
    {"cvt.?sat." WHOLE "." WHOLE, "DS", .run = integer_to_integer},
    {"cvt." ROUNDING ".?ftz.?sat." FLOAT "." WHOLE, "dS", .run = integer_to_float},
    {"cvt." TO_WHOLE ".?ftz.?sat." WHOLE "." FLOAT, "DS", .run = float_to_integer},
    {"cvt.?" ROUNDING "|" TO_WHOLE ".?ftz.?sat|relu." FLOAT "." FLOAT, "dS", .run = float_to_float},
    {"cvt.rn|rz.?relu.f16x2|bf16x2.f32", "dSS", .run = float_to_float, .architecture = 80},
    {0},
};
