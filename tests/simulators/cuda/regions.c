// Keeps the regions in order of address.
#include "regions.h"

#include <malloc.h>

// The driver promises this alignment, so addresses have no more than it.
enum { ALIGNMENT = 256 };
static const uint64_t gap = 1ull << 36;

static LIST(region) regions;
static uint64_t next_address = 0xD0ull << 48;  // Beyond what a processor maps.
static uint64_t device_bytes;

static uint32_t count_at_or_below(uint64_t address) {
  uint32_t low = 0, high = regions.count;
  while (low < high) {
    uint32_t middle = (low + high) / 2;
    if (regions.items[middle].address <= address) low = middle + 1;
    else high = middle;
  }
  return low;
}

region add_region(region_kind kind, size_t size) {
  region r = {.size = size, .kind = kind, .bytes = memalign(ALIGNMENT, size)};
  if (!r.bytes) return r;
  memset(r.bytes, POISON, size);
  r.address = (uintptr_t)r.bytes;
  if (kind != PINNED_MEMORY) {
    r.address = next_address + ALIGNMENT;
    next_address += round_up(size, gap) + gap;
    device_bytes += size;
  }
  uint32_t place = count_at_or_below(r.address), later = regions.count - place;
  APPEND(regions, r);
  memmove(regions.items + place + 1, regions.items + place, later * sizeof r);
  return regions.items[place] = r;
}

void remove_region(uint64_t address) {
  uint32_t after = count_at_or_below(address);
  region *r = &regions.items[after - 1];
  if (r->kind != PINNED_MEMORY) device_bytes -= r->size;
  free(r->bytes);
  memmove(r, r + 1, (regions.count-- - after) * sizeof *r);
}

region *region_below(uint64_t address) {
  static region none;
  uint32_t after = count_at_or_below(address);
  return after ? &regions.items[after - 1] : &none;
}

uint8_t *region_bytes(uint64_t address, size_t size) {
  const region *r = region_below(address);
  uint64_t offset = address - r->address;
  return offset < r->size && size <= r->size - offset ? r->bytes + offset : NULL;
}

void forget_writes(void) {
  EACH(r, regions) r->is_written = false;
}

uint64_t device_bytes_in_use(void) { return device_bytes; }

unsigned remove_regions(region_kind kind) {
  uint32_t before = regions.count;
  for (uint32_t i = before; i--;)
    if (regions.items[i].kind == kind) remove_region(regions.items[i].address);
  return before - regions.count;
}
