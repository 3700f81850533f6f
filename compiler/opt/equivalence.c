#include "opt/equivalence.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "ir/shape/versions.h"
#include "ir/tensor/dequantize.h"
#include "reference/reference.h"

// A dynamic axis takes the first of these that the function accepts. The first is odd and small, so
// that no tile fits it.
static const int64_t sizes_to_try[] = {5, 8, 16, 32, 64, 224, 2, 1};

// A pass may round weights that it has folded, and reorder sums. The reference computes in f64, so
// such a change is far below this share of a result's largest element.
static const double tolerance = 1e-4;

// Knuth's linear congruential generator, of which only the high bits are good.
static uint32_t next_random(uint64_t *state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (uint32_t)(*state >> 32);
}

// Floats are from -1 to 1, and bytes are any. Wider integers are often indices, so they are 0 or 1.
static plumb_number random_number(plumb_type type, uint64_t *state) {
  uint32_t bits = next_random(state);
  if (plumb_is_float(type)) return (plumb_number){.real = bits / 0x1p31 - 1};
  bool is_byte = type == PLUMB_I8 || type == PLUMB_U8;
  return (plumb_number){.integer = is_byte ? bits >> 24 : bits >> 31};
}

static const plumb_tensor *random_inputs(plumb_builder *b, MlirOperation function, int64_t size) {
  PLUMB_LIST(plumb_tensor) inputs = {0};
  uint64_t state = 0;
  PLUMB_EACH_OP(op, plumb_body(function, 0)) {
    if (plumb_kind_of(b, op) != PLUMB_OP_INPUT) continue;
    const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
    plumb_tensor x = {.type = plumb_type_of(b, plumb_result(op)), .rank = (uint32_t)shape->rank};
    for (int i = 0; i < shape->rank; i++) {
      plumb_range range = plumb_dim_range(shape->dims[i]);
      x.shape[i] = size < range.low ? range.low : size > range.high ? range.high : size;
    }
    x.size = plumb_tensor_bytes(&x);
    plumb_require_memory(b, x.size, 1);
    x.data = plumb_arena_array(b->arena, x.size, 1);
    for (size_t i = 0; i < x.size / plumb_type_size(x.type); i++)
      plumb_number_store(x.type, x.data, (int64_t)i, random_number(x.type, &state));
    PLUMB_PUSH(b->arena, inputs, x);
  }
  return inputs.items;
}

typedef struct result {
  ref_array shape_only;  // Only its shape is kept.
  plumb_type type;
  plumb_number *numbers;
} result;

typedef struct outcome {
  plumb_arena *arena;
  PLUMB_LIST(result) results;
  const char *failure;
} outcome;

static void keep_result(void *user, const ref_observation *observed) {
  outcome *o = user;
  if (observed->name) return;
  int64_t count = plumb_array_count(&observed->array);
  result r = {observed->array, observed->array.store->type,
              PLUMB_NEW(o->arena, plumb_number, (size_t)count)};
  ref_cursor cursor = plumb_cursor_on(&observed->array);
  plumb_read_next(&cursor, count, r.numbers, NULL);
  PLUMB_PUSH(o->arena, o->results, r);
}

static void ignore_progress(void *user, size_t done, size_t total) {
  (void)user, (void)done, (void)total;
}

static outcome interpret(plumb_builder *b, MlirOperation function, const plumb_tensor *inputs) {
  outcome o = {.arena = b->arena};
  ref_request request = {.function = plumb_version_for(b, function, inputs),
                         .inputs = inputs,
                         .observe = keep_result,
                         .progress = ignore_progress,
                         .user = &o};
  o.failure = plumb_interpret(b, &(ref_heap){0}, &request).failure;
  return o;
}

static void compare(plumb_builder *b, const char *what, const result *before, const result *after) {
  const ref_array *x = &before->shape_only, *y = &after->shape_only;
  if (before->type != after->type || x->rank != y->rank ||
      memcmp(x->shape, y->shape, (size_t)x->rank * sizeof *x->shape) != 0)
    plumb_stop(b, PLUMB_CHECK_FAILED, "the passes change the type or the shape of %s", what);
  int64_t count = plumb_array_count(x);
  bool is_float = plumb_is_float(before->type);
  double largest = 0;
  for (int64_t i = 0; is_float && i < count; i++)
    if (isfinite(before->numbers[i].real)) largest = fmax(largest, fabs(before->numbers[i].real));
  for (int64_t i = 0; i < count; i++) {
    plumb_number old = before->numbers[i], now = after->numbers[i];
    if (!is_float && old.integer != now.integer)
      plumb_stop(b, PLUMB_CHECK_FAILED,
                 "the passes change element %" PRId64 " of %s from %" PRId64 " to %" PRId64, i,
                 what, old.integer, now.integer);
    if (is_float && old.real != now.real && !(isnan(old.real) && isnan(now.real)) &&
        !(fabs(old.real - now.real) <= tolerance * largest))
      plumb_stop(b, PLUMB_CHECK_FAILED, "the passes change element %" PRId64 " of %s from %g to %g",
                 i, what, old.real, now.real);
  }
}

static void compare_functions(plumb_builder *b, MlirOperation before, MlirOperation after) {
  const char *name = plumb_get_label(before);
  const plumb_tensor *inputs = NULL;
  outcome old = {0};
  for (size_t i = 0; i < PLUMB_COUNT(sizes_to_try) && (!i || old.failure); i++) {
    inputs = random_inputs(b, before, sizes_to_try[i]);
    old = interpret(b, before, inputs);
  }
  if (old.failure)
    plumb_unsupported(b, "--check finds no inputs that '%s' takes: %s", name, old.failure);
  outcome now = interpret(b, after, inputs);
  if (now.failure)
    plumb_stop(b, PLUMB_CHECK_FAILED, "the passes make '%s' fail: %s", name, now.failure);
  for (size_t i = 0; i < old.results.count; i++)
    compare(b, plumb_format(b->arena, "result %zu of '%s'", i, name), &old.results.items[i],
            &now.results.items[i]);
}

void plumb_require_equivalent(plumb_builder *b, MlirModule before, MlirModule after) {
  plumb_decompose_dequantize(b, mlirModuleGetOperation(before));
  plumb_decompose_dequantize(b, mlirModuleGetOperation(after));
  MlirOperation other = mlirBlockGetFirstOperation(mlirModuleGetBody(after));
  b->loc = mlirLocationUnknownGet(b->context);
  PLUMB_EACH_OP(function, mlirModuleGetBody(before)) {
    if (plumb_is_first_version(function)) compare_functions(b, function, other);
    other = mlirOperationGetNextInBlock(other);
  }
}
