// liveness.h: which values a function's results need.
#ifndef PLUMB_IR_TENSOR_LIVENESS_H
#define PLUMB_IR_TENSOR_LIVENESS_H

#include "ir/builder.h"

// A table with an entry for each value that a result, or a size from data, depends on. It sees
// through branches and loops, so a value that is yielded only to an unused result has none.
plumb_table plumb_live_values(plumb_builder *b, MlirOperation function);

#endif
