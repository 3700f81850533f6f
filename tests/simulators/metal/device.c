// device.c: MTLDevice and MTLBuffer.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "simulator.h"

// For tests in the same process: the bytes of all live buffers that were made without a copy.
EXPORT atomic_long plumb_simulator_borrowed_bytes;

enum { ALIGNMENT = 256, STORAGE_MODE_MASK = 0xf << 4, STORAGE_MODE_PRIVATE = 2 << 4 };
enum { HAZARD_TRACKING_UNTRACKED = 1 << 8 };

static NSUInteger page_bytes(void) { return (NSUInteger)sysconf(_SC_PAGESIZE); }
static NSUInteger round_up(NSUInteger n, NSUInteger step) { return (n + step - 1) / step * step; }

static NSUInteger setting(const char *name, NSUInteger otherwise) {
  const char *value = getenv(name);
  return value ? strtoul(value, NULL, 10) : otherwise;
}

static void *contents(const buffer *self, SELECTOR) {
  return self->is_shared ? self->contents : NULL;
}

static void finish_buffer(void *any) {
  const buffer *self = any;
  if (self->own_pages) munmap(self->own_pages, self->own_length);
  else plumb_simulator_borrowed_bytes -= (long)self->length;
}

const class_info buffer_class = {"MTLBuffer", sizeof(buffer),
                                 (const method[]){METHOD("contents", contents), {0}},
                                 finish_buffer};

static NSUInteger max_buffer_length(void *self, SELECTOR) {
  (void)self;
  return setting("PLUMB_SIM_MEMORY", 8UL << 30);
}

static buffer *begin_buffer(NSUInteger length, NSUInteger options) {
  require(length && length <= max_buffer_length(NULL, NULL), "no buffer has %lu bytes", length);
  require(!(options & ~(NSUInteger)(STORAGE_MODE_PRIVATE | HAZARD_TRACKING_UNTRACKED)),
          "a buffer has the unknown options %#lx", options);
  if (fails_now()) return NULL;
  buffer *b = new_object(&buffer_class);
  b->length = length;
  b->is_shared = !(options & STORAGE_MODE_MASK);
  return b;
}

// It is all ones, a NaN, and lies between two pages that fault.
static buffer *new_buffer(void *self, SELECTOR, NSUInteger length, NSUInteger options) {
  (void)self;
  buffer *b = begin_buffer(length, options);
  if (!b) return NULL;
  NSUInteger page = page_bytes(), usable = round_up(length, page);
  b->own_length = usable + 2 * page;
  b->own_pages = mmap(NULL, b->own_length, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(
      b->own_pages != MAP_FAILED && !mprotect(b->own_pages + page, usable, PROT_READ | PROT_WRITE),
      "the host has no memory left");
  memset(b->own_pages + page, 0xff, usable);
  b->contents = b->own_pages + page + usable - round_up(length, ALIGNMENT);
  return b;
}

static buffer *new_buffer_no_copy(void *self, SELECTOR, void *pointer, NSUInteger length,
                                  NSUInteger options, void *deallocator) {
  (void)self;
  require(((uintptr_t)pointer | length) % page_bytes() == 0 && !msync(pointer, length, MS_ASYNC),
          "a buffer without a copy must be whole pages that are mapped");
  require(!deallocator && !(options & STORAGE_MODE_MASK), "such a buffer must be shared");
  buffer *b = begin_buffer(length, options);
  if (!b) return NULL;
  b->contents = pointer;
  plumb_simulator_borrowed_bytes += (long)length;
  return b;
}

static string *name(void *self, SELECTOR) {
  (void)self;
  return pooled_string("Simulated Apple GPU");
}

// The result is a BOOL, so the rest of its register may hold anything.
static NSUInteger supports_family(void *self, SELECTOR, long family) {
  (void)self;
  return 0xbad00 | (family > 1000 && family <= 1000 + (long)setting("PLUMB_SIM_APPLE_FAMILY", 7));
}

static const class_info device_class = {
    "MTLDevice", sizeof(object),
    (const method[]){
        METHOD("name", name),
        METHOD("supportsFamily:", supports_family),
        METHOD("maxBufferLength", max_buffer_length),
        METHOD("newCommandQueue", new_queue),
        METHOD("newBufferWithLength:options:", new_buffer),
        METHOD("newBufferWithBytesNoCopy:length:options:deallocator:", new_buffer_no_copy),
        METHOD("newLibraryWithSource:options:error:", new_library),
        METHOD("newComputePipelineStateWithFunction:error:", new_pipeline),
        {0}}};

EXPORT void *MTLCopyAllDevices(void) {
  return new_array(setting("PLUMB_SIM_NO_DEVICE", 0) ? NULL : new_object(&device_class));
}
