// rescales.c: a fixed-point rescale, (i64(x) * multiplier + term) >> shift, fits in 32 bits if x
// has spare high bits. The product's low bits can be dropped where the rounding term has none, so
// the upper half of the product is enough; and if the multiplier is a power of two, x itself is.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

enum { MAX_SELECTS = 3 };  // How deeply selects may nest in a rounding term.

// The operands of x, if it is a map of this function.
static bool match(plumb_builder *b, MlirValue x, plumb_fn fn, MlirValue *first, MlirValue *last) {
  if (!plumb_is_map(b, x, fn)) return false;
  MlirOperation op = plumb_producer(x);
  *first = plumb_operand(op, 0);
  *last = plumb_operand(op, plumb_operand_count(op) - 1);
  return true;
}

typedef struct rescale {
  MlirValue x, multiplier, term, shift;
} rescale;

static bool read_rescale(plumb_builder *b, MlirValue y, rescale *r) {
  return match(b, y, PLUMB_CAST, &y, &y) && plumb_type_of(b, y) == PLUMB_I64 &&
         match(b, y, PLUMB_SHIFT_RIGHT, &y, &r->shift) && match(b, y, PLUMB_ADD, &y, &r->term) &&
         match(b, y, PLUMB_MUL, &y, &r->multiplier) && match(b, y, PLUMB_CAST, &y, &r->x) &&
         plumb_type_of(b, r->x) == PLUMB_I32;
}

// The bits that may be set in a term, which may be chosen by x's sign.
static uint64_t bits_of(plumb_builder *b, MlirValue term, int selects) {
  MlirValue leaf = plumb_strip_views(b, term);
  MlirOperation op = plumb_producer(leaf);
  if (selects && plumb_is_map(b, term, PLUMB_SELECT))
    return bits_of(b, plumb_operand(op, 1), selects - 1) |
           bits_of(b, plumb_operand(op, 2), selects - 1);
  if (plumb_kind_of(b, op) != PLUMB_OP_CONSTANT) return UINT64_MAX;
  const plumb_blob *blob = plumb_get_blob(op);
  uint64_t bits = 0;
  for (int64_t i = 0; i < blob->count; i++)
    bits |= (uint64_t)plumb_number_load(blob->type, blob->data, i).integer;
  return bits;
}

static bool is_within(plumb_range range, int64_t low, int64_t high) {
  return range.low >= low && range.high <= high;
}

// Whether the rest of the rescale fits in 32 bits, once the product has lost `dropped` bits and is
// at most `most`.
static bool fits_in_i32(plumb_builder *b, const rescale *r, int dropped, int64_t most) {
  plumb_range term = plumb_range_of(b, r->term);
  return is_within(plumb_range_of(b, r->shift), dropped, dropped + 31) && term.low >= 0 &&
         term.high >> dropped <= INT32_MAX - (most > 0 ? most : 0);
}

static MlirValue narrowed_term(plumb_builder *b, MlirValue term, int dropped) {
  if (!plumb_is_map(b, term, PLUMB_SELECT))
    return plumb_cast(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, term, dropped), PLUMB_I32);
  MlirOperation select = plumb_producer(term);
  MlirValue first = narrowed_term(b, plumb_operand(select, 1), dropped);
  return plumb_select(b, plumb_operand(select, 0), first,
                      narrowed_term(b, plumb_operand(select, 2), dropped));
}

static MlirValue finish(plumb_builder *b, const rescale *r, MlirValue product, int dropped) {
  MlirValue sum = plumb_add(b, product, narrowed_term(b, r->term, dropped));
  MlirValue shift = plumb_cast(b, plumb_binary_with(b, PLUMB_SUB, r->shift, dropped), PLUMB_I32);
  return plumb_binary(b, PLUMB_SHIFT_RIGHT, sum, shift);
}

static MlirValue by_shift(plumb_builder *b, const rescale *r) {
  plumb_range m = plumb_range_of(b, r->multiplier);
  if (m.low != m.high || !is_within(m, 1, INT32_MAX) || m.low & (m.low - 1)) return (MlirValue){0};
  int dropped = __builtin_ctzll((uint64_t)m.low);
  if (!fits_in_i32(b, r, dropped, plumb_range_of(b, r->x).high)) return (MlirValue){0};
  return finish(b, r, r->x, dropped);
}

// The upper half of a product of two i32 is at most 2^30 in magnitude.
static MlirValue by_upper_half(plumb_builder *b, const rescale *r) {
  int dropped = __builtin_ctzll(bits_of(b, r->term, MAX_SELECTS) | (uint64_t)1 << 32),
      spare = 32 - dropped;
  plumb_range x = plumb_range_of(b, r->x);
  if (!dropped || !is_within(x, INT32_MIN >> spare, INT32_MAX >> spare) ||
      !is_within(plumb_range_of(b, r->multiplier), INT32_MIN, INT32_MAX) ||
      !fits_in_i32(b, r, dropped, 1 << 30))
    return (MlirValue){0};
  MlirValue raised = plumb_binary_with(b, PLUMB_SHIFT_LEFT, r->x, spare);
  MlirValue multiplier = plumb_cast(b, r->multiplier, PLUMB_I32);
  return finish(b, r, plumb_binary(b, PLUMB_MUL_HIGH, raised, multiplier), dropped);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  rescale r;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_type_of(b, plumb_result(op)) != PLUMB_I32 ||
      !read_rescale(b, plumb_result(op), &r))
    return;
  MlirValue y = by_shift(b, &r);
  if (!y.ptr) y = by_upper_half(b, &r);
  if (y.ptr) plumb_replace(b, op, y);
}

void plumb_narrow_rescales(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
}
