// trace.c: runs one launch by itself, and reports its time and its tensors to `on_launch`.
#include "program/context.h"
#include "support/fail.h"

// Gives the tensor the value's type and shape, unless they would lead a reader out of its bytes.
static void describe(const plumb_context *c, const plumb_module_value *value,
                     plumb_tensor *tensor) {
  if (value->rank > PLUMB_MAX_RANK) return;
  plumb_tensor typed = {.type = value->type, .rank = (uint32_t)value->rank};
  for (size_t i = 0; i < value->rank; i++) typed.shape[i] = c->registers[value->shape[i]];
  typed.size = plumb_tensor_bytes(&typed);
  if (typed.size <= tensor->size) *tensor = typed;
}

static void locate_source(const plumb_context *c, const plumb_module_value *value,
                          plumb_launch_value *out) {
  size_t rank = value->view_length / 2;
  bool viewed = value->view_length && rank <= PLUMB_MAX_RANK;
  out->source_rank = viewed ? (uint32_t)rank : out->tensor.rank;
  out->source_offset = viewed ? c->registers[value->view[0]] : 0;
  uint64_t stride = 1;
  for (size_t i = out->source_rank; i-- > 0; stride *= (uint64_t)out->source_shape[i]) {
    out->source_shape[i] = viewed ? c->registers[value->view[2 * i + 1]] : out->tensor.shape[i];
    out->source_strides[i] = viewed ? c->registers[value->view[2 * i + 2]] : (int64_t)stride;
  }
}

static plumb_launch_value value_of(const plumb_context *c, const plumb_module_binding *binding,
                                   const plumb_module_value *value) {
  plumb_launch_value out = {
      value->name,
      value->layout,
      value->shape_text,
      .written = binding->written,
      .constant = c->program->buffers[binding->buffer].kind == PLUMB_BUFFER_WEIGHT,
      .scratch = value->scratch};
  int64_t begin = c->registers[binding->begin], end = c->registers[binding->end];
  if (begin < end) out.tensor.size = (size_t)(end - begin);
  describe(c, value, &out.tensor);
  locate_source(c, value, &out);
  return out;
}

// A module that predates the field `algorithm` says it in the kernel's name: see module.fbs.
static bool is_winograd(const plumb_module_launch *launch, const char *kernel) {
  if (launch->algorithm != PLUMB_ALGORITHM_UNSTATED)
    return launch->algorithm == PLUMB_ALGORITHM_WINOGRAD;
  return strncmp(kernel, "winograd", strlen("winograd")) == 0;
}

static plumb_launch_event event_of(const plumb_context *c, size_t index) {
  static const plumb_module_value stripped = {.name = "", .layout = "", .shape_text = ""};
  const plumb_module_launch *launch = &c->program->launches[index];
  const plumb_module_provenance *row =
      c->program->provenance ? &c->program->provenance[index] : NULL;
  for (size_t i = 0; i < launch->binding_count; i++) {
    c->values[i] =
        value_of(c, &launch->bindings[i], row && row->values ? &row->values[i] : &stripped);
    c->value_list[i] = &c->values[i];
  }
  plumb_launch_event event = {.index = index,
                              .kernel = c->model->variant->kernels[launch->kernel].name,
                              .values = c->value_list,
                              .value_count = launch->binding_count,
                              .work_items = (uint64_t)c->registers[launch->work]};
  event.winograd = is_winograd(launch, event.kernel);
  if (!row) return event;
  event.nodes = row->nodes;
  event.node_count = row->node_count;
  event.operations = (uint64_t)c->registers[row->operations];
  event.bytes = (uint64_t)c->registers[row->bytes];
  return event;
}

// The bytes of a host copy of the value, or 0 if it is on the host already.
static uint64_t copy_size(const plumb_context *c, const plumb_launch_value *value) {
  return c->queue ? plumb_heap_round(value->tensor.size, PLUMB_HEAP_ALIGNMENT) : 0;
}

static plumb_status find_data(plumb_context *c, const plumb_module_launch *launch,
                              plumb_error *error) {
  uint64_t used = 0;
  for (size_t i = 0; i < launch->binding_count; i++) used += copy_size(c, &c->values[i]);
  if (!plumb_heap_reserve(&c->copies, &c->arena.allocator, used))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to copy the values of a launch");
  plumb_status status = PLUMB_OK;
  for (size_t i = 0; status == PLUMB_OK && i < launch->binding_count; i++) {
    plumb_tensor *tensor = &c->values[i].tensor;
    if (!tensor->size) continue;
    int64_t begin = c->registers[launch->bindings[i].begin];
    plumb_address from = {c->buffers[launch->bindings[i].buffer], begin, begin,
                          begin + (int64_t)tensor->size};
    uint64_t size = copy_size(c, &c->values[i]);
    used -= size;
    tensor->data = size ? (char *)c->copies.data + used : from.storage->data + begin;
    if (size) status = plumb_fetch(c, from, tensor->data, error);
  }
  return status;
}

plumb_status plumb_trace_launch(plumb_context *c, size_t launch, plumb_error *error) {
  plumb_status status = plumb_plan_prepare(c, error);
  uint64_t start = plumb_os_nanoseconds(), on_device = 0;
  if (status == PLUMB_OK) status = plumb_plan_flush(c, &on_device, error);
  uint64_t end = plumb_os_nanoseconds();
  if (status != PLUMB_OK) return status;
  plumb_launch_event event = event_of(c, launch);
  event.start_ns = start - c->start_ns;
  event.duration_ns = on_device ? on_device : end - start;
  if (!(c->options.flags & PLUMB_RUN_TIMES_ONLY))
    status = find_data(c, &c->program->launches[launch], error);
  if (status == PLUMB_OK) c->options.on_launch(c->options.user, &event);
  return status;
}
