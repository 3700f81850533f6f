// threads.c: threads, sleep and time on POSIX systems.
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>
#ifndef __APPLE__
#include <sys/random.h>
#endif

#include "platform/platform.h"

static void *enter(void *argument) {
  plumb_thread *thread = argument;
  thread->main(thread->argument);
  return NULL;
}

bool plumb_os_start_thread(plumb_thread *thread, void (*main)(void *), void *argument) {
  thread->main = main;
  thread->argument = argument;
  // Faults stay open, so that a crash still reaches the application's handler. So does profiling.
  static const int unblocked[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGTRAP, SIGPROF};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof unblocked / sizeof *unblocked; i++)
    sigdelset(&blocked, unblocked[i]);
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  bool started = !pthread_create(&thread->handle, NULL, enter, thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return started;
}

void plumb_os_join_thread(plumb_thread *thread) { pthread_join(thread->handle, NULL); }
void plumb_os_yield(void) { sched_yield(); }

void plumb_lock_init(plumb_lock *lock) { *lock = (plumb_lock){PTHREAD_MUTEX_INITIALIZER}; }
void plumb_lock_destroy(plumb_lock *lock) { pthread_mutex_destroy(&lock->mutex); }
void plumb_lock_acquire(plumb_lock *lock) { pthread_mutex_lock(&lock->mutex); }
void plumb_lock_release(plumb_lock *lock) { pthread_mutex_unlock(&lock->mutex); }

void plumb_event_init(plumb_event *event) {
  *event = (plumb_event){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, false};
}

void plumb_event_destroy(plumb_event *event) {
  pthread_cond_destroy(&event->condition);
  pthread_mutex_destroy(&event->mutex);
}

void plumb_event_wait(plumb_event *event) {
  pthread_mutex_lock(&event->mutex);
  while (!event->is_set) pthread_cond_wait(&event->condition, &event->mutex);
  event->is_set = false;
  pthread_mutex_unlock(&event->mutex);
}

void plumb_event_signal(plumb_event *event) {
  pthread_mutex_lock(&event->mutex);
  event->is_set = true;
  pthread_mutex_unlock(&event->mutex);
  pthread_cond_signal(&event->condition);
}

int64_t plumb_os_process(void) { return getpid(); }
bool plumb_os_entropy(uint64_t *out) {
#ifdef __APPLE__
  arc4random_buf(out, sizeof *out);  // On iOS, getentropy is private.
  return true;
#else
  return getentropy(out, sizeof *out) == 0;
#endif
}

uint64_t plumb_os_nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
