// fatal.c: ending the process, from any thread, with one message and no temporary file.
#include "support/fatal.h"

#include <stdatomic.h>
#include <stdio.h>
#include <unistd.h>

// A fixed table, because a signal handler can take no lock. A file that finds no slot is still
// removed by its owner on every path but a fatal one.
enum { SLOTS = 1024 };
static const char *_Atomic temporaries[SLOTS];

static void exchange(const char *from, const char *to) {
  for (int i = 0; i < SLOTS; i++) {
    const char *expected = from;
    if (atomic_compare_exchange_strong(&temporaries[i], &expected, to)) return;
  }
}

void plumb_track_temporary(const char *path) { exchange(NULL, path); }
void plumb_untrack_temporary(const char *path) { exchange(path, NULL); }

void plumb_remove_temporaries(void) {
  for (int i = 0; i < SLOTS; i++) {
    const char *path = atomic_exchange(&temporaries[i], NULL);
    if (path) unlink(path);
  }
}

static void (*_Atomic host_end)(const char *message);

void plumb_on_fatal(void (*end)(const char *message)) { host_end = end; }

void plumb_fatal(const char *message) {
  // Several threads may run out of memory at once. The first prints the message and ends the
  // process.
  static atomic_flag has_failed = ATOMIC_FLAG_INIT;
  while (atomic_flag_test_and_set(&has_failed)) pause();
  plumb_remove_temporaries();
  if (host_end) host_end(message);
  (void)fprintf(stderr, "plumb: %s\n", message);
  _exit(2);
}

static const plumb_reader_guard *_Atomic reader_guard;

void plumb_set_reader_guard(const plumb_reader_guard *guard) { reader_guard = guard; }

void plumb_begin_guarded_read(size_t bytes) {
  if (reader_guard) reader_guard->begin(bytes);
}

void plumb_end_guarded_read(void) {
  if (reader_guard) reader_guard->end();
}

void plumb_out_of_memory(void) { plumb_fatal("the compiler ran out of memory"); }

void *plumb_need(void *allocated) {
  if (!allocated) plumb_out_of_memory();
  return allocated;
}
