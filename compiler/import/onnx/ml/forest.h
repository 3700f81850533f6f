// forest.h: a tree ensemble, from the attributes of either of its forms to its scores.
//
// forest_read.c gives the nodes as the model has them. forest_layout.c makes every test the same
// comparison of integers, in a table of *slots*. forest_scores.c then moves all rows down all trees
// together, by gathers from that table:
//
//   slot[row, tree] = root[tree]
//   for each level
//     split = slots[slot]
//     slot = split.children + (keys[row, split.column] > split.threshold)
//   scores[row, target] = Σ over trees of weights[slot, target]
//
// A leaf is its own child, so a row that arrives early stays there. The trees themselves are data,
// so the code does not grow with them.
#ifndef PLUMB_IMPORT_ONNX_ML_FOREST_H
#define PLUMB_IMPORT_ONNX_ML_FOREST_H

#include "import/onnx/ml/lists.h"

// In the order of TreeEnsemble's codes.
typedef enum ml_mode { ML_LEQ, ML_LT, ML_GTE, ML_GT, ML_EQ, ML_NEQ, ML_MEMBER, ML_LEAF } ml_mode;

typedef struct ml_weight {
  size_t target;
  double value;
  const struct ml_weight *next;
} ml_weight;

typedef struct ml_tree_node {
  ml_mode mode;
  bool missing_is_true;
  size_t feature;
  double *values;  // The threshold, or the members of the set.
  size_t value_count;
  size_t if_true, if_false;  // Positions among the forest's nodes.
  const ml_weight *weights;  // Of a leaf.
} ml_tree_node;

typedef struct ml_forest {
  ml_tree_node *nodes;
  size_t node_count;
  PLUMB_LIST(size_t) roots;
  size_t target_count;
  plumb_fn combine;   // Add, min or max. A target that no tree gives a weight scores 0.
  bool counts_votes;  // Equal sums must tie, in whatever order their weights are added.
} ml_forest;

// TreeEnsembleClassifier and TreeEnsembleRegressor, whose leaves' attributes begin with `prefix`.
ml_forest plumb_read_forest_by_ids(const onnx_node *node, const char *prefix, size_t target_count);
// TreeEnsemble.
ml_forest plumb_read_forest_by_positions(const onnx_node *node);

enum { ML_NO_TARGET = -1, ML_MANY_TARGETS = -2 };

typedef struct ml_slot {
  size_t column;
  int64_t threshold;
  size_t children;  // The first of two adjacent slots, or for a leaf the slot itself.
  size_t depth;     // The most splits from here to a leaf.
  int64_t target;   // The only one that the leaves below have weights for.
  const ml_weight *weights;
} ml_slot;

// A feature as keys, with a missing value below or above every threshold.
typedef struct ml_column {
  size_t feature;
  bool missing_is_high;
} ml_column;

// Slot 0 is a leaf with no weights, and the roots follow it in order.
typedef struct ml_layout {
  PLUMB_LIST(ml_slot) slots;
  PLUMB_LIST(ml_column) columns;
} ml_layout;

// `type` is that of the features. Refuses a cycle.
ml_layout plumb_lay_out_forest(plumb_builder *b, const ml_forest *forest, plumb_type type);

// [rows, targets] from [rows, features], both f32 or both f64.
MlirValue plumb_forest_scores(plumb_builder *b, const ml_forest *forest, MlirValue x);

#endif
