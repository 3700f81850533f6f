// Float arithmetic. Plain f32 and f64 instructions are one lanewise function. Those on 16-bit
// types, or with .ftz, .sat or .relu, compute in doubles and round once to their type.
#include "forms.h"
#include "numbers.h"

// Doubles have over twice the bits of the narrower types, so rounding twice harms only a fused
// sum. That one is rounded to odd, which keeps it off the ties of the second rounding.
INLINE double fma_to_odd(double a, double b, double c) {
  double product = a * b, sum = product + c, from_c = sum - product;
  double error = (product - (sum - from_c)) + (c - from_c);
  bool moves = fabs(error) > 0 && !(raw_f64(sum) & 1);
  return as_f64(raw_f64(sum) + (!moves ? 0 : (error > 0) == (sum > 0) ? 1 : -1));
}

enum { KEEPS_NAN = 1 };
#define FIRST_IF(a_wins, zero)                     \
  (isnan(a) || isnan(b) ? (mode == KEEPS_NAN ? NAN \
                           : isnan(a)        ? b   \
                                             : a)  \
   : a == b             ? (zero)                   \
   : (a_wins)           ? a                        \
                        : b)

#define F32_OP(name, ...) LANEWISE(name, float, as_f32, 4, result_f32(__VA_ARGS__))
#define F64_OP(name, ...) LANEWISE(name, double, as_f64, 8, raw_f64(__VA_ARGS__))
#define FOR_FLOATS(name, ...) F32_OP(name##_f32, __VA_ARGS__) F64_OP(name##_f64, __VA_ARGS__)
#define BY_FLOAT(name) {[F32] = name##_f32, [F64] = name##_f64}, .finish = choose_path

// clang-format off
FOR_FLOATS(add, a + b)
FOR_FLOATS(subtract, a - b)
FOR_FLOATS(multiply, a * b)
FOR_FLOATS(divide, a / b)
FOR_FLOATS(reciprocal, 1 / a)
FOR_FLOATS(negate, -a)
FOR_FLOATS(absolute, fabs(a))
FOR_FLOATS(root, sqrt(a))
FOR_FLOATS(least, FIRST_IF(a < b, signbit(a) ? a : b))
FOR_FLOATS(greatest, FIRST_IF(a > b, signbit(a) ? b : a))
F32_OP(fused_f32, fmaf(a, b, c))
F64_OP(fused_f64, fma(a, b, c))
F64_OP(fused_narrow, fma_to_odd(a, b, c))
// The approximate instructions are computed accurately, which is within their bounds.
FOR_FLOATS(divide_roughly, fabs(b) > 0x1p126 ? a * (T)copysign(0, b) : a / b)
FOR_FLOATS(reciprocal_root, 1 / sqrt(a))
FOR_FLOATS(power, exp2(a))
FOR_FLOATS(logarithm, log2(a))
FOR_FLOATS(sine, sin(a))
FOR_FLOATS(cosine, cos(a))
FOR_FLOATS(tangent, tanh(a))
INTEGER_OP(copy_sign_f32, uint32_t, 4, (a & 1u << 31) | (b << 1 >> 1))
INTEGER_OP(copy_sign_f64, uint64_t, 8, (a & 1ull << 63) | (b << 1 >> 1))
// clang-format on

static void through_doubles(warp *w, const instruction *in, uint32_t mask) {
  type t = element_of(in->types[0]);
  row sources[3][2] = {0}, exact[2], halves[2][2];
  double x[LANES];
  unsigned count = t == in->types[0] ? 1 : 2;
  for (unsigned half = 0; half < count; half++) {
    for (unsigned i = 1; i < in->operands; i++) {
      widen(x, operand(w, in, i), 16 * half, t, in->flags);
      narrow(sources[i - 1], x, F64, 0);
    }
    in->compute(exact, sources[0], sources[1], sources[2], sources[2], in->mode);
    widen(x, exact, 0, F64, 0);
    narrow(halves[half], x, t, in->flags);
  }
  if (count == 2)
    EVERY_LANE(lane) halves[0][0][lane] |= halves[1][0][lane] << 16;
  set_result(w, in, 0, mask, halves[0]);
}

static void choose_path(instruction *in, lanewise *const *compute) {
  if (compute[in->types[0]] && !in->flags) return;
  in->run = through_doubles;
  in->compute = compute[F64] == fused_f64 ? fused_narrow : compute[F64];
}

#define FLOAT "f32|f64|" HALF

// Without a rounding modifier the hardware may fuse a `mul` and an `add`; the simulator never does.
const form float_forms[] = {
    {"add.?" ROUNDING ".?ftz.?sat." FLOAT, "daa", BY_FLOAT(add)},
    {"sub.?" ROUNDING ".?ftz.?sat." FLOAT, "daa", BY_FLOAT(subtract)},
    {"mul.?" ROUNDING ".?ftz.?sat." FLOAT, "daa", BY_FLOAT(multiply)},
    {"fma." ROUNDING ".?ftz.?sat|relu." FLOAT, "daaa", BY_FLOAT(fused)},
    {"mad." ROUNDING ".?ftz.?sat.f32|f64", "daaa", BY_FLOAT(fused)},
    {"div.full|" ROUNDING ".?ftz.f32|f64", "daa", BY_FLOAT(divide)},
    {"div.approx.?ftz.f32", "daa", BY_FLOAT(divide_roughly)},
    {"rcp.approx|" ROUNDING ".?ftz.f32|f64", "da", BY_FLOAT(reciprocal)},
    {"sqrt.approx|" ROUNDING ".?ftz.f32|f64", "da", BY_FLOAT(root)},
    {"rsqrt.approx.?ftz.f32|f64", "da", BY_FLOAT(reciprocal_root)},
    {"neg.?ftz." FLOAT, "da", BY_FLOAT(negate)},
    {"abs.?ftz." FLOAT, "da", BY_FLOAT(absolute)},
    {"min.?ftz." FLOAT, "daa", BY_FLOAT(least)},
    {"max.?ftz." FLOAT, "daa", BY_FLOAT(greatest)},
    {"min.NaN.?ftz.f32|" HALF, "daa", BY_FLOAT(least), .mode = KEEPS_NAN, .architecture = 80},
    {"max.NaN.?ftz.f32|" HALF, "daa", BY_FLOAT(greatest), .mode = KEEPS_NAN, .architecture = 80},
    {"ex2.approx.?ftz.f32|" HALF, "da", BY_FLOAT(power)},
    {"lg2.approx.?ftz.f32", "da", BY_FLOAT(logarithm)},
    {"sin.approx.?ftz.f32", "da", BY_FLOAT(sine)},
    {"cos.approx.?ftz.f32", "da", BY_FLOAT(cosine)},
    {"tanh.approx.f32|" HALF, "da", BY_FLOAT(tangent)},
    {"copysign.f32|f64", "daa", BY_FLOAT(copy_sign)},
    {0},
};
