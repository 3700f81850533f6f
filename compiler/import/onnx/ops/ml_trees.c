// ml_trees.c: the tree ensembles of ai.onnx.ml. ml/forest.h says how they are evaluated.
#include "import/onnx/ml/forest.h"
#include "import/onnx/ml/scores.h"
#include "import/onnx/ops.h"

// In the order of TreeEnsemble's codes.
typedef enum aggregate { AVERAGE, SUM, MIN, MAX, AGGREGATE_COUNT } aggregate;

static MlirValue aggregate_trees(const onnx_node *node, ml_forest *forest, aggregate how) {
  plumb_builder *b = node->b;
  if (how == MIN || how == MAX) forest->combine = how == MIN ? PLUMB_MIN : PLUMB_MAX;
  MlirValue scores = plumb_forest_scores(b, forest, plumb_ml_rows(node));
  if (how != AVERAGE || !forest->roots.count) return scores;
  return plumb_binary_with(b, PLUMB_DIV, scores, (double)forest->roots.count);
}

static const char base_values[] = "base_values base_values_as_tensor";

static MlirValue add_base(plumb_builder *b, MlirValue scores, ml_list base) {
  if (!base.count) return scores;
  return plumb_add(b, scores, plumb_ml_tensor(b, base, plumb_type_of(b, scores)));
}

static MlirValue lower_regressor(plumb_builder *b, const onnx_node *node) {
  size_t targets = (size_t)plumb_attr_positive(node, "n_targets", 1);
  ml_forest forest = plumb_read_forest_by_ids(node, "target", targets);
  const onnx_attribute *name = plumb_attr(node, "aggregate_function", ONNX_STRING);
  int how = name ? plumb_choose(node, name->name, name->strings[0], "AVERAGE SUM MIN MAX") : SUM;
  MlirValue scores = aggregate_trees(node, &forest, (aggregate)how);
  scores = add_base(b, scores, plumb_ml_optional_list_of(node, base_values, targets));
  return plumb_cast(b, plumb_ml_transform(b, plumb_ml_post_transform(node), scores), PLUMB_F32);
}

static bool is_never_negative(ml_list list) {
  for (size_t i = 0; i < list.count; i++)
    if (plumb_ml_real(&list, i) < 0) return false;
  return true;
}

static bool is_always(ml_list list, double value) {
  for (size_t i = 0; i < list.count; i++)
    if (plumb_ml_real(&list, i) != value) return false;
  return true;
}

// Exporters write a binary classifier with one score, which they file under class 0 although it is
// that of the second label. It is a probability if no weight is negative, and otherwise a margin.
static MlirValue lower_classifier(plumb_builder *b, const onnx_node *node) {
  size_t classes = plumb_ml_class_labels(node).count;
  ml_list ids = plumb_ml_list(node, "class_ids"), base = plumb_ml_list(node, base_values);
  ml_transform transform = plumb_ml_post_transform(node);
  bool has_one_score = classes == 2 && is_always(ids, 0);
  ml_forest forest = plumb_read_forest_by_ids(node, "class", has_one_score ? 1 : classes);
  forest.counts_votes =
      is_never_negative(plumb_ml_list(node, "class_weights class_weights_as_tensor"));
  if (has_one_score && base.count == 2) base.count = 1;
  else plumb_ml_optional_list_of(node, base_values, forest.target_count);
  MlirValue scores = add_base(b, aggregate_trees(node, &forest, SUM), base);

  bool is_probability = transform == ML_PROBIT || (transform == ML_NONE && forest.counts_votes);
  double limit = is_probability ? 0.5 : 0;
  if (has_one_score) {
    MlirValue best = plumb_ml_class_above(b, scores, limit);
    return plumb_ml_classify(node, best,
                             plumb_ml_both_classes(b, transform, scores, is_probability));
  }
  // Where only class 1 has weights, there is no other score to compare its own with.
  plumb_dim one = plumb_dim_of(b, 1);
  MlirValue best = classes == 2 && is_always(ids, 1)
                       ? plumb_ml_class_above(b, plumb_narrow(b, scores, 1, one, one), limit)
                       : plumb_ml_best_class(b, scores);
  return plumb_ml_classify(node, best, plumb_ml_transform(b, transform, scores));
}

static int code_in(const onnx_node *node, const char *name, int fallback, size_t limit) {
  if (!plumb_attr(node, name, ONNX_INT)) return fallback;
  ml_list code = plumb_ml_list(node, name);
  return (int)plumb_ml_index(node, &code, 0, limit);
}

static MlirValue lower_ensemble(plumb_builder *b, const onnx_node *node) {
  ml_forest forest = plumb_read_forest_by_positions(node);
  aggregate how = (aggregate)code_in(node, "aggregate_function", SUM, AGGREGATE_COUNT);
  int transform = code_in(node, "post_transform", ML_NONE, ML_TRANSFORM_COUNT);
  return plumb_ml_transform(b, (ml_transform)transform, aggregate_trees(node, &forest, how));
}

#define NODES                                                        \
  "nodes_falsenodeids nodes_featureids nodes_hitrates nodes_modes! " \
  "nodes_missing_value_tracks_true nodes_truenodeids post_transform "
#define NODES_BY_IDS                                                          \
  NODES                                                                       \
  "base_values base_values_as_tensor nodes_hitrates_as_tensor nodes_nodeids " \
  "nodes_treeids nodes_values nodes_values_as_tensor "

const onnx_op plumb_onnx_ml_trees[] = {
    {"ai.onnx.ml.TreeEnsemble", lower_ensemble, "T", ONNX_REALS,
     NODES "aggregate_function leaf_targetids leaf_weights membership_values n_targets "
           "nodes_falseleafs nodes_splits nodes_trueleafs tree_roots!"},
    {"ai.onnx.ml.TreeEnsembleClassifier", lower_classifier, "T", PLUMB_NUMBERS,
     NODES_BY_IDS "class_ids class_nodeids class_treeids class_weights class_weights_as_tensor "
                  "classlabels_int64s",
     .more_outputs = 1},
    {"ai.onnx.ml.TreeEnsembleRegressor", lower_regressor, "T", PLUMB_NUMBERS,
     NODES_BY_IDS "aggregate_function n_targets target_ids target_nodeids target_treeids "
                  "target_weights target_weights_as_tensor"},
    {NULL},
};
