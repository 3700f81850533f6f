// memory.c: allocation and code in WebAssembly.
//
// The runtime makes few allocations, and most are large. So first fit from one free list serves it
// as well as the C library's malloc would, which is a seventh of the runtime's size.
#include "platform/platform.h"
#include "platform/web/host.h"
#include "support/heap.h"

enum { PAGE_BYTES = 65536, HEADER_BYTES = PLUMB_HEAP_ALIGNMENT };

// The header before each allocation. A size counts the header, and is a multiple of its bytes.
typedef struct block {
  size_t size;
  struct block *next;  // Only while it is free.
} block;

static block *free_list;  // In the order of their addresses. No two of them touch.

static char *end_of(block *b) { return (char *)b + b->size; }

static void merge_with_next(block *b) {
  if (!b->next || end_of(b) != (char *)b->next) return;
  b->size += b->next->size;
  b->next = b->next->next;
}

static void add_free_block(block *b) {
  block *before = NULL, **link = &free_list;
  for (; *link && *link < b; link = &before->next) before = *link;
  b->next = *link;
  *link = b;
  merge_with_next(b);
  if (before) merge_with_next(before);
}

// Grows the memory until the free block at its end has `size` bytes.
static bool grow(size_t size) {
  block *last = free_list;
  while (last && last->next) last = last->next;
  block *top = (block *)(__builtin_wasm_memory_size(0) * PAGE_BYTES);
  if (last && end_of(last) == (char *)top) size -= last->size;
  size_t pages = plumb_heap_round(size, PAGE_BYTES) / PAGE_BYTES;
  if (__builtin_wasm_memory_grow(0, pages) == SIZE_MAX) return false;
  top->size = pages * PAGE_BYTES;
  add_free_block(top);
  return true;
}

static void *take_first_fit(size_t size) {
  block **link = &free_list;
  while (*link && (*link)->size < size) link = &(*link)->next;
  block *b = *link;
  if (!b) return NULL;
  if (b->size > size) {
    block *rest = (block *)((char *)b + size);
    *rest = (block){.size = b->size - size, .next = b->next};
    *b = (block){.size = size, .next = rest};
  }
  *link = b->next;
  return (char *)b + HEADER_BYTES;
}

void *plumb_os_allocate(size_t size, size_t alignment) {
  if (size > PTRDIFF_MAX || alignment > HEADER_BYTES) return NULL;
  size = HEADER_BYTES + plumb_heap_round(size, HEADER_BYTES);
  void *data = take_first_fit(size);
  return data || !grow(size) ? data : take_first_fit(size);
}

void plumb_os_release(void *memory, size_t size) {
  (void)size;
  add_free_block((block *)((char *)memory - HEADER_BYTES));
}

void plumb_os_prefault(void *memory, size_t size) { (void)memory, (void)size; }

// Compiling is asynchronous in a browser, so the loader has instantiated the image before the model
// opens. A function pointer is an index in the table, and a kernel's entry counts from the first.
plumb_status plumb_os_map_code(const void *code, size_t size, plumb_mapping *out,
                               plumb_error *error) {
  (void)code, (void)error;
  *out = (plumb_mapping){.data = plumb_host_first_kernel(), .size = size};
  return PLUMB_OK;
}

// The module and its code last as long as the instance does.
void plumb_os_unmap(plumb_mapping *mapping) { *mapping = (plumb_mapping){0}; }
