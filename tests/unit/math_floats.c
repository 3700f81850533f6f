// Float functions, compiled and folded, against libm in long double and the bounds of docs/math.md.
#include <float.h>
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// cmocka needs the headers above.
#include <cmocka.h>

#include "support/elements.h"

typedef long double exact;

static exact sigmoid(exact x) { return 1 / (1 + expl(-x)); }

static exact (*const unary[PLUMB_FN_COUNT])(exact) = {
    [PLUMB_ABS] = fabsl,       [PLUMB_FLOOR] = floorl, [PLUMB_CEIL] = ceill,
    [PLUMB_ROUND] = rintl,     [PLUMB_SQRT] = sqrtl,   [PLUMB_EXP] = expl,
    [PLUMB_EXPM1] = expm1l,    [PLUMB_LOG] = logl,     [PLUMB_LOG1P] = log1pl,
    [PLUMB_SIGMOID] = sigmoid, [PLUMB_TANH] = tanhl,   [PLUMB_ERF] = erfl,
    [PLUMB_SIN] = sinl,        [PLUMB_COS] = cosl,     [PLUMB_TAN] = tanl,
    [PLUMB_ASIN] = asinl,      [PLUMB_ACOS] = acosl,   [PLUMB_ATAN] = atanl,
    [PLUMB_SINH] = sinhl,      [PLUMB_COSH] = coshl,   [PLUMB_ASINH] = asinhl,
    [PLUMB_ACOSH] = acoshl,    [PLUMB_ATANH] = atanhl,
};

static exact reference(plumb_fn fn, exact x, exact y) {
  switch (fn) {
    case PLUMB_NEG: return -x;
    case PLUMB_ADD: return x + y;
    case PLUMB_SUB: return x - y;
    case PLUMB_MUL: return x * y;
    case PLUMB_DIV: return x / y;
    case PLUMB_REM: return fmodl(x, y);
    case PLUMB_POW: return powl(x, y);
    case PLUMB_ATAN2: return atan2l(x, y);
    case PLUMB_MIN: return isunordered(x, y) ? NAN : fminl(x, y);
    case PLUMB_MAX: return isunordered(x, y) ? NAN : fmaxl(x, y);
    default: return unary[fn](x);
  }
}

static double documented_bound(element_case test) {
  FILE *file = fopen("docs/math.md", "r");
  assert_non_null(file);
  char line[256], name[32], *cell = NULL;
  (void)snprintf(name, sizeof name, "`%s`", plumb_fns[test.fn].name);
  while (file && !cell && fgets(line, sizeof line, file))
    if (line[0] == '|' && strstr(line, name)) cell = strchr(line + 1, '|');
  if (file) (void)fclose(file);
  if (cell && test.type == PLUMB_F64) cell = strchr(cell + 1, '|');
  return cell ? strtod(cell + 1, NULL) : -1;
}

// Infinite where a special value is wrong. An overflow counts as the float after the largest.
static double ulps(element_case test, exact got, exact want) {
  bool wide = test.type == PLUMB_F64, any_zero = test.fn == PLUMB_MIN || test.fn == PLUMB_MAX;
  if (isnan(want) || isnan(got)) return isnan(want) && isnan(got) ? 0 : INFINITY;
  if (!signbit(got) != !signbit(want) && !(any_zero && want == 0)) return INFINITY;
  exact beyond = wide ? 0x1p1024L : 0x1p128L;
  if (want == 0 || fabsl(want) >= beyond)
    return got == (wide ? (double)want : (float)want) ? 0 : INFINITY;
  int exponent = ilogbl(fmaxl(fabsl(want), wide ? DBL_MIN : FLT_MIN));
  return (double)ldexpl(fabsl(fminl(fabsl(got), beyond) - fabsl(want)),
                        (wide ? 52 : 23) - exponent);
}

// Each also comes negated. The last ones lie very close to a multiple of pi / 2.
static const double edges[] = {0,
                               0x1p-1074,
                               DBL_MIN,
                               0x1p-149,
                               FLT_MIN,
                               0.5,
                               1,
                               1.5,
                               2,
                               2.5,
                               3,
                               88.72,
                               88.73,
                               89.41,
                               103.9,
                               709.78,
                               710.47,
                               745,
                               0x1p23 + 1,
                               0x1p52 + 1,
                               FLT_MAX,
                               DBL_MAX,
                               INFINITY,
                               NAN,
                               M_PI_2,
                               M_PI,
                               0x1.f9cbe2p+7,
                               0x1.47d0fep+34,
                               0x1.f37c8ap+95,
                               0x1.6c6cbc45dc8dep+5,
                               0x1.6ac5b262ca1ffp+849};
enum { EDGES = 2 * PLUMB_COUNT(edges), COUNT = 8192 };

static double edge(int i) { return i % 2 ? -edges[i / 2] : edges[i / 2]; }

static double sample(plumb_type type, uint64_t *seed) {
  uint64_t kind = element_random(seed), bits = element_random(seed);
  double unit = (double)(int64_t)bits * 0x1p-63;
  int size = (int)(kind >> 8 & 0xFFFF);
  switch (kind % 8) {
    case 0: return plumb_number_load(type, &bits, 0).real + 0.0;
    case 1: return 1 + ldexp(unit, -size % 53);
    case 2: return ldexp(unit, size % 64 - 32);
    case 3: return rint(ldexp(unit, size % 24)) * (kind & 8 ? 0.5 : M_PI_2);
    case 4: return unit * (type == PLUMB_F64 ? 750 : 105);
    default: return ldexp(unit, size % 5 - 1);
  }
}

typedef struct arguments {
  double x[COUNT], y[COUNT];  // As arrays of the case's type.
} arguments;

static void choose_arguments(element_case test, int round, arguments *a) {
  uint64_t seed = (uint64_t)round << 32 | test.fn;
  for (int i = 0; i < COUNT; i++) {
    double x = sample(test.type, &seed), y = sample(test.type, &seed);
    // pow is hardest where its result is about to leave the range.
    if (test.fn == PLUMB_POW && i % 2) y /= log(x = fabs(x));
    if (round == 0 && i < (plumb_fns[test.fn].arity == 2 ? EDGES * EDGES : EDGES))
      x = edge(i % EDGES), y = edge(i / EDGES);
    if (test.is_special) y = test.constant;
    if (test.is_special && test.fn == PLUMB_EXP) x = -fabs(x);
    plumb_number_store(test.type, a->x, i, (plumb_number){.real = x});
    plumb_number_store(test.type, a->y, i, (plumb_number){.real = y});
  }
}

static bool is_bounded(plumb_fn fn) {
  return fn == PLUMB_TANH || fn == PLUMB_ERF || fn == PLUMB_SIGMOID || fn == PLUMB_SIN ||
         fn == PLUMB_COS;
}

// With no kernel, it checks the folding of constants.
static void check(element_case test, element_kernel *kernel, const char *machine) {
  static arguments a;
  static double out[COUNT];
  const char *asked = getenv("PLUMB_MATH_ROUNDS"), *name = plumb_fns[test.fn].name;
  double bound = documented_bound(test), worst = 0;
  for (int round = 0; round < (asked ? strtol(asked, NULL, 10) : 1); round++) {
    choose_arguments(test, round, &a);
    if (kernel) kernel(a.x, a.y, out, COUNT);
    for (int i = 0; i < COUNT; i++) {
      plumb_number in[] = {plumb_number_load(test.type, a.x, i),
                           plumb_number_load(test.type, a.y, i)};
      double got = kernel ? plumb_number_load(test.type, out, i).real
                          : plumb_evaluate(test.fn, test.type, test.type, in).real;
      exact want = reference(test.fn, in[0].real, in[1].real);
      double error = ulps(test, got, want);
      if (is_bounded(test.fn) && (fabs(got) > 1 || (fabsl(want) == 1 && got != want)))
        error = INFINITY;
      worst = fmax(worst, error);
      if (error > bound)
        fail_msg("%s: %s %s(%a, %a) is %a, not %La: %g ULP", machine, plumb_type_name(test.type),
                 name, in[0].real, in[1].real, got, want, error);
    }
  }
  if (asked) print_message("%s %s %s %.2f\n", machine, plumb_type_name(test.type), name, worst);
}

static size_t list_cases(element_case *cases) {
  static const double exponents[] = {1, 2, 3, -1, 0.5, 4};
  size_t count = 0;
  for (plumb_type type = PLUMB_F32; type <= PLUMB_F64; type++) {
    for (plumb_fn fn = 0; fn <= PLUMB_MAX; fn++)
      if (plumb_fns[fn].kinds & PLUMB_FLOATS) cases[count++] = (element_case){fn, type, type};
    for (size_t i = 0; i < PLUMB_COUNT(exponents); i++)
      cases[count++] = (element_case){PLUMB_POW, type, type, true, exponents[i]};
    cases[count++] = (element_case){PLUMB_EXP, type, type, true};
    cases[count++] = (element_case){PLUMB_MAX, type, type, true, 0};
    cases[count++] = (element_case){PLUMB_MIN, type, type, true, 6};
  }
  return count;
}

static void compiled_functions_keep_their_bounds(void **state) {
  (void)state;
  element_case cases[4 * PLUMB_FN_COUNT];
  for_each_machine(cases, list_cases(cases), check);
}

static void functions_keep_their_bounds_on_vulkan(void **state) {
  (void)state;
  element_case cases[4 * PLUMB_FN_COUNT];
  on_vulkan(cases, list_cases(cases), check);
}

static void folded_functions_keep_their_bounds(void **state) {
  (void)state;
  element_case cases[4 * PLUMB_FN_COUNT];
  for (size_t i = 0, count = list_cases(cases); i < count; i++) check(cases[i], NULL, "folded");
}

int main(void) {
  if (LDBL_MANT_DIG < 64) return 77;  // No reference is precise enough here.
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(compiled_functions_keep_their_bounds),
      cmocka_unit_test(functions_keep_their_bounds_on_vulkan),
      cmocka_unit_test(folded_functions_keep_their_bounds),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
