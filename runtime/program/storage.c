// storage.c: allocates the results and the arena. That waits until steps are about to run, so
// a refused run has written nothing, and a caller with a short buffer learns every result's shape.
#include <inttypes.h>
#include <string.h>

#include "program/context.h"
#include "support/fail.h"

enum { DEVICE_ALIGNMENT = 64 };

// A later version can give the reserved words a meaning only if no working program fills them.
const char *plumb_memory_problem(const plumb_context *c, const plumb_tensor *tensor) {
  static const plumb_tensor zeros;
  if (memcmp(tensor->reserved, zeros.reserved, sizeof zeros.reserved) != 0)
    return "has reserved words that are not zero";
  bool reachable = tensor->memory == PLUMB_HOST_MEMORY ||
                   (tensor->memory == PLUMB_DEVICE_MEMORY && c->model->device->addressable);
  return reachable ? NULL : "is not in host memory";
}

const char *plumb_data_problem(const void *data, uint64_t size, plumb_type type, bool on_device) {
  if (!size) return NULL;
  if (!data) return "has no data";
  if (on_device) return (uintptr_t)data % DEVICE_ALIGNMENT ? "is not aligned to 64 bytes" : NULL;
  size_t alignment = plumb_type_size(plumb_part_type(type));
  return (uintptr_t)data & (alignment - 1) ? "is not aligned for its element type" : NULL;
}

plumb_status plumb_fetch(const plumb_context *c, plumb_address from, void *to, plumb_error *error) {
  if (c->queue) return c->model->device->queue->fetch(c->queue, from, to, error);
  memcpy(to, from.storage->data + from.begin, (size_t)(from.end - from.begin));
  return PLUMB_OK;
}

plumb_status plumb_bind_results(plumb_context *c, const plumb_tensor *results, plumb_error *error) {
  c->is_allocated &= c->own_results == !results;
  c->own_results = !results;
  for (size_t i = 0; results && i < c->function->result_count; i++) {
    const char *problem = plumb_memory_problem(c, &results[i]);
    if (problem)
      return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "result '%s' %s",
                        c->function->results[i].name, problem);
    plumb_buffer_storage *storage = &c->result_storage[i];
    bool on_device = results[i].memory == PLUMB_DEVICE_MEMORY;
    c->is_allocated &= storage->data == results[i].data && storage->capacity == results[i].size &&
                       storage->on_device == on_device;
    storage->data = results[i].data;
    storage->capacity = results[i].size;
    storage->on_device = on_device;
  }
  return PLUMB_OK;
}

static plumb_status check_callers_buffer(const plumb_context *c, size_t index, plumb_error *error) {
  const plumb_buffer_storage *storage = &c->result_storage[index];
  const plumb_module_tensor *result = &c->function->results[index];
  if (storage->needed > storage->capacity) {
    plumb_error_set(error, "result '%s' is ", result->name);
    plumb_error_append_tensor(error, &c->results[index]);
    plumb_error_append(error, ", which is %" PRIu64 " bytes, but its buffer has %zu",
                       storage->needed, storage->capacity);
    return PLUMB_SIZE_MISMATCH;
  }
  const char *problem =
      plumb_data_problem(storage->data, storage->needed, result->type, storage->on_device);
  if (!problem) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "result '%s' %s", result->name, problem);
}

static plumb_status reserve_on_host(plumb_context *c, plumb_buffer_storage *storage,
                                    const char *purpose, plumb_error *error) {
  // Never NULL, because kernels add offsets to it even when there is nothing to touch.
  uint64_t size = plumb_bytes_to_reserve(storage);
  if (!plumb_heap_reserve(&storage->own, &c->arena.allocator, size ? size : 1))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %" PRIu64 " bytes of %s", size,
                      purpose);
  storage->data = storage->own.data;
  return PLUMB_OK;
}

static plumb_status reserve(plumb_context *c, plumb_buffer_storage *storage, const char *purpose,
                            plumb_error *error) {
  if (c->queue) {
    plumb_status status = c->model->device->queue->reserve(
        c->queue, storage, plumb_bytes_to_reserve(storage), NULL, error);
    storage->data = storage->device_copy.data;
    return status;
  }
  return reserve_on_host(c, storage, purpose, error);
}

static plumb_status allocate_result(plumb_context *c, size_t index, plumb_error *error) {
  plumb_buffer_storage *storage = &c->result_storage[index];
  storage->on_device = c->options.flags & PLUMB_RUN_DEVICE_RESULTS;
  if (c->queue && !storage->on_device) return PLUMB_OK;  // The queue lends its staging memory.
  return reserve(c, storage, "results", error);
}

plumb_status plumb_allocate_storage(plumb_context *c, plumb_error *error) {
  plumb_status status = PLUMB_OK;
  size_t results = c->function->result_count;
  for (size_t i = 0; status == PLUMB_OK && !c->own_results && i < results; i++)
    status = check_callers_buffer(c, i, error);
  if (status == PLUMB_OK) status = plumb_check_overlap(c, error);
  for (size_t i = 0; status == PLUMB_OK && c->own_results && i < results; i++)
    status = allocate_result(c, i, error);
  if (status == PLUMB_OK && c->asserted)
    status = reserve_on_host(c, c->asserted, "checked values", error);
  for (plumb_buffer_storage *storage = c->segment_storage;
       status == PLUMB_OK && storage < c->weight_storage; storage++)
    status = reserve(c, storage, "temporaries", error);
  if (status == PLUMB_OK && c->holds_state) status = plumb_allocate_variables(c, error);
  c->is_allocated = status == PLUMB_OK;
  c->plan.resolved = false;
  return status;
}
