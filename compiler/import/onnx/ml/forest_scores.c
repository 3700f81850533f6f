// forest_scores.c: the operations that evaluate a forest. forest.h shows their loop.
#include <math.h>
#include <stdlib.h>

#include "import/formulas/axes.h"
#include "import/formulas/indexing.h"
#include "import/onnx/ml/forest.h"
#include "import/onnx/ml/keys.h"
#include "ir/tensor/control.h"

// The descent of deeper trees ends early, once every row is at its leaves.
enum { MAX_FIXED_LEVELS = 48, LEVELS_PER_CHECK = 16 };
// Rows descend in blocks of about this many slots, so that temporaries do not grow with the batch.
enum { SLOTS_PER_BLOCK = 1 << 20 };
// Trees up to this depth are not worth a further launch to part them from shallower ones.
enum { SHALLOW = 8 };
enum { LANES = 16 };  // The keys in the widest vector.
// Up to this many targets, a table with a weight for each is little larger than the model.
enum { FEW_TARGETS = 8 };

typedef struct evaluation {
  plumb_builder *b;
  const ml_forest *forest;
  ml_layout layout;
  MlirValue keys;  // [rows, columns].

  // By slot. A link is the children's slot, above `column_bits` that hold the column. Where a link
  // and a threshold fit in 32 bits each, `links` holds both, so a level takes one gather fewer.
  MlirValue links, thresholds;
  int column_bits;

  // The weights are multiplied by `scale`, and combined in `sum_type`.
  plumb_type sum_type;
  double scale;
  plumb_number identity;
  bool leaves_have_one_target;
  MlirValue own_weights, own_targets;   // By slot, for leaves that have one target.
  MlirValue leaf_numbers, all_weights;  // By slot, and [leaves, targets]. Made when first needed.
} evaluation;

static MlirValue keys_of_columns(const evaluation *e, MlirValue x) {
  plumb_builder *b = e->b;
  size_t count = e->layout.columns.count;
  plumb_type key = plumb_key_type(plumb_type_of(b, x));
  int64_t highest = key == PLUMB_I64 ? INT64_MAX : INT32_MAX;
  plumb_number *features = plumb_ml_numbers(b, count, 1), *missing = plumb_ml_numbers(b, count, 1);
  for (size_t i = 0; i < count; i++) {
    ml_column column = e->layout.columns.items[i];
    features[i].integer = (int64_t)column.feature;
    missing[i].integer = column.missing_is_high ? highest : -highest;
  }
  x = plumb_take_clamped(b, x, plumb_ml_table(b, PLUMB_I64, count, features), 1);
  return plumb_keys_of(b, x, plumb_ml_table(b, key, count, missing));
}

static void tabulate_splits(evaluation *e, plumb_type key) {
  plumb_builder *b = e->b;
  size_t count = e->layout.slots.count;
  if (count > INT32_MAX) plumb_unsupported(b, "its trees have more than 2^31 nodes");
  while ((size_t)1 << e->column_bits < e->layout.columns.count) e->column_bits++;
  bool is_packed = key == PLUMB_I32 && count << e->column_bits <= INT32_MAX;
  plumb_number *links = plumb_ml_numbers(b, count, 1), *thresholds = plumb_ml_numbers(b, count, 1);
  for (size_t i = 0; i < count; i++) {
    const ml_slot *slot = &e->layout.slots.items[i];
    size_t link = slot->children << e->column_bits | slot->column;
    links[i].integer = (int64_t)(is_packed ? link << 32 | (uint32_t)slot->threshold : link);
    thresholds[i].integer = slot->threshold;
  }
  e->links = plumb_ml_table(b, PLUMB_I64, count, links);
  if (!is_packed) e->thresholds = plumb_ml_table(b, key, count, thresholds);
}

// Slots are i32 between gathers, since a kernel that stores i64 has vectors of half as many lanes.
static MlirValue look_up(plumb_builder *b, MlirValue table, MlirValue slots) {
  return plumb_take_clamped(b, table, plumb_cast(b, slots, PLUMB_I64), 0);
}

// The slots one level below `slots`, which are [rows, ...].
static MlirValue descend_once(const evaluation *e, MlirValue slots) {
  plumb_builder *b = e->b;
  MlirValue link = look_up(b, e->links, slots), threshold;
  if (e->thresholds.ptr) {
    threshold = look_up(b, e->thresholds, slots);
  } else {
    threshold = plumb_cast(b, link, PLUMB_I32);
    link = plumb_cast(b, plumb_binary_with(b, PLUMB_SHIFT_RIGHT, link, 32), PLUMB_I32);
  }
  MlirValue column = plumb_binary_with(b, PLUMB_AND, link, ldexp(1, e->column_bits) - 1);
  column = plumb_cast(b, column, PLUMB_I64);
  MlirValue by_column =
      plumb_insert_axes(b, plumb_move_axis(b, e->keys, 1, 0), 2, plumb_rank_of(b, slots) - 1);
  MlirValue key = plumb_gather(b, by_column, 1, &column);
  MlirValue is_high = plumb_cast(b, plumb_binary(b, PLUMB_LESS, threshold, key), PLUMB_I32);
  MlirValue children = plumb_binary_with(b, PLUMB_SHIFT_RIGHT, link, e->column_bits);
  return plumb_add(b, plumb_cast(b, children, PLUMB_I32), is_high);
}

// Each level is a trip of a loop, and so a kernel. The gathers of neighbouring trees then overlap,
// which is twice as fast as a kernel of many levels, where each gather waits for the one before.
static MlirValue descend_by(const evaluation *e, MlirValue slots, size_t levels) {
  if (!levels) return slots;
  plumb_region loop = plumb_loop_begin(e->b, plumb_dim_of(e->b, (int64_t)levels), false, 1, &slots);
  slots = descend_once(e, loop.values[0]);
  plumb_loop_end(e->b, &loop, 0, &slots);
  return loop.values[0];
}

// [rows, ...]: the leaf that each row reaches from each of the roots.
static MlirValue descend(const evaluation *e, MlirValue roots, size_t depth) {
  plumb_builder *b = e->b;
  MlirValue slots = plumb_insert_axes(b, roots, 0, 1);
  plumb_shape shape = *plumb_shape_of(b, slots);
  shape.dims[0] = plumb_size_of(b, e->keys, 0);
  slots = plumb_broadcast(b, slots, &shape);
  if (depth <= MAX_FIXED_LEVELS)
    return depth ? descend_by(e, descend_once(e, slots), depth - 1) : slots;
  plumb_dim trips = plumb_dim_ceil_div(plumb_dim_of(b, (int64_t)depth), LEVELS_PER_CHECK);
  plumb_region loop =
      plumb_loop_begin(b, trips, true, 2, (MlirValue[]){plumb_integer(b, PLUMB_BOOL, 1), slots});
  slots = descend_by(e, loop.values[1], LEVELS_PER_CHECK);
  MlirValue moved = plumb_binary(b, PLUMB_NOT_EQUAL, slots, loop.values[1]);
  moved = plumb_reduce_away(b, PLUMB_OR, moved, plumb_all_axes(b, moved));
  plumb_loop_end(b, &loop, 0, (MlirValue[]){moved, slots});
  return loop.values[1];
}

// A random forest's classes often get equally many votes, and the first of them must then win. In
// floats the order of the additions would decide, so votes are summed in fixed point if that holds
// them exactly.
static void choose_sum_type(evaluation *e, plumb_type type) {
  e->sum_type = type;
  e->scale = 1;
  if (!e->forest->counts_votes) return;
  double largest = 0;
  for (size_t i = 0; i < e->forest->node_count; i++) {
    double total = 0;
    for (const ml_weight *w = e->forest->nodes[i].weights; w; w = w->next) total += fabs(w->value);
    largest = fmax(largest, total);
  }
  double bound = largest * (double)e->forest->roots.count;
  // Outside this range the scale would not be a normal f32.
  if (!(bound > 0x1p-32 && bound < 0x1p32)) return;
  double scale = ldexp(1, 61 - ilogb(bound));
  for (size_t i = 0; i < e->forest->node_count; i++)
    for (const ml_weight *w = e->forest->nodes[i].weights; w; w = w->next)
      if (w->value * scale != floor(w->value * scale)) return;
  e->sum_type = PLUMB_I64;
  e->scale = scale;
}

static void combine_into(const evaluation *e, plumb_number *total, const ml_weight *weight) {
  plumb_number operands[] = {*total, {.real = weight->value}};
  if (e->sum_type == PLUMB_I64) operands[1].integer = (int64_t)(weight->value * e->scale);
  *total = plumb_evaluate(e->forest->combine, e->sum_type, e->sum_type, operands);
}

static void tabulate_own_weights(evaluation *e) {
  size_t count = e->layout.slots.count;
  plumb_number *weights = plumb_ml_numbers(e->b, count, 1),
               *targets = plumb_ml_numbers(e->b, count, 1);
  for (size_t i = 0; i < count; i++) {
    const ml_slot *slot = &e->layout.slots.items[i];
    weights[i] = e->identity;
    targets[i].integer = slot->target;
    for (const ml_weight *w = slot->weights; w; w = w->next) combine_into(e, &weights[i], w);
  }
  e->own_weights = plumb_ml_table(e->b, e->sum_type, count, weights);
  e->own_targets = plumb_ml_table(e->b, PLUMB_I32, count, targets);
}

// Row 0 serves the slots that have no weights.
static void tabulate_all_weights(evaluation *e) {
  plumb_builder *b = e->b;
  size_t count = e->layout.slots.count, targets = e->forest->target_count, leaves = 1;
  plumb_number *numbers = plumb_ml_numbers(b, count, 1);
  for (size_t i = 0; i < count; i++)
    if (e->layout.slots.items[i].weights) numbers[i].integer = (int64_t)leaves++;
  plumb_number *weights = plumb_ml_numbers(b, leaves, targets);
  for (size_t i = 0; i < leaves * targets; i++) weights[i] = e->identity;
  for (size_t i = 0; i < count; i++)
    for (const ml_weight *w = e->layout.slots.items[i].weights; w; w = w->next)
      combine_into(e, &weights[(size_t)numbers[i].integer * targets + w->target], w);
  e->leaf_numbers = plumb_ml_table(b, PLUMB_I32, count, numbers);
  plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){(int64_t)leaves, (int64_t)targets});
  e->all_weights =
      plumb_reshape(b, plumb_ml_table(b, e->sum_type, leaves * targets, weights), &shape);
}

// [rows, trees, targets], from the leaves [rows, trees].
static MlirValue weights_for_every_target(evaluation *e, MlirValue leaves) {
  plumb_builder *b = e->b;
  if (e->leaves_have_one_target && e->forest->target_count > FEW_TARGETS) {
    if (!e->own_weights.ptr) tabulate_own_weights(e);
    MlirValue own = plumb_insert_axes(b, look_up(b, e->own_targets, leaves), 2, 1);
    MlirValue all = plumb_iota(b, plumb_dim_of(b, (int64_t)e->forest->target_count));
    MlirValue is_own = plumb_binary(b, PLUMB_EQUAL, own, plumb_cast(b, all, PLUMB_I32));
    MlirValue weight = plumb_insert_axes(b, look_up(b, e->own_weights, leaves), 2, 1);
    return plumb_select(b, is_own, weight, plumb_identity_like(b, e->forest->combine, weight));
  }
  if (!e->all_weights.ptr) tabulate_all_weights(e);
  MlirValue numbers = plumb_insert_axes(b, look_up(b, e->leaf_numbers, leaves), 2, 1);
  plumb_shape shape = *plumb_shape_of(b, numbers);
  shape.dims[2] = plumb_size_of(b, e->all_weights, 1);
  numbers = plumb_cast(b, plumb_broadcast(b, numbers, &shape), PLUMB_I64);
  return plumb_gather(b, plumb_insert_axes(b, e->all_weights, 1, 2), 1, &numbers);
}

typedef struct tree {
  size_t root, depth;
  int64_t target;
} tree;

// In boosting each tree serves one target. The roots are then arranged as [targets, trees of each],
// and padded with slot 0. The result is null if trees are shared, or if most would be padding.
static MlirValue roots_by_target(const evaluation *e, const tree *trees, size_t count) {
  plumb_builder *b = e->b;
  size_t targets = e->forest->target_count, width = 0;
  if (targets > 2 * count) return (MlirValue){0};
  size_t *filled = PLUMB_NEW(b->arena, size_t, targets),
         *ranks = PLUMB_NEW(b->arena, size_t, count);
  for (size_t i = 0; i < count; i++) {
    if (trees[i].target < 0) return (MlirValue){0};
    ranks[i] = filled[trees[i].target]++;
    if (ranks[i] >= width) width = ranks[i] + 1;
  }
  if (targets * width > 2 * count) return (MlirValue){0};
  plumb_number *roots = plumb_ml_numbers(b, targets, width);
  for (size_t i = 0; i < count; i++)
    roots[(size_t)trees[i].target * width + ranks[i]].integer = (int64_t)trees[i].root;
  plumb_shape shape = plumb_static_shape(b, 2, (int64_t[]){(int64_t)targets, (int64_t)width});
  return plumb_reshape(b, plumb_ml_table(b, PLUMB_I32, targets * width, roots), &shape);
}

// [rows, targets] for some trees, of which the first is the deepest.
static MlirValue score_trees(evaluation *e, const tree *trees, size_t count) {
  plumb_builder *b = e->b;
  MlirValue roots = roots_by_target(e, trees, count);
  if (roots.ptr) {
    if (!e->own_weights.ptr) tabulate_own_weights(e);
    MlirValue weights = look_up(b, e->own_weights, descend(e, roots, trees->depth));
    return plumb_reduce_away(b, e->forest->combine, weights, plumb_axis(2));
  }
  plumb_number *numbers = plumb_ml_numbers(b, count, 1);
  for (size_t i = 0; i < count; i++) numbers[i].integer = (int64_t)trees[i].root;
  MlirValue leaves = descend(e, plumb_ml_table(b, PLUMB_I32, count, numbers), trees->depth);
  return plumb_reduce_away(b, e->forest->combine, weights_for_every_target(e, leaves),
                           plumb_axis(1));
}

static int deepest_first(const void *first, const void *second) {
  const tree *x = first, *y = second;
  if (x->depth != y->depth) return x->depth > y->depth ? -1 : 1;
  return (x->root > y->root) - (x->root < y->root);
}

// Trees that descend together all take as long as the deepest. So a group ends before a tree of
// less than half that depth, or an eighth less if that leaves no vector partly filled. The second
// rule spares trees that are arranged by target, whose vectors it would not fill.
static size_t group_size(const evaluation *e, const tree *trees, size_t count) {
  if (trees->depth <= SHALLOW) return count;
  bool is_by_target = e->forest->target_count > 1 && trees->target >= 0;
  for (size_t i = 1; i < count; i++) {
    bool fills_vectors = !is_by_target && i % LANES == 0 && count - i >= LANES;
    if (2 * trees[i].depth < trees->depth) return i;
    if (fills_vectors && 8 * trees[i].depth <= 7 * trees->depth) return i;
  }
  return count;
}

// [rows, targets], for the rows of `keys`.
static MlirValue score_groups(evaluation *e) {
  PLUMB_LIST(tree) trees = {0};
  for (size_t i = 1; i <= e->forest->roots.count; i++) {
    const ml_slot *root = &e->layout.slots.items[i];
    if (root->target != ML_NO_TARGET)
      PLUMB_PUSH(e->b->arena, trees, (tree){i, root->depth, root->target});
  }
  if (!trees.count) PLUMB_PUSH(e->b->arena, trees, (tree){.target = ML_NO_TARGET});
  qsort(trees.items, trees.count, sizeof(tree), deepest_first);
  MlirValue total = {0};
  for (size_t first = 0, size; first < trees.count; first += size) {
    size = group_size(e, &trees.items[first], trees.count - first);
    MlirValue scores = score_trees(e, &trees.items[first], size);
    total = total.ptr ? plumb_binary(e->b, e->forest->combine, total, scores) : scores;
  }
  return total;
}

// The last block is filled up with copies of the last row.
static MlirValue score_blocks(evaluation *e, MlirValue x) {
  plumb_builder *b = e->b;
  plumb_dim rows = plumb_size_of(b, x, 0), one = plumb_dim_of(b, 1);
  int64_t most_rows = 1 + SLOTS_PER_BLOCK / (int64_t)(e->forest->roots.count + 1);
  e->keys = keys_of_columns(e, x);
  if (plumb_dim_range(rows).high <= most_rows) return score_groups(e);
  plumb_dim blocks = plumb_dim_ceil_div(rows, most_rows);
  plumb_dim size =
      plumb_dim_min(rows, plumb_dim_plus(plumb_dim_floor_div(rows, plumb_dim_max(blocks, one)), 1));
  plumb_region loop = plumb_loop_begin(b, blocks, false, 0, NULL);
  MlirValue own =
      plumb_binary_with_size(b, PLUMB_ADD, plumb_iota(b, size), plumb_dim_mul(loop.counter, size));
  e->keys = plumb_take_clamped(b, e->keys, own, 0);
  MlirValue scores = score_groups(e);
  plumb_loop_end(b, &loop, 1, &scores);
  return plumb_narrow(b, plumb_merge_axes(b, loop.values[0], 0, 2), 0, plumb_dim_of(b, 0), rows);
}

MlirValue plumb_forest_scores(plumb_builder *b, const ml_forest *forest, MlirValue x) {
  plumb_type type = plumb_type_of(b, x);
  evaluation e = {.b = b,
                  .forest = forest,
                  .layout = plumb_lay_out_forest(b, forest, type),
                  .leaves_have_one_target = true};
  for (size_t i = 0; i < e.layout.slots.count; i++) {
    const ml_slot *slot = &e.layout.slots.items[i];
    if (!slot->depth && slot->target == ML_MANY_TARGETS) e.leaves_have_one_target = false;
  }
  size_t features = 0;
  for (size_t i = 0; i < e.layout.columns.count; i++)
    if (e.layout.columns.items[i].feature >= features)
      features = e.layout.columns.items[i].feature + 1;
  plumb_require_at_least(b, plumb_size_of(b, x, 1), (int64_t)features, "the number of features");
  tabulate_splits(&e, plumb_key_type(type));
  choose_sum_type(&e, type);
  e.identity = plumb_identity(forest->combine, e.sum_type);

  MlirValue scores = plumb_times(b, plumb_cast(b, score_blocks(&e, x), type), 1 / e.scale);
  if (forest->combine == PLUMB_ADD) return scores;
  return plumb_replace_if(b, plumb_binary_with(b, PLUMB_EQUAL, scores, e.identity.real), 0, scores);
}
