// scores.h: what the predictors of ai.onnx.ml share: their rows of features, and the way from raw
// scores, which are [rows, classes or targets], to their outputs.
#ifndef PLUMB_IMPORT_ONNX_ML_SCORES_H
#define PLUMB_IMPORT_ONNX_ML_SCORES_H

#include "import/onnx/ml/lists.h"

// In the order of TreeEnsemble's codes.
typedef enum ml_transform {
  ML_NONE,
  ML_SOFTMAX,
  ML_LOGISTIC,
  ML_SOFTMAX_ZERO,
  ML_PROBIT,
  ML_TRANSFORM_COUNT,
} ml_transform;

// Input 0 as [rows, features], where a vector is one row. It is f64 if the input is, and else f32.
MlirValue plumb_ml_rows(const onnx_node *node);
// The same in f32, which must have this many features.
MlirValue plumb_ml_rows_of(const onnx_node *node, size_t features);

// The attribute "post_transform", where that is a string.
ml_transform plumb_ml_post_transform(const onnx_node *node);
MlirValue plumb_ml_transform(plumb_builder *b, ml_transform transform, MlirValue scores);
// [rows, 2] from the second class's score s, which is [rows, 1]. The first class has 1 - s where s
// is a probability, and -s where it is a margin. The transform decides which it is, and with none
// `is_probability` does.
MlirValue plumb_ml_both_classes(plumb_builder *b, ml_transform transform, MlirValue score,
                                bool is_probability);

// The labels of a classifier, of which there is at least one.
ml_list plumb_ml_class_labels(const onnx_node *node);
// [rows]: the first class with the largest score, and whether a score [rows, 1] is above a limit.
MlirValue plumb_ml_best_class(plumb_builder *b, MlirValue scores);
MlirValue plumb_ml_class_above(plumb_builder *b, MlirValue score, double limit);
// Gives a classifier its outputs: the label of each row's class, and the transformed scores.
MlirValue plumb_ml_classify(const onnx_node *node, MlirValue classes, MlirValue scores);

#endif
