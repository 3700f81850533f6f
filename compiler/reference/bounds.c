// bounds.c: how far a correct implementation may be from a scalar function's exact result: the
// error that propagates from its operands, plus its own rounding error.
#include <math.h>
#include <string.h>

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

// The end of an integer's interval on one side.
REF_INLINE int64_t integer_end(plumb_type type, bool is_unsigned, plumb_number x, double radius) {
  if (!(fabs(radius) < 0x1p53)) return x.integer;  // The result then has no bound.
  if (type == PLUMB_BOOL) return radius == 0 ? x.integer : radius > 0;
  double lowest = is_unsigned ? -(double)(uint64_t)x.integer : radius;
  int64_t step = (int64_t)(radius > 0 ? ceil(radius) : floor(radius > lowest ? radius : lowest));
  return (int64_t)((uint64_t)x.integer + (uint64_t)step);
}

// The ends of operand k's intervals, on the side that `sign` gives.
REF_INLINE void interval_ends(const ref_function *f, const ref_operands *in, int k, double sign,
                              plumb_number *ends) {
  const plumb_number *x = in->x[k];
  const double *bounds = in->bounds[k];
  int64_t count = in->count;
  plumb_type type = f->type;
  bool is_unsigned = plumb_type_kind(type) == PLUMB_UNSIGNED;
  if (f->from)
    for (int64_t i = 0; i < count; i++) ends[i].real = x[i].real + sign * bounds[i];
  else
    for (int64_t i = 0; i < count; i++)
      ends[i].integer = integer_end(type, is_unsigned, x[i], sign * bounds[i]);
}

REF_INLINE bool has_bounds(const ref_operands *in, int k) {
  int64_t found = 0;
  for (int64_t i = 0; i < in->count; i++) found += in->bounds[k][i] != 0;
  return found;
}

// The largest error at the corners of the operands' intervals. That is the bound for a function
// that is monotonic in each operand.
REF_INLINE void errors_at_corners(const ref_function *f, const ref_operands *in,
                                  const plumb_number *y, double *errors) {
  plumb_number ends[2][REF_CHUNK], moved[REF_CHUNK];
  int64_t count = in->count;
  ref_operands corner = {.count = count, .x = {ends[0], ends[1]}};
  double limit = f->from ? INFINITY : 0x1p53;
  for (int64_t i = 0; i < count; i++)
    errors[i] = in->bounds[0][i] + in->bounds[1][i] < limit ? 0 : INFINITY;
  bool is_u64 = f->result == PLUMB_U64;
  for (int n = 0, corners = has_bounds(in, 1) ? 4 : 2; n < corners; n++) {
    for (int k = 0; k < 2; k++) interval_ends(f, in, k, n >> k & 1 ? 1 : -1, ends[k]);
    plumb_call_all(f, &corner, moved);
    if (f->to)
      for (int64_t i = 0; i < count; i++) moved[i].real = plumb_abs_diff(moved[i].real, y[i].real);
    else
      for (int64_t i = 0; i < count; i++)
        moved[i].real = fabs(plumb_as_real(is_u64 ? PLUMB_U64 : PLUMB_I64, moved[i]) -
                             plumb_as_real(is_u64 ? PLUMB_U64 : PLUMB_I64, y[i]));
    for (int64_t i = 0; i < count; i++)
      errors[i] = moved[i].real > errors[i] ? moved[i].real : errors[i];
  }
}

// The error that reaches element i of a function which is not monotonic, or which jumps. Where it
// is monotonic after all, that is the error `at_corners`.
REF_INLINE double irregular_error(const ref_function *f, const ref_operands *in, int64_t i,
                                  double at_corners) {
  double x[3], bounds[3];
  for (int k = 0; k < 3; k++) {
    x[k] = plumb_as_real(f->type, in->x[k][i]);
    bounds[k] = in->bounds[k][i];
  }
  double left = fabs(x[0]), right = fabs(x[1]), sum_of_bounds = bounds[0] + bounds[1];
  switch (f->fn) {
    case PLUMB_SELECT:
      if (bounds[0] == 0) return bounds[in->x[0][i].integer ? 1 : 2];
      return plumb_abs_diff(x[1], x[2]) + bounds[1] + bounds[2];
    case PLUMB_EQUAL:
    case PLUMB_NOT_EQUAL:
      if (f->reflexive) return !isfinite(sum_of_bounds);  // A test for NaN.
      return !(plumb_abs_diff(x[0], x[1]) > sum_of_bounds);
    case PLUMB_CAST: return !(left > sum_of_bounds);  // To a boolean.
    case PLUMB_DIV: return bounds[1] >= right ? INFINITY : at_corners;
    case PLUMB_TAN: return sum_of_bounds >= fabs(cos(left)) ? INFINITY : at_corners;
    case PLUMB_REM:
      return !f->from || bounds[0] + bounds[1] * (left / right + 1) >= right / 2 ? INFINITY
                                                                                 : at_corners;
    case PLUMB_POW:
      return !f->from || (bounds[0] >= left && x[1] <= bounds[1]) ? INFINITY : at_corners;
    default: return INFINITY;  // It works on bits.
  }
}

static bool is_irregular(const ref_function *f) {
  switch (f->fn) {
    case PLUMB_SELECT:
    case PLUMB_EQUAL:
    case PLUMB_NOT_EQUAL:
    case PLUMB_DIV:
    case PLUMB_TAN:
    case PLUMB_REM:
    case PLUMB_POW:
    case PLUMB_SHIFT_LEFT:
    case PLUMB_BITCAST: return true;
    case PLUMB_CAST: return f->result == PLUMB_BOOL;
    case PLUMB_NOT:
    case PLUMB_AND:
    case PLUMB_OR:
    case PLUMB_XOR: return f->type != PLUMB_BOOL;
    default: return false;
  }
}

REF_INLINE double error_of_product(double x, double x_bound, double y, double y_bound) {
  if (isinf(x * y) && x_bound < fabs(x) && y_bound < fabs(y)) return 0;
  return x_bound * (fabs(y) + y_bound) + y_bound * fabs(x);
}

REF_INLINE bool is_exact(const ref_operands *in, int64_t i) {
  return in->bounds[0][i] + in->bounds[1][i] + in->bounds[2][i] == 0;
}

// The errors that reach the results from the operands.
REF_INLINE void propagate_errors(const ref_function *f, const ref_operands *in,
                                 const plumb_number *y, double *errors) {
  const plumb_number *lhs = in->x[0], *rhs = in->x[1];
  const double *lhs_bounds = in->bounds[0], *rhs_bounds = in->bounds[1];
  int64_t count = in->count;
  switch (f->fn) {
    case PLUMB_NEG:
    case PLUMB_ABS:
    case PLUMB_SIN:
    case PLUMB_COS:
    case PLUMB_ADD:
    case PLUMB_SUB:
      for (int64_t i = 0; i < count; i++) errors[i] = lhs_bounds[i] + rhs_bounds[i];
      return;
    case PLUMB_MUL:
      if (f->from)
        for (int64_t i = 0; i < count; i++)
          errors[i] = error_of_product(lhs[i].real, lhs_bounds[i], rhs[i].real, rhs_bounds[i]);
      else
        for (int64_t i = 0; i < count; i++)
          errors[i] = error_of_product(plumb_as_real(f->type, lhs[i]), lhs_bounds[i],
                                       plumb_as_real(f->type, rhs[i]), rhs_bounds[i]);
      break;
    case PLUMB_SELECT: memset(errors, 0, (size_t)count * sizeof *errors); break;
    default: errors_at_corners(f, in, y, errors);
  }
  if (is_irregular(f))
    for (int64_t i = 0; i < count; i++) errors[i] = irregular_error(f, in, i, errors[i]);
  for (int64_t i = 0; i < count; i++) errors[i] = is_exact(in, i) ? 0 : errors[i];
}

// Whether a narrow float overflows depends on whether it is ever stored.
REF_INLINE bool may_overflow(const ref_format *format, double x) {
  return (format == &plumb_f16 || format == &plumb_bf16) && fabs(x) > format->max;
}

REF_INLINE double bound_of_stored(const ref_format *format, double sum, double bound) {
  if (!isfinite(sum)) return bound;
  if (may_overflow(format, sum)) return INFINITY;
  return bound + plumb_rounding_error(format, 2, fabs(sum) + bound);
}

double plumb_bound_of_stored(const ref_format *format, double sum, double bound) {
  return format ? bound_of_stored(format, sum, bound) : bound;
}

// Adds the function's own rounding error to the bounds of its results, which are floats.
REF_INLINE void add_rounding_errors(const ref_function *f, const ref_operands *in,
                                    const plumb_number *y, double *restrict bounds) {
  const ref_format *format = f->to, *working = plumb_accumulator_of(format);
  int64_t count = in->count;
  int roundings = roundings_of(f->fn);
  // In f64, a result that fits says nothing about whether it was rounded.
  bool may_fit = roundings == BASIC_ROUNDINGS && (format != &plumb_f64 || f->fn == PLUMB_CAST);
  plumb_number stored[REF_CHUNK];
  memcpy(stored, y, (size_t)count * sizeof *y);
  plumb_round_all(format, count, stored);
  for (int64_t i = 0; i < count; i++) {
    double value = y[i].real, bound = bounds[i];
    double rounded = bound_of_stored(
        format, value, bound + plumb_rounding_error(working, roundings, fabs(value) + bound));
    bool fits = is_exact(in, i) && stored[i].real == value;
    bool is_unrounded = !roundings || (may_fit && fits);
    bounds[i] =
        !isfinite(value) || (is_unrounded && !may_overflow(format, value)) ? bound : rounded;
  }
}

REF_INLINE void bound_calls(const ref_function *f, const ref_operands *in, const plumb_number *y,
                            double *bounds) {
  const ref_operands own = *in;  // The compiler then knows that no store changes it.
  if (has_bounds(&own, 0) || has_bounds(&own, 1) || has_bounds(&own, 2))
    propagate_errors(f, &own, y, bounds);
  else memset(bounds, 0, (size_t)own.count * sizeof *bounds);
  if (f->to) add_rounding_errors(f, &own, y, bounds);
}
REF_VECTORIZED(plumb_bound_calls, bound_calls,
               (const ref_function *f, const ref_operands *in, const plumb_number *y,
                double *bounds),
               (f, in, y, bounds))

double plumb_bound_of_call(const ref_function *f, const plumb_number *x, const double *bounds,
                           plumb_number y) {
  ref_operands in = {
      .count = 1, .x = {x, x + 1, x + 2}, .bounds = {bounds, bounds + 1, bounds + 2}};
  double bound;
  plumb_bound_calls(f, &in, &y, &bound);
  return bound;
}

// In f64 the reference loses as much as the implementation does.
double plumb_sum_roundoff(const ref_format *format, int64_t count) {
  if (!format) return 0;
  double roundings = (double)(count + BASIC_ROUNDINGS) * (format == &plumb_f64 ? 2 : 1);
  return expm1(roundings * plumb_accumulator_of(format)->roundoff);
}
