// sequences.h: the sequences among a node's inputs and outputs.
#ifndef PLUMB_IMPORT_ONNX_OPS_SEQUENCES_H
#define PLUMB_IMPORT_ONNX_OPS_SEQUENCES_H

#include "import/onnx/containers.h"
#include "import/onnx/ops.h"

// Makes output `index` an empty list, to be filled in.
onnx_container *plumb_output_sequence(const onnx_node *node, size_t index);
// Input `index`, refused unless it is a sequence.
const onnx_container *plumb_input_sequence(const onnx_node *node, size_t index);

#endif
