// encoded.h: operations on quantised types and on narrow floats. Both are *encoded*: a value is
// held in a type of the IR, whose arithmetic is not its own.
//
// The specification defines nearly every operation on quantised types as: dequantise the operands,
// compute in floats, and quantise the results. That is done here around the ordinary lowering, so
// no row knows of these types, and the passes make integer kernels of it as they do of an ONNX QDQ
// model. Narrow floats are likewise computed in f32, and each result is rounded.
#ifndef PLUMB_IMPORT_STABLEHLO_ENCODED_H
#define PLUMB_IMPORT_STABLEHLO_ENCODED_H

#include "import/mlir/node.h"

// Lowers any node, whether or not it has such a type.
void plumb_hlo_lower_encoded(const mlir_node *node);

#endif
