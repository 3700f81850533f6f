// bounds.c: how far a correct implementation may be from a scalar function's exact result: the
// error that propagates from its operands, plus its own rounding error.
#include <math.h>

#include "reference/evaluate.h"

// In units of one rounding. A basic operation needs 1, and the rest allows for constants being
// folded into neighbouring operations. The worst function in docs/math.md needs 9.
enum { BASIC_ROUNDINGS = 4, FUNCTION_ROUNDINGS = 16 };

static int roundings_of(plumb_fn fn) {
  switch (fn) {
    case PLUMB_NEG:
    case PLUMB_ABS:
    case PLUMB_FLOOR:
    case PLUMB_CEIL:
    case PLUMB_ROUND:
    case PLUMB_MIN:
    case PLUMB_MAX:
    case PLUMB_SELECT:
    case PLUMB_BITCAST: return 0;
    case PLUMB_ADD:
    case PLUMB_SUB:
    case PLUMB_MUL:
    case PLUMB_DIV:
    case PLUMB_REM:
    case PLUMB_SQRT:
    case PLUMB_CAST: return BASIC_ROUNDINGS;
    default: return FUNCTION_ROUNDINGS;
  }
}

// The end of x's interval on one side.
static plumb_number interval_end(const ref_function *f, plumb_number x, double radius) {
  if (f->from) return (plumb_number){x.real + radius};
  if (f->type == PLUMB_BOOL) return (plumb_number){.integer = radius == 0 ? x.integer : radius > 0};
  double lowest = plumb_type_kind(f->type) == PLUMB_UNSIGNED ? -plumb_as_real(f->type, x) : radius;
  int64_t step = (int64_t)(radius > 0 ? ceil(radius) : floor(fmax(radius, lowest)));
  return (plumb_number){.integer = (int64_t)((uint64_t)x.integer + (uint64_t)step)};
}

// The largest error at the corners of the operands' intervals. That is the bound for a function
// that is monotonic in each operand.
static double error_at_corners(const ref_function *f, const plumb_number *x, const double *bounds,
                               plumb_number y) {
  if (!(bounds[0] + bounds[1] < (f->from ? INFINITY : 0x1p53))) return INFINITY;
  double radius = 0, exact = plumb_as_real(f->result, y);
  for (int corner = 0; corner < (bounds[1] == 0 ? 2 : 4); corner++) {
    plumb_number moved[3] = {interval_end(f, x[0], corner & 1 ? bounds[0] : -bounds[0]),
                             interval_end(f, x[1], corner & 2 ? bounds[1] : -bounds[1])};
    double gap = plumb_abs_diff(plumb_as_real(f->result, plumb_call(f, moved)), exact);
    if (gap > radius) radius = gap;
  }
  return radius;
}

static double propagated_by_select(const ref_function *f, const plumb_number *x,
                                   const double *bounds) {
  if (bounds[0] == 0) return bounds[x[0].integer ? 1 : 2];
  return plumb_abs_diff(plumb_as_real(f->type, x[1]), plumb_as_real(f->type, x[2])) + bounds[1] +
         bounds[2];
}

static double propagated_error(const ref_function *f, const plumb_number *x, const double *bounds,
                               plumb_number y) {
  if (f->fn == PLUMB_SELECT) return propagated_by_select(f, x, bounds);
  double left = fabs(plumb_as_real(f->type, x[0])), right = fabs(plumb_as_real(f->type, x[1]));
  double sum_of_bounds = bounds[0] + bounds[1];
  switch (f->fn) {
    case PLUMB_NEG:
    case PLUMB_ABS:
    case PLUMB_SIN:
    case PLUMB_COS:
    case PLUMB_ADD:
    case PLUMB_SUB: return sum_of_bounds;
    case PLUMB_MUL:
      if (isinf(left * right) && bounds[0] < left && bounds[1] < right) return 0;
      return bounds[0] * (right + bounds[1]) + bounds[1] * left;
    case PLUMB_EQUAL:
    case PLUMB_NOT_EQUAL:
      if (f->reflexive) return !isfinite(sum_of_bounds);  // A test for NaN.
      return !(plumb_abs_diff(plumb_as_real(f->type, x[0]), plumb_as_real(f->type, x[1])) >
               sum_of_bounds);
    case PLUMB_CAST:
      if (f->result == PLUMB_BOOL) return !(left > sum_of_bounds);
      break;
    case PLUMB_DIV:
      if (bounds[1] >= right) return INFINITY;
      break;
    case PLUMB_TAN:
      if (sum_of_bounds >= fabs(cos(left))) return INFINITY;
      break;
    case PLUMB_REM:
      if (!f->from || bounds[0] + bounds[1] * (left / right + 1) >= right / 2) return INFINITY;
      break;
    case PLUMB_POW:
      if (!f->from || (bounds[0] >= left && x[1].real <= bounds[1])) return INFINITY;
      break;
    case PLUMB_NOT:
    case PLUMB_AND:
    case PLUMB_OR:
    case PLUMB_XOR:
      if (f->type != PLUMB_BOOL) return INFINITY;
      break;
    case PLUMB_SHIFT_LEFT:
    case PLUMB_BITCAST: return INFINITY;
    default: break;
  }
  return error_at_corners(f, x, bounds, y);
}

// Whether a narrow float overflows depends on whether it is ever stored.
static bool may_overflow(const ref_format *format, double x) {
  return fabs(x) > format->max && plumb_accumulator_of(format) != format;
}

double plumb_bound_of_call(const ref_function *f, const plumb_number *x, const double *bounds,
                           plumb_number y) {
  bool exact = bounds[0] == 0 && bounds[1] == 0 && bounds[2] == 0;
  double bound = exact ? 0 : propagated_error(f, x, bounds, y);
  if (!f->to || !isfinite(y.real)) return bound;
  if (may_overflow(f->to, y.real)) return INFINITY;
  int roundings = roundings_of(f->fn);
  if (!roundings) return bound;
  // In f64, a result that fits says nothing about whether it was rounded.
  if (exact && roundings == BASIC_ROUNDINGS && (f->to != &plumb_f64 || f->fn == PLUMB_CAST) &&
      plumb_round_to(f->to, y.real) == y.real)
    return 0;
  const ref_format *working = plumb_accumulator_of(f->to);
  bound += plumb_rounding_error(working, roundings, fabs(y.real) + bound);
  return plumb_bound_of_stored(f->to, y.real, bound);
}

// In f64 the reference loses as much as the implementation does.
double plumb_sum_roundoff(const ref_format *format, int64_t count) {
  if (!format) return 0;
  double roundings = (double)(count + BASIC_ROUNDINGS) * (format == &plumb_f64 ? 2 : 1);
  return expm1(roundings * plumb_accumulator_of(format)->roundoff);
}

double plumb_bound_of_stored(const ref_format *format, double sum, double bound) {
  if (!format || !isfinite(sum)) return bound;
  if (may_overflow(format, sum)) return INFINITY;
  return bound + plumb_rounding_error(format, 2, fabs(sum) + bound);
}
