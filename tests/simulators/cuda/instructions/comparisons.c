// Instructions that compute predicates.
#include "forms.h"
#include "numbers.h"

#define HOLDS(a, b, mode) \
  (((a) < (b) ? LESS : (a) == (b) ? EQUAL : (a) > (b) ? GREATER : UNORDERED) & (mode) ? 1 : 0)

enum { IS_ZERO = 1, IS_SUBNORMAL = 2, IS_NORMAL = 4, IS_INFINITE = 8, IS_NAN = 16 };
INLINE uint32_t class_of(double x, double least_normal) {
  if (!isfinite(x)) return isnan(x) ? IS_NAN : IS_INFINITE;
  return x == 0 ? IS_ZERO : fabs(x) < least_normal ? IS_SUBNORMAL : IS_NORMAL;
}

// clang-format off
FOR_INTEGERS(compare, 4, HOLDS(a, b, mode))
LANEWISE(compare_f32, float, as_f32, 4, HOLDS(a, b, mode))
LANEWISE(compare_f64, double, as_f64, 4, HOLDS(a, b, mode))
LANEWISE(classify_f32, float, as_f32, 4, (class_of(a, FLT_MIN) & mode) != 0)
LANEWISE(classify_f64, double, as_f64, 4, (class_of(a, DBL_MIN) & mode) != 0)
// clang-format on

// How the result is combined with a third source, in the bits of `mode` above the relations.
enum { WITH_AND = 16, WITH_OR = 32, WITH_XOR = 64 };

static void compare_half(warp *w, const instruction *in, unsigned half, row *out) {
  const row *a = operand(w, in, in->results), *b = operand(w, in, in->results + 1);
  if (!is_float(in->types[0])) {
    in->compute(out, a, b, b, b, in->mode);
    return;
  }
  double x[LANES], y[LANES];
  widen(x, a, 16 * half, element_of(in->types[0]), in->flags);
  widen(y, b, 16 * half, element_of(in->types[0]), in->flags);
  EVERY_LANE(lane) out[0][lane] = HOLDS(x[lane], y[lane], in->mode);
}

// A second result is the comparison of a pair's upper halves, or else the first one's opposite.
static void compare_fully(warp *w, const instruction *in, uint32_t mask) {
  bool is_pair = element_of(in->types[0]) != in->types[0];
  const uint32_t *third = *operand(w, in, in->results + 2);
  row out[3] = {0};
  for (unsigned i = 0; i < in->results; i++) {
    compare_half(w, in, is_pair ? i : 0, &out[i]);
    EVERY_LANE(lane) {
      uint32_t p = out[i][lane] ^ (i && !is_pair), c = third[lane] ^ !!(in->flags & NEGATED);
      out[i][lane] = in->mode & WITH_AND ? p & c : in->mode & WITH_OR ? p | c : p ^ c;
    }
  }
  for (unsigned i = 0; i < in->results; i++) set_result(w, in, i, mask, &out[i]);
}

static void choose_path(instruction *in, lanewise *const *compute) {
  if (!compute[in->types[0]] || in->operands > 3 || in->flags) in->run = compare_fully;
}

#define ORDER "eq|ne|lt|le|gt|ge"
#define ON_INTEGERS ORDER "|lo|ls|hi|hs." BITS "|" INTEGER
#define ON_FLOATS ORDER "|equ|neu|ltu|leu|gtu|geu|num|nan.?ftz.f32|f64|" HALF
#define COMPARE \
  {BY_INTEGER(compare), [F32] = compare_f32, [F64] = compare_f64}, .finish = choose_path
#define CLASSIFY(classes) "qa", {[F32] = classify_f32, [F64] = classify_f64}, .mode = (classes)

const form comparison_forms[] = {
    {"setp." ON_INTEGERS, "|qaa", COMPARE},
    {"setp." ON_FLOATS, "|qaa", COMPARE},
    {"setp.and." ON_INTEGERS, "|qaap", COMPARE, .mode = WITH_AND},
    {"setp.and." ON_FLOATS, "|qaap", COMPARE, .mode = WITH_AND},
    {"setp.or." ON_INTEGERS, "|qaap", COMPARE, .mode = WITH_OR},
    {"setp.or." ON_FLOATS, "|qaap", COMPARE, .mode = WITH_OR},
    {"setp.xor." ON_INTEGERS, "|qaap", COMPARE, .mode = WITH_XOR},
    {"setp.xor." ON_FLOATS, "|qaap", COMPARE, .mode = WITH_XOR},
    {"testp.finite.f32|f64", CLASSIFY(IS_ZERO | IS_SUBNORMAL | IS_NORMAL)},
    {"testp.infinite.f32|f64", CLASSIFY(IS_INFINITE)},
    {"testp.number.f32|f64", CLASSIFY(IS_NAN - 1)},
    {"testp.notanumber.f32|f64", CLASSIFY(IS_NAN)},
    {"testp.normal.f32|f64", CLASSIFY(IS_ZERO | IS_NORMAL)},  // PTX counts zero as normal.
    {"testp.subnormal.f32|f64", CLASSIFY(IS_SUBNORMAL)},
    {0},
};
