// state.h: the tensors that a model keeps between runs.
//
// A run never destroys what its state holds. It appends to a cache beyond the cache's length, and
// it writes any other variable's next value to a second buffer. Only when the run has succeeded
// are the lengths advanced and the buffers swapped, which cannot fail. program/variables.c is a
// run's side of that.
#ifndef PLUMB_STATE_STATE_H
#define PLUMB_STATE_STATE_H

#include "model/model.h"
#include "support/atomics.h"

typedef struct plumb_state_value {
  const plumb_module_variable *variable;
  plumb_buffer_storage *current, *spare;
  plumb_tensor tensor;  // Its type and shape.
  bool is_set;          // Otherwise it still has its initial value, whatever `current` holds.
} plumb_state_value;

struct plumb_state {
  plumb_heap_arena arena;  // Holds the state itself.
  plumb_model *model;
  int64_t capacity;
  size_t count;
  plumb_state_value *values;      // One for each of the module's variables.
  plumb_buffer_storage *storage;  // Two for each.
  plumb_heap_buffer first_block;  // One host allocation that backs the first run's variables.
  plumb_queue *queue;             // NULL on a device that works in the host's memory.
  plumb_atomic_flag is_busy;
};

// Refuses a state that another thread is using.
plumb_status plumb_state_lock(plumb_state *state, plumb_error *error);
static inline void plumb_state_unlock(plumb_state *state) {
  atomic_store_explicit(&state->is_busy, false, memory_order_release);
}

// Gives a variable its initial value again.
void plumb_state_forget(const plumb_state *state, size_t index);

// Whether the variable can take this shape, and if so the bytes that it then occupies, in which a
// cache has room for `capacity` positions.
plumb_status plumb_measure_variable(const plumb_module_variable *variable,
                                    const plumb_tensor *tensor, int64_t capacity, uint64_t *bytes,
                                    plumb_error *error);

// Makes one of the state's buffers at least `size` bytes. If it has to move, its contents are lost.
plumb_status plumb_state_reserve(plumb_state *state, plumb_buffer_storage *storage, uint64_t size,
                                 plumb_error *error);

// Gives one block of host memory to the variables that have none, by the sizes in `wanted`, which
// has an entry for each. A KV cache then fills its huge pages, where each layer's would waste one.
plumb_status plumb_state_share_block(plumb_state *state, const plumb_buffer_storage *wanted,
                                     plumb_error *error);

// Puts the initial value of a variable that is not set in its current buffer, in this shape.
plumb_status plumb_state_initialize(plumb_state *state, const plumb_state_value *value,
                                    const plumb_tensor *tensor, plumb_error *error);

// Makes what one of its two buffers holds, in this shape, the variable's value.
void plumb_state_commit(plumb_state_value *value, plumb_buffer_storage *storage,
                        const plumb_tensor *tensor);

#endif
