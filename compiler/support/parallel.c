#define _GNU_SOURCE  // For sched_getaffinity.
#include "support/parallel.h"

#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>
#ifdef __APPLE__
#include <xlocale.h>
#endif

// Each thread costs memory, and beyond this many the serial parts dominate.
enum { MAX_THREADS = 16, STACK_BYTES = 8 << 20 };

size_t plumb_count_cores(void) {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return (size_t)CPU_COUNT(&allowed);
#endif
  long online = sysconf(_SC_NPROCESSORS_ONLN);
  return online > 0 ? (size_t)online : 1;
}

typedef struct task {
  void *(*work)(void *shared);
  void *shared;
  locale_t locale;  // The caller's. A new thread would have the application's.
} task;

static void *start(void *argument) {
  const task *t = argument;
  uselocale(t->locale);
  return t->work(t->shared);
}

void plumb_work_on_all_cores(void *(*work)(void *shared), void *shared, size_t max_threads) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  task t = {work, shared, uselocale((locale_t)0)};
  pthread_t threads[MAX_THREADS];
  size_t started = 0, cores = plumb_count_cores();
  for (size_t i = 1; i < cores && i < max_threads && i < MAX_THREADS; i++)
    if (pthread_create(&threads[started], &attributes, start, &t) == 0) started++;
  pthread_attr_destroy(&attributes);
  work(shared);
  for (size_t i = 0; i < started; i++) pthread_join(threads[i], NULL);
}
