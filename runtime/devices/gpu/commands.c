// commands.c: turns a batch into commands, once every place has its site.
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

static plumb_gpu_command *add(translator *t, plumb_gpu_action action) {
  *t->command = (plumb_gpu_command){action, t->barrier, t->span};
  t->barrier = false;
  return t->command++;
}

static void add_copy(translator *t, plumb_gpu_span to, plumb_gpu_span from) {
  if (to.end <= to.begin) return;
  add(t, PLUMB_GPU_COPY);
  *t->span++ = to;
  *t->span++ = from;
}

static plumb_gpu_span moved(plumb_address address, const plumb_gpu_memory *memory, int64_t start) {
  // A kernel's pointer may lie anywhere, and so may a range that is empty.
  int64_t offset = (int64_t)((uint64_t)start + (uint64_t)address.offset);
  if (address.end <= address.begin) return (plumb_gpu_span){memory, offset, start, start};
  return (plumb_gpu_span){memory, offset, start + address.begin, start + address.end};
}

// `kernel` is NULL for a step that is built in.
static plumb_gpu_span span_of(const translator *t, const plumb_step *step,
                              const plumb_module_kernel *kernel, size_t pointer) {
  const plumb_address *addresses = t->batch->addresses + step->first_pointer;
  const plumb_place *place = addresses[pointer].place, *first_weight = t->q->at.weights;
  if (place < first_weight) {
    const plumb_gpu_site *site = plumb_gpu_site_of(t->q, place);
    return moved(addresses[pointer], site->memory, site->offset);
  }
  uint32_t weights[PLUMB_GPU_MOST_ARGUMENTS];
  size_t count = 0;
  for (size_t i = 0; i < step->pointer_count; i++)
    if (addresses[i].place >= first_weight &&
        (!kernel || plumb_gpu_descriptor(kernel, i) == plumb_gpu_descriptor(kernel, pointer)))
      weights[count++] = (uint32_t)(addresses[i].place - first_weight);
  const plumb_gpu_shelf *shelf = plumb_gpu_find_shelf(t->q->gpu, weights, count);
  return moved(addresses[pointer], &shelf->memory, shelf->offsets[place - first_weight]);
}

static void add_launch(translator *t, const plumb_step *step) {
  plumb_gpu_command *launch = add(t, PLUMB_GPU_LAUNCH);
  launch->span_count = step->pointer_count;
  launch->kernel = &t->q->gpu->kernels[step->kernel - PLUMB_BUILT_IN_KERNELS];
  launch->work = step->work;
  launch->integers = t->batch->integers + step->first_integer;
  launch->integer_count = step->integer_count;
  for (size_t i = 0; i < step->pointer_count; i++)
    *t->span++ = span_of(t, step, launch->kernel->source, i);
}

static plumb_status add_move(translator *t, const plumb_step *step, plumb_error *error) {
  plumb_gpu_span to = span_of(t, step, NULL, 0), from = span_of(t, step, NULL, 1);
  if (to.memory != from.memory || to.end <= from.begin || from.end <= to.begin) {
    add_copy(t, to, from);
    return PLUMB_OK;
  }
  plumb_gpu_span detour = plumb_gpu_bytes(&t->q->detour, 0, to.end - to.begin);
  t->barrier = true;
  add_copy(t, detour, from);
  t->barrier = true;
  add_copy(t, to, detour);
  return plumb_gpu_reserve(t->q, &t->q->detour, (uint64_t)detour.end, false, error);
}

static plumb_status add_step(translator *t, const plumb_step *step, plumb_error *error) {
  t->barrier |= step->after_barrier;
  if (step->kernel == PLUMB_KERNEL_COPY) return add_move(t, step, error);
  if (step->kernel == PLUMB_KERNEL_POISON) {
    add(t, PLUMB_GPU_POISON);
    *t->span++ = span_of(t, step, NULL, 0);
  } else add_launch(t, step);
  return PLUMB_OK;
}

static void add_upload(translator *t) {
  const plumb_gpu_parcel *parcel = &t->q->inputs;
  add_copy(t, plumb_gpu_bytes(&parcel->device, 0, parcel->length),
           plumb_gpu_bytes(&parcel->staging, 0, parcel->length));
  t->barrier = true;
}

static void add_download(translator *t) {
  const plumb_gpu_parcel *parcel = &t->q->results;
  t->barrier = true;
  if (t->batch->first) {
    add_copy(t, plumb_gpu_bytes(&parcel->staging, 0, parcel->length),
             plumb_gpu_bytes(&parcel->device, 0, parcel->length));
    return;
  }
  for (const plumb_place *place = t->q->at.results; place < t->q->at.arena; place++) {
    const plumb_gpu_site *site = plumb_gpu_site_of(t->q, place);
    int64_t length = place->on_device ? 0 : (int64_t)place->size;
    add_copy(t, plumb_gpu_bytes(&parcel->staging, site->staged, length),
             plumb_gpu_bytes(site->memory, site->offset, length));
  }
}

static bool make_room(plumb_queue *q, const plumb_batch *batch) {
  uint64_t commands = 2 * batch->step_count + (uint64_t)(q->at.arena - q->at.results) + 2;
  uint64_t spans = 2 * commands;
  for (size_t i = 0; i < batch->step_count; i++) spans += batch->steps[i].pointer_count;
  return plumb_room_extend(&q->commands, q->allocator, commands * sizeof(plumb_gpu_command)) &&
         plumb_room_extend(&q->spans, q->allocator, spans * sizeof(plumb_gpu_span));
}

plumb_status plumb_gpu_translate(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list *out,
                                 plumb_error *error) {
  if (!make_room(q, batch))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory to record the run");
  translator t = {q, batch, q->commands.data, q->spans.data};
  plumb_status status = PLUMB_OK;
  if (batch->first) add_upload(&t);
  for (size_t i = 0; status == PLUMB_OK && i < batch->step_count; i++)
    status = add_step(&t, &batch->steps[i], error);
  if (batch->last) add_download(&t);
  out->commands = q->commands.data;
  out->count = (size_t)(t.command - out->commands);
  return status == PLUMB_OK ? plumb_gpu_build(q->gpu, *out, error) : status;
}
