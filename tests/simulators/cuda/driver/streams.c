// Streams, events and capture. All streams add to one graph, the queue, which runs only when the
// host waits. So a host that does not wait reads stale data, as it might with a real device.
#include <pthread.h>

#include "driver.h"
#include "regions.h"

enum { LONGEST_QUEUE = 1024 };
enum { GLOBAL_MODE, THREAD_LOCAL_MODE, RELAXED_MODE };

struct stream {
  object object;
  position position;
  int capture_mode;
  pthread_t capturer;
};

static graph queue;
static uint64_t queue_round;
static LIST(stream *) origins;  // Streams that have begun a capture, which may be over.

result drain(void) {
  run_graph(&queue);
  clear_graph(&queue);
  forget_writes();
  queue_round++;
  return sticky_error;
}

// Handles 0, 1 and 2 name default streams, whose work waits for all other work and runs at once.
static bool is_default(const stream *s) { return (uintptr_t)s <= 2; }
static bool is_stream(const stream *s) { return is_default(s) || is_a(s, STREAM); }

// Forgets what has run, and a capture that has ended.
static position *refreshed(position *p) {
  if (p->round != queue_round) p->queued.count = 0;
  p->round = queue_round;
  if (p->capture && !p->capture->origin) p->capture = NULL;
  if (!p->capture) p->captured.count = 0;
  return p;
}

static graph *capture_of(const position *p) {
  return p->capture && p->capture->origin ? p->capture : NULL;
}

bool is_capturing(const stream *s) { return !is_default(s) && capture_of(&s->position); }

static result invalidate(graph *capture, result code) {
  capture->is_invalid = true;
  return code;
}

bool break_captures(void) {
  bool broke = false;
  EACH(origin, origins) {
    stream *s = *origin;
    graph *capture = capture_of(&s->position);
    if (!capture || capture->origin != s || s->capture_mode == RELAXED_MODE) continue;
    if (s->capture_mode == GLOBAL_MODE || pthread_equal(s->capturer, pthread_self()))
      broke = capture->is_invalid = true;
  }
  return broke;
}

static void add_all(indices *to, const indices *from) {
  EACH(index, *from) {
    bool is_new = true;
    EACH(known, *to) is_new &= *known != *index;
    if (is_new) APPEND(*to, *index);
  }
}

static void add_after(graph *g, indices *last, node n) {
  n.after = *last;
  *last = (indices){0};
  APPEND(*last, APPEND(g->nodes, n));
}

result submit(stream *s, node n) {
  if (!is_stream(s)) {
    free(n.parameters);
    return ERROR_INVALID_HANDLE;
  }
  if (is_default(s) || queue.nodes.count >= LONGEST_QUEUE) drain();
  if (is_default(s)) {
    APPEND(queue.nodes, n);
    drain();
    return SUCCESS;
  }
  position *p = refreshed(&s->position);
  if (p->capture) add_after(p->capture, &p->captured, n);
  else add_after(&queue, &p->queued, n);
  return p->capture && p->capture->is_invalid ? ERROR_STREAM_CAPTURE_INVALIDATED : SUCCESS;
}

static void release_position(position *p) {
  free(p->queued.items);
  free(p->captured.items);
  *p = (position){0};
}

static void release_stream(void *self) { release_position(&((stream *)self)->position); }
static void release_event(void *self) { release_position(&((event *)self)->position); }

API cuStreamCreate(stream **out, unsigned flags) {
  ENTER(WORKING);
  if (flags > 1) return ERROR_INVALID_VALUE;
  *out = new_object(STREAM, sizeof **out, release_stream);
  return SUCCESS;
}

API cuStreamDestroy_v2(stream *s) {
  ENTER(CONTEXT);
  return is_default(s) ? ERROR_INVALID_HANDLE : destroy(s, STREAM);
}

static result wait_for_stream(stream *s) {
  if (!is_stream(s)) return ERROR_INVALID_HANDLE;
  return is_capturing(s) ? invalidate(s->position.capture, ERROR_STREAM_CAPTURE_UNSUPPORTED)
                         : drain();
}

API cuStreamSynchronize(stream *s) {
  ENTER(WORKING);
  return wait_for_stream(s);
}

API cuStreamQuery(stream *s) {
  ENTER(WORKING);
  return wait_for_stream(s);
}

API cuStreamWaitEvent(stream *s, event *e, unsigned flags) {
  ENTER(WORKING);
  if (!is_stream(s) || !is_a(e, EVENT)) return ERROR_INVALID_HANDLE;
  if (flags) return ERROR_NOT_SUPPORTED;
  if (is_default(s)) return SUCCESS;
  position *p = refreshed(&s->position), *awaited = refreshed(&e->position);
  if (p->capture && p->capture != awaited->capture && (awaited->capture || e->is_recorded))
    return invalidate(
        p->capture, awaited->capture ? ERROR_STREAM_CAPTURE_MERGE : ERROR_STREAM_CAPTURE_ISOLATION);
  if (awaited->capture) p->capture = awaited->capture;
  add_all(&p->captured, &awaited->captured);
  add_all(&p->queued, &awaited->queued);
  return SUCCESS;
}

API cuStreamBeginCapture_v2(stream *s, int mode) {
  ENTER(WORKING);
  if (!is_stream(s)) return ERROR_INVALID_HANDLE;
  if (is_default(s)) return ERROR_STREAM_CAPTURE_UNSUPPORTED;
  if (is_capturing(s)) return ERROR_ILLEGAL_STATE;
  if (mode < GLOBAL_MODE || mode > RELAXED_MODE) return ERROR_INVALID_VALUE;
  refreshed(&s->position)->capture = new_graph(GRAPH);
  s->position.capture->origin = s;
  s->capture_mode = mode;
  s->capturer = pthread_self();
  EACH(origin, origins)
    if (*origin == s) return SUCCESS;
  APPEND(origins, s);
  return SUCCESS;
}

// Whether every node comes before the nodes in `last`, or is one of them.
static bool is_joined(const graph *g, const indices *last) {
  bool *is_awaited = zeroed(g->nodes.count);
  EACH(index, *last) is_awaited[*index] = true;
  EACH(n, g->nodes)
    EACH(index, n->after) is_awaited[*index] = true;
  bool all = !memchr(is_awaited, false, g->nodes.count);
  free(is_awaited);
  return all;
}

API cuStreamEndCapture(stream *s, graph **out) {
  ENTER(CONTEXT);
  *out = NULL;
  if (!is_stream(s)) return ERROR_INVALID_HANDLE;
  if (!is_capturing(s)) return ERROR_ILLEGAL_STATE;
  graph *g = s->position.capture;
  if (g->origin != s) return invalidate(g, ERROR_STREAM_CAPTURE_UNMATCHED);
  g->origin = NULL;
  result outcome = g->is_invalid                         ? ERROR_STREAM_CAPTURE_INVALIDATED
                   : is_joined(g, &s->position.captured) ? SUCCESS
                                                         : ERROR_STREAM_CAPTURE_UNJOINED;
  if (outcome) destroy(g, GRAPH);
  else *out = g;
  return outcome;
}

API cuStreamIsCapturing(stream *s, int *out) {
  ENTER(WORKING);
  if (!is_stream(s)) return ERROR_INVALID_HANDLE;
  *out = is_capturing(s) ? 1 + s->position.capture->is_invalid : 0;
  return SUCCESS;
}

API cuEventCreate(event **out, unsigned flags) {
  enum { DISABLE_TIMING = 2 };
  ENTER(WORKING);
  *out = new_object(EVENT, sizeof **out, release_event);
  (*out)->is_timed = !(flags & DISABLE_TIMING);
  return SUCCESS;
}

API cuEventDestroy_v2(event *e) {
  ENTER(CONTEXT);
  return destroy(e, EVENT);
}

// In a capture, an event only marks a place for other streams to wait for.
API cuEventRecord(event *e, stream *s) {
  ENTER(WORKING);
  if (!is_stream(s) || !is_a(e, EVENT)) return ERROR_INVALID_HANDLE;
  release_position(&e->position);
  e->is_recorded = !is_capturing(s);
  if (e->is_recorded) submit(s, (node){STAMP, .subject = e});
  if (is_default(s)) return SUCCESS;
  const position *p = refreshed(&s->position);
  e->position = (position){p->round, .capture = p->capture};
  add_all(&e->position.queued, &p->queued);
  add_all(&e->position.captured, &p->captured);
  return SUCCESS;
}

static result wait_for_event(event *e) {
  if (!is_a(e, EVENT)) return ERROR_INVALID_HANDLE;
  return capture_of(&e->position) ? invalidate(e->position.capture, ERROR_CAPTURED_EVENT) : drain();
}

API cuEventSynchronize(event *e) {
  ENTER(WORKING);
  return wait_for_event(e);
}

API cuEventQuery(event *e) {
  ENTER(WORKING);
  return wait_for_event(e);
}

static result readiness(event *e) {
  if (!is_a(e, EVENT) || !e->is_timed || !e->is_recorded) return ERROR_INVALID_HANDLE;
  return refreshed(&e->position)->queued.count ? ERROR_NOT_READY : SUCCESS;
}

API cuEventElapsedTime(float *out, event *start, event *end) {
  ENTER(WORKING);
  result outcome = readiness(start) ? readiness(start) : readiness(end);
  if (!outcome) *out = (float)(end->milliseconds - start->milliseconds);
  return outcome;
}

API cuEventElapsedTime_v2(float *out, event *start, event *end)
    __attribute__((alias("cuEventElapsedTime")));
