// queue.c: a context's memory on the device, and the transfers that are not part of a batch.
#include <inttypes.h>
#include <string.h>

#include "devices/gpu/gpu.h"
#include "support/fail.h"

enum { MIN_BOUNCE_BYTES = 64 << 10, MAX_BOUNCE_BYTES = 16 << 20 };

static size_t placement_count(const plumb_queue_bindings *at) {
  return at->variables ? (size_t)(at->weights - at->variables) : 0;
}

static plumb_status open_queue(plumb_executable *executable, plumb_queue_bindings bindings,
                               plumb_heap_arena *arena, plumb_queue **out, plumb_error *error) {
  plumb_gpu *gpu = (plumb_gpu *)executable;
  size_t placements = placement_count(&bindings),
         key_length = 1 + bindings.symbol_count + 2 * placements;
  plumb_queue queue = {gpu, &arena->allocator, bindings, .budget = PLUMB_GPU_MIN_BUDGET,
                       .key_length = key_length};
  queue.stream = plumb_heap_allocate(arena, 1, gpu->driver->stream_size);
  queue.placements = plumb_heap_allocate(arena, placements, sizeof *queue.placements);
  queue.keys =
      plumb_heap_allocate(arena, (PLUMB_GPU_RECORDINGS + 1) * key_length, sizeof *queue.keys);
  *out = plumb_heap_allocate(arena, 1, sizeof queue);
  if (!*out) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a queue");
  **out = queue;
  plumb_status status = plumb_gpu_check_process(gpu, error);
  if (status != PLUMB_OK) return status;
  plumb_gpu_enter(gpu);
  status = gpu->driver->open_stream(gpu, queue.stream, error);
  plumb_gpu_leave(gpu);
  return status;
}

static void release(plumb_gpu *gpu, plumb_gpu_memory *memory) {
  gpu->driver->release(gpu, memory);
  *memory = (plumb_gpu_memory){0};
}

static void release_device_objects(plumb_queue *q) {
  plumb_gpu_memory *all[] = {&q->inputs.staging, &q->inputs.device, &q->results.staging,
                             &q->results.device, &q->bounce,        &q->temporary};
  plumb_gpu_enter(q->gpu);
  q->gpu->driver->close_stream(q->gpu, q->stream);
  for (size_t i = 0; i < sizeof all / sizeof(plumb_gpu_memory *); i++) release(q->gpu, all[i]);
  for (size_t i = 0; i < placement_count(&q->bindings); i++) release(q->gpu, &q->placements[i].own);
  plumb_gpu_leave(q->gpu);
}

static void close_queue(plumb_queue *q) {
  if (plumb_gpu_check_process(q->gpu, NULL) == PLUMB_OK) release_device_objects(q);
  plumb_heap_release(&q->commands, q->allocator);
  plumb_heap_release(&q->spans, q->allocator);
}

plumb_status plumb_gpu_reserve(plumb_queue *q, plumb_gpu_memory *memory, uint64_t size,
                               bool staging, plumb_error *error) {
  if (size > (uint64_t)1 << 48 || size > PTRDIFF_MAX)
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no buffer can hold %" PRIu64 " bytes", size);
  size = plumb_heap_round(size, PLUMB_GPU_ALIGNMENT) + PLUMB_GPU_ALIGNMENT;
  if (size <= memory->size) return PLUMB_OK;
  // Reallocating takes milliseconds, so a buffer that grows in small steps, as a decoder's does,
  // grows by at least a quarter.
  uint64_t with_headroom = plumb_heap_round(memory->size + memory->size / 4, PLUMB_GPU_ALIGNMENT);
  if (size < with_headroom && with_headroom <= q->gpu->max_buffer_bytes) size = with_headroom;
  memset(q->last_used, 0, sizeof q->last_used);
  release(q->gpu, memory);
  plumb_status status = q->gpu->driver->allocate(q->gpu, size, staging, memory, error);
  if (status == PLUMB_OK) memory->size = size;
  else release(q->gpu, memory);
  return status;
}

// Moves a span's bytes through the bounce buffer: uploads `from`, or else downloads to `to`.
static plumb_status transfer(plumb_queue *q, plumb_gpu_span span, const char *from, char *to,
                             plumb_error *error) {
  int64_t total = span.end - span.begin, bounce = MIN_BOUNCE_BYTES;
  while (bounce < total && bounce < MAX_BOUNCE_BYTES) bounce *= 4;
  plumb_status status = plumb_gpu_reserve(q, &q->bounce, (uint64_t)bounce, true, error);
  for (int64_t done = 0; status == PLUMB_OK && done < total; done += bounce) {
    int64_t length = total - done < bounce ? total - done : bounce;
    plumb_gpu_span on_device = plumb_gpu_bytes(span.memory, span.begin + done, length);
    plumb_gpu_span on_host = plumb_gpu_bytes(&q->bounce, 0, length);
    plumb_gpu_span spans[] = {from ? on_device : on_host, from ? on_host : on_device};
    plumb_gpu_command copy = {PLUMB_GPU_COPY, .spans = spans};
    if (from) memcpy(q->bounce.host, from + done, (size_t)length);
    status = q->gpu->driver->perform(q->gpu, q->stream, (plumb_gpu_list){&copy, 1}, NULL, error);
    if (to && status == PLUMB_OK) memcpy(to + done, q->bounce.host, (size_t)length);
  }
  return status;
}

plumb_status plumb_gpu_upload(plumb_queue *q, plumb_gpu_span to, const void *from,
                              plumb_error *error) {
  return transfer(q, to, from, NULL, error);
}

static plumb_status reserve(plumb_queue *q, plumb_buffer_storage *storage, uint64_t size,
                            const void *contents, plumb_error *error) {
  plumb_gpu_placement *placement = plumb_gpu_placement_of(q, storage);
  plumb_gpu_memory *own = &placement->own;
  storage->resident = placement->memory = own;
  placement->offset = 0;
  plumb_status status = plumb_gpu_check_process(q->gpu, error);
  if (status != PLUMB_OK) return status;
  plumb_gpu_enter(q->gpu);
  status = plumb_gpu_reserve(q, own, size, false, error);
  if (status == PLUMB_OK && contents)
    status = plumb_gpu_upload(q, plumb_gpu_bytes(own, 0, (int64_t)size), contents, error);
  plumb_gpu_leave(q->gpu);
  storage->device_copy = (plumb_heap_buffer){(void *)(uintptr_t)own->handle, (size_t)own->size};
  return status;
}

// The host keeps no copy of the weights, so those come from the device too.
static plumb_gpu_span locate(const plumb_queue *q, plumb_address address) {
  int64_t length = address.end - address.begin;
  if (address.storage < q->bindings.weights) {
    const plumb_gpu_placement *placement = plumb_gpu_placement_of(q, address.storage);
    return plumb_gpu_bytes(placement->memory, placement->offset + address.begin, length);
  }
  uint32_t weight = (uint32_t)(address.storage - q->bindings.weights);
  const plumb_gpu_weight_buffer *buffer = plumb_gpu_find_weight_buffer(q->gpu, &weight, 1);
  return plumb_gpu_bytes(&buffer->memory, buffer->offsets[weight] + address.begin, length);
}

static plumb_status fetch(plumb_queue *q, plumb_address from, void *to, plumb_error *error) {
  const plumb_buffer_storage *storage = from.storage;
  if (storage < q->bindings.results && !storage->on_device) {
    memcpy(to, storage->data + from.begin, (size_t)(from.end - from.begin));
    return PLUMB_OK;
  }
  plumb_gpu_enter(q->gpu);
  plumb_status status = transfer(q, locate(q, from), NULL, to, error);
  plumb_gpu_leave(q->gpu);
  return status;
}

const plumb_queue_functions plumb_gpu_queue = {open_queue, close_queue, reserve, fetch};
