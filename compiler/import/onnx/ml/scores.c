#include "import/onnx/ml/scores.h"

#include "import/formulas/axes.h"
#include "import/formulas/expression.h"
#include "import/formulas/indexing.h"
#include "import/formulas/statistics.h"

MlirValue plumb_ml_rows(const onnx_node *node) {
  plumb_builder *b = node->b;
  MlirValue x = plumb_rank_of(b, node->in[0]) == 1 ? plumb_insert_axes(b, node->in[0], 0, 1)
                                                   : plumb_input_of_rank(node, 0, 2);
  return plumb_type_of(b, x) == PLUMB_F64 ? x : plumb_cast(b, x, PLUMB_F32);
}

MlirValue plumb_ml_rows_of(const onnx_node *node, size_t features) {
  plumb_builder *b = node->b;
  MlirValue x = plumb_cast(b, plumb_ml_rows(node), PLUMB_F32);
  plumb_shape shape = {2, {plumb_size_of(b, x, 0), plumb_dim_of(b, (int64_t)features)}};
  plumb_require_equal(b, plumb_size_of(b, x, 1), shape.dims[1], "the number of features");
  return plumb_reshape(b, x, &shape);
}

ml_transform plumb_ml_post_transform(const onnx_node *node) {
  return (ml_transform)plumb_attr_choice(node, "post_transform",
                                         "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT");
}

// A softmax in which scores of zero take no part, and stay zero.
static MlirValue softmax_of_nonzero(plumb_builder *b, MlirValue scores) {
  MlirValue largest = plumb_reduce(b, PLUMB_MAX, scores, plumb_axis(1));
  MlirValue powers = plumb_express(b, "x, m: abs(x) <= 0.0000001 ? 0 : exp(x - m)",
                                   (MlirValue[]){scores, largest});
  return plumb_div(b, powers, plumb_reduce(b, PLUMB_ADD, powers, plumb_axis(1)));
}

// ONNX Runtime and ONNX's reference both invert erf by Winitzki's approximation with a = 0.147,
// which is within 0.2%. A model's recorded results are therefore those of this formula.
static const char probit[] =
    "p: x = 2 * p - 1; l = log((1 - x) * (1 + x)); v = 4.33075041 + 0.5 * l;"
    "y = 1.41421356 * sqrt(max(sqrt(v * v - l / 0.147) - v, 0)); x < 0 ? -y : y";

MlirValue plumb_ml_transform(plumb_builder *b, ml_transform transform, MlirValue scores) {
  switch (transform) {
    case ML_SOFTMAX: return plumb_softmax(b, scores, plumb_axis(1));
    case ML_LOGISTIC: return plumb_unary(b, PLUMB_SIGMOID, scores);
    case ML_SOFTMAX_ZERO: return softmax_of_nonzero(b, scores);
    case ML_PROBIT: return plumb_express(b, probit, &scores);
    default: return scores;
  }
}

MlirValue plumb_ml_both_classes(plumb_builder *b, ml_transform transform, MlirValue score,
                                bool is_probability) {
  if (transform != ML_NONE) is_probability = transform == ML_PROBIT;
  MlirValue other = plumb_binary_from(b, PLUMB_SUB, is_probability ? 1 : 0, score);
  MlirValue is_first = plumb_binary_with(b, PLUMB_EQUAL, plumb_iota(b, plumb_dim_of(b, 2)), 0);
  return plumb_ml_transform(b, transform, plumb_select(b, is_first, other, score));
}

ml_list plumb_ml_class_labels(const onnx_node *node) {
  ml_list labels = plumb_ml_list(node, "classlabels_ints classlabels_int64s");
  if (!labels.count) plumb_refuse(node->b, "it has no class labels");
  return labels;
}

MlirValue plumb_ml_best_class(plumb_builder *b, MlirValue scores) {
  return plumb_flatten(b, plumb_arg_extreme(b, PLUMB_MAX, scores, 1, false));
}

MlirValue plumb_ml_class_above(plumb_builder *b, MlirValue score, double limit) {
  return plumb_flatten(b, plumb_cast(b, plumb_binary_from(b, PLUMB_LESS, limit, score), PLUMB_I64));
}

MlirValue plumb_ml_classify(const onnx_node *node, MlirValue classes, MlirValue scores) {
  plumb_builder *b = node->b;
  node->out[1].tensor = plumb_cast(b, scores, PLUMB_F32);
  MlirValue labels = plumb_ml_tensor(b, plumb_ml_class_labels(node), PLUMB_I64);
  return plumb_take_clamped(b, labels, classes, 0);
}
