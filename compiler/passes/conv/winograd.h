// winograd.h: what Winograd's algorithm would gain, for those who weigh it against something else.
#ifndef PLUMB_PASSES_CONV_WINOGRAD_H
#define PLUMB_PASSES_CONV_WINOGRAD_H

#include "ir/builder.h"

// Transforming one element takes as long as this many multiply-adds.
enum { PLUMB_TRANSFORM_COST = 16 };

// The m of the F(m x m, 3x3) that it gets if its weights suit that, or 1 for a direct convolution.
int plumb_winograd_tile(plumb_builder *b, MlirOperation conv);

#endif
