#include "ir/tensor/ranges.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"

// A search looks at no more operations than this, which keeps a pass linear.
enum { MAX_VISITS = 64, MAX_CONSTANT_ELEMENTS = 1 << 15 };

typedef struct search {
  plumb_builder *b;
  int visits;
} search;

static const plumb_range anything = {INT64_MIN, INT64_MAX};

static plumb_range range_of_type(plumb_type type) {
  if (plumb_is_float(type) || type == PLUMB_U64) return anything;
  return (plumb_range){plumb_identity(PLUMB_MAX, type).integer,
                       plumb_identity(PLUMB_MIN, type).integer};
}

static plumb_range including(plumb_range range, int64_t x) {
  return (plumb_range){x < range.low ? x : range.low, x > range.high ? x : range.high};
}

plumb_range plumb_range_of_elements(plumb_type type, const void *data, int64_t count) {
  plumb_range range = {INT64_MAX, INT64_MIN};
  if (count && (type == PLUMB_I8 || type == PLUMB_U8)) {
    // Quantised weights are many, so they get a loop that vectorises.
    uint8_t bias = type == PLUMB_I8 ? 128 : 0, low = UINT8_MAX, high = 0;
    for (int64_t i = 0; i < count; i++) {
      uint8_t value = ((const uint8_t *)data)[i] ^ bias;
      low = value < low ? value : low;
      high = value > high ? value : high;
    }
    return (plumb_range){.low = low - bias, .high = high - bias};
  }
  for (int64_t i = 0; i < count; i++)
    range = including(range, plumb_number_load(type, data, i).integer);
  return range;
}

static plumb_range range_of_constant(const plumb_blob *blob) {
  if (!blob->count || blob->count > MAX_CONSTANT_ELEMENTS) return anything;
  return plumb_range_of_elements(blob->type, blob->data, blob->count);
}

// Whether fn(x, y) is one that is monotonic in each operand, and does not overflow.
static bool apply(plumb_fn fn, int64_t x, int64_t y, int64_t *result) {
  bool is_amount = y >= 0 && y < 63;
  switch (fn) {
    case PLUMB_ADD: return !__builtin_add_overflow(x, y, result);
    case PLUMB_SUB: return !__builtin_sub_overflow(x, y, result);
    case PLUMB_MUL: return !__builtin_mul_overflow(x, y, result);
    case PLUMB_MUL_HIGH:
      return apply(PLUMB_MUL, x, y, result) && apply(PLUMB_SHIFT_RIGHT, *result, 32, result);
    case PLUMB_SHIFT_LEFT: return is_amount && !__builtin_mul_overflow(x, (int64_t)1 << y, result);
    case PLUMB_SHIFT_RIGHT: *result = x >> (is_amount ? y : 0); return is_amount;
    case PLUMB_MIN: *result = x < y ? x : y; return true;
    case PLUMB_MAX: *result = x > y ? x : y; return true;
    default: return false;
  }
}

static plumb_range range_at_corners(plumb_fn fn, plumb_range x, plumb_range y) {
  plumb_range range = {INT64_MAX, INT64_MIN};
  for (int corner = 0; corner < 4; corner++) {
    int64_t result;
    if (!apply(fn, corner & 1 ? x.high : x.low, corner & 2 ? y.high : y.low, &result))
      return anything;
    range = including(range, result);
  }
  return range;
}

// Whether `peak` is the maximum of x along some axes, broadcast back over them.
static bool is_broadcast_max_of(plumb_builder *b, MlirValue peak, MlirValue x) {
  plumb_view view;
  MlirOperation reduce = plumb_producer(plumb_split_view(b, peak, &view));
  if (plumb_kind_of(b, reduce) != PLUMB_OP_REDUCE || plumb_get_fn(b, reduce) != PLUMB_MAX ||
      plumb_operand(reduce, 0).ptr != x.ptr)
    return false;
  plumb_view broadcast = plumb_reduce_broadcast_view(b, reduce);
  return plumb_same_view(&view, &broadcast);
}

static plumb_range range_of(search *s, MlirValue x);

static plumb_range range_of_map(search *s, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(s->b, op);
  size_t arity = plumb_operand_count(op);
  if (fn == PLUMB_CAST) return range_of(s, plumb_operand(op, 0));
  if (fn == PLUMB_MUL_HIGH && plumb_type_of(s->b, plumb_result(op)) != PLUMB_I32) return anything;
  if (arity < 2 || plumb_fns[fn].compares) return anything;
  MlirValue first = plumb_operand(op, arity - 2), second = plumb_operand(op, arity - 1);
  plumb_range y = range_of(s, second), x = range_of(s, first);
  if (fn == PLUMB_SELECT) return including(including(x, y.low), y.high);
  plumb_range range = range_at_corners(fn, x, y);
  if (fn == PLUMB_SUB && range.low > INT64_MIN && is_broadcast_max_of(s->b, second, first))
    range.high = 0;
  return range;
}

static plumb_range range_of_sum(plumb_range each, plumb_dim terms) {
  return range_at_corners(PLUMB_MUL, each, (plumb_range){0, plumb_dim_range(terms).high});
}

// The right operand's K axes lie between its batch and its columns.
static plumb_range range_of_matmul(search *s, MlirOperation op) {
  const plumb_shape *right = plumb_shape_of(s->b, plumb_operand(op, 1));
  plumb_axes k_axes = plumb_axis_range((int)plumb_get_batch(op), right->rank - 1);
  plumb_range x = range_of(s, plumb_operand(op, 0)), y = range_of(s, plumb_operand(op, 1));
  return range_of_sum(range_at_corners(PLUMB_MUL, x, y),
                      plumb_shape_product(&s->b->symbols, right, k_axes));
}

static plumb_range range_of_sizes(plumb_dims sizes) {
  plumb_range range = {INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < sizes.count; i++) {
    plumb_range each = plumb_dim_range(sizes.items[i]);
    range = including(including(range, each.low), each.high);
  }
  return sizes.count ? range : anything;
}

// As if nothing wrapped.
static plumb_range range_of_result(search *s, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(s->b, op);
  if (kind == PLUMB_OP_CONSTANT) return range_of_constant(plumb_get_blob(op));
  if (kind == PLUMB_OP_MAP) return range_of_map(s, op);
  if (kind == PLUMB_OP_CONV || kind == PLUMB_OP_CONTRACT) return range_of_matmul(s, op);
  if (kind == PLUMB_OP_SIZES) return range_of_sizes(plumb_get_values(op));
  if (kind == PLUMB_OP_IOTA || kind == PLUMB_OP_SORT)
    return (plumb_range){0, plumb_dim_range(plumb_size_of(s->b, plumb_result(op), -1)).high - 1};
  if (kind != PLUMB_OP_REDUCE) return anything;
  MlirValue x = plumb_operand(op, 0);
  plumb_fn fn = plumb_get_fn(s->b, op);
  plumb_dim terms =
      plumb_shape_product(&s->b->symbols, plumb_shape_of(s->b, x), plumb_get_axes(op));
  if (fn == PLUMB_ADD) return range_of_sum(range_of(s, x), terms);
  bool picks = (fn == PLUMB_MIN || fn == PLUMB_MAX) && plumb_dim_at_least(terms, 1);
  return picks ? range_of(s, x) : anything;
}

static plumb_range range_of(search *s, MlirValue x) {
  plumb_type type = plumb_type_of(s->b, x);
  plumb_range whole = range_of_type(type);
  if (plumb_type_kind(type) != PLUMB_SIGNED || type == PLUMB_I8) return whole;
  MlirOperation op = plumb_producer(plumb_strip_views(s->b, x));
  if (plumb_kind_of(s->b, op) != PLUMB_OP_CONSTANT && s->visits++ >= MAX_VISITS) return whole;
  plumb_range range = range_of_result(s, op);
  return range.low < whole.low || range.high > whole.high ? whole : range;
}

plumb_range plumb_range_of(plumb_builder *b, MlirValue x) { return range_of(&(search){b}, x); }
