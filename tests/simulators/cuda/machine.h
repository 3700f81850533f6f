// The state of a running block, as instructions see it.
#ifndef SIMULATOR_MACHINE_H
#define SIMULATOR_MACHINE_H

#include <setjmp.h>

#include "program.h"

#define INLINE static inline __attribute__((always_inline))
#define EVERY(i, count) for (uint32_t i = 0; (i) < (count); (i)++)
#define EVERY_LANE(lane) EVERY(lane, LANES)
#define LANES_IN(lane, mask) \
  for (uint32_t rest = (mask), lane; rest && ((lane) = __builtin_ctz(rest), true); rest &= rest - 1)

// When each granule of shared memory was last written and read, and by whom: see races.c.
typedef struct {
  uint32_t *written, *read;
  uint32_t granules, grain_shift;
  uint32_t barrier_time, warp_time, now;
} history;

typedef struct {
  const kernel *kernel;
  const geometry *geometry;
  bool starts_early;
  uint32_t index[3];
  uint8_t *shared, *parameters;
  uint32_t shared_bytes;
  history history;
  jmp_buf escape;  // A fault jumps here with its result.
} block;

// A cp.async whose lanes in `mask` have not yet waited for it.
typedef struct {
  uint32_t mask, bytes;
  row offset, group;
} async_copy;

struct warp {
  row *registers;
  block *block;
  uint8_t *local;  // Each lane's local memory in turn.
  uint32_t first_thread;
  uint32_t live;     // Lanes that have not exited.
  uint32_t blocked;  // Lanes that wait for others at a warp-synchronous instruction.
  uint32_t early;    // Lanes that may run beside earlier kernels.
  row next;          // Each lane's next instruction, while it is not running.
  row carry;
  row committed;  // How many groups of copies each lane has committed.
  LIST(async_copy) copies;
};

// Reports what a lane did wrong, and ends the launch with `code`.
_Noreturn void fault(const warp *w, const instruction *in, uint32_t lane, result code,
                     const char *format, ...) __attribute__((format(printf, 5, 6)));

INLINE row *operand(const warp *w, const instruction *in, unsigned i) {
  return w->registers + in->operand[i];
}

INLINE bool is_wide(const instruction *in, unsigned i) { return in->wide >> i & 1; }

INLINE uint64_t lane_bits(const row *r, uint32_t lane, bool wide) {
  return r[0][lane] | (wide ? (uint64_t)r[1][lane] << 32 : 0);
}

INLINE void set_lane(row *r, uint32_t lane, uint64_t bits) {
  r[0][lane] = (uint32_t)bits;
  r[1][lane] = (uint32_t)(bits >> 32);
}

INLINE uint32_t true_lanes(const row predicate) {
  uint32_t mask = 0;
  EVERY_LANE(lane) mask |= (predicate[lane] & 1) << lane;
  return mask;
}

INLINE void blend(uint32_t *restrict to, const uint32_t *restrict from, uint32_t mask) {
  if (mask == ALL_LANES) memcpy(to, from, sizeof(row));
  else
    EVERY_LANE(lane) to[lane] = mask & 1u << lane ? from[lane] : to[lane];
}

// Sets result i in the lanes of `mask`. For a 64-bit register `value` has two rows.
INLINE void set_result(warp *w, const instruction *in, unsigned i, uint32_t mask,
                       const row *value) {
  blend(operand(w, in, i)[0], value[0], mask);
  if (is_wide(in, i)) blend(operand(w, in, i)[1], value[1], mask);
}

// races.c. Offsets count from the start of the block's shared memory.
typedef enum { READ, WRITE, ATOMIC, START_COPY, FINISH_COPY } access_kind;

void open_history(block *b);
void close_history(block *b);
void note_barrier(block *b);
void note_warp_start(block *b);
void note_warp_barrier(block *b);
// Faults if the access races with an earlier one. The lanes in `unchanged` write what is there.
void note_access(warp *w, const instruction *in, access_kind kind, uint32_t mask, const row offset,
                 uint32_t bytes, uint32_t unchanged);

// copies.c: completes the copies of these lanes, but for their `pending` latest groups.
void finish_copies(warp *w, uint32_t mask, int32_t pending);

#endif
