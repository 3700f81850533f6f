// threads.c: an instance has one thread, so none starts and nothing ever waits.
#include "platform/platform.h"
#include "platform/web/host.h"

size_t plumb_os_cores(void) { return 1; }

bool plumb_os_start_thread(plumb_thread *thread, void (*main)(void *), void *argument) {
  (void)thread, (void)main, (void)argument;
  return false;
}

void plumb_os_join_thread(plumb_thread *thread) { (void)thread; }
void plumb_os_yield(void) {}

void plumb_event_init(plumb_event *event) { (void)event; }
void plumb_event_destroy(plumb_event *event) { (void)event; }
void plumb_event_wait(plumb_event *event) { (void)event; }
void plumb_event_signal(plumb_event *event) { (void)event; }

int64_t plumb_os_process(void) { return 0; }

bool plumb_os_entropy(uint64_t *out) {
  plumb_host_fill_random(out, sizeof *out);
  return true;
}

uint64_t plumb_os_nanoseconds(void) { return (uint64_t)(plumb_host_milliseconds() * 1e6); }
