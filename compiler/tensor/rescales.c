// rescales.c: a fixed-point product with a power of two is a shift, which needs no 64 bits if its
// operand leaves room for the term that rounds. Every quantised addition has one.
#include "ir/ops.h"
#include "ir/views.h"
#include "tensor/passes.h"
#include "tensor/ranges.h"

// The operands of x, if it is a map of this function.
static bool match(plumb_builder *b, MlirValue x, plumb_fn fn, MlirValue *first, MlirValue *last) {
  if (!plumb_is_map(b, x, fn)) return false;
  MlirOperation op = plumb_producer(x);
  *first = plumb_operand(op, 0);
  *last = plumb_operand(op, plumb_operand_count(op) - 1);
  return true;
}

// (i64(x) * 2^scale + term) >> shift.
typedef struct rescale {
  MlirValue x, term;
  int64_t scale, shift;
} rescale;

static bool read_rescale(plumb_builder *b, MlirValue y, rescale *r) {
  MlirValue shift, multiplier;
  plumb_number factor, amount;
  if (!match(b, y, PLUMB_CAST, &y, &y) || plumb_type_of(b, y) != PLUMB_I64 ||
      !match(b, y, PLUMB_SHIFT_RIGHT, &y, &shift) || !match(b, y, PLUMB_ADD, &y, &r->term) ||
      !match(b, y, PLUMB_MUL, &y, &multiplier) || !match(b, y, PLUMB_CAST, &y, &r->x) ||
      !plumb_known_splat(b, multiplier, &factor) || !plumb_known_splat(b, shift, &amount) ||
      factor.integer <= 0 || factor.integer & (factor.integer - 1))
    return false;
  r->scale = __builtin_ctzll((uint64_t)factor.integer);
  r->shift = amount.integer;
  return plumb_type_of(b, r->x) == PLUMB_I32 && r->scale < 32 && r->shift > r->scale &&
         r->shift < r->scale + 32;
}

static bool has_room(plumb_builder *b, const rescale *r) {
  plumb_range x = plumb_range_of(b, r->x), term = plumb_range_of(b, r->term);
  return term.low >= 0 && term.high >> r->scale <= INT32_MAX - (x.high > 0 ? x.high : 0);
}

// The term may be chosen by x's sign.
static MlirValue narrowed_term(plumb_builder *b, MlirValue term, int64_t scale) {
  if (!plumb_is_map(b, term, PLUMB_SELECT))
    return plumb_cast(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, term, (double)scale), PLUMB_I32);
  MlirOperation select = plumb_producer(term);
  MlirValue first = narrowed_term(b, plumb_operand(select, 1), scale);
  return plumb_select(b, plumb_operand(select, 0), first,
                      narrowed_term(b, plumb_operand(select, 2), scale));
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  rescale r;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_type_of(b, plumb_result(op)) != PLUMB_I32 ||
      !read_rescale(b, plumb_result(op), &r) || !has_room(b, &r))
    return;
  MlirValue sum = plumb_add(b, r.x, narrowed_term(b, r.term, r.scale));
  plumb_replace(b, op, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, sum, (double)(r.shift - r.scale)));
}

void plumb_narrow_rescales(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
}
