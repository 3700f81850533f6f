// weights.h: which tensors of an ONNX model are its named weights (import/named_weights.h).
#ifndef PLUMB_IMPORT_ONNX_WEIGHTS_H
#define PLUMB_IMPORT_ONNX_WEIGHTS_H

#include "import/onnx/graph.h"

// Names the literals of an ordered graph and of its subgraphs, and marks those that stay embedded.
void plumb_name_weights(plumb_builder *b, onnx_graph *graph);

#endif
