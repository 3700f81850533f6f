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

REF_INLINE void round_results(const ref_function *f, int64_t count, plumb_number *y) {
  if (!f->to) {
    for (int64_t i = 0; f->result != PLUMB_I64 && i < count; i++)
      y[i].integer = f->result == PLUMB_I32
                         ? (int32_t)y[i].integer
                         : plumb_evaluate(PLUMB_CAST, f->result, PLUMB_I64, &y[i]).integer;
    return;
  }
  if (f->after == &plumb_f16) {
    // An overflow is no rounding error, and has an emulation of its own.
    for (int64_t i = 0; i < count; i++) {
      double rounded = plumb_round_to(&plumb_f16, y[i].real);
      if (!isinf(rounded)) y[i].real = rounded;
    }
  } else if (f->after) {
    plumb_round_all(f->after, count, y);
    return;
  }
  if (f->to == &plumb_f64) return;
  for (int64_t i = 0; i < count; i++)
    y[i].real = fabs(y[i].real) > FLT_MAX ? (float)y[i].real : y[i].real;
}
REF_VECTORIZED(plumb_round_results, round_results,
               (const ref_function *f, int64_t count, plumb_number *y), (f, count, y))

plumb_number plumb_round_result(const ref_function *f, plumb_number y) {
  round_results(f, 1, &y);
  return y;
}

// Below this, libm's sine and cosine of an f64 are as accurate as its long ones, and far faster.
#define MODERATE_ANGLE 0x1p20

static plumb_number call_on_floats(const ref_function *f, const plumb_number *x) {
  switch (f->fn) {
    case PLUMB_SIN:
    case PLUMB_COS:
      if (!(fabs(x[0].real) < MODERATE_ANGLE)) break;
      return (plumb_number){f->fn == PLUMB_SIN ? sin(x[0].real) : cos(x[0].real)};
    case PLUMB_POW:
      if (x[1].real != 2) break;
      return (plumb_number){x[0].real * x[0].real};
    default: break;
  }
  if (!f->before) return plumb_evaluate(f->fn, PLUMB_F64, PLUMB_F64, x);
  plumb_number rounded[2] = {{0}};
  for (int i = 0; i < plumb_fns[f->fn].arity; i++)
    rounded[i].real = plumb_round_to(f->before, x[i].real);
  return plumb_evaluate(f->fn, f->result, f->type, rounded);
}

#define EACH(field, value) \
  for (int64_t i = 0; i < count; i++) out[i].field = (value)

// The casts to and from quantised values. False for any other.
REF_INLINE bool cast_quantized(const ref_function *f, int64_t count, const plumb_number *x,
                               plumb_number *out) {
  if (!f->from && f->to == &plumb_f32 && plumb_type_size(f->type) <= 4) {
    if (f->type == PLUMB_U32) return false;
    EACH(real, (float)(int32_t)x[i].integer);
    return true;
  }
  if (f->type == PLUMB_U8 && f->result == PLUMB_I32) {
    EACH(integer, x[i].integer);
    return true;
  }
  if (f->from != &plumb_f32 || (f->result != PLUMB_I8 && f->result != PLUMB_U8)) return false;
  float low = f->result == PLUMB_I8 ? INT8_MIN : 0, high = low + UINT8_MAX;
  for (int64_t i = 0; i < count; i++) {
    float value = isnan(x[i].real) ? 0 : (float)x[i].real;
    out[i].integer = (int32_t)(value < low ? low : value > high ? high : value);
  }
  return true;
}

// The functions that most elements go through, as loops that are vectorised. False for any other.
REF_INLINE bool call_common_function(const ref_function *f, const ref_operands *in,
                                     plumb_number *out) {
  const plumb_number *x = in->x[0], *y = in->x[1];
  int64_t count = in->count;
  if (f->fn == PLUMB_CAST && cast_quantized(f, count, x, out)) return true;
  if (!f->to)
    return !f->from && plumb_evaluate_integers(f->fn, f->result, f->type, count, x, y, out);
  switch (f->fn) {
    case PLUMB_ADD: EACH(real, x[i].real + y[i].real); return true;
    case PLUMB_SUB: EACH(real, x[i].real - y[i].real); return true;
    case PLUMB_MUL: EACH(real, x[i].real * y[i].real); return true;
    case PLUMB_DIV: EACH(real, x[i].real / y[i].real); return true;
    case PLUMB_MAX:
      EACH(real, x[i].real > y[i].real || isnan(x[i].real) ? x[i].real : y[i].real);
      return true;
    case PLUMB_MIN:
      EACH(real, x[i].real < y[i].real || isnan(x[i].real) ? x[i].real : y[i].real);
      return true;
    case PLUMB_ROUND:
      EACH(real, x[i].real);
      plumb_round_all(f->before, count, out);
      EACH(real, rint(out[i].real));
      return true;
    default: return false;
  }
}

REF_INLINE void call_all(const ref_function *f, const ref_operands *in, plumb_number *y) {
  if (f->fn == PLUMB_SELECT) {
    for (int64_t i = 0; i < in->count; i++) y[i] = in->x[in->x[0][i].integer ? 1 : 2][i];
    return;
  }
  bool is_done = call_common_function(f, in, y);
  for (int64_t i = 0; !is_done && i < in->count; i++) {
    plumb_number x[] = {in->x[0][i], in->x[1][i]};
    y[i] = f->from ? call_on_floats(f, x) : plumb_evaluate(f->fn, f->result, f->type, x);
  }
  if (f->to) round_results(f, in->count, y);
}
REF_VECTORIZED(plumb_call_all, call_all,
               (const ref_function *f, const ref_operands *in, plumb_number *y), (f, in, y))

plumb_number plumb_call(const ref_function *f, const plumb_number *x) {
  plumb_number y;
  call_all(f, &(ref_operands){.count = 1, .x = {x, x + 1, x + 2}}, &y);
  return y;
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

typedef struct map {
  ref_function f;
  size_t arity;
  ref_array operands[3];
  const ref_store *result;
} map;

static void map_piece(void *shared, ref_range piece) {
  static const plumb_number zeros[REF_CHUNK];
  const map *m = shared;
  const ref_store *y = m->result;
  ref_cursor cursors[3];
  plumb_number numbers[3][REF_CHUNK];
  double bounds[3][REF_CHUNK];
  ref_operands in;
  for (size_t k = 0; k < 3; k++) {
    bool exists = k < m->arity;
    if (exists) cursors[k] = plumb_cursor_at(&m->operands[k], piece.first);
    in.x[k] = exists ? numbers[k] : zeros;
    in.bounds[k] = exists && m->operands[k].store->bounds ? bounds[k] : &zeros->real;
  }
  for (int64_t first = piece.first; first < piece.end; first += REF_CHUNK) {
    in.count = plumb_min_i64(piece.end - first, REF_CHUNK);
    for (size_t k = 0; k < m->arity; k++)
      plumb_read_next(&cursors[k], in.count, numbers[k],
                      m->operands[k].store->bounds ? bounds[k] : NULL);
    plumb_call_all(&m->f, &in, y->numbers + first);
    if (y->bounds) plumb_bound_calls(&m->f, &in, y->numbers + first, y->bounds + first);
  }
}

ref_array plumb_eval_map(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true);
  if (plumb_apply_tie_rule(r, op, &y) || plumb_round_once(r, op, &y)) return y;
  map m = {.arity = plumb_operand_count(op), .result = y.store};
  m.f = plumb_scalar_function(r, plumb_get_fn(r->b, op), y.store->type,
                              plumb_type_of(r->b, plumb_operand(op, m.arity - 1)));
  m.f.reflexive = m.arity == 2 && plumb_operand(op, 0).ptr == plumb_operand(op, 1).ptr;
  for (size_t k = 0; k < m.arity; k++) m.operands[k] = plumb_operand_array(r, op, k);
  plumb_parallel_for(plumb_array_count(&y), plumb_fns[m.f.fn].cost, map_piece, &m);
  return y;
}
