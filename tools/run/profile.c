// Times launches. Each keeps its minimum time over the runs, since noise can only add to it.
#include "run/profile.h"

#include <stdlib.h>
#include <string.h>

#include "cli/progress.h"
#include "run/peaks.h"

enum { MIN_RUNS = 3, PANEL_COLUMNS = 16, LANE_BYTES = 4 };

static const char *const peak_names[] = {"FMA", "dot", "memory"};

typedef struct launch {
  size_t dispatch;
  uint64_t min_ns, operations, bytes;
} launch;

// The launches of one dispatch in the program. There are several if it is in a loop. A row that
// sums a kernel's dispatches has the index and the nodes of the first.
typedef struct dispatch {
  size_t index, calls;
  const char *kernel;
  tool_list nodes;
  double ms, operations, bytes;
  int k_group;  // The elements of K in one SIMD lane: four int8, two i16 or bf16, or one f32.
} dispatch;

struct tool_profile {
  launch *launches;  // In the order of a run, which is the same for the same inputs.
  size_t launch_count, next_launch;
  dispatch *dispatches;  // By index. One that never ran has no kernel.
  size_t dispatch_count;
  double total_ms;
  tool_peaks peaks;  // Zeros, except on a CPU.
};

// A matmul of narrow elements has an operand that is packed as [..., PANEL_COLUMNS, k-group].
static int k_group_of(const plumb_launch_event *event) {
  for (size_t i = 0; i < event->value_count; i++) {
    const plumb_tensor *x = &event->values[i]->tensor;
    if (!x->type) continue;  // The module was stripped.
    int64_t k_group = LANE_BYTES / (int64_t)plumb_type_size(x->type);
    if (k_group > 1 && x->rank >= 4 && x->shape[x->rank - 1] == k_group &&
        x->shape[x->rank - 2] == PANEL_COLUMNS)
      return (int)k_group;
  }
  return 1;
}

static void name_dispatch(tool_profile *p, const plumb_launch_event *event) {
  for (; p->dispatch_count <= event->index; p->dispatch_count++)
    p->dispatches = tool_grow(p->dispatches, p->dispatch_count, sizeof *p->dispatches);
  dispatch *d = &p->dispatches[event->index];
  if (d->kernel) return;
  *d = (dispatch){.index = event->index,
                  .kernel = tool_format("%s", event->kernel),
                  .k_group = k_group_of(event)};
  for (size_t i = 0; i < event->node_count; i++)
    tool_list_add(&d->nodes, tool_format("%s", event->nodes[i]));
}

static void record_launch(void *user, const plumb_launch_event *event) {
  tool_profile *p = user;
  if (p->next_launch == p->launch_count) {
    name_dispatch(p, event);
    p->launches = tool_grow(p->launches, p->launch_count, sizeof *p->launches);
    p->launches[p->launch_count++] =
        (launch){event->index, UINT64_MAX, event->operations, event->bytes};
  }
  launch *l = &p->launches[p->next_launch++];
  if (event->duration_ns < l->min_ns) l->min_ns = event->duration_ns;
}

static void sum_launches(tool_profile *p) {
  for (size_t i = 0; i < p->launch_count; i++) {
    const launch *l = &p->launches[i];
    dispatch *d = &p->dispatches[l->dispatch];
    d->calls++;
    d->ms += (double)l->min_ns / 1e6;
    d->operations += (double)l->operations;
    d->bytes += (double)l->bytes;
    p->total_ms += (double)l->min_ns / 1e6;
  }
}

tool_profile *tool_profile_runs(tool_session *session, const plumb_tensor *inputs, double seconds) {
  tool_profile *p = tool_allocate(1, sizeof *p);
  tool_session_watch(session, record_launch, p);
  tool_progress("profiling", 0, 0);
  double end_ms = tool_now_ms() + seconds * 1e3;
  for (int runs = 0; runs < MIN_RUNS || tool_now_ms() < end_ms; runs++) {
    p->next_launch = 0;
    tool_session_rewind(session, inputs);
    tool_session_run(session, inputs);
  }
  sum_launches(p);
  const plumb_model_info *info = plumb_model_describe(session->model);
  if (strcmp(info->device, "cpu") == 0) p->peaks = tool_measure_peaks(info->threads);
  return p;
}

static double billions_per_second(double amount, double ms) {
  return ms > 0 ? amount / ms / 1e6 : 0;
}

// The fraction that the dispatch reaches of the peak that it comes nearest to. On a processor with
// no dot product instruction, narrow elements are compared with the f32 peak.
static double fraction_of_peak(const tool_profile *p, const dispatch *d, tool_peak *peak) {
  const double *rates = p->peaks.rates;
  *peak = d->k_group > 1 && rates[TOOL_PEAK_DOT] > 0 ? TOOL_PEAK_DOT : TOOL_PEAK_FMA;
  double max_rate = *peak == TOOL_PEAK_DOT ? rates[*peak] * d->k_group / LANE_BYTES : rates[*peak];
  double arithmetic = max_rate > 0 ? billions_per_second(d->operations, d->ms) / max_rate : 0;
  double memory = rates[TOOL_PEAK_MEMORY] > 0
                      ? billions_per_second(d->bytes, d->ms) / rates[TOOL_PEAK_MEMORY]
                      : 0;
  if (memory <= arithmetic) return arithmetic;
  *peak = TOOL_PEAK_MEMORY;
  return memory;
}

static const char *peak_text(const tool_profile *p, const dispatch *d) {
  tool_peak peak;
  double fraction = fraction_of_peak(p, d, &peak);
  return fraction > 0 ? tool_format("%3.0f%% %s", 100 * fraction, peak_names[peak]) : "";
}

static int slowest_first(const void *left, const void *right) {
  const dispatch *a = left, *b = right;
  if (a->ms != b->ms) return a->ms < b->ms ? 1 : -1;
  return (a->index > b->index) - (a->index < b->index);
}

static const char *summary_of(tool_list nodes) {
  if (nodes.count <= 3) return tool_join(nodes, ", ");
  return tool_format("%s ... %s (%zu nodes)", nodes.items[0], nodes.items[nodes.count - 1],
                     nodes.count);
}

static int by_kernel_then_index(const void *left, const void *right) {
  const dispatch *a = left, *b = right;
  int order = strcmp(a->kernel, b->kernel);
  return order ? order : (a->index > b->index) - (a->index < b->index);
}

// A row for each dispatch that ran, or for each kernel.
static dispatch *rows_of(const tool_profile *profile, bool by_kernel, size_t *count) {
  dispatch *rows = tool_allocate(profile->dispatch_count, sizeof *rows);
  *count = 0;
  for (size_t i = 0; i < profile->dispatch_count; i++)
    if (profile->dispatches[i].calls) rows[(*count)++] = profile->dispatches[i];
  if (!by_kernel || !*count) return rows;
  qsort(rows, *count, sizeof *rows, by_kernel_then_index);
  dispatch *sum = rows;
  for (const dispatch *d = rows + 1; d < rows + *count; d++) {
    if (strcmp(d->kernel, sum->kernel) != 0) {
      *++sum = *d;
      continue;
    }
    sum->calls += d->calls;
    sum->ms += d->ms;
    sum->operations += d->operations;
    sum->bytes += d->bytes;
  }
  *count = (size_t)(sum - rows) + 1;
  return rows;
}

void tool_profile_print(const tool_profile *profile, bool by_kernel) {
  size_t count;
  dispatch *sorted = rows_of(profile, by_kernel, &count);
  qsort(sorted, count, sizeof *sorted, slowest_first);
  printf("\n%8s %9s %6s %6s %8s %7s  %-11s  %-14s %s\n", "dispatch", "ms", "share", "calls",
         "GFLOP/s", "GB/s", "of peak", "kernel", "source nodes");
  for (const dispatch *d = sorted; d < sorted + count; d++)
    tool_print_line(stdout, "%8zu %9.4f %5.1f%% %6zu %8.1f %7.1f  %-11s  %-14s %s", d->index, d->ms,
                    profile->total_ms > 0 ? 100 * d->ms / profile->total_ms : 0, d->calls,
                    billions_per_second(d->operations, d->ms), billions_per_second(d->bytes, d->ms),
                    peak_text(profile, d), d->kernel, summary_of(d->nodes));
  printf("%8s %9.4f\n", "all", profile->total_ms);
  const double *rates = profile->peaks.rates;
  if (rates[TOOL_PEAK_MEMORY] > 0)
    printf("measured peaks: FMA %.0f GFLOP/s, int8 dot product %.0f GOP/s, memory %.0f GB/s\n",
           rates[TOOL_PEAK_FMA], rates[TOOL_PEAK_DOT], rates[TOOL_PEAK_MEMORY]);
}

void tool_profile_write_json(const tool_profile *profile, bool by_kernel, tool_json *json) {
  size_t count;
  const dispatch *rows = rows_of(profile, by_kernel, &count);
  tool_json_begin_array(json, "profile");
  for (const dispatch *d = rows; d < rows + count; d++) {
    tool_json_begin_object(json, NULL);
    tool_json_integer(json, "dispatch", (int64_t)d->index);
    tool_json_string(json, "kernel", d->kernel);
    tool_json_integer(json, "calls", (int64_t)d->calls);
    tool_json_number(json, "ms", d->ms);
    tool_json_number(json, "gflops", billions_per_second(d->operations, d->ms));
    tool_json_number(json, "gbytes_per_second", billions_per_second(d->bytes, d->ms));
    tool_peak peak;
    double fraction = fraction_of_peak(profile, d, &peak);
    if (fraction > 0) tool_json_number(json, "share_of_peak", fraction);
    if (fraction > 0) tool_json_string(json, "peak", peak_names[peak]);
    tool_json_strings(json, "nodes", d->nodes.items, d->nodes.count);
    tool_json_end_object(json);
  }
  tool_json_end_array(json);
}

static void write_event(tool_json *json, const dispatch *d, uint64_t start_ns, uint64_t length_ns) {
  tool_json_begin_object(json, NULL);
  tool_json_string(json, "name", d->kernel);
  tool_json_string(json, "ph", "X");
  tool_json_integer(json, "pid", 1);
  tool_json_integer(json, "tid", 1);
  tool_json_number(json, "ts", (double)start_ns / 1e3);
  tool_json_number(json, "dur", (double)length_ns / 1e3);
  tool_json_begin_object(json, "args");
  tool_json_integer(json, "dispatch", (int64_t)d->index);
  tool_json_strings(json, "nodes", d->nodes.items, d->nodes.count);
  tool_json_end_object(json);
  tool_json_end_object(json);
}

// Launches are laid end to end: the gaps of a watched run are the cost of watching it.
void tool_profile_write_trace(const tool_profile *profile, FILE *stream) {
  tool_json json = {.stream = stream};
  tool_json_begin_object(&json, NULL);
  tool_json_begin_array(&json, "traceEvents");
  uint64_t start_ns = 0;
  for (size_t i = 0; i < profile->launch_count; i++) {
    const launch *l = &profile->launches[i];
    write_event(&json, &profile->dispatches[l->dispatch], start_ns, l->min_ns);
    start_ns += l->min_ns;
  }
  tool_json_end_array(&json);
  tool_json_end_object(&json);
}
