// planning.h: the passes that give a program its memory and its barriers, and the proof of both.
#ifndef PLUMB_PROGRAM_PLANNING_H
#define PLUMB_PROGRAM_PLANNING_H

#include "ir/ops.h"

// Moves the launches that fill the halos of padded buffers to where they need no barrier of their
// own.
void plumb_hoist_halo_fills(plumb_builder *b, MlirOperation dispatches);

// Puts each temporary in a slot of an arena segment, and sizes the slots. A slot is as large as its
// largest buffer, and slots lie end to end, so for every shape two temporaries overlap only if they
// share a slot.
void plumb_plan_memory(plumb_builder *b, MlirOperation program);
// In its place, puts each temporary in a segment of its own. object/layout.c overlaps those, once
// the kernels have said what scratch they need.
void plumb_separate_buffers(plumb_builder *b, MlirOperation program);
// Adds a barrier wherever a launch would otherwise race with an earlier one.
void plumb_insert_barriers(plumb_builder *b, MlirOperation program);
// Proves that no two unordered launches conflict and that each reads what was written for it,
// sharing no code with the two passes above. Returns NULL, or the fault.
const char *plumb_check_hazards(plumb_builder *b, MlirOperation program);

// Where each slot of an `allocate` begins, in bytes, and after them the size of its segment.
const plumb_dim *plumb_slot_offsets(plumb_builder *b, MlirOperation allocate);
plumb_dim plumb_bytes_of(plumb_builder *b, MlirValue buffer);
bool plumb_is_temporary(MlirValue buffer);

#endif
