// reductions.c: reductions along an axis, and pooling.
#include <math.h>

#include "import/formulas/fixed_point.h"
#include "import/formulas/pooling.h"
#include "import/formulas/quantization.h"
#include "import/formulas/statistics.h"
#include "import/tosa/ops.h"

static int axis_of(const mlir_node *node) {
  return plumb_mlir_axis(node, "axis", plumb_rank_of(node->b, node->in[0]));
}

static MlirValue without_nan(plumb_builder *b, plumb_fn fn, MlirValue x) {
  MlirValue is_nan = plumb_is_nan(b, x);
  return plumb_select(b, is_nan, plumb_identity_like(b, fn, x), x);
}

// Over the windows of `pooling`, or along the node's axis if that is NULL.
static MlirValue combine(const mlir_node *node, const plumb_pooling *pooling, plumb_fn fn,
                         MlirValue x) {
  return pooling ? plumb_reduce_windows(node->b, fn, x, pooling)
                 : plumb_reduce(node->b, fn, x, plumb_axis(axis_of(node)));
}

// Where NaN is ignored, it is still the result if there is nothing else.
static MlirValue reduce(const mlir_node *node, const plumb_pooling *pooling) {
  plumb_builder *b = node->b;
  plumb_fn fn = node->op->variant;
  MlirValue x = node->in[0];
  if (!plumb_tosa_ignores_nan(node, x)) return combine(node, pooling, fn, x);
  MlirValue only_nan = combine(node, pooling, PLUMB_AND, plumb_is_nan(b, x));
  return plumb_replace_if(b, only_nan, NAN, combine(node, pooling, fn, without_nan(b, fn, x)));
}

static MlirValue lower_reduce(plumb_builder *b, const mlir_node *node) {
  (void)b;
  return reduce(node, NULL);
}

// Where NaN is ignored, the search is for what equals the extreme. All NaN gives 0.
static MlirValue lower_arg_extreme(plumb_builder *b, const mlir_node *node) {
  plumb_fn fn = node->op->variant;
  MlirValue x = node->in[0];
  if (plumb_tosa_ignores_nan(node, x)) {
    x = plumb_binary(b, PLUMB_EQUAL, x, combine(node, NULL, fn, without_nan(b, fn, x)));
    fn = PLUMB_MAX;
  }
  int axis = axis_of(node);
  MlirValue positions =
      plumb_squeeze(b, plumb_arg_extreme(b, fn, x, axis, false), plumb_axis(axis));
  return plumb_cast(b, positions, plumb_mlir_result_element(node, 0));
}

// The adaptive forms have the kernel, the strides and the padding as operands from `first` on.
static plumb_pooling pooling_of(const mlir_node *node, size_t first) {
  const int64_t *kernel = plumb_tosa_ints(node, first, "kernel", 2, 1);
  plumb_pooling pooling = {plumb_tosa_window(node, first + 1, 2),
                           {plumb_dim_of(node->b, kernel[0]), plumb_dim_of(node->b, kernel[1])}};
  plumb_require_one_window(node->b, plumb_mlir_input_of_rank(node, 0, 4), &pooling.window,
                           pooling.taps);
  return pooling;
}

static MlirValue lower_max_pool(plumb_builder *b, const mlir_node *node) {
  (void)b;
  plumb_pooling pooling = pooling_of(node, 1);
  return reduce(node, &pooling);
}

// The specification's division: by (2^30 + 1) * 2^k / count, where 2^k is at least the count.
static MlirValue divide_fixed(plumb_builder *b, MlirValue sum, MlirValue count) {
  MlirValue k = plumb_bit_length(b, plumb_plus(b, count, -1));
  MlirValue numerator = plumb_binary_from(b, PLUMB_SHIFT_LEFT, (1 << 30) + 1, k);
  MlirValue multiplier = plumb_cast(b, plumb_div(b, numerator, count), PLUMB_I32);
  return plumb_scale_fixed(b, sum, multiplier, plumb_plus(b, k, 30), false);
}

static MlirValue lower_average_pool(plumb_builder *b, const mlir_node *node) {
  MlirValue x = node->in[0];
  plumb_type type = plumb_mlir_result_element(node, 0);
  plumb_pooling pooling = pooling_of(node, 3);
  if (plumb_is_float(type))
    return plumb_cast(b, plumb_average_windows(b, plumb_widen(b, x), &pooling, NULL), type);
  x = plumb_less_zero_point(b, x, plumb_tosa_scalar(node, 1, "input_zp"), PLUMB_I32);
  MlirValue sum = plumb_reduce_windows(b, PLUMB_ADD, x, &pooling);
  MlirValue mean =
      divide_fixed(b, sum, plumb_count_in_windows(b, x, sum, &pooling, NULL, PLUMB_I64));
  return plumb_plus_zero_point(b, mean, plumb_tosa_scalar(node, 2, "output_zp"), type);
}

const mlir_op plumb_tosa_reductions[] = {
    {"tosa.argmax", lower_arg_extreme, 1, 0, PLUMB_MAX},
    {"tosa.argmin", lower_arg_extreme, 1, 0, PLUMB_MIN},
    {"tosa.avg_pool2d", lower_average_pool, 1, MLIR_MORE},
    {"tosa.avg_pool2d_adaptive", lower_average_pool, 6},
    {"tosa.max_pool2d", lower_max_pool, 1, 0, PLUMB_MAX},
    {"tosa.max_pool2d_adaptive", lower_max_pool, 4, 0, PLUMB_MAX},
    {"tosa.reduce_all", lower_reduce, 1, 0, PLUMB_AND},
    {"tosa.reduce_any", lower_reduce, 1, 0, PLUMB_OR},
    {"tosa.reduce_max", lower_reduce, 1, 0, PLUMB_MAX},
    {"tosa.reduce_min", lower_reduce, 1, 0, PLUMB_MIN},
    {"tosa.reduce_prod", lower_reduce, 1, 0, PLUMB_MUL},
    {"tosa.reduce_product", lower_reduce, 1, 0, PLUMB_MUL},
    {"tosa.reduce_sum", lower_reduce, 1, 0, PLUMB_ADD},
    {NULL},
};
