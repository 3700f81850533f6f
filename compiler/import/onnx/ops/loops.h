// loops.h: what the lowerings of Loop and Scan share.
#ifndef PLUMB_IMPORT_ONNX_OPS_LOOPS_H
#define PLUMB_IMPORT_ONNX_OPS_LOOPS_H

#include "import/onnx/forks.h"
#include "import/onnx/ops.h"

// The trip count and the condition come before a Loop's carried values; in the body's outputs, only
// the condition does.
enum { FIRST_INPUT = 2, FIRST_OUTPUT = 1 };

// control.c
void plumb_check_outputs(const onnx_node *node, const onnx_graph *graph, size_t needed);

// loops.c
MlirValue plumb_lower_loop(plumb_builder *b, const onnx_node *node);
// The outputs of a Loop that stands in for one with sequences, and stacks their items.
onnx_value *plumb_run_plain_loop(const onnx_node *node);
// The body's outputs on one trip, given the condition and the carried values.
onnx_value *plumb_lower_trip(const onnx_node *node, int64_t trip, const onnx_value *carried);
// A value that is stacked must have one shape in all iterations. If one of its sizes depends on
// something inside the loop, a check requires the size that the graph declares.
MlirValue plumb_with_fixed_shape(plumb_builder *b, const plumb_region *loop, MlirValue x,
                                 const plumb_port *declared);

// sequence_loops.c
// Lowers a Loop that has sequences so that it carries none, or returns false. It is `counted` if
// its body never changes the condition.
bool plumb_loop_without_sequences(const onnx_node *node, bool counted);

// map_loop.c
// Lowers a SequenceMap over sequences of a dynamic length.
MlirValue plumb_map_in_loop(const onnx_node *node, plumb_dim length);

#endif
