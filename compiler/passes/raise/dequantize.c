// dequantize.c: finds weights that a graph widens with casts and arithmetic, and says so with one
// `dequantize`. The walk meets the graph's operations in order. A cast of narrow weights begins a
// `dequantize`, and each operation after it that continues the formula
//
//   (values - zero_point) * scale + offset
//
// joins it, whatever views lie between the two.
#include "ir/tensor/dequantize.h"

#include "ir/ops.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"
#include "passes/weights/fold_weights.h"

static bool is_broadcast(plumb_builder *b, MlirValue x) {
  return plumb_dim_estimate(plumb_count_of(b, plumb_strip_views(b, x))) <
         plumb_dim_estimate(plumb_count_of(b, x));
}

// The cast goes beneath the views, where there is one element for each block.
static MlirValue as_parameter(plumb_builder *b, MlirValue x) {
  return plumb_under_same_views(b, x, plumb_cast(b, plumb_strip_views(b, x), PLUMB_F32));
}

static plumb_quantized raise_cast(plumb_builder *b, MlirValue x, plumb_type to) {
  plumb_type from = plumb_type_of(b, x);
  if (plumb_is_dequantized(b, x)) {
    // A `dequantize` rounds only once, so a second cast can join only if the first was exact.
    plumb_quantized q = plumb_quantized_of(b, x);
    plumb_type stored = plumb_type_of(b, q.values);
    bool is_exact = from == PLUMB_F32 || (plumb_type_size(stored) == 1 && !plumb_is_affine(q));
    // A matmul would leave out the rounding from f16 to bf16 or back, which is all that they ask.
    bool converts = plumb_is_float(stored) && !plumb_is_affine(q) && to != stored;
    return is_exact && !converts ? q : (plumb_quantized){0};
  }
  bool widens = plumb_is_narrow_type(from) && plumb_type_size(from) < plumb_type_size(to);
  if ((!widens && from != PLUMB_I32) || is_broadcast(b, x) || !plumb_depends_only_on_weights(b, x))
    return (plumb_quantized){0};
  if (widens) return (plumb_quantized){.values = x};
  plumb_int8_operand operand = plumb_int8_operand_of(b, x);
  plumb_quantized q = {.values = operand.values};
  if (operand.zero_point.ptr) q.zero_point = as_parameter(b, operand.zero_point);
  return q;
}

// `fn` of the result of a `dequantize` and a parameter.
static plumb_quantized raise_arithmetic(plumb_builder *b, plumb_fn fn, MlirValue x,
                                        MlirValue parameter) {
  if (!plumb_is_dequantized(b, x) || is_broadcast(b, x) ||
      !plumb_depends_only_on_weights(b, parameter))
    return (plumb_quantized){0};
  plumb_quantized q = plumb_quantized_of(b, x);
  // The arithmetic is done in f32, which would skip the rounding of wide values to a narrow type.
  bool rounds =
      plumb_type_of(b, x) != PLUMB_F32 && plumb_type_size(plumb_type_of(b, q.values)) != 1;
  if (rounds || q.offset.ptr || (fn == PLUMB_MUL && q.scale.ptr)) return (plumb_quantized){0};
  int index = fn == PLUMB_MUL                   ? PLUMB_SCALE
              : q.scale.ptr || q.zero_point.ptr ? PLUMB_OFFSET
                                                : PLUMB_ZERO_POINT;
  MlirValue stored = plumb_strip_views(b, parameter);
  if (fn == (index == PLUMB_OFFSET ? PLUMB_SUB : PLUMB_ADD))
    stored = plumb_unary(b, PLUMB_NEG, stored);
  q.operands[index] = plumb_under_same_views(b, parameter, as_parameter(b, stored));
  return q;
}

static void raise_map(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP) return;
  MlirValue x = plumb_operand(op, 0), y = plumb_result(op);
  plumb_type type = plumb_type_of(b, y);
  if (!plumb_is_float(type) || type == PLUMB_F64 || !plumb_shape_is_static(plumb_shape_of(b, y)))
    return;
  plumb_fn fn = plumb_get_fn(b, op);
  plumb_quantized q = {0};
  if (fn == PLUMB_CAST) q = raise_cast(b, x, type);
  if (fn == PLUMB_ADD || fn == PLUMB_SUB || fn == PLUMB_MUL)
    q = raise_arithmetic(b, fn, x, plumb_operand(op, 1));
  if (!q.values.ptr && (fn == PLUMB_ADD || fn == PLUMB_MUL))
    q = raise_arithmetic(b, fn, plumb_operand(op, 1), x);
  if (q.values.ptr) plumb_replace(b, op, plumb_dequantize(b, q, type));
}

// Narrow weights that are concatenated, as the gates of a recurrent layer are, are concatenated
// before they are widened.
static void raise_concat(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_CONCAT) return;
  size_t count = plumb_operand_count(op);
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) {
    if (!plumb_is_dequantized(b, plumb_operand(op, i))) return;
    plumb_quantized q = plumb_quantized_of(b, plumb_operand(op, i));
    parts[i] = q.values;
    if (plumb_is_affine(q) || plumb_type_of(b, parts[i]) != plumb_type_of(b, parts[0])) return;
  }
  plumb_quantized q = {.values = plumb_concat(b, count, parts, (int)plumb_get_axis(op))};
  plumb_replace(b, op, plumb_dequantize(b, q, plumb_type_of(b, plumb_result(op))));
}

static void raise_operation(plumb_builder *b, MlirOperation op, void *unused) {
  (plumb_kind_of(b, op) == PLUMB_OP_CONCAT ? raise_concat : raise_map)(b, op, unused);
}

void plumb_raise_dequantize(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, raise_operation, NULL);
  plumb_erase_unused(b, function);
}
