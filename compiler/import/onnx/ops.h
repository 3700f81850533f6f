// ops.h: every operator that has a lowering.
#ifndef PLUMB_IMPORT_ONNX_OPS_H
#define PLUMB_IMPORT_ONNX_OPS_H

#include "import/onnx/node.h"

// One line for each file in ops/.
#define ONNX_FAMILIES(X)    \
  X(activations)            \
  X(algebra)                \
  X(arithmetic)             \
  X(attention)              \
  X(block_formats)          \
  X(constants)              \
  X(control)                \
  X(convolution)            \
  X(detection)              \
  X(experimental)           \
  X(group_query_attention)  \
  X(indexing)               \
  X(losses)                 \
  X(matrices)               \
  X(microsoft_attention)    \
  X(microsoft_fusions)      \
  X(microsoft_quantization) \
  X(mixture_of_experts)     \
  X(ml_features)            \
  X(ml_linear)              \
  X(ml_trees)               \
  X(ngrams)                 \
  X(normalization)          \
  X(ordering)               \
  X(packing)                \
  X(pooling)                \
  X(quantization)           \
  X(random)                 \
  X(recurrent)              \
  X(reductions)             \
  X(resizing)               \
  X(sequences)              \
  X(shapes)                 \
  X(signal)                 \
  X(slicing)                \
  X(state_space)            \
  X(warping)

#define ONNX_DECLARE_FAMILY(family) extern const onnx_op plumb_onnx_##family[];
ONNX_FAMILIES(ONNX_DECLARE_FAMILY)

// Of the default domain. A later one may change what an operator means.
enum { ONNX_NEWEST_OPSET = 29 };

// The rows of all the tables, by name.
plumb_table plumb_onnx_ops(plumb_arena *arena);

#endif
