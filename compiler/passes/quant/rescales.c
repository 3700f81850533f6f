// rescales.c: a `rescale`, (i64(x) * multiplier + term) >> shift, fits in 32 bits if x has spare
// high bits. The product's low bits can be dropped where the rounding term has none, so the upper
// half of the product is enough; and if the multiplier is a power of two, x itself is.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/rescale.h"
#include "passes/passes.h"

// The bits that may be set in the elements of x.
static uint64_t bits_of(plumb_builder *b, MlirValue x) {
  MlirOperation op = plumb_producer(plumb_strip_views(b, x));
  if (plumb_kind_of(b, op) != PLUMB_OP_CONSTANT) return UINT64_MAX;
  const plumb_blob *blob = plumb_get_blob(op);
  uint64_t bits = 0;
  for (int64_t i = 0; i < blob->count; i++)
    bits |= (uint64_t)plumb_number_load(blob->type, blob->data, i).integer;
  return bits;
}

static MlirValue narrowed_term(plumb_builder *b, MlirValue term, int dropped) {
  return plumb_cast(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, term, dropped), PLUMB_I32);
}

// Finishes the rescale in i32, from a product that has lost its `dropped` low bits and is at most
// `max_product`. Returns a null value if the sum or the shift might not fit.
static MlirValue round_and_shift(plumb_builder *b, plumb_rescaling r, plumb_rounding_term term,
                                 MlirValue product, int dropped, int64_t max_product) {
  int64_t headroom = INT32_MAX - (max_product > 0 ? max_product : 0);
  if (!plumb_range_is_within(plumb_range_of(b, r.shift), dropped, dropped + 31) ||
      plumb_range_of(b, term.if_negative).low < 0 ||
      plumb_range_of(b, term.otherwise).high >> dropped > headroom)
    return (MlirValue){0};
  bool is_one_value = term.if_negative.ptr == term.otherwise.ptr;
  term.if_negative = narrowed_term(b, term.if_negative, dropped);
  term.otherwise = is_one_value ? term.if_negative : narrowed_term(b, term.otherwise, dropped);
  MlirValue sum = plumb_add(b, product, plumb_select_term(b, r.source, term));
  MlirValue shift = plumb_cast(b, plumb_binary_with(b, PLUMB_SUB, r.shift, dropped), PLUMB_I32);
  return plumb_binary(b, PLUMB_SHIFT_RIGHT, sum, shift);
}

static MlirValue by_shift(plumb_builder *b, plumb_rescaling r, plumb_rounding_term term) {
  plumb_range m = plumb_range_of(b, r.multiplier);
  if (m.low != m.high || !plumb_range_is_within(m, 1, INT32_MAX) || m.low & (m.low - 1))
    return (MlirValue){0};
  return round_and_shift(b, r, term, r.source, __builtin_ctzll((uint64_t)m.low),
                         plumb_range_of(b, r.source).high);
}

static MlirValue by_upper_half(plumb_builder *b, plumb_rescaling r, plumb_rounding_term term) {
  uint64_t term_bits = bits_of(b, term.if_negative) | bits_of(b, term.otherwise);
  int dropped = __builtin_ctzll(term_bits | (uint64_t)1 << 32), spare = 32 - dropped;
  if (!dropped ||
      !plumb_range_is_within(plumb_range_of(b, r.source), INT32_MIN >> spare, INT32_MAX >> spare) ||
      !plumb_fits_in(b, r.multiplier, PLUMB_I32))
    return (MlirValue){0};
  MlirValue raised = plumb_binary_with(b, PLUMB_SHIFT_LEFT, r.source, spare);
  MlirValue multiplier = plumb_cast(b, r.multiplier, PLUMB_I32);
  // The upper half of a product of two i32 is at most 2^30 in magnitude.
  return round_and_shift(b, r, term, plumb_binary(b, PLUMB_MUL_HIGH, raised, multiplier), dropped,
                         1 << 30);
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_RESCALE) return;
  plumb_rescaling r = plumb_rescaling_of(op);
  plumb_rounding_term term = plumb_rounding_term_of(b, r);
  MlirValue y = by_shift(b, r, term);
  if (!y.ptr) y = by_upper_half(b, r, term);
  if (y.ptr) plumb_replace(b, op, y);
}

void plumb_narrow_rescales(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
