// A module as JSON. docs/module-format.md lists the keys, which scripts depend on.
#include "cli/json.h"
#include "dump_module.h"

static void write_size(tool_json *json, const char *key, uint64_t size) {
  tool_json_integer(json, key, (int64_t)size);
}

static void write_tensor(tool_json *json, const plumb_module_function *function,
                         const plumb_module_tensor *tensor) {
  tool_json_string(json, "name", tensor->name);
  tool_json_string(json, "type", plumb_type_name(tensor->type));
  tool_json_string(json, "source_type",
                   plumb_type_name(tensor->source_type ? tensor->source_type : tensor->type));
  tool_json_begin_array(json, "shape");
  for (size_t i = 0; i < tensor->rank; i++) {
    plumb_module_dimension dimension = tensor->dimensions[i];
    if (dimension.value >= 0) tool_json_integer(json, NULL, dimension.value);
    else tool_json_string(json, NULL, dump_dimension(function, dimension));
  }
  tool_json_end_array(json);
}

// Writes the array `key`, of `count` objects whose members the statement writes for index i.
#define WRITE_OBJECTS(json, key, count, statement) \
  do {                                             \
    tool_json_begin_array(json, key);              \
    for (size_t i = 0; i < (count); i++) {         \
      tool_json_begin_object(json, NULL);          \
      statement;                                   \
      tool_json_end_object(json);                  \
    }                                              \
    tool_json_end_array(json);                     \
  } while (0)

static void write_function(tool_json *json, const plumb_module_function *f) {
  tool_json_string(json, "name", f->name);
  WRITE_OBJECTS(json, "inputs", f->input_count, write_tensor(json, f, &f->inputs[i]));
  WRITE_OBJECTS(json, "results", f->result_count, write_tensor(json, f, &f->results[i]));
  tool_json_begin_array(json, "symbols");
  for (size_t i = 0; i < f->symbol_count; i++)
    if (plumb_is_first_of_name(f, i)) tool_json_string(json, NULL, f->symbols[i]);
  tool_json_end_array(json);
  tool_json_strings(json, "conditions", f->conditions, f->condition_count);
  tool_json_bool(json, "uses_state", f->state_symbol_count);
}

static void write_variable(tool_json *json, const plumb_module_variable *variable) {
  plumb_module_tensor tensor = plumb_variable_tensor(variable);
  write_tensor(json, NULL, &tensor);
  if (variable->is_cache) write_size(json, "cache_axis", variable->cache_axis);
}

static void write_kernel(tool_json *json, const plumb_module_kernel *kernel) {
  tool_json_string(json, "name", kernel->name);
  write_size(json, "entry", kernel->entry);
  if (!kernel->size) return;
  write_size(json, "size", kernel->size);
  write_size(json, "threads", kernel->threads);
  write_size(json, "shared_bytes", kernel->shared_bytes);
}

static void write_value(tool_json *json, const plumb_module_value *value, bool written) {
  tool_json_string(json, "name", value->name);
  tool_json_string(json, "type", plumb_type_name(value->type));
  tool_json_string(json, "shape", value->shape_text);
  tool_json_string(json, "layout", value->layout);
  tool_json_bool(json, "written", written);
  tool_json_bool(json, "scratch", value->scratch);
}

static void write_launch(tool_json *json, const plumb_module_variant *variant,
                         const plumb_module_program *program, size_t index) {
  const plumb_module_launch *launch = &program->launches[index];
  plumb_module_provenance row =
      program->provenance ? program->provenance[index] : (plumb_module_provenance){0};
  tool_json_string(json, "kernel", variant->kernels[launch->kernel].name);
  tool_json_strings(json, "nodes", row.nodes, row.node_count);
  WRITE_OBJECTS(json, "values", row.value_count,
                write_value(json, &row.values[i], launch->bindings[i].written));
}

static void write_program(tool_json *json, const plumb_module_description *contents,
                          const plumb_module_variant *variant,
                          const plumb_module_function *function,
                          const plumb_module_program *program) {
  tool_json_string(json, "function", function->name);
  write_size(json, "registers", program->register_count);
  WRITE_OBJECTS(json, "launches", program->launch_count, write_launch(json, variant, program, i));
  tool_list lines = dump_listing(contents, variant, function, program);
  tool_json_strings(json, "instructions", lines.items, lines.count);
}

static void write_variant(tool_json *json, const plumb_loaded_module *module,
                          const plumb_module_variant *variant, bool with_programs) {
  tool_json_string(json, "name", variant->name);
  tool_json_string(json, "target", variant->target);
  tool_json_string(json, "architecture", variant->architecture);
  tool_json_strings(json, "features", variant->features, variant->feature_count);
  tool_json_bool(json, "runs_here", dump_runs_here(module, variant));
  write_size(json, "code_bytes", variant->image.size);
  tool_json_string(json, "linked_symbol", variant->linked_symbol);
  if (!with_programs) return;
  WRITE_OBJECTS(json, "kernels", variant->kernel_count, write_kernel(json, &variant->kernels[i]));
  WRITE_OBJECTS(json, "programs", variant->program_count,
                write_program(json, &module->contents, variant, &module->contents.functions[i],
                              &variant->programs[i]));
}

static void write_parameter(tool_json *json, const plumb_module_description *contents,
                            size_t index) {
  const plumb_module_parameter *parameter = &contents->parameters[index];
  plumb_module_tensor tensor = plumb_tensor_of_parameter(parameter);
  tool_json_string(json, "scope", parameter->scope);
  write_tensor(json, contents->functions, &tensor);
  tool_json_bool(json, "embedded", parameter->is_embedded);
}

static void write_sizes(tool_json *json, const plumb_loaded_module *module) {
  const plumb_module_header *header = &module->header;
  tool_json_begin_object(json, "sizes");
  write_size(json, "module", header->size);
  write_size(json, "contents", header->code_offset);
  write_size(json, "code", header->weight_offset - header->code_offset);
  write_size(json, "weights", header->size - header->weight_offset);
  tool_json_begin_array(json, "weight_segments");
  for (size_t i = 0; i < module->contents.weight_count; i++)
    write_size(json, NULL, module->contents.weights[i].size);
  tool_json_end_array(json);
  tool_json_end_object(json);
}

void dump_json(const plumb_loaded_module *module, bool with_programs) {
  const plumb_module_description *contents = &module->contents;
  tool_json *json = &(tool_json){.stream = stdout};
  tool_json_begin_object(json, NULL);
  write_size(json, "format_version", module->header.version);
  tool_json_string(json, "compiler_version", contents->compiler_version);
  tool_json_string(json, "compiler_flags", contents->compiler_flags);
  tool_json_string(json, "precision", contents->precision);
  tool_json_string(json, "source_name", contents->source_name);
  tool_json_string(json, "source_hash", contents->source_hash);
  tool_json_string(json, "graph_hash", contents->graph_hash);
  tool_json_string(json, "precision_plan", contents->precision_plan);
  tool_json_begin_object(json, "metadata");
  for (size_t i = 0; i < contents->metadata_count; i++)
    tool_json_string(json, contents->metadata[i].key, contents->metadata[i].value);
  tool_json_end_object(json);
  write_sizes(json, module);
  WRITE_OBJECTS(json, "functions", contents->function_count,
                write_function(json, &contents->functions[i]));
  WRITE_OBJECTS(json, "variables", contents->variable_count,
                write_variable(json, &contents->variables[i]));
  WRITE_OBJECTS(json, "parameters", contents->parameter_count, write_parameter(json, contents, i));
  WRITE_OBJECTS(json, "variants", contents->variant_count,
                write_variant(json, module, &contents->variants[i], with_programs));
  tool_json_end_object(json);
}
