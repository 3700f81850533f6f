#include "ir/tensor/quantize.h"

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"

// A model may pad a tensor before the convolution that pads it again. A limit keeps passes linear.
enum { MAX_NESTED_PADS = 4 };

// A zero point, or a null value if it has no effect.
static MlirValue unless_zero(plumb_builder *b, MlirValue zero_point) {
  bool is_zero = zero_point.ptr && plumb_range_is_within(plumb_range_of(b, zero_point), 0, 0);
  return is_zero ? (MlirValue){0} : zero_point;
}

plumb_type plumb_zero_point_type(plumb_type source) {
  return source == PLUMB_F64 ? PLUMB_F64 : PLUMB_F32;
}

MlirValue plumb_quantize_as_maps(plumb_builder *b, plumb_quantizer q, plumb_type type) {
  plumb_type wide = plumb_zero_point_type(plumb_type_of(b, q.source));
  MlirValue y = q.scale.ptr ? plumb_div(b, q.source, q.scale) : q.source;
  y = plumb_unary(b, PLUMB_ROUND, plumb_cast(b, y, wide));
  if (unless_zero(b, q.zero_point).ptr) y = plumb_add(b, y, plumb_cast(b, q.zero_point, wide));
  if (q.limits) {
    y = plumb_binary_with(b, PLUMB_MAX, y, (double)q.limits->low);
    y = plumb_binary_with(b, PLUMB_MIN, y, (double)q.limits->high);
  }
  return plumb_cast(b, y, type);  // It saturates.
}

MlirValue plumb_quantize(plumb_builder *b, plumb_quantizer q, plumb_type type) {
  // Maps of a constant fold, so weights that a model quantises itself are stored as integers.
  if (plumb_is_constant(b, q.source) || plumb_dim_is(plumb_count_of(b, q.source), 0))
    return plumb_quantize_as_maps(b, q, type);
  plumb_type wide = plumb_zero_point_type(plumb_type_of(b, q.source));
  MlirValue operands[3] = {q.source};
  operands[1] = q.scale.ptr ? q.scale : plumb_like(b, q.source, 1);
  operands[2] = q.zero_point.ptr ? plumb_cast(b, q.zero_point, wide) : plumb_real(b, wide, 0);
  MlirOperation op = plumb_create_elementwise(b, PLUMB_OP_QUANTIZE, 3, operands, type);
  if (q.limits) {
    plumb_set_min(b, op, plumb_dim_of(b, q.limits->low));
    plumb_set_max(b, op, plumb_dim_of(b, q.limits->high));
  }
  return plumb_result(op);
}

plumb_quantizer plumb_quantizer_of(plumb_builder *b, MlirOperation quantize) {
  plumb_quantizer q = {.source = plumb_operand(quantize, 0),
                       .scale = plumb_operand(quantize, 1),
                       .zero_point = plumb_operand(quantize, 2)};
  if (!plumb_has_min(quantize)) return q;
  plumb_range limits = {.low = plumb_dim_value(plumb_get_min(quantize)),
                        .high = plumb_dim_value(plumb_get_max(quantize))};
  q.limits = plumb_arena_copy(b->arena, &limits, sizeof limits);
  return q;
}

bool plumb_is_int8_type(plumb_type type) { return type == PLUMB_I8 || type == PLUMB_U8; }

MlirValue plumb_subtract_zero_point_as_maps(plumb_builder *b, plumb_int8_operand operand,
                                            plumb_type type) {
  MlirValue y = plumb_cast(b, operand.values, type);
  if (!unless_zero(b, operand.zero_point).ptr) return y;
  return plumb_sub(b, y, plumb_cast(b, operand.zero_point, type));
}

MlirValue plumb_subtract_zero_point(plumb_builder *b, plumb_int8_operand operand) {
  if (!plumb_is_int8_type(plumb_type_of(b, operand.values)) ||
      plumb_dim_is(plumb_count_of(b, operand.values), 0))
    return plumb_subtract_zero_point_as_maps(b, operand, PLUMB_I32);
  MlirValue zero_point = unless_zero(b, operand.zero_point);
  zero_point =
      zero_point.ptr ? plumb_cast(b, zero_point, PLUMB_I32) : plumb_integer(b, PLUMB_I32, 0);
  return plumb_result(plumb_create_elementwise(
      b, PLUMB_OP_SUBTRACT_ZERO_POINT, 2, (MlirValue[]){operand.values, zero_point}, PLUMB_I32));
}

plumb_int8_operand plumb_pad_int8_operand(plumb_builder *b, MlirOperation pad,
                                          plumb_int8_operand inner) {
  if (!inner.values.ptr) return inner;
  plumb_type type = plumb_type_of(b, inner.values);
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(pad));
  MlirValue padding = plumb_operand(pad, 1), zero_point = inner.zero_point;
  if (zero_point.ptr) {
    zero_point = plumb_without_repeats(b, zero_point, plumb_axis_range(0, shape->rank));
    if (!zero_point.ptr) return (plumb_int8_operand){0};
    padding = plumb_add(b, plumb_reshape(b, zero_point, &(plumb_shape){0}), padding);
    zero_point = plumb_broadcast(b, zero_point, shape);
  }
  if (!plumb_fits_in(b, padding, type)) return (plumb_int8_operand){0};
  MlirValue operands[] = {inner.values, plumb_cast(b, padding, type)};
  return (plumb_int8_operand){.values = plumb_result(plumb_clone_as(b, pad, operands, type, shape)),
                              .zero_point = zero_point};
}

plumb_int8_operand plumb_view_int8_operand(plumb_builder *b, MlirValue x,
                                           plumb_int8_operand beneath) {
  beneath.values = plumb_under_same_views(b, x, beneath.values);
  beneath.zero_point = plumb_under_same_views(b, x, beneath.zero_point);
  return beneath;
}

static plumb_int8_operand int8_operand_of(plumb_builder *b, MlirValue x, int pads_left) {
  MlirOperation op = plumb_producer(plumb_strip_views(b, x));
  plumb_int8_operand operand = {0};
  if (plumb_kind_of(b, op) == PLUMB_OP_SUBTRACT_ZERO_POINT)
    operand = (plumb_int8_operand){.values = plumb_operand(op, 0),
                                   .zero_point = unless_zero(b, plumb_operand(op, 1))};
  else if (plumb_kind_of(b, op) == PLUMB_OP_PAD && pads_left)
    operand =
        plumb_pad_int8_operand(b, op, int8_operand_of(b, plumb_operand(op, 0), pads_left - 1));
  return plumb_view_int8_operand(b, x, operand);
}

plumb_int8_operand plumb_int8_operand_of(plumb_builder *b, MlirValue x) {
  return int8_operand_of(b, x, MAX_NESTED_PADS);
}
