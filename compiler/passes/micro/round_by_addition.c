// round_by_addition.c: quantises in two additions, where a processor may have no instruction that
// rounds. In a sum with M = 1.5 * 2^23 the last bit of an f32 is worth 1, so
//
//   round(x) + zero_point = (x + M) + (zero_point - M)      for |x| < 2^22.
//
// A larger x stays large and keeps its sign. So a cast to 8 or 16 bits saturates both sides alike.
#include <math.h>

#include "ir/ops.h"
#include "passes/passes.h"

static const double rounder = 0x1.8p23;

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_CAST) return;
  plumb_type type = plumb_type_of(b, plumb_result(op));
  MlirValue x = plumb_operand(op, 0);
  if (!(plumb_type_kind(type) & PLUMB_INTEGERS) || plumb_type_size(type) > sizeof(int16_t) ||
      plumb_type_of(b, x) != PLUMB_F32)
    return;
  plumb_number zero_point = {.real = 0};
  if (plumb_is_map(b, x, PLUMB_ADD) &&
      plumb_known_splat(b, plumb_operand(plumb_producer(x), 1), &zero_point))
    x = plumb_operand(plumb_producer(x), 0);
  if (!plumb_is_map(b, x, PLUMB_ROUND) || zero_point.real != floor(zero_point.real) ||
      fabs(zero_point.real) > UINT16_MAX)
    return;
  x = plumb_binary_with(b, PLUMB_ADD, plumb_operand(plumb_producer(x), 0), rounder);
  x = plumb_binary_with(b, PLUMB_ADD, x, zero_point.real - rounder);
  plumb_replace(b, op, plumb_cast(b, x, type));
}

void plumb_round_by_addition(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
