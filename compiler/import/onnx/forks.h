// forks.h: a *fork* is an `if` that stays open after its node, because its two sides give values
// that one type cannot describe: tensors of two ranks, lists of two lengths, or an optional that is
// empty on one side. The later nodes are lowered on each side in turn, until the values that are
// still needed agree again. There the sides *join*:
//
//   t = If(c) {Squeeze(x)} else {x}        if (c) { t = Squeeze(x); u = Relu(t); v = Flatten(u) }
//   u = Relu(t)                            else   { t = x;          u = Relu(t); v = Flatten(u) }
//   v = Flatten(u)                         y = Exp(v)
//   y = Exp(v)
//
// A side may fork again, so the open forks are a tree, and each of its leaves is a *path*. A fork
// that is open at the end of a branch or a function goes on in the enclosing graph. If a side is
// refused, import starts again with a check in place of the `if`: see ir/shape/versions.h.
#ifndef PLUMB_IMPORT_ONNX_FORKS_H
#define PLUMB_IMPORT_ONNX_FORKS_H

#include "import/onnx/scope.h"

typedef enum onnx_fork_kind {
  ONNX_FORK_IF,
  ONNX_FORK_SQUEEZE,  // On whether a size from data is 1.
  ONNX_FORK_TRIP,     // On whether a loop makes a trip that was peeled off it.
} onnx_fork_kind;

// One path with its values, or an open fork.
struct onnx_paths {
  onnx_value *values;
  onnx_paths *sides[2];  // NULL for one path. Side 0 is taken if the condition holds.
  onnx_fork_kind kind;
  plumb_dim condition;
  plumb_region branch;
  int outer_symbols;  // How many symbols were made before the fork.
  // In the graph that is being lowered: the names that are defined here, and the fork's node.
  onnx_scope *scope;
  size_t first_node;
};

typedef struct onnx_fork {
  onnx_fork_kind kind;
  plumb_dim condition;  // 0 or 1.
  onnx_paths *(*lower_side)(const onnx_node *node, int side, void *user);
  void *user;
} onnx_fork;

onnx_paths *plumb_one_path(plumb_builder *b, onnx_value *values);
// The node's outputs on both sides. They are one path if the sides agree, or if only one can run.
onnx_paths *plumb_fork(const onnx_node *node, const onnx_fork *fork);
// The same for a Squeeze with no axes, if data decides the rank of its result. Otherwise NULL.
onnx_paths *plumb_fork_on_squeeze(const onnx_node *node);
// The graph's outputs, from its nodes. It leaves b->loc as `caller`.
onnx_paths *plumb_lower_nodes(onnx_scope *scope, const onnx_graph *graph, MlirLocation caller);

// joins.c
typedef enum onnx_join {
  ONNX_JOIN_LOSSLESS,  // Only if later nodes lose no constant and no static size by it.
  ONNX_JOIN_PLAIN,     // If the values have the same layout.
  ONNX_JOIN_STACKING,  // Also if they have that once the sequences are stacks.
} onnx_join;

bool plumb_can_join(plumb_builder *b, onnx_value x, onnx_value y, onnx_join join);
// Makes one path of a fork whose sides are one path each, with `count` values. False if it cannot.
bool plumb_join_sides(plumb_builder *b, onnx_paths *fork, size_t count, onnx_join join);
// Joins all the forks that can be.
void plumb_join_paths(plumb_builder *b, onnx_paths *paths, size_t count, onnx_join join);
// The outputs of a graph that no fork can outlive: the model's, or a loop's body.
onnx_value *plumb_close_paths(plumb_builder *b, onnx_paths *paths, const onnx_graph *graph);

#endif
