// Allocations, copies and fills.
#include <inttypes.h>

#include "driver.h"
#include "regions.h"

static uint64_t total_bytes(void) { return setting("PLUMB_SIM_MEMORY", 8ull << 30); }
static uint64_t free_bytes(void) {
  return total_bytes() - MIN(device_bytes_in_use(), total_bytes());
}

API cuDeviceTotalMem_v2(size_t *out, int device) {
  ENTER(DRIVER);
  *out = total_bytes();
  return device ? ERROR_INVALID_DEVICE : SUCCESS;
}

API cuMemGetInfo_v2(size_t *available, size_t *total) {
  ENTER(WORKING);
  *available = free_bytes();
  *total = total_bytes();
  return SUCCESS;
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
  ENTER(IDLE);
  return allocate(DEVICE_MEMORY, size, out);
}

API cuMemHostAlloc(void **out, size_t size, unsigned flags) {
  ENTER(IDLE);
  return flags > 7 ? ERROR_INVALID_VALUE : allocate(PINNED_MEMORY, size, out);
}

API cuMemAllocHost_v2(void **out, size_t size) {
  ENTER(IDLE);
  return allocate(PINNED_MEMORY, size, out);
}

API cuMemFree_v2(uint64_t address) {
  ENTER(CONTEXT);
  return break_captures() ? ERROR_STREAM_CAPTURE_UNSUPPORTED : release(DEVICE_MEMORY, address);
}

API cuMemFreeHost(void *bytes) {
  ENTER(CONTEXT);
  return break_captures() ? ERROR_STREAM_CAPTURE_UNSUPPORTED
                          : release(PINNED_MEMORY, (uintptr_t)bytes);
}

API cuMemHostGetDevicePointer_v2(uint64_t *out, void *bytes, unsigned flags) {
  ENTER(WORKING);
  *out = (uintptr_t)bytes;
  return !flags && bytes && region_bytes(*out, 1) == bytes ? SUCCESS : ERROR_INVALID_VALUE;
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
  bool waits = !s || ((n.to_pageable || n.from_pageable) && !is_capturing(s));
  return !outcome && waits ? drain() : outcome;
}

static result fill(uint64_t to, uint32_t value, uint32_t value_size, size_t count, stream *s) {
  node n;
  result outcome = describe_fill(to, value, value_size, count, &n);
  return outcome ? outcome : submit(s, n);
}

// Defines the synchronous and the asynchronous entry point of one operation.
#define BOTH(name, async_name, parameters, operation, ...) \
  API name(parameters) {                                   \
    ENTER(WORKING);                                        \
    return operation(__VA_ARGS__, NULL);                   \
  }                                                        \
  API async_name(parameters, stream *s) {                  \
    ENTER(WORKING);                                        \
    return operation(__VA_ARGS__, s);                      \
  }
#define COPYING uint64_t to, uint64_t from, size_t bytes
#define FILLING(value_type) uint64_t to, value_type value, size_t count

// clang-format off
BOTH(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, COPYING, copy, to, false, from, true, bytes)
BOTH(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, COPYING, copy, to, true, from, false, bytes)
BOTH(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, COPYING, copy, to, false, from, false, bytes)
BOTH(cuMemcpy, cuMemcpyAsync, COPYING, copy, to, true, from, true, bytes)
BOTH(cuMemsetD8_v2, cuMemsetD8Async, FILLING(uint8_t), fill, to, value, 1, count)
BOTH(cuMemsetD16_v2, cuMemsetD16Async, FILLING(uint16_t), fill, to, value, 2, count)
BOTH(cuMemsetD32_v2, cuMemsetD32Async, FILLING(uint32_t), fill, to, value, 4, count)
// clang-format on
