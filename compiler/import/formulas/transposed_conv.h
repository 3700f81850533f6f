// transposed_conv.h: transposed convolution, from plain ones.
#ifndef PLUMB_IMPORT_FORMULAS_TRANSPOSED_CONV_H
#define PLUMB_IMPORT_FORMULAS_TRANSPOSED_CONV_H

#include "ir/tensor/views.h"

// Whether the operator's definition multiplies its weights by the zeros around the input. It
// matters only to a weight that is infinite or NaN.
typedef enum plumb_border { PLUMB_BORDER_HAS_NO_TERMS, PLUMB_BORDER_IS_ZEROS } plumb_border;

// [n, spatial..., channels] with weights [taps..., channels / groups, outputs]: each element adds
// its product with the weights to the result. The window's padding is removed from the result, and
// may be negative.
MlirValue plumb_transposed_conv(plumb_builder *b, MlirValue x, MlirValue weights,
                                const plumb_window *window, int64_t groups, plumb_border border);

#endif
