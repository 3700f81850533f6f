#include "import/onnx/forks.h"

#include <string.h>

#include "ir/ops.h"
#include "ir/shape/checks.h"
#include "ir/shape/guards.h"
#include "ir/shape/versions.h"

// Every path repeats the nodes until it joins. With more than CROWDED_PATHS, sides join even where
// later nodes lose by it. A Squeeze beneath MAX_SQUEEZE_FORKS forks checks that its size is not 1.
enum { MAX_PATHS = 32, CROWDED_PATHS = 4, MAX_SQUEEZE_FORKS = 3 };

onnx_paths *plumb_one_path(plumb_builder *b, onnx_value *values) {
  onnx_paths *path = PLUMB_NEW(b->arena, onnx_paths, 1);
  path->values = values;
  return path;
}

// ---- Opening a fork ----

static plumb_dim condition_on(plumb_builder *b, int side) { return plumb_dim_of(b, !side); }

static onnx_paths *lower_side(const onnx_node *node, const onnx_fork *fork, int side,
                              bool is_open) {
  onnx_node within = plumb_node_within(node, (uint64_t)side);
  within.scope->forks += is_open && fork->kind == ONNX_FORK_SQUEEZE;
  return fork->lower_side(&within, side, fork->user);
}

static void check_types(const onnx_node *node, const onnx_value *x, const onnx_value *y) {
  for (size_t i = 0; i < node->output_count; i++)
    if (x[i].tensor.ptr && y[i].tensor.ptr &&
        plumb_element_of(node->b, x[i]) != plumb_element_of(node->b, y[i]))
      plumb_refuse(node->b, "result %zu differs in type between the two branches", i);
}

static const onnx_value *values_of_first_path(const onnx_paths *paths) {
  while (paths->sides[0]) paths = paths->sides[0];
  return paths->values;
}

onnx_paths *plumb_fork(const onnx_node *node, const onnx_fork *fork) {
  plumb_builder *b = node->b;
  plumb_locate_region(node);
  for (int side = 0; side < 2; side++)
    if (plumb_is_sure_equal(b, fork->condition, condition_on(b, side)))
      return lower_side(node, fork, side, false);
  for (int side = 0; side < 2; side++) {
    const char *refusal = plumb_refusal_of_branch(b, side);
    if (!refusal) continue;
    if (fork->kind != ONNX_FORK_SQUEEZE)  // Its sides check their sizes themselves.
      plumb_check_equal(
          b, fork->condition, condition_on(b, !side),
          plumb_format(b->arena, "%s (%s): the condition",
                       fork->kind == ONNX_FORK_IF ? "one branch cannot take inputs of these shapes"
                                                  : "it cannot make this number of trips",
                       refusal));
    return lower_side(node, fork, !side, false);
  }
  if (fork->kind == ONNX_FORK_SQUEEZE) plumb_make_branches_optional(b);
  onnx_paths *paths = PLUMB_NEW(b->arena, onnx_paths, 1);
  paths->kind = fork->kind;
  paths->condition = fork->condition;
  paths->outer_symbols = b->symbols.count;
  paths->branch = plumb_if_begin(b, fork->condition);
  for (int side = 0; side < 2; side++) {
    plumb_if_enter(b, &paths->branch, side);
    plumb_note_equal(b, fork->condition, condition_on(b, side));
    paths->sides[side] = lower_side(node, fork, side, true);
  }
  plumb_insert_before(b, paths->branch.op);  // So a refusal is not laid at the second side.
  plumb_locate_region(node);
  check_types(node, values_of_first_path(paths->sides[0]), values_of_first_path(paths->sides[1]));
  (void)plumb_join_sides(b, paths, node->output_count, ONNX_JOIN_PLAIN);
  return paths;
}

static plumb_dim undecided_size(const onnx_node *node) {
  plumb_builder *b = node->b;
  if (strcmp(node->source->op, "Squeeze") != 0 || !node->in[0].ptr) return NULL;
  MlirValue axes = plumb_input_or_attr(node, 1, "axes");
  if (axes.ptr && !plumb_dim_is(plumb_count_of(b, axes), 0)) return NULL;
  for (int axis = 0; axis < plumb_rank_of(b, node->in[0]); axis++)
    if (plumb_only_data_tells_one(b, plumb_size_of(b, node->in[0], axis)))
      return plumb_size_of(b, node->in[0], axis);
  return NULL;
}

static onnx_paths *lower_squeeze(const onnx_node *node, int side, void *user) {
  plumb_builder *b = node->b;
  plumb_dim size = *(plumb_dim *)user;
  if (side) plumb_check_not_one(b, size, "a size");
  else
    plumb_check_at_least(b, plumb_dim_equal(size, plumb_dim_of(b, 1)), 1,
                         "later nodes need it to remove an axis, but whether that has size 1");
  return plumb_lower_node(node->scope, node->source);
}

onnx_paths *plumb_fork_on_squeeze(const onnx_node *node) {
  plumb_builder *b = node->b;
  plumb_dim size = undecided_size(node);
  if (!size || !b->inference.restart || node->scope->forks >= MAX_SQUEEZE_FORKS) return NULL;
  plumb_locate_region(node);
  if (plumb_refusal_of_branch(b, 0)) return NULL;
  return plumb_fork(node, &(onnx_fork){ONNX_FORK_SQUEEZE, plumb_dim_equal(size, plumb_dim_of(b, 1)),
                                       lower_squeeze, (void *)&size});
}

// ---- Lowering a graph on all its paths ----

// A value that was defined inside an open fork, and that a later node reads.
typedef struct live_value {
  const char *name;
  size_t node, last_read;
} live_value;

typedef struct walk {
  onnx_lowering *lowering;
  const onnx_graph *graph;
  size_t node;
  PLUMB_LIST(live_value) live;
} walk;

static size_t *last_read_of(plumb_table *reads, const char *name) {
  return plumb_table_record(reads, name, strlen(name), sizeof(size_t));
}

static void note_reads(plumb_table *reads, const onnx_names *names, size_t node) {
  for (size_t i = 0; i < names->count; i++) *last_read_of(reads, names->items[i]) = node;
}

// The number of the last node that reads each name. An output is read after all the nodes.
static plumb_table *last_reads_in(onnx_lowering *l, const onnx_graph *graph) {
  plumb_table *reads = PLUMB_RECORD_FOR(&l->last_reads, plumb_table, graph);
  if (reads->arena) return reads;
  reads->arena = l->b->arena;
  for (size_t i = 0; i < graph->nodes.count; i++) {
    const onnx_source_node *node = &graph->nodes.items[i];
    note_reads(reads, &node->inputs, i);
    for (size_t k = 0; k < node->attributes.count; k++)
      if (node->attributes.items[k].graph)
        note_reads(reads, &node->attributes.items[k].graph->captures, i);
  }
  for (size_t i = 0; i < graph->outputs.count; i++)
    *last_read_of(reads, graph->outputs.items[i].declared.name) = graph->nodes.count;
  return reads;
}

static void update_live_values(walk *w) {
  plumb_table *reads = last_reads_in(w->lowering, w->graph);
  const onnx_names *outputs = &w->graph->nodes.items[w->node].outputs;
  for (size_t i = 0; i < outputs->count; i++) {
    live_value value = {outputs->items[i], w->node, *last_read_of(reads, outputs->items[i])};
    if (*value.name) PLUMB_PUSH(reads->arena, w->live, value);
  }
  size_t kept = 0;
  for (size_t i = 0; i < w->live.count; i++)
    if (w->live.items[i].last_read > w->node) w->live.items[kept++] = w->live.items[i];
  w->live.count = kept;
}

// Gives each of the node's paths a scope beneath `scope`, and defines the node's outputs there.
static void define_on_paths(const walk *w, onnx_paths *paths, onnx_scope *scope) {
  paths->scope = scope;
  paths->first_node = w->node;
  if (!paths->sides[0]) plumb_define_outputs(scope, &w->graph->nodes.items[w->node], paths->values);
  for (int side = 0; side < 2 && paths->sides[0]; side++) {
    onnx_scope *inner = plumb_inner_scope(scope, 2 * w->node + (size_t)side);
    inner->forks++;
    define_on_paths(w, paths->sides[side], inner);
  }
}

static void lower_on_paths(const walk *w, onnx_paths *paths) {
  if (!paths->sides[0]) {
    onnx_scope *scope = paths->scope;
    *paths = *plumb_lower_node(scope, &w->graph->nodes.items[w->node]);
    define_on_paths(w, paths, scope);
    return;
  }
  for (int side = 0; side < 2; side++) {
    plumb_if_enter(w->lowering->b, &paths->branch, side);
    lower_on_paths(w, paths->sides[side]);
  }
}

static onnx_value value_on(const onnx_paths *path, const live_value *live) {
  return *(const onnx_value *)*plumb_table_at_string(&path->scope->values, live->name);
}

static void join_live_values(const walk *w, onnx_paths *fork, onnx_join join) {
  plumb_builder *b = w->lowering->b;
  if (!fork->sides[0]) return;
  for (int side = 0; side < 2; side++) join_live_values(w, fork->sides[side], join);
  if (fork->sides[0]->sides[0] || fork->sides[1]->sides[0]) return;
  const live_value *live = w->live.items;
  size_t count = w->live.count;
  for (; count && live->node < fork->first_node; count--) live++;
  for (size_t i = 0; i < count; i++)
    if (!plumb_can_join(b, value_on(fork->sides[0], &live[i]), value_on(fork->sides[1], &live[i]),
                        join))
      return;
  for (int side = 0; side < 2; side++) {
    onnx_paths *path = fork->sides[side];
    path->values = PLUMB_NEW(b->arena, onnx_value, count);
    for (size_t i = 0; i < count; i++) path->values[i] = value_on(path, &live[i]);
  }
  (void)plumb_join_sides(b, fork, count, join);
  for (size_t i = 0; i < count; i++) plumb_define(fork->scope, live[i].name, fork->values[i]);
}

static int count_paths(const onnx_paths *paths) {
  return paths->sides[0] ? count_paths(paths->sides[0]) + count_paths(paths->sides[1]) : 1;
}

static void look_up_outputs(const walk *w, onnx_paths *paths, MlirLocation caller) {
  w->lowering->b->loc = caller;
  if (!paths->sides[0]) paths->values = plumb_look_up_outputs(paths->scope, w->graph);
  for (int side = 0; side < 2 && paths->sides[0]; side++) {
    plumb_if_enter(w->lowering->b, &paths->branch, side);
    look_up_outputs(w, paths->sides[side], caller);
  }
}

static bool is_constant(const walk *w, const onnx_source_node *source) {
  return !strcmp(source->op, "Constant") && !source->inputs.count &&
         !*plumb_table_at_string(&w->lowering->model->functions, source->op);
}

onnx_paths *plumb_lower_nodes(onnx_scope *scope, const onnx_graph *graph, MlirLocation caller) {
  plumb_builder *b = scope->lowering->b;
  onnx_paths *paths = plumb_one_path(b, NULL);
  paths->scope = scope;
  walk w = {scope->lowering, graph};
  for (; w.node < graph->nodes.count; w.node++) {
    const onnx_source_node *source = &graph->nodes.items[w.node];
    if (paths->sides[0] && is_constant(&w, source)) {  // All the paths share it.
      plumb_insert_before(b, paths->branch.op);
      plumb_define_outputs(scope, source, plumb_lower_node(scope, source)->values);
      continue;
    }
    lower_on_paths(&w, paths);
    if (!paths->sides[0]) continue;
    update_live_values(&w);
    join_live_values(&w, paths, ONNX_JOIN_LOSSLESS);
    if (count_paths(paths) > CROWDED_PATHS) join_live_values(&w, paths, ONNX_JOIN_STACKING);
    if (!paths->sides[0]) w.live.count = 0;
    if (count_paths(paths) <= MAX_PATHS) continue;
    plumb_insert_before(b, paths->branch.op);
    plumb_unsupported(b,
                      "the branches up to here give more than %d combinations of ranks; fix the "
                      "sizes that they test with --input-shape or --dim",
                      MAX_PATHS);
  }
  look_up_outputs(&w, paths, caller);
  plumb_join_paths(b, paths, graph->outputs.count, ONNX_JOIN_PLAIN);
  b->loc = caller;
  return paths;
}
