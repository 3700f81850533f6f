// Allocations, copies and fills.
#include <inttypes.h>

#include "driver.h"
#include "regions.h"

static uint64_t total_bytes(void) { return setting("PLUMB_SIM_MEMORY", 8ull << 30); }
static uint64_t free_bytes(void) {
  return total_bytes() - MIN(device_bytes_in_use(), total_bytes());
}

static result allocate(region_kind k, size_t size, void *out) {
  static uint64_t allocations;
  if (!size) return ERROR_INVALID_VALUE;
  if (++allocations == setting("PLUMB_SIM_FAIL_ALLOCATION", 0)) {
    report("allocation %" PRIu64 " fails, as asked", allocations);
    return ERROR_OUT_OF_MEMORY;
  }
  if (k == DEVICE_MEMORY && size > free_bytes()) return ERROR_OUT_OF_MEMORY;
  region r = add_region(k, size);
  if (!r.bytes) return ERROR_OUT_OF_MEMORY;
  memcpy(out, &r.address, sizeof r.address);
  return SUCCESS;
}

static result release(region_kind k, uint64_t address) {
  if (!address) return SUCCESS;
  const region *r = region_below(address);
  if (r->address != address || r->kind != k) return ERROR_INVALID_VALUE;
  result outcome = drain();
  remove_region(address);
  return outcome;
}

API cuMemAlloc_v2(uint64_t *out, size_t size) {
  ENTER(WORKING);
  return allocate(DEVICE_MEMORY, size, out);
}

API cuMemHostAlloc(void **out, size_t size, unsigned flags) {
  ENTER(WORKING);
  return flags > 7 ? ERROR_INVALID_VALUE : allocate(PINNED_MEMORY, size, out);
}

API cuMemFree_v2(uint64_t address) {
  ENTER(CONTEXT);
  return release(DEVICE_MEMORY, address);
}

API cuMemFreeHost(void *bytes) {
  ENTER(CONTEXT);
  return release(PINNED_MEMORY, (uintptr_t)bytes);
}

static bool is_allocated(uint64_t address, size_t bytes) {
  if (region_bytes(address, bytes)) return true;
  report("%zu bytes at 0x%" PRIx64 " are not in one allocation", bytes, address);
  return false;
}

result describe_copy(uint64_t to, bool to_host, uint64_t from, bool from_host, size_t bytes,
                     node *out) {
  *out = (node){bytes ? COPY : EMPTY, .to = to, .from = from, .bytes = bytes};
  out->to_pageable = to_host && to && !region_bytes(to, 1);
  out->from_pageable = from_host && from && !region_bytes(from, 1);
  bool is_valid = !bytes || ((out->to_pageable || is_allocated(to, bytes)) &&
                             (out->from_pageable || is_allocated(from, bytes)));
  return is_valid ? SUCCESS : ERROR_INVALID_VALUE;
}

result describe_fill(uint64_t to, uint32_t value, uint32_t value_size, size_t count, node *out) {
  *out = (node){count ? FILL : EMPTY, .to = to, .bytes = count * value_size, .value = value,
                .value_size = value_size};
  bool is_valid = !count || (to % value_size == 0 && is_allocated(to, out->bytes));
  return is_valid ? SUCCESS : ERROR_INVALID_VALUE;
}

// The host may reuse pageable memory as soon as the call returns.
static result copy(uint64_t to, bool to_host, uint64_t from, bool from_host, size_t bytes,
                   stream *s) {
  node n;
  result outcome = describe_copy(to, to_host, from, from_host, bytes, &n);
  if (!outcome) outcome = submit(s, n);
  bool waits = !s || n.to_pageable || n.from_pageable;
  return !outcome && waits ? drain() : outcome;
}

API cuMemcpyHtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, stream *s) {
  ENTER(WORKING);
  return copy(to, false, from, true, bytes, s);
}

API cuMemcpyDtoHAsync_v2(uint64_t to, uint64_t from, size_t bytes, stream *s) {
  ENTER(WORKING);
  return copy(to, true, from, false, bytes, s);
}

API cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, stream *s) {
  ENTER(WORKING);
  return copy(to, false, from, false, bytes, s);
}

API cuMemsetD8Async(uint64_t to, uint8_t value, size_t count, stream *s) {
  ENTER(WORKING);
  node n;
  result outcome = describe_fill(to, value, 1, count, &n);
  return outcome ? outcome : submit(s, n);
}
