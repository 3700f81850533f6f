// quantization.c: finds quantisation in a graph that spells it out in casts and arithmetic, as JAX
// and PyTorch write it, and says so with the operations that an importer would have used. No other
// pass matches these formulas.
//
//   dequantize            (cast(values) - zero_point) * scale + offset
//   subtract_zero_point   i32(values) - zero_point
//   quantize              cast(clamp(round(x / scale) + zero_point))
//   rescale               i32((i64(x) * multiplier + 2^(shift - 1)) >> shift)
//
// Weights are raised whatever reads them, so that they stay narrow. Their cast begins a
// `dequantize`, and each operation after it that continues the formula joins it, whatever views lie
// between the two. Activations gain only from an integer matmul, so they are raised from the
// operands of matmuls, backwards.
#include "ir/ops.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/rescale.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/weights/fold_weights.h"

// How many casts, pads and subtractions may lie between 8-bit values and their matmul.
enum { LONGEST_WIDENING = 8 };

static bool is_broadcast(plumb_builder *b, MlirValue x) {
  return plumb_dim_estimate(plumb_count_of(b, plumb_strip_views(b, x))) <
         plumb_dim_estimate(plumb_count_of(b, x));
}

// The cast goes beneath the views, where there is one element for each block.
static MlirValue as_parameter(plumb_builder *b, MlirValue x) {
  return plumb_cast_beneath_views(b, x, PLUMB_F32);
}

// Weights may fit 8 bits without being cast from them: the cast of small ones was folded as it was
// built, and GPTQ's are masked out of i32 words. Returns them in 8 bits, or else a null value.
static MlirValue as_int8_weights(plumb_builder *b, MlirValue x) {
  if (!plumb_depends_only_on_weights(b, x)) return (MlirValue){0};
  plumb_type type = plumb_fits_in(b, x, PLUMB_I8) ? PLUMB_I8 : PLUMB_U8;
  return plumb_fits_in(b, x, type) ? plumb_cast(b, x, type) : (MlirValue){0};
}

// The i32 or f32 tensor x as 8-bit values less a zero point of x's type. `values` is null if it is
// not of that form.
static plumb_int8_operand match_int8(plumb_builder *b, MlirValue x, int depth) {
  MlirValue leaf = plumb_strip_views(b, x);
  MlirOperation op = plumb_producer(leaf);
  plumb_op_kind kind = plumb_kind_of(b, op);
  plumb_int8_operand found = {0};
  if (kind == PLUMB_OP_SUBTRACT_ZERO_POINT) {
    found = plumb_int8_operand_of(b, leaf);
  } else if (kind == PLUMB_OP_DEQUANTIZE) {
    plumb_quantized q = plumb_quantized_of(b, leaf);
    if (plumb_is_int8_type(plumb_type_of(b, q.values)) && !q.scale.ptr && !q.offset.ptr)
      found = (plumb_int8_operand){.values = q.values, .zero_point = q.zero_point};
  } else if (depth && plumb_is_map(b, leaf, PLUMB_CAST)) {
    MlirValue source = plumb_operand(op, 0);
    if (plumb_is_int8_type(plumb_type_of(b, source))) found.values = source;
    if (plumb_type_of(b, source) == PLUMB_I32 && plumb_fits_in(b, source, PLUMB_I16))
      found = match_int8(b, source, depth - 1);
    if (found.zero_point.ptr && plumb_type_of(b, leaf) == PLUMB_F32)
      found.zero_point = as_parameter(b, found.zero_point);
  } else if (depth && kind == PLUMB_OP_PAD) {
    found = plumb_pad_int8_operand(b, op, match_int8(b, plumb_operand(op, 0), depth - 1));
  } else if (depth && plumb_is_map(b, leaf, PLUMB_SUB)) {
    found = match_int8(b, plumb_operand(op, 0), depth - 1);
    MlirValue subtrahend = plumb_operand(op, 1);
    if (!found.zero_point.ptr) found.zero_point = subtrahend;
    else if (plumb_type_of(b, leaf) == PLUMB_F32) found.values = (MlirValue){0};  // It would round.
    else found.zero_point = plumb_add(b, found.zero_point, subtrahend);
  }
  if (!found.values.ptr) found = (plumb_int8_operand){.values = as_int8_weights(b, leaf)};
  return found.values.ptr ? plumb_view_int8_operand(b, x, found) : (plumb_int8_operand){0};
}

// An operand of an i32 or f32 matmul as a `subtract_zero_point` or a `dequantize` under its views,
// or a null value.
static MlirValue raise_operand(plumb_builder *b, MlirValue x) {
  MlirValue leaf = plumb_strip_views(b, x);
  plumb_op_kind kind = plumb_maker_of(b, leaf);
  if (kind == PLUMB_OP_DEQUANTIZE || kind == PLUMB_OP_SUBTRACT_ZERO_POINT) return x;
  if (plumb_type_of(b, x) == PLUMB_I32) {
    plumb_int8_operand found = match_int8(b, leaf, LONGEST_WIDENING);
    if (!found.values.ptr) return found.values;
    return plumb_under_same_views(b, x, plumb_subtract_zero_point(b, found));
  }
  for (size_t side = 0; plumb_is_map(b, leaf, PLUMB_MUL) && side < 2; side++) {
    MlirOperation mul = plumb_producer(leaf);
    MlirValue integers = plumb_operand(mul, side);
    if (is_broadcast(b, integers)) continue;
    plumb_int8_operand found = match_int8(b, integers, LONGEST_WIDENING);
    if (!found.values.ptr) continue;
    plumb_quantized q = {.values = found.values,
                         .zero_point = found.zero_point,
                         .scale = plumb_operand(mul, 1 - side)};
    return plumb_under_same_views(b, x, plumb_dequantize(b, q, PLUMB_F32));
  }
  return (MlirValue){0};
}

static void raise_matmul(plumb_builder *b, MlirOperation op) {
  plumb_type type = plumb_type_of(b, plumb_result(op));
  if (type != PLUMB_I32 && type != PLUMB_F32) return;
  MlirValue raised[2];
  for (size_t i = 0; i < 2; i++) {
    raised[i] = raise_operand(b, plumb_operand(op, i));
    if (!raised[i].ptr) return;
  }
  for (size_t i = 0; i < 2; i++) mlirOperationSetOperand(op, (intptr_t)i, raised[i]);
}

static bool is_dequantized_weight(plumb_builder *b, MlirValue x) {
  return plumb_is_dequantized(b, x) &&
         plumb_depends_only_on_weights(
             b, plumb_operand(plumb_producer(plumb_strip_views(b, x)), PLUMB_VALUES));
}

static plumb_quantized raise_cast(plumb_builder *b, MlirValue x, plumb_type to) {
  plumb_type from = plumb_type_of(b, x);
  if (is_dequantized_weight(b, x)) {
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
  // The cast of a small parameter, such as a zero point, is hoisted, as a small constant's is
  // folded.
  if (plumb_dim_value(plumb_count_of(b, x)) <= PLUMB_SMALL_CONSTANT &&
      plumb_is_from_parameters(b, x))
    return (plumb_quantized){0};
  if (widens) return (plumb_quantized){.values = x};
  plumb_int8_operand operand = match_int8(b, x, LONGEST_WIDENING);
  plumb_quantized q = {.values = operand.values};
  if (operand.zero_point.ptr) q.zero_point = as_parameter(b, operand.zero_point);
  return q;
}

// `fn` of the result of a `dequantize` and a parameter.
static plumb_quantized raise_arithmetic(plumb_builder *b, plumb_fn fn, MlirValue x,
                                        MlirValue parameter) {
  if (!is_dequantized_weight(b, x) || is_broadcast(b, x) ||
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

static void raise_weights(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0), y = plumb_result(op);
  plumb_type type = plumb_type_of(b, y);
  if (type == PLUMB_F64 || !plumb_shape_is_static(plumb_shape_of(b, y))) return;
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
static void raise_concat(plumb_builder *b, MlirOperation op) {
  size_t count = plumb_operand_count(op);
  MlirValue *parts = PLUMB_NEW(b->arena, MlirValue, count);
  for (size_t i = 0; i < count; i++) {
    if (!is_dequantized_weight(b, plumb_operand(op, i))) return;
    plumb_quantized q = plumb_quantized_of(b, plumb_operand(op, i));
    parts[i] = q.values;
    if (plumb_is_affine(q) || plumb_type_of(b, parts[i]) != plumb_type_of(b, parts[0])) return;
  }
  plumb_quantized q = {.values = plumb_concat(b, count, parts, (int)plumb_get_axis(op))};
  plumb_replace(b, op, plumb_dequantize(b, q, plumb_type_of(b, plumb_result(op))));
}

// If `*x` is a map of this function, steps to its first operand and gives its last.
static bool step_through(plumb_builder *b, MlirValue *x, plumb_fn fn, MlirValue *last) {
  if (!plumb_is_map(b, *x, fn)) return false;
  MlirOperation op = plumb_producer(*x);
  *x = plumb_operand(op, 0);
  *last = plumb_operand(op, plumb_operand_count(op) - 1);
  return true;
}

// If `*x` is the minimum or the maximum of a tensor and one whole number, steps to the tensor.
static bool step_through_bound(plumb_builder *b, MlirValue *x, plumb_fn fn, int64_t *bound) {
  for (size_t side = 0; plumb_is_map(b, *x, fn) && side < 2; side++) {
    plumb_range range = plumb_range_of(b, plumb_operand(plumb_producer(*x), side));
    if (range.low != range.high) continue;
    *bound = range.low;
    *x = plumb_operand(plumb_producer(*x), 1 - side);
    return true;
  }
  return false;
}

// `x` is the f32 that is cast to an integer of 8 or 16 bits.
static MlirValue raise_quantize(plumb_builder *b, MlirValue x, plumb_type type) {
  plumb_range of_type = {.low = plumb_identity(PLUMB_MAX, type).integer,
                         .high = plumb_identity(PLUMB_MIN, type).integer};
  plumb_range limits = of_type;
  bool has_max = step_through_bound(b, &x, PLUMB_MIN, &limits.high);
  (void)step_through_bound(b, &x, PLUMB_MAX, &limits.low);
  if (!has_max) (void)step_through_bound(b, &x, PLUMB_MIN, &limits.high);
  plumb_quantizer q = {0};
  (void)step_through(b, &x, PLUMB_ADD, &q.zero_point);
  if (limits.low > limits.high || !step_through(b, &x, PLUMB_ROUND, &x) ||
      !step_through(b, &x, PLUMB_DIV, &q.scale) || plumb_depends_only_on_weights(b, x))
    return (MlirValue){0};
  q.source = x;
  if (!plumb_range_is_within(of_type, limits.low, limits.high)) q.limits = &limits;
  return plumb_quantize(b, q, type);
}

// Whether two short constants of one shape have the same elements.
static bool are_equal_constants(plumb_builder *b, MlirValue x, MlirValue y) {
  return plumb_range_is_within(plumb_range_of(b, plumb_sub(b, x, y)), 0, 0);
}

// `x` is the i64 that is cast to i32.
static MlirValue raise_rescale(plumb_builder *b, MlirValue x) {
  plumb_rescaling r = {0};
  MlirValue term;
  if (!step_through(b, &x, PLUMB_SHIFT_RIGHT, &r.shift) || !step_through(b, &x, PLUMB_ADD, &term) ||
      !step_through(b, &x, PLUMB_MUL, &r.multiplier) ||
      !step_through(b, &x, PLUMB_CAST, &r.source) || plumb_type_of(b, r.source) != PLUMB_I32 ||
      !are_equal_constants(b, term, plumb_rounding_term_of(b, r).otherwise))
    return (MlirValue){0};
  return plumb_rescale(b, r);
}

static void raise_integer_cast(plumb_builder *b, MlirOperation op) {
  MlirValue x = plumb_operand(op, 0), y = {0};
  plumb_type from = plumb_type_of(b, x), to = plumb_type_of(b, plumb_result(op));
  if (from == PLUMB_F32 && plumb_is_narrow_type(to)) y = raise_quantize(b, x, to);
  if (from == PLUMB_I64 && to == PLUMB_I32) y = raise_rescale(b, x);
  if (y.ptr) plumb_replace(b, op, y);
}

static void raise_operation(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind == PLUMB_OP_CONTRACT || kind == PLUMB_OP_CONV) raise_matmul(b, op);
  else if (kind == PLUMB_OP_CONCAT) raise_concat(b, op);
  else if (kind != PLUMB_OP_MAP) return;
  else if (plumb_is_float(plumb_type_of(b, plumb_result(op)))) raise_weights(b, op);
  else if (plumb_get_fn(b, op) == PLUMB_CAST) raise_integer_cast(b, op);
}

void plumb_raise_quantization(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, raise_operation, NULL);
  plumb_erase_unused(b, function);
}
