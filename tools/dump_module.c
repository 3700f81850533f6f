// plumb-dump-module: shows what a module holds. It uses the runtime's loader without a device, so
// it also reads modules that this machine cannot run.
#include "dump_module.h"

#include "cli/flags.h"
#include "cli/input.h"
#include "devices/device.h"

typedef struct dump_flags {
  bool json, brief;
} dump_flags;

static const tool_flag flag_table[] = {
    {"json", TOOL_SWITCH, offsetof(dump_flags, json), NULL, "print one JSON object"},
    {"brief", TOOL_SWITCH, offsetof(dump_flags, brief), NULL, "leave out the kernels and programs"},
    {0},
};

const char *dump_dimension(const plumb_module_function *function,
                           plumb_module_dimension dimension) {
  if (dimension.value >= 0) return tool_format("%lld", (long long)dimension.value);
  return dimension.symbol >= 0 ? function->symbols[dimension.symbol] : dimension.expression;
}

bool dump_runs_here(const plumb_loaded_module *module, const plumb_module_variant *variant) {
  plumb_options options = {.device = variant->target, .variant = variant->name};
  plumb_choice choice = {&module->contents, &options};
  bool runs = plumb_choose_variant(&choice, module->name, NULL) == PLUMB_OK;
  plumb_choice_release(&choice);
  return runs;
}

static void load(plumb_loaded_module *module, const char *path) {
  plumb_module_origin origin = {
      .path = path, .whole = true, .in_place = true, .verify_weights = true};
  if (tool_is_stream(path)) {
    tool_bytes bytes = tool_read_file(path);
    origin.path = NULL;
    origin.memory = (plumb_bytes){bytes.data, bytes.length};
  }
  plumb_error error;
  plumb_status status = plumb_module_load(module, &origin, &error);
  for (size_t i = 0; status == PLUMB_OK && i < module->contents.variant_count; i++)
    status = plumb_module_load_programs(module, i, &error);
  if (status != PLUMB_OK) tool_fail("%s", error.message);
}

int main(int argc, char **argv) {
  dump_flags flags = {0};
  const tool_command command = {
      .name = "plumb-dump-module",
      .operand = "MODULE",
      .summary =
          "Checks a module (- is standard input) and prints its signatures, variants, kernels,\n"
          "programs and sizes.",
      .example = "plumb-dump-module model.plumb --brief",
      .groups = {{flag_table, &flags}},
  };
  static plumb_loaded_module module;  // Like all of a tool's memory, it lasts until exit.
  load(&module, tool_parse(&command, argc, argv));
  (flags.json ? dump_json : dump_text)(&module, !flags.brief);
  return tool_finish(TOOL_EXIT_SUCCESS);
}
