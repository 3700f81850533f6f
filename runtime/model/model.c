// model.c: opening, running and closing a model.
#include "model/model.h"

#include <string.h>

#include "parameters/initialize.h"
#include "support/fail.h"

static plumb_status take_options(plumb_options *out, const plumb_options *options,
                                 plumb_error *error) {
  plumb_status status = plumb_take_options(out, sizeof *out, options, error);
  if (status == PLUMB_OK)
    status = plumb_check_flags(out->flags, PLUMB_OPEN_VERIFY_WEIGHTS | PLUMB_OPEN_MAP, error);
  return status == PLUMB_OK ? plumb_allocator_check(&out->allocator, error) : status;
}

static plumb_status initialize_weights(plumb_loaded_module *module, plumb_choice *choice,
                                       plumb_error *error) {
  if (!choice->variant->initializer_count && !choice->options->parameter_count) return PLUMB_OK;
#ifdef PLUMB_WITH_PARAMETERS
  if (choice->variant->initializer_count) choice->is_mapped = false;
  return plumb_initialize_weights(module, choice->variant, choice->options, error);
#else
  return plumb_fail(error, PLUMB_UNSUPPORTED,
                    "%s cannot take parameters: this runtime was built without them", module->name);
#endif
}

static plumb_status load_variant(plumb_model *model, const plumb_options *options,
                                 plumb_error *error) {
  plumb_loaded_module *module = &model->module;
  plumb_choice choice = {&module->contents, options, .is_mapped = module->mapping.data};
  plumb_status status = plumb_choose_variant(&choice, module->name, error);
  if (status == PLUMB_OK)
    status = plumb_module_load_programs(module, choice.variant - module->contents.variants, error);
  if (status == PLUMB_OK) status = initialize_weights(module, &choice, error);
  if (status == PLUMB_OK) status = choice.device->load(&choice, &module->arena, error);
  model->variant = choice.variant;
  model->device = choice.device;
  model->executable = choice.executable;
  return status;
}

// The pool that is to run the model reads it too, so opening takes no threads but those asked for.
static plumb_status provide_pool(plumb_model *model, plumb_options *options, plumb_error *error) {
  if (options->pool) return PLUMB_OK;
  plumb_pool_options own = {sizeof own, options->threads, options->allocator};
  plumb_status status = plumb_pool_open(&own, &model->own_pool, error);
  options->pool = model->own_pool;
  return status;
}

// A GPU has its own copy of the weights by now, and no use for the pool.
static void release_host_resources(plumb_model *model) {
  plumb_module_release_weights(&model->module);
  plumb_pool_close(model->own_pool);
  model->own_pool = NULL;
}

static plumb_status open_model(plumb_module_origin origin, const plumb_options *given,
                               plumb_model **out, plumb_error *error) {
  if (!out) return plumb_fail_null(error, "the place for the model");
  *out = NULL;
  if (!origin.path && !origin.memory.data) return plumb_fail_null(error, "the module to open");
  plumb_options options;
  plumb_status status = take_options(&options, given, error);
  if (status != PLUMB_OK) return status;
  plumb_model *model = plumb_heap_arena_create(&options.allocator, sizeof *model);
  if (!model) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to open a model");
  status = provide_pool(model, &options, error);
  origin.pool = options.pool;
  origin.in_place = options.flags & PLUMB_OPEN_MAP;
  origin.verify_weights = options.flags & PLUMB_OPEN_VERIFY_WEIGHTS;
  if (status == PLUMB_OK) status = plumb_module_load(&model->module, &origin, error);
  if (status == PLUMB_OK) status = load_variant(model, &options, error);
  if (status == PLUMB_OK && model->device->queue) release_host_resources(model);
  if (status == PLUMB_OK && !plumb_model_fill_info(model))
    status = plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to describe %s", model->module.name);
  if (status == PLUMB_OK) *out = model;
  else plumb_model_close(model);
  return status;
}

plumb_status plumb_model_open(const char *path, const plumb_options *options, plumb_model **out,
                              plumb_error *error) {
  return open_model((plumb_module_origin){.path = path, .whole = true}, options, out, error);
}

plumb_status plumb_model_open_at(const char *path, uint64_t offset, const plumb_options *options,
                                 plumb_model **out, plumb_error *error) {
  return open_model((plumb_module_origin){.path = path, .offset = offset}, options, out, error);
}

plumb_status plumb_model_open_memory(const void *data, size_t size, const plumb_options *options,
                                     plumb_model **out, plumb_error *error) {
  return open_model((plumb_module_origin){.memory = {data, size}}, options, out, error);
}

plumb_status plumb_model_copy_module(const plumb_model *model, void *data, size_t size,
                                     plumb_error *error) {
  if (!model || !data) return plumb_fail_null(error, "the model or the place for its module");
  const plumb_loaded_module *module = &model->module;
  if (!module->weights)
    return plumb_fail(error, PLUMB_UNSUPPORTED, "a model on a GPU does not keep its module");
  if (size != module->header.size)
    return plumb_fail(error, PLUMB_SIZE_MISMATCH, "the module does not have %zu bytes", size);
  size_t body_size = (size_t)module->header.weight_offset;
  memcpy(data, module->bytes, body_size);
  memcpy((char *)data + body_size, module->weights, size - body_size);
  return PLUMB_OK;
}

void plumb_model_close(plumb_model *model) {
  if (!model) return;
  for (size_t i = 0; i < PLUMB_SPARE_CONTEXTS; i++)
    plumb_context_close(atomic_load(&model->spares[i]));
  if (model->executable) model->device->unload(model->executable);
  plumb_pool_close(model->own_pool);
  plumb_module_unload(&model->module);
}

plumb_status plumb_require_device_memory(const plumb_model *model, plumb_error *error) {
  if (model->device->addressable) return PLUMB_OK;
  return plumb_fail(error, PLUMB_UNSUPPORTED, "the %s device keeps tensors only in host memory",
                    model->device->name);
}

static plumb_status borrow_context(plumb_model *model, plumb_context **out, plumb_error *error) {
  for (size_t i = 0; i < PLUMB_SPARE_CONTEXTS; i++) {
    if (!atomic_load_explicit(&model->spares[i], memory_order_relaxed)) continue;
    *out = atomic_exchange_explicit(&model->spares[i], NULL, memory_order_acquire);
    if (*out) return PLUMB_OK;
  }
  return plumb_context_open(model, NULL, out, error);
}

static void return_context(plumb_model *model, plumb_context *context) {
  for (size_t i = 0; i < PLUMB_SPARE_CONTEXTS; i++) {
    plumb_context *none = NULL;
    if (atomic_compare_exchange_strong(&model->spares[i], &none, context)) return;
  }
  plumb_context_close(context);
}

plumb_status plumb_model_run(plumb_model *model, const plumb_tensor *inputs, size_t input_count,
                             plumb_tensor *results, size_t result_count, plumb_error *error) {
  if (!model) return plumb_fail_null(error, "the model");
  plumb_context *context = NULL;
  plumb_status status = borrow_context(model, &context, error);
  if (status != PLUMB_OK) return status;
  plumb_context_set_run_number(context,
                               atomic_fetch_add_explicit(&model->runs, 1, memory_order_relaxed));
  status = plumb_context_run_into(context, inputs, input_count, results, result_count, error);
  return_context(model, context);
  return status;
}
