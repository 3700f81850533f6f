// Lanes nearly always access one allocation, so all are checked at once against the first one's.
#include "addresses.h"

#include <inttypes.h>

#include "regions.h"

static const char *const space_names[] = {"generic", "global", "shared", "local", "parameter"};

typedef struct {
  space space;
  uint64_t address, size;
  uint8_t *bytes;
  uint32_t lane_stride;
  region *region;  // Of global memory.
} span;

static space space_of(uint64_t generic) {
  for (space s = SHARED; s < SPACE_COUNT; s++)
    if (generic >> 32 == window_of(s) >> 32) return s;
  return GLOBAL;
}

INLINE span span_around(const warp *w, space named, uint64_t address) {
  const block *b = w->block;
  space s = named == GENERIC ? space_of(address) : named;
  uint64_t window = named == GENERIC ? window_of(s) : 0;
  uint32_t size = b->kernel->bytes[s];
  if (s == SHARED) return (span){s, window + SHARED_START, b->shared_bytes, b->shared};
  if (s == LOCAL) return (span){s, window, size, w->local, size};
  if (s == PARAM) return (span){s, window, size, b->parameters};
  region *r = region_below(address);
  return (span){s, r->address, r->size, r->bytes, .region = r};
}

static _Noreturn void reject(warp *w, const instruction *in, uint32_t lane, const request *r,
                             const span *s, uint64_t address) {
  bool misaligned = address & (r->bytes - 1);
  fault(w, in, lane, misaligned ? ERROR_MISALIGNED_ADDRESS : ERROR_ILLEGAL_ADDRESS,
        "%s %s %s of %u bytes at 0x%" PRIx64 ", offset %" PRId64 " in %" PRIu64 " bytes",
        misaligned ? "misaligned" : "out-of-range", space_names[s->space], r->name, r->bytes,
        address, (int64_t)(address - s->address), s->size);
}

// A kernel that starts early runs beside those before it until its griddepcontrol.wait.
static void check_overlap(warp *w, const instruction *in, uint32_t mask, const request *r,
                          region *accessed) {
  accessed->is_written |= r->writes;
  if (mask & w->early && accessed->is_written)
    fault(w, in, __builtin_ctz(mask & w->early), ERROR_LAUNCH_FAILED,
          "race: %s before griddepcontrol.wait, in an allocation that kernels write", r->name);
}

void locate(warp *w, const instruction *in, uint32_t mask, const request *r, places *restrict out) {
  static uint64_t spare[2];
  const row *base = operand(w, in, r->operand);
  uint64_t address[LANES], kept = r->space > GLOBAL ? UINT32_MAX : UINT64_MAX;
  bool wide = is_wide(in, r->operand);
  row touched;
  EVERY_LANE(lane) {
    address[lane] = (lane_bits(base, lane, wide) + r->offset) & kept;
    touched[lane] = r->part ? r->part[lane] : r->bytes;
    out->at[lane] = (uint8_t *)spare;
  }
  out->shared = 0;
  while (mask) {
    uint32_t first = __builtin_ctz(mask), inside = 0;
    span s = span_around(w, r->space, address[first]);
    EVERY_LANE(lane) {
      uint64_t offset = address[lane] - s.address;
      bool fits = (offset < s.size) & (offset + touched[lane] <= s.size) &
                  !(address[lane] & (r->bytes - 1)) & ((mask & 1u << lane) != 0);
      uintptr_t at = (uintptr_t)s.bytes + offset + lane * s.lane_stride;
      out->at[lane] = fits ? (uint8_t *)at : out->at[lane];
      inside |= (uint32_t)fits << lane;
    }
    if (!(inside >> first & 1)) reject(w, in, first, r, &s, address[first]);
    if (s.region) check_overlap(w, in, inside, r, s.region);
    if (s.space == SHARED) out->shared |= inside;
    mask &= ~inside;
  }
  if (out->shared)
    EVERY_LANE(lane) out->offset[lane] = (uint32_t)address[lane] - SHARED_START;
}
