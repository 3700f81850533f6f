// run.c: runs a batch. One that is a whole run is recorded, with its copies of inputs and results,
// so that running it again is a copy into staging memory, one submission and one wait.
#include <string.h>

#include "devices/gpu/gpu.h"

static uint64_t bytes_of(const plumb_place *place) {
  return place->needed > place->size ? place->needed : place->size;
}

static void settle_at(plumb_gpu_site *site, const plumb_gpu_memory *memory, int64_t offset) {
  site->memory = memory;
  site->offset = offset;
}

static void settle_at_callers(plumb_gpu_site *site, const plumb_place *place) {
  site->callers = (plumb_gpu_memory){.handle = (uintptr_t)place->data, .size = bytes_of(place)};
  settle_at(site, &site->callers, 0);
}

// Gives staging memory to those of the places that are on the host.
static plumb_status stage(plumb_queue *q, plumb_gpu_parcel *parcel, const plumb_place *place,
                          const plumb_place *end, plumb_error *error) {
  uint64_t length = 0;
  for (; place < end; place++) {
    if (place->on_device) continue;
    length = plumb_heap_round(length, PLUMB_GPU_ALIGNMENT);
    plumb_gpu_site_of(q, place)->staged = (int64_t)length;
    if (__builtin_add_overflow(length, bytes_of(place), &length) || length > INT64_MAX)
      length = INT64_MAX;
  }
  parcel->length = (int64_t)length;
  return plumb_gpu_reserve(q, &parcel->staging, length, true, error);
}

// Puts them on the device as they are staged.
static plumb_status pack(plumb_queue *q, plumb_gpu_parcel *parcel, const plumb_place *place,
                         const plumb_place *end, plumb_error *error) {
  for (; place < end; place++) {
    plumb_gpu_site *site = plumb_gpu_site_of(q, place);
    if (place->on_device) settle_at_callers(site, place);
    else settle_at(site, &parcel->device, site->staged);
  }
  return plumb_gpu_reserve(q, &parcel->device, (uint64_t)parcel->length, false, error);
}

static plumb_status take_inputs(plumb_queue *q, plumb_error *error) {
  plumb_status status = stage(q, &q->inputs, q->at.inputs, q->at.results, error);
  if (status == PLUMB_OK) status = pack(q, &q->inputs, q->at.inputs, q->at.results, error);
  for (plumb_place *place = q->at.inputs; status == PLUMB_OK && place < q->at.results; place++)
    if (!place->on_device && place->size)
      memcpy(q->inputs.staging.host + plumb_gpu_site_of(q, place)->staged, place->data,
             place->size);
  return status;
}

// In a run of several batches, one result may be written before the size of another is known.
static plumb_status settle_results_apart(plumb_queue *q, plumb_error *error) {
  plumb_status status = PLUMB_OK;
  for (plumb_place *place = q->at.results; status == PLUMB_OK && place < q->at.arena; place++) {
    plumb_gpu_site *site = plumb_gpu_site_of(q, place);
    settle_at(site, &site->own, 0);
    if (place->on_device) settle_at_callers(site, place);
    else status = plumb_gpu_reserve(q, &site->own, place->needed, false, error);
  }
  return status;
}

static plumb_status settle(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  for (plumb_place *place = q->at.arena; place < q->at.weights; place++)
    settle_at(plumb_gpu_site_of(q, place), &plumb_gpu_site_of(q, place)->own, 0);
  plumb_status status = batch->first ? take_inputs(q, error) : PLUMB_OK;
  if (status == PLUMB_OK && batch->last)
    status = stage(q, &q->results, q->at.results, q->at.arena, error);
  if (status != PLUMB_OK) return status;
  return batch->first && batch->last ? pack(q, &q->results, q->at.results, q->at.arena, error)
                                     : settle_results_apart(q, error);
}

static void give_results(const plumb_queue *q, bool lend) {
  for (plumb_place *place = q->at.results; place < q->at.arena; place++) {
    if (place->on_device) continue;
    char *staged = q->results.staging.host + plumb_gpu_site_of(q, place)->staged;
    if (lend) place->data = staged;
    else if (place->size) memcpy(place->data, staged, place->size);
  }
}

static int64_t *key_at(const plumb_queue *q, size_t slot) { return q->keys + slot * q->key_length; }

// A recording depends on the symbols, and on the addresses of the tensors that are on the device.
static const int64_t *current_key(const plumb_queue *q) {
  int64_t *key = key_at(q, PLUMB_GPU_RECORDINGS), *next = key + q->at.symbol_count;
  memcpy(key, q->at.symbols, q->at.symbol_count * sizeof *key);
  for (const plumb_place *place = q->at.inputs; place < q->at.arena; place++)
    *next++ = place->on_device ? (int64_t)(uintptr_t)place->data : -1;
  return key;
}

// The slot that has the key's recording, or else the one that was used longest ago, now emptied.
static size_t find_slot(plumb_queue *q, const int64_t *key) {
  size_t oldest = 0, bytes = q->key_length * sizeof *key;
  for (size_t i = 0; i < PLUMB_GPU_RECORDINGS; i++) {
    if (q->last_used[i] && memcmp(key_at(q, i), key, bytes) == 0) return i;
    if (q->last_used[i] < q->last_used[oldest]) oldest = i;
  }
  memcpy(key_at(q, oldest), key, bytes);
  q->last_used[oldest] = 0;
  return oldest;
}

static plumb_status run_recorded(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  const plumb_gpu_driver *driver = q->gpu->driver;
  size_t slot = find_slot(q, current_key(q));
  if (!q->last_used[slot]) {
    plumb_gpu_list list = {0};
    plumb_status status = plumb_gpu_translate(q, batch, &list, error);
    if (status == PLUMB_OK && list.count)
      status = driver->record(q->gpu, q->stream, slot, list, error);
    if (status != PLUMB_OK || !list.count) return status;
  }
  q->last_used[slot] = ++q->clock;
  return driver->replay(q->gpu, q->stream, slot, error);
}

static plumb_status run_once(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  plumb_gpu_list list = {0};
  plumb_status status = plumb_gpu_translate(q, batch, &list, error);
  if (status != PLUMB_OK || !list.count) return status;
  return q->gpu->driver->perform(q->gpu, q->stream, list, batch->nanoseconds, error);
}

plumb_status plumb_gpu_run(const plumb_executable *executable, const plumb_batch *batch,
                           plumb_error *error) {
  const plumb_gpu *gpu = (const plumb_gpu *)executable;
  plumb_queue *q = batch->queue;
  plumb_status status = plumb_gpu_check_process(gpu, error);
  if (status != PLUMB_OK || atomic_load_explicit(batch->cancelled, memory_order_relaxed))
    return status;
  plumb_gpu_enter(gpu);
  status = settle(q, batch, error);
  if (status == PLUMB_OK)
    status = (batch->first && batch->last ? run_recorded : run_once)(q, batch, error);
  plumb_gpu_leave(gpu);
  if (status == PLUMB_OK && batch->last) give_results(q, batch->lend_results);
  return status;
}
