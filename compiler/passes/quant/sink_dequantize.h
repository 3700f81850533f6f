// sink_dequantize.h: for a pass that makes a matmul's left operand narrow.
#ifndef PLUMB_PASSES_QUANT_SINK_DEQUANTIZE_H
#define PLUMB_PASSES_QUANT_SINK_DEQUANTIZE_H

#include "ir/builder.h"

// Replaces the matmul W x by (xᵀ Wᵀ)ᵀ, since a kernel dequantises only its right operand.
void plumb_swap_matmul_operands(plumb_builder *b, MlirOperation op);

#endif
