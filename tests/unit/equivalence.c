// opt/equivalence.h, which is plumb-opt's --check, on pairs of functions written out by hand.
#include "opt/equivalence.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include <cmocka.h>

#include "driver/entry.h"
#include "import/plumb/plumb.h"
#include "ir/text/text.h"

// Each computes %y from the vectors %a and %b of f32, and %i and %j of i8.
typedef struct rewrite {
  const char *before, *after;
  const char *complaint;  // NULL if the two are equivalent.
} rewrite;

static MlirModule function_with(plumb_builder *b, const char *body) {
  const char *text = plumb_format(b->arena,
                                  "symbols { n }\n"
                                  "plumb_tensor.function \"main\" symbols [n] {\n"
                                  "  %%a = plumb_tensor.input \"a\" : tensor<{n}xf32>\n"
                                  "  %%b = plumb_tensor.input \"b\" : tensor<{n}xf32>\n"
                                  "  %%i = plumb_tensor.input \"i\" : tensor<{n}xi8>\n"
                                  "  %%j = plumb_tensor.input \"j\" : tensor<{n}xi8>\n"
                                  "  %s\n"
                                  "  plumb_tensor.yield(%%a, %%y)\n"
                                  "}\n",
                                  body);
  MlirModule module = plumb_parse_ir(b, (plumb_bytes){text, strlen(text)}).module;
  plumb_admit_ir(b, module);
  return module;
}

static void compare(plumb_builder *b, void *user, const char **subject) {
  (void)subject;
  const rewrite *r = user;
  MlirModule before = function_with(b, r->before);
  plumb_require_equivalent(b, before, function_with(b, r->after));
}

#define MAP(name, fn, operands, type) \
  "%" name " = plumb_tensor.map \"" fn "\"(" operands ") : tensor<{n}x" type "> "
#define SCALED(factor)                                                                             \
  "%k = plumb_tensor.constant value dense<" factor                                                 \
  "> : tensor<f32> "                                                                               \
  "%ks = plumb_tensor.view(%k) strides [0] offset 0 : tensor<{n}xf32> " MAP("y", "mul", "%a, %ks", \
                                                                            "f32")

static void check_each(const rewrite *rewrites, size_t count) {
  for (size_t i = 0; i < count; i++) {
    plumb_error error = {0};
    plumb_status status = plumb_with_builder(compare, (void *)&rewrites[i], &error);
    const char *complaint = rewrites[i].complaint;
    if (status != (complaint ? PLUMB_CHECK_FAILED : PLUMB_OK) ||
        (complaint && !strstr(error.message, complaint)))
      fail_msg("rewrite %zu gives status %d: %s", i, status, error.message);
  }
}

static void sound_rewrites_pass(void **state) {
  (void)state;
  static const rewrite rewrites[] = {
      {MAP("y", "add", "%a, %b", "f32"), MAP("y", "add", "%b, %a", "f32")},
      {SCALED("2"), MAP("y", "add", "%a, %a", "f32")},
      {SCALED("1"), SCALED("1.0000001")},                            // One rounding of a weight.
      {MAP("y", "log", "%a", "f32"), MAP("y", "log", "%a", "f32")},  // With NaNs in both.
  };
  check_each(rewrites, PLUMB_COUNT(rewrites));
}

static void unsound_rewrites_fail(void **state) {
  (void)state;
  static const rewrite rewrites[] = {
      {MAP("y", "sub", "%a, %b", "f32"), MAP("y", "sub", "%b, %a", "f32"), "of result 1 of 'main'"},
      {MAP("y", "min", "%i, %j", "i8"), MAP("y", "max", "%i, %j", "i8"), "change element"},
      {SCALED("1"), SCALED("1.001"), "change element"},
      {SCALED("1"), SCALED("0x7F800000"), "inf"},
      // Only negative inputs show these two.
      {MAP("r", "sqrt", "%a", "f32") MAP("y", "mul", "%r, %r", "f32"), SCALED("1"), "nan"},
      {MAP("y", "abs", "%i", "i8"), MAP("y", "cast", "%i", "i8"), "change element"},
      {MAP("y", "cast", "%i", "i16"), MAP("y", "cast", "%i", "i32"), "the type or the shape"},
      {SCALED("1"), "%y = plumb_tensor.reduce \"add\"(%a) axes [0] : tensor<1xf32>",
       "the type or the shape"},
      {SCALED("1"),
       "plumb_tensor.check margin n - 1000 claim \"\" message \"too few\" values [] " SCALED("1"),
       "make 'main' fail"},
  };
  check_each(rewrites, PLUMB_COUNT(rewrites));
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(sound_rewrites_pass),
                                     cmocka_unit_test(unsound_rewrites_fail)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
