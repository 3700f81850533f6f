// A command line with the flags of the tools that compile and run, IREE's spellings included: once
// with a word on each line, and once as a flag file. The compiler then judges the values of its
// own.
//
// Seeds: flags
#include "compilation/compilation.h"
#include "run/results.h"
#include "tool_process.h"

static const char model[] =
    "!x = !torch.vtensor<[?,?],f64>\n"
    "!n = !torch.vtensor<[2],si64>\n"
    "func.func @main(%x: !x, %n: !n) -> (!x, !n)\n"
    "    attributes {torch.onnx_meta.opset_version = 21 : si64} {\n"
    "  return %x, %n : !x, !n\n"
    "}\n";

typedef struct form_flags {
  const char *emit, *name;
} form_flags;

static const tool_flag form_flag_table[] = {
    {"emit", TOOL_TEXT, offsetof(form_flags, emit), "FORM", ""},
    {"name", TOOL_TEXT, offsetof(form_flags, name), "NAME", ""},
    {0},
};

typedef struct all_flags {
  form_flags form;
  tool_compile_flags compile;
  tool_run_flags run;
  tool_result_flags results;
} all_flags;

static all_flags parse(tool_list words) {
  all_flags flags = {.results = tool_default_result_flags()};
  const tool_command command = {
      .name = "fuzz",
      .operand = "MODEL",
      .summary = "",
      .example = "",
      .groups = {{form_flag_table, &flags.form},
                 {tool_compile_flag_table, &flags.compile},
                 {tool_run_flag_table, &flags.run},
                 {tool_result_flag_table, &flags.results},
                 {tool_tolerance_flag_table, &flags.results.tolerance}},
      .iree_spellings = TOOL_IREE_COMPILE | TOOL_IREE_RUN | TOOL_IREE_BENCHMARK,
  };
  tool_list_add(&words, NULL);
  tool_parse(&command, (int)words.count - 1, (char **)words.items);
  tool_target_of_device(flags.run.device);
  tool_is_exact(&flags.results.tolerance);
  return flags;
}

static void parse_words(void) {
  const char *text = tool_copy_text(every_file.data, every_file.length);
  parse(tool_split(tool_format("fuzz\nmodel\n%s", text), "\n"));
}

static bool discard(void *user, const void *data, size_t length) {
  (void)user, (void)data, (void)length;
  return true;
}

// Unless a flag asks for more, the compilation ends after the import, where the last option is
// read.
static void parse_file_and_compile(void) {
  all_flags flags = parse(tool_split("fuzz model --flagfile=flags", " "));
  plumb_compile_options options = tool_compile_options(&flags.compile);
  options.emit = flags.form.emit ? flags.form.emit : "imported";
  options.name = flags.form.name;
  options.companion = options.report = (plumb_sink){discard};
  tool_compile((plumb_source){sizeof(plumb_source), "model", model, sizeof model - 1}, options,
               (plumb_sink){discard});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  run_as_tool(parse_words, (tool_bytes){data, size});
  run_as_tool(parse_file_and_compile, (tool_bytes){data, size});
  return 0;
}
