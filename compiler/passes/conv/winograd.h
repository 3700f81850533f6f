// winograd.h: what Winograd's algorithm would gain, for those who weigh it against something else.
#ifndef PLUMB_PASSES_CONV_WINOGRAD_H
#define PLUMB_PASSES_CONV_WINOGRAD_H

#include "ir/builder.h"

// The estimated speed over a direct convolution, if the weights turn out to suit it. Else 1.
double plumb_winograd_speedup(plumb_builder *b, MlirOperation conv);

#endif
