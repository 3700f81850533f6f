// plan.c: collects steps, resolves their pointers, and submits them to the device.
#include <inttypes.h>

#include "program/context.h"
#include "support/fail.h"

bool plumb_plan_step(plumb_context *c, uint32_t kernel, int64_t work, size_t pointer_count,
                     size_t integer_count, plumb_address **addresses, int64_t **integers) {
  plumb_plan *plan = &c->plan;
  const plumb_allocator *allocator = &c->arena.allocator;
  // One extra element keeps the lists from being NULL.
  uint64_t pointer_end = plan->pointer_count + pointer_count,
           integer_end = plan->integer_count + integer_count;
  if (pointer_end > UINT32_MAX || integer_end > UINT32_MAX ||
      !plumb_heap_grow(&plan->steps, allocator,
                       (plan->step_count + 1) * sizeof(plumb_batch_step)) ||
      !plumb_heap_grow(&plan->addresses, allocator, (pointer_end + 1) * sizeof **addresses) ||
      !plumb_heap_grow(&plan->pointers, allocator, (pointer_end + 1) * sizeof(void *)) ||
      !plumb_heap_grow(&plan->integers, allocator, (integer_end + 1) * sizeof **integers))
    return false;
  ((plumb_batch_step *)plan->steps.data)[plan->step_count++] =
      (plumb_batch_step){work,
                         kernel,
                         (uint32_t)plan->pointer_count,
                         (uint32_t)plan->integer_count,
                         (uint32_t)pointer_count,
                         (uint32_t)integer_count,
                         plan->barrier};
  *addresses = (plumb_address *)plan->addresses.data + plan->pointer_count;
  *integers = (int64_t *)plan->integers.data + plan->integer_count;
  plan->pointer_count = (size_t)pointer_end;
  plan->integer_count = (size_t)integer_end;
  plan->barrier = c->options.flags & PLUMB_RUN_SERIALIZE;
  plan->resolved = false;
  return true;
}

void plumb_plan_overtake(plumb_plan *plan) {
  plumb_batch_step *steps = plan->steps.data;
  for (size_t i = plan->step_count - 1; i > 0 && !steps[i].after_barrier; i--) {
    plumb_batch_step passed = steps[i - 1];
    steps[i - 1] = steps[i];
    steps[i - 1].after_barrier = passed.after_barrier;
    steps[i] = passed;
    steps[i].after_barrier = false;
  }
}

static plumb_status resolve(plumb_context *c, plumb_error *error) {
  plumb_plan *plan = &c->plan;
  const plumb_address *addresses = plan->addresses.data;
  // As integers, since a kernel's pointer may lie outside the range that it touches.
  for (size_t i = 0; i < plan->pointer_count; i++)
    ((void **)plan->pointers.data)[i] =
        (void *)((uintptr_t)addresses[i].storage->data + (uintptr_t)addresses[i].offset);
  uint64_t scratch = plan->scratch_size * c->model->executable->threads;
  if (!plumb_heap_reserve(&plan->scratch, &c->arena.allocator, scratch ? scratch : 1))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for %" PRIu64 " bytes of scratch",
                      scratch);
  plan->resolved = true;
  return PLUMB_OK;
}

plumb_status plumb_check_cancelled(plumb_context *c, plumb_error *error) {
  if (!atomic_load_explicit(&c->cancelled, memory_order_relaxed)) return PLUMB_OK;
  atomic_store(&c->cancelled, false);
  return plumb_fail(error, PLUMB_CANCELLED, "the run was cancelled");
}

plumb_status plumb_plan_prepare(plumb_context *c, plumb_error *error) {
  plumb_status status = c->is_allocated ? PLUMB_OK : plumb_allocate_storage(c, error);
  return status == PLUMB_OK && !c->plan.resolved ? resolve(c, error) : status;
}

static plumb_status run_steps(plumb_context *c, bool last, uint64_t *nanoseconds,
                              plumb_error *error) {
  plumb_status status = plumb_plan_prepare(c, error);
  if (status != PLUMB_OK) return status;
  const plumb_plan *plan = &c->plan;
  plumb_batch batch = {plan->steps.data,    plan->step_count,   (void *const *)plan->pointers.data,
                       plan->integers.data, plan->scratch.data, (size_t)plan->scratch_size,
                       &c->cancelled};
  if (c->queue) {
    batch.queue = c->queue;
    batch.addresses = plan->addresses.data;
    batch.first = !plan->flushed;
    batch.last = last;
    batch.is_growing = plan->updatable ? c->is_growing : NULL;
    batch.structure = plan->structure;
    batch.lend_results = c->own_results;
    batch.nanoseconds = nanoseconds;
  }
  status = c->model->device->run(c->model->executable, &batch, error);
  if (status == PLUMB_OK) status = plumb_check_cancelled(c, error);
  return status == PLUMB_OK ? plumb_check_assertions(c, last, error) : status;
}

plumb_status plumb_plan_run(plumb_context *c, plumb_error *error) {
  return run_steps(c, true, NULL, error);
}

void plumb_plan_clear(plumb_plan *plan) {
  plan->step_count = plan->pointer_count = plan->integer_count = plan->assertion_count = 0;
  plan->replayable = plan->updatable = false;
}

plumb_status plumb_plan_flush(plumb_context *c, uint64_t *nanoseconds, plumb_error *error) {
  plumb_status status = run_steps(c, false, nanoseconds, error);
  plumb_plan_clear(&c->plan);
  c->plan.flushed = true;
  return status;
}
