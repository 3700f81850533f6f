// descriptors.c: a launch as Vulkan and Metal both take it: rows of workgroups, a range of memory
// for each descriptor, and 32-bit words.
#include <inttypes.h>
#include <string.h>

#include "devices/gpu/driver.h"
#include "support/fail.h"

enum { WORKGROUPS_PER_ROW = 32768, MAX_ROWS = 65535 };

plumb_gpu_grid plumb_gpu_grid_for(int64_t work) {
  if (work <= WORKGROUPS_PER_ROW) return (plumb_gpu_grid){(uint32_t)work, 1};
  return (plumb_gpu_grid){WORKGROUPS_PER_ROW, (uint32_t)((work - 1) / WORKGROUPS_PER_ROW + 1)};
}

uint32_t plumb_gpu_descriptor_count(const plumb_module_kernel *kernel) {
  uint32_t count = 0;
  for (size_t i = 0; i < kernel->descriptor_count; i++)
    if (kernel->descriptors[i] >= count) count = kernel->descriptors[i] + 1;
  return count;
}

plumb_status plumb_gpu_fill_words(const plumb_gpu_command *launch, uint32_t *words,
                                  plumb_error *error) {
  if (launch->work > (int64_t)WORKGROUPS_PER_ROW * MAX_ROWS)
    return plumb_fail(error, PLUMB_UNSUPPORTED, "the kernel %s has too many workgroups: %" PRId64,
                      launch->kernel->source->name, launch->work);
  words[0] = (uint32_t)launch->work;
  memcpy(words + 1 + launch->span_count, launch->integers, launch->integer_count * sizeof(int64_t));
  return PLUMB_OK;
}

// The smallest span that covers a descriptor's pointers and their bytes. If they touch none, it is
// the padding at the end of the memory. It has no memory if they have none, or several.
static plumb_gpu_span extent_of(const plumb_gpu_command *launch, uint32_t descriptor) {
  plumb_gpu_span all = {.begin = INT64_MAX};
  for (size_t i = 0; i < launch->span_count; i++) {
    plumb_gpu_span span = launch->spans[i];
    if (plumb_gpu_descriptor(launch->kernel->source, i) != descriptor) continue;
    if (all.memory && all.memory != span.memory) return (plumb_gpu_span){0};
    all.memory = span.memory;
    if (span.begin == span.end) continue;
    if (span.offset >= 0 && span.offset < span.begin) span.begin = span.offset;
    if (span.begin < all.begin) all.begin = span.begin;
    if (span.end > all.end) all.end = span.end;
  }
  if (all.end || !all.memory) return all;
  all.begin = (int64_t)all.memory->size - PLUMB_GPU_ALIGNMENT;
  all.end = all.begin + PLUMB_GPU_VECTOR_BYTES;
  return all;
}

plumb_status plumb_gpu_descriptor_range(const plumb_gpu_command *launch, uint32_t descriptor,
                                        uint64_t alignment, uint32_t *words, plumb_gpu_span *out,
                                        plumb_error *error) {
  const plumb_module_kernel *kernel = launch->kernel->source;
  plumb_gpu_span all = extent_of(launch, descriptor);
  if (!all.memory || kernel->descriptor_count != launch->span_count)
    return plumb_fail(error, PLUMB_INVALID_MODEL, "the descriptors of kernel %s are malformed",
                      kernel->name);
  uint64_t start = (uint64_t)all.begin & ~((alignment - 1) | (PLUMB_GPU_VECTOR_BYTES - 1));
  uint64_t end = plumb_heap_round((uint64_t)all.end, PLUMB_GPU_VECTOR_BYTES);
  *out = (plumb_gpu_span){all.memory, (int64_t)start, (int64_t)start, (int64_t)end};
  for (size_t i = 0; i < launch->span_count; i++) {
    plumb_gpu_span span = launch->spans[i];
    if (kernel->descriptors[i] == descriptor)
      words[1 + i] = span.begin == span.end ? 0 : (uint32_t)((uint64_t)span.offset - start);
  }
  return PLUMB_OK;
}
