// queue.c: a context's memory on the device, and the transfers that are no part of a batch.
#include <inttypes.h>
#include <string.h>

#include "devices/gpu/gpu.h"
#include "support/fail.h"

enum { LEAST_WINDOW = 64 << 10, LARGEST_WINDOW = 16 << 20 };

static size_t site_count(const plumb_workplace *at) {
  return at->inputs ? (size_t)(at->weights - at->inputs) : 0;
}

static plumb_status open_queue(plumb_executable *executable, plumb_workplace workplace,
                               plumb_pile *pile, plumb_queue **out, plumb_error *error) {
  plumb_gpu *gpu = (plumb_gpu *)executable;
  size_t sites = site_count(&workplace), key_length = workplace.symbol_count + sites;
  plumb_queue queue = {gpu, &pile->allocator, workplace, .key_length = key_length};
  queue.stream = plumb_pile_take(pile, 1, gpu->driver->stream_size);
  queue.sites = plumb_pile_take(pile, sites, sizeof *queue.sites);
  queue.keys = plumb_pile_take(pile, (PLUMB_GPU_RECORDINGS + 1) * key_length, sizeof *queue.keys);
  *out = plumb_pile_take(pile, 1, sizeof queue);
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

static void let_go(plumb_queue *q) {
  plumb_gpu_memory *all[] = {&q->inputs.staging, &q->inputs.device, &q->results.staging,
                             &q->results.device, &q->window,        &q->detour};
  plumb_gpu_enter(q->gpu);
  q->gpu->driver->close_stream(q->gpu, q->stream);
  for (size_t i = 0; i < sizeof all / sizeof(plumb_gpu_memory *); i++) release(q->gpu, all[i]);
  for (size_t i = 0; i < site_count(&q->at); i++) release(q->gpu, &q->sites[i].own);
  plumb_gpu_leave(q->gpu);
}

static void close_queue(plumb_queue *q) {
  if (plumb_gpu_check_process(q->gpu, NULL) == PLUMB_OK) let_go(q);
  plumb_room_release(&q->commands, q->allocator);
  plumb_room_release(&q->spans, q->allocator);
}

plumb_status plumb_gpu_reserve(plumb_queue *q, plumb_gpu_memory *memory, uint64_t size,
                               bool staging, plumb_error *error) {
  if (size > (uint64_t)1 << 48)
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no device has %" PRIu64 " bytes", size);
  size = plumb_heap_round(size, PLUMB_GPU_ALIGNMENT) + PLUMB_GPU_ALIGNMENT;
  if (size <= memory->size) return PLUMB_OK;
  // Moving takes milliseconds, so a shape that grows by small steps, as a decoder's does, gets
  // more.
  uint64_t ample = plumb_heap_round(memory->size + memory->size / 4, PLUMB_GPU_ALIGNMENT);
  if (size < ample && ample <= q->gpu->reach) size = ample;
  memset(q->last_used, 0, sizeof q->last_used);
  release(q->gpu, memory);
  plumb_status status = q->gpu->driver->allocate(q->gpu, size, staging, memory, error);
  if (status == PLUMB_OK) memory->size = size;
  else release(q->gpu, memory);
  return status;
}

// Moves a span's bytes through the window: to it from `from`, or else from it to `to`.
static plumb_status transfer(plumb_queue *q, plumb_gpu_span span, const char *from, char *to,
                             plumb_error *error) {
  int64_t total = span.end - span.begin, window = LEAST_WINDOW;
  while (window < total && window < LARGEST_WINDOW) window *= 4;
  plumb_status status = plumb_gpu_reserve(q, &q->window, (uint64_t)window, true, error);
  for (int64_t done = 0; status == PLUMB_OK && done < total; done += window) {
    int64_t length = total - done < window ? total - done : window;
    plumb_gpu_span far = plumb_gpu_bytes(span.memory, span.begin + done, length);
    plumb_gpu_span near = plumb_gpu_bytes(&q->window, 0, length);
    plumb_gpu_span spans[] = {from ? far : near, from ? near : far};
    plumb_gpu_command copy = {PLUMB_GPU_COPY, .spans = spans};
    if (from) memcpy(q->window.host, from + done, (size_t)length);
    status = q->gpu->driver->perform(q->gpu, q->stream, (plumb_gpu_list){&copy, 1}, NULL, error);
    if (to && status == PLUMB_OK) memcpy(to + done, q->window.host, (size_t)length);
  }
  return status;
}

plumb_status plumb_gpu_upload(plumb_queue *q, plumb_gpu_span to, const void *from,
                              plumb_error *error) {
  return transfer(q, to, from, NULL, error);
}

static plumb_status hold(plumb_queue *q, plumb_place *place, uint64_t size, const void *contents,
                         plumb_error *error) {
  plumb_gpu_memory *own = &plumb_gpu_site_of(q, place)->own;
  plumb_status status = plumb_gpu_check_process(q->gpu, error);
  if (status != PLUMB_OK) return status;
  plumb_gpu_enter(q->gpu);
  status = plumb_gpu_reserve(q, own, size, false, error);
  if (status == PLUMB_OK && contents)
    status = plumb_gpu_upload(q, plumb_gpu_bytes(own, 0, (int64_t)size), contents, error);
  plumb_gpu_leave(q->gpu);
  place->held = (plumb_room){(void *)(uintptr_t)own->handle, (size_t)own->size};
  return status;
}

// The host keeps no copy of the weights, so those come from the device too.
static plumb_gpu_span locate(const plumb_queue *q, plumb_address address) {
  int64_t length = address.end - address.begin;
  if (address.place < q->at.weights) {
    const plumb_gpu_site *site = plumb_gpu_site_of(q, address.place);
    return plumb_gpu_bytes(site->memory, site->offset + address.begin, length);
  }
  uint32_t weight = (uint32_t)(address.place - q->at.weights);
  const plumb_gpu_shelf *shelf = plumb_gpu_find_shelf(q->gpu, &weight, 1);
  return plumb_gpu_bytes(&shelf->memory, shelf->offsets[weight] + address.begin, length);
}

static plumb_status fetch(plumb_queue *q, plumb_address from, void *to, plumb_error *error) {
  const plumb_place *place = from.place;
  if (place < q->at.results && !place->on_device) {
    memcpy(to, place->data + from.begin, (size_t)(from.end - from.begin));
    return PLUMB_OK;
  }
  plumb_gpu_enter(q->gpu);
  plumb_status status = transfer(q, locate(q, from), NULL, to, error);
  plumb_gpu_leave(q->gpu);
  return status;
}

const plumb_queue_functions plumb_gpu_queue = {open_queue, close_queue, hold, fetch};
