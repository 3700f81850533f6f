// state.c: the life of a state, and the lengths of its caches.
#include "state/state.h"

#include "support/fail.h"

void plumb_state_forget(const plumb_state *state, size_t index) {
  const plumb_module_description *contents = &state->model->module.contents;
  plumb_state_value *value = &state->values[index];
  const plumb_module_variable *variable = value->variable;
  const plumb_module_dimension *dimensions = variable->dimensions;
  // A global's initial value has a shape even where its type has none.
  for (size_t f = 0; variable->initial_word_count && f < contents->function_count; f++)
    for (size_t i = 0; i < contents->functions[f].state_input_count; i++)
      if (contents->functions[f].state_inputs[i].variable == index)
        dimensions = contents->functions[f].state_inputs[i].initial_dimensions;
  value->is_set = false;
  value->tensor = (plumb_tensor){.type = variable->type, .rank = (uint32_t)variable->rank};
  for (size_t i = 0; i < variable->rank; i++)
    if (dimensions[i].value > 0) value->tensor.shape[i] = dimensions[i].value;
}

static void forget_values(const plumb_state *state) {
  for (size_t i = 0; i < state->count; i++) plumb_state_forget(state, i);
}

static plumb_status make_values(plumb_state *state, plumb_error *error) {
  const plumb_module_description *contents = &state->model->module.contents;
  size_t count = contents->variable_count;
  state->values = plumb_heap_allocate(&state->arena, count, sizeof *state->values);
  state->storage = plumb_heap_allocate(&state->arena, 2 * count, sizeof *state->storage);
  if (state->arena.failed) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a state");
  state->count = count;
  for (size_t i = 0; i < count; i++)
    state->values[i] = (plumb_state_value){.variable = &contents->variables[i],
                                           .current = &state->storage[2 * i],
                                           .spare = &state->storage[2 * i + 1]};
  forget_values(state);
  const plumb_queue_functions *queue = state->model->device->queue;
  plumb_buffer_storage *first = state->storage;
  plumb_queue_bindings as_segments = {first, first, first, first, .weights = first + 2 * count};
  return queue ? queue->open(state->model->executable, as_segments, &state->arena, &state->queue,
                             error)
               : PLUMB_OK;
}

plumb_status plumb_state_create(plumb_model *model, size_t capacity, plumb_state **out,
                                plumb_error *error) {
  if (!out) return plumb_fail_null(error, "the place for the state");
  *out = NULL;
  if (!model) return plumb_fail_null(error, "the model");
  uint64_t positions = capacity;
  if (positions > (uint64_t)PLUMB_MAX_DIMENSION)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "a state's capacity must be at most 2^40");
  plumb_state *state = plumb_heap_arena_create(&model->module.arena.allocator, sizeof *state);
  if (!state) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a state");
  state->model = model;
  state->capacity = positions ? (int64_t)positions : PLUMB_DEFAULT_CAPACITY;
  plumb_status status = make_values(state, error);
  if (status == PLUMB_OK) *out = state;
  else plumb_state_destroy(state);
  return status;
}

void plumb_state_destroy(plumb_state *state) {
  if (!state) return;
  if (state->queue) state->model->device->queue->close(state->queue);
  for (size_t i = 0; i < 2 * state->count; i++)
    plumb_heap_release(&state->storage[i].own, &state->arena.allocator);
  plumb_heap_release(&state->first_block, &state->arena.allocator);
  plumb_heap_arena_release(&state->arena);
}

plumb_status plumb_state_lock(plumb_state *state, plumb_error *error) {
  if (!state) return plumb_fail_null(error, "the state");
  if (!atomic_exchange_explicit(&state->is_busy, true, memory_order_acquire)) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                    "another thread is using this state; give each thread its own");
}

size_t plumb_state_capacity(const plumb_state *state) {
  return state ? (size_t)state->capacity : 0;
}

size_t plumb_state_length(const plumb_state *state) {
  int64_t longest = 0;
  for (size_t i = 0; state && i < state->count; i++) {
    const plumb_state_value *value = &state->values[i];
    if (value->variable->is_cache && value->tensor.shape[value->variable->cache_axis] > longest)
      longest = value->tensor.shape[value->variable->cache_axis];
  }
  return (size_t)longest;
}

static plumb_status truncate_caches(plumb_state *state, size_t length, plumb_error *error) {
  size_t longest = plumb_state_length(state);
  for (size_t i = 0; i < state->count; i++) {
    const plumb_module_variable *variable = state->values[i].variable;
    size_t own =
        variable->is_cache ? (size_t)state->values[i].tensor.shape[variable->cache_axis] : 0;
    if (variable->is_recurrent || (own && own != longest))
      return plumb_fail(
          error, PLUMB_UNSUPPORTED,
          "the state cannot be truncated, because %s '%s'; reset it, or go back to a copy",
          own ? "another cache is longer than" : "each run replaces", variable->name);
  }
  if (length > longest)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "a state of length %zu cannot be truncated to %zu", longest, length);
  for (plumb_state_value *value = state->values; value < state->values + state->count; value++) {
    if (!value->variable->is_cache) continue;
    int64_t *size = &value->tensor.shape[value->variable->cache_axis];
    if (*size > (int64_t)length) *size = (int64_t)length;
  }
  return PLUMB_OK;
}

plumb_status plumb_state_truncate(plumb_state *state, size_t length, plumb_error *error) {
  plumb_status status = plumb_state_lock(state, error);
  if (status != PLUMB_OK) return status;
  status = truncate_caches(state, length, error);
  plumb_state_unlock(state);
  return status;
}

plumb_status plumb_state_reset(plumb_state *state, plumb_error *error) {
  plumb_status status = plumb_state_lock(state, error);
  if (status != PLUMB_OK) return status;
  forget_values(state);
  plumb_state_unlock(state);
  return PLUMB_OK;
}
