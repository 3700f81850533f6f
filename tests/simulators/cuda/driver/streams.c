// Streams and events. All streams add to one graph, the queue, which runs only when the host waits.
// So a host that does not wait reads stale data, as it might with a real device.
#include "driver.h"
#include "regions.h"

enum { LONGEST_QUEUE = 1024 };

struct stream {
  object object;
  uint64_t round;  // The round in which it last added a node to the queue.
  uint32_t last;   // That node.
};

static graph queue;
static uint64_t queue_round = 1;

result drain(void) {
  run_graph(&queue);
  clear_graph(&queue);
  forget_writes();
  queue_round++;
  return sticky_error;
}

// The work of the default stream, which is null, waits for all other work and runs at once.
result submit(stream *s, node n) {
  if (s && !is_a(s, STREAM)) {
    free(n.parameters);
    return ERROR_INVALID_HANDLE;
  }
  if (!s || queue.nodes.count >= LONGEST_QUEUE) drain();
  if (s && s->round == queue_round) APPEND(n.after, s->last);
  uint32_t index = APPEND(queue.nodes, n);
  if (s) *s = (stream){s->object, queue_round, index};
  else drain();
  return SUCCESS;
}

API cuStreamCreate(stream **out, unsigned flags) {
  ENTER(WORKING);
  if (flags > 1) return ERROR_INVALID_VALUE;
  *out = new_object(STREAM, sizeof **out, NULL);
  return SUCCESS;
}

API cuStreamDestroy_v2(stream *s) {
  ENTER(CONTEXT);
  return destroy(s, STREAM);
}

API cuStreamSynchronize(stream *s) {
  ENTER(WORKING);
  return !s || is_a(s, STREAM) ? drain() : ERROR_INVALID_HANDLE;
}

API cuEventCreate(event **out, unsigned flags) {
  ENTER(WORKING);
  if (flags) return ERROR_NOT_SUPPORTED;
  *out = new_object(EVENT, sizeof **out, NULL);
  return SUCCESS;
}

API cuEventDestroy_v2(event *e) {
  ENTER(CONTEXT);
  return destroy(e, EVENT);
}

API cuEventElapsedTime(float *out, event *start, event *end) {
  ENTER(WORKING);
  if (!is_a(start, EVENT) || !is_a(end, EVENT)) return ERROR_INVALID_HANDLE;
  if (!start->has_happened || !end->has_happened) return ERROR_NOT_READY;
  *out = (float)(end->milliseconds - start->milliseconds);
  return SUCCESS;
}
