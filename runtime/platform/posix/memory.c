// memory.c: allocation and executable pages on POSIX systems.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#ifdef __APPLE__
#include <TargetConditionals.h>
#include <libkern/OSCacheControl.h>
#endif

#include "platform/platform.h"
#include "support/fail.h"
#include "support/heap.h"

enum { HUGE_PAGE = 2 << 20, LARGE_BLOCK = HUGE_PAGE / 2 };

size_t plumb_os_page_bytes(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static void *map_zeros(size_t size) {
  void *data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return data == MAP_FAILED ? NULL : data;
}

// A last huge page is taken only if at least half of it is used, which bounds the waste.
static size_t mapped_length(size_t size) {
  bool whole = size % HUGE_PAGE >= LARGE_BLOCK;
  return (size_t)plumb_heap_round(size, whole ? HUGE_PAGE : plumb_os_page_bytes());
}

static void *map_large(size_t size) {
  size_t length = mapped_length(size);
  char *data = map_zeros(length + HUGE_PAGE);
  if (!data) return NULL;
  size_t before = (0 - (uintptr_t)data) % HUGE_PAGE;
  if (before) munmap(data, before);
  munmap(data + before + length, HUGE_PAGE - before);
#ifdef MADV_HUGEPAGE
  madvise(data + before, length, MADV_HUGEPAGE);
#endif
  return data + before;
}

void *plumb_os_allocate(size_t size, size_t alignment) {
  if (size >= LARGE_BLOCK) return map_large(size);
  void *data = NULL;
  return posix_memalign(&data, alignment, size) ? NULL : data;
}

void plumb_os_release(void *memory, size_t size) {
  if (size >= LARGE_BLOCK) munmap(memory, mapped_length(size));
  else free(memory);
}

// Where memory is not on huge pages, this takes a third off the time to read a file into it.
void plumb_os_prefault(void *memory, size_t size) {
#ifdef MADV_POPULATE_WRITE
  size_t into_page = (uintptr_t)memory % plumb_os_page_bytes();
  madvise((char *)memory - into_page, into_page + size, MADV_POPULATE_WRITE);
#else
  (void)memory, (void)size;
#endif
}

#if defined(__APPLE__) && TARGET_OS_IPHONE
// iOS may let pages be made executable, but it ends a process that then runs unsigned code in them.
plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error) {
  (void)code, (void)out;
  return size ? plumb_fail(error, PLUMB_UNSUPPORTED, PLUMB_NO_EXECUTABLE_MEMORY) : PLUMB_OK;
}
#elif defined(__APPLE__) && defined(__aarch64__)
// Apple silicon runs unsigned code from pages that are mapped for a JIT, which each thread sees as
// either writable or executable. A hardened program needs com.apple.security.cs.allow-jit for them.
plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error) {
  if (!size) return PLUMB_OK;
  char *data = mmap(NULL, size, PROT_READ | PROT_WRITE | PROT_EXEC,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_JIT, -1, 0);
  if (data == MAP_FAILED) return plumb_fail(error, PLUMB_UNSUPPORTED, PLUMB_NO_EXECUTABLE_MEMORY);
  *out = (plumb_mapping){data, size};
  pthread_jit_write_protect_np(false);
  memcpy(data, code, size);
  pthread_jit_write_protect_np(true);
  sys_icache_invalidate(data, size);
  return PLUMB_OK;
}
#else
plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error) {
  if (!size) return PLUMB_OK;
  char *data = map_zeros(size);
  if (!data) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %zu bytes of code", size);
  *out = (plumb_mapping){data, size};
  memcpy(data, code, size);
  if (mprotect(data, size, PROT_READ | PROT_EXEC))
    return plumb_fail(error, PLUMB_UNSUPPORTED, PLUMB_NO_EXECUTABLE_MEMORY);
  __builtin___clear_cache(data, data + size);
  return PLUMB_OK;
}
#endif

void plumb_os_unmap(plumb_mapping *mapping) {
  if (mapping->data) munmap(mapping->data, mapping->size);
  *mapping = (plumb_mapping){0};
}
