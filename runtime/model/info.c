// info.c: a module's contents in the public interface's terms.
#include "model/model.h"

// `function` is NULL for a variable, which belongs to none.
static const char *dimension_name(const plumb_module_function *function, plumb_module_dimension d) {
  if (d.value >= 0) return "";
  return function && d.symbol >= 0 ? function->symbols[d.symbol] : d.expression;
}

static plumb_tensor_info tensor_info(const plumb_module_function *function,
                                     const plumb_module_tensor *tensor) {
  // A source type that is newer than this runtime changes nothing that a caller can pass.
  plumb_type source = plumb_type_size(tensor->source_type) ? tensor->source_type : tensor->type;
  plumb_tensor_info info = {tensor->name, tensor->type, source, (uint32_t)tensor->rank,
                            .cache_axis = -1};
  info.signless = tensor->type >= PLUMB_I8 && tensor->type <= PLUMB_I64 && !tensor->is_signed;
  for (size_t i = 0; i < PLUMB_MAX_RANK; i++) {
    plumb_module_dimension d =
        i < tensor->rank ? tensor->dimensions[i] : (plumb_module_dimension){0};
    info.shape[i] = d.value >= 0 ? d.value : -1;
    info.dimensions[i] = dimension_name(function, d);
  }
  return info;
}

static const plumb_tensor_info *const *tensor_infos(plumb_heap_arena *arena,
                                                    const plumb_module_function *function,
                                                    const plumb_module_tensor *tensors,
                                                    size_t count) {
  plumb_tensor_info *infos = plumb_heap_allocate(arena, count, sizeof *infos);
  const plumb_tensor_info **list =
      (const plumb_tensor_info **)plumb_heap_allocate(arena, count, sizeof(void *));
  for (size_t i = 0; !arena->failed && i < count; i++) {
    infos[i] = tensor_info(function, &tensors[i]);
    list[i] = &infos[i];
  }
  return list;
}

static void list_symbols(plumb_heap_arena *arena, const plumb_module_function *f,
                         plumb_function_info *info) {
  const char **names = (const char **)plumb_heap_allocate(arena, f->symbol_count, sizeof *names);
  for (size_t i = 0; names && i < f->symbol_count; i++)
    if (plumb_is_first_of_name(f, i)) names[info->symbol_count++] = f->symbols[i];
  info->symbols = names;
}

static const plumb_tensor_info *variable_info(plumb_heap_arena *arena,
                                              const plumb_module_description *d, size_t index,
                                              const char *name) {
  plumb_tensor_info *info = plumb_heap_allocate(arena, 1, sizeof *info);
  if (!info) return NULL;
  const plumb_module_variable *variable = &d->variables[index];
  plumb_module_tensor tensor = plumb_variable_tensor(variable);
  *info = tensor_info(NULL, &tensor);
  if (name) info->name = name;
  info->variable = index;
  if (variable->is_cache) info->cache_axis = (int32_t)variable->cache_axis;
  return info;
}

static const plumb_tensor_info **new_list(plumb_heap_arena *arena, size_t count) {
  return (const plumb_tensor_info **)plumb_heap_allocate(arena, count, sizeof(void *));
}

static void list_state(plumb_heap_arena *arena, const plumb_module_description *d,
                       const plumb_module_function *f, plumb_function_info *info) {
  const plumb_tensor_info **list = new_list(arena, f->state_input_count + f->state_result_count);
  if (!list) return;
  info->state_inputs = list;
  for (size_t i = 0; i < f->state_input_count; i++)
    *list++ = variable_info(arena, d, f->state_inputs[i].variable, NULL);
  info->state_results = list;
  for (size_t i = 0; i < f->state_result_count; i++)
    *list++ = variable_info(arena, d, f->state_results[i].variable, f->state_results[i].name);
  info->state_input_count = f->state_input_count;
  info->state_result_count = f->state_result_count;
}

static const plumb_function_info *function_info(plumb_heap_arena *arena,
                                                const plumb_module_description *d,
                                                const plumb_module_function *f) {
  plumb_function_info *info = plumb_heap_allocate(arena, 1, sizeof *info);
  if (!info) return NULL;
  *info = (plumb_function_info){.name = f->name,
                                .input_count = f->input_count,
                                .result_count = f->result_count,
                                .conditions = f->conditions,
                                .condition_count = f->condition_count,
                                .uses_state = f->state_symbol_count};
  list_symbols(arena, f, info);
  list_state(arena, d, f, info);
  info->inputs = tensor_infos(arena, f, f->inputs, f->input_count);
  info->results = tensor_infos(arena, f, f->results, f->result_count);
  return info;
}

bool plumb_model_fill_info(plumb_model *model) {
  plumb_heap_arena *arena = &model->module.arena;
  const plumb_module_description *d = &model->module.contents;
  const plumb_module_header *header = &model->module.header;
  const plumb_function_info **functions =
      (const plumb_function_info **)plumb_heap_allocate(arena, d->function_count, sizeof(void *));
  const char **keys =
      (const char **)plumb_heap_allocate(arena, 2 * d->metadata_count, sizeof *keys);
  const plumb_tensor_info **variables = new_list(arena, d->variable_count);
  if (arena->failed) return false;
  const char **values = keys + d->metadata_count;
  for (size_t i = 0; i < d->function_count; i++)
    functions[i] = function_info(arena, d, &d->functions[i]);
  for (size_t i = 0; i < d->variable_count; i++) variables[i] = variable_info(arena, d, i, NULL);
  for (size_t i = 0; i < d->metadata_count; i++) {
    keys[i] = d->metadata[i].key;
    values[i] = d->metadata[i].value;
  }
  model->info = (plumb_model_info){
      .functions = functions,
      .function_count = d->function_count,
      .metadata_keys = keys,
      .metadata_values = values,
      .metadata_count = d->metadata_count,
      .format_version = header->version,
      .compiler_version = d->compiler_version,
      .compiler_flags = d->compiler_flags,
      .precision = d->precision,
      .source_name = d->source_name,
      .source_hash = d->source_hash,
      .graph_hash = d->graph_hash,
      .precision_plan = d->precision_plan,
      .device = model->device->name,
      .variant = model->variant->name,
      .threads = model->executable->threads,
      .module_bytes = header->size,
      .weight_bytes = header->size - header->weight_offset + model->module.initialized_bytes,
      .device_id = model->executable->id ? model->executable->id : model->device->name,
      .device_description = model->executable->id ? model->executable->description : "",
      .variables = variables,
      .variable_count = d->variable_count,
  };
  return !arena->failed;
}

const plumb_model_info *plumb_model_describe(const plumb_model *model) {
  return model ? &model->info : NULL;
}
