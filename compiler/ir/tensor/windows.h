// windows.h: sliding windows over a `pad` that is *fused*, and so is never stored. A kernel finds
// where each element of a window lies in the pad's source, and takes the padding if that is
// outside.
#ifndef PLUMB_IR_TENSOR_WINDOWS_H
#define PLUMB_IR_TENSOR_WINDOWS_H

#include "ir/tensor/tensor.h"

bool plumb_is_fused_pad(plumb_builder *b, MlirOperation op);
plumb_axes plumb_padded_axes(plumb_builder *b, MlirOperation pad);

// x is a view of a pad. This gives a view for each axis of the pad, whose offsets are the positions
// of x's elements along that axis of the pad's source. It gives NULL if a size is dynamic, or if x
// runs on from the end of one axis into the next.
const plumb_view *plumb_positions_in_pad(plumb_builder *b, MlirValue x);

// In a kernel, such a view is a `gather` with a `fill`.
void plumb_set_fill(plumb_builder *b, MlirOperation gather, plumb_number fill);
plumb_number plumb_get_fill(plumb_builder *b, MlirOperation gather);

#endif
