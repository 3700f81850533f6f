// Finds races in shared memory. Each granule holds a stamp of its last write and one of its reads:
// a time, flags and a thread. Time moves on at barriers and whenever another warp starts to run,
// and between two barriers each warp runs once. So an access is unordered with the present one if
// it is from an earlier warp since the barrier, or from another lane since the warp's own barrier.
#include "machine.h"

enum {
  THREAD = MAX_THREADS - 1,
  SEVERAL = MAX_THREADS,
  BY_ATOMIC = 2 * SEVERAL,
  TICK = 4 * SEVERAL
};
// The time of a cp.async that has not been waited for: later than any other.
static const uint32_t in_flight = -(uint32_t)TICK;

void open_history(block *b) {
  history *h = &b->history;
  h->grain_shift = __builtin_ctz(b->kernel->shared_granule);
  h->granules = b->shared_bytes >> h->grain_shift;
  h->written = zeroed(h->granules * sizeof *h->written);
  h->read = zeroed(h->granules * sizeof *h->read);
}

void close_history(block *b) {
  free(b->history.written);
  free(b->history.read);
}

// When the clock wraps, after a million ticks, only the stamps of copies in flight are kept.
static uint32_t tick(history *h) {
  h->now += TICK;
  if (h->now < in_flight) return h->now;
  for (uint32_t i = 0; i < h->granules; i++) {
    if (h->written[i] < in_flight) h->written[i] = 0;
    h->read[i] = 0;
  }
  return h->barrier_time = h->warp_time = h->now = TICK;
}

void note_barrier(block *b) { b->history.barrier_time = tick(&b->history); }
void note_warp_start(block *b) { b->history.warp_time = tick(&b->history); }
void note_warp_barrier(block *b) { tick(&b->history); }

INLINE bool is_unordered(const history *h, uint32_t stamp, uint32_t mine) {
  return (stamp - h->barrier_time < h->warp_time - h->barrier_time) |
         ((stamp >= h->now) & ((stamp & ~BY_ATOMIC) != mine));
}

// Atomics do not race with each other, and nor do writes of the same value.
INLINE bool races_with_write(const history *h, uint32_t stamp, uint32_t mine, access_kind kind,
                             bool unchanged) {
  bool harmless = (kind == ATOMIC && stamp & BY_ATOMIC) | (unchanged & (stamp < in_flight));
  return is_unordered(h, stamp, mine) & !harmless;
}

static _Noreturn void report_race(warp *w, const instruction *in, access_kind kind, uint32_t lane,
                                  uint32_t first, bool unchanged) {
  const history *h = &w->block->history;
  uint32_t mine = h->now | (w->first_thread + lane);
  for (uint32_t i = first;; i++) {
    const char *verb = kind == READ ? "reads" : "writes";
    uint32_t byte = i << h->grain_shift;
    bool wrote = races_with_write(h, h->written[i], mine, kind, unchanged);
    uint32_t stamp = wrote ? h->written[i] : h->read[i];
    if (stamp >= in_flight)
      fault(w, in, lane, ERROR_LAUNCH_FAILED,
            "race: it %s shared byte %u before thread %u has waited for its cp.async", verb, byte,
            stamp & THREAD);
    if (wrote || (kind != READ && is_unordered(h, stamp, mine)))
      fault(w, in, lane, ERROR_LAUNCH_FAILED,
            "race: it %s shared byte %u, which thread %u%s %s with no barrier between", verb, byte,
            stamp & THREAD, stamp & SEVERAL ? " and others" : "", wrote ? "wrote" : "read");
  }
}

INLINE bool races(const history *h, access_kind kind, uint32_t first, uint32_t count, uint32_t mine,
                  bool unchanged) {
  const uint32_t *written = h->written + first, *read = h->read + first;
  uint32_t latest = 0, found = 0;
  EVERY(i, count) latest = MAX(latest, kind == READ ? written[i] : MAX(written[i], read[i]));
  if (latest < h->barrier_time) return false;
  EVERY(i, count) {
    found |= races_with_write(h, written[i], mine, kind, unchanged);
    if (kind != READ) found |= is_unordered(h, read[i], mine);
  }
  return found;
}

INLINE void stamp_grains(const history *h, access_kind kind, uint32_t first, uint32_t count,
                         uint32_t mine) {
  uint32_t *written = h->written + first, *read = h->read + first;

  if (kind == READ)
    EVERY(i, count) read[i] = is_unordered(h, read[i], mine) ? read[i] | SEVERAL : mine;
  // A thread's atomic does not order its own plain write before the atomics of others.
  else if (kind == ATOMIC)
    EVERY(i, count) written[i] = written[i] == mine ? mine : mine | BY_ATOMIC;
  else
    EVERY(i, count) written[i] = kind == START_COPY ? mine | in_flight : mine;
}

// Returns the first lane that races, or LANES. Those in `several` represent other lanes too.
INLINE uint32_t note_grains(const warp *w, access_kind kind, uint32_t mask, const row offset,
                            uint32_t count, uint32_t unchanged, uint32_t several) {
  const history h = w->block->history;
  uint32_t first_stamp = h.now | w->first_thread;
  LANES_IN(lane, mask) {
    uint32_t first = offset[lane] >> h.grain_shift;
    uint32_t mine = first_stamp | lane | (several >> lane & 1) * SEVERAL;
    if (kind != FINISH_COPY && races(&h, kind, first, count, mine, unchanged >> lane & 1))
      return lane;
    stamp_grains(&h, kind, first, count, mine);
  }
  return LANES;
}

// Specialises the loop for the commonest counts.
INLINE uint32_t note_lanes(const warp *w, access_kind kind, uint32_t mask, const row offset,
                           uint32_t count, uint32_t unchanged, uint32_t several) {
  if (count == 1) return note_grains(w, kind, mask, offset, 1, unchanged, several);
  if (count == 4) return note_grains(w, kind, mask, offset, 4, unchanged, several);
  if (count == 8) return note_grains(w, kind, mask, offset, 8, unchanged, several);
  return note_grains(w, kind, mask, offset, count, unchanged, several);
}

// The lanes in `mask` whose offset is that of the lane `distance` below them.
INLINE uint32_t repeaters(const row offset, uint32_t mask, uint32_t distance) {
  uint32_t equal = 0;
  for (uint32_t lane = distance; lane < LANES; lane++)
    equal |= (uint32_t)(offset[lane] == offset[lane - distance]) << lane;
  return equal & mask & mask << distance;
}

// Most reads are a tile's, where many lanes read the same bytes, so one is checked for them all.
static bool reads_are_ordered(const warp *w, uint32_t mask, const row offset, uint32_t count) {
  uint32_t by_1 = repeaters(offset, mask, 1), by_4 = repeaters(offset, mask, 4);
  uint32_t by_8 = repeaters(offset, mask, 8), several = by_1 >> 1 | by_4 >> 4 | by_8 >> 8;
  mask &= ~(by_1 | by_4 | by_8);
  return note_lanes(w, READ, mask, offset, count, 0, several) == LANES;
}

void note_access(warp *w, const instruction *in, access_kind kind, uint32_t mask, const row offset,
                 uint32_t bytes, uint32_t unchanged) {
  uint32_t shift = w->block->history.grain_shift, count = bytes >> shift;
  if (kind == READ && reads_are_ordered(w, mask, offset, count)) return;
  uint32_t lane = note_lanes(w, kind, mask, offset, count, unchanged, 0);
  if (lane < LANES) report_race(w, in, kind, lane, offset[lane] >> shift, unchanged >> lane & 1);
}
