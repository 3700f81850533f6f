// schedule.c: runs a batch on the pool, with work stealing.
//
//   for each phase (the steps between two barriers)
//     give each worker the same contiguous share of every step     it reads what it last wrote
//     each worker claims units from the front of its own queue
//       and then steals from the back of the others'
//     whoever finishes the last unit distributes the next phase
//
// There is no leader, and a barrier waits for work, never for threads. A thread reads the batch
// only while it holds a claim or distributes. So a run can end, and its memory be reused, while a
// thread that fell behind is still looking for work.
#include "devices/cpu/pool.h"

enum {
  // Together these keep a worker's units within 32 bits. A unit is one work item, except in a step
  // with more items than this.
  MAX_PHASE_STEPS = 32,
  MAX_STEP_UNITS = 1 << 24,
  // A claim takes this fraction of what is left: few claims at first, and small ones at the end.
  CLAIM_DIVISOR = 4,
  // A thief gives up after finding this many queues empty, so a barrier's cost to each worker does
  // not grow with the pool. No work is stranded: a queue that is empty and not yet drained has a
  // claim in progress, whose holder will look for more afterwards.
  MAX_FAILED_STEALS = 4,
};

typedef struct range {
  uint64_t begin, end;
} range;

typedef struct step_range {
  size_t begin, end;
} step_range;

static uint64_t min(uint64_t x, uint64_t y) { return x < y ? x : y; }

// Kernels are not C functions, and lack the signature that this sanitizer looks for.
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static void call(plumb_kernel_function *const *kernels, const plumb_batch *batch,
                 const plumb_batch_step *step, range items, size_t worker) {
  kernels[step->kernel](batch->pointers + step->first_pointer,
                        batch->integers + step->first_integer, (int64_t)items.begin,
                        (int64_t)items.end, batch->scratch + worker * batch->scratch_size);
}

static void run_serially(plumb_kernel_function *const *kernels, const plumb_batch *batch,
                         step_range steps, size_t worker) {
  for (size_t i = steps.begin; i < steps.end && !plumb_is_cancelled(batch); i++)
    call(kernels, batch, &batch->steps[i], (range){0, (uint64_t)batch->steps[i].work}, worker);
}

static uint64_t units_of(const plumb_batch_step *step) {
  return min((uint64_t)step->work, MAX_STEP_UNITS);
}

// The first item of a unit.
static uint64_t item_at(const plumb_batch_step *step, uint64_t unit) {
  uint64_t work = (uint64_t)step->work;
  if (work <= MAX_STEP_UNITS) return unit;
  return unit * (work / MAX_STEP_UNITS) + min(unit, work % MAX_STEP_UNITS);
}

// The units of a step that a worker is given.
static range share_of(const plumb_pool *pool, const plumb_batch_step *step, size_t worker) {
  uint64_t units = units_of(step), threads = pool->threads;
  return (range){(units * worker + threads - 1) / threads,
                 (units * (worker + 1) + threads - 1) / threads};
}

// A worker's units are numbered through its share of each of the phase's steps in turn.
static void run_claim(const plumb_pool *pool, size_t owner, range claim, size_t worker) {
  for (const plumb_batch_step *step = pool->batch.steps + pool->phase_begin; claim.end; step++) {
    range part = share_of(pool, step, owner);
    uint64_t count = part.end - part.begin;
    range here = {min(claim.begin, count), min(claim.end, count)};
    range items = {item_at(step, part.begin + here.begin), item_at(step, part.begin + here.end)};
    if (items.begin < items.end) call(pool->kernels, &pool->batch, step, items, worker);
    claim = (range){claim.begin - here.begin, claim.end - here.end};
  }
}

static bool claim_units(plumb_worker *worker, bool from_front, range *claim) {
  uint64_t units = atomic_load_explicit(&worker->units, memory_order_relaxed), rest = 0;
  do {
    uint64_t front = (uint32_t)units, back = units >> 32;
    if (front >= back) return false;
    uint64_t count = (back - front + CLAIM_DIVISOR - 1) / CLAIM_DIVISOR;
    *claim = from_front ? (range){front, front + count} : (range){back - count, back};
    rest = from_front ? units + count : units - (count << 32);
  } while (!atomic_compare_exchange_weak_explicit(&worker->units, &units, rest,
                                                  memory_order_acquire, memory_order_relaxed));
  return true;
}

static uint64_t units_for(const plumb_pool *pool, step_range phase, size_t worker) {
  uint64_t count = 0;
  for (size_t i = phase.begin; i < phase.end; i++) {
    range part = share_of(pool, &pool->batch.steps[i], worker);
    count += part.end - part.begin;
  }
  return count;
}

// The phase may end as soon as its last unit is distributed, so the loop reads nothing after that.
static void distribute(plumb_pool *pool, step_range phase, uint64_t units) {
  pool->phase_begin = phase.begin;
  pool->phase_end = phase.end;
  atomic_store_explicit(&pool->unfinished, units, memory_order_relaxed);
  for (size_t first = 0; units; first += PLUMB_QUEUES_PER_WORD) {
    size_t workers = (size_t)min(pool->threads - first, PLUMB_QUEUES_PER_WORD);
    uint64_t counts[PLUMB_QUEUES_PER_WORD], filled = 0;
    for (size_t i = 0; i < workers; i++) {
      counts[i] = units_for(pool, phase, first + i);
      filled |= (uint64_t)(counts[i] != 0) << i;
      units -= counts[i];
    }
    // The bits are set first, since whoever drains a queue clears its bit.
    atomic_store_explicit(&pool->undrained[first / PLUMB_QUEUES_PER_WORD], filled,
                          memory_order_relaxed);
    for (size_t i = 0; i < workers; i++)
      if (counts[i])
        atomic_store_explicit(&pool->workers[first + i].units, counts[i] << 32,
                              memory_order_release);
  }
}

static step_range phase_at(const plumb_batch *batch, size_t first, uint64_t *units) {
  size_t end = first, limit = (size_t)min(batch->step_count, first + MAX_PHASE_STEPS);
  *units = 0;
  do *units += units_of(&batch->steps[end++]);
  while (end < limit && !batch->steps[end].after_barrier);
  return (step_range){first, end};
}

// Goes on from step `next` until there is a phase worth sharing, or the batch has ended.
static void advance(plumb_pool *pool, size_t next, size_t worker) {
  while (next < pool->batch.step_count && !plumb_is_cancelled(&pool->batch)) {
    uint64_t units = 0;
    step_range phase = phase_at(&pool->batch, next, &units);
    if (units > phase.end - phase.begin) {
      distribute(pool, phase, units);
      return;
    }
    run_serially(pool->kernels, &pool->batch, phase, worker);
    next = phase.end;
  }
  atomic_store_explicit(&pool->workers[0].should_stop, true, memory_order_release);
}

// Empties one worker's queue, and moves on to the next phase if that finished this one. False if
// the queue had nothing to claim.
static bool drain(plumb_pool *pool, size_t owner, size_t worker) {
  uint64_t done = 0;
  for (range claim; claim_units(&pool->workers[owner], owner == worker, &claim);
       done += claim.end - claim.begin)
    if (!plumb_is_cancelled(&pool->batch)) run_claim(pool, owner, claim, worker);
  if (!done) return false;
  atomic_fetch_and_explicit(&pool->undrained[owner / PLUMB_QUEUES_PER_WORD],
                            ~((uint64_t)1 << owner % PLUMB_QUEUES_PER_WORD), memory_order_relaxed);
  if (atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_acq_rel) == done) {
    advance(pool, pool->phase_end, worker);
    plumb_pool_wake(pool);
  }
  return true;
}

static bool is_undrained(const plumb_pool *pool, size_t owner) {
  uint64_t word =
      atomic_load_explicit(&pool->undrained[owner / PLUMB_QUEUES_PER_WORD], memory_order_relaxed);
  return word >> owner % PLUMB_QUEUES_PER_WORD & 1;
}

// Drains the next queue after the worker's own that has work. False if it finds none.
static bool steal(plumb_pool *pool, size_t worker) {
  size_t owner = worker;
  for (int failures = 0; failures < MAX_FAILED_STEALS;) {
    if (++owner == pool->threads) owner = 0;
    if (owner == worker) return false;
    if (!is_undrained(pool, owner)) continue;
    // Another thread may have distributed a new phase meanwhile, and its own part comes first.
    if (plumb_worker_has_work(&pool->workers[worker]) || drain(pool, owner, worker)) return true;
    failures++;
  }
  return false;
}

void plumb_pool_work(plumb_pool *pool, size_t worker) {
  while (drain(pool, worker, worker) || steal(pool, worker)) continue;
}

static void lead(plumb_pool *pool) {
  advance(pool, pool->phase_end, 0);
  plumb_pool_wake(pool);
  plumb_pool_work(pool, 0);
  plumb_pool_serve(pool, 0);
}

static void run_in_parallel(plumb_pool *pool, plumb_kernel_function *const *kernels,
                            const plumb_batch *batch, size_t first) {
  pool->batch = *batch;
  pool->kernels = kernels;
  pool->phase_end = first;
  plumb_pool_lead(pool, lead);
  atomic_store_explicit(&pool->workers[0].should_stop, false, memory_order_relaxed);
  atomic_store_explicit(&pool->busy, false, memory_order_release);
}

void plumb_pool_run(plumb_pool *pool, plumb_kernel_function *const *kernels,
                    const plumb_batch *batch) {
  size_t first = 0;  // The first step that can be shared. A small model has none.
  while (first < batch->step_count && (pool->threads == 1 || batch->steps[first].work == 1))
    first++;
  run_serially(kernels, batch, (step_range){0, first}, 0);
  if (first == batch->step_count) return;
  if (atomic_exchange_explicit(&pool->busy, true, memory_order_acquire))
    run_serially(kernels, batch, (step_range){first, batch->step_count}, 0);
  else run_in_parallel(pool, kernels, batch, first);
}

typedef struct bound_task {
  void (*function)(void *);
  void *argument;
} bound_task;

static PLUMB_KERNEL_CALL void task_kernel(void *const *pointers, const int64_t *integers,
                                          int64_t begin, int64_t end, void *scratch) {
  (void)integers, (void)scratch;
  const bound_task *task = pointers[0];
  for (; begin < end; begin++) task->function(task->argument);
}

// The task runs as a batch of one step, with a work item for each thread.
void plumb_pool_call(plumb_pool *pool, size_t max, void (*task)(void *), void *argument) {
  static const atomic_bool never = false;
  plumb_batch_step step = {.work = (int64_t)min(max, pool->threads)};
  plumb_batch batch = {.steps = &step,
                       .step_count = 1,
                       .pointers = (void *[]){&(bound_task){task, argument}},
                       .integers = &(int64_t){0},
                       .scratch = &(char){0},
                       .cancelled = &never};
  plumb_pool_run(pool, (plumb_kernel_function *[]){task_kernel}, &batch);
}
