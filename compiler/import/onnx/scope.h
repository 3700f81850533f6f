// scope.h: the values that a graph's nodes can read, and the lowering of those nodes.
#ifndef PLUMB_IMPORT_ONNX_SCOPE_H
#define PLUMB_IMPORT_ONNX_SCOPE_H

#include "import/onnx/node.h"

// What holds for the whole model.
typedef struct onnx_lowering {
  plumb_builder *b;
  onnx_model *model;
  const plumb_compile_options *options;
  plumb_table ops;
} onnx_lowering;

struct onnx_scope {
  onnx_lowering *lowering;
  plumb_table values;
  onnx_scope *outer;  // The enclosing graph's, if any.
  // In a function: the call's attributes, then the defaults; and the calling nodes, as
  // "outer/inner/".
  onnx_attributes given;
  const char *prefix;
  int depth;
  int forks;            // How many Squeezes have divided the graph on the way here. See forks.c.
  uint64_t repetition;  // Tells apart the copies of an unrolled graph. It is 0 outside any.
};

// The graph's outputs, given one argument for each of its inputs.
onnx_value *plumb_lower_graph(onnx_scope scope, const onnx_graph *graph,
                              const onnx_value *arguments);
// The graph's outputs, from its nodes from number `first` on. It leaves b->loc as `caller`.
onnx_value *plumb_lower_rest(onnx_scope *scope, const onnx_graph *graph, size_t first,
                             MlirLocation caller);

// forks.c
// Like plumb_lower_rest from `node`, which is number `index`, if data decides the rank of its
// result. Otherwise NULL.
onnx_value *plumb_fork_on_rank(const onnx_node *node, const onnx_graph *graph, size_t index,
                               MlirLocation caller);

#endif
