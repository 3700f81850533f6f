// remarks.h: why an operation missed a faster path. A pass that declines a rewrite which users
// would expect says so here, and --report shows the remark beside the work that it concerns.
#ifndef PLUMB_IR_REMARKS_H
#define PLUMB_IR_REMARKS_H

#include "ir/builder.h"

// `sentence` says what happens in place of the fast path, and why. It names no node and no size, so
// that the report can gather all the nodes that it is true of.
void plumb_remark_slow_path(plumb_builder *b, MlirOperation op, const char *sentence);

#endif
