// im2col.h: what the two ways to make matmuls of a convolution share.
#ifndef PLUMB_PASSES_CONV_IM2COL_H
#define PLUMB_PASSES_CONV_IM2COL_H

#include "ir/builder.h"

// The image x, which is copied if its channels are many and lie apart in memory. Where x is padded,
// that copy takes the place of the padding's.
MlirValue plumb_with_adjacent_channels(plumb_builder *b, MlirValue x);

#endif
