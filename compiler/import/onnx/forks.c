// forks.c: a Squeeze with no axes removes an axis if its size is 1. Where that size comes from
// data, as after NonZero, the rest of the graph is lowered once for each rank:
//
//   if (size == 1) { the Squeeze without the axis; the later nodes }
//   else           { the Squeeze with the axis;    the later nodes }
//
// If one side is refused, or the graph's outputs differ in rank, only the other is kept, behind a
// check.
#include <string.h>

#include "import/onnx/scope.h"
#include "ir/shape/checks.h"
#include "ir/shape/guards.h"
#include "ir/shape/versions.h"

// Each fork doubles the rest of the graph.
enum { MAX_FORKS = 3 };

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

static void require_one(plumb_builder *b, plumb_dim size) {
  plumb_check_at_least(b, plumb_dim_equal(size, plumb_dim_of(b, 1)), 1,
                       "later nodes need it to remove an axis, but whether that has size 1");
}

static MlirValue *lower_side(const onnx_node *node, const onnx_graph *graph, size_t index,
                             MlirLocation caller) {
  plumb_builder *b = node->b;
  onnx_scope side = *node->scope;
  side.values = (plumb_table){.arena = b->arena};
  side.outer = node->scope;
  side.forks++;
  const onnx_value *results = plumb_lower_rest(&side, graph, index, caller);
  return plumb_tensors_across(b, graph->outputs.count, results);
}

onnx_value *plumb_fork_on_rank(const onnx_node *node, const onnx_graph *graph, size_t index,
                               MlirLocation caller) {
  plumb_builder *b = node->b;
  plumb_dim size = undecided_size(node);
  if (!size || !b->inference.restart || node->scope->forks >= MAX_FORKS ||
      plumb_refusal_of_branch(b, 0))
    return NULL;
  if (plumb_refusal_of_branch(b, 1)) {
    require_one(b, size);
    return NULL;
  }
  size_t count = graph->outputs.count;
  plumb_make_branches_optional(b);
  plumb_region fork = plumb_if_begin(b, plumb_dim_equal(size, plumb_dim_of(b, 1)));
  require_one(b, size);
  const MlirValue *without = lower_side(node, graph, index, caller);
  plumb_if_else(b, &fork, count, without);
  plumb_check_not_one(b, size, "a size");
  const MlirValue *with = lower_side(node, graph, index, caller);
  for (size_t i = 0; i < count; i++) {
    if (plumb_rank_of(b, with[i]) == plumb_rank_of(b, without[i])) continue;
    plumb_insert_at_end(b, plumb_body(fork.op, 0));  // The refusal is attributed to this branch.
    plumb_unsupported(b, "the rank of output %zu would vary", i);
  }
  plumb_if_end(b, &fork, with);
  b->loc = caller;
  onnx_value *results = PLUMB_NEW(b->arena, onnx_value, count);
  for (size_t i = 0; i < count; i++) results[i].tensor = fork.values[i];
  return results;
}
