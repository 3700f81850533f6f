// places.c: gives memory to the results and the arena. That waits until steps are about to run, so
// a refused run has written nothing, and a caller with a short buffer learns every result's shape.
#include <inttypes.h>
#include <string.h>

#include "program/context.h"
#include "support/fail.h"

enum { DEVICE_ALIGNMENT = 64 };

// A later version can give the reserved words a meaning only if no working program fills them.
const char *plumb_memory_flaw(const plumb_context *c, const plumb_tensor *tensor) {
  static const plumb_tensor zeros;
  if (memcmp(tensor->reserved, zeros.reserved, sizeof zeros.reserved) != 0)
    return "has reserved words that are not zero";
  bool reachable = tensor->memory == PLUMB_HOST_MEMORY ||
                   (tensor->memory == PLUMB_DEVICE_MEMORY && c->model->device->addressable);
  return reachable ? NULL : "is not in host memory";
}

const char *plumb_data_flaw(const void *data, uint64_t size, plumb_type type, bool on_device) {
  if (!size) return NULL;
  if (!data) return "has no data";
  if (on_device) return (uintptr_t)data % DEVICE_ALIGNMENT ? "is not aligned to 64 bytes" : NULL;
  size_t alignment = plumb_type_size(plumb_part_type(type));
  return (uintptr_t)data & (alignment - 1) ? "is not aligned for its element type" : NULL;
}

plumb_status plumb_fetch(const plumb_context *c, plumb_address from, void *to, plumb_error *error) {
  if (c->queue) return c->model->device->queue->fetch(c->queue, from, to, error);
  memcpy(to, from.place->data + from.begin, (size_t)(from.end - from.begin));
  return PLUMB_OK;
}

plumb_status plumb_place_results(plumb_context *c, const plumb_tensor *results,
                                 plumb_error *error) {
  c->settled &= c->own_results == !results;
  c->own_results = !results;
  for (size_t i = 0; results && i < c->function->result_count; i++) {
    const char *flaw = plumb_memory_flaw(c, &results[i]);
    if (flaw)
      return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "result '%s' %s",
                        c->function->results[i].name, flaw);
    plumb_place *place = &c->result_places[i];
    bool on_device = results[i].memory == PLUMB_DEVICE_MEMORY;
    c->settled &= place->data == results[i].data && place->offered == results[i].size &&
                  place->on_device == on_device;
    place->data = results[i].data;
    place->offered = results[i].size;
    place->on_device = on_device;
  }
  return PLUMB_OK;
}

static bool overlap(const void *x, uint64_t x_size, const void *y, uint64_t y_size) {
  return x_size && y_size && (uintptr_t)x < (uintptr_t)y + y_size &&
         (uintptr_t)y < (uintptr_t)x + x_size;
}

// Refuses memory for a result that meets one of the first `count` places: inputs, then results.
static plumb_status check_apart(const plumb_context *c, size_t result, plumb_bytes memory,
                                size_t count, plumb_error *error) {
  const plumb_module_function *f = c->function;
  for (size_t i = 0; i < count; i++) {
    bool input = i < f->input_count;
    const plumb_place *other = &c->places[i];
    if (overlap(memory.data, memory.size, other->data, input ? other->size : other->needed))
      return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "the memory of result '%s' overlaps %s '%s'",
                        f->results[result].name, input ? "input" : "result",
                        input ? f->inputs[i].name : f->results[i - f->input_count].name);
  }
  return PLUMB_OK;
}

static plumb_status check_offer(const plumb_context *c, size_t index, plumb_error *error) {
  const plumb_place *place = &c->result_places[index];
  const plumb_module_tensor *result = &c->function->results[index];
  if (place->needed > place->offered) {
    plumb_error_set(error, "result '%s' is ", result->name);
    plumb_error_append_tensor(error, &c->results[index]);
    plumb_error_append(error, ", which is %" PRIu64 " bytes, but its buffer has %zu", place->needed,
                       place->offered);
    return PLUMB_SIZE_MISMATCH;
  }
  const char *flaw = plumb_data_flaw(place->data, place->needed, result->type, place->on_device);
  if (flaw) return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "result '%s' %s", result->name, flaw);
  plumb_bytes memory = {place->data, place->needed};
  return check_apart(c, index, memory, c->function->input_count + index, error);
}

static plumb_status reserve_on_host(plumb_context *c, plumb_place *place, const char *purpose,
                                    plumb_error *error) {
  // Never NULL, because kernels add offsets to it even when there is nothing to touch.
  if (!plumb_room_reserve(&place->own, &c->pile.allocator, place->needed ? place->needed : 1))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %" PRIu64 " bytes of %s",
                      place->needed, purpose);
  place->data = place->own.data;
  return PLUMB_OK;
}

static plumb_status reserve(plumb_context *c, plumb_place *place, const char *purpose,
                            plumb_error *error) {
  if (c->queue) {
    plumb_status status =
        c->model->device->queue->hold(c->queue, place, place->needed, NULL, error);
    place->data = place->held.data;
    return status;
  }
  return reserve_on_host(c, place, purpose, error);
}

static plumb_status own_result(plumb_context *c, size_t index, plumb_error *error) {
  plumb_place *place = &c->result_places[index];
  place->on_device = c->options.flags & PLUMB_RUN_DEVICE_RESULTS;
  if (c->queue && !place->on_device) return PLUMB_OK;     // The queue lends its staging memory.
  plumb_room last = c->queue ? place->held : place->own;  // The caller may be feeding it back.
  plumb_status status =
      check_apart(c, index, (plumb_bytes){last.data, last.size}, c->function->input_count, error);
  return status == PLUMB_OK ? reserve(c, place, "results", error) : status;
}

plumb_status plumb_settle_places(plumb_context *c, plumb_error *error) {
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < c->function->result_count; i++)
    status = c->own_results ? own_result(c, i, error) : check_offer(c, i, error);
  if (status == PLUMB_OK && c->asserted)
    status = reserve_on_host(c, c->asserted, "checked values", error);
  for (plumb_place *place = c->arena_places; status == PLUMB_OK && place < c->weight_places;
       place++)
    status = reserve(c, place, "temporaries", error);
  c->settled = status == PLUMB_OK;
  c->plan.resolved = false;
  return status;
}
