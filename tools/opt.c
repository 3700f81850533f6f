// plumb-opt: IR in, passes, IR out.
#include "opt/opt.h"

#include "cli/output.h"
#include "compilation/compilation.h"
#include "passes/table.h"

typedef struct opt_flags {
  tool_list passes;
  const char *output;
  bool verify_each, check, list_passes;
} opt_flags;

#define FIELD(name) offsetof(opt_flags, name)
static const tool_flag opt_flag_table[] = {
    {"passes", TOOL_LIST, FIELD(passes), "A,B", "those of --list-passes to run, in order (none)"},
    {"verify-each", TOOL_SWITCH, FIELD(verify_each), NULL, "verify the IR after each pass"},
    {"check", TOOL_SWITCH, FIELD(check), NULL, "compare the reference's results before and after"},
    {"list-passes", TOOL_SWITCH, FIELD(list_passes), NULL, "print the passes, and do nothing else"},
    {"o", TOOL_TEXT, FIELD(output), "FILE", "where to write (standard output)"},
    {0},
};

static bool write_output(void *flags, const void *data, size_t length) {
  tool_write(tool_output_replace(((const opt_flags *)flags)->output), data, length);
  return true;
}

int main(int argc, char **argv) {
  opt_flags flags = {.output = "-"};
  tool_pass_flags passes = {0};
  tool_list converted = {0};
  const tool_command command = {
      .name = "plumb-opt",
      .operand = "FILE",
      .operand_is_optional = true,
      .summary =
          "Runs passes on Plumb's IR, or on a model that it imports first, and prints the result.\n"
          "- is standard input. Defaults are in parentheses.",
      .example = "plumb-opt model.ir --passes=sink-views,cse --check",
      .groups = {{opt_flag_table, &flags},
                 {tool_pass_flag_table, &passes},
                 {tool_converted_flag_table, &converted}},
  };
  const char *path = tool_parse(&command, argc, argv);
  if (flags.list_passes) {
    for (const plumb_pass_info *pass = plumb_passes; pass->name; pass++)
      printf("%s %s\n", pass->name, pass->summary);
    return tool_finish(TOOL_EXIT_SUCCESS);
  }
  if (!path) tool_fail("no FILE is given; see --help");
  if (tool_is_same_file(path, flags.output)) tool_fail("-o %s would overwrite the input", path);
  tool_output_check(flags.output);

  static tool_compile_flags defaults;
  plumb_opt_request request = {.options = tool_compile_options(&defaults),
                               .passes = tool_join(flags.passes, ","),
                               .verifies_each = flags.verify_each,
                               .checks = flags.check};
  request.source = tool_source_at(path, converted);
  tool_apply_pass_flags(&passes, &request.options);
  plumb_error error;
  plumb_status status = plumb_opt(&request, (plumb_sink){write_output, &flags}, &error);
  if (status == PLUMB_OK) return tool_finish(TOOL_EXIT_SUCCESS);
  if (status != PLUMB_CHECK_FAILED) tool_fail("%s", error.message);
  tool_note(error.message);
  return tool_finish(TOOL_EXIT_MISMATCH);
}
