// context.h: the state of one caller's runs, and the stages of a run:
//   inputs.c   checks the inputs, and binds the symbols (the dynamic dimensions)
//   variables.c  binds the state, and updates it when the run has succeeded
//   machine.c  interprets the program for those symbols, which appends steps to the plan
//   storage.c  allocates the arena and the results, as late as possible
//   overlap.c  checks that the results overlap neither the inputs nor each other
//   plan.c     submits the steps to the device
//   checks.c   checks the values that the steps computed for assertions
// The plan is flushed early only when the program must read data, or the plan has grown too long.
// Otherwise it holds the whole run, and is replayed until the symbols change. The lengths of caches
// change with every run, so for those growth.c only updates the few steps that depend on them.
#ifndef PLUMB_PROGRAM_CONTEXT_H
#define PLUMB_PROGRAM_CONTEXT_H

#include "model/model.h"

// An assertion that is checked once the steps have run. For assertion i of a plan, a step copies
// the value to word i of the context's `asserted` storage.
typedef struct plumb_assertion {
  int64_t low, high;
  const char *message;
} plumb_assertion;

// An instruction whose operands depend on the growing symbols, and what it did when it was planned.
typedef struct plumb_dependent {
  uint32_t instruction;
  uint32_t outcome;  // A launch's step or PLUMB_NO_STEP; an assertion's number; where a jump led.
} plumb_dependent;
#define PLUMB_NO_STEP UINT32_MAX

typedef struct plumb_plan {
  plumb_heap_buffer steps, addresses, pointers, integers, scratch, assertions, dependents;
  size_t step_count, pointer_count, integer_count, assertion_count, dependent_count;
  size_t launch_count;    // Of this run, flushed ones included.
  uint64_t scratch_size;  // For each thread.
  bool barrier;           // One is due before the next step.
  bool resolved;          // `pointers` agrees with `addresses`.
  bool flushed;           // Some of this run's steps have run, and are gone.
  bool replayable;        // It is the whole of a run for `plumb_context.planned_symbols`.
  bool updatable;         // Executing its dependents again suits it to other growing symbols.
  int64_t structure;      // If so, a hash of all in its steps that this does not change.
} plumb_plan;

// The addresses of an input, or of a result. `tensor` counts the inputs and then the results.
typedef struct plumb_tensor_range {
  uintptr_t begin, end;
  size_t tensor;
} plumb_tensor_range;

// What a run does with one variable of its state. The tensors are types and shapes.
typedef struct plumb_variable_use {
  bool is_read;
  plumb_tensor before, after;
} plumb_variable_use;

enum { PLUMB_UNBOUND = -1 };  // The value of a symbol that nothing has bound yet.

struct plumb_context {
  plumb_heap_arena arena;  // Holds the context itself.
  const plumb_model *model;
  const plumb_module_function *function;
  const plumb_module_program *program;
  const plumb_function_info *info;
  plumb_context_options options;

  size_t symbol_count;  // With those of the state.
  int64_t *symbols, *planned_symbols, *registers;
  // One array: the variables, their replacements, the seed, the inputs, the results, the asserted
  // values, the arena's segments, and the weights. A GPU thus moves the seed as it does an input,
  // and the asserted values as a result. Each of those two is NULL if the program has no use for
  // it.
  plumb_buffer_storage *state_storage, *seed_storage, *input_storage, *result_storage, *asserted,
      *segment_storage, *weight_storage;
  plumb_seed seed;
  plumb_buffer_storage **buffers;  // For each buffer of the program.
  plumb_tensor *results;
  plumb_tensor_range *ranges;  // Scratch for the overlap check, with one for each tensor.
  bool own_results;            // They go to the context's memory, not the caller's.
  bool has_results;
  bool is_allocated;  // Every buffer has its memory, and has been checked.
  bool *is_growing;   // For each register: whether it depends on the growing symbols.
  plumb_state *state;
  bool holds_state;               // The call in progress has locked it.
  plumb_variable_use *variables;  // One for each of the module's, if the function uses state.
  plumb_plan plan;
  plumb_queue *queue;  // NULL on a device that works in the host's memory.

  uint64_t start_ns;  // These four serve the callback.
  plumb_launch_value *values;
  const plumb_launch_value **value_list;
  plumb_heap_buffer copies;  // Of the values that are on the device.

  atomic_bool cancelled;
};

// Checks types and shapes, and sets `symbols`.
plumb_status plumb_bind_symbols(plumb_context *c, const plumb_tensor *inputs, plumb_error *error);
// Then checks the data, and points the inputs' storage at it.
plumb_status plumb_bind_inputs(plumb_context *c, const plumb_tensor *inputs, plumb_error *error);
// Appends a type and shape, such as "2x3xf32", to the error message.
void plumb_error_append_tensor(plumb_error *error, const plumb_tensor *tensor);

// For a function that uses state, these are called in this order. The first locks the state and
// binds its symbols, and the last unlocks it, if it is locked, and returns `status`.
plumb_status plumb_bind_state(plumb_context *c, plumb_error *error);
plumb_status plumb_initialize_variables(plumb_context *c, plumb_error *error);
void plumb_forget_declared_variables(plumb_context *c);
plumb_status plumb_declare_variable(plumb_context *c, plumb_module_buffer buffer,
                                    const uint32_t *registers, plumb_error *error);
plumb_status plumb_allocate_variables(plumb_context *c, plumb_error *error);
void plumb_commit_state(plumb_context *c);
// Fixes the shapes of the variables that were initialised. A run that only reads one does not.
void plumb_commit_initial_values(plumb_context *c);
plumb_status plumb_release_state(plumb_context *c, plumb_status status);

// Runs the program for `symbols`, all but its last flush. With `shapes_only` it plans nothing, and
// stops where it would need data.
plumb_status plumb_evaluate_program(plumb_context *c, bool shapes_only, plumb_error *error);

// Makes the plan suit `symbols` if they differ from those that it was made for only in the growing
// ones. `*is_updated` says whether it could.
plumb_status plumb_update_plan(plumb_context *c, bool *is_updated, plumb_error *error);

// Points the results' storage at the caller's buffers, or at the context's if `results` is NULL.
plumb_status plumb_bind_results(plumb_context *c, const plumb_tensor *results, plumb_error *error);
plumb_status plumb_allocate_storage(plumb_context *c, plumb_error *error);
plumb_status plumb_check_overlap(const plumb_context *c, plumb_error *error);
// What is wrong with the memory of a caller's tensor, such as "has no data", or NULL.
const char *plumb_memory_problem(const plumb_context *c, const plumb_tensor *tensor);
const char *plumb_data_problem(const void *data, uint64_t size, plumb_type type, bool on_device);
// Copies to the host the bytes that an address touches. The plan must have been flushed.
plumb_status plumb_fetch(const plumb_context *c, plumb_address from, void *to, plumb_error *error);

// Adds a step, and returns where its addresses and integers go. False if memory runs out.
bool plumb_plan_step(plumb_context *c, uint32_t kernel, int64_t work, size_t pointer_count,
                     size_t integer_count, plumb_address **addresses, int64_t **integers);
// Moves the last step ahead of all others since the last barrier.
void plumb_plan_overtake(plumb_plan *plan);
// Finds the memory that the steps need, and works out their pointers.
plumb_status plumb_plan_prepare(plumb_context *c, plumb_error *error);
// Prepares and runs the last steps of a run, and keeps them.
plumb_status plumb_plan_run(plumb_context *c, plumb_error *error);
// Runs the steps, and forgets them. A device with a clock of its own sets `*nanoseconds`, if given.
plumb_status plumb_plan_flush(plumb_context *c, uint64_t *nanoseconds, plumb_error *error);
void plumb_plan_clear(plumb_plan *plan);
// PLUMB_CANCELLED, once, if the run has been cancelled.
plumb_status plumb_check_cancelled(plumb_context *c, plumb_error *error);

// Sets the message of a failed check, with a value for each "{}".
plumb_status plumb_fail_check(plumb_error *error, const char *message, size_t count,
                              const int64_t *values);
// Adds an assertion to the plan, and gives the address that its value must be copied to. False if
// memory runs out.
bool plumb_plan_assertion(plumb_context *c, plumb_assertion assertion, plumb_address *value);
// Fails with the first of the plan's assertions that does not hold. Its steps must have run, and
// `is_last` says whether they were the last of the run.
plumb_status plumb_check_assertions(plumb_context *c, bool is_last, plumb_error *error);

// Flushes the launch that was just planned, and tells the callback about it.
plumb_status plumb_trace_launch(plumb_context *c, size_t launch, plumb_error *error);

#endif
