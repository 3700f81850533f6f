// Turns the addresses of an access into the host's, and checks them.
#ifndef SIMULATOR_ADDRESSES_H
#define SIMULATOR_ADDRESSES_H

#include "machine.h"

typedef struct {
  uint8_t *at[LANES];  // Lanes outside the mask point to spare bytes.
  uint32_t shared;     // The lanes that access shared memory,
  row offset;          // and where in it.
} places;

// Where a space appears among generic addresses.
static inline uint64_t window_of(space s) {
  return s > GLOBAL ? (0xC0ull << 48) + ((uint64_t)s << 32) : 0;
}

typedef struct {
  const char *name;  // Such as "load".
  space space;
  unsigned operand;
  int64_t offset;
  uint32_t bytes;        // The size and the alignment.
  const uint32_t *part;  // If not null, how many of those bytes each lane really touches.
  bool writes;
} request;

// Faults if any lane's access is misaligned, or not wholly inside its space or an allocation.
void locate(warp *w, const instruction *in, uint32_t mask, const request *r, places *out);

#endif
