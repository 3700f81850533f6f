// fusion.h: which operations run as one kernel.
//
// A group has one result, which its last op, the *exit*, computes. Its *root* is the kind of op
// that decides its loops, and fusion.c opens with the rules. Its members share one iteration
// space, so the only views between them are those that broadcast a reduced row back out. Constants,
// iotas, sizes and views belong to no group: each kernel that reads one clones it.
#ifndef PLUMB_SCHEDULE_FUSION_H
#define PLUMB_SCHEDULE_FUSION_H

#include "schedule/dispatches.h"

typedef struct plumb_group {
  MlirOperation exit;
  plumb_op_kind root;
  // A reduce that gives the group its rows, if any. A *row* is the elements that are reduced to one
  // result, along whichever axes. If that reduce also has users outside the group, it is not itself
  // a member, and so does not make the group's root a reduce.
  MlirOperation row;
  MlirOperation matmul;  // Its first, if the root is a contract.
  // These count its ops, its reduces, and roughly the vector instructions of its maps.
  int size, reductions, cost;
  bool quantizes;  // It converts to or from narrow integers.
  // Staged attention is three groups in one kernel: a matmul, a reduction of its rows, and a
  // matmul.
  struct plumb_group *previous_stage, *next_stage;
} plumb_group;

typedef struct plumb_fusion {
  plumb_builder *b;
  plumb_table facts;
  plumb_query_tile_limits
      limits;  // These bound the tile of rows that one stage passes to the next.
} plumb_fusion;

// The name of a kernel whose root is of this kind, or NULL if the kind is never a root.
const char *plumb_root_name(plumb_op_kind kind);

// Takes time linear in the function, which it does not change.
plumb_fusion plumb_fuse(plumb_builder *b, MlirOperation function, plumb_query_tile_limits limits);
plumb_group *plumb_group_of(plumb_fusion *fusion, MlirOperation op);  // Or NULL.

#endif
