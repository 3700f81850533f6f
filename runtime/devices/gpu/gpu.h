// gpu.h: the parts of the layer that all GPUs share.
//   gpu.c          finds a device, and loads a variant on it
//   weights.c      lays out the weights, and uploads them
//   kernels.c      builds kernels when they are first needed
//   queue.c        a context's memory on the device, and transfers outside a batch
//   descriptors.c  converts a launch to descriptors, for Vulkan and Metal
//   commands.c     turns a batch into commands
//   submissions.c  divides a long list of commands into submissions
//   run.c          stages the inputs and results, and keeps the recordings
#ifndef PLUMB_DEVICES_GPU_GPU_H
#define PLUMB_DEVICES_GPU_GPU_H

#include "devices/gpu/driver.h"

// A queue starts with this budget for a submission. A phone's GPU takes some tenths of a second.
#define PLUMB_GPU_MIN_BUDGET ((int64_t)1 << 32)

// One device allocation that holds many weights.
typedef struct plumb_gpu_weight_buffer {
  struct plumb_gpu_weight_buffer *next;
  plumb_gpu_memory memory;
  uint64_t length;
  int64_t offsets[];  // Of each of the module's weights, or -1 if it is not here.
} plumb_gpu_weight_buffer;

// Where an input, a result or an arena segment lies during a run.
typedef struct plumb_gpu_placement {
  const plumb_gpu_memory *memory;  // One of the next two, or a staging buffer's.
  plumb_gpu_memory own, external;
  int64_t offset;
  int64_t staging_offset;  // Its offset in its staging buffer.
} plumb_gpu_placement;

// Holds all the inputs that come from the host, or all the results that go there. They lie end to
// end, in staging memory and on the device, so one copy moves them all.
typedef struct plumb_gpu_staging_buffer {
  plumb_gpu_memory staging, device;
  int64_t length;
} plumb_gpu_staging_buffer;

struct plumb_queue {
  plumb_gpu *gpu;
  const plumb_allocator *allocator;
  plumb_queue_bindings bindings;
  void *stream;
  plumb_gpu_placement *placements;  // One for each buffer that is not a weight.
  plumb_gpu_staging_buffer inputs, results;
  plumb_gpu_memory bounce;     // Staging memory for transfers outside a batch.
  plumb_gpu_memory temporary;  // For a copy that overlaps itself.
  plumb_heap_buffer commands, spans;
  int64_t budget;  // The most that its next submission should cost.

  // What each recording was made for, and then the same of the run in progress.
  int64_t *keys;
  size_t key_length;
  uint64_t clock, last_used[PLUMB_GPU_RECORDINGS];  // 0 for a slot with nothing to replay.
};

static inline void plumb_gpu_enter(const plumb_gpu *gpu) {
  if (gpu->driver->enter) gpu->driver->enter(gpu);
}

static inline void plumb_gpu_leave(const plumb_gpu *gpu) {
  if (gpu->driver->leave) gpu->driver->leave(gpu);
}

static inline plumb_gpu_placement *plumb_gpu_placement_of(const plumb_queue *q,
                                                          const plumb_buffer_storage *storage) {
  return &q->placements[storage - q->bindings.variables];
}

static inline plumb_gpu_span plumb_gpu_bytes(const plumb_gpu_memory *memory, int64_t offset,
                                             int64_t length) {
  return (plumb_gpu_span){memory, offset, offset, offset + length};
}

// Refuses the child of a fork, in which any call of the driver might never return.
plumb_status plumb_gpu_check_process(const plumb_gpu *gpu, plumb_error *error);

plumb_status plumb_gpu_load_weights(plumb_gpu *gpu, const plumb_choice *choice, plumb_error *error);
// A buffer that has all of these weights. There is one for those that share a descriptor.
const plumb_gpu_weight_buffer *plumb_gpu_find_weight_buffer(const plumb_gpu *gpu,
                                                            const uint32_t *weights, size_t count);

// Builds the kernels that the list launches, if no thread has yet.
plumb_status plumb_gpu_build(plumb_gpu *gpu, plumb_gpu_list list, plumb_error *error);

// Makes the memory at least `size` bytes. If it has to move, its contents and all recordings go.
plumb_status plumb_gpu_reserve(plumb_queue *q, plumb_gpu_memory *memory, uint64_t size,
                               bool staging, plumb_error *error);
plumb_status plumb_gpu_upload(plumb_queue *q, plumb_gpu_span to, const void *from,
                              plumb_error *error);

int64_t plumb_gpu_step_cost(const plumb_batch *batch, const plumb_batch_step *step);
// Only the launches of a batch that grow.
plumb_status plumb_gpu_translate_growing(plumb_queue *q, const plumb_batch *batch,
                                         plumb_gpu_list *out, plumb_error *error);
// The batch's steps, between the copies that it needs of inputs and results. The list lasts until
// the next call, and may be empty.
plumb_status plumb_gpu_translate(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list *out,
                                 plumb_error *error);

// The budget after a submission of some cost took so long.
int64_t plumb_gpu_next_budget(int64_t budget, int64_t cost, uint64_t nanoseconds);
// Submits a recording, whose cost is within the budget.
plumb_status plumb_gpu_replay(plumb_queue *q, size_t slot, int64_t cost, plumb_error *error);
// Carries out the batch's commands in as many submissions as they need, or until it is cancelled.
plumb_status plumb_gpu_submit(plumb_queue *q, const plumb_batch *batch, plumb_gpu_list list,
                              plumb_error *error);

#endif
