// scaled_matmuls.h: which layers a CPU can multiply in block-scaled integers.
#ifndef PLUMB_PASSES_QUANT_SCALED_MATMULS_H
#define PLUMB_PASSES_QUANT_SCALED_MATMULS_H

#include "ir/ops.h"

// Whether the weights of a matmul or a convolution are finite floats that are known now.
bool plumb_can_scale_weights(plumb_builder *b, MlirOperation op);

#endif
