// commands.c: turns a batch into commands, once every buffer has been placed.
#include "devices/gpu/gpu.h"
#include "support/fail.h"

// Writes to lists that are long enough.
typedef struct translator {
  plumb_queue *q;
  const plumb_batch *batch;
  plumb_gpu_command *command;
  plumb_gpu_span *span;
  bool barrier;  // One is due before the next command.
} translator;

int64_t plumb_gpu_step_cost(const plumb_batch *batch, const plumb_batch_step *step) {
  int64_t cost = step->cost;
  const plumb_address *addresses = batch->addresses + step->first_pointer;
  for (size_t i = 0; !step->cost && i < step->pointer_count; i++)
    if (addresses[i].begin < addresses[i].end)
      cost = plumb_cost(cost, addresses[i].end - addresses[i].begin);
  return cost;
}

static plumb_gpu_command *add(translator *t, plumb_gpu_action action, int64_t cost) {
  *t->command = (plumb_gpu_command){action, t->barrier, t->span, cost};
  t->barrier = false;
  return t->command++;
}

static void add_copy(translator *t, plumb_gpu_span to, plumb_gpu_span from) {
  if (to.end <= to.begin) return;
  add(t, PLUMB_GPU_COPY, plumb_cost(0, 2 * (to.end - to.begin)));
  *t->span++ = to;
  *t->span++ = from;
}

static plumb_gpu_span relocate(plumb_address address, const plumb_gpu_memory *memory,
                               int64_t start) {
  // A kernel's pointer may lie anywhere, and so may a range that is empty.
  int64_t offset = (int64_t)((uint64_t)start + (uint64_t)address.offset);
  if (address.end <= address.begin) return (plumb_gpu_span){memory, offset, start, start};
  return (plumb_gpu_span){memory, offset, start + address.begin, start + address.end};
}

// `kernel` is NULL for a step that is built in.
static plumb_gpu_span span_of(const translator *t, const plumb_batch_step *step,
                              const plumb_module_kernel *kernel, size_t pointer) {
  const plumb_address *addresses = t->batch->addresses + step->first_pointer;
  const plumb_buffer_storage *storage = addresses[pointer].storage,
                             *first_weight = t->q->bindings.weights;
  if (storage < first_weight) {
    const plumb_gpu_placement *placement = plumb_gpu_placement_of(t->q, storage);
    // A recorded descriptor cannot change, so it spans all that its buffer will grow to.
    plumb_address address = addresses[pointer];
    if (t->batch->is_growing && step->grows && storage->expected) {
      address.begin = 0;
      address.end = (int64_t)plumb_bytes_to_reserve(storage);
    }
    return relocate(address, placement->memory, placement->offset);
  }
  uint32_t weights[PLUMB_GPU_MAX_ARGUMENTS];
  size_t count = 0;
  for (size_t i = 0; i < step->pointer_count; i++)
    if (addresses[i].storage >= first_weight &&
        (!kernel || plumb_gpu_descriptor(kernel, i) == plumb_gpu_descriptor(kernel, pointer)))
      weights[count++] = (uint32_t)(addresses[i].storage - first_weight);
  const plumb_gpu_weight_buffer *buffer = plumb_gpu_find_weight_buffer(t->q->gpu, weights, count);
  return relocate(addresses[pointer], &buffer->memory, buffer->offsets[storage - first_weight]);
}

static void add_launch(translator *t, const plumb_batch_step *step) {
  plumb_gpu_command *launch = add(t, PLUMB_GPU_LAUNCH, plumb_gpu_step_cost(t->batch, step));
  launch->span_count = step->pointer_count;
  launch->kernel = &t->q->gpu->kernels[step->kernel - PLUMB_BUILT_IN_KERNELS];
  launch->work = step->work;
  launch->grows = t->batch->is_growing && step->grows;
  launch->integers = t->batch->integers + step->first_integer;
  launch->integer_count = step->integer_count;
  for (size_t i = 0; i < step->pointer_count; i++)
    *t->span++ = span_of(t, step, launch->kernel->source, i);
}

static plumb_status add_move(translator *t, const plumb_batch_step *step, plumb_error *error) {
  plumb_gpu_span to = span_of(t, step, NULL, 0), from = span_of(t, step, NULL, 1);
  if (to.memory != from.memory || to.end <= from.begin || from.end <= to.begin) {
    add_copy(t, to, from);
    return PLUMB_OK;
  }
  plumb_gpu_span temporary = plumb_gpu_bytes(&t->q->temporary, 0, to.end - to.begin);
  t->barrier = true;
  add_copy(t, temporary, from);
  t->barrier = true;
  add_copy(t, to, temporary);
  return plumb_gpu_reserve(t->q, &t->q->temporary, (uint64_t)temporary.end, false, error);
}

static plumb_status add_step(translator *t, const plumb_batch_step *step, plumb_error *error) {
  t->barrier |= step->after_barrier;
  if (step->kernel == PLUMB_KERNEL_COPY) return add_move(t, step, error);
  if (step->kernel == PLUMB_KERNEL_POISON) {
    add(t, PLUMB_GPU_POISON, plumb_gpu_step_cost(t->batch, step));
    *t->span++ = span_of(t, step, NULL, 0);
  } else add_launch(t, step);
  return PLUMB_OK;
}

static void add_upload(translator *t) {
  const plumb_gpu_staging_buffer *buffer = &t->q->inputs;
  add_copy(t, plumb_gpu_bytes(&buffer->device, 0, buffer->length),
           plumb_gpu_bytes(&buffer->staging, 0, buffer->length));
  t->barrier = true;
}

static void add_download(translator *t) {
  const plumb_gpu_staging_buffer *buffer = &t->q->results;
  t->barrier = true;
  if (t->batch->first) {
    add_copy(t, plumb_gpu_bytes(&buffer->staging, 0, buffer->length),
             plumb_gpu_bytes(&buffer->device, 0, buffer->length));
    return;
  }
  for (const plumb_buffer_storage *storage = t->q->bindings.results;
       storage < t->q->bindings.segments; storage++) {
    const plumb_gpu_placement *placement = plumb_gpu_placement_of(t->q, storage);
    int64_t length = storage->on_device ? 0 : (int64_t)storage->size;
    add_copy(t, plumb_gpu_bytes(&buffer->staging, placement->staging_offset, length),
             plumb_gpu_bytes(placement->memory, placement->offset, length));
  }
}

static plumb_status reserve_lists(plumb_queue *q, const plumb_batch *batch, plumb_error *error) {
  uint64_t commands =
      2 * batch->step_count + (uint64_t)(q->bindings.segments - q->bindings.results) + 2;
  uint64_t spans = 2 * commands;
  for (size_t i = 0; i < batch->step_count; i++) spans += batch->steps[i].pointer_count;
  if (plumb_heap_grow(&q->commands, q->allocator, commands * sizeof(plumb_gpu_command)) &&
      plumb_heap_grow(&q->spans, q->allocator, spans * sizeof(plumb_gpu_span)))
    return PLUMB_OK;
  return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to record the run");
}

static plumb_gpu_list list_of(const translator *t) {
  const plumb_gpu_command *first = t->q->commands.data;
  return (plumb_gpu_list){first, (size_t)(t->command - first)};
}

plumb_status plumb_gpu_translate_growing(plumb_queue *q, const plumb_batch *batch,
                                         plumb_gpu_list *out, plumb_error *error) {
  plumb_status status = reserve_lists(q, batch, error);
  if (status != PLUMB_OK) return status;
  translator t = {q, batch, q->commands.data, q->spans.data};
  for (size_t i = 0; i < batch->step_count; i++)
    if (batch->steps[i].grows) add_launch(&t, &batch->steps[i]);
  *out = list_of(&t);
  return PLUMB_OK;
}

plumb_status plumb_gpu_translate(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list *out,
                                 plumb_error *error) {
  plumb_status status = reserve_lists(q, batch, error);
  if (status != PLUMB_OK) return status;
  translator t = {q, batch, q->commands.data, q->spans.data};
  if (batch->first) add_upload(&t);
  for (size_t i = 0; status == PLUMB_OK && i < batch->step_count; i++)
    status = add_step(&t, &batch->steps[i], error);
  if (batch->last) add_download(&t);
  *out = list_of(&t);
  return status == PLUMB_OK ? plumb_gpu_build(q->gpu, *out, error) : status;
}
