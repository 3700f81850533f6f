// scope.h: the values that a graph's nodes can read, and the lowering of those nodes.
#ifndef PLUMB_IMPORT_ONNX_SCOPE_H
#define PLUMB_IMPORT_ONNX_SCOPE_H

#include "import/onnx/node.h"

typedef struct onnx_paths onnx_paths;

// What holds for the whole model.
typedef struct onnx_lowering {
  plumb_builder *b;
  onnx_model *model;
  const plumb_compile_options *options;
  plumb_table ops;
  plumb_table last_reads;  // By graph. See forks.c.
  plumb_table conditions;  // In this attempt: the symbol of each condition that an If has read.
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
  int forks;                // How many open forks lie on the way here. See forks.h.
  uint64_t repetition;      // Tells apart the copies of an unrolled graph. It is 0 outside any.
  uint64_t route;           // A hash of the branches and repetitions that lead here.
  onnx_paths *given_paths;  // What plumb_give_paths has left for the node that is being lowered.
};

// An empty scope inside `outer`. `turn` tells its route from those of its siblings.
onnx_scope *plumb_inner_scope(onnx_scope *outer, uint64_t turn);
// The node in such a scope. This sets b->loc as plumb_locate_region does.
onnx_node plumb_node_within(const onnx_node *node, uint64_t turn);
// Sets b->loc to the node's location on this route. Import keeps what it learns about a branch or a
// loop under its location, and what holds of one copy of a node need not hold of another.
void plumb_locate_region(const onnx_node *node);

void plumb_define(onnx_scope *scope, const char *name, onnx_value value);
// Defines the node's outputs as `values`.
void plumb_define_outputs(onnx_scope *scope, const onnx_source_node *source,
                          const onnx_value *values);
onnx_value *plumb_look_up_outputs(onnx_scope *scope, const onnx_graph *graph);

// The outputs of a node, or of a graph with one argument for each of its inputs.
onnx_paths *plumb_lower_node(onnx_scope *scope, const onnx_source_node *source);
onnx_paths *plumb_lower_graph(onnx_scope scope, const onnx_graph *graph,
                              const onnx_value *arguments);
// Lowers a graph that is an attribute of `node`, and returns its outputs.
onnx_paths *plumb_lower_subgraph(const onnx_node *node, const onnx_graph *graph, size_t count,
                                 const onnx_value *arguments);
// The same for copy `index` of a graph that is unrolled, with an argument for each of the node's
// inputs. Each copy draws its own random numbers.
onnx_paths *plumb_lower_repetition(const onnx_node *node, const onnx_graph *graph, size_t index,
                                   const onnx_value *arguments);
// Makes `paths` the outputs of the node. A lowering returns what this returns.
MlirValue plumb_give_paths(const onnx_node *node, onnx_paths *paths);

#endif
