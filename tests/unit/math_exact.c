// Integer functions, comparisons and casts, compiled and folded, against C in wider types.
#include <assert.h>
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "support/elements.h"

// Holds every value of every type.
typedef long double exact;
typedef __int128 wide;

static int width_of(plumb_type type) {
  return type == PLUMB_BOOL ? 1 : 8 * (int)plumb_type_size(type);
}
static bool is_signed(plumb_type type) { return plumb_type_kind(type) == PLUMB_SIGNED; }

static int digits_of(plumb_type type) {
  static const int digits[] = {
      [PLUMB_F16] = 11, [PLUMB_BF16] = 8, [PLUMB_F32] = 24, [PLUMB_F64] = 53};
  return digits[type];
}

static int bias_of(plumb_type type) { return (1 << (width_of(type) - digits_of(type) - 1)) - 1; }

static wide wrap(plumb_type type, wide x) {
  wide modulus = (wide)1 << width_of(type);
  x &= modulus - 1;
  return is_signed(type) && x >= modulus / 2 ? x - modulus : x;
}

// IEEE 754's definition of a binary format.
static exact value_of(plumb_type type, uint64_t bits) {
  if (!plumb_is_float(type)) return (exact)wrap(type, bits);
  int fraction = digits_of(type) - 1, bias = bias_of(type);
  assert(fraction > 0);
  int exponent = (int)(bits >> fraction) & (2 * bias + 1);
  exact size = ldexpl((exact)(bits % ((uint64_t)1 << fraction)), -fraction);
  if (exponent == 2 * bias + 1) size = size ? NAN : INFINITY;
  else size = exponent ? ldexpl(1 + size, exponent - bias) : ldexpl(size, 1 - bias);
  return bits >> (width_of(type) - 1) & 1 ? -size : size;
}

static exact nearest(plumb_type type, exact x) {
  if (!isfinite(x)) return x;
  int unit = ilogbl(fmaxl(fabsl(x), ldexpl(1, 1 - bias_of(type)))) + 1 - digits_of(type);
  exact rounded = ldexpl(rintl(ldexpl(x, -unit)), unit);
  return fabsl(rounded) >= ldexpl(2, bias_of(type)) ? rounded * INFINITY : rounded;
}

static exact cast(element_case test, exact x) {
  if (test.result == PLUMB_BOOL) return x != 0;
  if (plumb_is_float(test.result)) return nearest(test.result, x);
  if (!plumb_is_float(test.type)) return (exact)wrap(test.result, (wide)x);
  exact beyond = ldexpl(1, width_of(test.result) - is_signed(test.result));
  if (isnan(x)) return 0;
  return (exact)(wide)fminl(fmaxl(x, is_signed(test.result) ? -beyond : 0), beyond - 1);
}

static wide power(wide x, wide y) {
  if (y < 0) return x == 1 || x == -1 ? power(x, -y) : 0;
  uint64_t product = 1;
  for (int bit = 63; bit >= 0; bit--) product *= product * (y >> bit & 1 ? (uint64_t)x : 1);
  return product;
}

static wide on_integers(plumb_fn fn, plumb_type type, wide x, wide y) {
  int amount = y < 0 || y > 64 ? 64 : (int)y;
  switch (fn) {
    case PLUMB_NEG: return -x;
    case PLUMB_ABS: return x < 0 ? -x : x;
    case PLUMB_NOT: return ~x;
    case PLUMB_ADD: return x + y;
    case PLUMB_SUB: return x - y;
    case PLUMB_MUL: return (wide)((unsigned __int128)x * y);
    case PLUMB_MUL_HIGH:
      return (int64_t)((uint64_t)x * (uint64_t)y) >>
             (type == PLUMB_I64 ? 32 : 8 * plumb_type_size(type));
    case PLUMB_DIV: return y ? x / y : -1;
    case PLUMB_REM: return y ? x % y : x;
    case PLUMB_POW: return power(x, y);
    case PLUMB_MIN: return x < y ? x : y;
    case PLUMB_MAX: return x > y ? x : y;
    case PLUMB_AND: return x & y;
    case PLUMB_OR: return x | y;
    case PLUMB_XOR: return x ^ y;
    case PLUMB_SHIFT_LEFT: return (wide)((unsigned __int128)x << amount);
    default: return x >> amount;
  }
}

static exact reference(element_case test, const uint64_t bits[2]) {
  exact x = value_of(test.type, bits[0]), y = value_of(test.type, bits[1]);
  switch (test.fn) {
    case PLUMB_CAST: return cast(test, x);
    case PLUMB_BITCAST: return value_of(test.result, bits[0]);
    case PLUMB_EQUAL: return x == y;
    case PLUMB_NOT_EQUAL: return x != y;
    case PLUMB_LESS: return x < y;
    case PLUMB_LESS_EQUAL: return x <= y;
    default: return (exact)wrap(test.type, on_integers(test.fn, test.type, (wide)x, (wide)y));
  }
}

// Ties, limits and their neighbours are the numbers with a few bits set, give or take one.
static uint64_t sample(plumb_type type, uint64_t *seed) {
  uint64_t kind = element_random(seed), bits = element_random(seed), one = 1;
  int width = width_of(type);
  if (kind % 4 == 1) bits = kind >> 2 & 1 ? bits % 70 : 0;
  if (kind % 4 >= 2) {
    int top = (int)(kind >> 8 & 0xFF) % (plumb_is_float(type) ? 64 : width);
    static const int digits[] = {8, 11, 24, 53};
    int last = top - digits[kind >> 16 & 3];
    bits = one << top;
    if (last >= 0 && kind >> 18 & 3) bits |= (element_random(seed) % bits >> last | 1) << last;
    if (plumb_is_float(type)) {
      double scale = kind >> 20 & 1 ? 1 : ldexp(1, (int)(kind >> 32 & 0xFFFF) % 300 - 200);
      plumb_number number = {.real = (double)bits * (kind >> 21 & 1 ? scale : -scale)};
      plumb_number_store(type, &bits, 0, number);
    }
  }
  if (kind >> 22 & 1 && !plumb_is_float(type)) bits = -bits;
  bits += (kind >> 24 & 0xFF) % 3 - 1;
  if (plumb_is_float(type) && kind >> 56 < 4)
    plumb_number_store(type, &bits, 0,
                       (plumb_number){.real = kind >> 56 & 1 ? INFINITY : -INFINITY});
  return width == 64 ? bits : bits % (one << width);
}

static bool is_same(exact x, exact y) {
  return isnan(x) ? isnan(y) : x == y && !signbit(x) == !signbit(y);
}

// With no kernel, it checks the folding of constants.
static void check(element_case test, element_kernel *kernel, const char *machine) {
  enum { COUNT = 2048 };
  static uint64_t bits[COUNT][2];
  static char arrays[2][8 * COUNT], out[8 * COUNT];
  size_t size = plumb_type_size(test.type), result_size = plumb_type_size(test.result);
  uint64_t seed = (uint64_t)test.fn << 32 | test.result;
  for (int i = 0; i < COUNT; i++) {
    plumb_number operands[2];
    for (int k = 0; k < 2; k++) {
      bits[i][k] = sample(test.type, &seed);
      memcpy(arrays[k] + i * size, &bits[i][k], size);
      operands[k] = plumb_number_load(test.type, arrays[k], i);
    }
    if (!kernel)
      plumb_number_store(test.result, out, i,
                         plumb_evaluate(test.fn, test.result, test.type, operands));
  }
  if (kernel) kernel(arrays[0], arrays[1], out, COUNT);
  for (int i = 0; i < COUNT; i++) {
    uint64_t result = 0;
    memcpy(&result, out + i * result_size, result_size);
    exact got = test.result == PLUMB_BOOL ? result : value_of(test.result, result);
    exact want = reference(test, bits[i]);
    if (!is_same(got, want))
      fail_msg("%s: %s(%La, %La) from %s to %s is %La, not %La", machine, plumb_fns[test.fn].name,
               value_of(test.type, bits[i][0]), value_of(test.type, bits[i][1]),
               plumb_type_name(test.type), plumb_type_name(test.result), got, want);
  }
}

static bool is_tested(plumb_fn fn, plumb_type result, plumb_type type) {
  if (!(plumb_fns[fn].kinds & plumb_type_kind(type)) || fn == PLUMB_SELECT) return false;
  if (fn == PLUMB_CAST) return true;
  if (fn == PLUMB_BITCAST)
    return width_of(result) == width_of(type) && plumb_is_float(result) != plumb_is_float(type) &&
           !(plumb_is_float(type) && width_of(type) == 16);
  return plumb_fns[fn].compares ? result == PLUMB_BOOL : result == type && !plumb_is_float(type);
}

static element_case cases[512];

static size_t list_cases(void) {
  size_t count = 0;
  for (plumb_fn fn = 0; fn < PLUMB_FN_COUNT; fn++)
    for (plumb_type type = PLUMB_BOOL; type <= PLUMB_F64; type++)
      for (plumb_type result = PLUMB_BOOL; result <= PLUMB_F64; result++)
        if (is_tested(fn, result, type)) cases[count++] = (element_case){fn, result, type};
  return count;
}

static void compiled_functions_are_exact(void **state) {
  (void)state;
  for_each_machine(cases, list_cases(), check);
}

static void functions_are_exact_on_vulkan(void **state) {
  (void)state;
  on_vulkan(cases, list_cases(), check);
}

static void folded_functions_are_exact(void **state) {
  (void)state;
  for (size_t i = 0, count = list_cases(); i < count; i++) check(cases[i], NULL, "folded");
}

static void folding_keeps_the_bits_of_a_nan(void **state) {
  (void)state;
  plumb_number bits = {.integer = 0x7F800001};
  plumb_number nan = plumb_evaluate(PLUMB_BITCAST, PLUMB_F32, PLUMB_I32, &bits);
  assert_true(isnan(nan.real));
  assert_int_equal(plumb_evaluate(PLUMB_BITCAST, PLUMB_I32, PLUMB_F32, &nan).integer, bits.integer);
}

static void identities_change_nothing(void **state) {
  (void)state;
  static const plumb_fn fns[] = {PLUMB_ADD, PLUMB_MUL, PLUMB_MIN, PLUMB_MAX,
                                 PLUMB_AND, PLUMB_OR,  PLUMB_XOR};
  uint64_t seed = 1;
  for (int i = 0; i < 20000; i++) {
    plumb_fn fn = fns[i % PLUMB_COUNT(fns)];
    plumb_type type = PLUMB_BOOL + i % PLUMB_F64;
    uint64_t bits = sample(type, &seed);
    if (!(plumb_fns[fn].kinds & plumb_type_kind(type)) || isnan(value_of(type, bits))) continue;
    plumb_number operands[] = {plumb_identity(fn, type), plumb_number_load(type, &bits, 0)};
    operands[0] = plumb_evaluate(fn, type, type, operands);
    assert_true(plumb_evaluate(PLUMB_EQUAL, PLUMB_BOOL, type, operands).integer);
  }
}

int main(void) {
  if (LDBL_MANT_DIG < 64) return 77;  // No type holds every value here.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(compiled_functions_are_exact),
      cmocka_unit_test(functions_are_exact_on_vulkan),
      cmocka_unit_test(folded_functions_are_exact),
      cmocka_unit_test(folding_keeps_the_bits_of_a_nan),
      cmocka_unit_test(identities_change_nothing),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
