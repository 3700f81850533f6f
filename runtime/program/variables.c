// variables.c: a run's use of its state. Nothing here changes what the state holds until
// plumb_commit_state.
#include <inttypes.h>

#include "program/context.h"
#include "state/state.h"
#include "support/fail.h"

void plumb_context_set_state(plumb_context *context, plumb_state *state) {
  if (context) context->state = state;
}

static plumb_buffer_storage *storage_of(const plumb_context *c, plumb_buffer_kind kind,
                                        size_t variable) {
  size_t count = c->model->module.contents.variable_count;
  return &c->state_storage[variable + (kind == PLUMB_BUFFER_NEXT_STATE ? count : 0)];
}

static int64_t size_now(const plumb_context *c, plumb_module_dimension dimension) {
  return dimension.value >= 0 ? dimension.value : c->symbols[dimension.symbol];
}

static plumb_status bind_variable(plumb_context *c, const plumb_module_state_input *input,
                                  plumb_error *error) {
  const plumb_state_value *value = &c->state->values[input->variable];
  const plumb_module_variable *variable = value->variable;
  if (!value->is_set && variable->starts_undefined)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "function '%s' reads the variable '%s', which has no value yet; first run "
                      "the function that writes it, with the same state",
                      c->function->name, variable->name);
  plumb_variable_use *use = &c->variables[input->variable];
  use->before = value->tensor;
  use->is_read = true;
  for (size_t i = 0; i < input->rank; i++) {
    plumb_module_dimension dimension = input->dimensions[i];
    int64_t *size = &use->before.shape[i];
    if (size_now(c, dimension) == PLUMB_UNBOUND)
      c->symbols[dimension.symbol] =
          value->is_set ? *size : size_now(c, input->initial_dimensions[i]);
    bool is_length = variable->is_cache && i == variable->cache_axis;
    if (!value->is_set && !is_length) *size = size_now(c, dimension);
    if (*size == size_now(c, dimension)) continue;
    plumb_error_set(error, "the state holds '%s' as ", variable->name);
    plumb_error_append_tensor(error, &value->tensor);
    plumb_error_append(error,
                       ", but this run needs a size of %" PRId64
                       " on axis %zu; reset the state, or use another",
                       size_now(c, dimension), i);
    return PLUMB_SHAPE_MISMATCH;
  }
  return plumb_measure_variable(variable, &use->before, c->state->capacity,
                                &storage_of(c, PLUMB_BUFFER_STATE, input->variable)->size, error);
}

plumb_status plumb_bind_state(plumb_context *c, plumb_error *error) {
  const plumb_module_function *function = c->function;
  if (!c->state)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "function '%s' keeps state between runs; create a state, and set it on the "
                      "context",
                      function->name);
  if (c->state->model != c->model)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "the state was created for another model");
  plumb_status status = plumb_state_lock(c->state, error);
  c->holds_state = status == PLUMB_OK;
  c->symbols[c->symbol_count - 1] = c->state->capacity;
  for (size_t i = 0; status == PLUMB_OK && i < function->state_input_count; i++)
    status = bind_variable(c, &function->state_inputs[i], error);
  c->is_allocated = false;  // This may be another state, or its buffers may have been swapped.
  return status;
}

plumb_status plumb_declare_variable(plumb_context *c, plumb_module_buffer buffer,
                                    const uint32_t *registers, plumb_error *error) {
  const plumb_state_value *value = &c->state->values[buffer.index];
  plumb_variable_use *use = &c->variables[buffer.index];
  use->after = (plumb_tensor){.type = value->tensor.type, .rank = value->tensor.rank};
  for (uint32_t i = 0; i < use->after.rank; i++) use->after.shape[i] = c->registers[registers[i]];
  plumb_buffer_storage *storage = storage_of(c, buffer.kind, buffer.index);
  uint64_t bytes = 0;
  plumb_status status =
      plumb_measure_variable(value->variable, &use->after, c->state->capacity, &bytes, error);
  if (status != PLUMB_OK) return status;
  if (buffer.kind == PLUMB_BUFFER_STATE && bytes != storage->size)
    return plumb_fail(error, PLUMB_INVALID_MODEL, "%s is malformed: it resizes the cache '%s'",
                      c->model->module.name, value->variable->name);
  c->is_allocated &= bytes <= storage->size;
  storage->size = bytes;
  storage->declared = true;
  return PLUMB_OK;
}

// A replacement goes to the spare buffer, unless the current one holds nothing.
static plumb_buffer_storage *memory_for(const plumb_context *c, plumb_buffer_kind kind,
                                        size_t variable) {
  const plumb_state_value *value = &c->state->values[variable];
  bool is_occupied = value->is_set || c->variables[variable].is_read;
  return kind == PLUMB_BUFFER_NEXT_STATE && is_occupied ? value->spare : value->current;
}

plumb_status plumb_initialize_variables(plumb_context *c, plumb_error *error) {
  plumb_status status = plumb_state_share_block(c->state, c->state_storage, error);
  for (size_t i = 0; status == PLUMB_OK && i < c->state->count; i++)
    if (c->variables[i].is_read && !c->state->values[i].is_set)
      status =
          plumb_state_initialize(c->state, &c->state->values[i], &c->variables[i].before, error);
  return status;
}

plumb_status plumb_allocate_variables(plumb_context *c, plumb_error *error) {
  for (size_t i = 0; i < c->program->buffer_count; i++) {
    plumb_module_buffer buffer = c->program->buffers[i];
    if (!plumb_is_state_buffer(buffer.kind)) continue;
    plumb_buffer_storage *storage = c->buffers[i],
                         *memory = memory_for(c, buffer.kind, buffer.index);
    plumb_status status = plumb_state_reserve(c->state, memory, storage->size, error);
    if (status != PLUMB_OK) return status;
    storage->data = memory->data;
    storage->on_device = memory->on_device;
    storage->resident = memory->resident;
    storage->identity = memory->identity;
  }
  return PLUMB_OK;
}

void plumb_forget_declared_variables(plumb_context *c) {
  for (size_t i = 0; i < c->state->count; i++) {
    plumb_buffer_storage *next = storage_of(c, PLUMB_BUFFER_NEXT_STATE, i);
    storage_of(c, PLUMB_BUFFER_STATE, i)->declared = next->declared = false;
    next->size = 0;
  }
}

void plumb_commit_initial_values(plumb_context *c) {
  for (size_t i = 0; i < c->state->count; i++) {
    plumb_state_value *value = &c->state->values[i];
    if (c->variables[i].is_read) plumb_state_commit(value, value->current, &c->variables[i].before);
  }
}

void plumb_commit_state(plumb_context *c) {
  for (size_t i = 0; i < c->state->count; i++) {
    plumb_state_value *value = &c->state->values[i];
    const plumb_variable_use *use = &c->variables[i];
    if (storage_of(c, PLUMB_BUFFER_NEXT_STATE, i)->declared)
      plumb_state_commit(value, memory_for(c, PLUMB_BUFFER_NEXT_STATE, i), &use->after);
    else if (storage_of(c, PLUMB_BUFFER_STATE, i)->declared)
      plumb_state_commit(value, value->current, &use->after);
  }
}

plumb_status plumb_release_state(plumb_context *c, plumb_status status) {
  if (!c || !c->holds_state) return status;
  c->holds_state = false;
  plumb_state_unlock(c->state);
  return status;
}
