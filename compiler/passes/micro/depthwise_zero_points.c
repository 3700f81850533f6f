// depthwise_zero_points.c: takes the zero point out of a depthwise convolution's inner loop, by
//   Σ (x - zx) w = Σ x w - zx Σ w.
// The last term is a constant. A scalar processor saves one instruction in four.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_REDUCE || plumb_get_fn(b, op) != PLUMB_ADD) return;
  MlirValue products = plumb_operand(op, 0);
  if (plumb_type_of(b, products) != PLUMB_I32 || !plumb_is_map(b, products, PLUMB_MUL) ||
      !plumb_only_user(products).ptr)
    return;
  MlirValue x = plumb_operand(plumb_producer(products), 0);
  MlirValue weights = plumb_operand(plumb_producer(products), 1);
  plumb_number zero_point;
  if (!plumb_is_map(b, x, PLUMB_SUB) ||
      !plumb_known_splat(b, plumb_operand(plumb_producer(x), 1), &zero_point))
    return;
  plumb_axes axes = plumb_get_axes(op), all = plumb_axis_range(0, plumb_rank_of(b, x));
  MlirValue taps = plumb_without_broadcast(b, weights, all & ~axes);
  if (!plumb_is_constant(b, taps)) return;
  MlirValue term = plumb_reduce(b, PLUMB_ADD, taps, axes);
  term = plumb_evaluated(b, plumb_binary_with(b, PLUMB_MUL, term, (double)zero_point.integer));
  if (!term.ptr) return;
  MlirValue sums = plumb_mul(b, plumb_operand(plumb_producer(x), 0), weights);
  plumb_replace(b, op, plumb_sub(b, plumb_reduce(b, PLUMB_ADD, sums, axes), term));
}

void plumb_fold_depthwise_zero_points(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}
