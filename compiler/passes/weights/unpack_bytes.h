// unpack_bytes.h: a shortcut for evaluating the formula that unpacks quantised weights.
#ifndef PLUMB_PASSES_WEIGHTS_UNPACK_BYTES_H
#define PLUMB_PASSES_WEIGHTS_UNPACK_BYTES_H

#include "ir/tensor/tensor.h"

// A static x as a constant, if it is large and its maps spread each byte of one constant over a
// short last axis. Otherwise a null value.
MlirValue plumb_unpacked_bytes(plumb_builder *b, MlirValue x);

#endif
