// block_formula.h: the blocks of ir/encoding/encoding.h as tensor operations, for weights whose
// values are not known until the module opens.
#ifndef PLUMB_PASSES_QUANT_BLOCK_FORMULA_H
#define PLUMB_PASSES_QUANT_BLOCK_FORMULA_H

#include "ir/encoding/encoding.h"
#include "ir/tensor/dequantize.h"

// q's values are [batch..., columns, K...], and its other operands [batch..., columns, blocks].
// `lowest` is taken off 8-bit values and their zero points.
MlirValue plumb_block_formula(plumb_builder *b, plumb_quantized q, int batch,
                              const plumb_encoding *encoding, int lowest);

// plumb_range_of for a short formula of parameters. It also follows the masks and shifts by which
// values and zero points are unpacked from bytes.
plumb_range plumb_range_of_stored(plumb_builder *b, MlirValue x);

#endif
