// fusion.h: which operations run as one kernel.
//
// A group has one result, its *exit*, and at most one kind of root. Its members share one iteration
// space, so the only views between them are those that broadcast a reduced row back out. Constants,
// iotas, sizes and views belong to no group: each kernel that reads one clones it.
#ifndef PLUMB_SCHEDULE_FUSION_H
#define PLUMB_SCHEDULE_FUSION_H

#include "schedule/dispatches.h"

typedef struct plumb_group {
  MlirOperation exit;
  plumb_op_kind root;  // Map, reduce, contract, transform, scan, sort or scatter.
  // A reduce whose rows its members work on, if any. One that has other users is not itself a
  // member, and so does not make the group's root a reduce.
  MlirOperation row;
  int size, reductions, cost;
  bool quantizes;  // It converts to or from narrow integers.
  // Attention is three groups in one kernel: a matmul, a reduction of its rows, and a matmul.
  struct plumb_group *previous_stage, *next_stage;
} plumb_group;

typedef struct plumb_fusion {
  plumb_builder *b;
  plumb_table facts;
  plumb_band_limits limits;
} plumb_fusion;

// Takes time linear in the function, which it does not change.
plumb_fusion plumb_fuse(plumb_builder *b, MlirOperation function, plumb_band_limits limits);
plumb_group *plumb_group_of(plumb_fusion *fusion, MlirOperation op);  // Or NULL.

#endif
