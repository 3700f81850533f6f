// initialize.c: an initialiser is a program like any other, whose inputs are parameters and whose
// results are weights. So the initialisers become the functions of a temporary model, which runs
// them on the device that was chosen, and no device need know of them.
//
//   find every parameter, and check its type and shape      so a wrong file fails at once
//   for each initialiser
//     read its parameters into a staging buffer
//     run it, straight into the memory of the weights
//
// The compiler lists the largest first. The staging buffer is thus large only while most of the
// weights' memory is untouched, and the peak is little more than one copy of the weights.
#include "parameters/initialize.h"

#include <stdio.h>
#include <string.h>

#include "model/model.h"
#include "parameters/files.h"
#include "support/checksum.h"
#include "support/fail.h"

typedef struct setup {
  plumb_model model;  // The temporary one. Its arena holds all that is here.
  plumb_loaded_module *module;
  const plumb_module_variant *variant;
  const plumb_options *options;
  plumb_parameter_files files;   // Those that are open.
  plumb_found_parameter *found;  // For each of the module's parameters.
  plumb_heap_buffer staging;
  plumb_error *error;
} setup;

static void *allocate(setup *s, size_t count, size_t size) {
  return plumb_heap_allocate(&s->model.module.arena, count, size);
}

static plumb_status no_memory(const setup *s) {
  return plumb_fail(s->error, PLUMB_OUT_OF_MEMORY, "no memory for the parameters of %s",
                    s->module->name);
}

static plumb_tensor tensor_of_parameter(const setup *s, size_t index) {
  const plumb_module_parameter *p = &s->module->contents.parameters[index];
  return plumb_static_tensor(p->type, p->dimensions, p->rank);
}

static plumb_tensor tensor_of_result(const plumb_module_tensor *result) {
  return plumb_static_tensor(result->type, result->dimensions, result->rank);
}

static uint64_t aligned(uint64_t size) { return plumb_heap_round(size, PLUMB_SEGMENT_ALIGNMENT); }

// ---- Checking ----

// Adds a tensor's size to a total, unless it is not valid or the sum could come near overflowing.
static bool add_size(uint64_t *total, size_t size) {
  if (size == SIZE_MAX || size > INT64_MAX - *total) return false;
  *total += aligned(size);
  return *total <= INT64_MAX;
}

// Adds the bytes of its results to `weight_bytes`.
static bool is_valid_initializer(const setup *s, const plumb_module_initializer *init,
                                 uint64_t *weight_bytes) {
  const plumb_module_description *contents = &s->module->contents;
  uint64_t staged = 0;
  for (size_t i = 0; i < init->parameter_count; i++)
    if (init->parameters[i] >= contents->parameter_count ||
        contents->parameters[init->parameters[i]].is_embedded ||
        !add_size(&staged, tensor_of_parameter(s, init->parameters[i]).size))
      return false;
  if (!init->parameter_count || init->weight_count != init->result_count || init->program_count > 1)
    return false;
  for (size_t i = 0; i < init->result_count; i++)
    if (init->weights[i] >= contents->weight_count ||
        !add_size(weight_bytes, tensor_of_result(&init->results[i]).size))
      return false;
  return init->program_count ||
         (init->parameter_count == 1 && init->result_count == 1 &&
          tensor_of_parameter(s, *init->parameters).size == tensor_of_result(init->results).size);
}

static plumb_status malformed(const setup *s, const char *part) {
  return plumb_fail(s->error, PLUMB_INVALID_MODEL, "%s is malformed: cannot use its %s",
                    s->module->name, part);
}

static plumb_status verify(const setup *s, uint64_t *weight_bytes) {
  for (size_t i = 0; i < s->module->contents.parameter_count; i++)
    if (tensor_of_parameter(s, i).size == SIZE_MAX) return malformed(s, "parameters");
  for (size_t i = 0; i < s->variant->initializer_count; i++)
    if (!is_valid_initializer(s, &s->variant->initializers[i], weight_bytes))
      return malformed(s, "initializers");
  return PLUMB_OK;
}

// ---- The files ----

static plumb_status open_files(setup *s) {
  size_t count = s->options->parameter_count;
  if (count && !s->options->parameters) return plumb_fail_null(s->error, "the list of parameters");
  plumb_heap_arena *arena = &s->model.module.arena;
  plumb_file *handles = allocate(s, count, sizeof *handles);
  s->files.items = allocate(s, count, sizeof *s->files.items);
  if (arena->failed) return no_memory(s);
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < count; i++) {
    plumb_parameter_file *file = &s->files.items[i];
    status = plumb_name_parameter_file(file, s->options->parameters[i], arena, s->error);
    if (status == PLUMB_OK) status = plumb_os_open_file(file->path, &handles[i], s->error);
    if (status != PLUMB_OK) break;
    s->files.count++;
    file->source = (plumb_module_reader){
        .file = &handles[i], .size = handles[i].size, .pool = s->options->pool};
    status = plumb_index_parameter_file(file, arena, s->error);
  }
  return status;
}

// A file that the module takes nothing from was surely meant for another, or for a module that was
// compiled with other flags.
static plumb_status find_parameters(setup *s) {
  const plumb_module_description *contents = &s->module->contents;
  s->found = allocate(s, contents->parameter_count, sizeof *s->found);
  if (!s->found) return no_memory(s);
  bool has_any = !s->files.count;
  for (size_t i = 0; i < contents->parameter_count; i++) {
    const plumb_module_parameter *wanted = &contents->parameters[i];
    plumb_status status =
        plumb_find_parameter(s->files, wanted, !wanted->is_embedded, &s->found[i], s->error);
    if (status != PLUMB_OK) return status;
    has_any |= s->found[i].tensor != NULL;
  }
  if (has_any) return PLUMB_OK;
  return plumb_fail(s->error, PLUMB_INVALID_ARGUMENT,
                    "%s holds its own weights, and takes none from %s; compile it with "
                    "--external-weights",
                    s->module->name, s->files.items->path);
}

// Any byte but 0 is true in a file, and only 1 is to a kernel.
static plumb_status read_parameter(setup *s, size_t index, unsigned char *to) {
  plumb_status status = plumb_read_parameter(s->found[index], to, s->error);
  plumb_tensor tensor = tensor_of_parameter(s, index);
  for (size_t i = 0; status == PLUMB_OK && tensor.type == PLUMB_BOOL && i < tensor.size; i++)
    to[i] = to[i] != 0;
  return status;
}

// The buffer is reused, which saves faulting its pages in, until half of it would do.
static bool reserve_staging(setup *s, uint64_t size) {
  size += PLUMB_SEGMENT_ALIGNMENT;  // So that even an empty tensor has an address.
  if (size < s->staging.size / 2) plumb_heap_release(&s->staging, &s->options->allocator);
  return plumb_heap_reserve(&s->staging, &s->options->allocator, size);
}

// Ignoring a file's new value for a weight that is compiled in would give wrong results silently.
static plumb_status check_embedded(setup *s, size_t index) {
  const plumb_module_parameter *parameter = &s->module->contents.parameters[index];
  if (!parameter->is_embedded || !s->found[index].tensor) return PLUMB_OK;
  size_t size = tensor_of_parameter(s, index).size;
  if (!reserve_staging(s, size)) return no_memory(s);
  plumb_status status = read_parameter(s, index, s->staging.data);
  if (status != PLUMB_OK || plumb_checksum_of(s->staging.data, size) == parameter->checksum)
    return status;
  return plumb_fail(s->error, PLUMB_INVALID_ARGUMENT,
                    "'%s' in %s differs from the value that is compiled into %s; compile the model "
                    "again with that file as --parameters",
                    parameter->name, s->found[index].file->path, s->module->name);
}

// ---- The initialisers ----

static plumb_module_function signature_of(setup *s, const plumb_module_initializer *init,
                                          size_t number) {
  enum { NAME_BYTES = sizeof "18446744073709551615" };
  char *name = allocate(s, NAME_BYTES, 1);
  plumb_module_tensor *inputs = allocate(s, init->parameter_count, sizeof *inputs);
  if (!name || !inputs) return (plumb_module_function){0};
  (void)snprintf(name, NAME_BYTES, "%zu", number);
  for (size_t i = 0; i < init->parameter_count; i++)
    inputs[i] = plumb_tensor_of_parameter(&s->module->contents.parameters[init->parameters[i]]);
  return (plumb_module_function){.name = name,
                                 .inputs = inputs,
                                 .input_count = init->parameter_count,
                                 .results = init->results,
                                 .result_count = init->result_count};
}

// Its functions are the initialisers that have programs, in order. It sees only the stored weights.
static plumb_status open_temporary_model(setup *s) {
  size_t capacity = s->variant->initializer_count, count = 0;
  plumb_module_function *functions = allocate(s, capacity, sizeof *functions);
  plumb_module_program *programs = allocate(s, capacity, sizeof *programs);
  plumb_module_variant *variant = allocate(s, 1, sizeof *variant);
  plumb_loaded_module *module = &s->model.module;
  for (size_t i = 0; !module->arena.failed && i < capacity; i++) {
    const plumb_module_initializer *init = &s->variant->initializers[i];
    if (!init->program_count) continue;
    functions[count] = signature_of(s, init, count);
    programs[count++] = *init->programs;
  }
  if (module->arena.failed) return no_memory(s);
  if (!count) return PLUMB_OK;
  *variant = *s->variant;
  variant->programs = programs;
  variant->program_count = count;
  module->name = s->module->name;
  module->contents = (plumb_module_description){.functions = functions,
                                                .function_count = count,
                                                .weights = s->module->contents.weights,
                                                .weight_count = s->module->contents.weight_count,
                                                .variants = variant,
                                                .variant_count = 1};
  const char *problem = plumb_verify_variant(&module->contents, variant);
  if (problem) return malformed(s, problem);
  plumb_choice choice = {.contents = &module->contents, .options = s->options};
  plumb_status status = plumb_choose_variant(&choice, module->name, s->error);
  if (status == PLUMB_OK) status = choice.device->load(&choice, &module->arena, s->error);
  s->model.variant = variant;
  s->model.device = choice.device;
  s->model.executable = choice.executable;
  return status == PLUMB_OK && !plumb_model_fill_info(&s->model) ? no_memory(s) : status;
}

static plumb_status run_program(setup *s, const plumb_module_initializer *init,
                                const char *function, plumb_tensor *results) {
  plumb_tensor *inputs = allocate(s, init->parameter_count, sizeof *inputs);
  uint64_t staged = 0;
  for (size_t i = 0; inputs && i < init->parameter_count; i++) {
    inputs[i] = tensor_of_parameter(s, init->parameters[i]);
    staged += aligned(inputs[i].size);
  }
  if (!inputs || !reserve_staging(s, staged)) return no_memory(s);
  plumb_status status = PLUMB_OK;
  unsigned char *next = s->staging.data;
  for (size_t i = 0; status == PLUMB_OK && i < init->parameter_count; i++) {
    inputs[i].data = next;
    status = read_parameter(s, init->parameters[i], next);
    next += aligned(inputs[i].size);
  }
  plumb_context_options options = {.size = sizeof options, .function = function};
  plumb_context *context = NULL;
  if (status == PLUMB_OK) status = plumb_context_open(&s->model, &options, &context, s->error);
  if (status == PLUMB_OK)
    status = plumb_context_run_into(context, inputs, init->parameter_count, results,
                                    init->result_count, s->error);
  plumb_context_close(context);
  return status;
}

static plumb_status run_initializers(setup *s, uint64_t weight_bytes) {
  plumb_loaded_module *module = s->module;
  size_t weight_count = module->contents.weight_count;
  plumb_bytes *weights = plumb_heap_allocate(&module->arena, weight_count, sizeof *weights);
  if (!weights || !plumb_heap_reserve(&module->initialized_weights, &module->arena.allocator,
                                      weight_bytes + PLUMB_SEGMENT_ALIGNMENT))
    return no_memory(s);
  memcpy(weights, module->contents.weights, weight_count * sizeof *weights);
  unsigned char *next = module->initialized_weights.data;
  const plumb_module_function *function = s->model.module.contents.functions;
  for (size_t i = 0; i < s->variant->initializer_count; i++) {
    const plumb_module_initializer *init = &s->variant->initializers[i];
    plumb_tensor *results = allocate(s, init->result_count, sizeof *results);
    if (!results) return no_memory(s);
    for (size_t k = 0; k < init->result_count; k++) {
      results[k] = tensor_of_result(&init->results[k]);
      results[k].data = next;
      weights[init->weights[k]] = (plumb_bytes){next, results[k].size};
      next += aligned(results[k].size);
    }
    plumb_status status = init->program_count ? run_program(s, init, function++->name, results)
                                              : read_parameter(s, *init->parameters, results->data);
    if (status != PLUMB_OK) return status;
  }
  module->contents.weights = weights;
  module->initialized_bytes = weight_bytes;
  return PLUMB_OK;
}

plumb_status plumb_initialize_weights(plumb_loaded_module *module,
                                      const plumb_module_variant *variant,
                                      const plumb_options *options, plumb_error *error) {
  setup *s = plumb_heap_arena_create(&options->allocator, sizeof *s);
  if (!s) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to open %s", module->name);
  s->module = module;
  s->variant = variant;
  s->options = options;
  s->error = error;
  uint64_t weight_bytes = 0;
  plumb_status status = verify(s, &weight_bytes);
  if (status == PLUMB_OK) status = open_files(s);
  if (status == PLUMB_OK) status = find_parameters(s);
  for (size_t i = 0; status == PLUMB_OK && i < module->contents.parameter_count; i++)
    status = check_embedded(s, i);
  if (status == PLUMB_OK) status = open_temporary_model(s);
  if (status == PLUMB_OK) status = run_initializers(s, weight_bytes);
  for (size_t i = 0; i < s->files.count; i++) plumb_os_close_file(s->files.items[i].source.file);
  plumb_heap_release(&s->staging, &options->allocator);
  plumb_model_close(&s->model);
  return status;
}
