// combine.c: reducing and scattering by any body. A common one becomes one operation of the IR,
// and the rest a loop.
#include <math.h>

#include "import/formulas/indexing.h"
#include "import/stablehlo/body.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/control.h"
#include "ir/tensor/number.h"

// A longer reduction is first halved by combining neighbours, which keeps their order.
enum { MAX_LOOP_LENGTH = 32 };

static MlirValue *new_results(const hlo_body *body) {
  return PLUMB_NEW(body->b->arena, MlirValue, body->results.count);
}

// The body's types may be wider than its operands'.
static MlirValue *promoted(const hlo_body *body, const MlirValue *tensors) {
  MlirValue *x = new_results(body);
  for (size_t k = 0; k < body->results.count; k++)
    x[k] = plumb_cast(body->b, tensors[k], body->arguments.items[k]->type);
  return x;
}

bool plumb_hlo_is_identity(plumb_builder *b, plumb_fn fn, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  plumb_number value, identity = plumb_identity(fn, type);
  if (!plumb_known_splat(b, x, &value)) return false;
  return plumb_is_float(type) ? value.real == identity.real : value.integer == identity.integer;
}

// Whether the body, given these two values at these two indices, returns the pair that it should.
static bool picks_extreme(const hlo_body *body, plumb_fn fn, const double *values, int first) {
  plumb_builder *b = body->b;
  MlirValue arguments[4];
  for (size_t i = 0; i < 2; i++) {
    arguments[2 * i] = plumb_real(b, PLUMB_F64, values[i]);
    arguments[2 * i + 1] = plumb_integer(b, PLUMB_I64, (int)i != first);
  }
  bool second_leads = fn == PLUMB_MAX ? values[1] > values[0] : values[1] < values[0];
  int winner =
      values[0] == values[1] ? first : second_leads || (isnan(values[1]) && !isnan(values[0]));
  const MlirValue *results = plumb_hlo_apply(body, arguments);
  double value = plumb_known_numbers(b, plumb_cast(b, results[0], PLUMB_F64))->real;
  int64_t index = plumb_known_numbers(b, plumb_cast(b, results[1], PLUMB_I64))->integer;
  if (isnan(values[0]) && isnan(values[1])) return isnan(value) && (first || !index);
  return index == (winner != first) &&
         (isnan(value) ? isnan(values[winner]) : value == values[winner]);
}

// Whether a term that only selects among the body's arguments gives an index. The arguments are
// values and indices in turn.
static bool is_index(const hlo_term *term) {
  while (term->fn != PLUMB_FN_COUNT) term = term->operands[1];
  return term->argument % 2;
}

// Whether the body is an argmax or an argmin that keeps the first index. A body that only compares
// values with values and indices with indices can distinguish no more cases than those tried here.
static bool finds_extreme(const hlo_body *body, plumb_fn fn) {
  if (body->results.count != 2) return false;
  for (size_t i = 0; i < body->terms.count; i++) {
    const hlo_term *term = body->terms.items[i];
    bool chooses = term->fn == PLUMB_SELECT || term->fn == PLUMB_MIN || term->fn == PLUMB_MAX;
    if (term->outside.ptr || (term->fn != PLUMB_FN_COUNT && !chooses && term->type != PLUMB_BOOL))
      return false;
    const hlo_term *const *x = term->operands + (term->fn == PLUMB_SELECT);
    if (term->fn != PLUMB_FN_COUNT && x[0]->type != PLUMB_BOOL &&
        (!x[1] || is_index(x[0]) != is_index(x[1])))
      return false;
  }
  if (!(plumb_type_kind(body->arguments.items[1]->type) & PLUMB_INTEGERS)) return false;
  const double samples[] = {0, 1, NAN};
  int count = plumb_is_float(body->arguments.items[0]->type) ? 3 : 2;
  for (int i = 0; i < 2 * count * count; i++)
    if (!picks_extreme(body, fn, (double[]){samples[i / 2 % count], samples[i / 2 / count]}, i % 2))
      return false;
  return true;
}

static MlirValue *reduce_to_extreme(const hlo_body *body, plumb_fn fn, const MlirValue *x,
                                    plumb_axes axes) {
  plumb_builder *b = body->b;
  MlirValue *results = new_results(body), extreme = plumb_reduce(b, fn, x[0], axes);
  MlirValue last = plumb_identity_like(b, PLUMB_MIN, x[1]);
  MlirValue candidates = plumb_express(b, "x, i, extreme, last: x == extreme | x != x ? i : last",
                                       (MlirValue[]){x[0], x[1], extreme, last});
  results[0] = plumb_squeeze(b, extreme, axes);
  results[1] = plumb_reduce_away(b, PLUMB_MIN, candidates, axes);
  return results;
}

static MlirValue *sliced(const hlo_body *body, const MlirValue *x, int64_t start, int64_t count) {
  plumb_builder *b = body->b;
  MlirValue *parts = new_results(body);
  for (size_t k = 0; k < body->results.count; k++)
    parts[k] = plumb_slice(b, x[k], -1, plumb_dim_of(b, start), plumb_dim_of(b, count),
                           plumb_dim_of(b, 2));
  return parts;
}

static MlirValue *halved(const hlo_body *body, const MlirValue *x, int64_t count) {
  const MlirValue *even = sliced(body, x, 0, count / 2), *odd = sliced(body, x, 1, count / 2);
  MlirValue *pairs = plumb_hlo_combine(body, even, odd);
  const MlirValue *rest = sliced(body, x, count - 1, count % 2);
  for (size_t k = 0; k < body->results.count; k++)
    pairs[k] = plumb_concat(body->b, 2, (MlirValue[]){pairs[k], rest[k]}, -1);
  return pairs;
}

static MlirValue *fold_in_order(const hlo_body *body, MlirValue *initial, MlirValue *x, int axis) {
  plumb_builder *b = body->b;
  plumb_shape shape = *plumb_shape_of(b, x[0]);
  for (size_t k = 0; k < body->results.count; k++)
    x[k] = plumb_merge_axes(b, x[k], axis, shape.rank);
  shape.rank = axis;
  for (size_t k = 0; k < body->results.count; k++)
    initial[k] = plumb_broadcast(b, initial[k], &shape);
  plumb_dim count = plumb_size_of(b, x[0], -1);
  for (; plumb_dim_is_static(count) && plumb_dim_value(count) > MAX_LOOP_LENGTH;
       count = plumb_size_of(b, x[0], -1))
    x = halved(body, x, plumb_dim_value(count));
  if (plumb_dim_is(count, 0)) return initial;
  plumb_region loop = plumb_loop_begin(b, count, false, body->results.count, initial);
  for (size_t k = 0; k < body->results.count; k++) x[k] = plumb_at(b, x[k], axis, loop.counter);
  plumb_loop_end(b, &loop, 0, plumb_hlo_combine(body, loop.values, x));
  return loop.values;
}

static MlirValue *fold_by_combiners(const hlo_body *body, const MlirValue *initial, MlirValue *x,
                                    plumb_axes axes) {
  plumb_builder *b = body->b;
  for (size_t k = 0; k < body->results.count; k++) {
    plumb_fn fn = plumb_hlo_combiner(body, k);
    x[k] = plumb_reduce_away(b, fn, x[k], axes);
    if (!plumb_hlo_is_identity(b, fn, initial[k])) x[k] = plumb_binary(b, fn, initial[k], x[k]);
  }
  return x;
}

MlirValue *plumb_hlo_fold(const hlo_body *body, const MlirValue *initial, const MlirValue *tensors,
                          plumb_axes axes) {
  plumb_builder *b = body->b;
  MlirValue *start = promoted(body, initial), *x = promoted(body, tensors);
  if (plumb_hlo_has_combiners(body, false)) return fold_by_combiners(body, start, x, axes);
  for (plumb_fn fn = PLUMB_MIN; fn <= PLUMB_MAX; fn++)
    if (finds_extreme(body, fn))
      return plumb_hlo_combine(body, start, reduce_to_extreme(body, fn, x, axes));
  int rank = plumb_rank_of(b, x[0]);
  hlo_axes order[] = {plumb_hlo_other_axes(axes, rank), plumb_hlo_other_axes(~axes, rank)};
  for (size_t k = 0; k < body->results.count; k++) x[k] = plumb_hlo_arrange(b, x[k], 2, order);
  return fold_in_order(body, start, x, order[0].count);
}

static MlirValue *scatter_distinct(const hlo_body *body, const MlirValue *targets,
                                   MlirValue positions, const MlirValue *updates) {
  plumb_builder *b = body->b;
  MlirValue *x = new_results(body);
  for (size_t k = 0; k < body->results.count; k++)
    x[k] = plumb_take_clamped(b, plumb_flatten(b, targets[k]), positions, 0);
  x = plumb_hlo_combine(body, x, updates);
  for (size_t k = 0; k < body->results.count; k++)
    x[k] = plumb_scatter(b, PLUMB_SELECT, targets[k], positions, x[k]);
  return x;
}

MlirValue *plumb_hlo_scatter(const hlo_body *body, const MlirValue *targets, MlirValue positions,
                             const MlirValue *updates, plumb_axes repeating) {
  plumb_builder *b = body->b;
  MlirValue *x = promoted(body, targets), *y = promoted(body, updates);
  if (plumb_hlo_has_combiners(body, true)) {
    for (size_t k = 0; k < body->results.count; k++)
      x[k] = plumb_scatter(b, plumb_hlo_combiner(body, k), x[k], positions, y[k]);
    return x;
  }
  positions = plumb_broadcast(b, positions, plumb_shape_of(b, y[0]));
  plumb_dim steps = plumb_count_on(b, positions, repeating);
  if (plumb_dim_is(steps, 0) || plumb_dim_is(plumb_count_of(b, x[0]), 0)) return x;
  if (plumb_dim_is(steps, 1)) return scatter_distinct(body, x, positions, y);
  int rank = plumb_rank_of(b, positions);
  hlo_axes order[] = {plumb_hlo_other_axes(~repeating, rank),
                      plumb_hlo_other_axes(repeating, rank)};
  positions = plumb_merge_axes(b, plumb_hlo_arrange(b, positions, 2, order), 0, order[0].count);
  for (size_t k = 0; k < body->results.count; k++)
    y[k] = plumb_merge_axes(b, plumb_hlo_arrange(b, y[k], 2, order), 0, order[0].count);
  plumb_region loop = plumb_loop_begin(b, steps, false, body->results.count, x);
  for (size_t k = 0; k < body->results.count; k++) y[k] = plumb_at(b, y[k], 0, loop.counter);
  positions = plumb_at(b, positions, 0, loop.counter);
  plumb_loop_end(b, &loop, 0, scatter_distinct(body, loop.values, positions, y));
  return loop.values;
}
