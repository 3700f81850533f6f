// integer_matmuls.c: two passes that take the floats out of a quantised layer.
//
// integer-matmuls turns a matmul or a convolution of two dequantised tensors into one of their
// integers, which is scaled afterwards. The integer sum is exact, and takes a quarter of the
// instructions. fold-requantization then folds the scale of the result's `quantize` into that one.
#include <math.h>

#include "ir/ops.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/dequantize.h"
#include "ir/tensor/quantize.h"
#include "ir/tensor/ranges.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"
#include "passes/weights/fold_weights.h"

// An epilogue is a scale, a bias and the two bounds of a clamp.
enum { LONGEST_EPILOGUE = 4 };

typedef struct scaled_integers {
  MlirValue integers;  // The i32 `values - zero_point`, or null if the operand is not of this form.
  MlirValue scale;     // One number, or one for each position of the operand's last axis.
  double magnitude;    // No integer is larger.
} scaled_integers;

// A scale can be taken out of the sum if it is one number, or with `by_column` one for each column.
static scaled_integers integers_of(plumb_builder *b, MlirValue x, bool by_column) {
  scaled_integers none = {0}, found = {0};
  if (!plumb_is_dequantized(b, x)) return none;
  plumb_quantized q = plumb_quantized_of(b, plumb_strip_views(b, x));
  if (plumb_is_float(plumb_type_of(b, q.values)) || q.offset.ptr ||
      (q.zero_point.ptr && !plumb_fits_in(b, q.zero_point, PLUMB_I16)))
    return none;
  found.scale = plumb_real(b, PLUMB_F32, 1);
  if (q.scale.ptr) {
    plumb_axes shared = plumb_axis_range(0, plumb_rank_of(b, x) - by_column);
    found.scale = plumb_without_repeats(b, plumb_under_same_views(b, x, q.scale), shared);
    if (!found.scale.ptr) return none;
    found.scale = plumb_squeeze(b, found.scale, shared);
  }
  plumb_int8_operand operand = {.values = q.values};
  if (q.zero_point.ptr) operand.zero_point = plumb_narrowed(b, q.zero_point, PLUMB_I32);
  found.integers = plumb_under_same_views(b, x, plumb_subtract_zero_point(b, operand));
  plumb_range range = plumb_range_of(b, found.integers);
  found.magnitude = fmax(-(double)range.low, (double)range.high);
  return plumb_range_is_within(range, INT16_MIN, INT16_MAX) ? found : none;
}

static double max_k(plumb_builder *b, MlirOperation op) {
  const plumb_shape *right = plumb_shape_of(b, plumb_operand(op, 1));
  plumb_axes axes = plumb_axis_range((int)plumb_get_batch(op), right->rank - 1);
  return (double)plumb_dim_range(plumb_shape_product(&b->symbols, right, axes)).high;
}

static void multiply_integers(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind != PLUMB_OP_CONV && kind != PLUMB_OP_CONTRACT) return;
  if (plumb_type_of(b, plumb_result(op)) != PLUMB_F32) return;
  scaled_integers left = integers_of(b, plumb_operand(op, 0), false);
  if (!left.integers.ptr) return;
  scaled_integers right = integers_of(b, plumb_operand(op, 1), true);
  if (!right.integers.ptr) return;
  if (max_k(b, op) * left.magnitude * right.magnitude > INT32_MAX) {
    plumb_remark_slow_path(b, op,
                           "A matmul of quantised operands is computed in floats, since its sums "
                           "might overflow 32 bits.");
    return;
  }
  MlirValue scale = plumb_mul(b, left.scale, right.scale);
  MlirValue accumulators =
      plumb_result(plumb_clone_as(b, op, (MlirValue[]){left.integers, right.integers}, PLUMB_I32,
                                  plumb_shape_of(b, plumb_result(op))));
  plumb_replace(b, op, plumb_mul(b, plumb_cast(b, accumulators, PLUMB_F32), scale));
}

void plumb_integer_matmuls(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, multiply_integers, NULL);
  plumb_erase_unused(b, function);
}

static bool is_integer_matmul(plumb_builder *b, MlirValue x) {
  x = plumb_strip_views(b, x);
  if (!plumb_is_map(b, x, PLUMB_CAST)) return false;
  x = plumb_strip_views(b, plumb_operand(plumb_producer(x), 0));
  plumb_op_kind kind = plumb_maker_of(b, x);
  return plumb_type_of(b, x) == PLUMB_I32 && (kind == PLUMB_OP_CONV || kind == PLUMB_OP_CONTRACT);
}

// x / scale, if x is an integer matmul that is scaled, shifted and clamped by constants, and
// nothing else reads it. Otherwise it returns a null value. The scale has rank 0.
static MlirValue divided_by(plumb_builder *b, MlirValue x, MlirValue scale, int maps_left) {
  MlirOperation op = plumb_producer(x);
  if (!maps_left || !plumb_only_user(x).ptr) return (MlirValue){0};
  if (plumb_kind_of(b, op) == PLUMB_OP_VIEW) {
    plumb_view view = plumb_get_view(b, op);
    MlirValue quotient = divided_by(b, plumb_operand(op, 0), scale, maps_left);
    return quotient.ptr ? plumb_apply_view(b, quotient, &view) : quotient;
  }
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_operand_count(op) != 2) return (MlirValue){0};
  plumb_fn fn = plumb_get_fn(b, op);
  MlirValue inner = plumb_operand(op, 0), constant = plumb_operand(op, 1);
  if (!plumb_depends_only_on_weights(b, plumb_strip_views(b, constant)) ||
      plumb_is_dequantized(b, constant))
    return (MlirValue){0};
  if (fn == PLUMB_ADD || fn == PLUMB_MIN || fn == PLUMB_MAX)
    inner = divided_by(b, inner, scale, maps_left - 1);
  else if (fn != PLUMB_MUL || !is_integer_matmul(b, inner)) return (MlirValue){0};
  if (!inner.ptr) return inner;
  b->loc = plumb_join_locations(mlirValueGetLocation(x), b->loc);
  return plumb_binary(b, fn, inner, plumb_div(b, constant, scale));
}

// Dividing by a scale with few significant bits, such as 3 or 10, often gives an exact tie, which
// folding would round differently. A power of two is exact either way.
static bool may_fold(double scale) {
  int exponent;
  double fraction = frexp(scale, &exponent), head = ldexp(fraction, 12);
  return scale > 0x1p-40 && scale < 0x1p40 && (fraction == 0.5 || head != floor(head));
}

static void fold_scale(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  if (plumb_kind_of(b, op) != PLUMB_OP_QUANTIZE) return;
  plumb_quantizer q = plumb_quantizer_of(b, op);
  plumb_number scale;
  if (plumb_type_of(b, q.source) != PLUMB_F32 || !plumb_known_splat(b, q.scale, &scale) ||
      scale.real == 1 || !may_fold(scale.real))
    return;
  q.source = divided_by(b, q.source, plumb_real(b, PLUMB_F32, scale.real), LONGEST_EPILOGUE);
  q.scale = (MlirValue){0};
  if (q.source.ptr) plumb_replace(b, op, plumb_quantize(b, q, plumb_type_of(b, plumb_result(op))));
}

void plumb_fold_requantization(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold_scale, NULL);
  plumb_erase_unused(b, function);
}
