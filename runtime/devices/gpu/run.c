// run.c: runs a batch. One that is a whole run, and short enough for one submission, is recorded
// with its copies of inputs and results, so that running it again is a copy into staging memory,
// that submission and one wait. While a KV cache grows, only the arguments of the launches that
// depend on its length are updated first.
#include <string.h>

#include "devices/gpu/gpu.h"

static void place_at(plumb_gpu_placement *placement, const plumb_gpu_memory *memory,
                     int64_t offset) {
  placement->memory = memory;
  placement->offset = offset;
}

static void place_externally(plumb_gpu_placement *placement, const plumb_buffer_storage *storage) {
  placement->external = (plumb_gpu_memory){.handle = (uintptr_t)storage->data,
                                           .size = plumb_bytes_to_reserve(storage)};
  place_at(placement, &placement->external, 0);
}

// Lays out the tensors that are on the host in a staging buffer.
static plumb_status assign_staging(plumb_queue *q, plumb_gpu_staging_buffer *buffer,
                                   const plumb_buffer_storage *storage,
                                   const plumb_buffer_storage *end, plumb_error *error) {
  uint64_t length = 0;
  for (; storage < end; storage++) {
    if (storage->on_device) continue;
    length = plumb_heap_round(length, PLUMB_GPU_ALIGNMENT);
    plumb_gpu_placement_of(q, storage)->staging_offset = (int64_t)length;
    if (__builtin_add_overflow(length, plumb_bytes_to_reserve(storage), &length) ||
        length > INT64_MAX)
      length = INT64_MAX;
  }
  buffer->length = (int64_t)length;
  return plumb_gpu_reserve(q, &buffer->staging, length, true, error);
}

// Gives those tensors the same layout on the device.
static plumb_status place_as_staged(plumb_queue *q, plumb_gpu_staging_buffer *buffer,
                                    const plumb_buffer_storage *storage,
                                    const plumb_buffer_storage *end, plumb_error *error) {
  for (; storage < end; storage++) {
    plumb_gpu_placement *placement = plumb_gpu_placement_of(q, storage);
    if (storage->on_device) place_externally(placement, storage);
    else place_at(placement, &buffer->device, placement->staging_offset);
  }
  return plumb_gpu_reserve(q, &buffer->device, (uint64_t)buffer->length, false, error);
}

static plumb_status stage_inputs(plumb_queue *q, plumb_error *error) {
  plumb_status status =
      assign_staging(q, &q->inputs, q->bindings.inputs, q->bindings.results, error);
  if (status == PLUMB_OK)
    status = place_as_staged(q, &q->inputs, q->bindings.inputs, q->bindings.results, error);
  for (plumb_buffer_storage *storage = q->bindings.inputs;
       status == PLUMB_OK && storage < q->bindings.results; storage++)
    if (!storage->on_device && storage->size)
      memcpy(q->inputs.staging.host + plumb_gpu_placement_of(q, storage)->staging_offset,
             storage->data, (size_t)storage->size);
  return status;
}

// In a run of several batches, one result may be written before the size of another is known.
static plumb_status place_results_separately(plumb_queue *q, plumb_error *error) {
  plumb_status status = PLUMB_OK;
  for (plumb_buffer_storage *storage = q->bindings.results;
       status == PLUMB_OK && storage < q->bindings.segments; storage++) {
    plumb_gpu_placement *placement = plumb_gpu_placement_of(q, storage);
    place_at(placement, &placement->own, 0);
    if (storage->on_device) place_externally(placement, storage);
    else status = plumb_gpu_reserve(q, &placement->own, storage->needed, false, error);
  }
  return status;
}

static plumb_status place_buffers(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  for (plumb_buffer_storage *storage = q->bindings.variables; storage < q->bindings.inputs;
       storage++)
    place_at(plumb_gpu_placement_of(q, storage), storage->resident, 0);
  plumb_status status = batch->first ? stage_inputs(q, error) : PLUMB_OK;
  if (status == PLUMB_OK && batch->last)
    status = assign_staging(q, &q->results, q->bindings.results, q->bindings.segments, error);
  if (status != PLUMB_OK) return status;
  return batch->first && batch->last
             ? place_as_staged(q, &q->results, q->bindings.results, q->bindings.segments, error)
             : place_results_separately(q, error);
}

static void return_results(const plumb_queue *q, bool lend) {
  for (plumb_buffer_storage *storage = q->bindings.results; storage < q->bindings.segments;
       storage++) {
    if (storage->on_device) continue;
    char *staged = q->results.staging.host + plumb_gpu_placement_of(q, storage)->staging_offset;
    if (lend) storage->data = staged;
    else if (storage->size) memcpy(storage->data, staged, (size_t)storage->size);
  }
}

static int64_t *key_at(const plumb_queue *q, size_t slot) { return q->keys + slot * q->key_length; }

// A recording depends on the symbols that an update cannot change, on the addresses of the tensors
// that are on the device, and on the room that each tensor has.
static const int64_t *current_key(const plumb_queue *q, const plumb_batch *batch) {
  int64_t *key = key_at(q, PLUMB_GPU_RECORDINGS), *next = key;
  *next++ = batch->is_growing ? batch->structure : 0;
  for (size_t i = 0; i < q->bindings.symbol_count; i++)
    *next++ = batch->is_growing && batch->is_growing[i] ? -1 : q->bindings.symbols[i];
  for (const plumb_buffer_storage *storage = q->bindings.variables; storage < q->bindings.weights;
       storage++) {
    if (storage < q->bindings.inputs) *next++ = storage->identity;
    else *next++ = storage->on_device ? (int64_t)(uintptr_t)storage->data : -1;
    *next++ = (int64_t)plumb_bytes_to_reserve(storage);
  }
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

static plumb_status run_recorded(plumb_queue *q, const plumb_batch *whole, int64_t cost,
                                 plumb_error *error) {
  const plumb_gpu_driver *driver = q->gpu->driver;
  plumb_batch batch = *whole;
  if (!q->gpu->can_update) batch.is_growing = NULL;
  size_t slot = find_slot(q, current_key(q, &batch));
  plumb_gpu_list list = {0};
  plumb_status status = PLUMB_OK;
  if (!q->last_used[slot]) {
    status = plumb_gpu_translate(q, &batch, &list, error);
    if (status != PLUMB_OK || !list.count) return status;
    status = driver->record(q->gpu, q->stream, slot, list, error);
  } else if (batch.is_growing) {
    status = plumb_gpu_translate_growing(q, &batch, &list, error);
    if (status == PLUMB_OK) status = driver->update(q->gpu, q->stream, slot, list, error);
  }
  q->last_used[slot] = status == PLUMB_OK ? ++q->clock : 0;
  return status == PLUMB_OK ? plumb_gpu_replay(q, slot, cost, error) : status;
}

static plumb_status run_once(plumb_queue *q, const plumb_batch *whole, plumb_error *error) {
  plumb_batch batch = *whole;
  batch.is_growing = NULL;
  plumb_gpu_list list = {0};
  plumb_status status = plumb_gpu_translate(q, &batch, &list, error);
  return status == PLUMB_OK ? plumb_gpu_submit(q, &batch, list, error) : status;
}

static plumb_status run_placed(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  if (!batch->first || !batch->last) return run_once(q, batch, error);
  int64_t cost = plumb_cost(0, 2 * (q->inputs.length + q->results.length));
  for (size_t i = 0; i < batch->step_count && cost <= q->budget; i++)
    cost += plumb_gpu_step_cost(batch, &batch->steps[i]);
  return cost <= q->budget ? run_recorded(q, batch, cost, error) : run_once(q, batch, error);
}

plumb_status plumb_gpu_run(const plumb_executable *executable, const plumb_batch *batch,
                           plumb_error *error) {
  const plumb_gpu *gpu = (const plumb_gpu *)executable;
  plumb_queue *q = batch->queue;
  plumb_status status = plumb_gpu_check_process(gpu, error);
  if (status != PLUMB_OK || plumb_is_cancelled(batch)) return status;
  plumb_gpu_enter(gpu);
  status = place_buffers(q, batch, error);
  if (status == PLUMB_OK) status = run_placed(q, batch, error);
  plumb_gpu_leave(gpu);
  if (status == PLUMB_OK && batch->last) return_results(q, batch->lend_results);
  return status;
}
