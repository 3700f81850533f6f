// stages.h: reading a kernel that has several stages, and a launch that has several results.
#ifndef PLUMB_IR_DISPATCH_STAGES_H
#define PLUMB_IR_DISPATCH_STAGES_H

#include "ir/ops.h"

// Locals lie end to end. Each element takes 32 bits at most, and each local begins on a cache line.
enum { PLUMB_LOCAL_ALIGNMENT = 16 };
// Where a local of a `staged_rows` kernel begins, in elements. The number of locals gives their
// end.
int64_t plumb_local_offset(MlirOperation kernel, size_t local);

plumb_shape plumb_rows_of(MlirOperation kernel);  // It has rank 0 if there is one row.
plumb_dim plumb_row_count(plumb_builder *b, MlirOperation kernel);

// A launch reads its buffers before this one, and writes the rest.
size_t plumb_first_written(MlirOperation launch);

#endif
