#include "passes/quant/narrow.h"

#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"

enum { DEEPEST = 8 };

static double bound_of_constant(plumb_builder *b, MlirValue x) {
  const plumb_blob *blob = plumb_get_blob(plumb_producer(x));
  bool real = plumb_is_float(plumb_type_of(b, x));
  double bound = 1;
  for (int64_t i = 0; i < blob->count && bound <= INT16_MAX; i++) {
    plumb_number number = plumb_number_load(blob->type, blob->data, i);
    double size = fabs(real ? number.real : (double)number.integer);
    if (!(size <= bound) || (real && size != floor(size)))
      bound = size == floor(size) ? size : INFINITY;
  }
  return bound;
}

// Only types that hold every i16 are looked through, so nothing on the way rounds or wraps.
static double bound_of(plumb_builder *b, MlirValue x, int depth) {
  plumb_type type = plumb_type_of(b, x);
  if (plumb_type_size(type) == 1) return UINT8_MAX;
  if (!depth || (plumb_type_kind(type) != PLUMB_SIGNED && type != PLUMB_F32)) return INFINITY;
  x = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(x);
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT) return bound_of_constant(b, x);
  if (plumb_is_map(b, x, PLUMB_CAST)) return bound_of(b, plumb_operand(op, 0), depth - 1);
  bool pads = plumb_kind_of(b, op) == PLUMB_OP_PAD;
  if (!pads && !plumb_is_map(b, x, PLUMB_SUB)) return INFINITY;
  double first = bound_of(b, plumb_operand(op, 0), depth - 1);
  double second = isinf(first) ? first : bound_of(b, plumb_operand(op, 1), depth - 1);
  return pads ? fmax(first, second) : first + second;
}

int64_t plumb_narrow_bound(plumb_builder *b, MlirValue x) {
  double bound = bound_of(b, x, DEEPEST);
  return bound <= INT16_MAX ? (int64_t)bound : 0;
}

MlirValue plumb_narrowed(plumb_builder *b, MlirValue x, plumb_type type) {
  MlirValue leaf = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(x);
  if (plumb_type_of(b, x) == type) return x;
  if (leaf.ptr != x.ptr) return plumb_under_same_views(b, x, plumb_narrowed(b, leaf, type));
  if (plumb_kind_of(b, op) == PLUMB_OP_CONSTANT || plumb_type_size(plumb_type_of(b, x)) == 1)
    return plumb_cast(b, x, type);
  MlirValue operands[2] = {plumb_narrowed(b, plumb_operand(op, 0), type)}, y = operands[0];
  if (!plumb_is_map(b, x, PLUMB_CAST)) {
    operands[1] = plumb_narrowed(b, plumb_operand(op, 1), type);
    y = plumb_result(plumb_clone_as(b, op, operands, type, plumb_shape_of(b, x)));
  }
  plumb_set_origin(b, y, plumb_get_origin(b, x));
  return y;
}

static bool is_8_bit(plumb_type type) { return type == PLUMB_I8 || type == PLUMB_U8; }

// Whether every element of the i32 tensor x is sure to be a value of the 8-bit type.
static bool fits_in(plumb_builder *b, MlirValue x, plumb_type type) {
  x = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(x);
  if (plumb_is_map(b, x, PLUMB_CAST)) return plumb_type_of(b, plumb_operand(op, 0)) == type;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONSTANT) return false;
  const plumb_blob *blob = plumb_get_blob(op);
  int64_t low = type == PLUMB_I8 ? INT8_MIN : 0;
  plumb_range range = plumb_range_of_elements(blob->type, blob->data, blob->count);
  return range.low >= low && range.high <= low + UINT8_MAX;
}

// Pads the quantised values instead, with the padding plus the zero point.
static plumb_int8_operand padded_operand(plumb_builder *b, MlirOperation pad,
                                         plumb_int8_operand inner) {
  plumb_type type = plumb_type_of(b, inner.values);
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(pad));
  MlirValue padding = plumb_operand(pad, 1), zero = inner.zero_point;
  if (zero.ptr) {
    zero = plumb_without_repeats(b, zero, plumb_axis_range(0, shape->rank));
    if (!zero.ptr) return (plumb_int8_operand){0};
    padding = plumb_add(b, plumb_reshape(b, zero, &(plumb_shape){0}), padding);
    zero = plumb_broadcast(b, zero, shape);
  }
  if (!fits_in(b, padding, type)) return (plumb_int8_operand){0};
  MlirValue operands[] = {inner.values, plumb_cast(b, padding, type)};
  return (plumb_int8_operand){plumb_result(plumb_clone_as(b, pad, operands, type, shape)), zero};
}

static plumb_int8_operand int8_operand_of(plumb_builder *b, MlirValue x, int depth) {
  MlirValue leaf = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(leaf);
  plumb_op_kind kind = plumb_kind_of(b, op);
  plumb_int8_operand operand = {0};
  if (plumb_is_map(b, leaf, PLUMB_CAST) && is_8_bit(plumb_type_of(b, plumb_operand(op, 0)))) {
    operand.values = plumb_operand(op, 0);
  } else if (kind == PLUMB_OP_CONSTANT) {
    plumb_type type = fits_in(b, leaf, PLUMB_I8) ? PLUMB_I8 : PLUMB_U8;
    if (fits_in(b, leaf, type)) operand.values = plumb_cast(b, leaf, type);
  } else if (depth && (kind == PLUMB_OP_PAD || plumb_is_map(b, leaf, PLUMB_SUB))) {
    operand = int8_operand_of(b, plumb_operand(op, 0), depth - 1);
    MlirValue other = plumb_operand(op, 1);
    if (!operand.values.ptr) return operand;
    if (kind == PLUMB_OP_PAD) operand = padded_operand(b, op, operand);
    else
      operand.zero_point = operand.zero_point.ptr ? plumb_add(b, operand.zero_point, other) : other;
  }
  operand.values = plumb_under_same_views(b, x, operand.values);
  operand.zero_point = plumb_under_same_views(b, x, operand.zero_point);
  return operand;
}

plumb_int8_operand plumb_int8_operand_of(plumb_builder *b, MlirValue x) {
  return plumb_type_of(b, x) == PLUMB_I32 ? int8_operand_of(b, x, DEEPEST)
                                          : (plumb_int8_operand){0};
}
