#include "ir/tensor/magnitudes.h"

#include <limits.h>
#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/number.h"

enum { MAX_FORMULA_LENGTH = 6 };

plumb_magnitudes plumb_magnitudes_of(plumb_builder *b, MlirValue x) {
  const plumb_blob *blob = plumb_get_blob(plumb_producer(plumb_strip_views(b, x)));
  plumb_magnitudes *known = PLUMB_RECORD_FOR(&b->cache.magnitudes, plumb_magnitudes, blob);
  if (known->least > 0) return *known;
  plumb_magnitudes found = {.least = INFINITY, .greatest = 0};
  for (int64_t i = 0; i < blob->count; i++) {
    double size = fabs(plumb_number_load(blob->type, blob->data, i).real);
    if (size > 0 && size < found.least) found.least = size;
    if (!(size <= found.greatest)) found.greatest = isnan(size) ? INFINITY : size;
  }
  return *known = found;
}

static double bound_of(plumb_builder *b, MlirValue x, int depth);

static double bound_of_map(plumb_builder *b, MlirOperation op, int depth) {
  plumb_fn fn = plumb_get_fn(b, op);
  if (fn != PLUMB_CAST && fn != PLUMB_ADD && fn != PLUMB_SUB && fn != PLUMB_MUL) return INFINITY;
  double first = bound_of(b, plumb_operand(op, 0), depth);
  if (fn == PLUMB_CAST) return first;
  double second = bound_of(b, plumb_operand(op, 1), depth);
  return fn == PLUMB_MUL ? first * second : first + second;
}

static double bound_of_dequantize(plumb_builder *b, MlirOperation op, int depth) {
  double bounds[PLUMB_DEQUANTIZE_OPERANDS];
  for (size_t i = 0; i < PLUMB_COUNT(bounds); i++)
    bounds[i] = bound_of(b, plumb_operand(op, i), depth);
  return (bounds[PLUMB_VALUES] + bounds[PLUMB_ZERO_POINT]) * bounds[PLUMB_SCALE] +
         bounds[PLUMB_OFFSET];
}

// No element of x is larger in magnitude. It is infinite or NaN if nothing is known.
static double bound_of(plumb_builder *b, MlirValue x, int depth) {
  x = plumb_strip_views(b, x);
  plumb_type type = plumb_type_of(b, x);
  if (!plumb_is_float(type)) return ldexp(1, CHAR_BIT * (int)plumb_type_size(type));
  if (plumb_maker_of(b, x) == PLUMB_OP_CONSTANT) return plumb_magnitudes_of(b, x).greatest;
  plumb_number bound = {.real = INFINITY};
  if (depth && plumb_maker_of(b, x) == PLUMB_OP_MAP)
    bound.real = bound_of_map(b, plumb_producer(x), depth - 1);
  if (depth && plumb_maker_of(b, x) == PLUMB_OP_DEQUANTIZE)
    bound.real = bound_of_dequantize(b, plumb_producer(x), depth - 1);
  return plumb_number_round(type, bound).real;
}

bool plumb_is_known_finite(plumb_builder *b, MlirValue x) {
  return isfinite(bound_of(b, x, MAX_FORMULA_LENGTH));
}
