// forest_layout.c: makes each node's test into splits of the one form `key > threshold`.
//
// A test cuts the line of keys into intervals, which lead to its two children in turn. An
// inequality has one cut, an equality two, and a set two for each run of members. A binary search
// over the cuts finds the interval. Each split owns two slots, which hold copies of the splits or
// leaves that follow it, so a node with several parents costs nothing more.
#include <math.h>
#include <stdlib.h>

#include "import/onnx/ml/forest.h"
#include "import/onnx/ml/keys.h"

typedef enum progress { UNSEEN, OPEN, DONE } progress;

typedef struct planner {
  plumb_builder *b;
  const ml_forest *forest;
  plumb_type type;
  ml_layout layout;
  plumb_table column_numbers;  // Counted from 1.
  ml_slot *entries;            // For each node that is done: its first split, or itself as a leaf.
  progress *progress;
  PLUMB_LIST(size_t) stack;  // Trees are deeper than the C stack.
  PLUMB_LIST(int64_t) cuts;  // Of the current test, ascending. Each is the last key of an interval.
} planner;

static int64_t common_target(int64_t x, int64_t y) {
  if (x == ML_NO_TARGET || x == y) return y;
  return y == ML_NO_TARGET ? x : ML_MANY_TARGETS;
}

static ml_slot leaf_of(const planner *p, const ml_weight *weights) {
  ml_slot leaf = {.threshold = p->type == PLUMB_F64 ? INT64_MAX : INT32_MAX,
                  .target = ML_NO_TARGET,
                  .weights = weights};
  for (const ml_weight *w = weights; w; w = w->next)
    leaf.target = common_target(leaf.target, (int64_t)w->target);
  return leaf;
}

static void store(planner *p, size_t position, ml_slot slot) {
  if (!slot.depth) slot.children = position;
  p->layout.slots.items[position] = slot;
}

static void append(planner *p, ml_slot slot) {
  PLUMB_PUSH(p->b->arena, p->layout.slots, slot);
  store(p, p->layout.slots.count - 1, slot);
}

static size_t column_of(planner *p, ml_column column) {
  size_t key[] = {column.feature, column.missing_is_high};
  size_t *number = plumb_table_record(&p->column_numbers, key, sizeof key, sizeof *number);
  if (!*number) {
    PLUMB_PUSH(p->b->arena, p->layout.columns, column);
    *number = p->layout.columns.count;
  }
  return *number - 1;
}

static int compare_reals(const void *x, const void *y) {
  return (*(const double *)x > *(const double *)y) - (*(const double *)x < *(const double *)y);
}

// Finds the test's cuts, and returns whether it is true below the first.
static bool find_cuts(planner *p, const ml_tree_node *node) {
  plumb_arena *arena = p->b->arena;
  p->cuts.count = 0;
  if (!node->value_count || isnan(node->values[0])) return node->mode == ML_NEQ;
  qsort(node->values, node->value_count, sizeof(double), compare_reals);
  for (size_t i = 0; i < node->value_count; i++) {
    if (i && node->values[i] == node->values[i - 1]) continue;
    int64_t before = plumb_ceil_key(p->type, node->values[i]) - 1,
            last = plumb_floor_key(p->type, node->values[i]);
    if (node->mode != ML_LEQ && node->mode != ML_GT) PLUMB_PUSH(arena, p->cuts, before);
    if (node->mode != ML_LT && node->mode != ML_GTE) PLUMB_PUSH(arena, p->cuts, last);
  }
  return node->mode == ML_LEQ || node->mode == ML_LT || node->mode == ML_NEQ;
}

// The search among intervals `first` to `last`, of which number i leads to sides[i % 2].
static ml_slot search(planner *p, size_t column, const ml_slot *sides, size_t first, size_t last) {
  if (first == last) return sides[first % 2];
  size_t middle = first + (last - first) / 2;
  ml_slot low = search(p, column, sides, first, middle);
  ml_slot high = search(p, column, sides, middle + 1, last);
  ml_slot split = {.column = column,
                   .threshold = p->cuts.items[middle],
                   .children = p->layout.slots.count,
                   .depth = 1 + (low.depth > high.depth ? low.depth : high.depth),
                   .target = common_target(low.target, high.target)};
  append(p, low);
  append(p, high);
  return split;
}

static ml_slot entry_of(planner *p, const ml_tree_node *node) {
  if (node->mode == ML_LEAF) return leaf_of(p, node->weights);
  bool starts_true = find_cuts(p, node);
  ml_slot sides[2];
  sides[!starts_true] = p->entries[node->if_true];
  sides[starts_true] = p->entries[node->if_false];
  // A missing value joins the last interval or the first. If both lead the wrong way, it gets one
  // of its own, above infinity. It differs from every threshold, so it always passes ML_NEQ.
  bool missing_is_true = node->missing_is_true || node->mode == ML_NEQ;
  bool has_even_cuts = p->cuts.count % 2 == 0;
  if (has_even_cuts && missing_is_true != starts_true)
    PLUMB_PUSH(p->b->arena, p->cuts, plumb_floor_key(p->type, INFINITY));
  ml_column column = {node->feature, has_even_cuts || missing_is_true != starts_true};
  return search(p, column_of(p, column), sides, 0, p->cuts.count);
}

// Lays out the nodes below `start`, children first, so that each subtree is contiguous.
static void lay_out_from(planner *p, size_t start) {
  PLUMB_PUSH(p->b->arena, p->stack, start);
  while (p->stack.count) {
    size_t at = p->stack.items[p->stack.count - 1];
    const ml_tree_node *node = &p->forest->nodes[at];
    if (p->progress[at] != UNSEEN || node->mode == ML_LEAF) {
      if (p->progress[at] != DONE) p->entries[at] = entry_of(p, node);
      p->progress[at] = DONE;
      p->stack.count--;
      continue;
    }
    p->progress[at] = OPEN;
    if (p->progress[node->if_true] == OPEN || p->progress[node->if_false] == OPEN)
      plumb_refuse(p->b, "a tree has a cycle, through entry %zu of the lists of nodes", at);
    PLUMB_PUSH(p->b->arena, p->stack, node->if_false);
    PLUMB_PUSH(p->b->arena, p->stack, node->if_true);
  }
}

ml_layout plumb_lay_out_forest(plumb_builder *b, const ml_forest *forest, plumb_type type) {
  plumb_arena *scratch = plumb_arena_within(b->arena);
  planner p = {.b = b,
               .forest = forest,
               .type = type,
               .column_numbers.arena = b->arena,
               .entries = PLUMB_NEW(scratch, ml_slot, forest->node_count),
               .progress = PLUMB_NEW(scratch, progress, forest->node_count)};
  // Trees of inequalities need exactly this many.
  p.layout.slots.capacity = forest->node_count + 1;
  p.layout.slots.items = PLUMB_NEW(b->arena, ml_slot, p.layout.slots.capacity);
  for (size_t i = 0; i <= forest->roots.count; i++) append(&p, leaf_of(&p, NULL));
  for (size_t i = 0; i < forest->roots.count; i++) {
    lay_out_from(&p, forest->roots.items[i]);
    store(&p, i + 1, p.entries[forest->roots.items[i]]);
  }
  // Nodes that no root leads to are searched for cycles, and then dropped.
  ml_layout reached = p.layout;
  for (size_t i = 0; i < forest->node_count; i++) lay_out_from(&p, i);
  plumb_arena_free(scratch);
  return reached;
}
