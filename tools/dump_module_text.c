// A module as text for people.
#include <inttypes.h>
#include <stdio.h>

#include "dump_module.h"

static void print_tensor(const char *kind, const plumb_module_function *function,
                         const plumb_module_tensor *tensor) {
  const char *shape = "";
  for (size_t i = 0; i < tensor->rank; i++)
    shape = tool_format(tensor->dimensions[i].value < 0 ? "%s{%s}x" : "%s%sx", shape,
                        dump_dimension(function, tensor->dimensions[i]));
  bool is_demoted = tensor->source_type && tensor->source_type != tensor->type;
  tool_print_line(
      stdout, "  %s %s: %s%s%s", kind, tensor->name, shape, plumb_type_name(tensor->type),
      is_demoted ? tool_format(" (%s in the source)", plumb_type_name(tensor->source_type)) : "");
}

static void print_function(const plumb_module_function *function) {
  putchar('\n');
  tool_print_line(stdout, "function %s%s", function->name,
                  function->state_symbol_count ? ", with state" : "");
  for (size_t i = 0; i < function->input_count; i++)
    print_tensor("input", function, &function->inputs[i]);
  for (size_t i = 0; i < function->result_count; i++)
    print_tensor("result", function, &function->results[i]);
  for (size_t i = 0; i < function->condition_count; i++)
    tool_print_line(stdout, "  requires %s", function->conditions[i]);
}

static void print_state(const plumb_module_description *contents) {
  if (contents->variable_count) printf("\nstate\n");
  for (size_t i = 0; i < contents->variable_count; i++) {
    plumb_module_tensor tensor = plumb_variable_tensor(&contents->variables[i]);
    print_tensor(contents->variables[i].is_cache ? "cache" : "variable", NULL, &tensor);
  }
}

static void print_parameters(const plumb_module_description *contents) {
  for (size_t i = 0; i < contents->parameter_count; i++) {
    const plumb_module_parameter *parameter = &contents->parameters[i];
    plumb_module_tensor tensor = plumb_tensor_of_parameter(parameter);
    if (*parameter->scope) tensor.name = tool_format("%s::%s", parameter->scope, tensor.name);
    if (!i) printf("\nparameters\n");
    print_tensor(parameter->is_embedded ? "embedded" : "external", NULL, &tensor);
  }
}

static void print_kernel(const plumb_module_kernel *kernel) {
  printf("  kernel %s at 0x%" PRIx64, tool_printable(kernel->name), kernel->entry);
  if (kernel->size)
    printf(": %" PRIu64 " bytes, %" PRIu32 " threads, %" PRIu32 " bytes shared", kernel->size,
           kernel->threads, kernel->shared_bytes);
  printf("\n");
}

static void print_code(const plumb_module_description *contents,
                       const plumb_module_variant *variant) {
  for (size_t i = 0; i < variant->kernel_count; i++) print_kernel(&variant->kernels[i]);
  for (size_t i = 0; i < variant->program_count; i++) {
    const plumb_module_program *program = &variant->programs[i];
    tool_print_line(stdout, "  program %s: %zu launches, %" PRIu32 " registers",
                    contents->functions[i].name, program->launch_count, program->register_count);
    tool_list lines = dump_listing(contents, variant, &contents->functions[i], program);
    for (size_t line = 0; line < lines.count; line++)
      tool_print_line(stdout, "  %5zu  %s", line, lines.items[line]);
  }
}

static void print_variant(const plumb_loaded_module *module, const plumb_module_variant *variant) {
  putchar('\n');
  tool_print_line(stdout, "variant %s: %s, %s, %s on this machine", variant->name, variant->target,
                  variant->architecture, dump_runs_here(module, variant) ? "runs" : "does not run");
  tool_list features = {(const char **)variant->features, variant->feature_count};
  tool_print_line(stdout, "  features: %s", features.count ? tool_join(features, " ") : "none");
  if (*variant->linked_symbol)
    tool_print_line(stdout, "  code: linked as %s, %zu kernels", variant->linked_symbol,
                    variant->kernel_count);
  else printf("  code: %zu bytes, %zu kernels\n", variant->image.size, variant->kernel_count);
}

void dump_text(const plumb_loaded_module *module, bool with_programs) {
  const plumb_module_description *contents = &module->contents;
  const plumb_module_header *header = &module->header;
  printf("format version: %" PRIu32 "\n", header->version);
  tool_print_line(stdout, "compiler: %s %s", contents->compiler_version, contents->compiler_flags);
  tool_print_line(stdout, "precision: %s", contents->precision);
  tool_print_line(stdout, "source: %s %s", contents->source_name, contents->source_hash);
  printf("size: %" PRIu64 " bytes (contents %" PRIu64 ", code %" PRIu64 ", weights %" PRIu64
         " in %zu segments)\n",
         header->size, header->code_offset, header->weight_offset - header->code_offset,
         header->size - header->weight_offset, contents->weight_count);
  for (size_t i = 0; i < contents->metadata_count; i++)
    tool_print_line(stdout, "metadata %s: %s", contents->metadata[i].key,
                    contents->metadata[i].value);
  for (size_t i = 0; i < contents->function_count; i++) print_function(&contents->functions[i]);
  print_state(contents);
  print_parameters(contents);
  for (size_t i = 0; i < contents->variant_count; i++) {
    print_variant(module, &contents->variants[i]);
    if (with_programs) print_code(contents, &contents->variants[i]);
  }
}
