#include "codegen/tasks.h"

#include <pthread.h>
#include <stdlib.h>

#include "support/parallel.h"

typedef struct queue {
  const plumb_tasks *tasks;
  plumb_bytes *results;
  pthread_mutex_t lock;
  size_t next, done;
  bool failed;
} queue;

static bool take(queue *q, size_t *task) {
  pthread_mutex_lock(&q->lock);
  bool taken = q->next < q->tasks->count && !q->failed;
  if (taken) *task = q->next++;
  if (taken && q->tasks->prepare) {
    taken = q->tasks->prepare(q->tasks->user, *task);
    q->failed = !taken;
  }
  pthread_mutex_unlock(&q->lock);
  return taken;
}

static void finish(queue *q, size_t task, plumb_bytes result) {
  plumb_progress progress = q->tasks->progress;
  pthread_mutex_lock(&q->lock);
  q->results[task] = result;
  q->failed |= !result.data;
  if (progress.report) progress.report(progress.user, ++q->done, q->tasks->count);
  pthread_mutex_unlock(&q->lock);
}

static void *work(void *shared) {
  queue *q = shared;
  plumb_llvm_tools tools = {0};
  for (size_t task; take(q, &task);)
    finish(q, task, q->tasks->translate(q->tasks->user, task, &tools));
  plumb_llvm_release_tools(&tools);
  return NULL;
}

plumb_bytes *plumb_run_tasks(plumb_arena *arena, const plumb_tasks *tasks) {
  queue q = {tasks, PLUMB_NEW(arena, plumb_bytes, tasks->count)};
  pthread_mutex_init(&q.lock, NULL);
  plumb_work_on_all_cores(work, &q, tasks->count);
  pthread_mutex_destroy(&q.lock);
  for (size_t i = 0; i < tasks->count; i++)
    plumb_arena_defer(arena, free, (void *)q.results[i].data);
  return q.results;
}
