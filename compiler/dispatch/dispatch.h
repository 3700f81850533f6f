// dispatch.h: from the tensor dialect to kernels and a program over planned memory.
#ifndef PLUMB_DISPATCH_DISPATCH_H
#define PLUMB_DISPATCH_DISPATCH_H

#include "ir/ops.h"

// Attention is one kernel only if a band of its scores is sure to be within these.
typedef struct plumb_band_limits {
  int64_t row_length;
  size_t element_bytes;
} plumb_band_limits;
#define PLUMB_ANY_BAND ((plumb_band_limits){INT64_MAX, SIZE_MAX})

// A module that holds each distinct kernel once, and then one program for each function of
// `tensors`. It borrows that module's weights.
MlirModule plumb_form_dispatches(plumb_builder *b, MlirModule tensors, plumb_band_limits limits);

// Moves the launches that fill margins to where they need no barrier of their own.
void plumb_fill_margins_early(plumb_builder *b, MlirOperation dispatches);

// Puts each temporary in a slot of an arena segment, and sizes the slots. A slot is as large as its
// largest tenant, and slots lie end to end, so for every shape two temporaries overlap only if they
// share a slot.
void plumb_plan_memory(plumb_builder *b, MlirOperation program);
// Adds a barrier wherever a launch would otherwise race with an earlier one.
void plumb_insert_barriers(plumb_builder *b, MlirOperation program);
// Proves that no two unordered launches conflict and that each reads what was written for it,
// sharing no code with the two passes above. Returns NULL, or the fault.
const char *plumb_check_hazards(plumb_builder *b, MlirOperation program);

// Where each slot of an `allocate` begins, in bytes, and after them the size of its segment.
const plumb_dim *plumb_slot_offsets(plumb_builder *b, MlirOperation allocate);
plumb_dim plumb_bytes_of(plumb_builder *b, MlirValue buffer);
bool plumb_is_temporary(MlirValue buffer);

// What a kernel does in one launch, for reports and profiles.
typedef struct plumb_kernel_cost {
  plumb_dim operations, bytes;
} plumb_kernel_cost;
plumb_kernel_cost plumb_cost_of(plumb_builder *b, MlirOperation kernel);

#endif
