// Compares a result with what was expected.
//
// Floats match when |actual - expected| <= atol + rtol * |expected|; NaN matches only NaN, and an
// infinity only itself. An atol that no flag sets shrinks with a small result. Integers must be
// equal, and in exact mode so must the bits of floats.
#ifndef PLUMB_TOOLS_TENSOR_COMPARE_H
#define PLUMB_TOOLS_TENSOR_COMPARE_H

#include <plumb/runtime.h>
#include <stdio.h>

#include "cli/flags.h"

typedef struct tool_tolerance {
  double f16, bf16, f32, f64;  // atol, by element type. Negative if no flag has set it.
  double relative;
  const char *mode;  // "approximate" or "exact".
} tool_tolerance;
extern const tool_tolerance tool_default_tolerance;
extern const tool_flag tool_tolerance_flag_table[];

bool tool_is_exact(const tool_tolerance *tolerance);

// The atol for a typical element of this tensor.
double tool_absolute_tolerance(const tool_tolerance *tolerance, const plumb_tensor *expected);

typedef struct tool_largest_error {
  double error;  // Infinite where one side is not finite and the other differs.
  size_t index;
} tool_largest_error;

typedef struct tool_comparison {
  bool is_comparable;  // If not, nothing else is set.
  size_t count, differing, first_differing, last_differing;
  tool_largest_error absolute;
  tool_largest_error relative;        // Among the elements whose expected value is not 0.
  double min_expected, max_expected;  // NaN if no expected value is a number.
  double tightened_atol;  // The default atol, if an element failed only because it had shrunk.
} tool_comparison;

tool_comparison tool_compare(const plumb_tensor *actual, const plumb_tensor *expected,
                             const tool_tolerance *tolerance);
bool tool_matches(const tool_comparison *comparison);

// Prints IREE's [FAILED] line for the result with this index, and the figures of the comparison.
void tool_print_mismatch(FILE *stream, size_t index, const plumb_tensor *actual,
                         const plumb_tensor *expected, const tool_comparison *comparison);

#endif
