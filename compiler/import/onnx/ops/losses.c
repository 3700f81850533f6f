// losses.c: the losses of a classifier, whose scores are [n, classes, ...].
#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/formulas/statistics.h"
#include "import/onnx/ops.h"

enum { MEAN, SUM, NONE };

static MlirValue total(plumb_builder *b, MlirValue x) {
  return plumb_reduce_away(b, PLUMB_ADD, x, plumb_all_axes(b, x));
}

static MlirValue negative_log_likelihood(plumb_builder *b, const onnx_node *node, MlirValue logs) {
  const plumb_shape *scores = plumb_shape_of(b, logs);
  plumb_shape shape = {1, {scores->dims[0]}};
  plumb_add_axes(b, &shape, scores, 2, scores->rank);
  MlirValue labels = plumb_cast(b, plumb_input_of_shape(node, 1, &shape), PLUMB_I64);
  MlirValue counted = plumb_integer(b, PLUMB_BOOL, 1);
  if (plumb_attr(node, "ignore_index", ONNX_INT))
    counted = plumb_binary(b, PLUMB_NOT_EQUAL, labels,
                           plumb_integer(b, PLUMB_I64, plumb_attr_int(node, "ignore_index", 0)));
  labels =
      plumb_checked_positions(b, plumb_keep_if(b, counted, labels, 0), scores->dims[1], "a label");
  MlirValue picked = plumb_take_along_clamped(b, logs, plumb_insert_axes(b, labels, 1, 1), 1);
  MlirValue weights = plumb_input_of_shape(node, 2, &(plumb_shape){1, {scores->dims[1]}});
  weights = weights.ptr ? plumb_take_clamped(b, weights, labels, 0)
                        : plumb_full(b, plumb_type_of(b, logs), 1, &shape);
  MlirValue losses = plumb_mul(b, plumb_squeeze(b, picked, plumb_axis(1)), weights);
  losses = plumb_keep_if(b, counted, plumb_unary(b, PLUMB_NEG, losses), 0);
  int reduction = plumb_attr_choice(node, "reduction", "mean sum none");
  if (reduction == NONE) return losses;
  MlirValue sum = total(b, losses);
  return reduction == SUM ? sum
                          : plumb_div(b, sum, total(b, plumb_keep_if(b, counted, weights, 0)));
}

static MlirValue lower_likelihood(plumb_builder *b, const onnx_node *node) {
  return negative_log_likelihood(b, node, plumb_input_from_rank(node, 0, 2));
}

static MlirValue lower_cross_entropy(plumb_builder *b, const onnx_node *node) {
  node->out[1].tensor = plumb_log_softmax(b, plumb_input_from_rank(node, 0, 2), plumb_axis(1));
  return negative_log_likelihood(b, node, node->out[1].tensor);
}

const onnx_op plumb_onnx_losses[] = {
    {"NegativeLogLikelihoodLoss", lower_likelihood, "Ti|T", ONNX_REALS, "ignore_index reduction"},
    {"SoftmaxCrossEntropyLoss", lower_cross_entropy, "Ti|T", ONNX_REALS, "ignore_index reduction",
     .more_outputs = 1},
    {NULL},
};
