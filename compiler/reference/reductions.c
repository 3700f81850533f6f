// reductions.c: the operations that work along axes: reduce, scan, sort and topk.
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "reference/evaluate.h"
#include "support/fatal.h"

typedef struct accumulator {
  ref_function step, store;  // Narrow floats are combined in f32, and rounded when stored.
  bool bounded;
  plumb_number value;
  double bound, size;  // For a sum of floats: the terms' summed bounds and summed magnitudes.
  int64_t count;
} accumulator;

static accumulator accumulator_for(ref_run *r, MlirOperation op, const ref_array *y) {
  plumb_fn fn = plumb_get_fn(r->b, op);
  plumb_type type = y->store->type;
  plumb_type wide = type == PLUMB_F16 || type == PLUMB_BF16 ? PLUMB_F32 : type;
  accumulator a = {plumb_scalar_function(r, fn, wide, wide),
                   plumb_scalar_function(r, fn, type, type), y->store->bounds != NULL,
                   plumb_identity(fn, type)};
  a.step.after = plumb_accumulator_of(a.step.after);
  return a;
}

static bool sums_floats(const accumulator *a) { return a->step.fn == PLUMB_ADD && a->step.to; }

static void add_floats(accumulator *a, int64_t count, const plumb_number *x, const double *bounds) {
  double sum = a->value.real;
  if (a->step.after == &plumb_f32)
    for (int64_t i = 0; i < count; i++) sum = (float)(sum + x[i].real);
  else if (a->step.to == &plumb_f64)
    for (int64_t i = 0; i < count; i++) sum += x[i].real;
  else  // It overflows where f32 would.
    for (int64_t i = 0; i < count; i++) {
      sum += x[i].real;
      if (fabs(sum) > FLT_MAX) sum = (float)sum;
    }
  a->value.real = sum;
  for (int64_t i = 0; a->bounded && i < count; i++) {
    a->bound += bounds[i];
    a->size += fabs(x[i].real) + bounds[i];
  }
}

// The largest of some intervals ends where the highest of them does. It starts no farther below the
// largest value than that value's own interval does, so its upper end decides the bound.
static void take_extreme(accumulator *a, int64_t count, const plumb_number *x,
                         const double *bounds) {
  double sign = a->step.fn == PLUMB_MAX ? 1 : -1;
  for (int64_t i = 0; i < count; i++) {
    double kept = sign * a->value.real, next = sign * x[i].real;
    double largest = kept > next || isnan(kept) ? kept : next;
    a->value.real = sign * largest;
    if (!a->bounded) continue;
    a->bound = isfinite(a->bound + bounds[i]) ? fmax(a->bound - plumb_abs_diff(largest, kept),
                                                     bounds[i] - plumb_abs_diff(largest, next))
                                              : INFINITY;
  }
}

static void combine(accumulator *a, int64_t count, const plumb_number *numbers,
                    const double *bounds) {
  for (int64_t i = 0; i < count; i++) {
    plumb_number x[3] = {a->value, numbers[i]};
    a->value = plumb_call(&a->step, x);
    if (a->bounded)
      a->bound = plumb_bound_of_call(&a->step, x, (double[]){a->bound, bounds[i], 0}, a->value);
  }
}

static void accumulate(accumulator *a, ref_cursor *cursor, int64_t count) {
  plumb_number numbers[REF_CHUNK];
  double bounds[REF_CHUNK];
  bool selects = a->step.to && (a->step.fn == PLUMB_MAX || a->step.fn == PLUMB_MIN);
  a->count += count;
  for (; count > 0; count -= REF_CHUNK) {
    int64_t chunk = plumb_min_i64(count, REF_CHUNK);
    plumb_read_next(cursor, chunk, numbers, a->bounded ? bounds : NULL);
    if (sums_floats(a)) add_floats(a, chunk, numbers, bounds);
    else if (selects) take_extreme(a, chunk, numbers, bounds);
    else combine(a, chunk, numbers, bounds);
  }
}

static void store_result(const accumulator *a, const ref_array *y, int64_t index) {
  y->store->numbers[index] = a->store.to ? plumb_round_result(&a->store, a->value) : a->value;
  if (!a->bounded) return;
  double bound = a->bound;
  if (sums_floats(a) && isfinite(a->value.real))
    bound += plumb_sum_roundoff(a->store.to, a->count) * a->size;
  if (sums_floats(a) && isfinite(a->value.real) && a->size > a->step.to->max)
    bound = INFINITY;  // In some order it may overflow.
  bool rounds = a->step.fn == PLUMB_ADD || a->step.fn == PLUMB_MUL;
  y->store->bounds[index] =
      rounds ? plumb_bound_of_stored(a->store.to, a->value.real, bound) : bound;
}

typedef struct reduction {
  accumulator empty;
  ref_array rows, y;
  int64_t length;  // Of a row.
} reduction;

static void reduce_rows(void *shared, ref_range piece) {
  const reduction *p = shared;
  ref_cursor cursor = plumb_cursor_at(&p->rows, piece.first * p->length);
  for (int64_t i = piece.first; i < piece.end; i++) {
    accumulator a = p->empty;
    accumulate(&a, &cursor, p->length);
    store_result(&a, &p->y, i);
  }
}

ref_array plumb_eval_reduce(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true), x = plumb_operand_array(r, op, 0);
  ref_array rows = {x.store, .offset = x.offset};  // With the reduced axes last.
  plumb_axes axes = plumb_get_axes(op);
  for (unsigned reduced = 0; reduced < 2; reduced++)
    for (int i = 0; i < x.rank; i++)
      if ((axes >> i & 1) == reduced) plumb_append_axis(&rows, x.shape[i], x.strides[i]);
  int64_t count = plumb_array_count(&y), length = count ? plumb_array_count(&x) / count : 0;
  reduction p = {.empty = accumulator_for(r, op, &y), .rows = rows, .y = y, .length = length};
  plumb_parallel_for(count, length, reduce_rows, &p);
  return y;
}

ref_array plumb_eval_scan(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, true), x = plumb_operand_array(r, op, 0);
  int axis = plumb_ordered_axis(r->b, op);
  ref_array rows = plumb_with_axis_last(&x, axis), results = plumb_with_axis_last(&y, axis);
  ref_cursor cursor = plumb_cursor_on(&rows), out = plumb_cursor_on(&results);
  const accumulator empty = accumulator_for(r, op, &y);
  accumulator a = empty;
  for (int64_t i = 0, count = plumb_array_count(&y); i < count; i++) {
    if (a.count == x.shape[axis]) a = empty;
    accumulate(&a, &cursor, 1);
    store_result(&a, &y, plumb_next_offset(&out));
  }
  return y;
}

typedef struct entry {
  uint64_t key;  // In the order wanted.
  int64_t position;
  double value, bound;
} entry;

static uint64_t ascending_key(plumb_type type, plumb_number x) {
  const uint64_t sign = (uint64_t)1 << 63;
  if (!plumb_is_float(type)) return (uint64_t)x.integer ^ (type == PLUMB_U64 ? 0 : sign);
  if (isnan(x.real)) return UINT64_MAX;
  x.real = plumb_round_to(plumb_format_of(type), x.real) + 0.0;  // The sum makes -0 into 0.
  return x.integer < 0 ? ~(uint64_t)x.integer : (uint64_t)x.integer | sign;
}

static int by_key(const void *left, const void *right) {
  const entry *x = left, *y = right;
  if (x->key != y->key) return x->key < y->key ? -1 : 1;
  return (x->position > y->position) - (x->position < y->position);
}

// An element's sorted position is certain only if no error in the row could swap it with a
// neighbour.
static void bound_order(const entry *row, int64_t length, int64_t kept, double *bounds) {
  double reach = 0;
  for (int64_t i = 0; i < length; i++)
    reach = isnan(row[i].bound) ? INFINITY : fmax(reach, row[i].bound);
  for (int64_t i = 1; reach > 0 && i < length && i <= kept; i++) {
    if (!(plumb_abs_diff(row[i - 1].value, row[i].value) <= 2 * reach)) continue;
    bounds[i - 1] = INFINITY;
    if (i < kept) bounds[i] = INFINITY;
  }
}

// A topk is a sort that keeps only the start of each row.
ref_array plumb_eval_sort(ref_run *r, MlirOperation op) {
  ref_array y = plumb_result_array(r, op, false), x = plumb_operand_array(r, op, 0);
  plumb_type type = plumb_type_of(r->b, plumb_operand(op, 0));
  uint64_t direction = plumb_get_descending(op) ? UINT64_MAX : 0;
  int64_t length = x.shape[x.rank - 1], kept = y.shape[y.rank - 1];
  plumb_clear_array(&y);
  entry *row = plumb_need(calloc((size_t)length + 1, sizeof *row));
  ref_cursor cursor = plumb_cursor_on(&x);
  for (int64_t first = 0, count = plumb_array_count(&y); first < count; first += kept) {
    for (int64_t i = 0; i < length; i++) {
      plumb_number number;
      double bound;
      plumb_read_next(&cursor, 1, &number, &bound);
      row[i] =
          (entry){ascending_key(type, number) ^ direction, i, plumb_as_real(type, number), bound};
    }
    qsort(row, (size_t)length, sizeof *row, by_key);
    for (int64_t i = 0; i < kept; i++) y.store->numbers[first + i].integer = row[i].position;
    if (y.store->bounds) bound_order(row, length, kept, y.store->bounds + first);
  }
  free(row);
  return y;
}
