// packing.h: places blocks of memory so that two overlap only if they are never live at once.
#ifndef PLUMB_OBJECT_PACKING_H
#define PLUMB_OBJECT_PACKING_H

#include <stdint.h>

#include "support/arena.h"

typedef struct plumb_block {
  uint64_t size;       // If it is 0, the block has no live range either.
  size_t first, last;  // The program points at which it is live, with both of these.
  uint64_t offset;     // It is a sum of other blocks' sizes, and so is as aligned as they are.
} plumb_block;

// Sets each block's offset, and returns the memory that they span.
uint64_t plumb_pack_blocks(plumb_arena *arena, plumb_block *blocks, size_t count);

#endif
