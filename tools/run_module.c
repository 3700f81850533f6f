// plumb-run-module: runs a module once, and prints, saves or checks its results.
#include "cli/input.h"
#include "cli/progress.h"
#include "run/results.h"
#include "run/trace.h"

static const tool_flag trace_flag_table[] = {
    {"trace_dispatches", TOOL_TEXT, 0, "DIR", "save every dispatch's results as DIR/NAME.npy"},
    {0},
};

int main(int argc, char **argv) {
  tool_run_flags run = {0};
  tool_result_flags results = tool_default_result_flags();
  const char *trace_folder = NULL;
  const tool_command command = {
      .name = "plumb-run-module",
      .summary =
          "Runs a module, and prints, saves or checks its results.\n"
          "Defaults are in parentheses.",
      .example = "plumb-run-module --module=model.plumb --input=@x.npy --expected_output=@y.npy",
      .groups = {{tool_run_flag_table, &run},
                 {tool_result_flag_table, &results},
                 {tool_tolerance_flag_table, &results.tolerance},
                 {trace_flag_table, (void *)&trace_folder}},
      .iree_spellings = TOOL_IREE_RUN,
  };
  tool_parse(&command, argc, argv);

  tool_progress("loading", 0, 0);
  tool_session session = tool_session_open(&run, PLUMB_OPEN_VERIFY_WEIGHTS);
  tool_binding inputs = tool_bind_inputs(run.inputs, session.with_state);
  tool_require_every_input(&session, inputs);
  tool_binding expected = tool_results_prepare(&results, &session);

  tool_trace *trace = trace_folder ? tool_trace_begin(&session, trace_folder) : NULL;
  tool_progress("running", 0, 0);
  tool_session_rewind(&session, inputs.tensors);
  tool_session_run(&session, inputs.tensors);
  tool_progress_end();
  if (trace) tool_trace_end(trace);
  for (size_t i = 0; i < session.function->input_count; i++)
    tool_page_out(inputs.tensors[i].data, inputs.tensors[i].size);

  FILE *messages = tool_saves_to_standard_output(&results) ? stderr : stdout;
  tool_print_line(messages, "EXEC @%s", session.function->name);
  if (!results.outputs.count && !results.expected.count) tool_results_print(&results, &session);
  tool_results_save(&results, &session);
  int status = tool_results_check(&results, &session, expected, messages);
  tool_session_close(&session);
  return tool_finish(status);
}
