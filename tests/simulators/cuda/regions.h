// The memory that kernels can address: device allocations, and the host's pinned ones.
#ifndef SIMULATOR_REGIONS_H
#define SIMULATOR_REGIONS_H

#include "common.h"

typedef enum { DEVICE_MEMORY, PINNED_MEMORY, MODULE_MEMORY } region_kind;

typedef struct {
  uint64_t address, size;
  uint8_t *bytes;
  region_kind kind;
  bool is_written;  // By a kernel, since the host last waited.
} region;

// Poisoned memory, with null `bytes` if the host has none. Only a pinned region's address is one
// that the host can use. Others are far apart and are never given out again.
region add_region(region_kind kind, size_t size);
void remove_region(uint64_t address);
// Removes all of one kind, and counts them.
unsigned remove_regions(region_kind kind);

// The region that starts nearest at or below `address`, or an empty one. Valid until
// a region is added or removed.
region *region_below(uint64_t address);
// The bytes at `address`, if `size` of them lie in one region.
uint8_t *region_bytes(uint64_t address, size_t size);

void forget_writes(void);
uint64_t device_bytes_in_use(void);

#endif
