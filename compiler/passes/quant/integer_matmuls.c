// integer_matmuls.c: a matmul or convolution of two dequantised tensors becomes one of their
// integers, scaled afterwards. The integer sum is exact, and takes a quarter of the instructions.
#include <math.h>

#include "ir/ops.h"
#include "ir/remarks.h"
#include "ir/tensor/constants.h"
#include "ir/tensor/views.h"
#include "passes/passes.h"
#include "passes/quant/narrow.h"

typedef struct dequantized {
  MlirValue integers;  // x - zero_point, as floats, beneath the operand's views.
  MlirValue scale;     // One number, or one for each position of the operand's last axis.
  int64_t bound;       // On their magnitude; 0 if the operand is not of this form.
} dequantized;

static dequantized match(plumb_builder *b, MlirValue x, bool by_column) {
  MlirValue scaled = plumb_strip_views(b, x);
  if (!plumb_is_map(b, scaled, PLUMB_MUL)) return (dequantized){0};
  dequantized d = {plumb_operand(plumb_producer(scaled), 0)};
  d.bound = plumb_narrow_bound(b, d.integers);
  if (!d.bound) return d;
  plumb_view view;
  MlirValue scales = plumb_under_same_views(b, x, plumb_operand(plumb_producer(scaled), 1));
  MlirValue source = plumb_split_view(b, scales, &view);
  int last = view.shape.rank - 1;
  for (int i = 0; i <= last - by_column; i++)
    if (!plumb_dim_is(view.strides[i], 0)) return (dequantized){0};
  plumb_view row = {{by_column, {view.shape.dims[last]}}, {view.strides[last]}, view.offset};
  d.scale = plumb_apply_view(b, source, &row);
  return d;
}

static double max_k(plumb_builder *b, MlirOperation op) {
  const plumb_shape *right = plumb_shape_of(b, plumb_operand(op, 1));
  plumb_axes axes = plumb_axis_range((int)plumb_get_batch(op), right->rank - 1);
  return (double)plumb_dim_range(plumb_shape_product(&b->symbols, right, axes)).high;
}

static void rewrite(plumb_builder *b, MlirOperation op, void *unused) {
  (void)unused;
  plumb_op_kind kind = plumb_kind_of(b, op);
  if (kind != PLUMB_OP_CONV && kind != PLUMB_OP_CONTRACT) return;
  MlirValue lhs = plumb_operand(op, 0), rhs = plumb_operand(op, 1);
  if (plumb_type_of(b, lhs) != PLUMB_F32) return;
  dequantized left = match(b, lhs, false), right = left.bound ? match(b, rhs, true) : left;
  double largest = max_k(b, op) * (double)left.bound * (double)right.bound;
  if (largest > INT32_MAX)
    plumb_remark_slow_path(b, op,
                           "A matmul of quantised operands is computed in floats, since its sums "
                           "might overflow 32 bits.");
  if (largest == 0 || largest > INT32_MAX) return;
  MlirValue scale = plumb_mul(b, left.scale, right.scale), operands[2];
  operands[0] = plumb_under_same_views(b, lhs, plumb_narrowed(b, left.integers, PLUMB_I32));
  operands[1] = plumb_under_same_views(b, rhs, plumb_narrowed(b, right.integers, PLUMB_I32));
  const plumb_shape *shape = plumb_shape_of(b, plumb_result(op));
  MlirValue accumulators = plumb_result(plumb_clone_as(b, op, operands, PLUMB_I32, shape));
  plumb_replace(b, op, plumb_mul(b, plumb_cast(b, accumulators, PLUMB_F32), scale));
}

void plumb_integer_matmuls(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, rewrite, NULL);
  plumb_erase_unused(b, function);
}

static bool is_integer_matmul(plumb_builder *b, MlirValue x) {
  if (!plumb_is_map(b, x, PLUMB_CAST)) return false;
  x = plumb_operand(plumb_producer(x), 0);
  plumb_op_kind kind = plumb_maker_of(b, x);
  return plumb_type_of(b, x) == PLUMB_I32 && (kind == PLUMB_OP_CONV || kind == PLUMB_OP_CONTRACT);
}

// x / scale, if x is an integer matmul that is scaled, shifted and clamped by constants.
static MlirValue divided_by(plumb_builder *b, MlirValue x, MlirValue scale, int depth) {
  MlirOperation op = plumb_producer(x);
  if (!depth || plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_operand_count(op) != 2 ||
      !plumb_only_user(x).ptr)
    return (MlirValue){0};
  plumb_fn fn = plumb_get_fn(b, op);
  MlirValue inner = plumb_operand(op, 0), constant = plumb_operand(op, 1);
  if (!plumb_is_constant(b, plumb_strip_views(b, constant))) return (MlirValue){0};
  if (fn == PLUMB_ADD || fn == PLUMB_MIN || fn == PLUMB_MAX)
    inner = divided_by(b, inner, scale, depth - 1);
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
  plumb_number scale;
  if (plumb_kind_of(b, op) != PLUMB_OP_MAP || plumb_get_fn(b, op) != PLUMB_DIV ||
      plumb_type_of(b, plumb_result(op)) != PLUMB_F32 ||
      !plumb_known_splat(b, plumb_operand(op, 1), &scale) || !may_fold(scale.real))
    return;
  MlirValue quotient = divided_by(b, plumb_operand(op, 0), plumb_operand(op, 1), 4);
  if (quotient.ptr) plumb_replace(b, op, quotient);
}

void plumb_fold_requantization(plumb_builder *b, MlirOperation function) {
  plumb_walk(b, function, fold_scale, NULL);
  plumb_erase_unused(b, function);
}
