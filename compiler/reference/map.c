// map.c: scalar functions under a run's arithmetic, and the operation that applies one.
#include <float.h>
#include <math.h>

#include "reference/evaluate.h"

// Whether the result jumps, so that the operands' last bits can matter.
static bool is_discrete(plumb_fn fn) {
  return plumb_fns[fn].compares || fn == PLUMB_CAST || fn == PLUMB_BITCAST || fn == PLUMB_ROUND ||
         fn == PLUMB_FLOOR || fn == PLUMB_CEIL;
}

ref_function plumb_scalar_function(const ref_run *r, plumb_fn fn, plumb_type result,
                                   plumb_type type) {
  const ref_arithmetic *arithmetic = &r->request->arithmetic;
  ref_function f = {fn, type, result, plumb_format_of(type), plumb_format_of(result)};
  if (is_discrete(fn)) f.before = f.from;
  if (f.to && arithmetic->computed)
    f.after = arithmetic->computed->precision < f.to->precision ? arithmetic->computed : f.to;
  return f;
}

static inline double round_result(const ref_function *f, double y) {
  if (f->after == &plumb_f32) return (float)y;
  if (f->after) {
    // An overflow is no rounding error, and has an emulation of its own.
    double rounded = plumb_round_to(f->after, y);
    if (!isinf(rounded) || f->after != &plumb_f16) return rounded;
  }
  return fabs(y) > FLT_MAX && f->to != &plumb_f64 ? (float)y : y;
}

plumb_number plumb_round_result(const ref_function *f, plumb_number y) {
  return f->to ? (plumb_number){round_result(f, y.real)}
               : plumb_evaluate(PLUMB_CAST, f->result, PLUMB_I64, &y);
}

static plumb_number call_on_floats(const ref_function *f, const plumb_number *x) {
  switch (f->fn) {
    case PLUMB_ADD: return (plumb_number){x[0].real + x[1].real};
    case PLUMB_ROUND: return (plumb_number){rint(plumb_round_to(f->before, x[0].real))};
    case PLUMB_MAX: return x[0].real > x[1].real || isnan(x[0].real) ? x[0] : x[1];
    default: break;
  }
  if (!f->before) return plumb_evaluate(f->fn, PLUMB_F64, PLUMB_F64, x);
  plumb_number rounded[2] = {{0}};
  for (int i = 0; i < plumb_fns[f->fn].arity; i++)
    rounded[i].real = plumb_round_to(f->before, x[i].real);
  return plumb_evaluate(f->fn, f->result, f->type, rounded);
}

plumb_number plumb_call(const ref_function *f, const plumb_number *x) {
  if (f->fn == PLUMB_SELECT) return x[0].integer ? x[1] : x[2];
  plumb_number y = f->from ? call_on_floats(f, x) : plumb_evaluate(f->fn, f->result, f->type, x);
  return f->to ? plumb_round_result(f, y) : y;
}

// The functions that most elements go through, with the dispatch outside the loop. False for any
// other.
static bool call_common_function(const ref_function *f, int64_t count, const plumb_number *x,
                                 const plumb_number *y, plumb_number *out) {
  if (!f->to)
    return !f->from && plumb_evaluate_integers(f->fn, f->result, f->type, count, x, y, out);
  if (f->fn == PLUMB_ADD)
    for (int64_t i = 0; i < count; i++) out[i].real = x[i].real + y[i].real;
  else if (f->fn == PLUMB_SUB)
    for (int64_t i = 0; i < count; i++) out[i].real = x[i].real - y[i].real;
  else if (f->fn == PLUMB_MUL)
    for (int64_t i = 0; i < count; i++) out[i].real = x[i].real * y[i].real;
  else if (f->fn == PLUMB_DIV)
    for (int64_t i = 0; i < count; i++) out[i].real = x[i].real / y[i].real;
  else if (f->fn == PLUMB_CAST && !f->from && plumb_type_size(f->type) <= 2 &&
           f->to->precision > 16)
    for (int64_t i = 0; i < count; i++) out[i].real = (double)x[i].integer;
  else return false;
  for (int64_t i = 0; i < count; i++) out[i].real = round_result(f, out[i].real);
  return true;
}

void plumb_overflow_f16(ref_run *r, MlirOperation op, const ref_array *y) {
  if (!r->request->arithmetic.overflows || y->store->type != PLUMB_F16 || !y->store->numbers)
    return;
  // A cast has rounded already, so what overflowed is its operand.
  ref_array x =
      plumb_is_map(r->b, plumb_result(op), PLUMB_CAST) ? plumb_operand_array(r, op, 0) : *y;
  ref_cursor reader = plumb_cursor_on(&x), writer = plumb_cursor_on(y);
  for (int64_t left = plumb_array_count(y); left > 0; left--) {
    plumb_number number;
    plumb_read_next(&reader, 1, &number, NULL);
    double value = plumb_as_real(x.store->type, number), stored = plumb_round_to(&plumb_f16, value);
    int64_t offset = plumb_next_offset(&writer);
    if (!isinf(stored) || isinf(value)) continue;
    if (r->outcome.changed++ == 0) {
      r->outcome.first_changed = op;
      r->outcome.first_overflow = value;
    }
    y->store->numbers[offset].real = stored;
  }
}

ref_array plumb_eval_map(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true);
  if (plumb_apply_tie_rule(r, op, &y) || plumb_round_once(r, op, &y)) return y;
  size_t arity = plumb_operand_count(op);
  ref_function f = plumb_scalar_function(r, plumb_get_fn(r->b, op), y.store->type,
                                         plumb_type_of(r->b, plumb_operand(op, arity - 1)));
  f.reflexive = arity == 2 && plumb_operand(op, 0).ptr == plumb_operand(op, 1).ptr;
  ref_cursor cursors[3];
  for (size_t k = 0; k < arity; k++) {
    ref_array x = plumb_operand_array(r, op, k);
    cursors[k] = plumb_cursor_on(&x);
  }
  plumb_number numbers[3][REF_CHUNK] = {{{0}}}, *out = y.store->numbers;
  double bounds[3][REF_CHUNK] = {{0}}, *out_bounds = y.store->bounds;
  for (int64_t left = plumb_array_count(&y); left > 0; left -= REF_CHUNK) {
    int64_t count = plumb_min_i64(left, REF_CHUNK);
    for (size_t k = 0; k < arity; k++)
      plumb_read_next(&cursors[k], count, numbers[k], out_bounds ? bounds[k] : NULL);
    bool done = call_common_function(&f, count, numbers[0], numbers[1], out);
    for (int64_t i = 0; f.fn == PLUMB_SELECT && i < count; i++, done = true)
      out[i] = numbers[numbers[0][i].integer ? 1 : 2][i];
    for (int64_t i = 0; i < count && (!done || out_bounds); i++) {
      plumb_number x[] = {numbers[0][i], numbers[1][i], numbers[2][i]};
      if (!done) out[i] = plumb_call(&f, x);
      if (out_bounds)
        *out_bounds++ = plumb_bound_of_call(
            &f, x, (double[]){bounds[0][i], bounds[1][i], bounds[2][i]}, out[i]);
    }
    out += count;
  }
  return y;
}
