#include "ir/tensor/dequantize.h"

#include <math.h>

#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/rescale.h"
#include "ir/tensor/views.h"

// Each parameter's function, and the value with which that changes nothing, not even a zero's sign.
static const struct {
  plumb_fn fn;
  double identity;
} parameters[PLUMB_DEQUANTIZE_OPERANDS] = {
    [PLUMB_ZERO_POINT] = {.fn = PLUMB_SUB, .identity = 0},
    [PLUMB_SCALE] = {.fn = PLUMB_MUL, .identity = 1},
    [PLUMB_OFFSET] = {.fn = PLUMB_ADD, .identity = -0.0},
};

bool plumb_is_narrow_type(plumb_type type) {
  return type != PLUMB_BOOL && plumb_type_size(type) <= 2;
}

MlirValue plumb_dequantize(plumb_builder *b, plumb_quantized q, plumb_type type) {
  const plumb_shape *shape = plumb_shape_of(b, q.values);
  if (plumb_dim_is(plumb_count_of(b, q.values), 0))
    return plumb_filled(b, type, shape, (plumb_number){0});
  if (type == PLUMB_F64) return plumb_cast(b, plumb_dequantize(b, q, PLUMB_F32), type);
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    if (!q.operands[i].ptr) q.operands[i] = plumb_real(b, PLUMB_F32, parameters[i].identity);
    q.operands[i] = plumb_broadcast(b, q.operands[i], shape);
  }
  return plumb_result(plumb_create_value(b, PLUMB_OP_DEQUANTIZE, PLUMB_DEQUANTIZE_OPERANDS,
                                         q.operands, type, shape));
}

bool plumb_is_dequantized(plumb_builder *b, MlirValue x) {
  return plumb_maker_of(b, plumb_strip_views(b, x)) == PLUMB_OP_DEQUANTIZE;
}

static bool has_no_effect(plumb_builder *b, MlirValue parameter, int index) {
  plumb_number number;
  double identity = parameters[index].identity;
  return plumb_known_splat(b, parameter, &number) && number.real == identity &&
         !signbit(number.real) == !signbit(identity);
}

plumb_quantized plumb_quantized_of(plumb_builder *b, MlirValue x) {
  MlirOperation op = plumb_producer(plumb_strip_views(b, x));
  plumb_quantized q = {0};
  for (int i = 0; i < PLUMB_DEQUANTIZE_OPERANDS; i++) {
    MlirValue operand = plumb_operand(op, (size_t)i);
    if (i == PLUMB_VALUES || !has_no_effect(b, operand, i))
      q.operands[i] = plumb_under_same_views(b, x, operand);
  }
  return q;
}

MlirValue plumb_plain_values_of(plumb_builder *b, MlirValue x) {
  if (!plumb_is_dequantized(b, x)) return (MlirValue){0};
  plumb_quantized q = plumb_quantized_of(b, x);
  plumb_type from = plumb_type_of(b, q.values), to = plumb_type_of(b, x);
  bool is_exact = plumb_is_float(from) && (to == PLUMB_F32 || to == from);
  return is_exact && !plumb_is_affine(q) ? q.values : (MlirValue){0};
}

// plumb_map would compute beneath a broadcast, and so in a kernel and a buffer of its own.
static MlirValue map_in_place(plumb_builder *b, plumb_fn fn, plumb_type type, MlirValue x,
                              MlirValue y) {
  if (fn == PLUMB_CAST && plumb_type_of(b, x) == type) return x;
  MlirOperation op = plumb_create_value(b, PLUMB_OP_MAP, (size_t)plumb_fns[fn].arity,
                                        (MlirValue[]){x, y}, type, plumb_shape_of(b, x));
  plumb_set_fn(op, fn);
  return plumb_fold_small(b, op);
}

MlirValue plumb_decomposed(plumb_builder *b, plumb_quantized q, plumb_type type) {
  MlirValue y = map_in_place(b, PLUMB_CAST, PLUMB_F32, q.values, (MlirValue){0});
  for (int i = PLUMB_ZERO_POINT; i < PLUMB_DEQUANTIZE_OPERANDS; i++)
    if (q.operands[i].ptr) y = map_in_place(b, parameters[i].fn, PLUMB_F32, y, q.operands[i]);
  return map_in_place(b, PLUMB_CAST, type, y, (MlirValue){0});
}

static MlirValue decomposed_value(plumb_builder *b, MlirValue x) {
  return plumb_decomposed(b, plumb_quantized_of(b, x), plumb_type_of(b, x));
}

bool plumb_is_quantization(plumb_builder *b, MlirOperation op) {
  plumb_op_kind kind = plumb_kind_of(b, op);
  return kind == PLUMB_OP_DEQUANTIZE || kind == PLUMB_OP_QUANTIZE ||
         kind == PLUMB_OP_SUBTRACT_ZERO_POINT || kind == PLUMB_OP_RESCALE;
}

MlirValue plumb_quantization_as_maps(plumb_builder *b, MlirOperation op) {
  MlirValue y = plumb_result(op);
  plumb_type type = plumb_type_of(b, y);
  switch (plumb_kind_of(b, op)) {
    case PLUMB_OP_QUANTIZE: return plumb_quantize_as_maps(b, plumb_quantizer_of(b, op), type);
    case PLUMB_OP_SUBTRACT_ZERO_POINT:
      return plumb_subtract_zero_point_as_maps(b, plumb_int8_operand_of(b, y), type);
    case PLUMB_OP_RESCALE: return plumb_rescale_as_maps(b, plumb_rescaling_of(op));
    default: return decomposed_value(b, y);
  }
}

// Nothing fuses across a view, so a map that reads one gets a decomposition of its own above it.
static void decompose_viewed_operands(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  for (size_t i = 0; plumb_kind_of(b, op) == PLUMB_OP_MAP && i < plumb_operand_count(op); i++) {
    MlirValue x = plumb_operand(op, i);
    if (plumb_maker_of(b, x) != PLUMB_OP_VIEW || !plumb_is_dequantized(b, x)) continue;
    mlirOperationSetOperand(op, (intptr_t)i, decomposed_value(b, x));
    plumb_erase_if_dead(b, plumb_producer(x));
  }
}

static void decompose(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_is_quantization(b, op)) plumb_replace(b, op, plumb_quantization_as_maps(b, op));
}

void plumb_decompose_dequantize(plumb_builder *b, MlirOperation parent) {
  plumb_walk(b, parent, decompose_viewed_operands, NULL);
  plumb_walk(b, parent, decompose, NULL);
}
