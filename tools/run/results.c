// Prints, saves and checks results, in IREE's format.
#include "run/results.h"

#include <string.h>

#include "cli/output.h"
#include "tensor/formats.h"
#include "tensor/notation.h"
#include "tensor/tensor.h"

// A larger tensor would bury the figures above it.
enum { MAX_ELEMENTS_IN_A_MISMATCH = 64 };

#define FIELD(name) offsetof(tool_result_flags, name)
const tool_flag tool_result_flag_table[] = {
    {"output", TOOL_LIST, FIELD(outputs), "WHERE",
     "for each result: @FILE, +FILE to append, - to print, or nothing"},
    {"expected_output", TOOL_LIST, FIELD(expected), "TENSOR",
     "for each result: as --input, or (ignored)"},
    {"output_max_element_count", TOOL_INTEGER, FIELD(print_limit), "N",
     "how many elements of a tensor to print (1024)"},
    {0},
};

tool_result_flags tool_default_result_flags(void) {
  return (tool_result_flags){.print_limit = 1024, .tolerance = tool_default_tolerance};
}

static void check_output(const char *output) {
  if (!*output || strcmp(output, "-") == 0) return;
  if (*output != '@' && *output != '+')
    tool_fail("--output=%s is not @FILE, +FILE, - or empty; did you mean --output=@%s?", output,
              output);
  if (tool_has_extension(output, ".npz"))
    tool_fail("--output=%s: results are saved as .npy, .pb or raw", output);
  tool_output_check(output + 1);
}

tool_binding tool_results_prepare(const tool_result_flags *flags, const tool_session *session) {
  size_t count = session->function->result_count;
  if (flags->outputs.count && flags->outputs.count != count)
    tool_fail("%s has %zu results, but --output is given %zu times", session->module, count,
              flags->outputs.count);
  for (size_t i = 0; i < flags->outputs.count; i++) {
    const char *output = flags->outputs.items[i];
    check_output(output);
    if (*output && tool_is_same_file(output + 1, session->module))
      tool_fail("--output=%s would overwrite the module itself", output);
  }
  return tool_bind_expected(flags->expected, session->function);
}

bool tool_saves_to_standard_output(const tool_result_flags *flags) {
  for (size_t i = 0; i < flags->outputs.count; i++)
    if (*flags->outputs.items[i] && tool_is_standard_output(flags->outputs.items[i] + 1))
      return true;
  return false;
}

void tool_results_print(const tool_result_flags *flags, const tool_session *session) {
  for (size_t i = 0; i < session->function->result_count; i++) {
    printf("result[%zu]: hal.buffer_view\n", i);
    tool_print_tensor(stdout, plumb_context_result(session->context, i),
                      (size_t)flags->print_limit);
  }
}

void tool_results_save(const tool_result_flags *flags, const tool_session *session) {
  for (size_t i = 0; i < flags->outputs.count; i++) {
    const char *output = flags->outputs.items[i], *path = output + 1;
    const plumb_tensor *result = plumb_context_result(session->context, i);
    if (*output == '-') tool_print_tensor(stdout, result, (size_t)flags->print_limit);
    if (*output != '@' && *output != '+') continue;
    FILE *stream = *output == '@' ? tool_output_replace(path) : tool_output_append(path);
    tool_write_tensor(stream, path, session->function->results[i]->name, result);
  }
}

static bool check_result(const tool_result_flags *flags, size_t index, const plumb_tensor *actual,
                         const plumb_tensor *expected, FILE *stream) {
  tool_comparison comparison = tool_compare(actual, expected, &flags->tolerance);
  if (tool_matches(&comparison)) return true;
  tool_print_mismatch(stream, index, actual, expected, &comparison);
  if (comparison.is_comparable && comparison.count <= MAX_ELEMENTS_IN_A_MISMATCH) {
    fputs("  expected:\n", stream);
    tool_print_tensor(stream, expected, (size_t)flags->print_limit);
    fputs("  actual:\n", stream);
    tool_print_tensor(stream, actual, (size_t)flags->print_limit);
  }
  return false;
}

static void print_flag(FILE *stream, const char *name, const char *value) {
  if (value) fprintf(stream, " %s", tool_shell_word(tool_format("--%s=%s", name, value)));
}

static void print_flag_list(FILE *stream, const char *name, tool_list values) {
  for (size_t i = 0; i < values.count; i++) print_flag(stream, name, values.items[i]);
}

static void print_changed_tolerances(FILE *stream, const tool_tolerance *tolerance) {
  for (const tool_flag *flag = tool_tolerance_flag_table; flag->name; flag++) {
    if (flag->kind != TOOL_NUMBER) continue;
    double given = *(const double *)((const char *)tolerance + flag->offset);
    double usual = *(const double *)((const char *)&tool_default_tolerance + flag->offset);
    if (given != usual) print_flag(stream, flag->name, tool_format("%.15g", given));
  }
  if (tool_is_exact(tolerance)) print_flag(stream, "equality_mode", tolerance->mode);
}

static void print_diagnose_command(const tool_result_flags *flags, const tool_session *session,
                                   FILE *stream) {
  const char *source = plumb_model_describe(session->model)->source_name;
  bool is_a_file = *source && *source != '<';
  fprintf(stream, "To find the cause:\n  plumb-diagnose %s",
          is_a_file ? tool_shell_word(tool_printable(source)) : "MODEL");
  print_flag(stream, "module", session->module);
  print_flag(stream, "device", session->flags->device);
  print_flag(stream, "variant", session->flags->variant);
  print_flag(stream, "function", session->flags->function);
  print_flag_list(stream, "input", session->flags->inputs);
  print_flag_list(stream, "expected_output", flags->expected);
  print_changed_tolerances(stream, &flags->tolerance);
  fputc('\n', stream);
}

int tool_results_check(const tool_result_flags *flags, const tool_session *session,
                       tool_binding expected, FILE *stream) {
  size_t count = session->function->result_count;
  if (!flags->expected.count) return TOOL_EXIT_SUCCESS;
  if (expected.given < count) {
    fprintf(stream, "[FAILED] expected %zu list elements but %zu provided\n", expected.given,
            count);
    return TOOL_EXIT_MISMATCH;
  }
  bool all_match = true;
  for (size_t i = 0; i < count; i++) {
    const plumb_tensor *actual = plumb_context_result(session->context, i);
    if (expected.tensors[i].type && !check_result(flags, i, actual, &expected.tensors[i], stream))
      all_match = false;
  }
  if (all_match) fputs("[SUCCESS] all function outputs matched their expected values.\n", stream);
  else print_diagnose_command(flags, session, stream);
  return all_match ? TOOL_EXIT_SUCCESS : TOOL_EXIT_MISMATCH;
}
