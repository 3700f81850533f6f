// values.c: the memory of a state's variables, and copies into and out of it.
#include <inttypes.h>
#include <string.h>

#include "program/context.h"
#include "state/state.h"
#include "support/fail.h"

plumb_status plumb_measure_variable(const plumb_module_variable *variable,
                                    const plumb_tensor *tensor, int64_t capacity, uint64_t *bytes,
                                    plumb_error *error) {
  bool fits = tensor->type == variable->type && tensor->rank == variable->rank &&
              plumb_tensor_bytes(tensor) != SIZE_MAX;
  for (size_t i = 0; fits && i < variable->rank; i++)
    fits = variable->dimensions[i].value < 0 || variable->dimensions[i].value == tensor->shape[i];
  if (!fits) {
    plumb_error_set(error, "the variable '%s' cannot be ", variable->name);
    plumb_error_append_tensor(error, tensor);
    plumb_error_append(error, "; plumb-dump-module shows its type and shape");
    return tensor->type == variable->type ? PLUMB_SHAPE_MISMATCH : PLUMB_TYPE_MISMATCH;
  }
  plumb_tensor stored = *tensor;
  if (variable->is_cache) {
    int64_t length = tensor->shape[variable->cache_axis];
    if (length > capacity)
      return plumb_fail(error, PLUMB_STATE_FULL,
                        "the state is full: '%s' would have %" PRId64
                        " positions, but the capacity is %" PRId64
                        "; truncate the state, or create one with a larger capacity",
                        variable->name, length, capacity);
    stored.shape[variable->cache_axis] = capacity;
  }
  *bytes = plumb_tensor_bytes(&stored);
  if (*bytes != SIZE_MAX) return PLUMB_OK;
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory holds '%s' at a capacity of %" PRId64,
                    variable->name, capacity);
}

static plumb_status no_memory(uint64_t size, plumb_error *error) {
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %" PRIu64 " bytes of state", size);
}

static void assign_memory(plumb_state *state, plumb_buffer_storage *storage, char *data,
                          uint64_t size) {
  storage->data = data;
  storage->size = size;
  storage->on_device = state->queue;
  storage->identity = 1 + atomic_fetch_add(&state->model->state_allocations, 1);
}

plumb_status plumb_state_reserve(plumb_state *state, plumb_buffer_storage *storage, uint64_t size,
                                 plumb_error *error) {
  plumb_heap_buffer *memory = state->queue ? &storage->device_copy : &storage->own;
  if (storage->data && size <= storage->size) return PLUMB_OK;
  // A variable that grows with each run is not reallocated for each.
  if (size < storage->size + storage->size / 2) size = storage->size + storage->size / 2;
  plumb_status status = PLUMB_OK;
  if (state->queue)
    status = state->model->device->queue->reserve(state->queue, storage, size, NULL, error);
  else if (!plumb_heap_reserve(memory, &state->arena.allocator, size ? size : 1))
    status = no_memory(size, error);
  assign_memory(state, storage, status == PLUMB_OK ? memory->data : NULL,
                status == PLUMB_OK ? size : 0);
  return status;
}

static uint64_t share_of(const plumb_state *state, const plumb_buffer_storage *wanted, size_t i) {
  bool is_suitable = !state->values[i].current->data && wanted[i].size <= PLUMB_MAX_DIMENSION;
  return is_suitable ? plumb_heap_round(wanted[i].size, PLUMB_HEAP_ALIGNMENT) : 0;
}

plumb_status plumb_state_share_block(plumb_state *state, const plumb_buffer_storage *wanted,
                                     plumb_error *error) {
  if (state->queue || state->first_block.data) return PLUMB_OK;
  uint64_t total = 0;
  for (size_t i = 0; i < state->count && total < INT64_MAX; i++)
    total += share_of(state, wanted, i);
  if (!plumb_heap_reserve(&state->first_block, &state->arena.allocator, total))
    return no_memory(total, error);
  char *next = state->first_block.data;
  for (size_t i = 0; i < state->count; i++) {
    uint64_t share = share_of(state, wanted, i);
    if (!share) continue;
    assign_memory(state, state->values[i].current, next, share);
    next += share;
  }
  return PLUMB_OK;
}

// A value is `count` rows of `length` bytes, which are stored `pitch` bytes apart. Any variable
// but a cache is one row.
typedef struct rows {
  size_t count, length, pitch;
} rows;

static rows rows_of(const plumb_state *state, const plumb_module_variable *variable,
                    const plumb_tensor *tensor) {
  size_t bytes = plumb_tensor_bytes(tensor), count = 1;
  if (!variable->is_cache || !bytes) return (rows){1, bytes, bytes};
  for (uint32_t i = 0; i < variable->cache_axis; i++) count *= (size_t)tensor->shape[i];
  size_t position = bytes / count / (size_t)tensor->shape[variable->cache_axis];
  return (rows){count, bytes / count, position * (size_t)state->capacity};
}

static size_t extent_of(rows r) { return (r.count - 1) * r.pitch + r.length; }

// A value on the host, with the distance between its rows. With no data it is all zeros.
typedef struct host_value {
  const char *data;
  size_t pitch;
} host_value;

static void copy_rows(char *to, rows r, host_value from) {
  for (size_t i = 0; r.length && i < r.count; i++)
    if (from.data) memcpy(to + i * r.pitch, from.data + i * from.pitch, r.length);
    else memset(to + i * r.pitch, 0, r.length);
}

static plumb_status store(plumb_state *state, plumb_buffer_storage *storage,
                          const plumb_module_variable *variable, const plumb_tensor *tensor,
                          host_value from, plumb_error *error) {
  uint64_t bytes = 0;
  plumb_status status = plumb_measure_variable(variable, tensor, state->capacity, &bytes, error);
  if (status == PLUMB_OK) status = plumb_state_reserve(state, storage, bytes, error);
  if (status != PLUMB_OK) return status;
  rows r = rows_of(state, variable, tensor);
  if (!state->queue || !r.length) {
    copy_rows(storage->data, r, from);
    return PLUMB_OK;
  }
  plumb_heap_buffer staged = {0};
  if (!plumb_heap_reserve(&staged, &state->arena.allocator, extent_of(r)))
    return no_memory(extent_of(r), error);
  copy_rows(staged.data, r, from);
  status =
      state->model->device->queue->reserve(state->queue, storage, staged.size, staged.data, error);
  plumb_heap_release(&staged, &state->arena.allocator);
  return status;
}

static host_value initial_value(const plumb_module_variable *variable, const plumb_tensor *tensor) {
  bool is_stated = variable->initial_word_count * sizeof(uint32_t) >= plumb_tensor_bytes(tensor);
  return (host_value){.data = is_stated ? (const char *)variable->initial_words : NULL};
}

plumb_status plumb_state_initialize(plumb_state *state, const plumb_state_value *value,
                                    const plumb_tensor *tensor, plumb_error *error) {
  return store(state, value->current, value->variable, tensor,
               initial_value(value->variable, tensor), error);
}

// The caller releases `fetched`, which holds the value if that lies on a GPU.
static plumb_status load(plumb_state *state, const plumb_state_value *value,
                         plumb_heap_buffer *fetched, host_value *out, plumb_error *error) {
  rows r = rows_of(state, value->variable, &value->tensor);
  *out = value->is_set ? (host_value){value->current->data, r.pitch}
                       : initial_value(value->variable, &value->tensor);
  if (!state->queue || !value->is_set || !r.length) return PLUMB_OK;
  if (!plumb_heap_reserve(fetched, &state->arena.allocator, extent_of(r)))
    return no_memory(extent_of(r), error);
  out->data = fetched->data;
  plumb_address all = {.storage = value->current, .end = (int64_t)extent_of(r)};
  return state->model->device->queue->fetch(state->queue, all, fetched->data, error);
}

// The new value goes to the spare buffer, unless there is no old one for a failure to destroy.
static plumb_status replace(plumb_state *state, plumb_state_value *value,
                            const plumb_tensor *tensor, host_value from, plumb_error *error) {
  plumb_buffer_storage *storage = value->is_set ? value->spare : value->current;
  plumb_status status = store(state, storage, value->variable, tensor, from, error);
  if (status == PLUMB_OK) plumb_state_commit(value, storage, tensor);
  return status;
}

void plumb_state_commit(plumb_state_value *value, plumb_buffer_storage *storage,
                        const plumb_tensor *tensor) {
  if (storage == value->spare) value->spare = value->current;
  value->current = storage;
  memmove(value->tensor.shape, tensor->shape, tensor->rank * sizeof *tensor->shape);
  value->is_set = true;
}

plumb_status plumb_state_copy(plumb_state *state, plumb_state **out, plumb_error *error) {
  if (!out) return plumb_fail_null(error, "the place for the copy");
  *out = NULL;
  plumb_status status = plumb_state_lock(state, error);
  if (status != PLUMB_OK) return status;
  plumb_state *copy = NULL;
  plumb_heap_buffer fetched = {0};
  status = plumb_state_create(state->model, (size_t)state->capacity, &copy, error);
  for (size_t i = 0; status == PLUMB_OK && i < state->count; i++) {
    const plumb_state_value *value = &state->values[i];
    host_value from;
    if (!value->is_set) continue;
    status = load(state, value, &fetched, &from, error);
    if (status == PLUMB_OK) status = replace(copy, &copy->values[i], &value->tensor, from, error);
  }
  plumb_heap_release(&fetched, &state->arena.allocator);
  plumb_state_unlock(state);
  if (status == PLUMB_OK) *out = copy;
  else plumb_state_destroy(copy);
  return status;
}

static plumb_status lock_variable(plumb_state *state, size_t index, const plumb_tensor *tensor,
                                  plumb_error *error) {
  if (!state || !tensor) return plumb_fail_null(error, "the state or the tensor");
  if (index >= state->count)
    return plumb_fail(error, PLUMB_NOT_FOUND, "there is no variable %zu: the state has %zu", index,
                      state->count);
  if (tensor->memory != PLUMB_HOST_MEMORY || (tensor->size && !tensor->data))
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "a variable's copy must be in host memory");
  return plumb_state_lock(state, error);
}

static plumb_status wrong_size(const plumb_state_value *value, const plumb_tensor *tensor,
                               plumb_error *error) {
  plumb_error_set(error, "a buffer of %zu bytes does not suit the variable '%s' as ", tensor->size,
                  value->variable->name);
  plumb_error_append_tensor(error, tensor);
  return PLUMB_SIZE_MISMATCH;
}

plumb_status plumb_state_get(plumb_state *state, size_t index, plumb_tensor *out,
                             plumb_error *error) {
  plumb_status status = lock_variable(state, index, out, error);
  if (status != PLUMB_OK) return status;
  const plumb_state_value *value = &state->values[index];
  out->type = value->tensor.type;
  out->rank = value->tensor.rank;
  memcpy(out->shape, value->tensor.shape, sizeof out->shape);
  plumb_heap_buffer fetched = {0};
  host_value from = {0};
  status = out->size < plumb_tensor_bytes(out) ? wrong_size(value, out, error)
                                               : load(state, value, &fetched, &from, error);
  if (status == PLUMB_OK) {
    rows dense = rows_of(state, value->variable, out);
    dense.pitch = dense.length;
    copy_rows(out->data, dense, from);
  }
  plumb_heap_release(&fetched, &state->arena.allocator);
  plumb_state_unlock(state);
  return status;
}

// Whether it is what a new state gives for a variable with dynamic axes, whose sizes the first run
// is still to choose.
static bool is_unsized(const plumb_module_variable *variable, const plumb_tensor *tensor) {
  bool has_dynamic_axis = false;
  for (size_t i = 0; i < variable->rank; i++) {
    if (variable->dimensions[i].value >= 0) continue;
    if (tensor->shape[i]) return false;
    has_dynamic_axis = true;
  }
  return has_dynamic_axis && !variable->initial_word_count;
}

plumb_status plumb_state_set(plumb_state *state, size_t index, const plumb_tensor *value,
                             plumb_error *error) {
  plumb_status status = lock_variable(state, index, value, error);
  if (status != PLUMB_OK) return status;
  plumb_state_value *to = &state->values[index];
  uint64_t stored = 0;
  status = plumb_measure_variable(to->variable, value, state->capacity, &stored, error);
  if (status == PLUMB_OK && value->size != plumb_tensor_bytes(value))
    status = wrong_size(to, value, error);
  if (status == PLUMB_OK && is_unsized(to->variable, value)) {
    plumb_state_forget(state, index);
  } else if (status == PLUMB_OK) {
    host_value dense = {value->data, rows_of(state, to->variable, value).length};
    status = replace(state, to, value, dense, error);
  }
  plumb_state_unlock(state);
  return status;
}
