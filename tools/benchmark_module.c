// plumb-benchmark-module: times a module, from inputs in host memory to results in host memory.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cli/output.h"
#include "cli/progress.h"
#include "run/profile.h"
#include "run/random_inputs.h"
#include "run/results.h"
#include "tensor/tensor.h"

// More samples than this would add to the peak memory that is being reported.
enum { MAX_SAMPLES = 1 << 16 };

typedef struct timing_flags {
  double seconds;
  tool_list dims;
  const char *trace, *time_unit;
  bool profile, by_kernel, json, device_memory;
} timing_flags;

#define FIELD(name) offsetof(timing_flags, name)
static const tool_flag timing_flag_table[] = {
    {"dim", TOOL_LIST, FIELD(dims), "NAME=N", "a dynamic dimension of the inputs left out (1)"},
    {"seconds", TOOL_NUMBER, FIELD(seconds), "S", "how long to keep running (2)"},
    {"device_memory", TOOL_SWITCH, FIELD(device_memory), NULL,
     "leave the inputs and results on the GPU (CUDA only)"},
    {"profile", TOOL_SWITCH, FIELD(profile), NULL, "show time, GFLOP/s and GB/s by dispatch"},
    {"by_kernel", TOOL_SWITCH, FIELD(by_kernel), NULL, "profile, and sum each kernel's dispatches"},
    {"trace", TOOL_TEXT, FIELD(trace), "FILE.json", "save the dispatches in Chrome's trace format"},
    {"json", TOOL_SWITCH, FIELD(json), NULL, "print one JSON object"},
    {"time_unit", TOOL_TEXT, FIELD(time_unit), "UNIT",
     "of the times as text (ms); JSON is always in ms", .choices = "ms us ns"},
    {0},
};

typedef struct timing {
  double first_ms, min_ms, median_ms, p99_ms, mean_ms;
  size_t runs;
  int64_t peak_rss_bytes;
} timing;

static double units_in_a_millisecond(const char *unit) {
  if (strcmp(unit, "ns") == 0) return 1e6;
  return strcmp(unit, "us") == 0 ? 1e3 : 1;
}

static double time_one_run(tool_session *session, const plumb_tensor *inputs) {
  tool_session_rewind(session, inputs);
  double start_ms = tool_now_ms();
  tool_session_run(session, inputs);
  return tool_now_ms() - start_ms;
}

static int ascending(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// The first run is reported apart, since it faults in the arena and any mapped weights. The
// percentiles are those of the latest MAX_SAMPLES runs.
static timing time_runs(tool_session *session, const plumb_tensor *inputs, double seconds) {
  tool_progress("timing", 0, 0);
  timing t = {.first_ms = time_one_run(session, inputs), .min_ms = INFINITY};
  double *samples = tool_allocate(MAX_SAMPLES, sizeof *samples), total_ms = 0;
  double end_ms = tool_now_ms() + seconds * 1e3;
  do {
    double ms = time_one_run(session, inputs);
    samples[t.runs++ % MAX_SAMPLES] = ms;
    t.min_ms = fmin(t.min_ms, ms);
    total_ms += ms;
  } while (tool_now_ms() < end_ms);
  t.peak_rss_bytes = tool_peak_rss_bytes();
  size_t count = t.runs < MAX_SAMPLES ? t.runs : MAX_SAMPLES;
  qsort(samples, count, sizeof *samples, ascending);
  t.median_ms = (samples[(count - 1) / 2] + samples[count / 2]) / 2;
  t.p99_ms = samples[(count * 99 + 99) / 100 - 1];
  t.mean_ms = total_ms / (double)t.runs;
  return t;
}

// The last run is an ordinary one, so that there are results on the host to check.
static timing time_on_device(tool_session *session, const plumb_tensor *inputs, double seconds) {
  session->run_flags = PLUMB_RUN_DEVICE_RESULTS;
  tool_session_watch(session, NULL, NULL);
  timing t = time_runs(session, tool_session_upload(session, inputs), seconds);
  session->run_flags = 0;
  tool_session_watch(session, NULL, NULL);
  tool_session_rewind(session, inputs);
  tool_session_run(session, inputs);
  return t;
}

static void print_text(const tool_session *session, const plumb_tensor *inputs, timing t,
                       const char *unit) {
  const plumb_model_info *info = plumb_model_describe(session->model);
  const char *threads = tool_format(", %zu thread%s", info->threads, info->threads == 1 ? "" : "s");
  tool_print_line(stdout, "%s: @%s on %s%s", session->module, session->function->name,
                  tool_describe_device(info), strcmp(info->device, "cpu") == 0 ? threads : "");
  for (size_t i = 0; i < session->function->input_count; i++)
    tool_print_line(stdout, "  input      %s: %s", session->function->inputs[i]->name,
                    tool_describe(&inputs[i]));
  const struct {
    const char *name;
    double ms;
  } rows[] = {{"load", session->load_ms},
              {"first run", t.first_ms},
              {"minimum", t.min_ms},
              {"median", t.median_ms},
              {"p99", t.p99_ms}};
  for (size_t i = 0; i < TOOL_COUNT(rows); i++)
    printf("  %-10s %.4f %s\n", rows[i].name, rows[i].ms * units_in_a_millisecond(unit), unit);
  printf("  runs       %zu\n  peak RSS   %.1f MB\n", t.runs, (double)t.peak_rss_bytes / 1e6);
}

static void print_json(const tool_session *session, const plumb_tensor *inputs, timing t,
                       const tool_profile *profile, bool by_kernel) {
  const plumb_model_info *info = plumb_model_describe(session->model);
  tool_json json = {.stream = stdout};
  tool_json_begin_object(&json, NULL);
  tool_json_string(&json, "function", session->function->name);
  tool_json_string(&json, "device", info->device);
  tool_json_string(&json, "device_description", info->device_description);
  tool_json_string(&json, "variant", info->variant);
  tool_json_integer(&json, "threads", (int64_t)info->threads);
  tool_json_begin_array(&json, "inputs");
  for (size_t i = 0; i < session->function->input_count; i++)
    tool_json_string(&json, NULL, tool_describe(&inputs[i]));
  tool_json_end_array(&json);
  tool_json_integer(&json, "runs", (int64_t)t.runs);
  tool_json_number(&json, "min_ms", t.min_ms);
  tool_json_number(&json, "median_ms", t.median_ms);
  tool_json_number(&json, "mean_ms", t.mean_ms);
  tool_json_number(&json, "p99_ms", t.p99_ms);
  tool_json_number(&json, "load_ms", session->load_ms);
  tool_json_number(&json, "first_run_ms", t.first_ms);
  tool_json_integer(&json, "peak_rss_bytes", t.peak_rss_bytes);
  tool_json_integer(&json, "weight_bytes", (int64_t)info->weight_bytes);
  tool_json_integer(&json, "arena_bytes", (int64_t)plumb_context_arena_bytes(session->context));
  if (profile) tool_profile_write_json(profile, by_kernel, &json);
  tool_json_end_object(&json);
}

static void benchmark(tool_session *session, const plumb_tensor *inputs,
                      const timing_flags *flags) {
  timing t = (flags->device_memory ? time_on_device : time_runs)(session, inputs, flags->seconds);
  session->run_flags = PLUMB_RUN_TIMES_ONLY;
  tool_profile *profile = NULL;
  if (flags->profile || flags->trace)
    profile = tool_profile_runs(session, inputs, flags->seconds / 2);
  tool_progress_end();
  if (flags->trace) tool_profile_write_trace(profile, tool_output_replace(flags->trace));
  if (flags->json)
    print_json(session, inputs, t, flags->profile ? profile : NULL, flags->by_kernel);
  else print_text(session, inputs, t, flags->time_unit);
  if (flags->profile && !flags->json) tool_profile_print(profile, flags->by_kernel);
}

int main(int argc, char **argv) {
  tool_run_flags run = {0};
  timing_flags flags = {.seconds = 2, .time_unit = "ms"};
  tool_result_flags results = tool_default_result_flags();
  const tool_command command = {
      .name = "plumb-benchmark-module",
      .summary =
          "Times a module. Inputs left out are seeded: floats in [-1, 1), any bytes, and\n"
          "wider integers 0 or 1. Defaults are in parentheses.",
      .example =
          "plumb-benchmark-module --module=model.plumb --dim=length=128 --threads=2 --profile",
      .groups = {{tool_run_flag_table, &run},
                 {timing_flag_table, &flags},
                 {tool_result_flag_table, &results},
                 {tool_tolerance_flag_table, &results.tolerance}},
      .iree_spellings = TOOL_IREE_RUN | TOOL_IREE_BENCHMARK,
  };
  tool_parse(&command, argc, argv);
  flags.profile |= flags.by_kernel;
  if (flags.trace) tool_output_check(flags.trace);

  tool_session session = tool_session_open(&run, 0);
  if (flags.trace && tool_is_same_file(flags.trace, session.module))
    tool_fail("--trace=%s would overwrite the module itself", flags.trace);
  if (tool_saves_to_standard_output(&results))
    tool_fail("--output cannot save to standard output, where the times are printed");
  tool_binding inputs = tool_bind_inputs(run.inputs, session.with_state);
  tool_fill_random_inputs(&inputs, session.with_state, flags.dims);
  tool_binding expected = tool_results_prepare(&results, &session);
  benchmark(&session, inputs.tensors, &flags);
  tool_results_save(&results, &session);
  int status = tool_results_check(&results, &session, expected, flags.json ? stderr : stdout);
  tool_session_close(&session);
  return tool_finish(status);
}
