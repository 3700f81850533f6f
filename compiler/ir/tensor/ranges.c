#include "ir/tensor/ranges.h"

#include <math.h>

#include "ir/encoding/panels.h"
#include "ir/ops.h"
#include "ir/tensor/constants.h"

// A search looks at no more operations than this, which keeps a pass linear.
enum { MAX_VISITS = 64 };
// Every integer up to these magnitudes is exact in f32, and in f16 and bf16.
enum { EXACT_IN_F32 = 1 << 24, EXACT_IN_16_BITS = 1 << 8 };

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
  bool is_float = plumb_is_float(type);
  for (int64_t i = 0; i < count; i++) {
    plumb_number x = plumb_number_load(type, data, i);
    if (is_float && !(fabs(x.real) <= EXACT_IN_F32 && x.real == rint(x.real))) return anything;
    range = including(range, is_float ? (int64_t)x.real : x.integer);
  }
  return range;
}

// Each constant is read only once.
static plumb_range range_of_constant(plumb_builder *b, const plumb_blob *blob) {
  typedef struct record {
    bool is_known;
    plumb_range range;
  } record;
  if (!blob->count || !blob->data) return anything;
  record *r = PLUMB_RECORD_FOR(&b->cache.ranges, record, blob);
  if (!r->is_known) r->range = plumb_range_of_elements(blob->type, blob->data, blob->count);
  r->is_known = true;
  return r->range;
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

static plumb_range hull(plumb_range x, plumb_range y) {
  return including(including(x, y.low), y.high);
}

static plumb_range range_of_map(search *s, MlirOperation op) {
  plumb_fn fn = plumb_get_fn(s->b, op);
  size_t arity = plumb_operand_count(op);
  if (fn == PLUMB_CAST) return range_of(s, plumb_operand(op, 0));
  if (fn == PLUMB_MUL_HIGH && plumb_type_of(s->b, plumb_result(op)) != PLUMB_I32) return anything;
  if (arity < 2 || plumb_fns[fn].compares) return anything;
  MlirValue first = plumb_operand(op, arity - 2), second = plumb_operand(op, arity - 1);
  plumb_range y = range_of(s, second), x = range_of(s, first);
  if (fn == PLUMB_SELECT) return hull(x, y);
  if (fn == PLUMB_AND && (x.low >= 0 || y.low >= 0))
    return (plumb_range){.low = 0, .high = y.low >= 0 ? y.high : x.high};
  plumb_range range = range_at_corners(fn, x, y);
  if (fn == PLUMB_SUB && range.low > INT64_MIN && is_broadcast_max_of(s->b, second, first))
    range.high = 0;
  return range;
}

static plumb_range range_of_sum(plumb_range each, plumb_dim terms) {
  return range_at_corners(PLUMB_MUL, each, (plumb_range){0, plumb_dim_range(terms).high});
}

// Unless it is packed, the right operand's K axes lie between its batch and its columns.
static plumb_range range_of_matmul(search *s, MlirOperation op) {
  if (plumb_is_packed_matmul(s->b, op)) return anything;
  const plumb_shape *right = plumb_shape_of(s->b, plumb_operand(op, 1));
  plumb_axes k_axes = plumb_axis_range((int)plumb_get_batch(op), right->rank - 1);
  plumb_range x = range_of(s, plumb_operand(op, 0)), y = range_of(s, plumb_operand(op, 1));
  return range_of_sum(range_at_corners(PLUMB_MUL, x, y),
                      plumb_shape_product(&s->b->symbols, right, k_axes));
}

static plumb_range range_of_sizes(plumb_dims sizes) {
  plumb_range range = {INT64_MAX, INT64_MIN};
  for (size_t i = 0; i < sizes.count; i++) range = hull(range, plumb_dim_range(sizes.items[i]));
  return sizes.count ? range : anything;
}

// The rounding term is less than one unit of the result.
static plumb_range range_of_rescale(search *s, MlirOperation op) {
  plumb_range shift = range_of(s, plumb_operand(op, 2));
  plumb_range multiplier = range_of(s, plumb_operand(op, 1));
  plumb_range product = range_at_corners(PLUMB_MUL, range_of(s, plumb_operand(op, 0)), multiplier);
  if (!plumb_range_is_within(product, INT64_MIN / 2, INT64_MAX / 2)) return anything;
  return range_at_corners(PLUMB_ADD, range_at_corners(PLUMB_SHIFT_RIGHT, product, shift),
                          (plumb_range){.low = 0, .high = 1});
}

// As if nothing wrapped.
static plumb_range range_of_result(search *s, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(s->b, op);
  if (kind == PLUMB_OP_CONSTANT) return range_of_constant(s->b, plumb_get_blob(op));
  if (kind == PLUMB_OP_RESCALE) return range_of_rescale(s, op);
  if (kind == PLUMB_OP_PAD || kind == PLUMB_OP_SUBTRACT_ZERO_POINT) {
    plumb_range y = range_of(s, plumb_operand(op, 1)), x = range_of(s, plumb_operand(op, 0));
    return kind == PLUMB_OP_PAD ? hull(x, y) : range_at_corners(PLUMB_SUB, x, y);
  }
  if (kind == PLUMB_OP_MAP) return range_of_map(s, op);
  if (kind == PLUMB_OP_CONV || kind == PLUMB_OP_CONTRACT) return range_of_matmul(s, op);
  if (kind == PLUMB_OP_SIZES) return range_of_sizes(plumb_get_values(op));
  if (kind == PLUMB_OP_IOTA || kind == PLUMB_OP_SORT)
    return (plumb_range){0, plumb_dim_range(plumb_size_of(s->b, plumb_result(op), -1)).high - 1};
  if (kind == PLUMB_OP_TOPK)
    return (plumb_range){0,
                         plumb_dim_range(plumb_size_of(s->b, plumb_operand(op, 0), -1)).high - 1};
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
  plumb_range whole = range_of_type(type), exact = whole;
  x = plumb_strip_views(s->b, x);
  bool is_constant = plumb_maker_of(s->b, x) == PLUMB_OP_CONSTANT;
  if (plumb_is_float(type)) {
    if (!is_constant && !plumb_is_map(s->b, x, PLUMB_CAST)) return whole;
    int64_t limit = plumb_type_size(type) > 2 ? EXACT_IN_F32 : EXACT_IN_16_BITS;
    exact = (plumb_range){.low = -limit, .high = limit};
  } else if (plumb_type_kind(type) != PLUMB_SIGNED || type == PLUMB_I8) {
    return whole;
  }
  if (!is_constant && s->visits++ >= MAX_VISITS) return whole;
  plumb_range range = range_of_result(s, plumb_producer(x));
  return plumb_range_is_within(range, exact.low, exact.high) ? range : whole;
}

plumb_range plumb_range_of(plumb_builder *b, MlirValue x) { return range_of(&(search){b}, x); }

bool plumb_fits_in(plumb_builder *b, MlirValue x, plumb_type type) {
  plumb_range room = range_of_type(type);
  return plumb_range_is_within(plumb_range_of(b, x), room.low, room.high);
}
