// forest_read.c: the nodes of a tree ensemble, from the attributes of either of its forms.
#include <inttypes.h>
#include <math.h>

#include "import/onnx/ml/forest.h"

static const char modes[] =
    "BRANCH_LEQ BRANCH_LT BRANCH_GTE BRANCH_GT BRANCH_EQ BRANCH_NEQ BRANCH_MEMBER LEAF";

// Reads what both forms say of the first `count` nodes, whose modes are already set.
static void read_tests(const onnx_node *node, ml_forest *forest, size_t count) {
  ml_list features = plumb_ml_list_of(node, "nodes_featureids", count);
  ml_list thresholds =
      plumb_ml_list_of(node, "nodes_values nodes_values_as_tensor nodes_splits", count);
  ml_list missing = plumb_ml_optional_list_of(node, "nodes_missing_value_tracks_true", count);
  double *values = PLUMB_NEW(node->b->arena, double, count);
  for (size_t i = 0; i < count; i++) {
    ml_tree_node *each = &forest->nodes[i];
    if (each->mode == ML_LEAF) continue;
    values[i] = plumb_ml_real(&thresholds, i);
    each->values = &values[i];
    each->value_count = 1;
    each->feature = plumb_ml_index(node, &features, i, INT32_MAX);
    each->missing_is_true = missing.count && plumb_ml_index(node, &missing, i, 2);
  }
}

static void add_weight(plumb_builder *b, ml_tree_node *leaf, size_t target, double value) {
  ml_weight weight = {.target = target, .value = value, .next = leaf->weights};
  leaf->weights = plumb_arena_copy(b->arena, &weight, sizeof weight);
}

typedef struct node_index {
  const onnx_node *node;
  ml_tree_node *nodes;
  plumb_table by_id;
} node_index;

static void **entry_of(node_index *index, int64_t tree, int64_t id) {
  return plumb_table_at(&index->by_id, (int64_t[]){tree, id}, 2 * sizeof(int64_t));
}

// The position of the node that entry `i` of the two lists names.
static size_t find_node(node_index *index, const ml_list *trees, const ml_list *ids, size_t i) {
  int64_t tree = plumb_ml_integer(index->node, trees, i),
          id = plumb_ml_integer(index->node, ids, i);
  const ml_tree_node *found = *entry_of(index, tree, id);
  if (!found)
    plumb_refuse(index->node->b,
                 "attribute '%s' names node %" PRId64 " of tree %" PRId64 ", which does not exist",
                 ids->name, id, tree);
  return (size_t)(found - index->nodes);
}

// A tree's root is its first node that is no child. Exporters may leave pruned nodes after it.
static void find_roots(const onnx_node *node, ml_forest *forest, const ml_list *trees) {
  plumb_arena *arena = node->b->arena;
  bool *is_child = PLUMB_NEW(arena, bool, forest->node_count);
  for (size_t i = 0; i < forest->node_count; i++) {
    const ml_tree_node *each = &forest->nodes[i];
    if (each->mode != ML_LEAF) is_child[each->if_true] = is_child[each->if_false] = true;
  }
  // A tree with no root has a cycle, which the layout refuses.
  plumb_table rooted = {.arena = arena};
  for (size_t i = 0; i < forest->node_count; i++) {
    if (is_child[i]) continue;
    int64_t tree = plumb_ml_integer(node, trees, i);
    void **entry = plumb_table_at(&rooted, &tree, sizeof tree);
    if (!*entry) PLUMB_PUSH(arena, forest->roots, i);
    *entry = forest;
  }
}

static void read_weights(node_index *index, const char *prefix, size_t target_count) {
  const onnx_node *node = index->node;
  plumb_arena *arena = node->b->arena;
  ml_list targets = plumb_ml_list(node, plumb_format(arena, "%s_ids", prefix));
  size_t count = targets.count;
  ml_list trees = plumb_ml_list_of(node, plumb_format(arena, "%s_treeids", prefix), count);
  ml_list ids = plumb_ml_list_of(node, plumb_format(arena, "%s_nodeids", prefix), count);
  ml_list weights = plumb_ml_list_of(
      node, plumb_format(arena, "%s_weights %s_weights_as_tensor", prefix, prefix), count);
  for (size_t i = 0; i < count; i++)
    add_weight(node->b, &index->nodes[find_node(index, &trees, &ids, i)],
               plumb_ml_index(node, &targets, i, target_count), plumb_ml_real(&weights, i));
}

ml_forest plumb_read_forest_by_ids(const onnx_node *node, const char *prefix, size_t target_count) {
  plumb_builder *b = node->b;
  const onnx_attribute *names = plumb_attr(node, "nodes_modes", ONNX_STRINGS);
  size_t count = names->count;
  ml_forest forest = {.nodes = PLUMB_NEW(b->arena, ml_tree_node, count),
                      .node_count = count,
                      .target_count = target_count,
                      .combine = PLUMB_ADD};
  ml_list trees = plumb_ml_list_of(node, "nodes_treeids", count),
          ids = plumb_ml_list_of(node, "nodes_nodeids", count),
          if_true = plumb_ml_list_of(node, "nodes_truenodeids", count),
          if_false = plumb_ml_list_of(node, "nodes_falsenodeids", count);
  node_index index = {node, forest.nodes, {.arena = plumb_arena_within(b->arena)}};
  for (size_t i = 0; i < count; i++) {
    int64_t tree = plumb_ml_integer(node, &trees, i), id = plumb_ml_integer(node, &ids, i);
    void **entry = entry_of(&index, tree, id);
    if (*entry) plumb_refuse(b, "tree %" PRId64 " has two nodes with the id %" PRId64, tree, id);
    *entry = &forest.nodes[i];
    forest.nodes[i].mode = (ml_mode)plumb_choose(node, "nodes_modes", names->strings[i], modes);
    if (forest.nodes[i].mode == ML_MEMBER)
      plumb_refuse(b, "only TreeEnsemble has the mode BRANCH_MEMBER");
  }
  read_tests(node, &forest, count);
  for (size_t i = 0; i < count; i++) {
    if (forest.nodes[i].mode == ML_LEAF) continue;
    forest.nodes[i].if_true = find_node(&index, &trees, &if_true, i);
    forest.nodes[i].if_false = find_node(&index, &trees, &if_false, i);
  }
  find_roots(node, &forest, &trees);
  read_weights(&index, prefix, target_count);
  plumb_arena_free(index.by_id.arena);
  return forest;
}

// The sets lie in the order of their nodes, and each ends in a NaN.
static void read_sets(const onnx_node *node, ml_forest *forest) {
  ml_list members = plumb_ml_list(node, "membership_values");
  double *values = PLUMB_NEW(node->b->arena, double, members.count);
  for (size_t i = 0; i < members.count; i++) values[i] = plumb_ml_real(&members, i);
  size_t next = 0;
  for (size_t i = 0; i < forest->node_count; i++) {
    ml_tree_node *each = &forest->nodes[i];
    if (each->mode != ML_MEMBER) continue;
    if (next >= members.count)
      plumb_refuse(node->b, "attribute 'membership_values' has no set for node %zu", i);
    each->values = &values[next];
    for (each->value_count = 0; next < members.count && !isnan(values[next]); next++)
      each->value_count++;
    next++;
  }
  if (next < members.count)
    plumb_refuse(node->b, "attribute 'membership_values' has more sets than nodes that test one");
}

// The position of the child on one side of each split. The leaves follow the splits.
static size_t *read_children(const onnx_node *node, const char *side, size_t splits,
                             size_t leaves) {
  plumb_arena *arena = node->b->arena;
  ml_list ids = plumb_ml_list_of(node, plumb_format(arena, "nodes_%snodeids", side), splits);
  ml_list is_leaf = plumb_ml_list_of(node, plumb_format(arena, "nodes_%sleafs", side), splits);
  size_t *children = PLUMB_NEW(arena, size_t, splits);
  for (size_t i = 0; i < splits; i++)
    children[i] = plumb_ml_index(node, &is_leaf, i, 2)
                      ? splits + plumb_ml_index(node, &ids, i, leaves)
                      : plumb_ml_index(node, &ids, i, splits);
  return children;
}

ml_forest plumb_read_forest_by_positions(const onnx_node *node) {
  plumb_builder *b = node->b;
  ml_list codes = plumb_ml_list(node, "nodes_modes"), roots = plumb_ml_list(node, "tree_roots"),
          targets = plumb_ml_list(node, "leaf_targetids"),
          weights = plumb_ml_list_of(node, "leaf_weights", targets.count);
  size_t splits = codes.count, leaves = targets.count;
  ml_forest forest = {.nodes = PLUMB_NEW(b->arena, ml_tree_node, splits + leaves),
                      .node_count = splits + leaves,
                      .target_count = (size_t)plumb_attr_positive(node, "n_targets", 1),
                      .combine = PLUMB_ADD};
  const size_t *if_true = read_children(node, "true", splits, leaves),
               *if_false = read_children(node, "false", splits, leaves);
  for (size_t i = 0; i < splits; i++)
    forest.nodes[i] = (ml_tree_node){.mode = (ml_mode)plumb_ml_index(node, &codes, i, ML_LEAF),
                                     .if_true = if_true[i],
                                     .if_false = if_false[i]};
  for (size_t i = 0; i < leaves; i++) {
    ml_tree_node *leaf = &forest.nodes[splits + i];
    leaf->mode = ML_LEAF;
    add_weight(b, leaf, plumb_ml_index(node, &targets, i, forest.target_count),
               plumb_ml_real(&weights, i));
  }
  read_tests(node, &forest, splits);
  read_sets(node, &forest);
  for (size_t i = 0; i < roots.count; i++)
    PLUMB_PUSH(b->arena, forest.roots, plumb_ml_index(node, &roots, i, splits));
  return forest;
}
