// context.c: opening, running and closing a context.
#include "program/context.h"

#include <string.h>

#include "support/fail.h"

static plumb_status find_function(const plumb_model *model, const char *name, size_t *index,
                                  plumb_error *error) {
  const plumb_module_description *contents = &model->module.contents;
  for (*index = 0; *index < contents->function_count; ++*index)
    if (!name || !*name || strcmp(name, contents->functions[*index].name) == 0) return PLUMB_OK;
  plumb_error_set(error, "%s has no function '%s'", model->module.name, name);
  for (size_t i = 0; i < contents->function_count; i++)
    plumb_error_append(error, "%s '%s'", i ? "," : "; it has", contents->functions[i].name);
  return PLUMB_NOT_FOUND;
}

static size_t arena_segments(const plumb_module_program *program) {
  size_t count = 0;
  for (size_t i = 0; i < program->buffer_count; i++)
    if (program->buffers[i].kind == PLUMB_BUFFER_ARENA && program->buffers[i].index >= count)
      count = (size_t)program->buffers[i].index + 1;
  return count;
}

static bool has_seed(const plumb_module_program *program) {
  for (size_t i = 0; i < program->buffer_count; i++)
    if (program->buffers[i].kind == PLUMB_BUFFER_SEED) return true;
  return false;
}

static bool has_assertions(const plumb_module_program *program) {
  for (size_t i = 0; i < program->instruction_count; i++)
    if (program->instructions[i].opcode == PLUMB_DO_ASSERT) return true;
  return false;
}

static void make_storage(plumb_context *c) {
  const plumb_module_description *contents = &c->model->module.contents;
  size_t inputs = c->function->input_count, results = c->function->result_count;
  size_t segments = arena_segments(c->program);
  c->buffers = (plumb_buffer_storage **)plumb_heap_allocate(&c->arena, c->program->buffer_count,
                                                            sizeof(plumb_buffer_storage *));
  size_t seeds = has_seed(c->program), asserted = has_assertions(c->program);
  size_t variables = c->info->uses_state ? contents->variable_count : 0;
  c->variables = plumb_heap_allocate(&c->arena, variables, sizeof *c->variables);
  c->state_storage = plumb_heap_allocate(
      &c->arena,
      2 * variables + seeds + inputs + results + asserted + segments + contents->weight_count,
      sizeof *c->state_storage);
  if (c->arena.failed) return;
  plumb_buffer_storage *all = c->state_storage + 2 * variables;
  c->input_storage = all + seeds;
  c->result_storage = c->input_storage + inputs;
  c->segment_storage = c->result_storage + results + asserted;
  if (asserted) c->asserted = c->result_storage + results;
  if (seeds) {
    c->seed_storage = all;
    *all = (plumb_buffer_storage){.data = (char *)&c->seed, .size = sizeof c->seed};
  }
  c->weight_storage = c->segment_storage + segments;
  for (size_t i = 0; i < contents->weight_count; i++)
    c->weight_storage[i] =
        (plumb_buffer_storage){(char *)contents->weights[i].data, contents->weights[i].size};
  plumb_buffer_storage *const firsts[] = {[PLUMB_BUFFER_INPUT] = c->input_storage,
                                          [PLUMB_BUFFER_RESULT] = c->result_storage,
                                          [PLUMB_BUFFER_WEIGHT] = c->weight_storage,
                                          [PLUMB_BUFFER_ARENA] = c->segment_storage,
                                          [PLUMB_BUFFER_SEED] = c->seed_storage,
                                          [PLUMB_BUFFER_STATE] = c->state_storage,
                                          [PLUMB_BUFFER_NEXT_STATE] = c->state_storage + variables};
  for (size_t i = 0; i < c->program->buffer_count; i++)
    c->buffers[i] = firsts[c->program->buffers[i].kind] + c->program->buffers[i].index;
}

static void make_values(plumb_context *c) {
  size_t max = 0;
  for (size_t i = 0; i < c->program->launch_count; i++)
    if (c->program->launches[i].binding_count > max) max = c->program->launches[i].binding_count;
  c->values = plumb_heap_allocate(&c->arena, max, sizeof *c->values);
  c->value_list = (const plumb_launch_value **)plumb_heap_allocate(&c->arena, max, sizeof(void *));
}

static plumb_context *make_context(const plumb_model *model, size_t function,
                                   plumb_context_options options) {
  plumb_context *c = plumb_heap_arena_create(&model->module.arena.allocator, sizeof *c);
  if (!c) return NULL;
  c->model = model;
  c->function = &model->module.contents.functions[function];
  c->program = &model->variant->programs[function];
  c->info = model->info.functions[function];
  c->options = options;
  c->seed.key = options.seed;
  c->symbol_count = plumb_all_symbol_count(c->function);
  c->symbols = plumb_heap_allocate(&c->arena, c->symbol_count, sizeof(int64_t));
  c->planned_symbols = plumb_heap_allocate(&c->arena, c->symbol_count, sizeof(int64_t));
  c->registers = plumb_heap_allocate(&c->arena, c->program->register_count, sizeof(int64_t));
  c->results = plumb_heap_allocate(&c->arena, c->function->result_count, sizeof *c->results);
  c->ranges = plumb_heap_allocate(&c->arena, c->function->input_count + c->function->result_count,
                                  sizeof *c->ranges);
  // The debugging options add steps or reorder them, and so need the whole program.
  if (c->function->growing_symbol_count && !options.overtaking && !options.on_launch &&
      !(options.flags & PLUMB_RUN_POISON))
    c->is_growing = plumb_heap_allocate(&c->arena, c->program->register_count, sizeof(bool));
  make_storage(c);
  if (options.on_launch) make_values(c);
  if (!c->arena.failed) return c;
  plumb_context_close(c);
  return NULL;
}

static plumb_status open_queue(plumb_context *c, plumb_error *error) {
  const plumb_queue_functions *queue = c->model->device->queue;
  plumb_queue_bindings bindings = {
      c->state_storage,  c->seed_storage ? c->seed_storage : c->input_storage,
      c->result_storage, c->segment_storage,
      c->weight_storage, c->symbols,
      c->symbol_count};
  return queue ? queue->open(c->model->executable, bindings, &c->arena, &c->queue, error)
               : PLUMB_OK;
}

static plumb_status take_options(const plumb_model *model, plumb_context_options *out,
                                 const plumb_context_options *options, plumb_error *error) {
  const uint64_t known = PLUMB_RUN_SERIALIZE | PLUMB_RUN_POISON | PLUMB_RUN_TIMES_ONLY |
                         PLUMB_RUN_DEVICE_RESULTS | PLUMB_RUN_SEEDED;
  plumb_status status = plumb_take_options(out, sizeof *out, options, error);
  if (status == PLUMB_OK) status = plumb_check_flags(out->flags, known, error);
  if (status != PLUMB_OK || !(out->flags & PLUMB_RUN_DEVICE_RESULTS)) return status;
  return plumb_require_device_memory(model, error);
}

plumb_status plumb_context_open(plumb_model *model, const plumb_context_options *options,
                                plumb_context **out, plumb_error *error) {
  if (!out) return plumb_fail_null(error, "the place for the context");
  *out = NULL;
  if (!model) return plumb_fail_null(error, "the model");
  plumb_context_options taken;
  size_t function = 0;
  plumb_status status = take_options(model, &taken, options, error);
  if (status == PLUMB_OK) status = find_function(model, taken.function, &function, error);
  if (status != PLUMB_OK) return status;
  plumb_context *c = make_context(model, function, taken);
  if (!c) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a context");
  status = open_queue(c, error);
  if (status == PLUMB_OK) *out = c;
  else plumb_context_close(c);
  return status;
}

void plumb_context_close(plumb_context *context) {
  if (!context) return;
  if (context->queue) context->model->device->queue->close(context->queue);
  const plumb_allocator *allocator = &context->arena.allocator;
  for (plumb_buffer_storage *storage = context->input_storage;
       context->weight_storage && storage < context->weight_storage; storage++)
    plumb_heap_release(&storage->own, allocator);
  plumb_plan *plan = &context->plan;
  plumb_heap_buffer *buffers[] = {&plan->steps,      &plan->addresses, &plan->pointers,
                                  &plan->integers,   &plan->scratch,   &plan->assertions,
                                  &plan->dependents, &context->copies};
  for (size_t i = 0; i < sizeof buffers / sizeof(plumb_heap_buffer *); i++)
    plumb_heap_release(buffers[i], allocator);
  plumb_heap_arena_release(&context->arena);
}

static plumb_status check_count(const plumb_context *c, const char *kind, const void *tensors,
                                size_t given, size_t wanted, plumb_error *error) {
  if (given != wanted)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT,
                      "function '%s' has %zu %s%s, but was given %zu", c->function->name, wanted,
                      kind, wanted == 1 ? "" : "s", given);
  if (tensors || !given) return PLUMB_OK;
  return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "the array of %ss is NULL", kind);
}

static plumb_status begin(plumb_context *c, const plumb_tensor *inputs, size_t count,
                          plumb_error *error) {
  if (!c) return plumb_fail_null(error, "the context");
  c->has_results = false;
  plumb_status status = check_count(c, "input", inputs, count, c->function->input_count, error);
  if (status == PLUMB_OK) status = plumb_bind_symbols(c, inputs, error);
  return status == PLUMB_OK && c->info->uses_state ? plumb_bind_state(c, error) : status;
}

// Sets `*suits` to whether the last plan serves for these symbols, perhaps after an update.
static plumb_status reuse_plan(plumb_context *c, bool *suits, plumb_error *error) {
  *suits = c->plan.replayable &&
           memcmp(c->symbols, c->planned_symbols, c->symbol_count * sizeof *c->symbols) == 0;
  return *suits || !c->plan.updatable ? PLUMB_OK : plumb_update_plan(c, suits, error);
}

static plumb_status plan_and_run(plumb_context *c, plumb_error *error) {
  bool is_planned = false;
  plumb_status status = reuse_plan(c, &is_planned, error);
  if (status == PLUMB_OK && !is_planned) {
    if (c->options.on_launch) c->start_ns = plumb_os_nanoseconds();
    status = plumb_evaluate_program(c, false, error);
    memcpy(c->planned_symbols, c->symbols, c->symbol_count * sizeof *c->symbols);
    c->plan.replayable = status == PLUMB_OK && !c->plan.flushed;
    c->plan.updatable &= c->plan.replayable;
  }
  return status == PLUMB_OK ? plumb_plan_run(c, error) : status;
}

static void copy_shapes(const plumb_context *c, plumb_tensor *results) {
  for (size_t i = 0; i < c->function->result_count; i++) {
    results[i].type = c->results[i].type;
    results[i].rank = c->results[i].rank;
    memcpy(results[i].shape, c->results[i].shape, sizeof results[i].shape);
  }
}

// Entropy is drawn for every run, and not once, so that the children of a fork differ too.
static plumb_status renew_key(plumb_context *c, plumb_error *error) {
  bool is_seeded = c->options.seed || c->options.flags & PLUMB_RUN_SEEDED;
  if (!c->seed_storage || is_seeded || plumb_os_entropy(&c->seed.key)) return PLUMB_OK;
  return plumb_fail(error, PLUMB_IO_ERROR,
                    "the system gives no entropy for the model's random operators; set a seed");
}

static plumb_status run(plumb_context *c, const plumb_tensor *inputs, plumb_tensor *results,
                        plumb_error *error) {
  plumb_status status = plumb_bind_inputs(c, inputs, error);
  if (status == PLUMB_OK) status = renew_key(c, error);
  if (status == PLUMB_OK) status = plumb_bind_results(c, results, error);
  if (status == PLUMB_OK && c->holds_state) status = plumb_initialize_variables(c, error);
  if (status != PLUMB_OK) return status;
  status = plan_and_run(c, error);
  if (status == PLUMB_OK && c->holds_state) plumb_commit_state(c);
  if (results && (status == PLUMB_OK || status == PLUMB_SIZE_MISMATCH)) copy_shapes(c, results);
  c->has_results = status == PLUMB_OK;
  c->seed.run += status == PLUMB_OK;
  for (size_t i = 0; i < c->function->result_count; i++) {
    c->results[i].data = c->result_storage[i].data;
    c->results[i].memory = c->result_storage[i].on_device ? PLUMB_DEVICE_MEMORY : PLUMB_HOST_MEMORY;
  }
  return status;
}

plumb_status plumb_context_run(plumb_context *context, const plumb_tensor *inputs,
                               size_t input_count, plumb_error *error) {
  plumb_status status = begin(context, inputs, input_count, error);
  if (status == PLUMB_OK) status = run(context, inputs, NULL, error);
  return plumb_release_state(context, status);
}

plumb_status plumb_context_run_into(plumb_context *context, const plumb_tensor *inputs,
                                    size_t input_count, plumb_tensor *results, size_t result_count,
                                    plumb_error *error) {
  plumb_status status = begin(context, inputs, input_count, error);
  if (status == PLUMB_OK)
    status = check_count(context, "result", results, result_count, context->function->result_count,
                         error);
  if (status == PLUMB_OK) status = run(context, inputs, results, error);
  return plumb_release_state(context, status);
}

plumb_status plumb_context_result_shapes(plumb_context *context, const plumb_tensor *inputs,
                                         size_t input_count, plumb_tensor *results,
                                         size_t result_count, plumb_error *error) {
  plumb_status status = begin(context, inputs, input_count, error);
  if (status == PLUMB_OK)
    status = check_count(context, "result", results, result_count, context->function->result_count,
                         error);
  bool is_planned = false;
  if (status == PLUMB_OK) status = reuse_plan(context, &is_planned, error);
  if (status == PLUMB_OK && !is_planned) status = plumb_evaluate_program(context, true, error);
  for (size_t i = 0; status == PLUMB_OK && i < result_count; i++) {
    results[i] = context->results[i];
    results[i].data = NULL;
    results[i].memory = PLUMB_HOST_MEMORY;
  }
  return plumb_release_state(context, status);
}

plumb_status plumb_context_prepare_state(plumb_context *context, const plumb_tensor *inputs,
                                         size_t input_count, plumb_error *error) {
  plumb_status status = begin(context, inputs, input_count, error);
  if (status != PLUMB_OK || !context->holds_state) return plumb_release_state(context, status);
  plumb_plan_clear(&context->plan);
  plumb_forget_declared_variables(context);
  status = plumb_initialize_variables(context, error);
  if (status == PLUMB_OK) plumb_commit_initial_values(context);
  return plumb_release_state(context, status);
}

const plumb_tensor *plumb_context_result(const plumb_context *context, size_t index) {
  bool exists = context && context->has_results && index < context->function->result_count;
  return exists ? &context->results[index] : NULL;
}

const plumb_function_info *plumb_context_function(const plumb_context *context) {
  return context ? context->info : NULL;
}

void plumb_context_set_run_number(plumb_context *context, uint64_t number) {
  if (context) context->seed.run = number;
}

void plumb_context_cancel(plumb_context *context) {
  if (context) atomic_store(&context->cancelled, true);
}

size_t plumb_context_arena_bytes(const plumb_context *context) {
  if (!context) return 0;
  size_t bytes = 0;
  for (const plumb_buffer_storage *storage = context->segment_storage;
       storage < context->weight_storage; storage++)
    bytes += storage->needed ? storage->own.size + storage->device_copy.size : 0;
  return bytes;
}
