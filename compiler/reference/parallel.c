// parallel.c: a loop whose pieces the cores take in turn.
#include "reference/parallel.h"

#include <stdatomic.h>

#include "support/parallel.h"

// Starting a thread takes about as long as this many additions, so no piece is smaller.
enum { MIN_PIECE_COST = 1 << 16 };

typedef struct loop {
  int64_t count;
  int pieces;
  atomic_int taken;
  void (*work)(void *shared, ref_range piece);
  void *shared;
} loop;

static int64_t start_of(const loop *l, int index) {
  return l->count / l->pieces * index + l->count % l->pieces * index / l->pieces;
}

static void *take_pieces(void *argument) {
  loop *l = argument;
  for (int index; (index = atomic_fetch_add(&l->taken, 1)) < l->pieces;)
    l->work(
        l->shared,
        (ref_range){.first = start_of(l, index), .end = start_of(l, index + 1), .index = index});
  return NULL;
}

int plumb_parallel_for(int64_t count, int64_t cost, void (*work)(void *shared, ref_range piece),
                       void *shared) {
  if (count <= 0) return 0;
  int64_t pieces = count / (MIN_PIECE_COST / (cost > 1 ? cost : 1) + 1);
  if (pieces < 2) {
    work(shared, (ref_range){.end = count});
    return 1;
  }
  loop l = {.count = count,
            .pieces = pieces < REF_MAX_PIECES ? (int)pieces : REF_MAX_PIECES,
            .work = work,
            .shared = shared};
  plumb_work_on_all_cores(take_pieces, &l, (size_t)l.pieces);
  return l.pieces;
}
