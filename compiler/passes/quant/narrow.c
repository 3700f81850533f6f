#include "passes/quant/narrow.h"

#include "ir/ops.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"

enum { MAX_DEPTH = 8 };

static MlirValue narrowed(plumb_builder *b, MlirValue x, plumb_type type, int depth) {
  if (plumb_type_of(b, x) == type) return x;
  MlirValue leaf = plumb_strip_views(b, x), y;
  MlirOperation op = plumb_producer(leaf);
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_SUBTRACT_ZERO_POINT) {
    plumb_int8_operand operand = {.values = plumb_operand(op, 0)};
    operand.zero_point =
        depth ? narrowed(b, plumb_operand(op, 1), type, depth - 1) : plumb_operand(op, 1);
    y = plumb_subtract_zero_point_as_maps(b, operand, type);
  } else if (depth && kind == PLUMB_OP_PAD) {
    MlirValue operands[2];
    for (size_t i = 0; i < 2; i++) operands[i] = narrowed(b, plumb_operand(op, i), type, depth - 1);
    y = plumb_result(plumb_clone_as(b, op, operands, type, plumb_shape_of(b, leaf)));
  } else if (depth && plumb_is_map(b, leaf, PLUMB_CAST) &&
             plumb_type_size(plumb_type_of(b, leaf)) >= sizeof(int32_t) &&
             plumb_fits_in(b, plumb_operand(op, 0), PLUMB_I16)) {
    y = narrowed(b, plumb_operand(op, 0), type, depth - 1);
  } else {
    y = plumb_cast(b, leaf, type);
  }
  plumb_set_origin(b, y, plumb_get_origin(b, leaf));
  return plumb_under_same_views(b, x, y);
}

MlirValue plumb_narrowed(plumb_builder *b, MlirValue x, plumb_type type) {
  return narrowed(b, x, type, MAX_DEPTH);
}
