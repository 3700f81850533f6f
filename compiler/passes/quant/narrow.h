// narrow.h: computes small integers in a narrower type than the graph does.
#ifndef PLUMB_PASSES_QUANT_NARROW_H
#define PLUMB_PASSES_QUANT_NARROW_H

#include "ir/tensor/tensor.h"

// x, whose elements are whole and fit in i16, as i16 or i32. The cast goes beneath views, padding
// and other casts, so that no wider copy of x is stored.
MlirValue plumb_narrowed(plumb_builder *b, MlirValue x, plumb_type type);

#endif
