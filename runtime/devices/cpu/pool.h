// pool.h: the threads that run a batch. pool.c keeps them alive, asleep and awake, and share.c
// divides the work among them.
#ifndef PLUMB_DEVICES_CPU_POOL_H
#define PLUMB_DEVICES_CPU_POOL_H

#include "devices/cpu/processor.h"
#include "devices/device.h"
#include "platform/platform.h"

// One thread's place in the pool. Seat 0 is for whichever thread started the run.
typedef struct plumb_seat {
  // The units of work that wait here: the first in the low half, and their end in the high half.
  _Alignas(PLUMB_HEAP_ALIGNMENT) _Atomic uint64_t units;
  atomic_bool dismissed;  // For seat 0 the batch has ended, and for the others the pool.
  atomic_bool asleep;
  plumb_bell bell;
  plumb_thread thread;
  plumb_pool *pool;
} plumb_seat;

// Threads write to each aligned group at different times, so each has cache lines of its own.
struct plumb_pool {
  plumb_pile pile;
  plumb_room seat_room;
  plumb_seat *seats;
  size_t threads, started;  // Both count seat 0.
  int64_t process;

  _Alignas(PLUMB_HEAP_ALIGNMENT) atomic_bool busy;
  plumb_batch batch;
  plumb_kernel_function *const *kernels;

  _Alignas(PLUMB_HEAP_ALIGNMENT) size_t phase_begin;  // The steps that are running.
  size_t phase_end;
  _Atomic uint64_t unfinished;  // Their units, claimed or not.

  _Alignas(PLUMB_HEAP_ALIGNMENT) atomic_size_t sleepers;
};

static inline bool plumb_seat_has_work(const plumb_seat *seat) {
  uint64_t units = atomic_load_explicit(&seat->units, memory_order_acquire);
  return (uint32_t)units < units >> 32;
}

// Runs the batch, on the calling thread and any others that are free.
void plumb_pool_run(plumb_pool *pool, plumb_kernel_function *const *kernels,
                    const plumb_batch *batch);

// Calls `task` on up to `most` threads at once, and returns when every call has. A busy pool makes
// the calls one after another, so none may wait for another.
void plumb_pool_call(plumb_pool *pool, size_t most, void (*task)(void *), void *argument);

// Works until no seat has anything left to claim.
void plumb_pool_work(plumb_pool *pool, size_t seat);
// Waits for work at this seat and does it, until the seat is dismissed.
void plumb_pool_serve(plumb_pool *pool, size_t seat);
// Wakes each sleeper that has been given work or been dismissed.
void plumb_pool_wake(plumb_pool *pool);

#endif
