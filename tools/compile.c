// plumb-compile: a model in, a module out.
#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "cli/encoding.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "compilation/compilation.h"
#include "compilation/samples.h"
#include "driver/options.h"

typedef struct output_flags {
  const char *path, *emit, *name, *external_weights;
  const char *samples, *precision_plan, *saved_plan, *weight_files;
  double max_error;
  tool_list parameters;
  int64_t state_capacity;
  bool report, keep_declarations;
} output_flags;

static const tool_flag output_flag_table[] = {
    {"o", TOOL_TEXT, offsetof(output_flags, path), "FILE", "where to write (standard output)"},
    {"output", TOOL_TEXT, offsetof(output_flags, path), "FILE", "the same"},
    {"emit", TOOL_TEXT, offsetof(output_flags, emit), "FORM",
     "(module), an object file, or a stage as text", .value_at = plumb_option_value},
    {"name", TOOL_TEXT, offsetof(output_flags, name), "NAME",
     "what an object's symbols begin with (its file's name)"},
    {"state-capacity", TOOL_INTEGER, offsetof(output_flags, state_capacity), "N",
     "the positions in a standalone object's caches (4096)"},
    {"parameters", TOOL_LIST, offsetof(output_flags, parameters), "[SCOPE=]FILE",
     "take weights by name from a .safetensors, .gguf or .irpa file"},
    {"external-weights", TOOL_TEXT, offsetof(output_flags, external_weights), "FILE",
     "write the weights to this .safetensors file, and not into the module"},
    {"list-weight-files", TOOL_TEXT, offsetof(output_flags, weight_files), "FILE",
     "write the names of the model's files of external weights, each ending in a zero byte"},
    {"keep-declarations", TOOL_SWITCH, offsetof(output_flags, keep_declarations), NULL,
     "keep the names that an ONNX model gives to dimensions, for a session to report"},
    {"max-error", TOOL_NUMBER, offsetof(output_flags, max_error), "E",
     "use the fastest precisions that keep the results' relative RMS error within E"},
    {"samples", TOOL_TEXT, offsetof(output_flags, samples), "DIR",
     "real inputs for --max-error, one .npz for each sample"},
    {"save-precision-plan", TOOL_TEXT, offsetof(output_flags, saved_plan), "FILE",
     "write the precisions that --max-error chooses"},
    {"precision-plan", TOOL_TEXT, offsetof(output_flags, precision_plan), "FILE",
     "use precisions that were saved, with no samples"},
    {"report", TOOL_SWITCH, offsetof(output_flags, report), NULL,
     "describe the dispatches and the memory plan"},
    {0},
};

// A file is opened by the first write, so a compilation that is killed has no temporary to leave.
typedef struct destination {
  const char *path;
  FILE *stream;
} destination;

static bool write_to(void *user, const void *data, size_t length) {
  destination *to = user;
  tool_progress_end();
  if (!to->stream) to->stream = tool_output_replace(to->path);
  tool_write(to->stream, data, length);
  return true;
}

// An object file has a module or a header beside it. NULL for the other forms.
static const char *companion_suffix(const char *emit) {
  if (emit && strcmp(emit, "object") == 0) return ".plumb";
  return emit && strcmp(emit, "standalone") == 0 ? ".h" : NULL;
}

static const char *file_name_of(const char *path) {
  return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static char *without_suffix(const char *path) {
  const char *dot = strrchr(file_name_of(path), '.');
  return tool_copy_text(path, dot ? (size_t)(dot - path) : strlen(path));
}

static const char *identifier_for(const char *path) {
  char *name = without_suffix(file_name_of(path));
  for (char *c = name; *c; c++)
    if (!isalnum((unsigned char)*c)) *c = '_';
  return isdigit((unsigned char)*name) ? tool_format("model_%s", name) : name;
}

static const char *companion_path(const output_flags *output) {
  const char *suffix = companion_suffix(output->emit);
  if (!suffix) return NULL;
  if (tool_is_standard_output(output->path) || tool_is_written_in_place(output->path))
    tool_fail("--emit=%s writes two files; name the object with -o", output->emit);
  if (tool_has_extension(output->path, suffix))
    tool_fail("--emit=%s puts a %s file beside the object, so the object cannot be named %s",
              output->emit, suffix, output->path);
  return tool_format("%s%s", without_suffix(output->path), suffix);
}

static destination destination_at(const char *flag, const char *path, const plumb_source *models) {
  for (const plumb_source *model = models; model; model = model->next)
    if (tool_is_same_file(model->path, path))
      tool_fail("%s %s would overwrite the model itself", flag, path);
  tool_output_check(path);
  return (destination){.path = path};
}

static void check_weights_path(const output_flags *output) {
  const char *path = output->external_weights;
  if (!tool_has_extension(path, ".safetensors"))
    tool_fail("--external-weights writes a .safetensors file, so it cannot be named '%s'", path);
  if (tool_is_same_name(path, output->path) || tool_is_same_file(path, output->path))
    tool_fail("--external-weights and -o cannot both be %s", path);
  // The file holds only what this model uses, so a checkpoint would lose the rest.
  for (size_t i = 0; i < output->parameters.count; i++) {
    const char *given = output->parameters.items[i], *scope_end = strchr(given, '=');
    if (tool_is_same_file(path, given) || (scope_end && tool_is_same_file(path, scope_end + 1)))
      tool_fail("--external-weights=%s would overwrite a file of --parameters", path);
  }
  tool_output_check(path);
}

// For a flag that names a further file to write.
static plumb_sink side_output(const char *flag, destination *to, const output_flags *output,
                              const plumb_source *models) {
  if (!to->path) return (plumb_sink){0};
  if (tool_is_same_name(to->path, output->path) || tool_is_same_file(to->path, output->path))
    tool_fail("%s and -o cannot both be %s", flag, to->path);
  (void)destination_at(flag, to->path, models);
  return (plumb_sink){write_to, to};
}

int main(int argc, char **argv) {
  output_flags output = {.path = "-"};
  tool_compile_flags flags = {0};
  tool_pass_flags passes = {0};
  tool_list operands = {0}, converted = {0};
  const tool_command command = {
      .name = "plumb-compile",
      .operand = "MODEL",
      .summary =
          "Compiles a model (.onnx or .mlir; - is standard input) into a module.\n"
          "Several, each given as NAME=MODEL, become its functions and share equal weights.\n"
          "Defaults are in parentheses.",
      .example = "plumb-compile model.onnx --dim=batch=1 -o model.plumb",
      .groups = {{output_flag_table, &output},
                 {tool_compile_flag_table, &flags},
                 {tool_pass_flag_table, &passes},
                 {tool_converted_flag_table, &converted}},
      .iree_spellings = TOOL_IREE_COMPILE,
      .operands = &operands,
  };
  (void)tool_parse(&command, argc, argv);

  bool to_standard_output = tool_is_standard_output(output.path);
  bool is_module = !output.emit || strcmp(output.emit, "module") == 0;
  if (to_standard_output && is_module && isatty(STDOUT_FILENO))
    tool_fail("a module is binary, so it is not written to a terminal; name a file with -o");

  const plumb_source *models = tool_sources_named(operands, converted);
  destination module = destination_at("-o", output.path, models);
  const char *beside = companion_path(&output);
  destination companion = beside ? destination_at("-o", beside, models) : (destination){0};
  destination report = {.stream = to_standard_output ? stderr : stdout};
  plumb_compile_options options = tool_compile_options(&flags);
  tool_apply_pass_flags(&passes, &options);
  if (output.keep_declarations) options.flags |= PLUMB_COMPILE_KEEP_DECLARATIONS;
  options.emit = output.emit;
  options.state_capacity = (size_t)output.state_capacity;
  options.name = output.name ? output.name : identifier_for(output.path);
  options.companion = (plumb_sink){write_to, &companion};
  options.parameters = output.parameters.items;
  options.parameter_count = output.parameters.count;
  destination weights = {.path = output.external_weights};
  if (weights.path) {
    check_weights_path(&output);
    options.external_weights = (plumb_sink){write_to, &weights};
  }
  options.max_error = output.max_error;
  options.summary = (plumb_sink){write_to, &report};
  if (output.samples) tool_read_samples(output.samples, &options);
  if (output.precision_plan)
    options.precision_plan = tool_read_text("precision plan", output.precision_plan);
  destination plan = {.path = output.saved_plan}, list = {.path = output.weight_files};
  options.saved_precision_plan = side_output("--save-precision-plan", &plan, &output, models);
  options.weight_files = side_output("--list-weight-files", &list, &output, models);
  if (output.report) options.report = (plumb_sink){write_to, &report};
  tool_compile(*models, options, (plumb_sink){write_to, &module});
  write_to(&module, "", 0);
  if (list.path) write_to(&list, "", 0);
  return tool_finish(TOOL_EXIT_SUCCESS);
}
