// pool.c: starts, wakes and stops the pool's threads. An idle one spins, yields, then sleeps.
//
// The child of a fork has none of the threads, and their locks may be held for ever. It never needs
// them: the caller steals whatever work nobody else does, so it only has to avoid their events.
#include "devices/cpu/pool.h"

#include <string.h>

#include "support/fail.h"

enum {
  PAUSES_BETWEEN_CLOCKS = 64,
  SPIN_NANOSECONDS = 50 * 1000,     // Most waits at a barrier are shorter.
  AWAKE_NANOSECONDS = 1000 * 1000,  // So are the longest work item, and a busy caller's pauses.
};

static bool should_stop(const plumb_worker *worker) {
  return atomic_load_explicit(&worker->should_stop, memory_order_acquire);
}

static bool has_work_or_should_stop(const plumb_worker *worker) {
  return plumb_worker_has_work(worker) || should_stop(worker);
}
static bool is_forked(const plumb_pool *pool) { return pool->process != plumb_os_process(); }

// True for the one thread that ends this sleep.
static bool claim_wakeup(plumb_worker *worker) {
  if (!atomic_exchange(&worker->asleep, false)) return false;
  atomic_fetch_sub(&worker->pool->sleepers, 1);
  return true;
}

// The sleeper and the waker each modify `sleepers` and then `asleep`. Whichever comes second sees
// all that the other did before, so either the sleeper finds its work or the waker finds it asleep.
static void sleep_until_woken(plumb_worker *worker) {
  atomic_fetch_add(&worker->pool->sleepers, 1);
  atomic_exchange(&worker->asleep, true);
  if (!has_work_or_should_stop(worker) || !claim_wakeup(worker)) plumb_event_wait(&worker->wakeup);
}

void plumb_pool_wake(plumb_pool *pool) {
  if (!atomic_fetch_add(&pool->sleepers, 0)) return;
  for (plumb_worker *worker = pool->workers; worker < pool->workers + pool->threads; worker++)
    if (has_work_or_should_stop(worker) && claim_wakeup(worker) && !is_forked(pool))
      plumb_event_signal(&worker->wakeup);
}

// Returns when the worker has work or should stop. It may find that its work has been stolen.
static void wait_for_work(plumb_worker *worker) {
  for (uint64_t start = 0;;) {
    for (int i = 0; i < PAUSES_BETWEEN_CLOCKS; i++) {
      if (has_work_or_should_stop(worker)) return;
      plumb_processor_pause();
    }
    uint64_t now = plumb_os_nanoseconds();
    if (!start) start = now;
    if (now - start > AWAKE_NANOSECONDS) break;
    if (now - start > SPIN_NANOSECONDS) plumb_os_yield();
  }
  sleep_until_woken(worker);
}

void plumb_pool_serve(plumb_pool *pool, size_t worker) {
  for (wait_for_work(&pool->workers[worker]); !should_stop(&pool->workers[worker]);
       wait_for_work(&pool->workers[worker]))
    plumb_pool_work(pool, worker);
}

static void thread_main(void *argument) {
  plumb_worker *worker = argument;
  plumb_float_mode_enter();   // Otherwise it would inherit its creator's mode.
  sleep_until_woken(worker);  // The first run may be far off.
  plumb_pool_serve(worker->pool, (size_t)(worker - worker->pool->workers));
}

static void set_should_stop(plumb_pool *pool, bool value) {
  for (size_t i = 1; i < pool->threads; i++) atomic_store(&pool->workers[i].should_stop, value);
}

typedef struct loan {
  plumb_pool *pool;
  void (*lead)(plumb_pool *);
  atomic_size_t arrivals;
} loan;

// The first thread to arrive leads, so it does not matter how many others come, or how late.
static void lent_thread_main(void *argument) {
  loan *l = argument;
  size_t worker = atomic_fetch_add(&l->arrivals, 1);
  plumb_float_mode mode = plumb_float_mode_enter();
  if (worker) {
    plumb_pool_serve(l->pool, worker);
  } else {
    l->lead(l->pool);
    set_should_stop(l->pool, true);
    plumb_pool_wake(l->pool);
  }
  plumb_float_mode_restore(mode);
}

void plumb_pool_lead(plumb_pool *pool, void (*lead)(plumb_pool *)) {
  if (!pool->parallel || is_forked(pool)) {
    lead(pool);
    return;
  }
  set_should_stop(pool, false);
  pool->parallel(pool->user, pool->threads, lent_thread_main, &(loan){.pool = pool, .lead = lead});
}

static plumb_status start_threads(plumb_pool *pool, size_t threads, plumb_error *error) {
  if (!plumb_heap_reserve(&pool->worker_memory, &pool->arena.allocator,
                          threads * sizeof(plumb_worker)))
    return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a pool of %zu threads", threads);
  pool->workers = memset(pool->worker_memory.data, 0, pool->worker_memory.size);
  pool->threads = threads;
  for (size_t i = 0; i < threads; i++) {
    pool->workers[i].pool = pool;
    plumb_event_init(&pool->workers[i].wakeup);
  }
  for (pool->started = 1; pool->started < threads && !pool->parallel; pool->started++) {
    plumb_worker *worker = &pool->workers[pool->started];
    if (!plumb_os_start_thread(&worker->thread, thread_main, worker))
      return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "the system allows only %zu of %zu threads",
                        pool->started, threads);
  }
  return PLUMB_OK;
}

static plumb_status take_options(plumb_pool_options *out, const plumb_pool_options *options,
                                 plumb_error *error) {
  plumb_status status = plumb_take_options(out, sizeof *out, options, error);
  if (status != PLUMB_OK) return status;
  if (out->threads > PLUMB_MAX_THREADS)
    return plumb_fail(error, PLUMB_INVALID_ARGUMENT, "a pool has at most %d threads, not %zu",
                      PLUMB_MAX_THREADS, out->threads);
  if (!out->threads) out->threads = plumb_os_cores();
  return plumb_allocator_check(&out->allocator, error);
}

plumb_status plumb_pool_open(const plumb_pool_options *options, plumb_pool **out,
                             plumb_error *error) {
  if (!out) return plumb_fail_null(error, "the place for the pool");
  *out = NULL;
  plumb_pool_options taken;
  plumb_status status = take_options(&taken, options, error);
  if (status != PLUMB_OK) return status;
  plumb_pool *pool = plumb_heap_arena_create(&taken.allocator, sizeof *pool);
  if (!pool) return plumb_fail(error, PLUMB_OUT_OF_MEMORY, "no memory for a pool");
  pool->process = plumb_os_process();
  pool->parallel = taken.parallel;
  pool->user = taken.user;
  status = start_threads(pool, taken.threads, error);
  if (status == PLUMB_OK) *out = pool;
  else plumb_pool_close(pool);
  return status;
}

static void stop_threads(plumb_pool *pool) {
  set_should_stop(pool, true);
  plumb_pool_wake(pool);
  for (size_t i = 1; i < pool->started; i++) plumb_os_join_thread(&pool->workers[i].thread);
  for (size_t i = 0; i < pool->threads; i++) plumb_event_destroy(&pool->workers[i].wakeup);
}

void plumb_pool_close(plumb_pool *pool) {
  if (!pool) return;
  if (pool->workers && !is_forked(pool)) stop_threads(pool);
  plumb_heap_release(&pool->worker_memory, &pool->arena.allocator);
  plumb_heap_arena_release(&pool->arena);
}

size_t plumb_pool_threads(const plumb_pool *pool) { return pool ? pool->threads : 0; }
