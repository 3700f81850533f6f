// packing.c: the best packing is NP-hard to find, but none is smaller than the most that is live at
// once, and a short search nearly always reaches that:
//
//   order the blocks by falling size
//   repeat
//     put each block in turn at the lowest offset that is free for its live range      first fit
//     stop if that reaches the bound
//     move the block that ends highest to an earlier place in the order
//
// The first round alone can waste half. In a chain of layers it may put two large tensors at offset
// 0, one neighbour above the first, and then the other neighbour above that.
#include "object/packing.h"

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

// A round compares each pair of blocks. These keep the search within about a tenth of a second.
enum { MAX_ROUNDS = 2000, MAX_COMPARISONS = 100 * 1000 * 1000 };

static int by_falling_size(const void *first, const void *second) {
  const plumb_block *x = *(plumb_block *const *)first, *y = *(plumb_block *const *)second;
  if (x->size != y->size) return x->size > y->size ? -1 : 1;
  return (x > y) - (x < y);
}

static uint64_t most_live(plumb_block *const *blocks, size_t count) {
  uint64_t most = 0;
  for (size_t i = 0; i < count; i++) {
    uint64_t live = 0;
    for (size_t j = 0; j < count; j++)
      if (blocks[j]->first <= blocks[i]->first && blocks[i]->first <= blocks[j]->last)
        live += blocks[j]->size;
    if (live > most) most = live;
  }
  return most;
}

static uint64_t end_of(const plumb_block *block) { return block->offset + block->size; }

// Puts a block at position `to`, after moving up those from there to `end`.
static void insert(plumb_block **list, size_t to, size_t end, plumb_block *block) {
  memmove((void *)(list + to + 1), (void *)(list + to), (end - to) * sizeof(plumb_block *));
  list[to] = block;
}

// Returns the position in `order` of the block that ends highest. `placed` is kept sorted by
// offset.
static size_t fit_in_order(plumb_block *const *order, plumb_block **placed, size_t count) {
  size_t highest = 0;
  for (size_t i = 0; i < count; i++) {
    plumb_block *block = order[i];
    block->offset = 0;
    for (size_t j = 0; j < i && placed[j]->offset < end_of(block); j++) {
      bool meets = placed[j]->first <= block->last && block->first <= placed[j]->last;
      if (meets && end_of(placed[j]) > block->offset) block->offset = end_of(placed[j]);
    }
    size_t to = i;
    while (to && placed[to - 1]->offset > block->offset) to--;
    insert(placed, to, i, block);
    if (end_of(block) > end_of(order[highest])) highest = i;
  }
  return highest;
}

// Knuth's linear congruential generator. It keeps the search out of cycles, and always the same.
static size_t draw_below(uint64_t *state, size_t limit) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return (size_t)(*state >> 33) % limit;
}

uint64_t plumb_pack_blocks(plumb_arena *arena, plumb_block *blocks, size_t count) {
  plumb_block **order = PLUMB_NEW(arena, plumb_block *, count);
  size_t used = 0;
  for (size_t i = 0; i < count; i++)
    if (blocks[i].size) order[used++] = &blocks[i];
  if (!used) return 0;
  qsort((void *)order, used, sizeof(plumb_block *), by_falling_size);
  plumb_block **placed = PLUMB_NEW(arena, plumb_block *, used);
  plumb_block *best = PLUMB_NEW(arena, plumb_block, count);
  uint64_t bound = most_live(order, used), smallest = UINT64_MAX, random = 0;
  for (size_t round = 1;; round++) {
    size_t highest = fit_in_order(order, placed, used);
    if (end_of(order[highest]) < smallest) {
      smallest = end_of(order[highest]);
      memcpy(best, blocks, count * sizeof *blocks);
    }
    if (!highest || smallest == bound || round == MAX_ROUNDS ||
        round * used > MAX_COMPARISONS / used)
      break;
    insert(order, draw_below(&random, highest), highest, order[highest]);
  }
  memcpy(blocks, best, count * sizeof *blocks);
  return smallest;
}
