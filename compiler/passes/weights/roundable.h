// roundable.h: which of a model's constants --weights may round. It goes by how they are read.
#ifndef PLUMB_PASSES_WEIGHTS_ROUNDABLE_H
#define PLUMB_PASSES_WEIGHTS_ROUNDABLE_H

#include "ir/tensor/tensor.h"

// Whether that operand of a matmul, a convolution or a gather is large float weights of more than
// `bits` bits. All else that reads them must also be able to take them narrow, so that no module
// holds both forms. It refuses the model if they are f64 or parameters. `verdicts` starts empty,
// and keeps what is found out about each constant.
bool plumb_is_roundable(plumb_builder *b, plumb_table *verdicts, MlirOperation op, size_t operand,
                        int bits);

// Whether x is a large f32 constant of numbers from -1 to 1 that only ever multiply, as the cosines
// and sines of rotary embeddings do. No operand above is such a table.
bool plumb_is_factor_table(plumb_builder *b, MlirValue x);

#endif
