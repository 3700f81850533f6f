// submissions.c: divides a long list of commands into submissions.
//
// A watchdog resets a GPU that spends too long on one submission, after 2 seconds on Windows and
// with amdgpu, and nothing can stop a submission that has started. So each gets a *budget* of
// estimated work. GPUs differ in speed a thousandfold, so the budget starts at what the slowest can
// do, and then follows the times that submissions take. No result depends on it.
#include <string.h>

#include "devices/gpu/gpu.h"

enum {
  // An estimate may be too low by a factor of 20 before a watchdog ends what should take this long.
  LONG_NANOSECONDS = 100 * 1000 * 1000,
  // Twice this is still well within that, so noise does not make the budget swing.
  SHORT_NANOSECONDS = LONG_NANOSECONDS / 4,
  // A GPU needs about so many workgroups at once to be busy, however long each of them takes.
  WORKGROUPS_TO_FILL = 128,
  WORKGROUPS_TO_FILL_DISCRETE = 1024,
};

int64_t plumb_gpu_next_budget(int64_t budget, int64_t cost, uint64_t nanoseconds) {
  if (nanoseconds < SHORT_NANOSECONDS && 2 * cost > budget) budget = 2 * cost;
  if (nanoseconds > LONG_NANOSECONDS && cost / 2 < budget) budget = cost / 2;
  if (budget < PLUMB_GPU_MIN_BUDGET) return PLUMB_GPU_MIN_BUDGET;
  return budget < PLUMB_MAX_COST ? budget : PLUMB_MAX_COST;
}

plumb_status plumb_gpu_replay(plumb_queue *q, size_t slot, int64_t cost, plumb_error *error) {
  uint64_t start = plumb_os_nanoseconds();
  plumb_status status = q->gpu->driver->replay(q->gpu, q->stream, slot, error);
  q->budget = plumb_gpu_next_budget(q->budget, cost, plumb_os_nanoseconds() - start);
  return status;
}

static plumb_status submit(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list list,
                           int64_t cost, plumb_error *error) {
  uint64_t start = plumb_os_nanoseconds(), on_device = 0;
  plumb_status status = q->gpu->driver->perform(q->gpu, q->stream, list,
                                                batch->nanoseconds ? &on_device : NULL, error);
  q->budget = plumb_gpu_next_budget(q->budget, cost, plumb_os_nanoseconds() - start);
  if (batch->nanoseconds) *batch->nanoseconds += on_device;
  return status;
}

// Submits one launch as several, each with a range of its workgroups.
static plumb_status submit_ranges(plumb_queue *q, const plumb_batch *batch,
                                  const plumb_gpu_command *launch, plumb_error *error) {
  int64_t integers[PLUMB_GPU_MAX_ARGUMENTS], *first = &integers[launch->integer_count - 1];
  memcpy(integers, launch->integers, launch->integer_count * sizeof *integers);
  plumb_gpu_command range = *launch;
  range.integers = integers;
  int64_t cost_of_one = (launch->cost - 1) / launch->work + 1;
  int64_t fewest =
      q->gpu->info.kind == PLUMB_GPU_DISCRETE ? WORKGROUPS_TO_FILL_DISCRETE : WORKGROUPS_TO_FILL;
  plumb_status status = PLUMB_OK;
  for (*first = 0; status == PLUMB_OK && *first < launch->work && !plumb_is_cancelled(batch);
       *first += range.work) {
    range.work = q->budget / cost_of_one;
    if (range.work < fewest) range.work = fewest;
    if (range.work > launch->work - *first) range.work = launch->work - *first;
    status = submit(q, batch, (plumb_gpu_list){&range, 1}, range.work * cost_of_one, error);
  }
  return status;
}

plumb_status plumb_gpu_submit(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list list,
                              plumb_error *error) {
  const plumb_gpu_command *next = list.commands, *end = next + list.count;
  plumb_status status = PLUMB_OK;
  while (status == PLUMB_OK && next < end && !plumb_is_cancelled(batch)) {
    const plumb_gpu_command *first = next++;
    int64_t cost = first->cost;
    for (; next < end && cost + next->cost <= q->budget; next++) cost += next->cost;
    if (cost > q->budget && first->kernel && first->kernel->source->takes_first_workgroup)
      status = submit_ranges(q, batch, first, error);
    else status = submit(q, batch, (plumb_gpu_list){first, (size_t)(next - first)}, cost, error);
  }
  return status;
}
