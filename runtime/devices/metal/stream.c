// stream.c: a command buffer of Metal's runs only once. So a recording is a list of dispatches with
// everything worked out, and each run sends them to one concurrent encoder.
#include <inttypes.h>
#include <string.h>

#include "devices/metal/metal.h"
#include "support/fail.h"

enum { ONCE_SLOT = PLUMB_GPU_RECORDINGS, MOST_DESCRIPTORS = 30, MOVER_WORDS = 5 };

// Its buffers, their offsets and its words follow it.
typedef struct dispatch {
  objc_word pipeline;
  int64_t work;
  uint32_t threads, buffer_count, word_bytes;
  bool after_barrier, grows;
} dispatch;

static objc_word *buffers_of(dispatch *d) { return (objc_word *)(d + 1); }
static objc_word *offsets_of(dispatch *d) { return buffers_of(d) + d->buffer_count; }
static uint32_t *words_of(dispatch *d) { return (uint32_t *)(offsets_of(d) + d->buffer_count); }
static size_t size_of(dispatch d) {
  return sizeof d + 2 * sizeof(objc_word) * d.buffer_count + d.word_bytes;
}

static dispatch heading_of(const plumb_metal *m, const plumb_gpu_command *c) {
  int64_t group_bytes = (int64_t)PLUMB_METAL_COPY_THREADS * PLUMB_METAL_COPY_BYTES;
  dispatch d = {m->copy_pipeline, 0, PLUMB_METAL_COPY_THREADS, 2, .after_barrier = c->after_barrier,
                .grows = c->grows};
  size_t words = MOVER_WORDS;
  if (c->action == PLUMB_GPU_LAUNCH) {
    d.pipeline = c->kernel->handles[0];
    d.work = c->work;
    d.threads = c->kernel->source->threads;
    d.buffer_count = plumb_gpu_descriptor_count(c->kernel->source);
    words = plumb_gpu_word_count(c);
  } else d.work = (c->spans[0].end - c->spans[0].begin - 1) / group_bytes + 1;
  // A kernel may read them as vectors.
  d.word_bytes = (uint32_t)plumb_heap_round(words * sizeof(uint32_t), PLUMB_GPU_VECTOR_BYTES);
  return d;
}

static void describe_move(dispatch *d, const plumb_gpu_command *move) {
  bool fills = move->action == PLUMB_GPU_POISON;
  uint64_t length = (uint64_t)(move->spans[0].end - move->spans[0].begin);
  uint32_t *words = words_of(d);
  for (size_t i = 0; i < 2; i++) {
    plumb_gpu_span span = move->spans[fills ? 0 : i];
    words[i] = (uint32_t)(span.begin % PLUMB_GPU_VECTOR_BYTES);
    buffers_of(d)[i] = span.memory->handle;
    offsets_of(d)[i] = (objc_word)span.begin - words[i];
  }
  words[2] = fills;
  memcpy(words + 3, &length, sizeof length);
}

static plumb_status describe_launch(const plumb_metal *m, dispatch *d,
                                    const plumb_gpu_command *launch, plumb_error *error) {
  const char *name = launch->kernel->source->name;
  if (!d->buffer_count || d->buffer_count > MOST_DESCRIPTORS)
    return plumb_fail(error, PLUMB_INVALID_MODEL, "the kernel %s has %" PRIu32 " buffers", name,
                      d->buffer_count);
  plumb_status status = plumb_gpu_fill_words(launch, words_of(d), error);
  for (uint32_t i = 0; status == PLUMB_OK && i < d->buffer_count; i++) {
    plumb_gpu_span all;
    status =
        plumb_gpu_descriptor_range(launch, i, PLUMB_GPU_VECTOR_BYTES, words_of(d), &all, error);
    if (status != PLUMB_OK) break;
    if ((uint64_t)(all.end - all.begin) > m->base.max_buffer_bytes)
      return plumb_fail(error, PLUMB_UNSUPPORTED,
                        "the kernel %s needs %" PRId64
                        " bytes in one buffer, and can reach %" PRIu64,
                        name, all.end - all.begin, m->base.max_buffer_bytes);
    buffers_of(d)[i] = all.memory->handle;
    offsets_of(d)[i] = (objc_word)all.begin;
  }
  return status;
}

// As with the other drivers, a recording lies in the driver's memory.
static plumb_status reserve_lists(plumb_metal *m, plumb_gpu_memory *memory, plumb_gpu_list list,
                                  plumb_error *error) {
  uint64_t size = 0;
  for (size_t i = 0; i < list.count; i++) size += size_of(heading_of(m, &list.commands[i]));
  if (size <= memory->size) return PLUMB_OK;
  plumb_metal_release(&m->base, memory);
  *memory = (plumb_gpu_memory){0};
  plumb_status status = plumb_metal_allocate(&m->base, size, true, memory, error);
  if (status == PLUMB_OK) memory->size = size;
  return status;
}

plumb_status plumb_metal_record(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                plumb_error *error) {
  plumb_metal *m = (plumb_metal *)gpu;
  plumb_metal_recording *r = &((plumb_metal_stream *)stream)->recordings[slot];
  plumb_status status = reserve_lists(m, &r->memory, list, error);
  r->length = 0;
  for (size_t i = 0; status == PLUMB_OK && i < list.count; i++) {
    const plumb_gpu_command *command = &list.commands[i];
    dispatch *d = (dispatch *)(r->memory.host + r->length);
    *d = heading_of(m, command);
    if (command->action == PLUMB_GPU_LAUNCH) status = describe_launch(m, d, command, error);
    else describe_move(d, command);
    r->length += size_of(*d);
  }
  return status;
}

plumb_status plumb_metal_update(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                plumb_error *error) {
  const plumb_metal_recording *r = &((plumb_metal_stream *)stream)->recordings[slot];
  const plumb_gpu_command *launch = list.commands;
  plumb_status status = PLUMB_OK;
  for (size_t at = 0; status == PLUMB_OK && at < r->length;) {
    dispatch *d = (dispatch *)(r->memory.host + at);
    at += size_of(*d);
    if (!d->grows) continue;
    d->work = launch->work;
    status = describe_launch((plumb_metal *)gpu, d, launch++, error);
  }
  return status;
}

static void encode(const plumb_objc *objc, objc_word encoder, const plumb_metal_recording *r) {
  for (size_t at = 0; at < r->length;) {
    dispatch *d = (dispatch *)(r->memory.host + at);
    if (at && d->after_barrier)
      plumb_objc_send(objc, encoder, SEL_MEMORY_BARRIER, MTL_BARRIER_SCOPE_BUFFERS);
    plumb_objc_send(objc, encoder, SEL_SET_PIPELINE, d->pipeline);
    plumb_objc_send(objc, encoder, SEL_SET_BYTES, (objc_word)words_of(d), d->word_bytes, 0);
    plumb_objc_send(objc, encoder, SEL_SET_BUFFERS, (objc_word)buffers_of(d),
                    (objc_word)offsets_of(d), 1, d->buffer_count);
    plumb_gpu_grid grid = plumb_gpu_grid_for(d->work);
    plumb_objc_dispatch(objc, encoder, (mtl_size){grid.columns, grid.rows, 1},
                        (mtl_size){d->threads, 1, 1});
    at += size_of(*d);
  }
  plumb_objc_send(objc, encoder, SEL_END_ENCODING);
}

static plumb_status outcome_of(const plumb_objc *objc, objc_word commands, plumb_error *error) {
  if (plumb_objc_send(objc, commands, SEL_STATUS) == MTL_COMMAND_BUFFER_STATUS_COMPLETED)
    return PLUMB_OK;
  objc_word fault = plumb_objc_send(objc, commands, SEL_LAST_ERROR);
  bool memory = plumb_objc_send(objc, fault, SEL_CODE) == MTL_COMMAND_BUFFER_ERROR_OUT_OF_MEMORY;
  return plumb_fail(error, memory ? PLUMB_OUT_OF_MEMORY : PLUMB_DEVICE_ERROR,
                    "Metal could not finish the run: %s",
                    plumb_objc_get_text(objc, fault, SEL_LOCALIZED_DESCRIPTION));
}

static plumb_status run(const plumb_metal *m, const plumb_metal_stream *s, size_t slot,
                        uint64_t *nanoseconds, plumb_error *error) {
  const plumb_objc *objc = &m->objc;
  void *pool = objc->push_pool();
  objc_word commands = plumb_objc_send(objc, s->queue, SEL_COMMAND_BUFFER);
  objc_word encoder =
      plumb_objc_send(objc, commands, SEL_COMPUTE_ENCODER, MTL_DISPATCH_TYPE_CONCURRENT);
  if (encoder) {
    encode(objc, encoder, &s->recordings[slot]);
    plumb_objc_send(objc, commands, SEL_COMMIT);
    plumb_objc_send(objc, commands, SEL_WAIT_UNTIL_COMPLETED);
  }
  plumb_status status = outcome_of(objc, commands, error);
  if (status == PLUMB_OK && nanoseconds) {
    double start = plumb_objc_get_double(objc, commands, SEL_GPU_START_TIME);
    double end = plumb_objc_get_double(objc, commands, SEL_GPU_END_TIME);
    *nanoseconds = end > start ? (uint64_t)((end - start) * 1e9) : 0;
  }
  objc->pop_pool(pool);
  return status;
}

plumb_status plumb_metal_replay(plumb_gpu *gpu, void *stream, size_t slot, plumb_error *error) {
  return run((plumb_metal *)gpu, stream, slot, NULL, error);
}

plumb_status plumb_metal_perform(plumb_gpu *gpu, void *stream, plumb_gpu_list list,
                                 uint64_t *nanoseconds, plumb_error *error) {
  plumb_status status = plumb_metal_record(gpu, stream, ONCE_SLOT, list, error);
  return status == PLUMB_OK ? run((plumb_metal *)gpu, stream, ONCE_SLOT, nanoseconds, error)
                            : status;
}

plumb_status plumb_metal_open_stream(plumb_gpu *gpu, void *stream, plumb_error *error) {
  const plumb_metal *m = (plumb_metal *)gpu;
  plumb_metal_stream *s = stream;
  void *pool = m->objc.push_pool();
  s->queue = plumb_objc_send(&m->objc, m->device, SEL_NEW_COMMAND_QUEUE);
  m->objc.pop_pool(pool);
  if (s->queue) return PLUMB_OK;
  return plumb_fail(error, PLUMB_DEVICE_ERROR, "Metal could not make a command queue");
}

void plumb_metal_close_stream(plumb_gpu *gpu, void *stream) {
  const plumb_metal_stream *s = stream;
  plumb_metal_release_object((plumb_metal *)gpu, s->queue);
  for (size_t i = 0; i <= ONCE_SLOT; i++) plumb_metal_release(gpu, &s->recordings[i].memory);
}
