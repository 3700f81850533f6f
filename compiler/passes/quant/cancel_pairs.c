// cancel_pairs.c: removes a `dequantize` and a later `quantize` that undoes it.
//
// A QDQ model writes such a pair around every operator, even one that only moves or selects
// elements, such as a reshape or a max pool. Quantising keeps the order of numbers, so that
// operator can work on the integers themselves, which are a quarter of the memory.
#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"

// A max pool in another layout is five operations. The limit keeps the pass linear.
enum { LONGEST_CHAIN = 8 };
// Within these, a dequantised value is a normal number, and so is quantised back exactly.
static const double smallest_scale = 0x1p-100, largest_scale = 0x1p100;

// The parameters of a `quantize`, which are the same for all of its elements.
typedef struct quantization {
  plumb_type type;
  double scale, zero_point;
} quantization;

// Whether a parameter of a `dequantize` is `value` everywhere. A null one stands for `identity`.
static bool parameter_is(plumb_builder *b, MlirValue x, double identity, double value) {
  return x.ptr ? plumb_is_splat_of(b, x, value) : identity == value;
}

// The integers that quantising x would give, or a null value if they do not exist already.
static MlirValue integers_of(plumb_builder *b, MlirValue x, const quantization *wanted,
                             int steps_left) {
  MlirOperation op = plumb_producer(x);
  plumb_op_kind kind = plumb_maker_of(b, x);
  if (kind == PLUMB_OP_DEQUANTIZE) {
    plumb_quantized q = plumb_quantized_of(b, x);
    bool is_undone = plumb_type_of(b, q.values) == wanted->type && !q.offset.ptr &&
                     parameter_is(b, q.scale, 1, wanted->scale) &&
                     parameter_is(b, q.zero_point, 0, wanted->zero_point);
    return is_undone ? q.values : (MlirValue){0};
  }
  bool keeps_order =
      kind == PLUMB_OP_VIEW || (kind == PLUMB_OP_REDUCE && plumb_get_fn(b, op) == PLUMB_MAX) ||
      (kind == PLUMB_OP_PAD && plumb_is_splat_of(b, plumb_operand(op, 1), -INFINITY));
  if (!keeps_order || !steps_left) return (MlirValue){0};
  MlirValue operands[2] = {integers_of(b, plumb_operand(op, 0), wanted, steps_left - 1)};
  if (!operands[0].ptr) return operands[0];
  if (kind == PLUMB_OP_VIEW) {
    plumb_view view = plumb_get_view(b, op);
    return plumb_apply_view(b, operands[0], &view);
  }
  if (kind == PLUMB_OP_PAD) operands[1] = plumb_real(b, wanted->type, -INFINITY);  // It saturates.
  return plumb_result(plumb_clone_as(b, op, operands, wanted->type, plumb_shape_of(b, x)));
}

static void cancel(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_QUANTIZE) return;
  plumb_quantizer q = plumb_quantizer_of(b, op);
  plumb_type type = plumb_type_of(b, plumb_result(op));
  plumb_number scale, zero_point;
  if (q.limits || !plumb_is_int8_type(type) || plumb_type_of(b, q.source) != PLUMB_F32 ||
      !plumb_known_splat(b, q.scale, &scale) || !plumb_known_splat(b, q.zero_point, &zero_point))
    return;
  bool is_exact = scale.real > smallest_scale && scale.real < largest_scale &&
                  zero_point.real == floor(zero_point.real) && fabs(zero_point.real) <= UINT8_MAX;
  if (!is_exact) return;
  quantization wanted = {.type = type, .scale = scale.real, .zero_point = zero_point.real};
  MlirValue integers = integers_of(b, q.source, &wanted, LONGEST_CHAIN);
  if (integers.ptr) plumb_replace(b, op, integers);
}

void plumb_cancel_quantize_pairs(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, cancel, NULL);
  plumb_erase_unused(b, function);
}
