// parallel.h: work that all cores share.
#ifndef PLUMB_SUPPORT_PARALLEL_H
#define PLUMB_SUPPORT_PARALLEL_H

#include <stddef.h>

size_t plumb_count_cores(void);  // Those that this process may run on.

// Calls `work(shared)` once on each core, but on at most `max_threads` cores, and waits for all the
// calls. The calling thread makes one, so a thread that cannot be started only costs time.
void plumb_work_on_all_cores(void *(*work)(void *shared), void *shared, size_t max_threads);

#endif
