// runs.c: runs the module, and records the source values that its launches write.
#include <string.h>

#include "diagnose/session.h"
#include "ir/tensor/number.h"

// Other inputs may leave this many times Plumb's own error, if they shrink the difference this
// much.
enum { OWN_ERROR_FACTOR = 3, MIN_IMPROVEMENT = 4 };

static const char *copy_of(plumb_arena *arena, const char *text) {
  return plumb_arena_copy(arena, text, strlen(text));
}

static const plumb_launch_record *record_of(plumb_trace *trace, const plumb_launch_event *event) {
  void **known = plumb_table_at(&trace->records, &event->index, sizeof event->index);
  if (*known) return *known;
  const char **nodes = PLUMB_NEW(trace->arena, const char *, event->node_count);
  trace->uses_winograd |= event->winograd;
  for (size_t i = 0; i < event->node_count; i++) {
    nodes[i] = copy_of(trace->arena, event->nodes[i]);
    if (event->winograd) *plumb_table_at_string(&trace->winograd_nodes, nodes[i]) = trace;
  }
  plumb_launch_record record = {event->index, copy_of(trace->arena, event->kernel), nodes,
                                event->node_count};
  return *known = plumb_arena_copy(trace->arena, &record, sizeof record);
}

// Several launches may write parts of one buffer. A launch comes after a later one only when a loop
// repeats.
static plumb_snapshot *snapshot_for(plumb_trace *trace, const char *name,
                                    const plumb_launch_record *writer) {
  void **entry = plumb_table_at_string(&trace->series, name);
  if (!*entry) *entry = PLUMB_NEW(trace->arena, plumb_series, 1);
  plumb_series *series = *entry;
  if (!series->count || series->items[series->count - 1]->last_writer->index >= writer->index) {
    plumb_snapshot *fresh = PLUMB_NEW(trace->arena, plumb_snapshot, 1);
    *fresh = (plumb_snapshot){copy_of(trace->arena, name), .first_writer = writer};
    PLUMB_PUSH(trace->arena, *series, fresh);
    PLUMB_PUSH(trace->arena, trace->snapshots, fresh);
  }
  plumb_snapshot *snapshot = series->items[series->count - 1];
  snapshot->last_writer = writer;
  return snapshot;
}

typedef struct snapshot_copy {
  ref_array view;
  const plumb_tensor *from;
  char *to;
} snapshot_copy;

// A damaged module's view may reach outside its buffer.
static void copy_elements(void *shared, ref_range piece) {
  const snapshot_copy *copy = shared;
  ref_cursor cursor = plumb_cursor_at(&copy->view, piece.first);
  size_t width = plumb_type_size(copy->from->type), limit = copy->from->size / width;
  for (size_t i = (size_t)piece.first; i < (size_t)piece.end; i++) {
    size_t offset = (size_t)plumb_next_offset(&cursor);
    if (offset < limit)
      memcpy(copy->to + i * width, (const char *)copy->from->data + offset * width, width);
  }
}

static void record_value(plumb_trace *trace, const plumb_launch_value *value,
                         const plumb_launch_record *writer) {
  ref_array view = {.offset = value->source_offset};
  for (uint32_t i = 0; i < value->source_rank; i++)
    plumb_append_axis(&view, value->source_shape[i], value->source_strides[i]);
  plumb_tensor tensor = plumb_tensor_header(&view, value->tensor.type);
  if (!tensor.size || tensor.size > value->tensor.size) return;
  plumb_snapshot *snapshot = snapshot_for(trace, value->name, writer);
  tensor.data = snapshot->tensor.size == tensor.size
                    ? snapshot->tensor.data
                    : plumb_arena_array(trace->arena, tensor.size, 1);
  snapshot->tensor = tensor;
  snapshot_copy copy = {.view = view, .from = &value->tensor, .to = tensor.data};
  plumb_parallel_for(plumb_array_count(&view), 4, copy_elements, &copy);
}

static void record_launch(void *user, const plumb_launch_event *event) {
  plumb_trace *trace = user;
  const plumb_launch_record *record = record_of(trace, event);
  PLUMB_PUSH(trace->arena, trace->launches, record);
  for (size_t i = 0; i < event->value_count; i++)
    if (event->values[i]->written && *event->values[i]->name)
      record_value(trace, event->values[i], record);
}

plumb_trial_results plumb_run_trial(plumb_session *session, plumb_arena *arena, plumb_trial trial) {
  plumb_table empty = {.arena = arena};
  plumb_context_options options = {.size = sizeof options,
                                   .flags = trial.flags | PLUMB_RUN_SEEDED,
                                   .function = session->request.function,
                                   .on_launch = trial.trace ? record_launch : NULL,
                                   .user = trial.trace,
                                   .overtaking = trial.overtaking,
                                   .seed = session->request.seed};
  plumb_trial_results results = {0};
  // plumb_order_ports has made the request's inputs our own.
  plumb_tensor *inputs = (plumb_tensor *)(trial.inputs ? trial.inputs : session->request.inputs);
  plumb_tensor *tensors = PLUMB_NEW(arena, plumb_tensor, session->result_count);
  plumb_context *context;
  results.status = plumb_context_open(trial.model, &options, &context, &results.error);
  for (int i = 0; results.status == PLUMB_OK && i <= trial.repeats; i++) {
    if (trial.trace) *trial.trace = (plumb_trace){arena, empty, empty, empty};
    plumb_context_set_run_number(context, 0);  // Each run must draw what the reference does.
    results.status = plumb_run_step(session, arena, trial.model, context, inputs,
                                    i == trial.repeats ? tensors : NULL, &results.error);
  }
  if (results.status == PLUMB_OK) results.tensors = tensors;
  plumb_context_close(context);
  return results;
}

plumb_tensor *plumb_copy_inputs(plumb_session *session, plumb_arena *arena) {
  return plumb_arena_copy(arena, session->request.inputs,
                          session->request.input_count * sizeof(plumb_tensor));
}

// In a quantised or narrow model, two correct implementations differ by more than plumb_reproduces
// allows. Plumb's own error shows by how much.
static bool is_within_own_error(const plumb_result_values *a, const plumb_tensor *candidate) {
  if (!plumb_have_same_shape(candidate, &a->theirs) || plumb_shapes_disagree(a)) return false;
  for (plumb_subset s = plumb_all_elements(candidate); s.sizes; s = plumb_smaller_subset(s)) {
    plumb_distance left = plumb_distance_in(s, candidate, &a->theirs);
    if (s.count < PLUMB_FEW_ELEMENTS ||
        !plumb_is_within(left, OWN_ERROR_FACTOR, plumb_distance_in(s, &a->ours, &a->exact)) ||
        left.rms * MIN_IMPROVEMENT > plumb_distance_in(s, &a->ours, &a->theirs).rms)
      return false;
  }
  return true;
}

bool plumb_inputs_give_expected(plumb_session *session, const plumb_tensor *inputs) {
  const plumb_result_values *a = session->primary;
  plumb_arena arena = {0};
  plumb_trial trial = {.model = session->request.model, .inputs = inputs};
  const plumb_tensor *results = plumb_run_trial(session, &arena, trial).tensors;
  bool gives = false;
  if (results) {
    plumb_tensor wide = plumb_converted(&arena, &results[a - session->results], PLUMB_F64);
    gives = plumb_reproduces(a, &wide) || is_within_own_error(a, &wide);
  }
  plumb_arena_free(&arena);
  return gives;
}
