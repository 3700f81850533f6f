// share.c: how threads share a batch.
//
// A phase is the steps between two barriers. Each seat is dealt the same contiguous part of every
// step, so a core meets again the data that it wrote. A thread claims from the front of its own
// seat, and then from the back of the others. Whoever finishes a phase's last unit deals the next:
// there is no leader, and a barrier waits for work, never for threads.
//
// A thread reads the batch only while it holds a claim or deals. So a run can end, and its memory
// be reused, while a thread that fell behind is still looking for work.
#include "devices/cpu/pool.h"

enum {
  // Together these keep a seat's units within 32 bits. A unit is one work item, except in a step
  // with more items than this.
  MOST_PHASE_STEPS = 32,
  MOST_STEP_UNITS = 1 << 24,
  // A claim takes this fraction of what is left: few claims at first, and small ones at the end.
  CLAIM_DIVISOR = 4,
};

typedef struct range {
  uint64_t begin, end;
} range;

static uint64_t least(uint64_t x, uint64_t y) { return x < y ? x : y; }

// Kernels are not C functions, and lack the mark that this sanitizer looks for before their entry.
#ifdef __clang__
__attribute__((no_sanitize("function")))
#endif
static void call(plumb_kernel_function *const *kernels, const plumb_batch *batch,
                 const plumb_step *step, range items, size_t seat) {
  kernels[step->kernel](batch->pointers + step->first_pointer,
                        batch->integers + step->first_integer, (int64_t)items.begin,
                        (int64_t)items.end, batch->scratch + seat * batch->scratch_size);
}

static bool is_cancelled(const plumb_batch *batch) {
  return atomic_load_explicit(batch->cancelled, memory_order_relaxed);
}

static void run_alone(plumb_kernel_function *const *kernels, const plumb_batch *batch, range steps,
                      size_t seat) {
  for (size_t i = steps.begin; i < steps.end && !is_cancelled(batch); i++)
    call(kernels, batch, &batch->steps[i], (range){0, (uint64_t)batch->steps[i].work}, seat);
}

static uint64_t units_of(const plumb_step *step) {
  return least((uint64_t)step->work, MOST_STEP_UNITS);
}

// The first item of a unit.
static uint64_t item_at(const plumb_step *step, uint64_t unit) {
  uint64_t work = (uint64_t)step->work;
  if (work <= MOST_STEP_UNITS) return unit;
  return unit * (work / MOST_STEP_UNITS) + least(unit, work % MOST_STEP_UNITS);
}

// The units of a step that are dealt to a seat.
static range home(const plumb_pool *pool, const plumb_step *step, size_t seat) {
  uint64_t units = units_of(step), threads = pool->threads;
  return (range){(units * seat + threads - 1) / threads,
                 (units * (seat + 1) + threads - 1) / threads};
}

// A seat counts its units through its part of each of the phase's steps in turn.
static void run_claim(const plumb_pool *pool, size_t owner, range claim, size_t seat) {
  for (const plumb_step *step = pool->batch.steps + pool->phase_begin; claim.end; step++) {
    range part = home(pool, step, owner);
    uint64_t count = part.end - part.begin;
    range here = {least(claim.begin, count), least(claim.end, count)};
    range items = {item_at(step, part.begin + here.begin), item_at(step, part.begin + here.end)};
    if (items.begin < items.end) call(pool->kernels, &pool->batch, step, items, seat);
    claim = (range){claim.begin - here.begin, claim.end - here.end};
  }
}

static bool take(plumb_seat *seat, bool from_front, range *claim) {
  uint64_t units = atomic_load_explicit(&seat->units, memory_order_relaxed), rest = 0;
  do {
    uint64_t front = (uint32_t)units, back = units >> 32;
    if (front >= back) return false;
    uint64_t count = (back - front + CLAIM_DIVISOR - 1) / CLAIM_DIVISOR;
    *claim = from_front ? (range){front, front + count} : (range){back - count, back};
    rest = from_front ? units + count : units - (count << 32);
  } while (!atomic_compare_exchange_weak_explicit(&seat->units, &units, rest, memory_order_acquire,
                                                  memory_order_relaxed));
  return true;
}

// The phase may end as soon as its last unit is dealt, so the loop reads nothing after that.
static void deal(plumb_pool *pool, range phase, uint64_t units) {
  pool->phase_begin = phase.begin;
  pool->phase_end = phase.end;
  atomic_store_explicit(&pool->unfinished, units, memory_order_relaxed);
  for (size_t seat = 0; units; seat++) {
    uint64_t count = 0;
    for (size_t i = phase.begin; i < phase.end; i++) {
      range part = home(pool, &pool->batch.steps[i], seat);
      count += part.end - part.begin;
    }
    if (count) atomic_store_explicit(&pool->seats[seat].units, count << 32, memory_order_release);
    units -= count;
  }
}

static range phase_at(const plumb_batch *batch, size_t first, uint64_t *units) {
  size_t end = first, limit = least(batch->step_count, first + MOST_PHASE_STEPS);
  *units = 0;
  do *units += units_of(&batch->steps[end++]);
  while (end < limit && !batch->steps[end].after_barrier);
  return (range){first, end};
}

// Goes on from step `next` until there is a phase worth sharing, or the batch has ended.
static void advance(plumb_pool *pool, size_t next, size_t seat) {
  while (next < pool->batch.step_count && !is_cancelled(&pool->batch)) {
    uint64_t units = 0;
    range phase = phase_at(&pool->batch, next, &units);
    if (units > phase.end - phase.begin) {
      deal(pool, phase, units);
      return;
    }
    run_alone(pool->kernels, &pool->batch, phase, seat);
    next = phase.end;
  }
  atomic_store_explicit(&pool->seats[0].dismissed, true, memory_order_release);
}

// Empties one seat. True if that finished the phase.
static bool drain(plumb_pool *pool, size_t owner, size_t seat) {
  uint64_t done = 0;
  for (range claim; take(&pool->seats[owner], owner == seat, &claim);
       done += claim.end - claim.begin)
    if (!is_cancelled(&pool->batch)) run_claim(pool, owner, claim, seat);
  return done && atomic_fetch_sub_explicit(&pool->unfinished, done, memory_order_acq_rel) == done;
}

void plumb_pool_work(plumb_pool *pool, size_t seat) {
  for (size_t distance = 0; distance < pool->threads;) {
    size_t owner =
        seat + distance < pool->threads ? seat + distance : seat + distance - pool->threads;
    if (drain(pool, owner, seat)) {
      advance(pool, pool->phase_end, seat);
      plumb_pool_wake(pool);
      distance = 0;
    } else {
      // Another thread may have dealt a new phase meanwhile, and its own part comes first.
      distance = plumb_seat_has_work(&pool->seats[seat]) ? 0 : distance + 1;
    }
  }
}

static void run_together(plumb_pool *pool, plumb_kernel_function *const *kernels,
                         const plumb_batch *batch, size_t first) {
  pool->batch = *batch;
  pool->kernels = kernels;
  advance(pool, first, 0);
  plumb_pool_wake(pool);
  plumb_pool_work(pool, 0);
  plumb_pool_serve(pool, 0);
  atomic_store_explicit(&pool->seats[0].dismissed, false, memory_order_relaxed);
  atomic_store_explicit(&pool->busy, false, memory_order_release);
}

void plumb_pool_run(plumb_pool *pool, plumb_kernel_function *const *kernels,
                    const plumb_batch *batch) {
  size_t first = 0;  // The first step that can be shared. A small model has none.
  while (first < batch->step_count && (pool->threads == 1 || batch->steps[first].work == 1))
    first++;
  run_alone(kernels, batch, (range){0, first}, 0);
  if (first == batch->step_count) return;
  if (atomic_exchange_explicit(&pool->busy, true, memory_order_acquire))
    run_alone(kernels, batch, (range){first, batch->step_count}, 0);
  else run_together(pool, kernels, batch, first);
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
void plumb_pool_call(plumb_pool *pool, size_t most, void (*task)(void *), void *argument) {
  static const atomic_bool never = false;
  plumb_step step = {.work = (int64_t)least(most, pool->threads)};
  plumb_batch batch = {.steps = &step,
                       .step_count = 1,
                       .pointers = (void *[]){&(bound_task){task, argument}},
                       .integers = &(int64_t){0},
                       .scratch = &(char){0},
                       .cancelled = &never};
  plumb_pool_run(pool, (plumb_kernel_function *[]){task_kernel}, &batch);
}
