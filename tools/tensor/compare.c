// The comparison rule, and the report of a mismatch.
//
// The rule is IREE's, except for the default atol. IREE's is a constant, so zeros pass for a
// softmax over 50,000 classes, whose values are all below it. Here it scales down with the result's
// magnitude.
#include "tensor/compare.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "support/masks.h"
#include "tensor/element.h"
#include "tensor/tensor.h"

enum { ELEMENTS_KEPT_IN_MEMORY = 1 << 17, ALL_DIGITS = 17, UNSET = -1 };
// The default atol shrinks in proportion below this magnitude. That leaves f16 and bf16 ten ULP,
// and leaves f32 more than the relative error that 1e-4 in the logits gives a softmax.
#define SMALL_RESULT 0.1

const tool_tolerance tool_default_tolerance = {.f16 = UNSET,
                                               .bf16 = UNSET,
                                               .f32 = UNSET,
                                               .f64 = UNSET,
                                               .relative = 1e-5,
                                               .mode = "approximate"};

#define FIELD(name) offsetof(tool_tolerance, name)
const tool_flag tool_tolerance_flag_table[] = {
    {"expected_f16_threshold", TOOL_NUMBER, FIELD(f16), "X",
     "absolute tolerance for f16 (1e-3, less for a small result)"},
    {"expected_bf16_threshold", TOOL_NUMBER, FIELD(bf16), "X", "for bf16 (1e-2, likewise)"},
    {"expected_f32_threshold", TOOL_NUMBER, FIELD(f32), "X", "for f32 (1e-4, likewise)"},
    {"expected_f64_threshold", TOOL_NUMBER, FIELD(f64), "X", "for f64 (1e-4, likewise)"},
    {"expected_rtol", TOOL_NUMBER, FIELD(relative), "X", "relative tolerance, added to it (1e-5)"},
    {"equality_mode", TOOL_TEXT, FIELD(mode), "MODE", "exact compares bits (approximate)",
     .choices = "approximate exact"},
    {0},
};

bool tool_is_exact(const tool_tolerance *tolerance) {
  return strcmp(tolerance->mode, "exact") == 0;
}

// The atol of one tensor of real numbers.
typedef struct threshold {
  double max_atol;
  double
      min_atol;  // The type's least subnormal for f16, and else what other runtimes flush to zero.
  bool shrinks;  // No flag has set it, so it scales down with a small result.
  double rms;
} threshold;

static threshold threshold_of_type(const tool_tolerance *tolerance, plumb_type type) {
  double given = tolerance->f64;
  threshold usual = {.max_atol = 1e-4, .min_atol = DBL_MIN, .shrinks = true};
  if (type == PLUMB_F16) {
    given = tolerance->f16;
    usual.max_atol = 1e-3;
    usual.min_atol = 0x1p-24;
  } else if (type == PLUMB_BF16) {
    given = tolerance->bf16;
    usual.max_atol = 1e-2;
    usual.min_atol = FLT_MIN;
  } else if (type == PLUMB_F32) {
    given = tolerance->f32;
    usual.min_atol = FLT_MIN;
  }
  return given < 0 ? usual : (threshold){.max_atol = given};
}

static double load_and_page_out(const plumb_tensor *tensor, size_t index) {
  if (index && index % ELEMENTS_KEPT_IN_MEMORY == 0)
    tool_page_out(tensor->data, index * plumb_type_size(tensor->type));
  return tool_load(tensor, index);
}

// The RMS of the values, without the zeros, masks and NaNs, which say nothing about the others'
// size. A sum in units of the largest so far does not underflow, even in f64.
static double rms_of(const plumb_tensor *values) {
  double unit = 0, sum = 0, count = 0;
  for (size_t i = 0, end = tool_element_count(values); i < end; i++) {
    double value = load_and_page_out(values, i), size = fabs(value);
    if (!(size > 0) || plumb_is_mask(value)) continue;
    if (size > unit) {
      sum *= (unit / size) * (unit / size);
      unit = size;
    }
    sum += (size / unit) * (size / unit);
    count++;
  }
  return count ? unit * sqrt(sum / count) : 0;
}

static threshold threshold_for(const tool_tolerance *tolerance, const plumb_tensor *expected) {
  threshold t = threshold_of_type(tolerance, expected->type);
  if (t.shrinks) t.rms = rms_of(expected);
  return t;
}

static double atol_at(const threshold *t, double expected) {
  if (!t->shrinks) return t->max_atol;
  double size = fmax(t->rms, fabs(expected));
  return fmax(t->max_atol * fmin(size / SMALL_RESULT, 1), t->min_atol);
}

double tool_absolute_tolerance(const tool_tolerance *tolerance, const plumb_tensor *expected) {
  plumb_tensor parts = tool_parts_of(expected);
  threshold t = threshold_for(tolerance, &parts);
  return atol_at(&t, 0);
}

// Whether both tensors look like the noise that cancellation leaves of a result that should be
// zero: values of both signs, mostly with short significands. The magnitude of such noise says
// nothing about how far two results may differ.
static bool are_rounding_noise(const plumb_tensor *actual, const plumb_tensor *expected) {
  int short_bits = (tool_facts_of(actual->type).mantissa_bits + 1) / 4, exponent;
  bool has_negative = false, has_positive = false;
  const plumb_tensor *sides[] = {actual, expected};
  for (size_t side = 0; side < TOOL_COUNT(sides); side++) {
    size_t nonzero = 0, long_ones = 0;
    for (size_t i = 0, end = tool_element_count(actual); i < end; i++) {
      double value = tool_load(sides[side], i);
      if (value == 0 || !isfinite(value) || plumb_is_mask(value)) continue;
      double leading = ldexp(frexp(value, &exponent), short_bits);
      nonzero++;
      long_ones += leading != trunc(leading);
      has_negative |= value < 0;
      has_positive |= value > 0;
    }
    if (2 * long_ones > nonzero) return false;
  }
  return has_negative && has_positive;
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
  c->min_expected = fmin(c->min_expected, expected);
  c->max_expected = fmax(c->max_expected, expected);
}

// A small value that was computed by subtracting from 1, as in ONNX Runtime's sigmoid, is a
// multiple of the spacing of floats near 1, and is no more accurate than that. Returns that
// accuracy if every nonzero value is such a multiple, and otherwise 0.
static double accuracy_of_grid(const plumb_tensor *values) {
  double epsilon = ldexp(1, -tool_facts_of(values->type).mantissa_bits), accuracy = 0;
  for (size_t i = 0, end = tool_element_count(values); i < end; i++) {
    double value = tool_load(values, i);
    if (value == 0 || !isfinite(value) || plumb_is_mask(value)) continue;
    if (fmod(value, epsilon / 4) != 0) return 0;
    accuracy = 2 * epsilon;
  }
  return accuracy;
}

// Integers of both signednesses may have the same bits, and yet be -1 and 255.
static bool are_identical(const plumb_tensor *x, const plumb_tensor *y, size_t index) {
  return tool_load_bits(x, index) == tool_load_bits(y, index) &&
         (x->type == y->type || tool_load_signed(x, index) >= 0);
}

static tool_comparison compare_elements(const plumb_tensor *actual, const plumb_tensor *expected,
                                        const tool_tolerance *tolerance, threshold t) {
  tool_comparison c = {.is_comparable = true,
                       .count = tool_element_count(actual),
                       .min_expected = NAN,
                       .max_expected = NAN};
  plumb_tensor ours = tool_parts_of(actual), golden = tool_parts_of(expected);
  bool by_bits = tool_is_exact(tolerance) || !tool_is_float(ours.type);
  size_t parts = tool_parts_in(actual->type);
  for (size_t i = 0; i < c.count * parts; i++) {
    double wanted = load_and_page_out(&golden, i), error = distance(tool_load(&ours, i), wanted);
    double excess = error - tolerance->relative * fabs(wanted);
    bool is_close = error == 0 || (isfinite(error) && excess <= atol_at(&t, wanted));
    if (!by_bits && !is_close && excess <= t.max_atol) c.tightened_atol = atol_at(&t, 0);
    record(&c, i / parts, error, wanted, by_bits ? are_identical(&ours, &golden, i) : is_close);
  }
  return c;
}

tool_comparison tool_compare(const plumb_tensor *actual, const plumb_tensor *expected,
                             const tool_tolerance *tolerance) {
  if (!tool_are_comparable(actual, expected)) return (tool_comparison){0};
  plumb_tensor ours = tool_parts_of(actual), golden = tool_parts_of(expected);
  threshold t = tool_is_float(ours.type) ? threshold_for(tolerance, &golden) : (threshold){0};
  tool_comparison c = compare_elements(actual, expected, tolerance, t);
  if (c.tightened_atol == 0) return c;
  t.shrinks = !are_rounding_noise(&ours, &golden);
  if (plumb_type_size(ours.type) >= sizeof(float))
    t.min_atol = fmax(t.min_atol, fmax(accuracy_of_grid(&ours), accuracy_of_grid(&golden)));
  return compare_elements(actual, expected, tolerance, t);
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
  size_t first = comparison->first_differing;
  fprintf(
      stream,
      "element at index %zu (%s); expected that the view is equal to contents of a view of %s\n",
      first, side_by_side(actual, expected, first, ") does not match the expected ("),
      tool_describe(expected));
  fprintf(stream, "  %zu of %zu elements differ (%.3g%%)\n", comparison->differing,
          comparison->count, 100.0 * (double)comparison->differing / (double)comparison->count);
  print_largest(stream, "absolute", comparison->absolute, actual, expected);
  print_largest(stream, "relative", comparison->relative, actual, expected);
  fprintf(stream, "  expected values range from %G to %G\n", comparison->min_expected,
          comparison->max_expected);
  if (comparison->tightened_atol > 0)
    fprintf(stream,
            "  the expected values are small, so the default absolute tolerance is %.2G; "
            "--expected_%s_threshold sets another\n",
            comparison->tightened_atol, plumb_type_name(plumb_part_type(actual->type)));
}
