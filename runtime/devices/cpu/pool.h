// pool.h: the threads that run a batch. pool.c manages the threads, and schedule.c
// divides the work among them.
#ifndef PLUMB_DEVICES_CPU_POOL_H
#define PLUMB_DEVICES_CPU_POOL_H

#include "devices/cpu/processor.h"
#include "devices/device.h"
#include "platform/platform.h"
#include "support/atomics.h"

enum { PLUMB_MAX_THREADS = 1024, PLUMB_QUEUES_PER_WORD = 64 };

// Worker 0 is whichever thread started the run, or the first of the threads that are lent for it.
typedef struct plumb_worker {
  // Its queue, a range of units of work: the first in the low half, and their end in the high half.
  _Alignas(PLUMB_HEAP_ALIGNMENT) _Atomic uint64_t units;
  atomic_bool should_stop;  // Worker 0 stops with the batch, as do threads that are lent.
  plumb_atomic_flag asleep;
  plumb_event wakeup;
  plumb_thread thread;
  plumb_pool *pool;
} plumb_worker;

// Threads write to each aligned group at different times, so each has cache lines of its own.
struct plumb_pool {
  plumb_heap_arena arena;
  plumb_heap_buffer worker_memory;
  plumb_worker *workers;
  size_t threads, started;  // Both count worker 0.
  int64_t process;
  void (*parallel)(void *, size_t, void (*)(void *), void *);  // As in plumb_pool_options.
  void *user;

  _Alignas(PLUMB_HEAP_ALIGNMENT) plumb_atomic_flag busy;
  plumb_batch batch;
  plumb_kernel_function *const *kernels;

  _Alignas(PLUMB_HEAP_ALIGNMENT) size_t phase_begin;  // The steps that are running.
  size_t phase_end;
  _Atomic uint64_t unfinished;  // Their units, claimed or not.
  // A bit for each queue that nobody has finished draining. A thief looks at no other.
  _Atomic uint64_t undrained[PLUMB_MAX_THREADS / PLUMB_QUEUES_PER_WORD];

  _Alignas(PLUMB_HEAP_ALIGNMENT) atomic_size_t sleepers;
};

static inline bool plumb_worker_has_work(const plumb_worker *worker) {
  uint64_t units = atomic_load_explicit(&worker->units, memory_order_acquire);
  return (uint32_t)units < units >> 32;
}

// Runs the batch, on the calling thread and any others that are free.
void plumb_pool_run(plumb_pool *pool, plumb_kernel_function *const *kernels,
                    const plumb_batch *batch);

// Calls `task` on up to `max` threads at once, and returns when every call has. A busy pool makes
// the calls one after another, so none may wait for another.
void plumb_pool_call(plumb_pool *pool, size_t max, void (*task)(void *), void *argument);

// Calls `lead` as worker 0, while the pool's own threads or the application's are the others.
void plumb_pool_lead(plumb_pool *pool, void (*lead)(plumb_pool *));

// Works until its own queue is empty, and it finds nothing to steal.
void plumb_pool_work(plumb_pool *pool, size_t worker);
// Waits for work and does it, until the worker should stop.
void plumb_pool_serve(plumb_pool *pool, size_t worker);
// Wakes each sleeper that has been given work or told to stop.
void plumb_pool_wake(plumb_pool *pool);

#endif
