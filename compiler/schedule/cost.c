// cost.c: the arithmetic and the memory traffic of a kernel.
#include <math.h>

#include "ir/dispatch/stages.h"
#include "ir/encoding/balanced_blocks.h"
#include "ir/encoding/encoding.h"
#include "ir/encoding/scaled_blocks.h"
#include "ir/tensor/attention.h"
#include "program/planning.h"
#include "schedule/dispatches.h"

// Windows overlap and broadcasts repeat, so an operand is no larger than the span that it covers.
static plumb_dim bytes_touched(plumb_builder *b, MlirOperation op, MlirValue x) {
  plumb_view view = plumb_get_view(b, op);
  plumb_dim count = plumb_dim_of(b, 1), span = count;
  for (int i = 0; i < view.shape.rank; i++) {
    plumb_dim stride = view.strides[i], size = view.shape.dims[i];
    if (plumb_dim_is(stride, 0)) continue;
    if (plumb_dim_estimate(stride) < 0) stride = plumb_dim_times(stride, -1);
    count = plumb_dim_mul(count, size);
    span = plumb_dim_add(span, plumb_dim_mul(stride, plumb_dim_plus(size, -1)));
  }
  if (plumb_dim_estimate(span) < plumb_dim_estimate(count)) count = span;
  if (plumb_has_inside(op)) {
    plumb_dims box = plumb_get_inside(op);
    plumb_dim inside = plumb_dim_of(b, 1);
    for (size_t i = 0; i < box.count; i++) inside = plumb_dim_mul(inside, box.items[i]);
    count = plumb_dim_sub(plumb_count_of(b, x), inside);
  }
  return plumb_dim_times(count, (int64_t)plumb_type_size(plumb_type_of(b, x)));
}

// The elements of a matmul's left operand, without the parameters that its blocks hold.
static plumb_dim left_elements(plumb_builder *b, MlirOperation op) {
  plumb_shape shape = *plumb_shape_of(b, plumb_operand(op, 0));
  if (plumb_multiplies_int8_blocks(b, op))
    shape.dims[shape.rank - 1] = plumb_dim_of(b, plumb_get_int8_block(op));
  if (plumb_multiplies_scaled_blocks(b, op))
    shape.dims[shape.rank - 1] = plumb_dim_of(b, plumb_scaled_block_of(b, plumb_operand(op, 0)));
  return plumb_shape_count(&b->symbols, &shape);
}

static plumb_dim operations_in(plumb_builder *b, MlirOperation op) {
  switch (plumb_kind_of(b, op)) {
    case PLUMB_OP_MAP:
    case PLUMB_OP_REDUCE:
    case PLUMB_OP_TOPK:
    case PLUMB_OP_QUANTIZE_BLOCKS:
    case PLUMB_OP_BALANCE_BLOCKS:
    case PLUMB_OP_SCALE_BLOCKS:
    case PLUMB_OP_SCAN: return plumb_count_of(b, plumb_operand(op, 0));
    case PLUMB_OP_TRANSFORM: return plumb_dim_times(plumb_count_of(b, plumb_operand(op, 0)), 8);
    case PLUMB_OP_FFT: {  // The usual count, 5 n log2(n).
      MlirValue x = plumb_operand(op, 0);
      int64_t length = plumb_dim_estimate(plumb_size_of(b, x, (int)plumb_get_axis(op)));
      return plumb_dim_times(plumb_count_of(b, x), llround(5 * log2(fmax((double)length, 1))));
    }
    case PLUMB_OP_CONTRACT: {
      plumb_dim columns = plumb_size_of(b, plumb_result(op), -1);
      return plumb_dim_times(plumb_dim_mul(left_elements(b, op), columns), 2);
    }
    case PLUMB_OP_ATTENTION: {  // As if no key were skipped.
      plumb_dim sizes = plumb_dim_add(plumb_size_of(b, plumb_operand(op, PLUMB_KEY), -1),
                                      plumb_size_of(b, plumb_operand(op, PLUMB_VALUE), -1));
      plumb_dim scores = plumb_count_of(b, plumb_operand(op, PLUMB_BIAS));
      return plumb_dim_times(plumb_dim_mul(scores, sizes), 2);
    }
    default: return plumb_dim_of(b, 0);
  }
}

plumb_kernel_cost plumb_cost_of(plumb_builder *b, MlirOperation kernel) {
  plumb_kernel_cost cost = {plumb_dim_of(b, 0), plumb_dim_of(b, 0)};
  PLUMB_EACH_OP(op, plumb_body(kernel, 0)) {
    plumb_op_kind kind = plumb_kind_of(b, op);
    cost.operations = plumb_dim_add(cost.operations, operations_in(b, op));
    if (!plumb_has_pointer(op)) continue;
    MlirValue x = kind == PLUMB_DISPATCH_LOAD ? plumb_result(op) : plumb_operand(op, 0);
    MlirOperation user = plumb_only_user(x);
    // A matmul reads either its left operand or the balanced copy.
    if (plumb_allows_fast_product(b, user) && plumb_operand(user, PLUMB_BALANCED_LHS).ptr == x.ptr)
      continue;
    // A transform seldom reads the operands of its fallback.
    if (plumb_kind_of(b, user) == PLUMB_OP_TRANSFORM && kind == PLUMB_DISPATCH_LOAD &&
        plumb_operand(user, 0).ptr != x.ptr)
      continue;
    plumb_dim bytes = bytes_touched(b, op, x);
    if (plumb_kind_of(b, user) == PLUMB_OP_GATHER && plumb_operand(user, 0).ptr == x.ptr)
      bytes = plumb_bytes_of(b, plumb_result(user));
    cost.bytes = plumb_dim_add(cost.bytes, bytes);
  }
  cost.operations = plumb_dim_mul(cost.operations, plumb_row_count(b, kernel));
  cost.bytes = plumb_dim_mul(cost.bytes, plumb_row_count(b, kernel));
  return cost;
}
