// Usage: plumb-state-promises MODULE CHECK...
//
// Holds the runtime to its promises about state. The module is the decoder of
// tests/support/state_models.py: it takes ids and a mask, and gives WIDTH floats for each id.
#include <plumb/runtime.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "devices/gpu/driver.h"
#include "program/context.h"

enum { CALLERS = 8, STEPS = 60, WIDTH = 16, VOCABULARY = 50, POOL_THREADS = 3 };

typedef struct decoder {
  plumb_model *model;
  plumb_context *context;
  plumb_state *state;
  int64_t first_id;
  uint32_t results[STEPS][WIDTH];  // Their bits.
} decoder;

static const char *path;

static void need(bool condition, const char *message) {
  if (condition) return;
  fprintf(stderr, "%s\n", message);
  _exit(1);
}

static _Atomic size_t allocations, failing_allocation, bytes_held;

static void *allocate(void *user, size_t size, size_t alignment) {
  (void)user;
  if (++allocations == failing_allocation) return NULL;
  bytes_held += size;
  return aligned_alloc(alignment, (size + alignment - 1) / alignment * alignment);
}

static void release(void *user, void *memory, size_t size) {
  (void)user;
  bytes_held -= size;
  free(memory);
}

static plumb_model *open_model(size_t threads) {
  plumb_options options = {sizeof options, .threads = threads, .allocator = {allocate, release}};
  plumb_error error;
  plumb_model *model;
  need(plumb_model_open(path, &options, &model, &error) == PLUMB_OK, error.message);
  return model;
}

static void begin(decoder *d, plumb_model *model, int64_t first_id) {
  plumb_error error;
  *d = (decoder){.model = model, .first_id = first_id};
  need(plumb_context_open(model, NULL, &d->context, &error) == PLUMB_OK, error.message);
  need(plumb_state_create(model, STEPS, &d->state, &error) == PLUMB_OK, error.message);
  plumb_context_set_state(d->context, d->state);
}

static void end(decoder *d) {
  plumb_context_close(d->context);
  plumb_state_destroy(d->state);
}

static plumb_status try_step(decoder *d, plumb_error *error) {
  static float mask[STEPS];
  int64_t length = (int64_t)plumb_state_length(d->state),
          id = (d->first_id + 7 * length) % VOCABULARY;
  plumb_tensor inputs[] = {
      {PLUMB_I64, 2, {1, 1}, &id, sizeof id},
      {PLUMB_F32, 2, {1, length + 1}, mask, (size_t)(length + 1) * sizeof *mask}};
  plumb_tensor result = {.data = d->results[length], .size = sizeof *d->results};
  return plumb_context_run_into(d->context, inputs, 2, &result, 1, error);
}

static void step(decoder *d) {
  plumb_error error;
  need(try_step(d, &error) == PLUMB_OK, error.message);
}

static void *finish(void *d) {
  while (plumb_state_length(((decoder *)d)->state) < STEPS) step(d);
  return NULL;
}

// What is expected comes from one caller on one thread.
static void compare_and_end(decoder *d) {
  static decoder alone;
  begin(&alone, open_model(1), d->first_id);
  finish(&alone);
  need(memcmp(alone.results, d->results, sizeof d->results) == 0,
       "the bits differ from those of one thread");
  end(&alone);
  plumb_model_close(alone.model);
  end(d);
}

static void threads_share_a_model(plumb_model *model) {
  static decoder decoders[CALLERS];
  pthread_t threads[CALLERS];
  for (int i = 0; i < CALLERS; i++) begin(&decoders[i], model, i);
  for (int i = 0; i < CALLERS; i++)
    need(!pthread_create(&threads[i], NULL, finish, &decoders[i]), "no thread starts");
  for (int i = 0; i < CALLERS; i++) pthread_join(threads[i], NULL);
  for (int i = 0; i < CALLERS; i++) compare_and_end(&decoders[i]);
}

static const plumb_gpu_driver *real_driver;
static size_t recordings;

static plumb_status count_recording(plumb_gpu *gpu, void *stream, size_t slot, plumb_gpu_list list,
                                    plumb_error *error) {
  recordings++;
  return real_driver->record(gpu, stream, slot, list, error);
}

// The first step, whose cache is empty, may have a plan of its own. Planning counts its launches
// from 0, so a mark in that counter survives only if there is none.
static void steps_prepare_nothing(plumb_model *model) {
  enum { WARM_UP = 2, MARK = 1000000 };
  static decoder d;
  static plumb_gpu_driver counting;
  if (model->device->queue) {
    plumb_gpu *gpu = (plumb_gpu *)model->executable;
    counting = *(real_driver = gpu->driver);
    counting.record = count_recording;
    gpu->driver = &counting;
  }
  begin(&d, model, 0);
  for (int i = 0; i < WARM_UP; i++) step(&d);
  need(recordings || !model->device->queue, "recordings are not counted");
  allocations = recordings = 0;
  d.context->plan.launch_count = MARK;
  finish(&d);
  need(plumb_state_truncate(d.state, STEPS / 2, NULL) == PLUMB_OK, "it cannot be truncated");
  finish(&d);
  need(!allocations, "a step allocates");
  need(d.context->plan.launch_count == MARK, "a step plans");
  need(!recordings, "a step records");
  compare_and_end(&d);
}

static void cancelled_steps_change_nothing(plumb_model *model) {
  static decoder d;
  begin(&d, model, 0);
  for (size_t length = 0; length < STEPS; length++) {
    plumb_context_cancel(d.context);
    need(try_step(&d, NULL) == PLUMB_CANCELLED, "a step was not cancelled");
    need(plumb_state_length(d.state) == length, "a cancelled step changed the length");
    step(&d);
  }
  compare_and_end(&d);
}

static void each_allocation_may_fail(plumb_model *model) {
  static decoder d;
  for (size_t failing = 1, failed = true; failed; failing++) {
    begin(&d, model, 0);
    allocations = failed = 0;
    failing_allocation = failing;
    for (int i = 0; i < 3; i++) {
      plumb_error error;
      plumb_status status = try_step(&d, &error);
      need(status == PLUMB_OK || status == PLUMB_OUT_OF_MEMORY, error.message);
      failed |= status != PLUMB_OK;
    }
    need(failed == (allocations >= failing), "a failed allocation went unreported");
    failing_allocation = 0;
    finish(&d);
    compare_and_end(&d);
  }
}

static const struct {
  const char *name;
  void (*check)(plumb_model *model);
} checks[] = {{"threads", threads_share_a_model},
              {"steps", steps_prepare_nothing},
              {"cancel", cancelled_steps_change_nothing},
              {"failures", each_allocation_may_fail},
              {0}};

int main(int argc, char **argv) {
  need(argc > 2, "usage: plumb-state-promises MODULE CHECK...");
  path = argv[1];
  for (int word = 2; word < argc; word++) {
    size_t i = 0;
    while (checks[i].name && strcmp(checks[i].name, argv[word]) != 0) i++;
    need(checks[i].name != NULL, "there is no such check");
    plumb_model *model = open_model(POOL_THREADS);
    checks[i].check(model);
    plumb_model_close(model);
    need(bytes_held == 0, "memory leaks");
  }
  return 0;
}
