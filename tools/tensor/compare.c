// The comparison rule, which is IREE's, and the report of a mismatch.
#include "tensor/compare.h"

#include <math.h>
#include <string.h>

#include "tensor/element.h"
#include "tensor/tensor.h"

enum { ELEMENTS_KEPT_IN_MEMORY = 1 << 17, ALL_DIGITS = 17 };

const tool_tolerance tool_default_tolerance = {
    .f16 = 1e-3, .bf16 = 1e-2, .f32 = 1e-4, .f64 = 1e-4, .relative = 1e-5, .mode = "approximate"};

#define FIELD(name) offsetof(tool_tolerance, name)
const tool_flag tool_tolerance_flag_table[] = {
    {"expected_f16_threshold", TOOL_NUMBER, FIELD(f16), "X", "absolute tolerance for f16 (1e-3)"},
    {"expected_bf16_threshold", TOOL_NUMBER, FIELD(bf16), "X", "for bf16 (1e-2)"},
    {"expected_f32_threshold", TOOL_NUMBER, FIELD(f32), "X", "for f32 (1e-4)"},
    {"expected_f64_threshold", TOOL_NUMBER, FIELD(f64), "X", "for f64 (1e-4)"},
    {"expected_rtol", TOOL_NUMBER, FIELD(relative), "X", "relative tolerance, added to it (1e-5)"},
    {"equality_mode", TOOL_TEXT, FIELD(mode), "MODE", "(approximate), or exact to compare bits"},
    {0},
};

bool tool_is_exact(const tool_tolerance *tolerance) {
  if (strcmp(tolerance->mode, "exact") == 0) return true;
  if (strcmp(tolerance->mode, "approximate") == 0) return false;
  tool_fail("--equality_mode takes approximate or exact, not '%s'", tolerance->mode);
}

double tool_absolute_tolerance(const tool_tolerance *tolerance, plumb_type type) {
  switch (type) {
    case PLUMB_F16: return tolerance->f16;
    case PLUMB_BF16: return tolerance->bf16;
    case PLUMB_F32: return tolerance->f32;
    default: return tolerance->f64;
  }
}

// The expected integers are read with the result's signedness.
static plumb_tensor typed_like(const plumb_tensor *expected, const plumb_tensor *actual) {
  plumb_tensor tensor = *expected;
  tensor.type = actual->type;
  return tensor;
}

static double distance(double actual, double expected) {
  if (actual == expected || (isnan(actual) && isnan(expected))) return 0;
  return isfinite(actual) && isfinite(expected) ? fabs(actual - expected) : INFINITY;
}

static void keep_largest(tool_largest_error *largest, double error, size_t index) {
  if (error > largest->error) *largest = (tool_largest_error){error, index};
}

static void record(tool_comparison *c, size_t index, double error, double expected, bool matches) {
  bool is_counted = c->differing && c->last_differing == index;  // By its other part.
  if (!matches && !is_counted && c->differing++ == 0) c->first_differing = index;
  if (!matches) c->last_differing = index;
  keep_largest(&c->absolute, error, index);
  if (expected != 0)
    keep_largest(&c->relative, isinf(error) ? error : error / fabs(expected), index);
  c->least_expected = fmin(c->least_expected, expected);
  c->greatest_expected = fmax(c->greatest_expected, expected);
}

tool_comparison tool_compare(const plumb_tensor *actual, const plumb_tensor *expected,
                             const tool_tolerance *tolerance) {
  tool_comparison c = {.least_expected = NAN, .greatest_expected = NAN};
  c.is_comparable = tool_are_comparable(actual, expected);
  if (!c.is_comparable) return c;
  c.count = tool_element_count(actual);
  plumb_tensor ours = tool_parts_of(actual), golden = tool_parts_of(expected);
  golden = typed_like(&golden, &ours);
  bool by_bits = tool_is_exact(tolerance) || !tool_is_float(ours.type);
  double atol = tool_absolute_tolerance(tolerance, ours.type);
  size_t parts = tool_parts_in(actual->type);
  for (size_t i = 0; i < c.count * parts; i++) {
    double wanted = tool_load(&golden, i), error = distance(tool_load(&ours, i), wanted);
    bool is_close =
        error == 0 || (isfinite(error) && error <= atol + tolerance->relative * fabs(wanted));
    bool matches = by_bits ? tool_load_bits(&ours, i) == tool_load_bits(&golden, i) : is_close;
    record(&c, i / parts, error, wanted, matches);
    if (i && i % ELEMENTS_KEPT_IN_MEMORY == 0)
      tool_page_out(golden.data, i * plumb_type_size(golden.type));
  }
  return c;
}

bool tool_matches(const tool_comparison *comparison) {
  return comparison->is_comparable && !comparison->differing;
}

// IREE's six digits, or as many more as tell the two apart.
static const char *side_by_side(const plumb_tensor *actual, const plumb_tensor *expected,
                                size_t index, const char *between) {
  for (int digits = TOOL_IREE_DIGITS;; digits++) {
    tool_element_text got = tool_format_element(actual, index, digits);
    tool_element_text wanted = tool_format_element(expected, index, digits);
    if (strcmp(got.text, wanted.text) != 0 || digits == ALL_DIGITS)
      return tool_format("%s%s%s", got.text, between, wanted.text);
  }
}

static void print_largest(FILE *stream, const char *kind, tool_largest_error largest,
                          const plumb_tensor *actual, const plumb_tensor *expected) {
  if (largest.error == 0) return;
  fprintf(stream, "  largest %s error: %G at %s (%s)\n", kind, largest.error,
          tool_coordinates(actual, largest.index),
          side_by_side(actual, expected, largest.index, ", expected "));
}

void tool_print_mismatch(FILE *stream, size_t index, const plumb_tensor *actual,
                         const plumb_tensor *expected, const tool_comparison *comparison) {
  fprintf(stream, "[FAILED] result[%zu]: ", index);
  if (!comparison->is_comparable) {
    fprintf(stream, "metadata is %s; expected that the view matches %s\n", tool_describe(actual),
            tool_describe(expected));
    return;
  }
  plumb_tensor golden = typed_like(expected, actual);
  size_t first = comparison->first_differing;
  fprintf(
      stream,
      "element at index %zu (%s); expected that the view is equal to contents of a view of %s\n",
      first, side_by_side(actual, &golden, first, ") does not match the expected ("),
      tool_describe(expected));
  fprintf(stream, "  %zu of %zu elements differ (%.3g%%)\n", comparison->differing,
          comparison->count, 100.0 * (double)comparison->differing / (double)comparison->count);
  print_largest(stream, "absolute", comparison->absolute, actual, &golden);
  print_largest(stream, "relative", comparison->relative, actual, &golden);
  fprintf(stream, "  expected values range from %G to %G\n", comparison->least_expected,
          comparison->greatest_expected);
}
