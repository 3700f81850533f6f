// Saves the results of dispatches. No value of one trace replaces another of the same trace.
#include "run/trace.h"

#include <ctype.h>
#include <string.h>

#include "cli/json.h"
#include "cli/output.h"
#include "tensor/element.h"
#include "tensor/formats.h"
#include "tensor/tensor.h"

enum { MAX_STEM_BYTES = 200 };

typedef struct saved_value {
  const char *stem, *file, *name, *layout, *shape, *kernel;
  size_t dispatch, last_dispatch, repeat;
  tool_output *output;
} saved_value;

struct tool_trace {
  const char *folder;
  saved_value *saved;
  size_t count;
};

char *tool_file_stem(const char *name) {
  char *stem = tool_format("%.*s", MAX_STEM_BYTES, name);
  for (char *c = stem; *c; c++)
    if (!isalnum((unsigned char)*c) && *c != '-' && (*c != '.' || c == stem)) *c = '_';
  return stem;
}

// A loop writes the same value many times, and two names may share a stem.
static saved_value *last_use(const tool_trace *trace, const char *stem) {
  for (size_t i = trace->count; i-- > 0;)
    if (tool_is_same_name(trace->saved[i].stem, stem)) return &trace->saved[i];
  return NULL;
}

static void write_value(const tool_trace *trace, saved_value *saved, const plumb_tensor *tensor) {
  const char *path = tool_format("%s/%s", trace->folder, saved->file);
  tool_write_npy(tool_output_open(&saved->output, path), tensor);
  tool_output_close(saved->output);
  tool_free(tensor->data);
}

static plumb_tensor in_source_layout(const plumb_launch_value *value) {
  plumb_tensor tensor = {value->tensor.type, value->source_rank};
  memcpy(tensor.shape, value->source_shape, sizeof tensor.shape);
  tool_tensor_allocate(&tensor, value->name);
  size_t stored = tool_element_count(&value->tensor);
  for (size_t i = 0, count = tool_element_count(&tensor); i < count; i++) {
    int64_t offset = value->source_offset, rest = (int64_t)i;
    for (uint32_t k = tensor.rank; k-- > 0; rest /= tensor.shape[k])
      offset += rest % tensor.shape[k] * value->source_strides[k];
    if ((size_t)offset < stored)
      tool_store_bits(&tensor, i, tool_load_bits(&value->tensor, (size_t)offset));
  }
  return tensor;
}

static void save_value(tool_trace *trace, const plumb_launch_event *event, size_t operand) {
  const plumb_launch_value *value = event->values[operand];
  if (!value->tensor.type) tool_fail("--trace_dispatches needs a module compiled without --strip");
  plumb_tensor tensor = in_source_layout(value);
  saved_value saved = {.name = value->name,
                       .layout = value->layout,
                       .shape = tool_describe(&tensor),
                       .kernel = event->kernel,
                       .dispatch = event->index,
                       .last_dispatch = event->index};
  saved.stem = *value->name ? tool_file_stem(value->name)
                            : tool_format("dispatch_%zu_%zu", event->index, operand);
  saved_value *earlier = last_use(trace, saved.stem);
  // Several dispatches may fill one buffer. Only a loop comes back to an earlier one.
  if (earlier && earlier->last_dispatch < event->index && strcmp(earlier->name, saved.name) == 0) {
    earlier->last_dispatch = event->index;
    write_value(trace, earlier, &tensor);
    return;
  }
  saved.repeat = earlier ? earlier->repeat + 1 : 0;
  saved.file = saved.repeat ? tool_format("%s@%zu.npy", saved.stem, saved.repeat)
                            : tool_format("%s.npy", saved.stem);
  write_value(trace, &saved, &tensor);
  // The event's strings last only as long as the event.
  saved.name = tool_format("%s", saved.name);
  saved.layout = tool_format("%s", saved.layout);
  saved.kernel = tool_format("%s", saved.kernel);
  trace->saved = tool_grow(trace->saved, trace->count, sizeof saved);
  trace->saved[trace->count++] = saved;
}

static void save_launch(void *trace, const plumb_launch_event *event) {
  for (size_t i = 0; i < event->value_count; i++)
    if (event->values[i]->written && !event->values[i]->scratch) save_value(trace, event, i);
}

tool_trace *tool_trace_begin(tool_session *session, const char *folder) {
  if (!*folder) tool_fail("--trace_dispatches needs a folder");
  tool_make_folder(folder);
  tool_trace *trace = tool_allocate(1, sizeof *trace);
  trace->folder = folder;
  tool_session_watch(session, save_launch, trace);
  return trace;
}

void tool_trace_end(tool_trace *trace) {
  tool_json json = {.stream = tool_output_replace(tool_format("%s/index.json", trace->folder))};
  tool_json_begin_array(&json, NULL);
  for (size_t i = 0; i < trace->count; i++) {
    const saved_value *saved = &trace->saved[i];
    tool_json_begin_object(&json, NULL);
    tool_json_string(&json, "file", saved->file);
    tool_json_string(&json, "name", saved->name);
    tool_json_string(&json, "shape", saved->shape);
    tool_json_string(&json, "layout", saved->layout);
    tool_json_integer(&json, "dispatch", (int64_t)saved->dispatch);
    tool_json_string(&json, "kernel", saved->kernel);
    tool_json_end_object(&json);
  }
  tool_json_end_array(&json);
}
